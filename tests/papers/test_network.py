"""The compiled perceptron against finite differences and the optimisers' definitions."""

import numpy as np
import pytest

from symdyn.core.errors import ArgumentError
from symdyn.papers.perceptron.network import LOSSES, Learner, Perceptron


def example(learner, samples=6, dtype=np.float64):
    rng = np.random.default_rng(1)
    network = Perceptron(learner, 5, rng, dtype)
    return network, rng.standard_normal((samples, 5)), rng.integers(2, size=samples)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("hidden", [(), (7,), (19, 3), (6, 5, 4), (5, 6, 7, 4)])
def test_gradient_matches_finite_differences(hidden, loss):
    network, x, y = example(Learner(hidden, loss, init_scale=2.0), samples=20)
    differences = np.empty_like(network.parameters)
    for index, value in enumerate(network.parameters.copy()):
        network.parameters[index] = value + 1e-6
        above = network.score(x, y)[0].sum()
        network.parameters[index] = value - 1e-6
        differences[index] = (above - network.score(x, y)[0].sum()) / 2e-6
        network.parameters[index] = value
    assert np.abs(differences[: 5 * (hidden or (1,))[0]]).max() > 1e-3  # the first layer is reached
    np.testing.assert_allclose(network.gradient(x, y), differences, atol=1e-7)


@pytest.mark.parametrize("decay", [0.0, 0.3])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_steps_follow_the_textbook_rule(optimizer, decay):
    learner = Learner((6, 4), optimizer=optimizer, lr=0.05, weight_decay=decay)
    network, x, y = example(learner, samples=12)
    reference, _, _ = example(learner)
    first = second = 0
    for step in range(1, 13):
        g = reference.gradient(x[[step - 1]], y[[step - 1]]) + decay * reference.parameters
        if optimizer == "adam":
            first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g**2
            g = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        reference.parameters -= 0.05 * g
    network.learn(x[:5], y[:5])  # in two parts: Adam must remember its step count
    network.learn(x[5:], y[5:])
    np.testing.assert_allclose(network.parameters, reference.parameters, atol=1e-12)


def test_single_precision_follows_double():
    networks = []
    for dtype in (np.float32, np.float64):
        network, x, y = example(Learner((16, 8)), samples=200, dtype=dtype)
        network.learn(x, y)
        networks.append(network.parameters)
    np.testing.assert_allclose(*networks, atol=1e-5)


def test_a_network_of_zeros_tosses_a_coin():
    network, x, y = example(Learner(loss="squared", init_scale=0))
    loss, right = network.score(x, y)
    assert (loss == 0.25).all() and (right == 0.5).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "square"}, "did you mean 'squared'"),
        ({"optimizer": "Adam"}, "did you mean 'adam'"),
        ({"hidden": (4, 0)}, "positive widths"),
        ({"hidden": 128}, "positive widths"),
        ({"hidden": (10**5, 10**5)}, "the limit is"),
        ({"lr": float("nan")}, "lr must be from 0"),
    ],
)
def test_bad_learners_are_refused(options, message):
    with pytest.raises(ArgumentError, match=message):
        example(Learner(**options))


def test_bad_samples_never_reach_the_kernel():
    network, x, y = example(Learner())
    with pytest.raises(ArgumentError, match="5 inputs"):
        network.learn(x[:, :4], y)
    with pytest.raises(ArgumentError, match="0 or 1"):
        network.learn(x, 2 * y - 1)
