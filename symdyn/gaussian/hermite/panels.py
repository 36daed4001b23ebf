"""Cutting the real line into panels on which a formula in z is smooth and well resolved."""

from collections.abc import Callable

import numpy as np
import sympy as sp
from numpy.polynomial.legendre import leggauss

from symdyn.core.errors import ModelError, UnsupportedError, quote
from symdyn.core.roots import bracket_switches
from symdyn.model.axes import find_atoms_named, find_summed_sizes
from symdyn.model.evaluate import evaluate
from symdyn.model.functions import Kinked
from symdyn.model.instance import Instance

Z = sp.Symbol("z")
MAX_PANELS = 20_000
_NODES, _WEIGHTS = leggauss(24)
_HALVINGS = 400

Sampler = Callable[[np.ndarray], np.ndarray]


def make_sampler(formula: sp.Expr) -> Sampler:
    return lambda z: np.broadcast_to(evaluate(formula, {"z": z}, quote(formula)), np.shape(z))


def with_numbers(formula: sp.Expr, instance: Instance) -> sp.Expr:
    """A function of `Z` with each parameter replaced by its value."""
    if sizes := find_summed_sizes(formula):
        formula = formula.xreplace(
            {s: sp.Integer(instance.value(s)) for size in sizes for s in size.free_symbols}
        ).doit()
    atoms = find_atoms_named(formula, instance.numbers.keys() - {Z.name})
    return formula.xreplace({a: sp.Rational(str(instance.value(a))) for a in atoms})


def find_kinks(formula: sp.Expr, low: float, high: float) -> dict[float, sp.Expr]:
    """Each place where the formula may not be smooth, with what changes its sign there."""
    found: dict[float, sp.Expr] = {}
    grid = np.linspace(low, high, 40_001)
    for kink in sorted({node.kink for node in formula.atoms(Kinked)}, key=sp.default_sort_key):
        left, _ = bracket_switches(make_sampler(kink), grid, halvings=70)
        found |= dict.fromkeys(np.where(np.abs(left) < 1e-20, 0.0, left).tolist(), kink)
    return found


def has_jump(formula: sp.Expr) -> bool:
    places, sample = np.array(list(find_kinks(formula, -10, 10))), make_sampler(formula)
    near, far = (np.abs(sample(places + h) - sample(places - h)) for h in (1e-12, 1e-9))
    return bool(np.any((near > 1e-10) & (near > 0.9 * far)))


def place_gauss_rule(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights, one row a panel."""
    half = (right - left)[:, None] / 2
    return left[:, None] + half * (1 + _NODES), half * _WEIGHTS


def refine_panels(
    sample: Sampler, edges: np.ndarray, refusal: str
) -> tuple[np.ndarray, np.ndarray]:
    """Halve panels until the function and its square are integrated to rounding on each.

    Returns their left and right ends. ``refusal`` is the message if the square has no integral.
    """

    def integrals(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        nodes, weights = place_gauss_rule(left, right)
        values = sample(nodes)
        if not np.all(np.abs(values) < 1e150):
            place = nodes[~(np.abs(values) < 1e150)][0]
            raise ModelError(f"{refusal}: it is not a finite real number at z = {place:.6g}")
        return np.array([(weights * values**power).sum(axis=1) for power in (1, 2)])

    left, right = edges[:-1], edges[1:]
    square = integrals(left, right)[1].sum()
    scale = np.array([[np.sqrt(square)], [square]]) + 1e-300
    done: list[np.ndarray] = []
    for halving in range(_HALVINGS + 1):
        middle = (left + right) / 2
        halves = integrals(left, middle) + integrals(middle, right)
        error = (np.abs(halves - integrals(left, right)) / scale).max(axis=0)
        last = (right - left < 1e-12 * np.abs(middle)) | (halving == _HALVINGS)
        if (worst := (error * last).max()) > 1e-7:
            place = f"z = {round(middle[(error * last).argmax()], 9) + 0.0:g}"
            if worst > 1e-3:
                raise ModelError(f"{refusal}: it grows too fast near {place}")
            raise UnsupportedError(f"the singularity at {place} is too strong for quadrature")
        rounding = 1e-14 + 2e-16 * np.abs(middle) / (right - left)  # of values, and of nodes
        rough = (error > 3e-16 + rounding * halves[1] / scale[1]) & ~last
        done.append(np.array([left[~rough], right[~rough]]))
        if not rough.any():
            break
        left, right = np.r_[left[rough], middle[rough]], np.r_[middle[rough], right[rough]]
        if len(left) + sum(part.shape[1] for part in done) > MAX_PANELS:
            raise UnsupportedError(f"the function varies too fast for {MAX_PANELS:,} panels")
    left, right = np.sort(np.concatenate(done, axis=1))
    return left, right


def _levels_off(sizes: np.ndarray) -> bool:
    """Whether growth towards the first of ``sizes`` is slower than exponential."""
    with np.errstate(all="ignore"):
        return bool(np.diff(np.log(sizes[[0, 16, 32]]), 2)[0] < -1e-6)


def choose_panels(formula: sp.Expr) -> tuple[np.ndarray, np.ndarray]:
    """Panels for integrals of the formula against Hermite functions.

    Refuses a formula whose square has no Gaussian mean.
    """
    refusal = f"{quote(formula)} is not square-integrable under the normal law"
    sample = make_sampler(formula)

    def damped(z: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return sample(z) * np.exp(-(z**2) / 4)

    grid = np.arange(-52, 52, 1 / 16) + 1 / 31
    sizes = np.abs(damped(grid))
    if np.any(undefined := np.isnan(sizes) & (np.abs(grid) < 12)):
        place = min(grid[undefined], key=abs)
        raise ModelError(f"{refusal}: it is not a real number at z = {place:.3g}")
    known = np.isfinite(sizes)  # far out, a part of a tame formula may overflow
    grid, sizes = grid[known], sizes[known]
    alive = grid[sizes > 1e-18 * sizes.max(initial=0)]
    if not len(grid) or (len(alive) and (alive[0] == grid[0] or alive[-1] == grid[-1])):
        if len(grid) and max(sizes[0], sizes[-1]) < 1e-2 * sizes.max():
            raise UnsupportedError(
                f"the square of {quote(formula)} decays too slowly against the normal density: "
                "it is not square-integrable, or only barely"
            )
        if len(grid) > 32 and _levels_off(sizes if sizes[0] > sizes[-1] else sizes[::-1]):
            raise UnsupportedError(
                f"{refusal}, or has its weight beyond |z| = "
                f"{min(-grid[0], grid[-1]):.0f}, where the test ends"
            )
        raise ModelError(f"{refusal}: it grows as fast as exp(z^2/4), or faster")
    low, high = np.floor(alive.min(initial=-12)), np.ceil(alive.max(initial=12))
    edges = np.union1d(np.arange(low, high + 0.1, 0.25), list(find_kinks(formula, low, high)))
    return refine_panels(damped, edges[np.r_[True, np.diff(edges) > 1e-15]], refusal)
