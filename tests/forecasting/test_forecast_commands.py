"""`symdyn forecast` and `symdyn forecast-spectrum`, and what they write."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from forecast_cases import anisotropic, frame_of, quiet, stepped

from symdyn.core.dataset import open_stored

NAMES = ["$x_1$", "1.0", "=cmd", "NA", "None", r"a/b\input{c}%"]
DATA = anisotropic(20, names=NAMES)


@pytest.fixture
def forecast(command, tmp_path):
    frame_of(*DATA).to_csv(path := tmp_path / "data.csv", index=False)
    fixed = ("forecast", path, "--label", "label", "--group", "group")
    return lambda *more, lr=0.02: command(*fixed, "--lr", lr, *more)


def test_json_has_the_steps_and_each_loss(forecast):
    outcome = forecast("--steps", "0,1,2,50,1e9", "--json")
    assert outcome.err == ""
    assert outcome.json["steps"] == [0, 1, 2, 50, 10**9]
    losses = np.array([outcome.json[f"loss_{name}"] for name in NAMES]).T
    np.testing.assert_allclose(losses[:4], stepped(DATA, 0.02, 51)[[0, 1, 2, 50]], rtol=1e-8)
    shares = np.unique(DATA[2], return_counts=True)[1] / len(DATA[2])
    np.testing.assert_allclose(outcome.json["loss"], losses @ shares)


def test_flags_reach_the_python_function(forecast, tmp_path):
    flags = "--weight-decay 0.1 --intercept --standardise --shares =cmd=0.5 --ignore x1,x2"
    held_out = ("--held-out", tmp_path / "data.csv")
    printed = forecast("--steps", "log:1:1000:4", "--json", *flags.split(), *held_out, lr=0.005)
    x = np.delete(DATA[0], [1, 2], axis=1)
    options = {"weight_decay": 0.1, "intercept": True, "standardize": True, "shares": {"=cmd": 0.5}}
    expected = quiet(x, *DATA[1:], lr=0.005, steps=[1, 10, 100, 1000], **options)
    for name in ("loss_NA", "train_loss_NA"):
        np.testing.assert_allclose(printed.json[name], expected["loss_NA"], rtol=1e-8)


def test_exit_statuses_and_streams(forecast, tmp_path):
    diverged, warned = forecast(lr=100), forecast("--json", lr=0.4)
    assert (diverged.status, diverged.out) == (1, "")
    assert "diverges" in diverged.err and "--standardize" not in diverged.err
    assert "stability limit" in warned.err
    assert warned.json["critical_learning_rate"] > 0.4
    assert forecast("--steps", "1.5").status == forecast("--shares", "NA").status == 2
    before = (tmp_path / "data.csv").read_bytes()
    assert forecast("--out", tmp_path / "data.csv").status == 2
    assert (tmp_path / "data.csv").read_bytes() == before


def test_group_names_stay_text_in_what_is_written(forecast, tmp_path):
    plot, table, stored = (tmp_path / name for name in ("a.png", "a.csv", "a.nc"))
    outcome = forecast("--steps", "0,100", "--verify", "--runs", 5, "--plot", plot, "--out", table)
    assert "off the real runs by at most" in outcome.out
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert list(pd.read_csv(table))[:8] == ["steps", "loss", *(f"loss_{name}" for name in NAMES)]
    assert forecast("--out", stored).status == 0
    assert json.loads(open_stored(stored).attrs["groups"]) == NAMES
    legend = quiet(*DATA, lr=0.02).plot().legends[0]
    assert [text.get_text() for text in legend.texts][1:4] == [r"\$x_1\$", "1.0", "=cmd"]


def test_spectrum(command):
    common = ("--dim", 30, "--lr", 0.01, "--steps", "0,1000000", "--noise", 0.5, "--json")
    flat = command("forecast-spectrum", "power-law", "--exponent", 0, *common).json
    assert flat["loss"] == pytest.approx([1.25, 0.25 * (2 - 0.02) / (2 - 0.32)])
    assert flat["critical_learning_rate"] == pytest.approx(2 / 32)
    assert (
        command("forecast-spectrum", "marchenko-pastur", "--ratio", 2, *common).json["loss"][1]
        > 0.25
    )
    assert command("forecast-spectrum", "power-law", "--ratio", 2, *common).status == 2


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_documents_compile_and_fit_the_page(forecast, command, tmp_path):
    for name, flags in {"forecast": "", "batch": "--batch 4", "rows": "--loss logistic"}.items():
        target = ("--latex", tmp_path / f"{name}.tex", "--no-best-shares")
        assert forecast(*flags.split(), *target).status == 0
    spectrum = (
        "forecast-spectrum",
        "power-law",
        "--lr",
        0.01,
        "--latex",
        tmp_path / "spectrum.tex",
    )
    assert command(*spectrum).status == 0
    for name in ("forecast.tex", "batch.tex", "rows.tex", "spectrum.tex"):
        arguments = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", name]
        log = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert "Overfull" not in log.stdout
        assert r"\input" not in (tmp_path / name).read_text()


def test_a_classifier_on_a_table_as_it_comes(command, saved, tmp_path):
    frame = frame_of(*anisotropic(5)).assign(job=["cook", "clerk", "cook", "?"] * 150)
    path = saved(frame.to_csv(index=False, header=False, sep=" "))
    flags = "--no-header --drop-missing --encoding ascii --label 6 --group 7 --loss logistic"
    flags += " --batch 4 --metric false-positive --steps 0,100 --verify --runs 4"
    files = (
        "--plot",
        tmp_path / "a.png",
        "--latex",
        tmp_path / "a.tex",
        "--out",
        tmp_path / "a.nc",
    )
    found = command("forecast", path, *flags.split(), *files, "--json").json
    options = {"loss": "logistic", "batch": 4, "steps": [0, 100]}
    expected = quiet(frame[frame.job != "?"], "label", "group", **options)
    for name in ("error_a", "false_positive_b", "false_negative_a"):
        np.testing.assert_allclose(found[name], expected[name])
        assert name in found["verification"]
    assert (found["encoded"], found["dropped_rows"]) == ({"8": ["clerk", "cook"]}, [150])
    assert open_stored(tmp_path / "a.nc").attrs["lr"] == found["lr"]
    assert r"\Delta C_{ij}" in (tmp_path / "a.tex").read_text()


def test_group_may_repeat(forecast, saved):
    saved(frame_of(*anisotropic(5)).assign(sex=["f", "m"] * 300).to_csv(index=False))
    assert forecast("--group", "sex", "--json").json["groups"] == [
        "a & f",
        "a & m",
        "b & f",
        "b & m",
    ]


def test_shares_may_be_a_comma_list(forecast):
    listed = forecast("--json", "--shares", "NA=0.6,None=0.3")
    assert listed.json == forecast("--json", "--shares", "NA=0.6", "--shares", "None=0.3").json


def test_one_feature_on_a_larger_scale_gives_a_warning(forecast, tmp_path):
    x = np.random.default_rng(0).normal(size=DATA[0].shape)
    x[:, 0] *= 30
    frame_of(x, DATA[1], "all").to_csv(tmp_path / "data.csv", index=False)
    assert "a few features dominate" in forecast(lr=1e-5).err
    assert "--standardize" in forecast(lr=0.1).err
    assert "warning" not in forecast("--standardize", lr=1e-5).err
