"""The compiled closed form: ``closed_form(t, p)`` and ``decay_rates(p)``."""

from collections.abc import Iterable, Sequence

import sympy as sp

from symdyn.closed_form.abbreviations import Abbreviations
from symdyn.closed_form.lifting import Lifted, Monomial
from symdyn.closed_form.restart import Restart
from symdyn.closed_form.solution import ClosedForm
from symdyn.codegen.lower import Body, Definition, look_up
from symdyn.codegen.parameters import read_used_parameters
from symdyn.codegen.printer import CodePrinter, Names
from symdyn.codegen.source import Lines
from symdyn.codegen.statements import join_snippets, snippet

_RESERVED = ("t", "p", "at", "y", "E", "A", "rates", "start", "RATES_OF_E", "lifted_system")
_RESERVED_BY_PIECES = ("moments", "begun", "sides", "since", "end", "left", "span")
_DECAY = "Minus the poles of the Laplace transform, without the zero of constant forcing."
_DECAY_OF_PIECES = "Minus the poles after the last switch, and a zero: the steps never decay."


class _SolutionBody(Body):
    """A function of the parameters, which may use the solution's abbreviations."""

    def __init__(
        self,
        solution: ClosedForm,
        names: Abbreviations | None = None,
        sides: Sequence[sp.Symbol] = (),
    ) -> None:
        formulas, self._sides = (names or solution.names).formulas, sides
        definitions = {name: Definition(_gate_products(f, sides)) for name, f in formulas.items()}
        reserved = [*_RESERVED, *(_RESERVED_BY_PIECES if solution.pieces else ())]
        printer = CodePrinter(Names(reserved), solution.equations.holds_variances)
        super().__init__(printer, definitions)
        self._layout = solution.equations.signature.parameters

    def fill(self, array: str, entries: Iterable[tuple[object, sp.Expr]]) -> None:
        for place, formula in entries:
            if formula != 0:
                self.assign(snippet(f"{array}[{place}]"), _gate_products(formula, self._sides))

    def fill_system(self, system: Lifted, states: int) -> None:
        """The matrix ``A`` and the vector ``start``, with the states first."""
        order: list[Monomial] = list(dict.fromkeys([*((i,) for i in range(states)), *system.rows]))
        entries = {
            (order.index(m), order.index(n)): c for m in order for n, c in system.rows[m].items()
        }
        self.write(f"A, start = np.zeros(({len(order)}, {len(order)})), np.zeros({len(order)})")
        self.fill("A", ((f"{i}, {j}", c) for (i, j), c in sorted(entries.items())))
        self.fill("start", enumerate(map(system.start, order)))

    def finish(self, signature: str, docstring: str, result: str) -> str:
        self.write(f"return {result}")
        self.statements[:0] = read_used_parameters(self._layout, self.statements)
        return self.print(signature, docstring)


def write_closed_form(solution: ClosedForm) -> str:
    """Source for the state at a time, in the order of the variables, and for all decay rates."""
    if solution.pieces:
        return "\n\n\n".join(_write_pieces(solution, solution.pieces.restart))
    explicit = solution.is_triangular and all(len(b) == 1 for b in solution.system.blocks)
    write = _write_divided_differences if explicit else _write_lifted_matrix
    return "\n\n\n".join(write(solution))


def _write_divided_differences(solution: ClosedForm) -> list[str]:
    terms = solution.terms.values()
    sets = list(dict.fromkeys(rates for each in terms for rates in each)) or [(sp.S.Zero,)]
    rates = list(dict.fromkeys(rate for each in sets for rate in each))
    width = max(map(len, sets))
    table = Lines()
    rows = [[rates.index(rate) for rate in each] + [-1] * (width - len(each)) for each in sets]
    table.add("# Which rates each divided difference E(p, q, ...) of the closed form takes.")
    table.add(f"RATES_OF_E = np.array({rows})")

    state, floats = _SolutionBody(solution), [snippet("float({})", rate) for rate in rates]
    state.assign(snippet("rates"), join_snippets("({},)" if len(rates) == 1 else "({})", floats))
    state.write("E = divided_differences(float(t), rates, RATES_OF_E)")
    state.write(f"y = np.zeros({len(terms)})")
    values = {each: snippet(f"E[{k}]") for k, each in enumerate(sets)}
    state.fill("y", enumerate(sp.Add(*(c * values[key] for key, c in x.items())) for x in terms))
    docstring = "The state at time t, as a sum of divided differences of exp(-rate t)."

    decay = _SolutionBody(solution)
    decay.write(f"rates = np.zeros({len(solution.decay_rates)}, dtype=np.complex128)")
    decay.fill("rates", enumerate(solution.decay_rates))
    return [
        str(table),
        state.finish("closed_form(t, p)", docstring, "y"),
        decay.finish("decay_rates(p)", _DECAY, "rates"),
    ]


def _write_lifted_matrix(solution: ClosedForm) -> list[str]:
    """Where roots are implicit, the resolvent is inverted as a whole: the matrix exponential."""
    lifted, state = _SolutionBody(solution), _SolutionBody(solution)
    lifted.fill_system(solution.system, len(solution.rates))
    docstring = "A and z(0) of z' = A z, where z is the state followed by products of its entries."
    state.write("A, start = lifted_system(p)")
    flow = f"linear_flow(float(t), A, start, {len(solution.rates)})"
    return [
        lifted.finish("lifted_system(p)", docstring, "A, start"),
        state.finish("closed_form(t, p)", "The state at time t.", flow),
        _write_decay_rates(solution),
    ]


def _write_decay_rates(solution: ClosedForm) -> str:
    """From the diagonal blocks of the lifted system."""
    system, decay = solution.system, _SolutionBody(solution)
    of_factor = {}
    for block in (block for block in system.blocks if block[:1] in system.rows):
        matrix, size = system.matrix((i,) for i in block), len(block)
        if size == 1:
            of_factor[block[0]] = -matrix[0]
            continue
        decay.write(f"A = np.zeros(({size}, {size}))")
        decay.fill("A", ((f"{i}, {j}", matrix[i, j]) for i in range(size) for j in range(size)))
        block_rates = decay.name_value("block", snippet("block_rates(A)"))
        of_factor |= {i: look_up(block_rates, [k]) for k, i in enumerate(block)}
    sums = [sp.Add(*(of_factor[i] for i in monomial)) for monomial in system.rows if monomial]
    rates = dict.fromkeys([*sums, sp.S.Zero] if solution.pieces else sums)
    decay.write(f"rates = np.zeros({len(rates)}, dtype=np.complex128)")
    decay.fill("rates", enumerate(rates))
    return decay.finish("decay_rates(p)", _DECAY_OF_PIECES if solution.pieces else _DECAY, "rates")


def _write_pieces(solution: ClosedForm, restart: Restart) -> list[str]:
    """The matrix exponential, from each switch to the next."""
    count, sides = len(solution.rates), tuple(restart.switches)
    stops = list(dict.fromkeys([solution.time, sp.S.Zero, *restart.switches.values()]))
    moments = list(dict.fromkeys([*stops, *restart.origins.values()]))

    lifted = _SolutionBody(solution, restart.names, sides)
    for k, x in enumerate(solution.rates):
        lifted.names.bind(x, f"y[{k}]")
    for side, moment in restart.switches.items():
        lifted.names.bind(side, f"sides[{moments.index(moment)}]")
    for origin, moment in restart.origins.items():
        lifted.names.bind(origin, f"since[{moments.index(moment)}]")
    lifted.fill_system(restart.system, count)
    docstring = (
        "A and z of z' = A z, where z is the state y followed by products of its entries. For "
        "each moment, sides is 1 if it is past and -1 if not, and since is the time from it to now."
    )

    state = _SolutionBody(solution)
    state.write("# The end, the start, the switches, and the other times that formulas count from.")
    state.write(f"moments = np.zeros(({len(moments)}, 2))")
    state.write("moments[0, 0] = t")
    for row, moment in enumerate(moments[1:], 1):
        for term in _split_into_floats(moment):
            state.write(f"add_to_moment(moments, {row}, float({{}}))", term)
    state.write(f"y = np.zeros({count})")
    state.fill("y", enumerate(solution.starts.values()))
    state.write("begun = time_since(moments, 1, 0.0)")
    with state.open_block(snippet("while begun[0] < 0")):
        state.write(f"end = next_moment(moments, begun, {len(stops)})")
        state.write("sides = find_sides(begun)")
        state.write("left, since = -begun[end], begun")
        with state.open_block(snippet("while left > 0")):
            state.write("A, start = lifted_system(p, y, sides, since)")
            state.write("span = safe_span(A, left)")
            state.write(f"y, left = linear_flow(span, A, start, {count}), left - span")
            state.write("since = time_since(moments, end, left)")
        state.write("begun = since")
    return [
        lifted.finish("lifted_system(p, y, sides, since)", docstring, "A, start"),
        state.finish("closed_form(t, p)", "The state at time t, piece by piece.", "y"),
        _write_decay_rates(solution),
    ]


def _split_into_floats(moment: sp.Expr) -> list[sp.Expr]:
    """Terms that add up to ``moment``, with its number as a float and what that leaves over."""
    number, rest = moment.as_coeff_Add()
    rounded = sp.Rational(float(number))
    terms = [*sp.Add.make_args(rest), rounded, number - rounded]
    return [term for term in terms if term != 0]


def _gate_products(expr: sp.Expr, sides: Sequence[sp.Symbol]) -> sp.Expr:
    """``expr`` with each product 0 while a factor that switches is, whatever the others are."""
    if not expr.args or not expr.has(*sides):
        return expr
    parts = [_gate_products(argument, sides) for argument in expr.args]
    if not (expr.is_Mul and expr.has(sp.exp, sp.Pow)):
        return expr.func(*parts)
    gates = [part for part in parts if part.has(*sides) and not isinstance(part, sp.exp | sp.Pow)]
    product = sp.Mul(*(part for part in parts if part not in gates))
    for gate in gates:
        product = sp.Function("gated_product")(gate, product)
    return product
