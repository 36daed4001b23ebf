"""Documents compile under pdflatex with no overfull box, whatever the model."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sympy as sp
from closed_form.mixture_models import three_clusters
from theory.symmetric_cases import make_case

import symdyn

GENERATED = sorted((Path(__file__).parents[2] / "generated").glob("*.tex"))
needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")

TEXT = (
    r"50% #1 $x^2_{ij}$ & \input{nothing} ~ <a|b> [c] " + '"q" `r` Zoë Łódź Δη≤∞ 中文 🙂 \x07\n\n'
)
LONG = str(sp.expand(sum(sp.symbols("x y alpha beta"), 1) ** 4))
WIDE = "W" * 70


def plain(equations, parameters=("alpha", "beta"), **tables):
    initial = dict.fromkeys(equations, 1)
    values = dict.fromkeys(parameters, 1.5)
    return {
        "name": "plain",
        "parameters": values,
        "equations": equations,
        "initial": initial,
    } | tables


def nested(pattern, depth):
    formula = "x + alpha"
    for _ in range(depth):
        formula = pattern.format(formula)
    return formula


AWKWARD = {
    "long sums": plain(
        {
            "x": f"({LONG}) / (2 + {LONG}) + sqrt({LONG})",
            "y": f"alpha * ({LONG}) * exp({LONG}) + 2**({LONG}) + ({LONG})**(2/3) - abs({LONG})",
        },
        observables={
            "product": "*".join(f"(x + {n})" for n in range(1, 60)),
            "branches": f"(({LONG}) if ({LONG}) > x else (x if y > 1 else {LONG}))",
            "largest": f"max({LONG}, y)",
            "fractions": nested("1 / (y + {})", 12),
            "roots": nested("sqrt(y + {})", 12),
            "towers": nested("exp({})", 6) + " + " + nested("y**({})", 8),
            "numbers": "1e300*x + 1e-300*y + 3**60/7**60 + 0.1234567890123456789*alpha",
        },
    ),
    "names": plain(
        {WIDE: f"-{WIDE}1*{WIDE} + größe", "x_1_2": f"{WIDE}**2 - 速度*x_1_2", "s": "E*e*p - s"},
        (f"{WIDE}1", "größe", "速度", "E", "e", "p", "Q_star_star_1_2"),
        name="50% of $x_1$ & Zoë",
        description=TEXT + "https://example.org/" + "W" * 300 + " word" * 100,
        observables={"_": "s", "a" + "_plus" * 15: "Q_star_star_1_2**2", "m" * 80: "s/E"},
    ),
    "feedback": plain(
        {"x": "y", "y": "-alpha*x - beta*y + cos(t)", "a": "b", "b": "c", "c": "-a - 9*b - 6*c"}
    ),
    "oscillator": plain({"x": "y", "y": "1 - alpha*x - beta*y"}),
    "three clusters": three_clusters(),
    "schedules": {
        "name": "schedules",
        "parameters": {"eta": 1.0, "d": 0.1, "x": 0.5, "K": 2},
        "vectors": {"trained": ["w[K]"], "fixed": ["u", "größe"]},
        "overlaps": {"w.w": 1},
        "clusters": {
            "50% & more_#": {"weight": "x", "mean": "größe + d*u", "label": "sign(u)"},
            "中文": {"weight": "1 - x", "variance": 2, "label": "u + xi"},
        },
        "student": {"output": "sum(erf(w[i]) for i in range(K))", "loss": "(y - yhat)**2"},
        "training": {"learning_rate": "eta if t < 5 else eta/(1 + t)", "weight_decay": "d*eta"},
    },
}


def complaints(text, folder):
    (folder / "main.tex").write_text(text, encoding="ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "-draftmode", "main.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, timeout=120)
    log = (folder / "main.log").read_text(errors="replace")
    found = re.findall(r"^(?:!|Overfull|Missing character).*", log, re.M)
    return found or ["failed"] * bool(run.returncode)


@needs_tex
@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.stem)
def test_generated_documents(path, tmp_path):
    assert complaints(path.read_text(), tmp_path) == []


@needs_tex
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_models(name, tmp_path):
    assert complaints(symdyn.Model(**AWKWARD[name]).derive().latex(), tmp_path) == []


@needs_tex
@pytest.mark.parametrize("name", ["one unit", "unequal widths", "clusters", "blocks", "jumps"])
def test_exchangeable_units(name, tmp_path):
    text = make_case(name).derive().latex()
    assert "The symmetric ansatz" in text and complaints(text, tmp_path) == []


@needs_tex
def test_single_equations_fit_a_plain_article_and_an_unbroken_line_does_not(tmp_path):
    frame = r"\documentclass{article}\usepackage{amsmath}\allowdisplaybreaks"
    frame += r"\begin{document}%s\end{document}"
    system = symdyn.load("teacher_mixture").derive()
    assert complaints(frame % system.latex("Q", "Q(t)", "Q(s)", "error"), tmp_path) == []
    (complaint,) = complaints(frame % rf"\[{sp.latex(system.rates['Q'])}\]", tmp_path)
    assert complaint.startswith("Overfull")


def test_documents_and_code_do_not_depend_on_the_hash_seed():
    script = (
        "import symdyn, test_latex_documents as cases\n"
        "for name in ('three clusters', 'feedback', 'names'):\n"
        "    system = symdyn.Model(**cases.AWKWARD[name]).derive()\n"
        "    print(ascii([system.latex(), system.code(), system.closed_form().exponentials]))"
    )
    path = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script],
            env=os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": path},
        )
        for seed in "12"
    )
    assert first == second
