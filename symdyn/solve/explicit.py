"""A closed form at given times, with the error that rounding leaves in it."""

from dataclasses import replace

import numpy as np

from symdyn.core.errors import RunError, UnsupportedError
from symdyn.core.roots import bisect
from symdyn.model.schedule import find_breaks
from symdyn.solve.accuracy import compare_routes, measure_natural_sizes, shake_numbers
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.integrate import HUGE, report_divergence
from symdyn.solve.ode import EPSILON
from symdyn.solve.routes import Solved, make_reader


def solve_by_closed_form(dynamics: Dynamics, times: np.ndarray, with_rates: bool) -> Solved:
    """The second route has its times and parameters changed in the last digit."""
    if not dynamics.has_closed_form:
        raise UnsupportedError(
            "these equations are not linear, even block by block or after lifting, or are too "
            "large for a closed form; use the method ode"
        )
    find_breaks(dynamics.instance, times[-1])
    states, failure = _evaluate_states(dynamics, times), None
    if (is_wild := ~(np.abs(states) <= HUGE).all(axis=1)).any():
        count = is_wild.argmax()
        failure = _explain_failure(dynamics, times[count])
        times, states = times[:count], states[:count]
    read, p = make_reader(dynamics, dynamics.rhs if with_rates else None), dynamics.p
    others = [
        _evaluate_states(replace(dynamics, p=np.where(p % 1, shaken, p)), times * (1 + k * EPSILON))
        for k, shaken in zip((2, -3), shake_numbers(p, 4 * EPSILON), strict=True)
    ]
    along = times.max(initial=0) * np.append(0, 0.01 ** np.arange(8))
    samples = along, _evaluate_states(dynamics, along)
    natural = measure_natural_sizes(read, *samples)

    def find_earlier(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fastest = np.abs(dynamics.decay_rates()).max(initial=1e-300) if len(rows) else 1.0
        earlier = times[rows] - 0.1 * np.minimum(times[rows], 1 / fastest)
        return earlier, _evaluate_states(dynamics, earlier)

    estimate = compare_routes(read, times, states, others, natural, find_earlier)
    estimate.rounding[:] = estimate.errors
    peaks = np.nan_to_num(np.abs(read(*samples))).max(axis=0)
    return Solved(estimate, natural, peaks, list(zip(*samples, strict=True)), failure)


def _evaluate_states(dynamics: Dynamics, times: np.ndarray) -> np.ndarray:
    return np.reshape([dynamics.closed_form(t) for t in times], (-1, len(dynamics.start())))


def _explain_failure(dynamics: Dynamics, time: float) -> RunError:
    if not np.isfinite(dynamics.rhs(0, dynamics.start())).all():
        return RunError("the rates are not finite numbers at t = 0")
    _, late = bisect(lambda t: not np.abs(dynamics.closed_form(t)).max() <= HUGE, 0.0, time, 100)
    return report_divergence(float(late))


def describe_growth(dynamics: Dynamics, last: float, states: np.ndarray) -> str | None:
    growth = -dynamics.decay_rates().real.min(initial=0)
    if growth * last > 1 and np.abs(states).max() > 2 * np.abs(dynamics.start()).max():
        return f"the solution is diverging: it grows like exp({growth:.6g} t)"
    return None
