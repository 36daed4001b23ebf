"""Names, formulas and text, as LaTeX source."""

import re

import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy.parsing.sympy_parser import T, convert_xor, implicit_multiplication, parse_expr

import symdyn
from symdyn.gaussian.orthants import centred_orthant4, orthant2
from symdyn.latex import layout
from symdyn.latex.printer import LatexPrinter
from symdyn.model import functions
from symdyn.notation.names import choose_display_names
from symdyn.notation.text import escape_text

a, b, c, t, rho = sp.symbols("a b c t rho")
i, k = sp.symbols("i k", integer=True)
Q, K = sp.IndexedBase("Q"), sp.Symbol("K")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Delta_plus", r"\Delta_{+}"),
        ("m_star_minus", "m_{-}^{*}"),
        ("R0_plus", "R_{0,+}"),
        ("Q_1_2", "Q_{1,2}"),
        ("η", r"\eta"),
        ("lambda", r"\lambda"),
        ("eta_readout", r"\eta_{\mathrm{readout}}"),
        ("loss_plus", r"\mathrm{loss}_{+}"),
        ("test_error", r"\mathrm{test\_error}"),
        ("test_error__east", r"\mathrm{test\_error}_{\mathrm{east}}"),
        ("x_bar_inf", r"\bar{x}^{\infty}"),
        ("größe", r"\text{gr\"{o}\ss{}e}"),
    ],
)
def test_names(name, expected):
    assert LatexPrinter()(sp.Symbol(name)) == expected


def test_different_names_never_look_alike():
    names = ["Q1", "Q_1", "Q__1", "_Q1", "Q1_", "eta", "η", "k", "pi", "Q_i", "x_prime", "x", "x_"]
    names += ["w" * 30 + middle + "w" * 30 for middle in "abc"]
    printer, atoms = LatexPrinter(), [*map(sp.Symbol, names), k, sp.pi, Q[1], Q[i], sp.Dummy("x")]
    assert len({printer(atom) for atom in atoms}) == len(atoms)
    assert printer.special("x") not in {printer(atom) for atom in atoms}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (1 - rho, r"1 - \rho"),
        ((a + b) / c, r"\frac{a + b}{c}"),
        (sp.Mul(-1, a + b, evaluate=False), "-(a + b)"),
        (sp.sqrt(2) * sp.sqrt(a) / sp.sqrt(sp.pi), r"\sqrt{\frac{2 a}{\pi}}"),
        (a / sp.sqrt(2) / sp.sqrt(b), r"\frac{a}{\sqrt{2 b}}"),
        (sp.sqrt(2) * a / sp.sqrt(b + c), r"a \sqrt{\frac{2}{b + c}}"),
        (sp.Symbol("m_star") ** 2, "(m^{*})^{2}"),
        ((a**b) ** c, r"(a^{b})^{c}"),
        (3 * 2**t, r"3 \cdot 2^{t}"),
        (sp.exp(-a * t), r"\mathrm{e}^{-a t}"),
        (sp.Rational(617, 5000) * a + sp.Rational(3, 8), r"\frac{3}{8} + 0.1234 a"),
        (sp.Integer(10) ** 300, "10^{300}"),
        (functions.where(a - b, a, b), r"\max(a, b)"),
        (functions.absolute(a) * functions.step(b), r"|a| \Theta(b)"),
        (sp.Derivative(functions.step(a), a), r"\delta(a)"),
        (orthant2(a, b, rho), r"\Phi_{2}(a, b; \rho)"),
        (centred_orthant4(a, b, c, a, b, c), r"\Phi_{4}(0; a, b, c, a, b, c)"),
    ],
)
def test_formulas(formula, expected):
    assert LatexPrinter()(formula) == expected


FORMULAS = st.recursive(
    st.sampled_from([a, b, c, *map(sp.Rational, (1, 2, 3, "1/2", "3/8", "0.37"))]),
    lambda parts: st.builds(
        lambda combine, x, y: combine(x, y),
        st.sampled_from(
            [
                sp.Add,
                sp.Mul,
                lambda x, y: x - y,
                lambda x, y: x / (1 + y**2),
                lambda x, y: -x / sp.sqrt(2 + 2 * y**2),
                lambda x, y: x * sp.sqrt(2) * (1 + y**2) ** sp.Rational(-3, 2),
                lambda x, y: x * sp.exp(-(y**2)) * sp.sqrt(a),
                lambda x, y: sp.cos(x) ** 2 * y,
            ]
        ),
        parts,
        parts,
    ),
    max_leaves=10,
)


@settings(max_examples=150)
@given(FORMULAS)
def test_a_printed_formula_reads_back_as_the_same_number(formula):
    text = re.sub(r"\\[bB]igg?[lr]|\\,", " ", LatexPrinter()(formula))
    text = text.replace(r"\mathrm{e}", "E").replace(r"\cdot", "*").replace(r"{\times}", "*")
    while "{" in text:
        before = text
        text = re.sub(r"\\frac\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))", text)
        text = re.sub(r"(sqrt|\^)\{([^{}]*)\}", r"\1(\2)", text)
        assert text != before
    text = text.translate(str.maketrans("[]\\", "() "))
    read = parse_expr(text, transformations=(*T[:5], implicit_multiplication, convert_xor))
    point = {a: 0.7, b: 1.3, c: -0.4}
    assert float(read.subs(point)) == pytest.approx(float(formula.subs(point)), rel=1e-9, abs=1e-12)


def test_indices_count_from_one_and_keep_their_values():
    total = sp.Sum((k + 1) * Q[i, k] + k * Q[0, k], (k, 0, K - 1))
    assert LatexPrinter(from_one=True)(total) == (
        r"\sum_{k=1}^{K} \bigl[Q_{ik} k + Q_{1k} (k - 1)\bigr]"
    )


def test_letters_by_role_and_by_the_users_choice():
    declaration = symdyn.load("teacher_mixture")._instance.declaration
    assert (
        choose_display_names(declaration).items()
        >= {
            "delta_plus": "Delta_plus",
            "delta_minus": "Delta_minus",
            "weight_decay": "lambda",
            "teacher_overlap": "T",
        }.items()
    )
    source = dict(declaration.source)
    source["parameters"] = {**source["parameters"], "T": 1.0}
    text = symdyn.Model(**source | {"symbols": {"v": "nu_star"}}).derive().latex("R_plus", "M")
    assert r"\mathrm{teacher\_overlap}" in text and r"\nu^{*}" in text and r"\Delta_{+}" in text


def test_breaking_loses_nothing_and_wide_radicands_are_named():
    printer, total = LatexPrinter(), sp.expand((a + b + c + rho + 1) ** 4)
    whole = printer(a * total)
    lines = layout.break_lines(whole, 300)
    assert " ".join(lines) == whole and len(lines) > 5
    assert all(line[0] in "+-" for line in lines[1:])
    assert printer.with_parts(1 / sp.sqrt(total)) == [
        ("", r"\frac{1}{\sqrt{X_{1}}}"),
        ("X_{1}", printer(total)),
    ]


@given(st.text())
def test_escaped_text_is_ascii_with_balanced_braces(text):
    latex = escape_text(text)
    assert latex.isascii() and latex.count("{") == latex.count("}") and "$" not in latex


def test_text_stays_text():
    assert escape_text(r"50% \input{x} a--b") == (
        r"50\% \textbackslash{}input\textbraceleft{}x\textbraceright{} a-{}-b"
    )
    assert escape_text("Zoë 中") == r"Zo\"{e} {[}U+4E2D{]}"


def test_single_equations_bring_their_abbreviations(command):
    out = command("latex", "teacher_mixture", "M(t)", "critical_learning_rate").out
    assert out.startswith(r"\begin{align}") and "documentclass" not in out
    for left in (
        "M(t)",
        r"\eta_{\mathrm{crit}}",
        r"\gamma_{M}",
        r"\Delta_{\mathrm{mix}}",
        r"\beta_{+}",
    ):
        assert f"\n  {left} &= " in out
    assert "Q" not in out
    assert command("latex", "enzyme", "s'").out == command("latex", "enzyme", "s").out


def test_a_schedule_is_named_once():
    text = symdyn.load("forgetting").derive().latex("Q")
    assert text.count("f_{1}(t)") == 3 and text.count(r"\begin{cases}") == 2 and "& t < " in text


def test_the_command_sets_functions_and_writes_files(command, tmp_path):
    path = tmp_path / "relu.tex"
    assert command("latex", "committee", "--set", "g=relu(z)", "--out", path).status == 0
    text = path.read_text()
    assert r"\operatorname{ReLU}" in text and "erf" not in text and "is exact" in text
    assert r"\frac{\mathrm{d}Q_{ij}}{\mathrm{d}{t}}" in text and r"\sum_{k=1}^{K}" in text
    assert "computed by quadrature" in command("latex", "logistic").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("teacher_mixture", "los_plus"), "did you mean 'loss_plus'"),
        (("enzyme", "s(t)"), "no closed form"),
        (("enzyme", "--out", "enzyme.pdf"), "must end in .tex"),
        (("enzyme", "--set", "kapa=1"), "did you mean 'kappa'"),
    ],
)
def test_bad_arguments(command, arguments, message):
    outcome = command("latex", *arguments)
    assert outcome.status == 2 and message in outcome.err and not outcome.out
