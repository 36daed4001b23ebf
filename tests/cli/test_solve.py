import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import symdyn

MIXTURE = ("solve", "teacher_mixture")


def test_json_has_time_first_and_rates_on_request(command):
    result = command(
        "solve", "committee", "--times", "0,1", "--set", "K=3", "--rates", "--json"
    ).json
    errors = result.pop("error_estimate")
    assert list(errors) == list(result)[1:] and errors["Q"]["relative"] < 1e-8
    assert list(result) == ["t", "Q", "R", "a", "loss", "generalisation_error", "Q'", "R'", "a'"]
    assert np.shape(result["R'"]) == (2, 3, 2)


@pytest.mark.parametrize(
    ("text", "times"),
    [("0, 1,5", [0, 1, 5]), ("0:4:3", [0, 2, 4]), ("log:0.1:10:3", [0.1, 1, 10]), ("7", [7])],
)
def test_times(command, text, times):
    assert command(*MIXTURE, "--times", text, "--json").json["t"] == pytest.approx(times)


def test_table_csv_netcdf_and_plot_hold_the_same(command, tmp_path):
    expected = symdyn.load("teacher_mixture", eta=0.25).solve([0, 5])
    arguments = (*MIXTURE, "--times", "0,5", "--set", "eta=1/4")
    header, _, last = (line.split() for line in command(*arguments).out.splitlines())
    assert float(last[header.index("Q")]) == pytest.approx(expected.Q[1].item(), rel=1e-5)
    command(*arguments, "--out", tmp_path / "a.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv")["error"], expected.error, rtol=1e-14)
    command(*arguments, "--out", tmp_path / "a.nc", "--plot", tmp_path / "a.png")
    stored = symdyn.open_result(tmp_path / "a.nc")
    assert stored.identical(expected)
    assert json.loads(stored.attrs["parameters"])["eta"] == 0.25
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("solve", "teacher_mixtur"), "did you mean 'teacher_mixture'"),
        (("solve", "."), "cannot read"),
        ((*MIXTURE, "--set", "eta"), "NAME=VALUE"),
        ((*MIXTURE, "--set", "eta=9**9**9"), "exponent"),
        ((*MIXTURE, "--set", "delta_plus=-1"), "negative"),
        ((*MIXTURE, "--times", "-1"), "negative"),
        ((*MIXTURE, "--times", "nan"), "finite"),
        ((*MIXTURE, "--times", "0:1:1e99"), "cannot be read"),
        ((*MIXTURE, "--times", "log:0:1"), "positive"),
        ((*MIXTURE, "--method", "odee"), "did you mean 'ode'"),
        ((*MIXTURE, "--out", "a.xls"), ".csv or .nc"),
        ((*MIXTURE, "--plot", "a.bmp"), ".png"),
        ((*MIXTURE, "--nonsense"), "No such option"),
        (("solve", "committee", "--method", "closed-form"), "not linear"),
    ],
)
def test_bad_input_exits_with_2(command, arguments, message):
    status, out, err = command(*arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_divergence_exits_with_1_and_gives_the_time(command):
    status, out, err = command(*MIXTURE, "--set", "eta=10", "--times", "1000", "--json")
    assert (status, out) == (1, "")
    assert "diverges at t = 15." in err


def test_growth_that_is_still_finite_is_a_warning(command):
    outcome = command(*MIXTURE, "--set", "eta=10", "--times", "1", "--json")
    assert outcome.json["Q"][0] > 1e5
    assert outcome.err.startswith("warning: the solution is diverging")


def test_mistakes_with_a_result_get_advice():
    result = symdyn.load("teacher_mixture").solve([0, 5])
    for mistake, advice in (
        (lambda: result.plot("a.png"), "path="),
        (lambda: result.sel(t=5).plot(), "no curve"),
        (lambda: symdyn.open_result("a.csv"), "read_csv"),
    ):
        with pytest.raises(symdyn.ArgumentError, match=advice):
            mistake()


def test_help_cuts_no_summary_short(command):
    assert "..." not in command("--help").out.partition("Commands:")[2]


def test_models(command):
    assert "teacher_mixture" in command("models", "--json").json["models"]
    assert "Michaelis" in command("models").out


def test_a_warm_solve_derives_nothing(tmp_path):
    (tmp_path / "m.toml").write_text('[equations]\nx = "-x^3"\n[initial]\nx = 1\n')
    solve = "import symdyn; print(symdyn.load('m.toml').solve(4).x.item())"
    forbid = "import symdyn.solve.formulation as f; f.derive_equations = None; "
    for program in (solve, forbid + solve):
        done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
        assert float(done.stdout) == pytest.approx(1 / 3), done.stderr
