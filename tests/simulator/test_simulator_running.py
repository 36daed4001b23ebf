"""What a caller can rely on: seeds, times, limits, errors, interruption and the command."""

import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import xarray as xr

from symdyn.core.dataset import open_stored
from symdyn.core.errors import ArgumentError, DivergenceError, ModelError, UnsupportedError
from symdyn.model.build import declare
from symdyn.model.instance import instantiate
from symdyn.model.reader import read_model
from symdyn.simulator import training
from symdyn.simulator.simulate import sample_runs, simulate_runs

ENGINES = ("full", "reduced")


def run(name="teacher_mixture", times=(0, 1), settings=None, function=simulate_runs, **options):
    options = {"dim": 9, "runs": 21, "seed": 7, **options}
    return function(instantiate(read_model(name), settings), times, **options)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("random_start", [False, True])
def test_results_depend_on_the_seed_alone(engine, random_start, monkeypatch):
    options = {"name": "xor_mixture", "engine": engine, "random_start": random_start}
    alone = run(jobs=1, **options)
    xr.testing.assert_identical(alone, run(jobs=3, **options))
    monkeypatch.setattr(training, "STRETCH", 1)  # one batch a group, one step a call
    xr.testing.assert_identical(alone, run(jobs=2, **options))
    assert (run(seed=8, **options).Q[1] != alone.Q[1]).all()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_run_is_the_same_whatever_else_is_asked_for(engine):
    few = run(times=[2], runs=3, engine=engine, function=sample_runs)
    many = run(times=[0.3, 1, 2], runs=50, engine=engine, function=sample_runs)
    assert (few.values["Q"][:, 0] == many.values["Q"][:3, 2]).all()
    assert len(set(many.values["Q"][:, 2])) == 50


def test_times_keep_their_order_and_are_rounded_to_steps():
    data = run(times=[2, 0, 0.26, 2, 0.3], dim=10)
    assert data.t.values.tolist() == [2, 0, 0.26, 2, 0.3]
    assert data.attrs["steps"] == "[20, 0, 3, 20, 3]"
    assert data.loss[0] == data.loss[3] and data.Q[2] == data.Q[4] > 0
    assert data.Q[1] == data.Q_std[1] == data.loss_std[1] == 0


def test_a_result_names_everything_and_says_how_it_was_made():
    data, declaration = run("committee", settings={"K": 3}, dim=500), read_model("committee")
    names = [variable.name for variable in declaration.variables] + declaration.outputs
    assert set(data.data_vars) == {name + ending for name in names for ending in ("", "_std")}
    assert data.R_std.dims == ("t", "R_i", "R_j") and data.R.shape == (2, 3, 2)
    assert {"engine": "reduced", "dim": 500, "runs": 21, "seed": 7}.items() <= data.attrs.items()


def test_one_run_has_no_spread():
    data = run(runs=1)
    assert data.Q[1] > 0 and not data.Q_std.any() and not data.loss_std.any()


@pytest.mark.parametrize("name", ["committee", "teacher_mixture", "logistic", "single_index"])
@pytest.mark.parametrize("dim", [30, 1000])
def test_a_lone_run_has_the_digits_of_the_first_of_many(name, dim):
    instance = instantiate(read_model(name))
    options = {"dim": dim, "seed": 5, "engine": "reduced", "observables": False}
    times = [1e-3 if name == "single_index" else 3]
    lone, many = (sample_runs(instance, times, runs=count, **options).values for count in (1, 9))
    for quantity, values in lone.items():
        np.testing.assert_array_equal(values[0], many[quantity][0])


def test_auto_takes_the_full_engine_when_the_dimension_is_too_small():
    settings = {"K": 4, "Q0": "ones(4, 4)", "R0": 0}
    assert run("committee", settings=settings, dim=3).attrs["engine"] == "full"
    with pytest.raises(ArgumentError, match="dim >= 6"):
        run("committee", settings=settings, dim=3, engine="reduced")
    with pytest.raises(ArgumentError, match="at least 3 dimensions"):
        run("committee", settings=settings, dim=2)


@pytest.mark.parametrize("engine", ENGINES)
def test_divergence_is_reported_with_its_time(engine):
    options = {"settings": {"eta": 30}, "dim": 50, "engine": engine}
    found = []
    for jobs, times in ((1, [1000]), (3, [1, 500, 1000])):
        with pytest.raises(DivergenceError, match="diverges at t = ") as caught:
            run(times=times, jobs=jobs, **options)
        found.append(caught.value.time)
    assert found[0] == found[1]
    assert 1e60 < run(times=[0.9 * found[0]], **options).Q.item() < 1e100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 0}, "dim must be a whole number"),
        ({"dim": 2.5}, "dim must be a whole number"),
        ({"dim": float("nan")}, "dim must be a whole number"),
        ({"runs": 10**9}, "runs must be a whole number"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"jobs": 0}, "jobs must be a whole number"),
        ({"test_size": 1}, "test_size must be a whole number"),
        ({"times": [-1]}, "times"),
        ({"times": [1e300]}, "steps in all"),
        ({"times": np.linspace(0, 1, 1000), "runs": 10**6}, "GiB of values"),
        ({"dim": 10**10, "engine": "full"}, "or the reduced engine"),
        ({"engine": "reducd"}, "did you mean 'reduced'"),
        ({"flow_step": 0.1}, "only to a model with gradient_flow"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ArgumentError, match=message):
        run(**options)


def test_plain_equations_and_impossible_schedules_are_refused():
    with pytest.raises(UnsupportedError, match="no SGD to simulate"):
        run("enzyme")
    source = {**read_model("logistic").source, "training": {"learning_rate": "1 - t"}}
    with pytest.raises(ModelError, match="a rate cannot be negative"):
        simulate_runs(instantiate(declare(source)), [2], dim=10, runs=1, seed=0)


def test_users_names_cannot_collide_with_those_of_the_generated_code():
    def final(names):
        first, second, third, vector = names
        source = {
            "parameters": {first: 0.5, second: 2, third: [1.0, -2.0]},
            "vectors": {"trained": [f"{vector}[{second}]"], "fixed": ["u"]},
            "clusters": {"all": {"label": "u"}},
            "student": {"loss": f"(y - sum({third}[k]*{vector}[k] for k in range({second})))^2"},
            "training": {"learning_rate": first},
        }
        return simulate_runs(instantiate(declare(source)), [0.5], dim=9, runs=2, seed=0).loss.item()

    plain = final(["eta", "K", "b", "w"])
    assert final(["lambda", "i", "values", "lanes"]) == pytest.approx(plain, rel=1e-9)
    assert final(["η", "widest", "p", "out"]) == pytest.approx(plain, rel=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
def test_an_interruption_ends_a_run_of_hours_and_its_threads(engine):
    def interrupt(done):
        if done > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(times=[1e6], dim=10**5, engine=engine, jobs=2, progress=interrupt)
    assert not [thread for thread in threading.enumerate() if "symdyn-sgd" in thread.name]


def test_progress_rises_to_one():
    told = []
    run(times=[100], dim=10**4, progress=told.append)
    assert told == sorted(told) and told[0] >= 0 and told[-1] == 1 and len(set(told)) > 1


def test_memory_does_not_grow_with_the_steps():
    def peak(horizon):
        tracemalloc.start()
        run(times=[horizon], dim=1000, runs=8, jobs=1, observables=False)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)
    assert peak(2000) < peak(1) + 100_000


def test_the_simulator_imports_no_theory():
    script = "import sys, symdyn.simulator.simulate; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "symdyn.simulator.code.routines" in modules
    theory = ("symdyn.theory", "symdyn.gaussian", "symdyn.solve")
    assert not [name for name in modules if name.startswith(theory)]


def test_the_command_prints_stores_and_plots(command, tmp_path):
    arguments = ["simulate", "logistic", "--times", "0,1", "--dim", 9, "--runs", 21, "--seed", 7]
    arguments += ["--set", "eta=0.5", "--engine", "full", "--random-start"]
    expected = run("logistic", settings={"eta": 0.5}, engine="full", random_start=True)
    printed = command(*arguments, "--json").json
    assert printed["t"] == [0, 1] and printed["error_std"] == expected.error_std.values.tolist()
    assert command(*arguments).out.split()[:3] == ["t", "Q", "Q_std"]
    assert command(*arguments, "--out", tmp_path / "a.nc", "--plot", tmp_path / "a.png").status == 0
    xr.testing.assert_equal(open_stored(tmp_path / "a.nc"), expected)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_tells_bad_input_from_a_failed_run(command):
    assert command("simulate", "logistic", "--dim", 0).status == 2
    diverged = command("simulate", "phase_retrieval", "--set", "eta=5")
    assert diverged.status == 1 and "diverges at t = " in diverged.err
    assert len(diverged.out.splitlines()) == 2  # the heading, and t = 0


def test_each_run_gives_the_runs_behind_the_mean(command):
    common = ("simulate", "committee", "--times", "0,1", "--dim", 30, "--runs", 5, "--json")
    each, mean = command(*common, "--each-run").json, command(*common).json
    assert np.shape(each["Q"]) == (2, 5, 2, 2) and each["run"] == list(range(5))
    np.testing.assert_allclose(np.mean(each["Q"], axis=1), mean["Q"], atol=1e-14)
    np.testing.assert_allclose(np.std(each["R"], axis=1, ddof=1), mean["R_std"], atol=1e-14)
