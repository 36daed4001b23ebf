"""A protocol as a value: its files, its table, its plot, its conditions, and its refusals."""

import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from control.control_cases import WORST, declare_regression

import symdyn
from symdyn.control.goals import split_maximum
from symdyn.model.formula import Scope, parse_formula

SHARE = ("teacher_mixture", "--until", 100, "--control", "rho=0:1")


@cache
def find_protocol():
    model = symdyn.load("teacher_mixture", v=2)
    bounds = {"rho": (0, 1), "eta": (0.01, 0.5)}
    return model.optimize(50, bounds, minimize=WORST, mean={"rho": 0.8}, pieces=8, starts=1)


def test_the_command_saves_what_the_others_train_under(command, tmp_path):
    files = {flag: tmp_path / f"p.{end}" for flag, end in (("--out", "json"), ("--table", "csv"))}
    options = ("--minimize", WORST, "--mean", "rho=0.8", "--pieces", 16, "--dim", 800, "--json")
    found = command("optimize", *SHARE, *options, *(x for pair in files.items() for x in pair)).json
    assert found["value"] < found["constant_value"] == pytest.approx(0.59878844)
    assert np.diff(found["edges"]) @ found["controls"]["rho"] == pytest.approx(80)
    under = ("teacher_mixture", "--protocol", files["--out"], "--times", 100)
    solved = command("solve", *under, "--json")
    assert solved.json["loss_minus"] == pytest.approx([found["value"]]) and not solved.err
    assert command("check", *under, "--json").json["agrees"]
    assert "other values: eta = 0.1" in command("solve", *under, "--set", "eta=0.2").err
    assert "leave one out" in command("simulate", *under, "--set", "rho=0.2").err
    assert list(pd.read_csv(files["--table"])) == ["step", "t", "rho"]


def test_it_opens_whole(tmp_path):
    protocol = find_protocol()
    protocol.save(tmp_path / "p.json")
    for other in (symdyn.open_protocol(tmp_path / "p.json"), pickle.loads(pickle.dumps(protocol))):
        assert other.to_dict() == protocol.to_dict() and str(other) == str(protocol)
        assert {**other} == {**protocol}
        assert other.hamiltonian == protocol.hamiltonian


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "theory"}, "was not saved by"),
        ({"format_version": 2}, "upgrade symdyn"),
        ({"edges": [0, 1]}, "one more of edges"),
        ({"controls": {}}, "not those that have bounds"),
        ({"request": {}}, "cannot read"),
        ({"value": None}, "cannot read"),
    ],
)
def test_a_damaged_file_is_refused(changes, message, tmp_path):
    find_protocol().save(path := tmp_path / "p.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(symdyn.ArgumentError, match=message):
        symdyn.open_protocol(path)


@pytest.mark.parametrize("dim", [1, 7, 800])
def test_a_training_loop_gets_the_value_of_each_step(dim):
    protocol, steps = find_protocol(), np.arange(50 * dim)
    table = protocol.table(dim).set_index("step").reindex(steps).ffill()
    pieces = np.searchsorted(protocol.edges, steps / dim + 1e-12, side="right") - 1
    for name, values in protocol.controls.items():
        assert np.array_equal(table[name], values[pieces])


def test_the_plot_has_the_controls_above_their_curves():
    protocol = find_protocol()
    *controls, losses = protocol.plot().axes
    assert [axis.get_ylabel() for axis in controls] == [r"$\rho$", r"$\eta$"]
    ends = [line.get_ydata()[-1] for line in losses.lines]
    assert max(ends[::2]) == pytest.approx(protocol.value)
    assert max(ends[1::2]) == pytest.approx(protocol.constant_value)


def test_the_stationary_rate_of_regression_is_the_greedy_one():
    protocol = declare_regression().optimize(5, {"eta": (0, 2)}, minimize="excess", pieces=2)
    Q, R, noise, costate = sp.symbols("Q R noise p")
    assert protocol.costate_ends == {"lambda_Q": sp.S.Half, "lambda_R": -1}
    along = {sp.Symbol("lambda_Q"): costate / 2, sp.Symbol("lambda_R"): -costate}
    distance = Q - 2 * R + 1
    rate = protocol.stationary_controls["eta"].subs(along)
    assert sp.simplify(rate - distance / (distance + noise**2)) == 0
    assert not protocol.switching_functions


def test_costates_and_switching_functions_are_derivatives_of_the_hamiltonian():
    protocol = find_protocol()
    hamiltonian = protocol.hamiltonian
    for name, rate in protocol.costate_rates.items():
        assert sp.expand(rate + hamiltonian.diff(sp.Symbol(name.removeprefix("lambda_")))) == 0
    assert sp.expand(protocol.switching_functions["rho"] - hamiltonian.diff("rho")) == 0
    assert "singular arc" in protocol.latex()


def test_the_costates_of_a_layer_are_those_of_its_entries():
    model = symdyn.load("committee", K=2, M=1, g="z")
    protocol = model.optimize(1, {"eta": (0, 1)}, minimize="loss", pieces=1, starts=0)
    widths, (i, j) = {sp.Symbol("K"): 2, sp.Symbol("M"): 1}, sp.symbols("i j", integer=True)
    Q, R = sp.IndexedBase("Q"), sp.IndexedBase("R")

    def write_out(formula):
        return formula.subs(widths).doit().subs(Q[1, 0], Q[0, 1])

    hamiltonian, rates = write_out(protocol.hamiltonian), protocol.costate_rates
    for rate, index, entry, copies in (
        (rates["lambda_R"], (1, 0), R[1, 0], 1),
        (rates["lambda_Q"], (0, 1), Q[0, 1], 2),
        (rates["lambda_Q"], (1, 1), Q[1, 1], 1),
    ):
        own = write_out(rate.xreplace(dict(zip((i, j), map(sp.Integer, index), strict=True))))
        assert sp.expand(copies * own + hamiltonian.diff(entry)) == 0


@pytest.mark.parametrize(
    ("text", "count"),
    [("max(a, b, c)", 3), ("1 - 2*min(a, b)", 2), ("log(max(a, b)) + abs(c)", 4), ("min(a, b)", 1)],
)
def test_a_maximum_is_split_into_its_terms(text, count):
    formula = parse_formula(text, Scope(frozenset("abc")), "objective")
    terms = split_maximum(formula)
    assert len(terms) == count
    for row in np.random.default_rng(0).uniform(0.1, 1, (9, 3)) - [0, 0, 0.4]:
        values = dict(zip(sp.symbols("a b c"), row, strict=True))
        assert max(float(x.subs(values)) for x in terms) == pytest.approx(
            float(formula.subs(values))
        )


@pytest.mark.parametrize(
    ("model", "control", "objective", "message"),
    [
        ("teacher_mixture", "rho", "loss", "test weights in loss move with the share rho"),
        ("teacher_mixture", "delta_plus", "loss_plus", "with the present value of delta_plus"),
    ],
)
def test_a_test_that_moves_with_a_control_is_warned_of(model, control, objective, message):
    with pytest.warns(symdyn.SymdynWarning, match=message):
        symdyn.load(model).optimize(5, {control: (0.1, 1)}, minimize=objective, pieces=1, starts=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--control", "eta=1:1"), "control eta: the bounds 1:1 are empty"),
        (("--control", "eta=0:inf"), "control eta: its bounds are two finite numbers"),
        (("--control", "eta=1"), "--control eta: expected LOW:HIGH"),
        (("--control", "eta=-1:1"), "eta=-1:1 are too wide for learning_rate"),
        (("--control", "rho=0:0.5"), "given twice"),
        (("--control", "etta=0:1"), "did you mean 'eta'"),
        (("--control", "Q0=0:1"), 'control Q0: overlaps."w.w": this is fixed from the start'),
        (("--mean", "rho=2"), "the mean of rho must be from 0 to 1"),
        (("--mean", "eta=0.1"), "unknown control 'eta'"),
        (("--at-end", "Q"), "should read like A <= B"),
        (("--at-end", "los <= 1"), "did you mean 'loss'"),
        (("--at-end", "loss_plus <= 0.1"), "the nearest misses 'loss_plus <= 0.1' by 0.3"),
        (("--throughout", "loss_plus <= 0.9"), "the start already exceeds it by 0.1"),
        (("--table", "steps.csv"), "--table and --dim go together"),
        (("--out", "p.nc"), "must end in .json"),
    ],
)
def test_refusals_name_their_cause(command, arguments, message):
    outcome = command("optimize", *SHARE, "--minimize", "Q", *arguments)
    assert outcome.status == 2 and message in outcome.err


@pytest.mark.parametrize(
    ("control", "message"),
    [
        ("K", "vectors.trained"),
        ("R0", "an array"),
        ("g", "a function"),
        ("readout_decay", "do not read"),
    ],
)
def test_what_cannot_be_a_control(control, message):
    with pytest.raises(symdyn.ArgumentError, match=f"control {control}: .*{message}"):
        symdyn.load("committee").optimize(5, {control: (1, 3)}, minimize="loss")


def test_a_stored_protocol_still_gives_its_value():
    protocol = symdyn.open_protocol(Path(__file__).parent.parent / "release/stored/protocol.json")
    end = symdyn.load("teacher_mixture").set(protocol).solve(protocol.edges[-1:])
    assert float(end.loss_plus[0]) == pytest.approx(protocol.value)
