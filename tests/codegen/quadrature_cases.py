"""Integrands for the quadrature, with references that share no code with it.

The tests and benchmarks/quadrature.py both draw from here.
"""

import importlib.util
import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtr

from symdyn.codegen.runtime.core import compiled

NODES, WEIGHTS = np.polynomial.legendre.leggauss(20)
# name: (kinds, number of curved kinks); the position is `which`.
INTEGRANDS = {
    "step(u) sigmoid(-w) u": ([-1, -2], 0),
    "step(u) step(w)": ([-1, -1], 0),
    "tanh'(u) u^2 erf(w)": ([-2, -2], 0),
    "step(u) exp(w)": ([-1, -3], 0),
    "cos(u) cos(w)": ([-3, -3], 0),
    "tanh(u) w^4": ([-2, 4], 0),
    "sign(u^2 - 1) step(w)": ([-3, -1], 1),
    "step(1 - u tanh(w))": ([-3, -3], 1),
    "sign(relu(u) - 2 relu(w))": ([-1, -1], 1),
    "step(1 - (u - w - 1)^2)": ([-3, -3], 1),
    "step(u) step(w) step(v)": ([-1, -1, -1], 0),
    "tanh'(a) b tanh(c) tanh(d)": ([-2, 1, -2, -2], 0),
    "tanh'(a)^2 tanh(b) tanh(c)": ([-2, -2, -2], 0),
    "tanh'(a) tanh'(b) tanh(c) tanh(d)": ([-2, -2, -2, -2], 0),
    "tanh'(a) tanh'(b) relu(c) relu(d)": ([-2, -2, -1, -1], 0),
    "|u|^p": ([-1], 0),
    "log|u|": ([-1], 0),
    "exp(u^2)": ([-3], 0),
    "step(p - (u - 3)^2)": ([-3], 1),
    "a^2 b c": ([2, 1, 1], 0),
}


@compiled
def integrand(which, z, extra):
    u, w = z[0], z[min(1, len(z) - 1)]
    if which == 0:
        return u / (1 + math.exp(w)) if u > 0 else 0.0
    if which == 1:
        return 1.0 * (u > 0 and w > 0)
    if which == 2:
        return (1 - math.tanh(u) ** 2) * u * u * math.erf(w)
    if which == 3:
        return math.exp(w) if u > 0 else 0.0
    if which == 4:
        return math.cos(u) * math.cos(w)
    if which == 5:
        return math.tanh(u) * w**4
    if which == 6:
        return np.sign(u * u - 1) * (w > 0)
    if which in (7, 9, 18):
        return 1.0 * (kink(which, 0, z, extra) > 0)
    if which == 8:
        return np.sign(kink(which, 0, z, extra))
    if which == 10:
        return 1.0 * (u > 0 and w > 0 and z[2] > 0)
    if which == 11:
        return (1 - math.tanh(u) ** 2) * w * math.tanh(z[2]) * math.tanh(z[3])
    if which == 12:
        return (1 - math.tanh(u) ** 2) ** 2 * math.tanh(w) * math.tanh(z[2])
    if which in (13, 14):
        slopes = (1 - math.tanh(u) ** 2) * (1 - math.tanh(w) ** 2)
        if which == 13:
            return slopes * math.tanh(z[2]) * math.tanh(z[3])
        return slopes * max(z[2], 0.0) * max(z[3], 0.0)
    if which == 15:
        return abs(u) ** extra[0]
    if which == 16:
        return math.log(abs(u))
    return math.exp(u * u) if which == 17 else u * u * w * z[2]


@compiled
def kink(which, k, z, extra):
    if which == 6:
        return z[0] * z[0] - 1
    if which == 7:
        return 1 - z[0] * math.tanh(z[1])
    if which == 8:
        return max(z[0], 0.0) - 2 * max(z[1], 0.0)
    return 1 - (z[0] - z[1] - 1) ** 2 if which == 9 else extra[0] - (z[0] - 3) ** 2


# A private copy of the module takes these two, as a generated module would.
spec = importlib.util.find_spec("symdyn.codegen.runtime.quadrature")
runtime = importlib.util.module_from_spec(spec)
spec.loader.exec_module(runtime)
runtime.integrand, runtime.kink = integrand, kink


def average(name, mean, cov, p=0.0):
    kinds, kinks = INTEGRANDS[name]
    which = list(INTEGRANDS).index(name)
    mean, cov = np.array(mean, float), np.array(cov, float)
    return runtime.quadrature(which, mean, cov, np.array(kinds), np.array([p], float), kinks)


def line_average(f, mean, sd, points=(), reach=12):
    """E f(z) on a dense fixed mesh, refined geometrically around the given values of z."""
    steps = 2.0 ** np.arange(-36, 2)
    near = (np.array(points)[:, None] - mean) / sd + np.concatenate([-steps, [0], steps])
    edges = np.unique(np.clip([*near.ravel(), *np.arange(-reach, reach, 0.25)], -reach, reach))
    half = np.diff(edges)[:, None] / 2
    x = edges[:-1, None] + half * (1 + NODES)
    return (half * WEIGHTS * f(mean + sd * x) * np.exp(-x * x / 2)).sum() / math.sqrt(2 * math.pi)


def mean_relu(m, s):
    return m * ndtr(m / s) + s * np.exp(-((m / s) ** 2) / 2) / math.sqrt(2 * math.pi)


def two_field_reference(name, mean, sd, r):
    """One field is averaged in closed form given the other, which leaves a line."""
    if name == "cos(u) cos(w)":
        spreads = [(sd[0] - sd[1]) ** 2 + 2 * (1 + s * r) * sd[0] * sd[1] for s in (1, -1)]
        return np.cos([mean[0] + mean[1], mean[0] - mean[1]]) @ np.exp(-np.array(spreads) / 2) / 2
    if name == "step(u) exp(w)":
        return math.exp(mean[1] + sd[1] ** 2 / 2) * ndtr(mean[0] / sd[0] + r * sd[1])
    if name == "step(1 - (u - w - 1)^2)":
        m, s = mean[0] - mean[1], math.sqrt((sd[0] - sd[1]) ** 2 + 2 * (1 - r) * sd[0] * sd[1])
        return ndtr((2 - m) / s) - ndtr(-m / s)
    i, j = (1, 0) if name in ("step(u) sigmoid(-w) u", "step(1 - u tanh(w))") else (0, 1)
    gain, s = r * sd[j] / sd[i], sd[j] * math.sqrt((1 - r) * (1 + r)) + 1e-100
    offset = mean[j] - gain * mean[i]
    points = [0.0, 1.0, -1.0, -offset / (gain or 1), offset / (0.5 - gain)]
    given = {
        "step(u) sigmoid(-w) u": lambda z, m: expit(-z) * mean_relu(m, s),
        "step(u) step(w)": lambda z, m: (z > 0) * ndtr(m / s),
        "tanh'(u) u^2 erf(w)": lambda z, m: (
            (1 - np.tanh(z) ** 2) * z * z * (2 * ndtr(m / math.sqrt(0.5 + s * s)) - 1)
        ),
        "tanh(u) w^4": lambda z, m: np.tanh(z) * (m**4 + 6 * m * m * s * s + 3 * s**4),
        "sign(u^2 - 1) step(w)": lambda z, m: np.sign(z * z - 1) * ndtr(m / s),
        "step(1 - u tanh(w))": lambda z, m: ndtr(
            (1 - m * np.tanh(z)) / (s * abs(np.tanh(z)) + 1e-99)
        ),
        "sign(relu(u) - 2 relu(w))": lambda z, m: np.where(
            z > 0, 2 * ndtr((z / 2 - m) / s) - 1, -ndtr(m / s)
        ),
    }[name]
    if name == "step(1 - u tanh(w))":
        points += sign_changes(lambda z: 1 - (offset + gain * z) * np.tanh(z), mean[i], sd[i])
    return line_average(lambda z: given(z, offset + gain * z), mean[i], sd[i], points)


def sign_changes(f, mean, sd):
    z = mean + sd * np.linspace(-9, 9, 20001)
    return [brentq(f, z[i], z[i + 1], xtol=1e-18) for i in np.flatnonzero(np.diff(f(z) > 0))]


def two_field_errors(name, draws, seed=0, average=average):
    """Errors, relative above 1, over variances from 1e-12 to 1e4 and correlations up to +-1."""
    rng = np.random.default_rng(seed)
    for _ in range(draws):
        sd = 10 ** np.where(rng.random(2) < 0.25, rng.uniform(-6, 0, 2), rng.uniform(-1, 2, 2))
        if "exp" in name:
            sd[1] = min(sd[1], 15)  # beyond about 20, exp overflows where its mass lies
        mean = rng.normal(size=2) * [rng.choice([0, 1, s, 3 * s]) for s in sd]
        r = rng.choice([rng.random(), 1 - 10 ** rng.uniform(-12, 0), 1], p=[0.5, 0.4, 0.1])
        r *= rng.choice([-1, 1])
        expected = two_field_reference(name, mean, sd, r)
        found = average(name, mean, np.outer(sd, sd) * [[1, r], [r, 1]])
        yield abs(found - expected) / max(1, abs(expected))


def many_field_problem(name, variance, rng):
    """(mean, cov, average) for fields that are independent given two common factors."""
    factors = name.replace("(a)^2", "^2(a)").split()
    n = len(factors)
    loads = rng.normal(size=(n, 2))
    own = rng.choice([0.7, 1, 3] if "relu" in name else [0.03, 0.3, 1, 3], n) * rng.uniform(
        0.5, 1.5, n
    )
    scale = np.sqrt(variance * rng.uniform(0.5, 1, n) / (own**2 + (loads**2).sum(axis=1)))
    loads, own = loads * scale[:, None], own * scale
    mean = rng.normal(size=n) * rng.choice([0, 0.5])
    x = np.arange(-7.5, 7.5, 0.2 / max(1, math.sqrt(variance)))
    weights = np.exp(-x * x / 2) / np.exp(-x * x / 2).sum()
    product = np.outer(weights, weights)
    for k, factor in enumerate(factors):
        m = mean[k] + loads[k, 0] * x[:, None] + loads[k, 1] * x
        if factor.startswith("relu"):
            m = mean_relu(m, own[k])
        elif factor.startswith("tanh"):
            t = np.tanh(m[..., None] + own[k] * x)
            m = ((1 - t * t) ** (1 + ("^2" in factor)) if "'" in factor else t) @ weights
        product = product * m
    return mean, loads @ loads.T + np.diag(own**2), product.sum()
