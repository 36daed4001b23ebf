"""A closed form at many values of its parameters at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symdyn.codegen.runtime.core import compiled

SETTLES, DIVERGES, INFEASIBLE, UNDECIDED = range(4)
PER_DECADE = 5


@compiled
def _find_lowest_group(values: np.ndarray, columns: np.ndarray) -> tuple[int, float]:
    """The group that is lowest by more than rounding, or -1, and its lead over the next."""
    best, least, runner_up = -1, np.inf, np.inf
    for group, column in enumerate(columns):
        if values[column] < least:
            best, least, runner_up = group, values[column], least
        elif values[column] < runner_up:
            runner_up = values[column]
    lead = runner_up - least
    return best if lead > 1e-12 * max(abs(least), abs(runner_up)) + 1e-14 else -1, lead


@compiled
def scan_grid(
    closed_form: Callable[..., Any],
    observables: Callable[..., Any],
    decay_rates: Callable[..., Any],
    rows: np.ndarray,
    columns: np.ndarray,
    verdicts: np.ndarray,
    ends: np.ndarray,
) -> None:
    """For each row of parameters, follow the lowest of ``columns`` on a logarithmic grid of times.

    ``verdicts`` receives the fate, the first and the last group and the number of changes, and
    ``ends`` the final observables and state. Where the lead shrinks and grows again, the bottom
    is sought by golden section, in case another group slips ahead between two samples.
    """
    ratio = 10 ** (1 / PER_DECADE)
    for row in range(len(rows)):
        p = rows[row]  # typed as contiguous, so the model's compiled functions serve as they are
        rates = decay_rates(p)
        slowest, fastest = rates.real.min(), rates.real.max()
        if (
            slowest == 0
            or not np.isfinite(fastest)
            or np.abs(rates.imag).max() > 1e-7 * fastest > 0
        ):
            verdicts[row, 0] = UNDECIDED
            continue
        fastest = max(fastest, -slowest)
        last = 40 / abs(slowest)
        t, first, leader, changes = 0.0, -1, -1, 0
        earlier = before = then = 0.0
        while True:
            y = closed_form(t, p)
            values = observables(t, y, p)
            group, lead = _find_lowest_group(values, columns)
            if group >= 0 and group != leader:
                first, changes = (group, 0) if leader < 0 else (first, changes + 1)
                leader, before = group, 0.0
            elif group >= 0 and earlier > before < lead and 2 * before < max(earlier, lead):
                low, high = then / ratio, t
                for _ in range(24):
                    a, b = low + 0.382 * (high - low), low + 0.618 * (high - low)
                    at_a = _find_lowest_group(observables(a, closed_form(a, p), p), columns)
                    at_b = _find_lowest_group(observables(b, closed_form(b, p), p), columns)
                    if 0 <= at_a[0] != leader or 0 <= at_b[0] != leader:
                        changes += 2
                        break
                    low, high = (low, b) if at_a[1] < at_b[1] else (a, high)
            if t >= last:
                break
            earlier, before, then = before, lead, t
            early = t * fastest < 0.009  # where the curves are all but straight
            t = max(1e-10 / fastest, 100 * t) if early else min(ratio * t, last)
        verdicts[row, 1], verdicts[row, 2], verdicts[row, 3] = first, leader, changes
        if slowest > 0:
            verdicts[row, 0] = SETTLES
            for k, value in enumerate(values):
                ends[row, k] = value
            for k, value in enumerate(y):
                ends[row, len(values) + k] = value
        else:  # the growing mode may not be excited
            grown = np.abs(y).max() > 1e6 * np.abs(closed_form(last / 2, p)).max()
            verdicts[row, 0] = DIVERGES if grown else UNDECIDED
