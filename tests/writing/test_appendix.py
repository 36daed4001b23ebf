"""The appendix: what it holds, that it compiles, and that it overwrites nothing of the user's."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import symdyn
from symdyn.writing import appendix

QUICK = {"times": [1, 5], "dim": 400}
needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


def compile_folder(folder):
    """Returns the document's source, if pdflatex had no complaint."""
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "appendix.tex"]
    subprocess.run(command, cwd=folder, capture_output=True, timeout=120, check=True)
    log = (folder / "appendix.log").read_text(errors="replace")
    assert re.findall(r"^(?:!|Overfull|Missing character).*", log, re.M) == []
    return (folder / "appendix.tex").read_text(encoding="ascii")


@needs_tex
@pytest.mark.parametrize(
    ("name", "sections"),
    [
        ("teacher_mixture", ["From one step", "Closed form", "Comparison with SGD"]),
        ("oja", ["Equations of motion", "Fixed points", "The late-time law of"]),
        ("enzyme", ["Matched expansion", "Numerical solution"]),
    ],
)
def test_it_has_what_the_model_has_and_compiles(command, tmp_path, name, sections):
    outcome = command("appendix", name, "--out", tmp_path, "--times", "1,5", "--dim", 400, "--json")
    assert outcome.status == 0
    text = compile_folder(tmp_path)
    for section in [*sections, "Parameters", "Declaration"]:
        assert rf"\section{{{section}" in text
    assert ("The equations and SGD agree" in text) == (outcome.json["verdict"] is not None)


def test_two_laws_share_their_steps(tmp_path):
    text = (
        symdyn.load("perceptron")
        .appendix(tmp_path, laws=["loss", "error"], **QUICK)
        .files[0]
        .read_text()
    )
    assert (text.count("{The law}"), text.count("{Leading order}")) == (2, 1)
    assert r"This is for $\kappa = 0$ and $\lambda = 0$." in text


def test_a_law_without_closed_constants_is_given_in_numbers(tmp_path):
    model = symdyn.Model(equations={"x": "cos(x) - x"}, initial={"x": 0})
    law, written = model.asymptotics(late="x"), model.appendix(tmp_path)
    text = written.files[0].read_text()
    assert "x - 0.739085" in text and rf"\mathrm{{e}}^{{-{law.rate:.6g} t}}" in text
    assert "fixed points" in written.omitted


def test_its_declaration_gives_its_curves_with_what_was_set(tmp_path):
    symdyn.load("teacher_mixture", v=2, alpha_plus=0.2, eta="rho/4").appendix(tmp_path, **QUICK)
    stored = pd.read_csv(tmp_path / "theory.csv")
    again = symdyn.load(tmp_path / "declaration.toml").solve(stored["t"])
    np.testing.assert_allclose(again["loss_plus"], stored["loss_plus"], rtol=1e-9)


@needs_tex
def test_the_users_text_stays_text(tmp_path):
    nasty = r"50% \input{x} $ # & 中文 \section{y}"
    clusters = {nasty: {"weight": 0.5, "label": "u"}, "b": {"weight": 0.5, "label": "-u"}}
    model = symdyn.Model(
        name=nasty,
        description=nasty,
        vectors={"trained": ["w"], "fixed": ["u"]},
        clusters=clusters,
        student={"output": "w", "loss": "(y - yhat)^2"},
        training={"learning_rate": 0.1},
    )
    model.appendix(tmp_path, **QUICK)
    assert r"\input" not in compile_folder(tmp_path)


def test_a_disagreement_is_stated(command, tmp_path, monkeypatch):
    check = appendix.check_theory

    def check_a_wrong_theory(dynamics, *arguments, **options):
        wrong = check(dynamics, *arguments, equations={"Q": "1"}, **options)
        return replace(wrong, equations=(), notes=())

    monkeypatch.setattr(appendix, "check_theory", check_a_wrong_theory)
    outcome = command("appendix", "teacher_mixture", "--out", tmp_path, "--times", 5, "--dim", 400)
    assert outcome.status == 1
    assert r"\emph{do not agree}" in (tmp_path / "appendix.tex").read_text()


def test_a_law_that_does_not_exist_is_left_out_with_its_reason(tmp_path):
    model = symdyn.Model(equations={"x": "y", "y": "-x^3"}, initial={"x": 1, "y": 0})
    written = model.appendix(tmp_path, laws="x", times=[10])
    assert "left out, the late-time law of x: " in str(written)
    assert "late-time" not in written.files[0].read_text()


def test_only_an_earlier_appendix_is_replaced(tmp_path):
    model, mine = symdyn.load("enzyme"), tmp_path / "figure.pdf"
    mine.write_text("mine")
    with pytest.raises(symdyn.ArgumentError, match="symdyn did not write it"):
        model.appendix(tmp_path, laws=False)
    assert mine.read_text() == "mine"
    with pytest.raises(symdyn.ArgumentError, match="no result named 'nothing'"):
        model.appendix(tmp_path / "new", names=["nothing"])
    assert not (tmp_path / "new").exists()
    first = model.appendix(tmp_path / "new", laws=False)
    assert model.appendix(tmp_path / "new", laws=False).files == first.files
