"""Random numbers on lanes. Each lane is a stream of its own, four rows of words long.

The generator is xoshiro256++ (Blackman and Vigna); normals come from the Box-Muller transform.
"""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from symdyn.simulator.code.lanes import Traced, traced
from symdyn.simulator.code.maths import log_of_normal, polynomial, shortened

STREAM_ROWS = 4


def _rotate_bits(word: Traced, bits: int) -> Traced:
    return (word << bits) | (word >> (64 - bits))


@intrinsic
def draw_uniform(context: Any, stream: Any, wanted: Any) -> Any:
    """An odd multiple of 2^-53 in (0, 1). Streams advance only where ``wanted`` is positive."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, operands: Any) -> Any:
        places = [builder.gep(operands[0], [ir.IntType(32)(row)]) for row in range(STREAM_ROWS)]
        before = [Traced(builder, builder.load(place)) for place in places]
        a, b, c, d = (row.reinterpreted() for row in before)
        word = _rotate_bits(a + d, 23) + a
        c, d = c ^ a, d ^ b
        after = a ^ d, b ^ c, c ^ (b << 17), _rotate_bits(d, 45)
        advance = Traced(builder, operands[1]) > 0
        for place, old, new in zip(places, before, after, strict=True):
            builder.store(advance.choose(new.reinterpreted(), old).value, place)
        one_to_two = ((word >> 12) | (1023 << 52)).reinterpreted()
        return (one_to_two - (1 - 2.0**-53)).value

    return stream.dtype(stream, stream.dtype), generate


def _place_on_circle(turn: Traced) -> tuple[Traced, Traced]:
    """The cosine and sine of (turn - 1/2) times 2 pi. The series see a quarter of the angle."""
    angle = turn.fused(math.pi / 2, -math.pi / 4)
    taylor = [(-1) ** (k // 2) / math.factorial(k) for k in range(22)]
    cosine, sine = (polynomial(angle * angle, shortened(taylor[k::2], 0, 0.617, 7)) for k in (0, 1))
    sine = sine * angle
    for _ in range(2):
        twice = sine + sine
        sine, cosine = twice * cosine, (-twice).fused(sine, 1)
    return cosine, sine


def _find_radius(radial: Traced) -> Traced:
    return (-2 * log_of_normal(radial)).apply("sqrt")


def _draw_normal_pair(radial: Traced, turn: Traced) -> tuple[Traced, Traced]:
    """Two independent normals from two uniforms."""
    (cosine, sine), radius = _place_on_circle(turn), _find_radius(radial)
    return radius * cosine, radius * sine


normal_pair = traced(_draw_normal_pair, results=2)
place_on_circle, find_radius = traced(_place_on_circle, results=2), traced(_find_radius)
