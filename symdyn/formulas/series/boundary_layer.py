"""The series of an average in which only the inputs near a boundary count.

The integrand is a sum of terms P(x) B(m) in two centred fields, where P is a polynomial on each
side of x = 0. Given m, the mean of P is a function G(k m) with k = slope/scatter of x on m. What
is left is an integral over m, with up to three scales: the width of m, that of B, and 1/k.

- If m grows wide, B is split into the polynomials that it tends to, whose average is exact, and
  a part that decays, against which the density of m is expanded.
- If k grows, G is split in the same way, and all else is expanded against its decaying part.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, NoReturn

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.formulas.series.integrals import DISTANCE, FIELDS, GaussianMean, TailIntegral
from symdyn.formulas.series.point import choose_branch
from symdyn.formulas.series.series import CONSTANT, NOTHING, CutSeries, Order, TermLevel
from symdyn.gaussian.methods import derive_expectation
from symdyn.model.calculus import take_derivative
from symdyn.model.functions import Kinked, Phi, step
from symdyn.model.stable.identities import apply_identities
from symdyn.model.stable.rewriting import remove_patches

if TYPE_CHECKING:
    from symdyn.formulas.series.expander import SeriesExpander

_Y = sp.Dummy("y", real=True)
_WIDTH, _SLOPE, _SCATTER = (sp.Dummy(name, positive=True) for name in ("V", "r", "v"))


def _refuse(reason: str) -> NoReturn:
    raise UnsupportedError(f"an average by quadrature has a boundary layer, and {reason}")


@dataclass(frozen=True)
class _Layer:
    """The variance of m, and the ``slope`` and the ``scatter`` (a variance) of x given m."""

    expander: "SeriesExpander"
    width: sp.Expr
    slope: sp.Expr
    scatter: sp.Expr

    @property
    def count(self) -> int:
        """How many terms of each expansion are taken."""
        return self.expander.algebra.length // 3 + 1

    def find_level(self, expr: sp.Expr) -> TermLevel:
        return self.expander.expand(expr).level


def expand_boundary_layer(expander: "SeriesExpander", mean: GaussianMean) -> CutSeries:
    parts: list[CutSeries] = []
    integrand, layer = _reduce_to_two_fields(expander, mean)
    for side in (1, -1):  # of m, and then of x
        for x_side in (1, -1):
            half = integrand.xreplace(
                {step(_Y): (1 + x_side) // 2, step(DISTANCE): (1 + side) // 2}
            )
            half = half.xreplace({_Y: x_side * _Y, DISTANCE: side * DISTANCE})
            turned = _Layer(expander, layer.width, side * x_side * layer.slope, layer.scatter)
            for (degree,), factor in sp.Poly(half, _Y).terms():
                if factor != 0:
                    parts += _expand_quadrant(turned, degree, factor)
    return expander.algebra.add(parts)


def _reduce_to_two_fields(expander: "SeriesExpander", mean: GaussianMean) -> tuple[sp.Expr, _Layer]:
    """The integrand in x (as `_Y`) and m (as `DISTANCE`). Other fields must be affine in m."""
    size, fields = len(mean.fields), mean.fields
    means, covariance = mean.moments[:size], sp.Matrix(size, size, mean.moments[size:])

    def is_polynomial(k: int) -> bool:
        smooth = mean.integrand.xreplace({step(fields[k]): sp.Dummy()})
        return means[k] == 0 and smooth.is_polynomial(fields[k]) is True

    def find_constant(expr: sp.Expr) -> sp.Expr:
        series = expander.expand(expr)
        if series.drop_constant().terms:
            _refuse("it is not at a fixed place between two fields")
        return expander.point.write(series.find_coefficient(Order.of(0)))

    x = next(filter(is_polynomial, range(size)), None) if size > 1 else None
    m, *others = (k for k in range(size) if k != x)
    width = covariance[m, m]
    values = {fields[m]: DISTANCE + find_constant(means[m])}
    for k in others:
        if expander.expand(covariance[k, k] - covariance[k, m] ** 2 / width).terms:
            _refuse("it is not polynomial on both sides of one field")
        slope = find_constant(covariance[k, m] / width)
        values[fields[k]] = slope * DISTANCE + find_constant(means[k])
    if x is None and expander.expand(width).level <= CONSTANT:
        _refuse("it is not polynomial on both sides of one field")
    if x is None:
        return mean.integrand.xreplace(values), _Layer(expander, width, sp.S.Zero, sp.S.One)
    slope = covariance[x, m] / width
    determinant = sp.expand_mul(covariance[x, x] * width - covariance[x, m] ** 2)
    layer = _Layer(expander, width, slope, determinant / width)
    return mean.integrand.xreplace(values | {fields[x]: _Y}), layer


def _expand_quadrant(layer: _Layer, degree: int, factor: sp.Expr) -> Iterator[CutSeries]:
    """The parts of the mean of x^degree factor(m), over positive x and m."""
    expander = layer.expander
    if (level := layer.find_level(layer.width)) < CONSTANT:
        _refuse("a field vanishes")
    if level == CONSTANT:
        density = sp.exp(-(DISTANCE**2) / (2 * layer.width)) / sp.sqrt(2 * sp.pi * layer.width)
        yield from _expand_sharp(layer, degree, factor * density, factor)
        return
    if (polynomial := _find_asymptote(expander, factor)) is None:
        if not _is_wrong_side(layer):
            _refuse("its integrand has a tail that falls only as a power")
        polynomial = sp.S.Zero
    for (power,), coefficient in sp.Poly(polynomial, DISTANCE).terms():
        law = {_WIDTH: layer.width, _SLOPE: layer.slope, _SCATTER: layer.scatter}
        if coefficient != 0:
            yield expander.expand(coefficient * _average_monomial(degree, power).xreplace(law))
    if (decaying := remove_patches(apply_identities(factor - polynomial))) == 0:
        return
    algebra = expander.algebra
    for n in range(layer.count):
        weight = (-2 * layer.width) ** -n / sp.sqrt(2 * sp.pi * layer.width) / math.factorial(n)
        total = algebra.add(_expand_tail(layer, degree, DISTANCE ** (2 * n) * decaying))
        yield algebra.multiply(expander.expand(weight), total)
    scale = max(layer.find_level(layer.slope), layer.find_level(sp.sqrt(layer.scatter)))
    remainder = layer.find_level(layer.width ** -(layer.count + sp.S.Half))
    yield CutSeries((), remainder.multiply(scale.raise_to(degree) if degree else CONSTANT))


def _is_wrong_side(layer: _Layer) -> bool:
    """Whether x is positive only for a moderate m. Then G decays, and B need not."""
    expander = layer.expander
    if expander.find_sign(expander.expand(layer.slope)) >= 0:
        return False
    steepness = layer.find_level(layer.slope).raise_to(2)
    return steepness >= layer.find_level(layer.scatter)


def _find_asymptote(expander: "SeriesExpander", factor: sp.Expr) -> sp.Expr | None:
    """The polynomial from which a function of m differs by less than every power, if any."""
    series = expander.with_values({DISTANCE: CutSeries.of(1, Order.of(1))}).expand(factor)
    powers = [order.exponent.fraction for order, _ in series.terms]
    if series.bound != NOTHING or any(p is None or p < 0 or p.denominator > 1 for p in powers):
        return None
    write = expander.point.write
    return sp.Add(*(write(c) * DISTANCE ** write(order.exponent) for order, c in series.terms))


def _expand_tail(layer: _Layer, degree: int, decaying: sp.Expr) -> Iterator[CutSeries]:
    """The parts of the integral over m of a decaying function times the mean of x^degree."""
    expander, spread = layer.expander, sp.sqrt(layer.scatter)
    is_sharp = layer.find_level(layer.scatter) == NOTHING
    if is_sharp or (limit := expander.find_limit(expander.expand(layer.slope / spread))) is None:
        yield from _expand_sharp(layer, degree, decaying, None)
        return
    change = expander.expand(layer.slope / spread).drop_constant()
    at_limit, count = expander.point.write(limit), layer.count + 1

    def integrate_slope(n: int) -> sp.Expr:
        slope = _average_half_line(degree, n).xreplace({_Y: at_limit * DISTANCE})
        return TailIntegral.of(decaying * DISTANCE**n * slope) / math.factorial(n)

    algebra = expander.algebra
    total = algebra.sum_powers(
        change,
        lambda n: expander.point.evaluate(integrate_slope(n) if n < count else sp.S.Zero),
    )
    yield algebra.multiply(expander.expand(spread**degree), total.cut_at(change.bound_power(count)))


def _expand_sharp(
    layer: _Layer, degree: int, weight: sp.Expr, without_density: sp.Expr | None
) -> Iterator[CutSeries]:
    """The same if x is all but a multiple of m. ``weight`` need not decay if it has the density."""
    expander = layer.expander
    side = expander.find_sign(expander.expand(layer.slope))
    for n in range(0, degree + 1, 2) if side > 0 else ():  # as if x were positive whenever m is
        moment = math.comb(degree, n) * math.prod(range(1, n, 2)) * layer.scatter ** (n // 2)
        power = DISTANCE ** (degree - n)
        if without_density is None:
            integral = TailIntegral.of(weight * power)
        else:
            whole = (without_density * power * step(DISTANCE)).xreplace({DISTANCE: FIELDS[0]})
            integral = GaussianMean.of(whole, [0], [layer.width])
        yield expander.expand(moment * layer.slope ** (degree - n) * integral)
    if layer.find_level(layer.scatter) == NOTHING:
        return
    thickness = sp.sqrt(layer.scatter) / (side * layer.slope)
    if layer.find_level(thickness) >= CONSTANT:
        _refuse("its fields neither grow wide nor align")
    scale, count = sp.sqrt(layer.scatter) ** degree, 2 * layer.count
    slope = weight.replace(lambda x: isinstance(x, Kinked), lambda x: _take_side(expander, x))
    for n in range(count):
        size = _integrate_wedge(degree, n) * (1 if side < 0 else -((-1) ** degree))
        at_zero = slope.xreplace({DISTANCE: sp.S.Zero}) / math.factorial(n)
        yield expander.expand(size * at_zero * scale * thickness ** (n + 1))
        slope = take_derivative(slope, DISTANCE)
    yield CutSeries((), layer.find_level(scale * thickness ** (count + 1)))


def _take_side(expander: "SeriesExpander", call: Kinked) -> sp.Expr:
    """A kinked function as it is just above m = 0."""
    near = expander.with_values({DISTANCE: CutSeries.of(1, Order.of(-1))})
    return choose_branch(call, near.find_sign(near.expand(call.kink)))


@lru_cache(maxsize=256)
def _average_monomial(degree: int, power: int) -> sp.Expr:
    """The mean of x^degree m^power over positive x and m."""
    x, m = FIELDS[:2]
    shared = _SLOPE * _WIDTH
    covariance = sp.Matrix([[_SLOPE * shared + _SCATTER, shared], [shared, _WIDTH]])
    return derive_expectation(step(x) * x**degree * step(m) * m**power, [x, m], [0, 0], covariance)


@lru_cache(maxsize=256)
def _average_half_line(degree: int, derivatives: int) -> sp.Expr:
    """The mean of step(x) x^degree for x = y + z, with z standard normal, differentiated by y."""
    if derivatives:
        return sp.expand(_average_half_line(degree, derivatives - 1).diff(_Y))
    x = FIELDS[0]
    exact = derive_expectation(step(x) * x**degree, [x], [_Y], sp.eye(1))
    return sp.expand(exact.xreplace({sp.erf(_Y / sp.sqrt(2)): 2 * Phi(_Y) - 1}))


@lru_cache(maxsize=256)
def _integrate_wedge(degree: int, power: int) -> sp.Expr:
    """The mean over z > 0 of the integral of y^power (z - y)^degree from 0 to z."""
    z = FIELDS[0]
    inner = sp.integrate(sp.expand(_Y**power * (z - _Y) ** degree), (_Y, 0, z))
    return derive_expectation(step(z) * inner, [z], [0], sp.eye(1))
