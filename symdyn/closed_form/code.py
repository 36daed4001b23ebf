"""The compiled closed form: ``closed_form(t, p)`` and ``decay_rates(p)``."""

from collections.abc import Iterable

import sympy as sp

from symdyn.closed_form.lifting import Monomial
from symdyn.closed_form.solution import ClosedForm
from symdyn.codegen.lower import Body, Definition, look_up
from symdyn.codegen.parameters import read_used_parameters
from symdyn.codegen.printer import CodePrinter, Names
from symdyn.codegen.source import Lines
from symdyn.codegen.statements import join_snippets, snippet

_RESERVED = ("t", "p", "at", "y", "E", "A", "rates", "start", "RATES_OF_E", "lifted_system")
_DECAY = "Minus the poles of the Laplace transform, without the zero of constant forcing."


class _SolutionBody(Body):
    """A function of the parameters, which may use the solution's abbreviations."""

    def __init__(self, solution: ClosedForm) -> None:
        definitions = {name: Definition(f) for name, f in solution.names.formulas.items()}
        printer = CodePrinter(Names(_RESERVED), solution.equations.holds_variances)
        super().__init__(printer, definitions)
        self._layout = solution.equations.signature.parameters

    def fill(self, array: str, entries: Iterable[tuple[object, sp.Expr]]) -> None:
        for place, formula in entries:
            if formula != 0:
                self.assign(snippet(f"{array}[{place}]"), formula)

    def finish(self, signature: str, docstring: str, result: str) -> str:
        self.write(f"return {result}")
        self.statements[:0] = read_used_parameters(self._layout, self.statements)
        return self.print(signature, docstring)


def write_closed_form(solution: ClosedForm) -> str:
    """Source for the state at a time, in the order of the variables, and for all decay rates."""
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
    system, count = solution.system, len(solution.rates)
    order: list[Monomial] = list(dict.fromkeys([*((i,) for i in range(count)), *system.rows]))
    entries = {
        (order.index(m), order.index(n)): c for m in order for n, c in system.rows[m].items()
    }
    lifted = _SolutionBody(solution)
    lifted.write(f"A, start = np.zeros(({len(order)}, {len(order)})), np.zeros({len(order)})")
    lifted.fill("A", ((f"{i}, {j}", c) for (i, j), c in sorted(entries.items())))
    lifted.fill("start", enumerate(map(system.start, order)))
    docstring = "A and z(0) of z' = A z, where z is the state followed by products of its entries."

    state, decay = _SolutionBody(solution), _SolutionBody(solution)
    state.write("A, start = lifted_system(p)")
    decay.write("A, _ = lifted_system(p)")
    of_factor = {}
    for block in (block for block in system.blocks if block[:1] in system.rows):
        members = tuple(order.index((i,)) for i in block)
        if len(block) == 1:
            of_factor[block[0]] = -snippet(f"A[{members[0]}, {members[0]}]")
        else:
            block_rates = decay.name_value("block", snippet(f"block_rates(A, {members})"))
            of_factor |= {i: look_up(block_rates, [k]) for k, i in enumerate(block)}
    sums = dict.fromkeys(
        sp.Add(*(of_factor[i] for i in monomial)) for monomial in order if monomial
    )
    decay.write(f"rates = np.zeros({len(sums)}, dtype=np.complex128)")
    decay.fill("rates", enumerate(sums))
    return [
        lifted.finish("lifted_system(p)", docstring, "A, start"),
        state.finish(
            "closed_form(t, p)", "The state at time t.", f"linear_flow(float(t), A, start, {count})"
        ),
        decay.finish("decay_rates(p)", _DECAY, "rates"),
    ]
