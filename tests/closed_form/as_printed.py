"""The formulas of "Bias in Motion" (Jain et al.), typed in, with each misprint as a switch.

Only arithmetic is used on the parameters, so they may be floats or SymPy symbols.
"""

import math
from types import SimpleNamespace

import numpy as np
from scipy.integrate import solve_ivp


def symbols_of(p, lib=math):
    """The paper's abbreviations, for the parameters ``p`` of teacher_mixture."""
    x = SimpleNamespace(eta=p["eta"], v=p["v"], T=p["teacher_overlap"], M0=p["M0"], Q0=p["Q0"])
    x.rho, x.R0 = np.array([p["rho"], 1 - p["rho"]]), np.array([p["R0_plus"], p["R0_minus"]])
    x.delta = np.array([p["delta_plus"], p["delta_minus"]])
    x.star = np.array([p["m_star_plus"], p["m_star_minus"]])
    pairs = list(zip(x.star, x.delta, strict=True))
    # The minus cluster's alpha enters every formula with a minus sign, which is included here.
    x.alpha = np.array([lib.erf(m / lib.sqrt(2 * d)) for m, d in pairs])
    x.beta = np.array([lib.sqrt(2 * d / lib.pi) * lib.exp(-m * m / (2 * d)) for m, d in pairs])
    x.mix, x.mix2 = x.rho @ x.delta, x.rho @ x.delta**2
    return x


def integrated(p, times, misprint=None):
    """C.37 to C.40, solved numerically."""
    x = symbols_of(p)
    rho, eta, pull = x.rho, x.eta, x.rho * x.beta

    def rates(t, state):
        M, R, Q = state[0], state[1:3], state[3]
        agreement = x.alpha * M + x.beta * (R[0] if misprint == "C.40" else R)
        noise = x.mix + Q * x.mix2 + M**2 * x.mix - 2 * (rho * x.delta) @ agreement
        return [
            eta * (x.v * rho @ x.alpha + pull @ x.star - M * (x.v + x.mix)),
            *eta * (x.star * (rho @ x.alpha - M) + pull + x.T * pull[::-1] - R * x.mix),
            2 * eta * (rho @ agreement - M**2 - Q * x.mix) + eta**2 * noise,
        ]

    start, span = [x.M0, *x.R0, x.Q0], (0, times[-1])
    return solve_ivp(rates, span, start, "DOP853", times, rtol=1e-11, atol=1e-13).y.T


def constants(x, misprints=()):
    """D.42 to D.53."""
    k = SimpleNamespace()
    eta, v, pull, A = x.eta, x.v, x.rho * x.beta, x.rho @ x.alpha
    g, g_M = 2 * pull * (1 - eta * x.delta), 2 * (x.rho * x.alpha) @ (1 - eta * x.delta)
    h, gap = eta * x.mix - 2, x.mix - eta * x.mix2
    k.M = (pull @ x.star + v * A) / (v + x.mix)
    k.R = (pull + x.T * pull[::-1] + x.star * (A - k.M)) / x.mix
    k.Q = (eta * x.mix + g @ k.R + k.M * (k.M * h + g_M)) / (gap + x.mix)
    D = k.M - x.M0
    k.k1 = (x.star**0 if "k1" in misprints else x.star) * D / v
    k.k2 = g @ (k.R - x.R0 - k.k1) / gap
    above = g @ k.k1 + D * ((1 if "k3 numerator" in misprints else 2) * k.M * h + g_M)
    k.k3 = above / (gap + v if "k3 denominator" in misprints else gap - v)
    k.k4 = h * D**2 / (eta * x.mix2 + 2 * v)
    return k


def closed(p, times, *misprints):
    """D.41 to D.49, or None close to where they divide by zero."""
    x = symbols_of(p)
    gap = x.mix - x.eta * x.mix2
    if min(map(abs, (x.v, gap, gap - x.v, gap + x.v, gap + x.mix))) < 0.02:
        return None
    k, t = constants(x, misprints), x.eta * np.array(times)
    a, b, c = np.exp(-x.mix * t), np.exp(-(x.mix + x.v) * t), np.exp(-(gap + x.mix) * t)
    R = [x.R0[j] * a + k.R[j] * (1 - a) + k.k1[j] * (a - b) for j in (0, 1)]
    Q = x.Q0 * c + k.Q * (1 - c) + k.k2 * (c - a) + k.k3 * (c - b) + k.k4 * (c - b**2)
    return np.array([x.M0 * b + k.M * (1 - b), *R, Q]).T
