"""No thread and no setting changes another call's result."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
import sympy as sp

import symdyn
from symdyn.core.caveats import collect_caveats, warn


def test_a_coarse_expansion_in_another_thread_takes_no_digits():
    stop = threading.Event()

    def expand_coarsely():
        while not stop.is_set():
            symdyn.hermite("sigmoid(z)", 3, digits=3)
            with mpmath.workdps(3):
                mpmath.quad(mpmath.tanh, [0, 1])

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(expand_coarsely)
        found = symdyn.hermite("tanh(z)", 1, digits=40).coefficients[1]
        stop.set()
        other.result()
    with mpmath.workdps(50):
        nodes = mpmath.linspace(-16, 16, 33)
        truth = mpmath.quad(lambda z: z * mpmath.tanh(z) * mpmath.npdf(z), nodes)
        assert abs(sp.Float(found, 50) - sp.Float(truth, 50)) < 1e-39


def test_collecting_caveats_leaves_those_of_other_threads_alone():
    with collect_caveats() as caveats, pytest.warns(symdyn.SymdynWarning, match="theirs") as issued:
        other = threading.Thread(target=warn, args=["theirs"])
        other.start()
        other.join()
        warn("ours")
    assert caveats == ["ours"] and len(issued) == 1


def test_a_warning_points_at_the_users_line():
    with pytest.warns(symdyn.SymdynWarning) as issued:
        symdyn.load("phase_retrieval").solve(10, tolerance=1e-3)
    assert issued[0].filename == __file__


def test_numpy_may_be_set_to_raise_and_to_print_briefly():
    model = symdyn.load("phase_retrieval")
    usual, report = model.solve([1, 1e3]), str(model.analyze())
    with np.errstate(all="raise"), np.printoptions(precision=1), warnings.catch_warnings():
        warnings.simplefilter("error")
        assert model.solve([1, 1e3]).identical(usual)
        assert str(model.analyze()) == report


def test_threads_that_solve_at_once_get_what_one_gets():
    model, rates = symdyn.load("phase_retrieval"), [0.02, 0.05, 0.08, 0.1]
    alone = [model.solve([1, 50], eta=eta) for eta in rates]
    with ThreadPoolExecutor(4) as pool:
        together = pool.map(lambda eta: model.solve([1, 50], eta=eta), rates)
    assert all(a.identical(b) for a, b in zip(alone, together, strict=True))
