"""The steps are the declared ones, and both engines follow one Markov chain."""

import tomllib

import numpy as np
import pytest
from scipy import special, stats

from symdyn.model.build import declare
from symdyn.model.declaration import LearningProblem
from symdyn.model.instance import instantiate
from symdyn.model.reader import list_builtin_models, read_model
from symdyn.simulator.simulate import sample_one_step_rates, sample_runs

ENGINES = ("full", "reduced")
LEARNING = [name for name in list_builtin_models() if isinstance(read_model(name), LearningProblem)]


def model(text, **settings):
    return instantiate(declare(tomllib.loads(text)), settings)


def least_p_value(first, second):
    """Of two-sample tests on every number that varies, corrected for how many there are."""
    pairs = [
        ((a * np.pi).round(9), (b * np.pi).round(9))  # keeps ties, which rounding errors break
        for name in first
        for a, b in zip(
            *(x[name].reshape(len(x[name]), -1).T for x in (first, second)), strict=True
        )
    ]
    tests = [stats.ks_2samp(a, b, method="asymp") for a, b in pairs if np.ptp(np.r_[a, b]) > 1e-7]
    return min(test.pvalue for test in tests) * len(tests)


def narrow(name):
    """A built-in with few enough units to leave room in ten dimensions."""
    instance = instantiate(
        read_model(name), {"modes": 2, "eta": 1} if "power_law" in name else {}
    ).restore_units()
    if len(instance.gram()) > 8:
        instance = instantiate(read_model(name), {"a0": [-1, 0.3, 0.8]})
    return instance


@pytest.mark.parametrize("random_start", [False, True])
@pytest.mark.parametrize("name", LEARNING)
def test_the_engines_agree_in_distribution(name, random_start):
    instance = narrow(name)
    flow = {"flow_step": 1e-3} if instance.declaration.step.gradient_flow else {}
    times = np.array([0, 1, 4, 20]) / 10 * flow.get("flow_step", 1)
    options = {"dim": 10, "runs": 4000 if random_start else 20_000, "observables": False, **flow}
    full, reduced = (
        sample_runs(instance, times, seed=seed, engine=engine, random_start=random_start, **options)
        for seed, engine in enumerate(ENGINES)
    )
    assert least_p_value(full.values, reduced.values) > 1e-3


def test_the_comparison_notices_one_dimension_too_many():
    options = {"runs": 20_000, "observables": False}
    full = sample_runs(narrow("committee"), [0.4], dim=10, seed=0, engine="full", **options)
    # The same step size per input, so that only the chi-square's degrees are wrong.
    planted = instantiate(read_model("committee"), {"eta": 0.55})
    reduced = sample_runs(planted, [4 / 11], dim=11, seed=1, engine="reduced", **options)
    assert least_p_value(full.values, reduced.values) < 1e-6


EVERYTHING = """
[parameters]
similar = 0.3
[vectors]
trained = ["w[2]", "v"]
fixed = ["u", "m"]
[scalars.a]
size = 2
start = [1.0, -0.5]
learning_rate = 0.7
weight_decay = 0.2
[scalars.c]
start = 0.1
learning_rate = "1/(1 + t)"
[overlaps]
"u.m" = "similar"
"w.w" = 2
[names]
Q = "w.w"
R = "u.w"
P = "w.v"
V = "v.v"
M = "v.m"
[clusters.near]
weight = "0.2 if t < 0.5 else 0.7"
mean = "(1 + t)*m - u"
variance = 0.5
label = "tanh(u) + 0.5*xi"
[clusters.far]
weight = "0.8 if t < 0.5 else 0.3"
variance = "1 + t"
label = "sign(m)"
[student]
output = "sum(a[i]*erf(w[i]) for i in range(2)) + c"
loss = "(y - yhat)^2/2"
[training]
learning_rate = {w = "0.8*exp(-t)", v = 0.3}
weight_decay = {v = 0.5}
spherical = ["w"]
update = {v = "y - v/2"}
"""


def everything_by_hand(dim, runs, steps, similar, rate=0.8):
    """The same model as a user would write it, with the vectors in a general position."""
    rng = np.random.default_rng(5)
    axes = np.linalg.qr(rng.normal(size=(dim, dim)))[0] * np.sqrt(dim)
    u, m = axes[0], similar * axes[0] + np.sqrt(1 - similar**2) * axes[-1]
    w, v = np.tile(np.sqrt(2) * axes[1:3], (runs, 1, 1)), np.zeros((runs, dim))
    a, c = np.tile([1.0, -0.5], (runs, 1)), np.full(runs, 0.1)
    for t in np.arange(steps) / dim:
        near, z = rng.random(runs) < (0.2 if t < 0.5 else 0.7), rng.normal(size=(runs, dim))
        shifted = ((1 + t) * m - u) / np.sqrt(dim) + np.sqrt(0.5) * z
        x = np.where(near[:, None], shifted, np.sqrt(1 + t) * z) / np.sqrt(dim)
        y = np.where(near, np.tanh(x @ u) + 0.5 * rng.normal(size=runs), np.sign(x @ m))
        fields = np.einsum("rkd,rd->rk", w, x)
        residual = y - (a * special.erf(fields)).sum(axis=1) - c
        slopes = residual[:, None] * a * 2 / np.sqrt(np.pi) * np.exp(-(fields**2))
        w = w + rate * np.exp(-t) * slopes[..., None] * x[:, None]
        w *= np.sqrt(2 * dim) / np.linalg.norm(w, axis=2, keepdims=True)
        v = v + 0.3 * (y - (v * x).sum(axis=1) / 2)[:, None] * x - 0.3 * 0.5 / dim * v
        a = a + 0.7 / dim * (residual[:, None] * special.erf(fields) - 0.2 * a)
        c = c + residual / (1 + t) / dim
    overlaps = {"Q": w @ w.mT, "R": w @ u, "P": w @ v[..., None], "V": (v * v).sum(1), "M": v @ m}
    return {name: value / dim for name, value in overlaps.items()} | {"a": a, "c": c}


@pytest.mark.parametrize(
    ("engine", "dim", "similar"),
    [
        ("full", 9, 0.3),
        ("full", 3, 1),
        *(("reduced", d, 0.3) for d in (5, 6, 9)),
        ("reduced", 7, 1),
    ],
)
def test_each_engine_is_sgd_written_by_hand(engine, dim, similar):
    instance = model(EVERYTHING, similar=similar)
    runs = sample_runs(
        instance, [1], dim=dim, runs=20_000, seed=1, engine=engine, observables=False
    )
    simulated = {name: runs.values[name] for name in "QRPVMac"}
    assert least_p_value(simulated, everything_by_hand(dim, 20_000, dim, similar)) > 1e-3
    assert least_p_value(simulated, everything_by_hand(dim, 20_000, dim, similar, 0.7)) < 1e-3
    assert np.allclose(np.diagonal(simulated["Q"], axis1=2, axis2=3), 2, rtol=1e-13, atol=0)


STILL = """
[parameters]
K = 3
B = [[0.3, -0.2, 0.5], [0.1, 0.7, -0.4]]
f = [0.4, -0.3, 0.2]
[vectors]
trained = ["w[K]"]
fixed = ["m"]
[scalars.a]
size = "K"
start = [0.6, 0.9, -0.8]
[scalars.c]
start = 0.35
[overlaps]
"w.w" = 1
"w.m" = "f"
[names]
F = "w.m"
[clusters.all]
mean = "m"
variance = 0
[training]
learning_rate = 1
[student]
"""


@pytest.mark.parametrize(
    "loss",
    [
        "sum(tanh(c + sum(B[n, i]*a[i]*gelu(w[i]) for i in range(K))) for n in range(2))^2",
        "sum(a[i]*exp(w[i])/sum(exp(c*w[j]) for j in range(K)) for i in range(K))",
        "sum(erf(w[i] - a[j]*w[j]) * (i + 1) for i in range(K) for j in range(K)) + w[1]*a[0]",
        "sum(max(w[i], c)*relu(a[i]) + abs(w[i])^1.5 + step(w[i])*sign(a[i]) for i in range(K))",
        "sin(c)*cos(w[0]) + sinh(a[0])/cosh(w[1]) + asin(c)*acos(w[2]) + atan(a[1])^3 + 2^c",
        "softplus(w[0])*sigmoid(a[2]) + log(c)/sqrt(a[0]) + He(3, w[1])*c^a[1] + 1/w[2]^2",
        "sum(B[n, 0] for n in range(K - 1)) * sum(w[i]^2 for i in range(K))",
    ],
)
def test_a_step_is_the_gradient_of_the_loss(loss):
    """Without variance the input is the mean, so each field moves by minus its derivative."""
    instance = model(f'{STILL}loss = "{loss}"')
    point = {"w": instance.numbers["f"], "a": instance.start()["a"], "c": np.array(0.35)}

    def descent(name):
        def at(shift):
            return instance.value(instance.declaration.loss, **point | {name: point[name] + shift})

        shifts = 1e-6 * np.eye(point[name].size).reshape(-1, *point[name].shape)
        return np.squeeze([(at(-shift) - at(shift)) / 2e-6 for shift in shifts])

    for engine in ENGINES:
        rates = sample_one_step_rates(instance, dim=20, count=1, seed=0, engine=engine)
        for state, name in (("F", "w"), ("a", "a"), ("c", "c")):
            np.testing.assert_allclose(rates[state][0], descent(name), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_mean_may_be_a_sum_over_a_layer(engine):
    cluster = {"mean": "sum(b[n]*u[n] for n in range(M)) - u[0]", "variance": 0, "label": 1}
    source = {**read_model("committee").source, "clusters": {"all": cluster}}
    source |= {"student": {"output": "w[0]"}, "observables": {"field": "u[1] + 2*u[0]"}}
    source |= {"training": {"learning_rate": 1, "update": {"w[k]": "y*(k + 1)", "a[k]": "u[1]"}}}
    instance = instantiate(declare(source), {"b": [3, -5], "eta_readout": 1})
    rates = sample_one_step_rates(instance, dim=7, count=1, seed=0, engine=engine)
    np.testing.assert_allclose(rates["R"][0], [[2, -5], [4, -10]], rtol=1e-12)
    np.testing.assert_allclose(rates["a"][0], [-5, -5], rtol=1e-12)
    assert sample_runs(instance, [0], dim=7, runs=1, seed=0).values["field"].item() == -1


def test_a_gradient_flow_has_small_steps_and_its_own_clock():
    text = STILL.replace("learning_rate = 1", "learning_rate = 4\ngradient_flow = true")
    instance = model(f'{text}loss = "c^2/2 + w[0]^2/2"')
    given = sample_runs(instance, [0.5], dim=10, runs=1, seed=0, flow_step=0.05)
    assert given.steps.tolist() == [100]
    assert given.values["c"].item() == pytest.approx(0.35 * (1 - 4 * 0.005) ** 100, rel=1e-12)
    default = sample_runs(instance, [0.5], dim=10, runs=1, seed=0)
    assert default.values["F"][0, 0, 0] == pytest.approx(0.4 * np.exp(-2), rel=0.01)


def test_the_default_flow_step_follows_the_sensitivity_of_the_output():
    def default(instance):
        return sample_runs(instance, [0], dim=100, runs=1, seed=0, observables=False).details

    source = read_model("committee").source
    summed = declare({**source, "training": {"learning_rate": 1, "gradient_flow": True}})
    narrow, wide = (default(instantiate(summed, {"K": k}))["flow_step"] for k in (2, 40))
    assert 10 < narrow / wide < 40
    for width in (4, 40):  # a mean over the units, whose rates grow with their number
        network = instantiate(read_model("single_index"), {"a0": np.linspace(-1, 1, width)})
        assert default(network)["flow_step"] / 100 / network.numbers["eps"] == pytest.approx(1e-3)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("start", ["zeros(3, 3)", "ones(3, 3)", "diag([1, 0, 1e-20])"])
def test_singular_starts_have_exactly_their_overlaps(engine, start):
    instance = instantiate(
        read_model("committee"), {"K": 3, "Q0": start, "R0": 0, "T": 1, "eta": 0}
    )
    runs = sample_runs(instance, [1], dim=12, runs=2, seed=0, engine=engine)
    for name, declared in instance.start().items():
        np.testing.assert_allclose(runs.values[name][1, 0], declared, rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("engine", ENGINES)
def test_identical_units_stay_identical(engine):
    instance = instantiate(
        read_model("committee"), {"K": 3, "Q0": "ones(3, 3)/2", "R0": "ones(3, 2)/9"}
    )
    overlaps = sample_runs(instance, [20], dim=30, runs=3, seed=0, engine=engine).values["Q"]
    assert np.ptp(overlaps, axis=(2, 3)).max() < 1e-12 < abs(overlaps - 0.5).min()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_random_start_has_the_declared_lengths_and_uniform_directions(engine):
    options = {"dim": 8, "runs": 3000, "seed": 0, "random_start": True, "observables": False}
    values = sample_runs(narrow("committee"), [0], engine=engine, **options).values
    assert np.allclose(np.diagonal(values["Q"], axis1=2, axis2=3), [0.25, 0.5], rtol=1e-13)
    for cosines in (values["R"][:, 0, 0, 1] / 0.5, values["Q"][:, 0, 0, 1] / np.sqrt(0.125)):
        assert stats.kstest((cosines + 1) / 2, stats.beta(3.5, 3.5).cdf).pvalue > 1e-3
        assert stats.kstest((cosines + 1) / 2, stats.beta(5, 5).cdf).pvalue < 1e-3
