"""Derived rates against the mean of real one-step SGD increments, for composed models."""

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import symdyn
from symdyn.model.instance import instantiate
from symdyn.model.reader import list_builtin_models, read_model
from symdyn.model.readouts import report_state
from symdyn.pipeline import bind_dynamics
from symdyn.simulator.simulate import sample_one_step_rates

LIMIT = 5  # standard errors: a false alarm once in 1.7 million comparisons

ACTIVATIONS = [
    "z",
    "erf(z)",
    "relu(z)",
    "max(z, z/5)",
    "abs(z)",
    "gelu(z)",
    "He(2, z)/2",
    "exp(z/3)",
    "tanh(z)",
]
TEACHERS = ["sign(z)", "erf(z/sqrt(2))", "sin(z)", "relu(z - 1/2)", "z^2"]
SQUARED = "(y - yhat)^2/2"
MARGINS = ["relu(1 - y*yhat)", "softplus(-y*yhat)", "exp(-y*yhat/4)", "abs(y - yhat)"]


def derived_rates(instance):
    dynamics = bind_dynamics(instance)
    rates = dynamics.split_state(dynamics.rhs(0.0, dynamics.start())[None])
    return report_state(instance, np.zeros(1), rates, is_rate=True)


def gaps(instance, count=100_000, scale=1.0):
    """The largest gap between a derived rate and SGD's, in standard errors."""
    flow = {"flow_step": 1e-4} if instance.declaration.learning.step.gradient_flow else {}
    theory, found = derived_rates(instance), []
    samples = sample_one_step_rates(instance, dim=10**6, count=count, seed=1, **flow)
    for name in theory:
        sample = samples[name]
        error = sample.std(axis=0) / np.sqrt(count) + 1e-5  # the bias is of order 1/dim
        found.append(np.max(np.abs(sample.mean(axis=0) - scale * theory[name]) / error))
    return np.max(found)


def tables(*, widths=(2, 2), g="z", h="z", loss=SQUARED, clusters=1, seed=0, noise=0.0, **training):
    """A two-layer student with biases, from a generic start."""
    rng, (students, teachers) = np.random.default_rng(seed), widths
    vectors = rng.normal(size=(students + teachers + 1, 12)) / 4
    w, u, shift = vectors[:students], vectors[students:-1], vectors[-1]
    label = "sum(b[n]*h(u[n]) for n in range(M))" + " + noise*xi" * bool(noise)
    data = {"all": {"label": label}}
    if clusters == 2:
        data = {
            "one": {"weight": 0.3, "mean": "shift", "variance": 0.5, "label": label},
            "two": {"weight": 0.7, "mean": "-shift/2 + u[0]/3", "label": f"-({label})"},
        }
    return {
        "parameters": {
            "K": students,
            "M": teachers,
            "b": rng.choice([-1.0, 1.0], teachers),
            "noise": noise,
        },
        "functions": {"g": g, "h": h},
        "vectors": {"trained": ["w[K]"], "fixed": ["u[M]", "shift"]},
        "scalars": {
            "a": {"size": "K", "start": rng.normal(size=students), "weight_decay": 0.2},
            "c": {"size": "K", "start": rng.normal(size=students) / 3, "learning_rate": 0.4},
        },
        "overlaps": {
            "w.w": w @ w.T,
            "u.w": u @ w.T,
            "u.u": u @ u.T,
            "w.shift": w @ shift,
            "u.shift": u @ shift,
            "shift.shift": shift @ shift,
        },
        "clusters": data,
        "student": {"output": "sum(a[i]*g(w[i] + c[i]) for i in range(K))", "loss": loss},
        "training": {"learning_rate": 0.8, "weight_decay": 0.1, **training},
    }


def add_blocks(source):
    """Two blocks with overlaps of their own, and with other variances in each cluster."""
    source["blocks"] = {"near": 0.3, "far": 0.7}
    source["overlaps"] = {
        pair: {"near": 0.4 * value, "far": value * (0.6 if len(set(pair.split("."))) == 1 else 0.2)}
        for pair, value in source["overlaps"].items()
    }
    for k, cluster in enumerate(source["clusters"].values()):
        cluster["variance"] = {"near": 1.6 - k, "far": 0.4 + k / 2}


def add_batch(source):
    source["training"]["batch"] = 3


def add_dropout(source):
    source.setdefault("random", {})["kept[K]"] = "bernoulli(0.7)"
    source["student"]["output"] = source["student"]["output"].replace("a[i]", "kept[i]*a[i]")


def add_flips(source):
    source.setdefault("random", {})["flip"] = "choice([1, -1], [0.8, 0.2])"
    for cluster in source["clusters"].values():
        cluster["label"] = f"flip*({cluster['label']})"


def add_spike(source):
    source.setdefault("random", {})["latent"] = "normal()"
    first = next(iter(source["clusters"].values()))
    first["mean"] = first.get("mean", "0") + " + latent*shift"


def add_moves_along_vectors(source):
    source["names"] = {"Q": "w.w"}
    rule = {"input": "-grad(w[i])", "w[k]": "-w[i]*w[k]/3", "shift": "y/(1 + Q[i, i])"}
    source["training"]["update"] = {"w[i]": rule}


EXTRAS = [add_blocks, add_batch, add_dropout, add_flips, add_spike, add_moves_along_vectors]


def with_extras(source, extras):
    for add in extras:
        add(source)
    return source


@st.composite
def models(draw):
    loss = draw(st.sampled_from([SQUARED, SQUARED, SQUARED, *MARGINS]))
    most = 3 if loss == SQUARED else 1
    # The exponential loss has a finite mean only if y*yhat grows no faster than a field.
    tame = loss.startswith("exp")
    activations = [g for g in ACTIVATIONS if not (tame and g.startswith(("He", "exp")))]
    source = tables(
        widths=(draw(st.integers(1, most)), draw(st.integers(1, most))),
        g=draw(st.sampled_from(activations)),
        h=draw(st.sampled_from(TEACHERS[:3] if tame else TEACHERS)),
        loss=loss,
        clusters=draw(st.integers(1, 2)),
        seed=draw(st.integers(0, 100)),
        noise=draw(st.sampled_from([0.0, 0.5])) if loss == SQUARED else 0.0,
        spherical=draw(st.sampled_from([[], ["w"]])),
        gradient_flow=draw(st.booleans()),
    )
    return with_extras(source, draw(st.lists(st.sampled_from(EXTRAS), unique=True, max_size=4)))


@settings(max_examples=min(settings().max_examples // 3, 50))
@given(models())
def test_composed_models(source):
    try:
        assert gaps(symdyn.Model(**source)._instance) < LIMIT
    except symdyn.UnsupportedError:
        reject()


@pytest.mark.parametrize("extras", [[], EXTRAS], ids=["plain", "everything"])
def test_a_planted_error_is_seen(extras):
    instance = symdyn.Model(**with_extras(tables(), extras))._instance
    assert gaps(instance) < LIMIT < gaps(instance, scale=1.05)


LEARNING = [name for name in list_builtin_models() if "vectors" in read_model(name).source]


@pytest.mark.parametrize("name", [name for name in LEARNING if "single_index" not in name])
def test_builtins(name):
    settings = {"modes": 5} if "power_law" in name else {}
    assert gaps(instantiate(read_model(name), settings)) < LIMIT


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param(
            {
                "training": {
                    "learning_rate": 1,
                    "update": {"w[i]": "y - w[i]", "a[j]": "y*w[j]", "c[i]": "0"},
                }
            },
            id="declared updates",
        ),
        pytest.param({"training": {"learning_rate": 1, "spherical": ["w"]}}, id="sphere"),
        pytest.param(
            {
                "student": {
                    "output": "erf(sum(a[i]*w[i] for i in range(K)) + c[0])",
                    "loss": SQUARED,
                }
            },
            id="a linear sum inside",
        ),
        pytest.param(
            {
                "student": {
                    "output": "sum(w[i]^2 for i in range(K))",
                    "loss": "sqrt(1 + (y - yhat)^2)",
                }
            },
            id="a nonlinear sum inside",
        ),
    ],
)
def test_kinds_of_model(changes):
    assert gaps(symdyn.Model(**tables(widths=(2, 1)) | changes)._instance) < LIMIT


def test_too_many_fields_for_quadrature_are_sampled():
    instance = symdyn.Model(**tables(widths=(5, 1), g="tanh(z)", loss=MARGINS[1]))._instance
    assert bind_dynamics(instance).is_sampled
    assert gaps(instance) < LIMIT < gaps(instance, scale=1.1)
