"""What the engines and the measurement share: sizes, packed parameters and random streams."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import sympy as sp

from symdyn.codegen.parameters import pack_parameters
from symdyn.model.axes import NamedArray, name_of
from symdyn.model.declaration import LearningProblem
from symdyn.model.instance import Instance
from symdyn.simulator.code import lanes, routines
from symdyn.simulator.code.kernels import FIRST_FIELD


class Purpose(IntEnum):
    """Each has random numbers of its own, so that measuring never changes a run."""

    TRAINING = 0
    START = 1
    TESTING = 2
    PILOT = 3
    FRAME = 4


@dataclass(frozen=True, eq=False)
class Setup:
    """A learning problem at one dimension. ``pace`` is the number of steps in a unit of time."""

    instance: Instance
    problem: LearningProblem
    dim: int
    seed: int
    pace: float
    random_start: bool

    def width(self, layer: NamedArray) -> int:
        return (*self.instance.shape(layer), 1)[0]

    def _spans(self, layers: Iterable[NamedArray]) -> dict[str, slice]:
        spans, end = {}, 0
        for layer in layers:
            spans[layer.name] = slice(end, end := end + self.width(layer))
        return spans

    @cached_property
    def units(self) -> dict[str, slice]:
        """The units of each vector, among those of all vectors. Trained ones come first."""
        return self._spans(self.problem.vectors)

    @cached_property
    def scalars(self) -> dict[str, slice]:
        return self._spans(self.problem.scalars)

    @cached_property
    def randoms(self) -> dict[str, slice]:
        return self._spans(self.problem.inputs.randoms)

    @cached_property
    def random_count(self) -> int:
        return sum(map(self.width, self.problem.inputs.randoms))

    @cached_property
    def weightings(self) -> tuple[sp.Expr, ...]:
        """The weights of the blocks with which overlaps are recorded. The first is 1."""
        variances = self.problem.inputs.variances if self.problem.inputs.blocks else ()
        weights = (readout.weight for readout in self.problem.readouts)
        return tuple(dict.fromkeys((sp.S.One, *weights, *variances)))

    @cached_property
    def moment_start(self) -> float:
        """The first value of every second moment."""
        names = [update.moment for update in self.problem.step.updates if update.moment]
        return float(self.instance.start()[names[0]].flat[0]) if names else 0.0

    @cached_property
    def unit_count(self) -> int:
        return sum(map(self.width, self.problem.vectors))

    @cached_property
    def trained_count(self) -> int:
        return sum(self.width(layer) for layer in self.problem.vectors if layer.trained)

    @cached_property
    def gram(self) -> np.ndarray:
        return self.instance.gram()

    @cached_property
    def scalar_start(self) -> np.ndarray:
        start = self.instance.start()
        return np.concatenate([np.zeros(0), *(start[name].ravel() for name in self.scalars)])

    @cached_property
    def p(self) -> np.ndarray:
        """The largest width, then the parameters."""
        formulas = (*self.problem.formulas(), *self.problem.observables.values())
        sums = set().union(*(formula.atoms(sp.Sum) for formula in formulas))
        widths = [length for total in sums for length in self._lengths(total)]
        widths += map(
            self.width, (*self.problem.vectors, *self.problem.scalars, *self.problem.inputs.randoms)
        )
        return np.r_[max(widths), pack_parameters(self.problem.layout, self.instance.numbers)]

    def _lengths(self, total: sp.Sum) -> list[int]:
        return [round(self.instance.value(last + 1)) for *_, last in total.limits]

    def passes(self, formulas: Iterable[sp.Expr]) -> int:
        """Roughly how many terms the sums in ``formulas`` add up."""

        def count(expr: sp.Basic) -> int:
            inside = sum(map(count, expr.args))
            if not isinstance(expr, sp.Sum):
                return inside
            return math.prod(self._lengths(expr)) * (1 + inside)

        return sum(map(count, formulas))

    def random_names(self, formulas: Iterable[sp.Expr]) -> set[str]:
        """Each vector, or the noise, that ``formulas`` read, unless a zero parameter mutes it."""
        numbers = self.instance.numbers
        zeros = {sp.Symbol(n): sp.S.Zero for n, x in numbers.items() if not np.ndim(x) and x == 0}
        names = set()
        for formula in formulas:
            muted = formula.xreplace(zeros)
            names |= self.problem.fields(formula if muted.has(sp.nan, sp.zoo) else muted)
        return set(map(name_of, names))

    def values(self) -> np.ndarray:
        """Room for what a routine reads."""
        overlaps = self.unit_count**2 if self.problem.reads_state else 0
        return lanes.zeros(self.first_random + self.random_count + overlaps)

    @property
    def first_random(self) -> int:
        """The row of the first random variable among the `values`."""
        return FIRST_FIELD + self.unit_count + len(self.scalar_start)

    def tables(self) -> np.ndarray:
        return lanes.zeros(routines.count_scratch_rows(self.problem, int(self.p[0])))

    def generator(self, purpose: Purpose, *key: int, skip: int = 0) -> np.random.Generator:
        """The seed's stream for ``purpose`` and ``key``, after ``skip`` words or uniforms."""
        sequence = np.random.SeedSequence(self.seed, spawn_key=(purpose, *key))
        return np.random.Generator(np.random.PCG64DXSM(sequence).advance(skip))
