"""The fates that are read off a first integral, against integration from many starts."""

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import LSODA

from symdyn.asymptotics.phase_plane import derive_phase_plane
from symdyn.core.errors import UnsupportedError

u, v, g, l = sp.symbols("u v g l")  # noqa: E741
GROWS, CROSSES, RESTS = "grows", "crosses zero, then grows", "comes to rest"
TURNS, CIRCLES = "turns back, then grows", "circles"
PLANES = {
    "hyperbolas": (g * v**l, l * g * u * v ** (l - 1), {GROWS, CROSSES, RESTS}),
    "ellipses that end on a line of rest": (g * v**l, -2 * g * u * v ** (l - 1), {RESTS}),
    "closed ellipses": (v, 1 - 3 * u, {CIRCLES}),
    "parabolas": (v**3, -(v**2), {GROWS, RESTS}),
    "parabolas that cross the axis": (2 * v, -sp.S.One, {GROWS, TURNS}),
    "a saddle": (v, u, {GROWS, CROSSES, TURNS}),
    "cubics with a cusp": (g * v**2, g * u**2 * v, {GROWS, CROSSES, RESTS}),
    "cubics with a loop": (v, u**2 - 1, {GROWS, TURNS, CIRCLES}),
    "a cube of the other unknown": (-(v**2), u**3 - u, {GROWS, CROSSES}),
    "a fifth power that rests": (v**5, -(u**2) * v, {GROWS, RESTS}),
    "two wells": (v**3, u - u**3, {CIRCLES}),
    "the unknowns swapped": (u**2 * v, u**3, {GROWS, CROSSES, RESTS}),
}
LARGE = 1e13


def integrate(rates, values, end):
    """The times and the states, up to the end or to where the state is large or time stalls."""
    function = sp.lambdify([u, v], [rate.subs(values) for rate in rates])
    times, states = [0.0], [np.array([values["u_0"], values["v_0"]])]
    solver = LSODA(lambda t, y: function(*y), 0, states[0], end, rtol=1e-11, atol=1e-14)
    while solver.status == "running" and np.abs(solver.y).max() < LARGE and len(times) < 20_000:
        solver.step()
        times.append(solver.t)
        states.append(solver.y)
        if np.abs(solver.y).max() > 10 and times[-1] - times[-2] < 1e-9 * times[-1]:
            break
    return np.array(times), np.transpose(states)


def check_fate(plane, rates, values):
    fate = plane.find_fate(values)
    value = float(fate.value)
    times, path = integrate(rates, values, value if fate.outcome == CIRCLES else 1e9)
    k = int(plane.level_curve.lhs.has(u))
    way = np.sign(float(rates[k].subs(values).subs({u: values["u_0"], v: values["v_0"]})))
    progress = way * path[k]
    assert (np.diff(progress).min() < -1e-9) == (fate.outcome.startswith(("turns", "circles")))
    if fate.outcome == CIRCLES:
        assert path[:, -1] == pytest.approx(path[:, 0], abs=1e-5)
        assert np.count_nonzero(np.diff(np.diff(progress) > 0)) <= 2
    elif fate.outcome.endswith(RESTS):
        assert progress[-1] == pytest.approx(value, abs=2e-3)
    elif fate.blows_up:
        assert times[-1] == pytest.approx(value, rel=1e-3)
    else:  # it still takes time to grow by a factor
        sizes = np.abs(path).max(axis=0)
        assert sizes[-1] > 1e6 and times[-1] - times[sizes < sizes[-1] / 10][-1] > 1
    if fate.outcome == CROSSES:
        assert progress[0] <= 0 < progress[-1]
    return fate.outcome


@pytest.mark.parametrize("name", PLANES)
def test_every_start_has_one_fate_and_meets_it(name):
    *rates, expected = PLANES[name]
    plane = derive_phase_plane({u: rates[0], v: rates[1]}, {l: 2})
    random, outcomes = np.random.default_rng(1), set()
    for _ in range(24):
        values = dict(zip(["u_0", "v_0", "g"], random.uniform(0.3, 1.6, 3).round(3), strict=True))
        values = {key: float(x * random.choice([-1, 1])) for key, x in values.items()}
        values["l"] = int(random.integers(2, 5))
        conditions = [f.condition.xreplace(plane.definitions).subs(values) for f in plane.fates]
        assert sum(map(bool, conditions)) == 1
        outcomes.add(check_fate(plane, rates, values))
    assert outcomes >= expected - {CROSSES, GROWS} and outcomes <= expected | {CROSSES}


def test_a_start_on_a_separatrix_rests_at_the_multiple_zero():
    plane = derive_phase_plane({u: v**l, v: 4 * u * v ** (l - 1)}, {l: 2})
    assert plane.separatrices == (sp.Eq(sp.Symbol("C"), 0),)
    assert plane.find_fate({"u_0": -1, "v_0": 2, "l": 3})[1:] == (RESTS, 0, 3)
    loop = derive_phase_plane({u: v, v: 6 * u**2 - 6})  # v^2 = 4 (u - 1)^2 (u + 2) on the loop
    fate = loop.find_fate({"u_0": -1, "v_0": -4})
    assert (fate.outcome, float(fate.value)) == ("turns back, then comes to rest", -1)


def test_a_start_on_the_axis_is_at_rest_or_refused():
    assert derive_phase_plane({u: v**2, v: u * v}).find_fate({"u_0": 1, "v_0": 0}) is None
    with pytest.raises(UnsupportedError, match="on an axis"):
        derive_phase_plane({u: v, v: -u}).find_fate({"u_0": 1, "v_0": 0})


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (v, u + v, "does not separate"),
        (u * v, u * v**2, "neither rate is a power"),
        (v**2, g * u * v, "depend on the sign of"),
        (v, u * v**2, "is no power of v plus a polynomial"),
        (v, sp.sin(u), "no elementary integral"),
        (v**l, u**l, "no elementary integral"),
        (v, u / v, "may be singular"),
        (v, u**3 + g * u + 1, "real zeros .* are not known"),
    ],
)
def test_other_planes_are_refused(first, second, reason):
    with pytest.raises(UnsupportedError, match=reason):
        derive_phase_plane({u: first, v: second}, {l: 2})
