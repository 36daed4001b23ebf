"""Equations with sampled averages: the rules that they run on, and the steps that suit them."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy  # which loads scipy.integrate on first use

from symdyn.codegen.runtime.rules import MOST_GRID_AXES, count_points, make_rule
from symdyn.core.errors import UnsupportedError
from symdyn.solve.ode import Ode, SolverStep
from symdyn.theory.code.loading import CompiledEquations

MAX_VARIABLES = 256
MAX_RULE_ENTRIES = 30_000_000
_make_rule = lru_cache(maxsize=8)(make_rule)


class RuleChoice(NamedTuple):
    """Each ``level`` has four times the points. A ``variant`` is another, smaller rule.

    The observables may have ``further`` levels of their own. Unless it ``observes``, every sampled
    observable is 0, and costs nothing.
    """

    level: int = 0
    further: int = 0
    variant: int = 0
    observes: bool = True


class RuleSize(NamedTuple):
    """The rule of one sampled function, which is taken ``strata`` times in a call."""

    fixed: int
    others: int
    strata: int
    points: int
    is_smooth: bool

    @property
    def is_grid(self) -> bool:
        return self.is_smooth and self.fixed + self.others <= MOST_GRID_AXES

    @property
    def ratio(self) -> int:
        """Of its points to a variant's. A grid gains so fast that it needs a close one."""
        return 2 if self.is_grid else 8


def list_rule_sizes(
    code: CompiledEquations, p: np.ndarray, choice: RuleChoice
) -> dict[str, RuleSize]:
    sizes = {}
    counts = code.routines["count_sampled"](p).reshape(-1, 3).astype(int) if code.sampled else ()
    for (group, (is_smooth, _)), row in zip(code.sampled.items(), counts, strict=True):
        fixed, others, strata = map(int, row)
        if fixed + others > MAX_VARIABLES:
            raise UnsupportedError(
                f"an average has no formula and involves {fixed + others:,} fields and random "
                f"variables, and sampling takes at most {MAX_VARIABLES}. Fewer units would work, "
                "or a squared loss with the sum over units outside every other function, or "
                "`simulate`, which has no such limit"
            )
        refined = count_points("rhs", strata, True) * 4**choice.level
        points = max(count_points(group, strata, is_smooth), refined)
        points *= 1 if group == "rhs" else 4**choice.further
        sizes[group] = RuleSize(fixed, others, strata, points, is_smooth)
    return sizes


def append_chosen_rules(code: CompiledEquations, p: np.ndarray, choice: RuleChoice) -> np.ndarray:
    """``p`` with a rule for each sampled function."""
    for group, size in list_rule_sizes(code, p, choice).items():
        points = size.points // size.ratio if choice.variant else size.points
        points = points if choice.observes or group == "rhs" else 0
        rule = _make_rule(size.fixed, size.others, points, size.is_smooth, choice.variant)
        p = np.concatenate([p, rule.shape, rule.ravel()])
    return p


def follow_sampled_rates(
    ode: Ode, first: float, y: np.ndarray, last: float
) -> Iterator[SolverStep]:
    """Steps towards ``last``, with errors held against the natural sizes. They end early if stuck.

    A stiff method takes over once its Jacobians would have paid, unless the rates are too rough
    to have any.
    """
    assert ode.measure_sizes
    floors, taken = ode.rtol * ode.measure_sizes(y), 0
    explicit = scipy.integrate.RK45 if ode.rtol > 1e-7 else scipy.integrate.DOP853
    solver = explicit(ode.rhs, first, y, last, rtol=ode.rtol, atol=floors)
    while solver.status == "running":
        with np.errstate(all="ignore"):
            if solver.step() is not None or not np.isfinite(solver.y).all():
                return
        yield SolverStep(solver.t_old, solver.t, solver.y, solver.dense_output, ode, floors)
        floors[:] = ode.rtol * ode.measure_sizes(solver.y)
        is_long = last - solver.t > (100 + len(y)) * (solver.t - solver.t_old)
        taken += 1
        if taken > 100 and is_long and isinstance(solver, explicit) and not ode.is_rough:
            options = {"rtol": ode.rtol, "atol": floors}
            solver = scipy.integrate.LSODA(ode.rhs, solver.t, solver.y, last, **options)
