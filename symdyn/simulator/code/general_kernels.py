"""The kernels for any step on any inputs: blocks, batches, velocities and moves along vectors.

They keep the conventions of `kernels`, whose two loops are the quicker special case of plain SGD.
"""

from typing import Any

import numpy as np

from symdyn.codegen.runtime.core import compiled
from symdyn.simulator.code import draws, lanes, maths
from symdyn.simulator.code.kernels import CLUSTER_ROW, DIVERGED, FIRST_FIELD, NOISE_ROW, chi_square
from symdyn.simulator.code.lanes import rows

SGD, SIGN, RMSPROP, ADAM = 0, 1, 2, 3


@compiled
def draw_normals(stream: Any, x: Any, count: int) -> None:
    """It may write one more row than ``count``."""
    for j in range(0, count, 2):
        x[j], x[j + 1] = draws.normal_pair(
            draws.draw_uniform(stream, 1.0), draws.draw_uniform(stream, 1.0)
        )


@compiled
def draw_circumstances(stream: Any, values: Any, spare: Any, first: int, count: int) -> None:
    """The uniform number for the cluster, the noise, and a normal for each random variable."""
    values[CLUSTER_ROW] = draws.draw_uniform(stream, 1.0)
    draw_normals(stream, spare, count + 1)
    values[NOISE_ROW] = spare[count]
    for j in range(count):
        values[first + j] = spare[j]


@compiled
def apply_optimizer(
    optimizer: int, gradient: Any, along: Any, velocity: Any, moment: Any, options: Any
) -> tuple[Any, Any, Any]:
    """A coordinate's direction, its new velocity and its new second moment."""
    lanes.always_inline()
    momentum, weight, epsilon, first_bias, second_bias = options
    if optimizer == SIGN:
        gradient = maths.sign(gradient)
    elif optimizer != SGD:
        moment = moment + weight * (gradient * gradient - moment)
        divisor = maths.sqrt(moment / second_bias) + epsilon
        if optimizer == ADAM:
            velocity = momentum * velocity + (1 - momentum) * gradient
            step = maths.where(divisor, velocity / (first_bias * divisor), 0.0)
            return step + along, velocity, moment
        gradient = maths.where(divisor, gradient / divisor, 0.0)
    velocity = momentum * velocity + gradient + along
    return velocity, velocity, moment


@compiled
def general_full_steps(
    model: Any, work: Any, given: Any, state: Any, dim: int, first: int, last: int
) -> int:
    """All d coordinates, which fill the lanes. Only the first lane of a routine counts.

    The second axis of ``weights`` and of ``scalars`` has the values, velocities and moments.
    """
    choose, respond, scatter, p, spherical, pace, flags = model
    batch, optimizer, randoms, mixes, reads_gram, is_timed = flags
    values_, setting_, out_, tables, spare_, lone_, deviation_, x_, push_, deviations, sums = work
    fixed, modes, inside = given
    streams, weights, scalars = state
    trained, chunks = weights.shape[2:4]
    units, count = trained + len(fixed), scalars.shape[2]
    parts = units + count
    values, fields, lone = rows(values_, 0), rows(values_, FIRST_FIELD), rows(lone_, 0)
    x, overlaps = rows(x_, 0), rows(values_, FIRST_FIELD + parts + randoms)
    known = np.full(len(deviations), -1)  # the step for which each cluster's deviations hold
    for run in range(len(weights)):
        stream, vectors = (
            rows(streams, run * draws.STREAM_ROWS),
            rows(weights, run * 3 * trained * chunks),
        )
        others, push = rows(fixed, 0), rows(push_, 0)
        for now in range(first, last):
            for k in range(units if reads_gram else 0):
                for m in range(k + 1):
                    product = 0.0
                    for j in range(chunks):
                        a = (
                            vectors[k * chunks + j]
                            if k < trained
                            else others[(k - trained) * chunks + j]
                        )
                        b = (
                            vectors[m * chunks + j]
                            if m < trained
                            else others[(m - trained) * chunks + j]
                        )
                        product = lanes.fused(a, b, product)
                    overlaps[k * units + m] = overlaps[m * units + k] = lanes.total(product)
            for k in range(count):
                fields[units + k] = scalars[run, 0, k]
            for k in range(len(sums)):
                sums[k] = 0.0
            for member in range(batch):
                draw_circumstances(stream, values, rows(spare_, 0), FIRST_FIELD + parts, randoms)
                lanes.call(choose, now / pace, p, p, values_, setting_, tables)
                cluster = int(values_[CLUSTER_ROW, 0])
                deviation = rows(deviations, cluster * chunks)
                if known[cluster] < 0 or (is_timed and known[cluster] != now):
                    known[cluster], lone[CLUSTER_ROW] = now, cluster
                    for j in range(chunks):
                        lone[NOISE_ROW] = rows(modes, 0)[j]
                        lanes.call(scatter, now / pace, p, p, lone_, deviation_, tables)
                        deviation[j] = rows(deviation_, 0)[0] * rows(inside, 0)[j]
                draw_normals(stream, x, chunks)
                for j in range(chunks):
                    x[j] *= deviation[j]
                for k in range(trained, units):
                    share = setting_[1 + 2 * k, 0]
                    for j in range(chunks if share != 0 else 0):
                        x[j] = lanes.fused(share, others[(k - trained) * chunks + j], x[j])
                extent = 0.0
                for k in range(units):
                    row = (
                        rows(weights, (run * 3 * trained + k) * chunks)
                        if k < trained
                        else rows(fixed, (k - trained) * chunks)
                    )
                    product = 0.0
                    for j in range(chunks):
                        product = lanes.fused(row[j], x[j], product)
                    field = lanes.total(product)
                    fields[k] = field
                    extent += abs(field)
                for k in range(count):
                    extent += abs(scalars[run, 0, k])
                if not extent < DIVERGED:
                    last = now
                    break
                lanes.call(respond, now / pace, p, p, values_, out_, tables)
                for k in range(len(sums)):
                    sums[k] += out_[k, 0] / batch
                for k in range(trained):
                    drive = out_[k, 0] / batch
                    for j in range(k * chunks, (k + 1) * chunks):
                        step = drive * x[j - k * chunks]
                        push[j] = push[j] + step if member else step
            if now == last:
                break

            momentum, weight = setting_[1 + 2 * parts, 0], setting_[2 + 2 * parts, 0] / pace
            first_bias = 1 - momentum ** (now + 1.0) if optimizer == ADAM else 1.0
            second_bias = 1 - (1 - weight) ** (now + 1.0) if optimizer == ADAM else 1.0
            options = momentum, weight, setting_[3 + 2 * parts, 0], first_bias, second_bias
            for k in range(trained):
                velocity = rows(weights, ((run * 3 + 1) * trained + k) * chunks)
                moment = rows(weights, ((run * 3 + 2) * trained + k) * chunks)
                for j in range(chunks):
                    along = -setting_[2 + 2 * k, 0] * vectors[k * chunks + j]
                    for m in range(units if mixes else 0):
                        a = (
                            vectors[m * chunks + j]
                            if m < trained
                            else others[(m - trained) * chunks + j]
                        )
                        along = lanes.fused(sums[parts + k * units + m], a, along)
                    push[k * chunks + j], velocity[j], moment[j] = apply_optimizer(
                        optimizer, push[k * chunks + j], along, velocity[j], moment[j], options
                    )
            for k in range(trained):
                rate, square = setting_[1 + 2 * k, 0] / pace, 0.0
                for j in range(k * chunks, (k + 1) * chunks):
                    vectors[j] = lanes.fused(rate, push[j], vectors[j])
                    square = lanes.fused(vectors[j], vectors[j], square)
                if spherical[k] > 0:
                    shrink = np.sqrt(spherical[k] / lanes.total(square))
                    for j in range(k * chunks, (k + 1) * chunks):
                        vectors[j] *= shrink
            for k in range(count):
                own, at = scalars[run], 1 + 2 * (units + k)
                direction, own[1, k], own[2, k] = apply_optimizer(
                    optimizer,
                    sums[units + k],
                    -setting_[at + 1, 0] * own[0, k],
                    own[1, k],
                    own[2, k],
                    options,
                )
                own[0, k] += setting_[at, 0] / pace * direction
    return last


@compiled
def fold_columns(matrix: Any, count: int, stride: int, first: int, last: int) -> None:
    """Reflect the axes from ``first`` to ``last`` until ``count`` rows form a triangle in them."""
    for k in range(min(count, last - first - 1)):
        at, square = k * stride + first + k, 0.0
        for j in range(last - first - k):
            square = lanes.fused(matrix[at + j], matrix[at + j], square)
        length = maths.where(matrix[at], maths.sqrt(square), -maths.sqrt(square))
        matrix[at] += length
        scale = maths.where(square - 1e-290, 1 / (length * matrix[at]), 0.0)
        for row in range(at + stride, at + (count - k) * stride, stride):
            product = 0.0
            for j in range(last - first - k):
                product = lanes.fused(matrix[at + j], matrix[row + j], product)
            for j in range(last - first - k):
                matrix[row + j] -= scale * product * matrix[at + j]
        matrix[at] = -length
        for j in range(1, last - first - k):
            matrix[at + j] = 0.0


@compiled
def general_reduced_steps(
    model: Any, work: Any, given: Any, state: Any, dim: int, first: int, last: int
) -> int:
    """SGD in a frame for each block; each lane is a run.

    A block's first ``rank`` axes span the fixed vectors, and ``size`` axes span the trained ones
    and their velocities too. Outside those, a batch moves the trained vectors by the drives times
    normal vectors, whose overlaps Bartlett's triangle gives. Its axes are then folded back.
    """
    lanes.keep_loops_rolled()
    choose, respond, scatter, p, spherical, pace, flags = model
    batch, _, randoms, mixes, reads_gram, _ = flags
    values_, setting_, out_, tables, spare_, lone_, deviation_, x_, push_, drives_, sums_ = work
    fixed, modes, layout = given
    streams, frames, scalars_ = state
    blocks, moving, columns = frames.shape[1:4]
    trained, count = len(spherical), scalars_.shape[2]
    units, kept = trained + fixed.shape[1], min(batch, trained)
    parts = units + count
    values, fields, lone = rows(values_, 0), rows(values_, FIRST_FIELD), rows(lone_, 0)
    setting, out, sums = rows(setting_, 0), rows(out_, 0), rows(sums_, 0)
    overlaps, spare = rows(values_, FIRST_FIELD + parts + randoms), rows(spare_, 0)
    deviation = rows(deviation_, 1)
    for group in range(len(frames)):
        stream, scalars = (
            rows(streams, group * draws.STREAM_ROWS),
            rows(scalars_, group * 2 * count),
        )
        for now in range(first, last):
            for k in range(units if reads_gram else 0):
                for m in range(k + 1):
                    product = 0.0
                    for b in range(blocks):
                        frame = rows(frames, (group * blocks + b) * moving * columns)
                        for j in range(layout[b, 1]):
                            u = frame[k * columns + j] if k < trained else fixed[b, k - trained, j]
                            v = frame[m * columns + j] if m < trained else fixed[b, m - trained, j]
                            product = lanes.fused(u, v, product)
                    overlaps[k * units + m] = overlaps[m * units + k] = product
            for k in range(count):
                fields[units + k] = scalars[k]
            for k in range(len(sums_)):
                sums[k] = 0.0
            for j in range(blocks * trained * columns):
                rows(push_, 0)[j] = 0.0
            for member in range(batch):
                draw_circumstances(stream, values, spare, FIRST_FIELD + parts, randoms)
                lanes.call(choose, now / pace, p, p, values_, setting_, tables)
                lone[CLUSTER_ROW] = values[CLUSTER_ROW]
                for k in range(units):
                    fields[k] = 0.0
                for b in range(blocks):
                    rank, size, x = layout[b, 0], layout[b, 1], rows(x_, b * columns)
                    frame = rows(frames, (group * blocks + b) * moving * columns)
                    lone[NOISE_ROW] = modes[b]
                    lanes.call(scatter, now / pace, p, p, lone_, deviation_, tables)
                    deviation[b] = deviation[-1]
                    draw_normals(stream, x, size)
                    for j in range(size):
                        x[j] *= deviation[b]
                    for k in range(trained, units):
                        for j in range(rank):
                            x[j] = lanes.fused(setting[1 + 2 * k], fixed[b, k - trained, j], x[j])
                    for k in range(trained):
                        for j in range(size):
                            fields[k] = lanes.fused(frame[k * columns + j], x[j], fields[k])
                    for k in range(trained, units):
                        for j in range(rank):
                            fields[k] = lanes.fused(fixed[b, k - trained, j], x[j], fields[k])
                extent = 0.0
                for k in range(parts):
                    extent += maths.absolute(fields[k])
                if not lanes.all_below(extent, DIVERGED):
                    last = now
                    break
                lanes.call(respond, now / pace, p, p, values_, out_, tables)
                for k in range(len(sums_)):
                    sums[k] += out[k] / batch
                for b in range(blocks):
                    x, push = rows(x_, b * columns), rows(push_, b * trained * columns)
                    drives = rows(drives_, b * trained * (kept + 1))
                    for k in range(trained):
                        drive = out[k] / batch
                        drives[k * (kept + 1) + min(member, kept)] = drive * deviation[b]
                        for j in range(layout[b, 1]):
                            push[k * columns + j] = lanes.fused(drive, x[j], push[k * columns + j])
                    if member >= kept:
                        fold_columns(drives, trained, kept + 1, np.int64(0), kept + 1)
            if now == last:
                break

            momentum = setting[1 + 2 * parts]
            for b in range(blocks):
                rank, size, outside = layout[b, 0], layout[b, 1], layout[b, 2]
                frame = rows(frames, (group * blocks + b) * moving * columns)
                push, drives = (
                    rows(push_, b * trained * columns),
                    rows(drives_, b * trained * (kept + 1)),
                )
                for c in range(kept if outside else 0):
                    draw_normals(stream, spare, c + 1)
                    if c < outside:
                        spare[c] = maths.sqrt(chi_square(stream, outside - c, spare[c]))
                    for k in range(trained):
                        for j in range(min(c + 1, outside)):
                            push[k * columns + size + j] += drives[k * (kept + 1) + c] * spare[j]
                for k in range(trained):
                    for j in range(size):
                        along = -setting[2 + 2 * k] * frame[k * columns + j]
                        for m in range(units if mixes else 0):
                            u = frame[m * columns + j] if m < trained else fixed[b, m - trained, j]
                            along = lanes.fused(sums[parts + k * units + m], u, along)
                        push[k * columns + j] += along
                end = size + min(kept, outside)
                for k in range(trained):
                    for j in range(k * columns, k * columns + end):
                        step = push[j] / pace
                        if moving > trained:
                            step = lanes.fused(momentum, frame[j + trained * columns], step)
                            frame[j + trained * columns] = step
                        frame[j] = lanes.fused(setting[1 + 2 * k], step, frame[j])
                if outside:
                    fold_columns(frame, moving, columns, rank, end)
            for k in range(trained):
                square = 0.0
                for b in range(blocks if spherical[k] > 0 else 0):
                    row = rows(frames, ((group * blocks + b) * moving + k) * columns)
                    for j in range(layout[b, 1]):
                        square = lanes.fused(row[j], row[j], square)
                for b in range(blocks if spherical[k] > 0 else 0):
                    row = rows(frames, ((group * blocks + b) * moving + k) * columns)
                    for j in range(layout[b, 1]):
                        row[j] *= maths.sqrt(spherical[k] / square)
            for k in range(count):
                at = 1 + 2 * (units + k)
                direction = sums[units + k] - setting[at + 1] * scalars[k]
                scalars[count + k] = lanes.fused(momentum, scalars[count + k], direction)
                scalars[k] += setting[at] / pace * scalars[count + k]
    return last
