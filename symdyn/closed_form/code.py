"""The compiled closed form: ``closed_form(t, p)`` and ``decay_rates(p)``."""

from collections.abc import Iterable

import sympy as sp

from symdyn.closed_form.laplace import LaplaceSolution
from symdyn.closed_form.lifting import Monomial
from symdyn.codegen.parameters import unpacking
from symdyn.codegen.printer import CodePrinter, Names
from symdyn.codegen.source import Lines
from symdyn.model.declaration import LearningProblem
from symdyn.theory.equations import Equations

_RESERVED = ("t", "p", "at", "y", "E", "A", "rates", "start", "RATES_OF_E", "lifted_system")


class _Function(Lines):
    """A function's source, begun with the parameters and abbreviations that ``exprs`` need."""

    def __init__(
        self,
        equations: Equations,
        solution: LaplaceSolution,
        signature: str,
        docstring: str,
        exprs: Iterable[sp.Expr],
    ) -> None:
        super().__init__()
        self.names = Names(_RESERVED)
        self.code = CodePrinter(self.names, isinstance(equations.declaration, LearningProblem))
        exprs = list(exprs)
        definitions = solution.names.needed(exprs)
        used = {s for expr in (*exprs, *definitions.values()) for s in expr.atoms(sp.Symbol)}
        self.add("@compiled", f"def {signature}:")
        self.depth += 1
        self.add(f'"""{docstring}"""', *unpacking(equations.declaration, self.names, used))
        self.add(*(f"{self.names[s]} = {self.code(f)}" for s, f in definitions.items()))

    def fill(self, array: str, entries: Iterable[sp.Expr]) -> None:
        self.add(*(f"{array}[{k}] = {self.code(x)}" for k, x in enumerate(entries) if x != 0))


def closed_form_section(equations: Equations, solution: LaplaceSolution) -> str:
    """Source for the state at a time, in the order of the variables, and for all decay rates."""
    explicit = solution.is_triangular and all(len(b) == 1 for b in solution.system.blocks)
    parts = (_by_divided_differences if explicit else _by_lifted_matrix)(equations, solution)
    return "\n\n\n".join(map(str, parts))


def _by_divided_differences(equations: Equations, solution: LaplaceSolution) -> list[Lines]:
    terms = solution.terms.values()
    sets = list(dict.fromkeys(rates for each in terms for rates in each)) or [(sp.S.Zero,)]
    rates = list(dict.fromkeys(rate for each in sets for rate in each))
    width = max(map(len, sets))
    table = Lines()
    rows = [[rates.index(rate) for rate in each] + [-1] * (width - len(each)) for each in sets]
    table.add("# Which rates each divided difference E(p, q, ...) of the closed form takes.")
    table.add(f"RATES_OF_E = np.array({rows})")

    coefficients = [c for each in terms for c in each.values()]
    docstring = "The state at time t, as a sum of divided differences of exp(-rate t)."
    state = _Function(equations, solution, "closed_form(t, p)", docstring, rates + coefficients)
    floats = [f"float({state.code(rate)})" for rate in rates]
    state.add(f"rates = ({', '.join(floats)}{',' * (len(rates) == 1)})")
    state.add("E = divided_differences(float(t), rates, RATES_OF_E)", f"y = np.zeros({len(terms)})")
    values = {each: sp.Dummy(f"zE{k:03}") for k, each in enumerate(sets)}
    for k, value in enumerate(values.values()):
        state.names.bind(value, f"E[{k}]")
    state.fill("y", (sp.Add(*(c * values[key] for key, c in each.items())) for each in terms))
    state.add("return y")

    every = solution.decay_rates
    decay = _Function(equations, solution, "decay_rates(p)", _DECAY, every)
    decay.add(f"rates = np.zeros({len(every)}, dtype=np.complex128)")
    decay.fill("rates", every)
    decay.add("return rates")
    return [table, state, decay]


_DECAY = "Minus the poles of the Laplace transform, without the zero of constant forcing."


def _by_lifted_matrix(equations: Equations, solution: LaplaceSolution) -> list[Lines]:
    """Where roots are implicit, the resolvent is inverted as a whole: the matrix exponential."""
    system, count = solution.system, len(solution.rates)
    order: list[Monomial] = list(dict.fromkeys([*((i,) for i in range(count)), *system.rows]))
    entries = {
        (order.index(m), order.index(n)): c for m in order for n, c in system.rows[m].items()
    }
    starts = [system.start(monomial) for monomial in order]
    docstring = "A and z(0) of z' = A z, where z is the state followed by products of its entries."
    lifted = _Function(
        equations, solution, "lifted_system(p)", docstring, [*entries.values(), *starts]
    )
    lifted.add(f"A, start = np.zeros(({len(order)}, {len(order)})), np.zeros({len(order)})")
    lifted.add(
        *(f"A[{i}, {j}] = {lifted.code(c)}" for (i, j), c in sorted(entries.items()) if c != 0)
    )
    lifted.fill("start", starts)
    lifted.add("return A, start")

    state = _Function(equations, solution, "closed_form(t, p)", "The state at time t.", [])
    state.add("A, start = lifted_system(p)", f"return linear_flow(float(t), A, start, {count})")

    decay = _Function(equations, solution, "decay_rates(p)", _DECAY, [])
    decay.add("A, _ = lifted_system(p)")
    of_factor = {}
    for block in (block for block in system.blocks if block[:1] in system.rows):
        members = [order.index((i,)) for i in block]
        if len(block) == 1:
            of_factor[block[0]] = f"-A[{members[0]}, {members[0]}]"
            continue
        name = decay.names.fresh("block")
        decay.add(f"{name} = block_rates(A, {tuple(members)})")
        of_factor |= {i: f"{name}[{k}]" for k, i in enumerate(block)}
    sums = dict.fromkeys(
        " + ".join(of_factor[i] for i in m).replace("+ -", "- ") for m in order if m
    )
    decay.add(f"rates = np.empty({len(sums)}, dtype=np.complex128)")
    decay.add(*(f"rates[{k}] = {total}" for k, total in enumerate(sums)), "return rates")
    return [lifted, state, decay]
