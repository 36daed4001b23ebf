"""Pointwise functions, and the guards that keep derived formulas finite at singular points."""

import math

from symdyn.codegen.runtime.core import compiled, inlined

TINY = 1e-120
SHORTEST = 1e-40


@compiled
def step(x: float) -> float:
    return 1.0 if x > 0 else 0.0 if x < 0 else 0.5


@compiled
def sign(x: float) -> float:
    return 1.0 if x > 0 else -1.0 if x < 0 else 0.0


@compiled
def relu(x: float) -> float:
    return 0.0 if x < 0 else x


@compiled
def sigmoid(x: float) -> float:
    small = math.exp(-abs(x))
    return (1.0 if x > 0 else small) / (1 + small)


@compiled
def softplus(x: float) -> float:
    return relu(x) + math.log1p(math.exp(-abs(x)))


@compiled
def sech(x: float) -> float:
    small = math.exp(-abs(x))
    return 2 * small / (1 + small * small)


@compiled
def horner(x: float, series: tuple[float, ...]) -> float:
    """A polynomial, from its highest coefficient down."""
    total = 0.0
    for coefficient in series:
        total = total * x + coefficient
    return total


@compiled
def root(x: float) -> float:
    """The square root of a variance, which rounding may have left below zero."""
    return math.sqrt(0.0 if x < 0 else x)


@compiled
def nonzero_root(x: float) -> float:
    """`root` as a divisor: a covariance that vanishes with the variance gives 0, not NaN."""
    return math.sqrt(TINY if x < TINY else x)


@compiled
def nonzero(x: float) -> float:
    """A divisor, kept from 0 for the same reason."""
    return TINY if x == 0 else x


# (asin(x)/x - 1)/x^2 in powers of x^2 for x up to 1/2: a Chebyshev fit, good to rounding.
ARCSINE = (
    0.1666666666666665,
    0.07500000000020764,
    0.044642857103423646,
    0.03038194736709848,
    0.02237204763174451,
    0.017355259955786323,
    0.013929652902326633,
    0.011875494382636922,
    0.0078029494773533175,
    0.01603551434914882,
    -0.010749050339697808,
    0.028169218060881414,
)


@inlined
def arcsine(x: float) -> float:
    """The arcsine of a correlation, which rounding may have left beyond 1.

    It calls no library and has no branch, so a loop around it can use vector instructions.
    """
    size = 1.0 if abs(x) > 1 else abs(x)
    far = size > 0.5
    z = (1 - size) / 2 if far else size * size
    s = math.sqrt(z) if far else size
    c, z2 = ARCSINE, z * z
    low = (c[0] + c[1] * z) + (c[2] + c[3] * z) * z2
    middle = (c[4] + c[5] * z) + (c[6] + c[7] * z) * z2
    high = (c[8] + c[9] * z) + (c[10] + c[11] * z) * z2
    angle = s + s * z * (low + (middle + high * (z2 * z2)) * (z2 * z2))
    return math.copysign(math.pi / 2 - 2 * angle if far else angle, x)
