"""A normal law in symbols, and the laws that tilting and conditioning make of it.

Entries are worked out only when asked for, and each gets a name in a `Program`, so that formulas
grow with the number of steps and not with the number of paths through them.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import sympy as sp

from symdyn.gaussian.piecewise import find_offset, find_slopes
from symdyn.model.calculus import count_operations

Steps = tuple[tuple[sp.Symbol, sp.Expr], ...]


class Program:
    """Straight-line assignments, with one name for each distinct value."""

    def __init__(self) -> None:
        self.names: dict[sp.Expr, sp.Symbol] = {}

    def let(self, value: sp.Expr, stem: str) -> sp.Expr:
        if value.is_number or value.as_coeff_Mul()[1].is_Symbol:
            return value
        return self.names.setdefault(value, sp.Symbol(f"{stem}_{len(self.names)}"))

    @property
    def steps(self) -> Steps:
        return tuple((name, value) for value, name in self.names.items())


def select_needed_steps(steps: Steps, roots: Iterable[sp.Basic]) -> Steps:
    """The steps that ``roots`` depend on."""
    wanted = set().union(*(root.free_symbols for root in roots))
    kept = []
    for name, value in reversed(steps):
        if name in wanted:
            wanted |= value.free_symbols
            kept.append((name, value))
    return tuple(reversed(kept))


def compact_steps(steps: Steps, protected: set[sp.Basic]) -> tuple[Steps, dict[sp.Symbol, sp.Expr]]:
    """Write out short steps that are used once, and number the rest in order.

    The last step is the result. Also returns what became of each name.
    """
    uses = Counter(node for _, value in steps for node in sp.preorder_traversal(value))
    counts: Counter[str] = Counter()
    renaming: dict[sp.Symbol, sp.Expr] = {}
    kept = []
    for position, (name, value) in enumerate(steps):
        value, stem = value.xreplace(renaming), name.name.rpartition("_")[0]
        last = position == len(steps) - 1
        if (
            stem in "Ap"
            and uses[name] == 1
            and name not in protected
            and count_operations(value) < 14
        ):
            renaming[name] = value
        else:
            counts[stem] += 1
            renaming[name] = sp.Symbol(stem if last else f"{stem}_{counts[stem]}")
            kept.append((renaming[name], value))
    return tuple(kept), renaming


class Law:
    """Means and covariances of affine forms in the fields."""

    def __init__(
        self,
        program: Program,
        mean: Callable[[sp.Expr], sp.Expr],
        cov: Callable[[sp.Expr, sp.Expr], sp.Expr],
    ) -> None:
        self.program, self._mean, self._cov = program, mean, cov
        self._known: dict[tuple[sp.Expr, ...], sp.Expr] = {}

    @classmethod
    def of(
        cls, program: Program, fields: Sequence[sp.Symbol], means: sp.Matrix, covs: sp.Matrix
    ) -> "Law":
        def weights(form: sp.Expr) -> list[tuple[int, sp.Expr]]:
            return [(fields.index(field), c) for field, c in find_slopes(form, fields).items()]

        return cls(
            program,
            lambda a: sp.Add(find_offset(a, fields), *(c * means[i] for i, c in weights(a))),
            lambda a, b: sp.Add(
                *(c * d * covs[i, j] for i, c in weights(a) for j, d in weights(b))
            ),
        )

    def mean(self, form: sp.Expr) -> sp.Expr:
        if (form,) not in self._known:
            self._known[form,] = self.program.let(self._mean(form), "m")
        return self._known[form,]

    def cov(self, a: sp.Expr, b: sp.Expr) -> sp.Expr:
        if (a, b) not in self._known:
            self._known[a, b] = self._known[b, a] = self.program.let(self._cov(a, b), "c")
        return self._known[a, b]

    def entries(self) -> dict[tuple[sp.Expr, ...], sp.Expr]:
        """The means (keyed by one form) and covariances (by two) that were asked for."""
        return self._known

    def variance(self, form: sp.Expr, width: sp.Expr, precision: sp.Expr = sp.S.One) -> sp.Expr:
        return self.program.let(width + precision * self.cov(form, form), "v")

    def bump(self, form: sp.Expr, width: sp.Expr, precision: sp.Expr = sp.S.One) -> sp.Expr:
        """E exp(-precision form² / (2 width)) / sqrt(width); at width 0, sqrt(2 pi) E delta."""
        variance = self.variance(form, width, precision)
        decay = self.program.let(sp.exp(-precision * self.mean(form) ** 2 / (2 * variance)), "p")
        return decay / sp.sqrt(variance)

    def condition_on(self, form: sp.Expr, width: sp.Expr, precision: sp.Expr = sp.S.One) -> "Law":
        """The law weighted by that bump."""

        def reduced(own: sp.Expr, shared: sp.Expr) -> sp.Expr:
            variance = self.variance(form, width, precision)
            if width == 0 and own != 0 and shared != 0:  # exactly zero for a repeated field
                return (own * variance - shared) / variance
            return own - precision * shared / variance

        return Law(
            self.program,
            lambda a: reduced(self.mean(a), self.cov(a, form) * self.mean(form)),
            lambda a, b: reduced(self.cov(a, b), self.cov(a, form) * self.cov(b, form)),
        )

    def tilt(self, form: sp.Expr) -> tuple[sp.Expr, "Law"]:
        """E exp(form), and the law weighted by it, in which only the means have moved."""
        weight = sp.exp(self.mean(form) + self.cov(form, form) / 2)
        return weight, Law(self.program, lambda a: self.mean(a) + self.cov(a, form), self.cov)
