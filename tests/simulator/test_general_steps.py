"""Blocks, batches, velocities and coordinate-wise rules are the real algorithms."""

import numpy as np
import pytest
from test_simulator_steps import ENGINES, least_p_value
from theory.structured_cases import on_spectrum, two_blocks

import symdyn
from symdyn.simulator.coordinates import Coordinates
from symdyn.simulator.setup import Setup
from symdyn.simulator.simulate import sample_runs

DIM, RUNS, STEPS = 8, 10_000, 12
VARIANCES = np.repeat([2.5, 0.5], [2, 6])


def train_by_hand(batch=1, momentum=0.0, optimizer="sgd", rate=0.5, teacher=1.0):
    """Least squares from w = 0. For SGD only the teacher's length in each block matters."""
    rng = np.random.default_rng(3)
    w, velocity, moment = np.zeros((3, RUNS, DIM))
    for step in range(1, STEPS + 1):
        x = rng.normal(size=(batch, RUNS, DIM)) * np.sqrt(VARIANCES)
        residual = ((teacher - w) * x).sum(axis=2) / np.sqrt(DIM)
        residual += 0.3 * rng.normal(size=residual.shape)
        descent = (residual[..., None] * x).mean(axis=0)
        if optimizer == "adam":
            velocity = momentum * velocity + (1 - momentum) * descent
            moment += (descent**2 - moment) / DIM
            divisor = np.sqrt(moment / (1 - (1 - 1 / DIM) ** step))
            move = velocity / (1 - momentum**step) / divisor
        else:
            move = velocity = momentum * velocity + descent
        w += rate * (np.sign(move) if optimizer == "sign" else move) / np.sqrt(DIM)
    return {"Q_loud": (w[:, :2] ** 2).sum(axis=1) / DIM, "Q": (w**2).mean(axis=1)}


def train(model, engine, names=("Q_loud", "Q")):
    options = {"dim": DIM, "runs": RUNS, "seed": 1, "observables": False}
    values = sample_runs(model._instance, [STEPS / DIM], engine=engine, **options).values
    return {name: values[name] for name in names}


pytestmark = pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")  # d is small on purpose


@pytest.mark.parametrize("engine", ENGINES)
def test_a_batch_with_momentum_is_the_one_written_by_hand(engine):
    training = {"batch": 3, "momentum": 0.6}
    runs = train(two_blocks(overlaps={}, training=training), engine)
    assert least_p_value(train_by_hand(**training), runs) > 1e-3
    assert least_p_value(train_by_hand(batch=4, momentum=0.6), runs) < 1e-6
    assert least_p_value(train_by_hand(batch=3, rate=0.5 / 0.4), runs) < 1e-6  # the theory's


def test_adam_is_the_one_written_by_hand():
    training = {"optimizer": "adam", "momentum": 0.5, "batch": 2}
    model = two_blocks(overlaps={}, training=training)
    runs, instance = train(model, "auto"), model._instance
    setup = Setup(instance, instance.declaration, DIM, 1, DIM, False)
    training["teacher"] = np.sqrt(DIM) * Coordinates.of(setup).vectors[1]
    assert least_p_value(train_by_hand(**training), runs) > 1e-3
    assert least_p_value(train_by_hand(**training, rate=0.55), runs) < 1e-6


def test_a_spectrum_gives_each_coordinate_its_eigenvalue():
    runs = train(on_spectrum({"eigenvalues": VARIANCES}, overlaps={}), "auto", ["Q"])
    assert least_p_value(runs, train_by_hand()) > 1e-3
    assert least_p_value(runs, train_by_hand(rate=0.55)) < 1e-6


def test_the_engines_agree_on_everything_at_once():
    model = two_blocks(
        vectors={"trained": ["w", "mean"], "fixed": ["u"]},
        random={"keep": "bernoulli(0.8)"},
        student={"output": "keep*tanh(w)", "loss": "(y - yhat)^2/2"},
        training={
            "batch": 2,
            "learning_rate": "1/(1 + Q)",
            "update": {"w": {"input": "-grad(w)", "mean": "-w^2"}, "mean": {"w": 2, "mean": -2}},
        },
    )
    options = {"dim": 16, "runs": RUNS, "observables": False}
    full, reduced = (
        sample_runs(model._instance, [0.25, 1], seed=seed, engine=engine, **options).values
        for seed, engine in enumerate(ENGINES)
    )
    assert least_p_value(full, reduced) > 1e-3


def test_the_cost_of_blocks_does_not_grow_with_the_dimension():
    runs = two_blocks(training={"batch": 2}).simulate([1e-6], dim=10**9, runs=2)
    assert runs.attrs["engine"] == "reduced"


def test_a_coordinate_wise_rule_needs_all_coordinates():
    with pytest.raises(symdyn.ArgumentError, match="needs the full engine"):
        two_blocks(training={"optimizer": "sign"}).simulate([1], engine="reduced")
