"""What users get of a derivation, beside a late-time law. Every formula is plain SymPy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import sympy as sp


@dataclass(frozen=True)
class Constant:
    """A symbol in a formula that is no parameter, with its ``value`` at the model's own.

    Its ``kind`` is "integral", "root" or "measured". An integral's ``definition`` is its formula.
    A root's is a tuple of formulas that vanish, or None if those are too long to write.
    """

    symbol: sp.Expr
    kind: str
    value: float
    definition: sp.Basic | None = None


def describe_constants(constants: Sequence[Constant]) -> Iterator[str]:
    for constant, previous in zip(constants, [None, *constants], strict=False):
        symbol, value, definition = constant.symbol, f"{constant.value:.10g}", constant.definition
        if constant.kind == "integral":
            yield f"{symbol} = {definition} = {value}"
        elif constant.kind == "measured":
            yield f"{symbol} = {value}, measured: it depends on the whole path"
        elif definition is None:
            yield f"{symbol} = {value}, found numerically: its equations are too long to write"
        elif previous and previous.definition == definition:
            yield f"{symbol} = {value}, a root of the same"
        else:
            yield f"{symbol} = {value}, a root of {' and '.join(f'{x} = 0' for x in definition)}"


def describe_conditions(conditions: Sequence[sp.Rel]) -> str:
    return ", ".join(f"{x.lhs} {x.rel_op.replace('==', '=')} {x.rhs}" for x in conditions)


@dataclass(frozen=True)
class BalanceSteps:
    """How a leading order was found, for the LaTeX. A formula that is too long is left out.

    Each unknown is its ``amplitudes`` symbol times a power of ``variable``. The ``equations`` for
    those vanish, and their solution is ``factors``. The ``rates`` hold only where the ``ties`` do.
    """

    variable: sp.Expr
    definitions: dict[sp.Expr, sp.Expr]
    ties: dict[sp.Expr, sp.Expr]
    manifold: dict[sp.Expr, sp.Expr]
    rates: dict[sp.Expr, sp.Expr]
    powers: dict[sp.Expr, sp.Expr]
    amplitudes: dict[sp.Expr, sp.Expr]
    slaved: list[sp.Expr]
    equations: list[sp.Expr]
    factors: dict[sp.Expr, sp.Expr]
    constants: list[Constant]


@dataclass(frozen=True)
class PointFormulas:
    """A fixed point in the parameters. ``number`` is its place among those of the analysis.

    If it is a series in the parameter ``small``, each formula errs by at most the power of that
    which ``orders`` gives under its name. Eigenvalues then have only their leading term, which may
    be 0. They come with the largest real part first, each as often as it counts, and with None
    for one that has no formula.
    """

    number: int
    role: str
    branch: str | None
    state: dict[str, sp.Expr]
    observables: dict[str, sp.Expr]
    eigenvalues: list[sp.Expr | None]
    escape_rate: sp.Expr | None
    small: str | None
    orders: dict[str, sp.Expr]
    conditions: list[sp.Rel]
    constants: list[Constant]
    notes: list[str]
    steps: BalanceSteps = field(repr=False, compare=False)

    def write_lines(self) -> Iterator[str]:
        where = {"elsewhere": "point not passed"}.get(self.role, self.role)
        kind = f"as {self.small} -> 0" if self.small else "exact"
        yield f"{where}{f' with {self.branch}' if self.branch else ''}, {kind}"
        for name, formula in (self.state | self.observables).items():
            error = self.orders.get(name)
            rest = "" if error is None else f" + O({sp.Symbol(str(self.small)) ** error})"
            yield f"  {name} = {formula}{rest}"
        relation = "~" if self.small else "="
        if self.escape_rate is not None:
            yield f"  escape rate {relation} {self.escape_rate}"
        for value in dict.fromkeys(x for x in self.eigenvalues if x is not None):
            count = self.eigenvalues.count(value)
            shown = "of a higher order" if self.small and value == 0 else f"{relation} {value}"
            yield f"  eigenvalue {shown}" + (f" ({count} times)" if count > 1 else "")
        yield from (f"  where {line}" for line in describe_constants(self.constants))
        if self.conditions:
            yield f"  if {describe_conditions(self.conditions)}"
        yield from (f"  {note}" for note in self.notes)


@dataclass(frozen=True)
class CriticalFormula:
    """The critical learning rate is the root ``rate`` of ``equation``, which is ``criterion``."""

    rate: sp.Expr
    equation: sp.Expr
    criterion: str
    conditions: list[sp.Rel]
    constants: list[Constant]
