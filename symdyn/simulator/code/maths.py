"""The functions of formulas on lanes, without branches, to a few units in the last place.

Those that learning rules seldom use call the C library for each lane.
"""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from symdyn.simulator.code.lanes import Traced, find_widest, traced

_ROUNDER = 1.5 * 2.0**52
"""Adding this rounds to a whole number, which then stands in the lowest bits."""

_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_SMALLEST_NORMAL = 2.0**-1022

# erf(x)/x as a ratio of polynomials in x², fitted on [0, 6] in 70 digits; it is off by 5e-17.
_ERF_ABOVE = (
    *(1.1283791670955126, 0.2212043650331062, 0.0663014117229485, 0.006945290294196332),
    *(0.0008605888412131947, 5.7563090752752275e-05, 3.932742039152399e-06),
    *(1.715818962341353e-07, 6.815679070454338e-09, 1.7366134060679816e-10),
    *(3.319488899654077e-12, 2.174728016573904e-14, 1.5131437502922732e-17),
)
_ERF_BELOW = (
    *(1.0, 0.5293705976533496, 0.13521496214889608, 0.022099221357410256),
    *(0.002582020126932886, 0.00022795501411995508, 1.5645761766815527e-05),
    *(8.436745349046146e-07, 3.552406525842299e-08, 1.1347924725543873e-09),
    *(2.5611127338641365e-11, 3.269591376049781e-13, 8.579762707634751e-16),
)


def polynomial(x: Traced, coefficients: Sequence[float]) -> Traced:
    """Horner's rule on the even and on the odd terms, which do not wait for one another."""
    square, halves = x * x, []
    for *lower, leading in (coefficients[::2], coefficients[1::2]):
        halves.append(x.fetched(leading))
        for coefficient in reversed(lower):
            halves[-1] = halves[-1].fused(square, x.fetched(coefficient))
    return halves[1].fused(x, halves[0])


def shortened(series: Sequence[float], low: float, high: float, terms: int) -> list[float]:
    """A Taylor series in fewer ``terms``, by dropping its last Chebyshev terms on an interval."""
    tail = Polynomial([0] * terms + list(series[terms:]))
    folded = tail.convert(domain=[low, high], kind=Chebyshev).truncate(terms)
    return (folded.convert(kind=Polynomial).coef + list(series[:terms])).tolist()


def _clipped(x: Traced, low: float, high: float) -> Traced:
    x = (x < low).choose(low, x)
    return (x > high).choose(high, x)


def _two_to(rounded: Traced) -> Traced:
    return ((rounded.reinterpreted() + 1023) << 52).reinterpreted()


def _split_exponential(x: Traced) -> tuple[Traced, Traced]:
    """``k + _ROUNDER`` and ``q`` such that exp(x) = 2^k (1 + q)."""
    rounded = x.fused(1 / math.log(2), _ROUNDER)
    whole = rounded - _ROUNDER
    rest = whole.fused(-_LOG2_LOW, whole.fused(-_LOG2_HIGH, x))
    taylor = [1 / math.factorial(k) for k in range(2, 16)]
    series = polynomial(rest, shortened(taylor, -0.347, 0.347, 10))
    return rounded, (rest * rest).fused(series, rest)


def _exp(x: Traced) -> Traced:
    rounded, excess = _split_exponential(_clipped(x, -746.0, 710.0))
    half = (rounded - _ROUNDER).fused(0.5, _ROUNDER)  # two factors reach subnormals and infinity
    return (excess + 1) * _two_to(half) * _two_to(rounded - half + _ROUNDER)


def _expm1_to_40(x: Traced) -> Traced:
    rounded, excess = _split_exponential((x > 40).choose(40, x))
    scale = _two_to(rounded)
    return scale.fused(excess, scale - 1)


def log_of_normal(x: Traced) -> Traced:
    """The logarithm of a positive number that is neither subnormal nor infinite."""
    one, low = x.like(1).reinterpreted(), x.like(math.sqrt(0.5)).reinterpreted()
    shifted = x.reinterpreted() + (one - low)
    mantissa = ((shifted & (2**52 - 1)) + low).reinterpreted()
    exponent = ((shifted >> 52) | x.like(2**52).reinterpreted()).reinterpreted() - (2**52 + 1023)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = polynomial(
        ratio * ratio, shortened([2 / (2 * k + 1) for k in range(12)], 0, 0.0295, 8)
    )
    return exponent.fused(math.log(2), ratio * series)


def _log(x: Traced) -> Traced:
    tiny = x < _SMALLEST_NORMAL
    value = log_of_normal(tiny.choose(x * 2.0**54, x)) - tiny.choose(54 * math.log(2), 0)
    value = (x > 0).choose(value, (x < 0).choose(math.nan, -math.inf))
    return (x < math.inf).choose(value, x)


def _erf(x: Traced) -> Traced:
    x = _clipped(x, -6.0, 6.0)
    value = x * polynomial(x * x, _ERF_ABOVE) / polynomial(x * x, _ERF_BELOW)
    return _clipped(value, -1.0, 1.0)


def _tanh(x: Traced) -> Traced:
    excess = _expm1_to_40(2 * abs(x))
    return (excess / (excess + 2)).apply("copysign", x)


def _sigmoid(x: Traced) -> Traced:
    small = _exp(-abs(x))
    return (x > 0).choose(1, small) / (1 + small)


def _relu(x: Traced) -> Traced:
    return (x < 0).choose(0, x)


def _softplus(x: Traced) -> Traced:
    small = _exp(-abs(x))
    rounded = 1 + small
    return _relu(x) + (log_of_normal(rounded) + (small - (rounded - 1)) / rounded)


def _sech(x: Traced) -> Traced:
    small = _exp(-abs(x))
    return 2 * small / small.fused(small, 1)


def _expm1(x: Traced) -> Traced:
    return (abs(x) < 40).choose(_expm1_to_40(x), _exp(x) - 1)


def _log1p(x: Traced) -> Traced:
    rounded = 1 + x
    return _log(rounded) + (abs(x) < 1).choose((x - (rounded - 1)) / rounded, 0)


def _library(name: str) -> Any:
    return traced(lambda x: x.one_by_one(name))


exp, log, erf, tanh = map(traced, (_exp, _log, _erf, _tanh))
sigmoid, softplus, relu = map(traced, (_sigmoid, _softplus, _relu))
sin, cos, sinh, cosh = map(_library, ("sin", "cos", "sinh", "cosh"))
asin, acos, atan = map(_library, ("asin", "acos", "atan"))
tan, asinh, acosh, atanh, erfc = map(_library, ("tan", "asinh", "acosh", "atanh", "erfc"))
sech, expm1, log1p = map(traced, (_sech, _expm1, _log1p))
Phi = traced(lambda x: (x * -math.sqrt(0.5)).one_by_one("erfc") / 2)
peak = traced(lambda a, b: (a > b).choose(a, b))
power = traced(lambda x, exponent: x.one_by_one("pow", exponent))
sqrt = traced(lambda x: x.apply("sqrt"))
floor = traced(lambda x: x.apply("floor"))
absolute = traced(lambda x: abs(x))
step = traced(lambda x: (x > 0).choose(1, (x < 0).choose(0, 0.5)))
sign = traced(lambda x: (x > 0).choose(1, (x < 0).choose(-1, 0)))
where = either = patch = traced(lambda test, above, below: (test > 0).choose(above, below))


@intrinsic(prefer_literal=True)
def whole_power(context: Any, x: Any, exponent: types.IntegerLiteral) -> Any:
    """A positive power, by squaring. LLVM's own `powi` of a vector can abort the process."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, operands: Any) -> Any:
        result = base = Traced(builder, operands[0])
        for bit in f"{exponent.literal_value:b}"[1:]:
            result = result * result * base if bit == "1" else result * result
        return result.value

    return find_widest(x)(find_widest(x), exponent), generate


@intrinsic
def horner(context: Any, x: Any, series: types.UniTuple) -> Any:
    """A polynomial, from its highest coefficient down."""
    kind = find_widest(x)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, operands: Any) -> Any:
        total, *lower = (
            Traced(builder, context.cast(builder, number, series.dtype, kind))
            for number in cgutils.unpack_tuple(builder, operands[1])
        )
        for coefficient in lower:
            total = total.fused(Traced(builder, operands[0]), coefficient)
        return total.value

    return kind(kind, series), generate
