"""The simulator's kernels. They serve every model, whose routines they call by address.

Vectors are kept divided by the root of d, so that overlaps are plain dot products. Both engines
take the steps from ``first`` up to ``last``, and return ``last`` or the step that diverged.
"""

from typing import Any

import numpy as np

from symdyn.codegen.runtime.core import compiled
from symdyn.simulator.code import draws, lanes, maths
from symdyn.simulator.code.lanes import rows

NOISE_ROW, CLUSTER_ROW, FIRST_FIELD = 0, 1, 2
SPARE_ROW = draws.STREAM_ROWS
"""Where the reduced engine keeps, after its generators, a normal that it has not used yet."""

DIVERGED = 1e50
"""A run has diverged when a field or a scalar is larger than this."""


@compiled
def chi_square_retry(stream: Any, shape: float, scale: float, normal: Any, share: Any) -> Any:
    """Marsaglia and Tsang's exact test of a proposal, and new ones for the lanes that fail it."""
    result, waiting = normal * 0.0, normal * 0.0 + 1.0
    while True:
        cube = maths.whole_power(1 + normal * scale, 3)
        margin = 0.5 * normal * normal + shape * (1 - cube + maths.log(cube)) - maths.log(share)
        result = maths.where(waiting, 2 * shape * cube, result)
        waiting = maths.where(margin, 0.0, waiting)
        if lanes.all_below(waiting, 0.5):
            return result
        normal, _ = draws.normal_pair(
            draws.draw_uniform(stream, waiting), draws.draw_uniform(stream, waiting)
        )
        share = draws.draw_uniform(stream, waiting)


@compiled
def chi_square(stream: Any, degrees: float, normal: Any) -> Any:
    """A chi-square variable from a normal proposal.

    With y = normal/sqrt(9 shape) the proposal is accepted with a probability of at least
    1 - 3 shape y^4 / (4 min(1, 1 + y)), so for large d the logarithms are almost never needed.
    """
    lanes.always_inline()
    if degrees < 2:
        return degrees * normal * normal
    shape = degrees / 2 - 1 / 3
    scale = 1 / np.sqrt(9 * shape)
    y, share = normal * scale, draws.draw_uniform(stream, 1.0)
    if lanes.all_below(0.75 * shape * maths.whole_power(y, 4), (1 - share) * (1 - maths.relu(-y))):
        return 2 * shape * maths.whole_power(1 + y, 3)
    return chi_square_retry(stream, shape, scale, normal, share)


@compiled
def gather_input(x: Any, rank: int, trained: int, square: Any, turns: Any) -> Any:
    """The length of an input outside the fixed span, given its ``square`` outside the frame.

    Rows 4k and 4k + 1 of ``turns`` get the rotations that bring all of it onto one axis.
    """
    lanes.always_inline()
    length = maths.sqrt(square)
    for k in range(trained - 1, -1, -1):
        square = lanes.fused(x[rank + k], x[rank + k], square)
        longer = maths.sqrt(square)
        shrink = 1 / longer
        turns[4 * k], turns[4 * k + 1] = x[rank + k] * shrink, length * shrink
        length = longer
    return length


@compiled
def rotate_row(row: Any, rank: int, k: int, keep: Any, kick: Any, turns: Any) -> Any:
    """Update row ``k`` of the triangle, and return the square of its new last entry.

    The input's rotations make the row one entry longer, and leave the ``kick`` a single axis to
    act on. Rows 4j + 2 and 4j + 3 of ``turns`` hold the rotation that shortened row j again.
    """
    lanes.always_inline()
    carry = 0.0
    for j in range(k, -1, -1):
        cosine, sine, entry = turns[4 * j], turns[4 * j + 1], row[rank + j]
        row[rank + j + 1] = keep * lanes.fused(sine, entry, -cosine * carry)
        carry = lanes.fused(sine, carry, cosine * entry)
    carry = lanes.fused(keep, carry, kick)
    for j in range(k):
        cosine, sine, entry = turns[4 * j + 2], turns[4 * j + 3], row[rank + j + 1]
        row[rank + j] = lanes.fused(cosine, carry, sine * entry)
        carry = lanes.fused(-sine, carry, cosine * entry)
    entry = row[rank + k + 1]
    square = lanes.fused(carry, carry, entry * entry)
    row[rank + k], row[rank + k + 1] = maths.sqrt(square), 0.0
    shrink = 1 / row[rank + k]
    turns[4 * k + 2] = maths.where(square - 1e-290, carry * shrink, 1.0)  # clear of underflow
    turns[4 * k + 3] = maths.where(square - 1e-290, entry * shrink, 0.0)
    return square


@compiled
def reduced_steps(
    model: Any, work: Any, fixed: np.ndarray, state: Any, dim: int, first: int, last: int
) -> int:
    """SGD in an orthonormal frame of the declared vectors; each lane is a run.

    The frame's first axes span the ``fixed`` vectors, and in the others the trained vectors form
    a triangle. An input adds one axis, which rotations then fold back into the triangle.
    """
    lanes.keep_loops_rolled()
    choose, respond, p, spherical, pace, noisy, varying, centred = model
    tick = 1 / pace
    values_, setting_, out_, tables, draws_, turns_ = work
    streams, frames, scalars_ = state
    trained, columns = frames.shape[1:3]
    given, rank = fixed.shape
    size, units, count = rank + trained, trained + given, scalars_.shape[1]
    normals = size + 1 + noisy
    values, fields = rows(values_, 0), rows(values_, FIRST_FIELD)
    setting, out = rows(setting_, 0), rows(out_, 0)
    x, turns = rows(draws_, 0), rows(turns_, 0)
    for batch in range(len(frames)):
        stream = rows(streams, batch * (SPARE_ROW + 1))
        scalars = rows(scalars_, batch * count)
        for now in range(first, last):
            x[0] = stream[SPARE_ROW]  # an odd number of normals leaves one over at every other step
            for j in range(now & normals & 1, normals, 2):
                x[j], x[j + 1] = draws.normal_pair(
                    draws.draw_uniform(stream, 1.0), draws.draw_uniform(stream, 1.0)
                )
            values[NOISE_ROW], stream[SPARE_ROW] = x[normals - 1], x[normals]
            square = chi_square(stream, dim - size, x[size])
            if varying or now == first:
                values[CLUSTER_ROW] = draws.draw_uniform(stream, 1.0 * varying)
                lanes.call(choose, now / pace, p, p, values_, setting_, tables)
            deviation = setting[0]
            length = deviation * gather_input(x, rank, trained, square, turns)
            for j in range(size):
                x[j] *= deviation
            for f in range(0 if centred else given):
                for j in range(min(f + 1, rank)):
                    x[j] = lanes.fused(setting[1 + 2 * (trained + f)], fixed[f, j], x[j])

            extent = 0.0
            for k in range(trained):
                row, field = rows(frames, (batch * trained + k) * columns), 0.0
                for j in range(rank + k + 1):
                    field = lanes.fused(row[j], x[j], field)
                fields[k] = field
                extent += maths.absolute(field)
            for f in range(given):
                field = 0.0
                for j in range(min(f + 1, rank)):
                    field = lanes.fused(fixed[f, j], x[j], field)
                fields[trained + f] = field
            for k in range(count):
                fields[units + k] = scalars[k]
                extent += maths.absolute(scalars[k])
            if not lanes.all_below(extent, DIVERGED):
                last = now
                break
            lanes.call(respond, now / pace, p, p, values_, out_, tables)

            for k in range(units, units + count):
                rate, decay = tick * setting[1 + 2 * k], setting[2 + 2 * k]
                scalars[k - units] += rate * (out[k] - decay * scalars[k - units])
            for k in range(trained):
                row = rows(frames, (batch * trained + k) * columns)
                rate = tick * setting[1 + 2 * k]
                push, keep = rate * out[k], 1 - rate * setting[2 + 2 * k]
                for j in range(rank):
                    row[j] = lanes.fused(push, x[j], keep * row[j])
                square = rotate_row(row, rank, k, keep, push * length, turns)
                if spherical[k] > 0:
                    for j in range(rank + k):
                        square = lanes.fused(row[j], row[j], square)
                    shrink = maths.sqrt(spherical[k] / square)
                    for j in range(rank + k + 1):
                        row[j] *= shrink
    return last


@compiled
def full_steps(
    model: Any, work: Any, fixed: np.ndarray, state: Any, dim: int, first: int, last: int
) -> int:
    """SGD on all d coordinates, which fill the lanes. Only the first lane of a routine counts."""
    choose, respond, p, spherical, pace, _, varying, centred = model
    tick = 1 / pace
    values_, setting_, out_, tables, draws_, inside = work
    streams, weights, scalars = state
    trained, blocks = weights.shape[1:3]
    units, count = trained + len(fixed), scalars.shape[1]
    values, fields = rows(values_, 0), rows(values_, FIRST_FIELD)
    x = rows(draws_, 0)
    for run in range(len(weights)):
        stream = rows(streams, run * draws.STREAM_ROWS)
        for now in range(first, last):
            if varying or now == first:
                values[CLUSTER_ROW] = draws.draw_uniform(stream, 1.0 * varying)
                lanes.call(choose, now / pace, p, p, values_, setting_, tables)
            deviation = setting_[0, 0]
            for j in range(0, blocks + 1, 2):
                x[j], x[j + 1] = draws.draw_uniform(stream, 1.0), draws.draw_uniform(stream, 1.0)
            for j in range(0, blocks + 1, 2):
                x[j], x[j + 1] = draws.normal_pair(x[j], x[j + 1])
            values[NOISE_ROW] = x[blocks]
            for j in range(blocks):
                x[j] *= deviation
            x[blocks - 1] *= rows(inside, 0)[0]
            for k in range(trained, trained if centred else units):
                row, share = rows(fixed, (k - trained) * blocks), setting_[1 + 2 * k, 0]
                for j in range(blocks if share != 0 else 0):
                    x[j] = lanes.fused(share, row[j], x[j])

            extent = 0.0
            for k in range(units):
                if k < trained:
                    row = rows(weights, (run * trained + k) * blocks)
                else:
                    row = rows(fixed, (k - trained) * blocks)
                even, odd = row[blocks - 1] * x[blocks - 1] * (blocks % 2), 0.0
                for j in range(0, blocks - 1, 2):
                    even = lanes.fused(row[j], x[j], even)
                    odd = lanes.fused(row[j + 1], x[j + 1], odd)
                field = lanes.total(even + odd)
                fields[k] = field
                extent += abs(field) if k < trained else 0.0
            for k in range(count):
                fields[units + k] = scalars[run, k]
                extent += abs(scalars[run, k])
            if not extent < DIVERGED:
                last = now
                break
            lanes.call(respond, now / pace, p, p, values_, out_, tables)

            for k in range(units, units + count):
                rate, decay = tick * setting_[1 + 2 * k, 0], setting_[2 + 2 * k, 0]
                scalars[run, k - units] += rate * (out_[k, 0] - decay * scalars[run, k - units])
            for k in range(trained):
                row = rows(weights, (run * trained + k) * blocks)
                rate = tick * setting_[1 + 2 * k, 0]
                push, keep, square = rate * out_[k, 0], 1 - rate * setting_[2 + 2 * k, 0], 0.0
                for j in range(blocks):
                    entry = lanes.fused(push, x[j], keep * row[j])
                    row[j], square = entry, lanes.fused(entry, entry, square)
                if spherical[k] > 0:
                    shrink = np.sqrt(spherical[k] / lanes.total(square))
                    for j in range(blocks):
                        row[j] *= shrink
    return last


@compiled
def lattice_means(
    routine: Any, t: float, work: Any, rule: Any, state: Any, fields: Any, means: np.ndarray
) -> None:
    """Each observable's mean over the shifted lattices of each run, into ``means[run, shift]``.

    The rows ``involved`` of the values are ``centres + factors @ z``, with z standard normal. The
    first ``widened`` pairs of z are drawn with twice the variance and weighted, which tames the
    tails. Sums are taken about the value at the centre, so that a constant comes out exactly.
    """
    lanes.keep_loops_rolled()
    observe, p = routine
    values_, out_, tables, draws_, sums_, numbering = work
    points, generator, widened, shifts = rule
    grams, scalars = state
    involved, centres, factors = fields
    values, out = rows(values_, 0), rows(out_, 0)
    z, sums = rows(draws_, 0), rows(sums_, 0)
    outputs, axes = means.shape[2], factors.shape[2]
    circle, stride = rows(draws_, axes), rows(draws_, 2 * axes)
    for j in range(0, axes, 2):  # each angle advances by a fixed rotation
        turn = lanes.WIDTH * generator[j] + 0.5
        stride[j], stride[j + 1] = draws.place_on_circle(turn - maths.floor(turn))
    for run in range(len(grams)):
        gram = grams[run]
        for k in range(scalars.shape[1]):
            values[FIRST_FIELD + len(gram) + k] = scalars[run, k]
        for k in range(len(involved)):
            values[involved[k]] = centres[run, k]
        lanes.call(observe, t, p, gram, values_, out_, tables)
        for k in range(outputs):
            sums[outputs + k] = maths.where(DIVERGED - maths.absolute(out[k]), out[k], 0.0)
        for shift in range(means.shape[1]):
            for k in range(outputs):
                sums[k] = 0.0
            for j in range(0, axes, 2):
                turn = lanes.fused(rows(numbering, 0)[0], generator[j], shifts[run, shift, j])
                circle[j], circle[j + 1] = draws.place_on_circle(turn - maths.floor(turn))
            for start in range(0, points, lanes.WIDTH):
                number = rows(numbering, 0)[0] + start
                weight = maths.where(points - number, 1 / points, 0.0)
                for j in range(0, axes, 2):
                    radial = lanes.fused(number, generator[j + 1], shifts[run, shift, j + 1])
                    radial = maths.absolute(2 * (radial - maths.floor(radial)) - 1)
                    radial = maths.where(radial, radial, 1.0)
                    if j < 2 * widened:
                        weight *= 2 * radial
                        radial *= radial
                    radius, cosine, sine = draws.find_radius(radial), circle[j], circle[j + 1]
                    z[j], z[j + 1] = radius * cosine, radius * sine
                    circle[j] = lanes.fused(cosine, stride[j], -sine * stride[j + 1])
                    circle[j + 1] = lanes.fused(sine, stride[j], cosine * stride[j + 1])
                for k in range(len(involved)):
                    field = centres[run, k]
                    for j in range(axes):
                        field = lanes.fused(factors[run, k, j], z[j], field)
                    values[involved[k]] = field
                lanes.call(observe, t, p, gram, values_, out_, tables)
                for k in range(outputs):
                    sums[k] = lanes.fused(weight, out[k] - sums[outputs + k], sums[k])
            for k in range(outputs):
                means[run, shift, k] = lanes.lane(sums[outputs + k], 0) + lanes.total(sums[k])
