"""Sines and cosines in exact averages. A wave tilts a normal law by an imaginary shift:

    E[exp(i u) P(z)] = exp(i E u - Var u / 2) E[P(z + i Cov(z, u))]

Real and imaginary parts are kept apart, so no result holds an imaginary unit.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import sympy as sp

from symdyn.gaussian.normal_law import Law
from symdyn.gaussian.piecewise import Fields, orient_form

_IMAGINARY = sp.Dummy("i")


def multiply_waves(powers: Mapping[sp.Expr, int], fields: Fields) -> sp.Expr:
    """A product of powers of sines and cosines of affine forms, as a sum of single ones."""
    amplitudes = {sp.S.Zero: sp.S.One}  # of exp(i phase), by phase
    for wave, power in powers.items():
        halves = {1: sp.S.Half, -1: sp.S.Half}
        if isinstance(wave, sp.sin):
            halves = {1: -sp.I / 2, -1: sp.I / 2}
        for _ in range(power):
            product: dict[sp.Expr, sp.Expr] = defaultdict(int)
            for phase, amplitude in amplitudes.items():
                for side, half in halves.items():
                    product[sp.expand_mul(phase + side * wave.args[0])] += amplitude * half
            amplitudes = product
    terms = []
    for phase, amplitude in amplitudes.items():
        side, form = orient_form(phase, fields)
        terms += [sp.re(amplitude) * sp.cos(form), -side * sp.im(amplitude) * sp.sin(form)]
    return sp.Add(*terms)


def absorb_wave(
    wave: sp.Expr, polynomial: sp.Expr, law: Law, fields: Fields
) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """The mean of ``wave * polynomial``, as weights times the means of polynomials."""
    (phase,) = wave.args
    shifted = polynomial.xreplace({z: z + _IMAGINARY * law.cov(z, phase) for z in fields})
    parts = [sp.S.Zero, sp.S.Zero]
    for (power,), coefficient in sp.Poly(shifted, _IMAGINARY, domain="EX").terms():
        parts[power % 2] += (-1) ** (power // 2) * coefficient
    damping, angle = law.program.let(sp.exp(-law.cov(phase, phase) / 2), "p"), law.mean(phase)
    yield damping * wave.func(angle), parts[0]
    yield damping * (sp.cos(angle) if isinstance(wave, sp.sin) else -sp.sin(angle)), parts[1]
