import sqlite3
import subprocess
import sys
import time
import warnings
from contextlib import closing, suppress

import numpy as np
import pytest
import xarray as xr

import symdyn
from symdyn.model.reader import read_model
from symdyn.sweep.sweep import run_sweep

OWN = """
[parameters]
k = 1.0
x0 = 1.0
[equations]
x = "k*x^2"
[initial]
x = "x0"
"""
SGD = {"simulate": True, "dim": 50, "runs": 4}


def swept(model, grid, times=(0, 1), settings=(), **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", symdyn.SymdynWarning)
        return run_sweep(read_model(model), dict(settings), grid, times, **options)


def interrupted(model, grid, **options):
    """Stop as Ctrl-C would, once some points are done."""

    def stop(done):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        swept(model, grid, jobs=1, progress=stop, **options)


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.toml").write_text(OWN)
    return tmp_path / "own.toml"


def test_each_point_is_what_solve_gives(command, tmp_path):
    grid = "--grid", "eta=0.1:0.5:3", "--grid", "rho=0.2,0.9"
    out = tmp_path / "grid.nc"
    assert command("sweep", "teacher_mixture", *grid, "--times", "0,7", "--out", out).status == 0
    data, alone = symdyn.open_result(out), symdyn.load("teacher_mixture", eta=0.5, rho=0.2)
    assert data["Q"].dims == ("eta", "rho", "t") and data.attrs["format_version"] == 1
    assert (data["error"].sel(eta=0.5, rho=0.2) == alone.solve([0, 7])["error"]).all()
    assert list(tmp_path.iterdir()) == [out]


def test_simulated_points_do_not_depend_on_jobs_or_order():
    one = swept("phase_retrieval", {"eta": [0.01, 0.02, 0.03]}, jobs=1, seed=3, **SGD)
    two = swept("phase_retrieval", {"eta": [0.03, 0.01, 0.02]}, jobs=2, seed=3, **SGD)
    xr.testing.assert_identical(one, two.sortby("eta"))
    alone = symdyn.load("phase_retrieval", eta=0.02).simulate([0, 1], dim=50, runs=4, seed=3)
    assert (one["Q_std"].sel(eta=0.02) == alone["Q_std"]).all()


def test_a_diverging_point_is_recorded(command, own):
    outcome = command("sweep", own, "--grid", "k=-1,1", "--times", "0.5,2", "--json")
    assert outcome.json["status"] == ["ok", "diverged"] and "1 of 2 points" in outcome.err
    assert outcome.json["diverged_at"] == [None, pytest.approx(1, rel=1e-4)]
    assert outcome.json["x"][1] == [pytest.approx(2), None]


@pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")
def test_a_diverging_point_keeps_the_doubts_about_its_earlier_times():
    equations, initial = {"x": "1 - x", "u": "k*u^2"}, {"x": 0, "u": 1}
    tables = {"parameters": {"k": 1.0}, "observables": {"gap": "1 - x"}}
    swept = symdyn.Model(equations=equations, initial=initial, **tables).sweep(
        {"k": [0.01]}, [30, 200], jobs=1
    )
    assert swept.status.item() == "diverged"
    assert "fewer than six digits of gap" in swept.message.item()


def test_only_the_points_have_to_be_feasible():
    data = swept("teacher_mixture", {"v": [0, 4], "eta": [0.1, 9]}, settings={"m_star_plus": 0.3})
    assert data["status"].values.tolist() == [["infeasible"] * 2, ["ok", "diverged"]]
    assert "no vectors" in data["message"].values[0, 0] and data["Q"][0].isnull().all()


def test_widths_arrays_and_functions_as_values(command):
    grid = "--grid", "K=1,2", "--grid", "b=[1,1],[1,-2]", "--grid", "g=erf(z/sqrt(2)),z"
    result = command("sweep", "committee", *grid, "--times", 1, "--json").json
    assert result["g"] == ["erf(z/sqrt(2))", "z"] and result["axes"] == ["K", "b", "g", "t"]
    alone = symdyn.load("committee", K=1, b=[1, -2], g="z").solve([1])
    assert result["R"][0][1][1][0] == [alone["R"].values[0, 0].tolist(), [None, None]]


def test_a_killed_sweep_resumes(command, own, tmp_path):
    speeds = np.arange(400, 800)  # as formulas, which are solved one by one
    out, grid = tmp_path / "grid.nc", "k=" + ",".join(f"-x0*{speed}/400" for speed in speeds)
    arguments = ["sweep", str(own), "--grid", grid, "--times", "0,9", "--out", str(out)]

    def stored():
        address = f"file:{out}.partial?mode=rw"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as file:
            return file.execute("SELECT count(*) FROM points").fetchone()[0]
        return 0

    with subprocess.Popen([sys.executable, "-m", "symdyn", *arguments]) as process:
        while process.poll() is None and stored() < 10:
            time.sleep(0.005)
        process.kill()
    finished = stored()
    assert 10 <= finished < 400 and not out.exists()
    assert f"resumed with {finished} finished points" in command(*arguments).err
    data = symdyn.open_result(out)
    np.testing.assert_allclose(data["x"].sel(t=9), 1 / (1 + 9 * speeds / 400), rtol=1e-7)


def test_other_sweeps_neither_take_nor_lose_the_finished_points(own, tmp_path):
    grid, options = {"eta": [0.01, 0.02, 0.03]}, {"out": tmp_path / "grid.nc", **SGD}
    interrupted("phase_retrieval", grid, **options)
    for other in ({"seed": 1}, {"times": [0, 2]}, {"settings": {"R0": 0.2}}, {"runs": 5}):
        assert swept("phase_retrieval", grid, **options | other).attrs["resumed"] == 0
    assert swept("phase_retrieval", {"eta": [0.04]}, **options).attrs["resumed"] == 0
    resumed = swept("phase_retrieval", grid, **options)
    assert resumed.attrs["resumed"] == 1
    xr.testing.assert_equal(resumed, swept("phase_retrieval", grid, **SGD))


def test_an_edited_model_starts_afresh(own):
    grid = {"k": ["-x0", "-2*x0", "-3*x0"]}
    interrupted(own, grid)
    own.write_text(OWN.replace("x0 = 1.0", "x0 = 2.0"))
    assert swept(own, grid).attrs["resumed"] == 0
    own.write_text(OWN)
    assert swept(own, grid).attrs["resumed"] == 1  # from the cache, since there is no file


def test_a_foreign_or_newer_journal_is_left_alone(own, tmp_path):
    out, journal = tmp_path / "grid.nc", tmp_path / "grid.nc.partial"
    interrupted(own, {"k": [-1, -2]}, out=out)
    with closing(sqlite3.connect(journal)) as file:
        file.execute("PRAGMA user_version = 99")
    with pytest.raises(symdyn.ArgumentError, match="format version 99"):
        swept(own, {"k": [-1, -2]}, out=out)
    journal.write_text("notes of my own")
    with pytest.raises(symdyn.ArgumentError, match="move that file away"):
        swept(own, {"k": [-1, -2]}, out=out)
    assert journal.read_text() == "notes of my own"


def test_a_dask_cluster_gets_the_model_and_not_its_path(command, own, tmp_path):
    distributed = pytest.importorskip("distributed")
    grid, declaration = {"k": np.linspace(-2, 2, 21)}, read_model(own)
    local = swept(own, grid)
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path),
    ) as cluster:
        address = cluster.scheduler_address
        arguments = "--grid", "k=-2:2:21", "--times", "0,1", "--scheduler", address, "--json"
        assert command("sweep", own, *arguments).json["status"] == local["status"].values.tolist()
        own.unlink()
        with distributed.Client(cluster) as client, pytest.warns(symdyn.SymdynWarning):
            remote = run_sweep(declaration, {}, grid, [0, 1], scheduler=client)
            assert all(client.run(lambda: "symdyn.sweep.point" in sys.modules).values())
    xr.testing.assert_identical(remote, local)


def test_a_cluster_with_no_workers_or_no_scheduler_is_named(own, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    for name in ("QUIET_SECONDS", "WORKER_SECONDS"):
        monkeypatch.setattr(f"symdyn.sweep.cluster.{name}", 0)
    arguments = read_model(own), {}, {"k": [1, 2]}, [0, 1]
    with distributed.LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path),
    ) as cluster:
        client = distributed.Client(cluster)
        waiting = pytest.warns(symdyn.SymdynWarning, match="no workers; waiting")
        with waiting, pytest.raises(symdyn.RunError, match="dask worker"):
            run_sweep(*arguments, scheduler=client)
        client.close()
    with pytest.raises(symdyn.ArgumentError, match="closed"):
        run_sweep(*arguments, scheduler=client)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--grid", "kk=1,2"], "unknown parameter 'kk'"),
        (["--grid", "k"], "NAME=VALUE"),
        (["--grid", "k=1,1.0"], "more than once"),
        (["--grid", "k=1,nan"], "not a finite number"),
        (["--grid", "k=1", "--grid", "k=2"], "twice"),
        (["--grid", "k=0:1:2000", "--grid", "x0=0:1:2000"], "the limit is"),
        (["--grid", "k=1", "--out", "grid.txt"], "must end in"),
        (["--grid", "k=1", "--simulate"], "plain system"),
        (["--grid", "k=1", "--runs", 3], "add simulate"),
    ],
)
def test_refusals(command, own, arguments, cause):
    outcome = command("sweep", own, *arguments)
    assert outcome.status == 2 and cause in outcome.err
