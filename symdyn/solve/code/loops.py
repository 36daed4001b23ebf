"""Many points of one model, each solved by two routes. Every array has the points first.

The first functions stand for the model's own, and `SIZE` for the length of its state.
"""

import math

import numpy as np

from symdyn.codegen.runtime.core import compiled, inlined
from symdyn.solve.code.tableau import STAGE_TIMES, WEIGHTS

SIZE = 1
STABLE_STEP = 4.5  # times the fastest rate. Up to this, a mode that decays does so in the steps too
LOOK = 8  # steps between two looks at whether the end is within reach


def start(p: np.ndarray) -> np.ndarray:
    raise NotImplementedError


def write_rates(t: float, y: np.ndarray, p: np.ndarray, out: np.ndarray) -> None:
    raise NotImplementedError


def observables(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    raise NotImplementedError


def closed_form(t: float, p: np.ndarray) -> np.ndarray:
    raise NotImplementedError


def decay_rates(p: np.ndarray) -> np.ndarray:
    raise NotImplementedError


@inlined
def combine_stages(
    row: int, count: int, k: np.ndarray, y: np.ndarray, h: float, z: np.ndarray
) -> None:
    """z = y + h times the sum of the first ``count`` stages, with the weights of ``row``."""
    for i in range(SIZE):
        total = 0.0
        for j in range(count):
            total += WEIGHTS[row, j] * k[j, i]
        z[i] = y[i] + h * total


@compiled
def run_stages(
    first: int,
    last: int,
    t: float,
    h: float,
    limits: tuple[float, float],
    p: np.ndarray,
    work: np.ndarray,
) -> None:
    """Rows 0 to 15 of ``work`` are the stages, 16 is the state, and 17 the last stage's state.

    The clock is held within ``limits``, so that a schedule has its value from before a break.
    """
    y, z = work[16], work[17]
    for stage in range(first, last):
        combine_stages(stage, stage, work, y, h, z)
        time = t + STAGE_TIMES[stage] * h
        time = limits[0] if time < limits[0] else limits[1] if time > limits[1] else time
        write_rates(time, z, p, work[stage])


@compiled
def interpolate_step(share: float, h: float, work: np.ndarray, out: np.ndarray) -> None:
    """The state after this ``share`` of a step. Rows 18 to 23 of ``work`` are written."""
    for row in range(18, 22):
        combine_stages(row, np.int64(16), work, work[24], h, work[row])
    combine_stages(np.int64(12), np.int64(12), work, work[24], h, work[22])
    for i in range(SIZE):
        rest, change = 1 - share, work[22, i]
        value = work[18, i] + share * (work[19, i] + rest * (work[20, i] + share * work[21, i]))
        value = 2 * change - h * (work[12, i] + work[0, i]) + rest * value
        out[i] = work[16, i] + share * (change + rest * (h * work[0, i] - change + share * value))


@compiled
def judge_step(h: float, rtol: float, noise: float, work: np.ndarray) -> tuple[float, float]:
    """The error of a step over its tolerance, and the fastest rate of growth or decay in it."""
    combine_stages(np.int64(16), np.int64(13), work, work[24], h, work[18])
    combine_stages(np.int64(17), np.int64(13), work, work[24], h, work[19])
    combine_stages(np.int64(11), np.int64(11), work, work[16], h, work[20])
    fastest = fifth = third = gap = answer = 0.0
    for i in range(SIZE):
        fastest = abs(work[12, i]) if abs(work[12, i]) > fastest else fastest
    for i in range(SIZE):
        before, after = abs(work[16, i]), abs(work[17, i])
        allowed = rtol * (before if before > after else after) + noise * h * fastest + 1e-300
        fifth, third = fifth + (work[18, i] / allowed) ** 2, third + (work[19, i] / allowed) ** 2
        gap += (work[17, i] - work[20, i]) ** 2
        answer += (work[12, i] - work[11, i]) ** 2
    error = fifth / math.sqrt((fifth + 0.01 * third) * SIZE) if fifth != 0 else 0.0
    return error, math.sqrt(answer / gap) if gap > 0 else 0.0


@compiled
def finish_step(
    t: float,
    end: float,
    limits: tuple[float, float],
    p: np.ndarray,
    work: np.ndarray,
    times: np.ndarray,
    done: int,
    out: np.ndarray,
) -> int:
    """Record the ``times`` in a step, and go to its end. Returns how many times are now done."""
    for i in range(SIZE):
        work[23, i] = work[17, i]
    if done < len(times) and times[done] < end:
        run_stages(np.int64(13), np.int64(16), t, end - t, limits, p, work)
    while done < len(times) and times[done] <= end:
        if times[done] < end:
            interpolate_step((times[done] - t) / (end - t), end - t, work, out[done])
        else:
            for i in range(SIZE):
                out[done, i] = work[23, i]
        done += 1
    for i in range(SIZE):
        work[16, i], work[0, i] = work[23, i], work[12, i]
    return done


@compiled
def choose_steps(
    p: np.ndarray,
    times: np.ndarray,
    segments: np.ndarray,
    rtol: float,
    noise: float,
    work: np.ndarray,
    mesh: np.ndarray,
    out: np.ndarray,
) -> bool:
    """The coarse route, which writes the ends of its steps to ``mesh``. False if they do not fit.

    Each step nudges the state a little. An instability that has been lost in rounding, and that
    both routes would otherwise miss, then parts them.
    """
    taken, done, nudge = 0, np.int64(1), 1e-3 * rtol + 1e-15
    for segment in range(len(segments)):
        t, last = segments[segment, 0], segments[segment, 1]
        limits = segments[segment, 2], segments[segment, 3]
        run_stages(np.int64(0), np.int64(1), t, 0.0, limits, p, work)
        size = speed = 0.0
        for i in range(SIZE):
            size, speed = size + abs(work[16, i]), speed + abs(work[0, i])
        h = 0.1 * size / speed if 0 < size < 1e3 * speed else 0.01
        failures, earlier = 0, 0.0
        while t < last:
            end = t + h if t + 1.05 * h < last else last
            h = end - t
            if taken == len(mesh) or failures > 30 + taken or not h > 1e-7 * t:
                return False
            run_stages(np.int64(1), np.int64(13), t, h, limits, p, work)
            error, rate = judge_step(h, rtol, noise, work)
            growth = 0.9 / math.sqrt(math.sqrt(math.sqrt(error + 1e-8)))
            if not error <= 1:
                h, failures = h * (growth if growth > 0.2 else 0.2), failures + 1
                continue
            done = finish_step(t, end, limits, p, work, times, done, out)
            for i in range(SIZE):
                work[16, i] *= 1 + nudge * ((i * i + 3 * i + 5 * (i // 2)) % 7 - 2.6) / 3
            t, mesh[taken], taken = end, end, taken + 1
            h = growth * h if growth * h * rate < STABLE_STEP else STABLE_STEP / rate
            if taken % LOOK == 0:
                if h < 1.5 * earlier and last - t > 3 * h * (len(mesh) - taken):
                    return False
                earlier = h
    return True


@compiled
def halve_steps(
    p: np.ndarray,
    times: np.ndarray,
    segments: np.ndarray,
    work: np.ndarray,
    mesh: np.ndarray,
    out: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """The fine route, with two steps for each of the coarse one."""
    taken, done = 0, np.int64(1)
    for segment in range(len(segments)):
        t, last = segments[segment, 0], segments[segment, 1]
        limits = segments[segment, 2], segments[segment, 3]
        run_stages(np.int64(0), np.int64(1), t, 0.0, limits, p, work)
        while t < last:
            for half in range(2):
                end = mesh[taken] if half else (t + mesh[taken]) / 2
                run_stages(np.int64(1), np.int64(13), t, end - t, limits, p, work)
                done, t = finish_step(t, end, limits, p, work, times, done, out), end
            for i in range(SIZE):
                peaks[i] = abs(work[16, i]) if abs(work[16, i]) > peaks[i] else peaks[i]
            taken += 1


@compiled
def integrate_points(
    rows: np.ndarray,
    times: np.ndarray,
    segments: np.ndarray,
    rtol: float,
    noise: float,
    most: int,
    fine: np.ndarray,
    coarse: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """The states at ``times``, of which the first is 0. ``fine`` is left alone past ``most`` steps.

    A row of ``segments`` has its two ends, and then the limits of the clock in it.
    """
    work, mesh = np.zeros((25, SIZE)), np.zeros(most)
    for point in range(len(rows)):
        p = rows[point]
        y = start(p)
        for i in range(SIZE):
            work[16, i] = coarse[point, 0, i] = y[i]
        if choose_steps(p, times, segments, rtol, noise, work, mesh, coarse[point]):
            for i in range(SIZE):
                work[16, i] = fine[point, 0, i] = y[i]
                peaks[point, i] = abs(y[i])
            halve_steps(p, times, segments, work, mesh, fine[point], peaks[point])


@compiled
def evaluate_points(rows: np.ndarray, times: np.ndarray, states: np.ndarray) -> None:
    """The closed form. Each point has its own row of ``times``."""
    for point in range(len(rows)):
        for row in range(times.shape[1]):
            y = closed_form(times[point, row], rows[point])
            for i in range(SIZE):
                states[point, row, i] = y[i]


@compiled
def find_growths(rows: np.ndarray, growths: np.ndarray) -> None:
    """The fastest rate at which a mode of the closed form grows, or 0."""
    for point in range(len(rows)):
        growths[point] = 0.0
        for rate in decay_rates(rows[point]):
            growths[point] = growths[point] if -rate.real <= growths[point] else -rate.real


@compiled
def observe_points(
    rows: np.ndarray, times: np.ndarray, states: np.ndarray, out: np.ndarray
) -> None:
    """The states, and after them the observables."""
    for point in range(len(rows)):
        for row in range(len(times)):
            y = states[point, row]
            values = observables(times[row], y, rows[point])
            for i in range(SIZE):
                out[point, row, i] = y[i]
            for i in range(len(values)):
                out[point, row, SIZE + i] = values[i]
