import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from symdyn.codegen.printer import CodePrinter, Names
from symdyn.codegen.runtime import orthants, scalars
from symdyn.core.errors import ModelError
from symdyn.model import functions
from symdyn.model.evaluate import evaluate
from symdyn.model.formula import Scope, parse_formula
from symdyn.model.spelling import spell_formula

NAMES = ("x", "lambda", "beta", "gamma", "E", "I", "N", "Q", "S", "η", "in", "exp", "None")


def read(text, **functions):
    return parse_formula(text, Scope(frozenset(NAMES), functions=functions), "entry")


def value(text, x=0.5):
    return evaluate(read(text), {"x": x}, "entry")


@pytest.mark.parametrize("name", NAMES)
def test_any_name_is_a_plain_symbol(name):
    assert read(f"2*{name}^2 + exp({name})") == 2 * sp.Symbol(name) ** 2 + sp.exp(sp.Symbol(name))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -0.25),
        ("2^3^2", 512),
        ("1 − x × 2 · 3", -2),
        ("1/2/x - 1 - 1", -1),
        ("1e-3 + .5", 0.501),
        ("He(3, x)", 0.125 - 1.5),
        ("sum(k*x for k in range(4))", 3),
        ("sum(j*k for j in range(3) for k in range(3))", 9),
        ("1 if x >= 0.5 else 2", 1),
        ("1 if x > 0.5 else 2", 2),
        ("1 if 0 < x <= 0.5 else 2", 1),
        ("max(1e-20*x, -1)", 5e-21),
        ("12^0.123456789", 12**0.123456789),
        (" + ".join(["x"] * 900), 450),
    ],
)
def test_values(text, expected):
    assert value(text) == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os').system('true')", "not a formula"),
        ("x.real", "not a formula"),
        ("2 x", "not a formula"),
        ("", "not a formula"),
        ("x < 1", "not a formula"),
        ("x, x", "not a formula"),
        ("gama", "did you mean 'gamma'"),
        ("rleu(x)", "did you mean 'relu'"),
        ("x(1 + x)", r"x\*\(...\)"),
        ("max(x)", "takes 2"),
        ("nan", "not a finite number"),
        ("1/(x - x)", "division by zero"),
        ("sqrt(-1)*x", "not a finite real"),
        ("log(0)", "not a finite real"),
        ("[1, 2]", "only be a value"),
        ("9**9**9", "exponent is at most 64"),
        ("(x**64)**64", "exponent is at most 64"),
        ("2**(x + 10**60)", "exponent is at most 64"),
        ("(9**64)**64", "past the limit"),
        ("1e999999999", "past the limit"),
        ("exp(exp(exp(exp(9))))", "past the limit"),
        ("He(1000, x)", "degree"),
        ("sum(x for k in range(10**9))", "from 1 to 4096"),
        ("(" * 500 + "x" + ")" * 500, "nests at most"),
        ("-" * 5000 + "x", "nests at most"),
        ("x+" * 10_000 + "x", "characters"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals_name_the_entry_and_the_cause(text, cause):
    with pytest.raises(ModelError, match=f"^entry: .*{cause}"):
        read(text)


def test_functions_cannot_recurse_or_explode():
    with pytest.raises(ModelError, match="themselves"):
        read("f(x)", f="g(z)", g="f(z)")
    tower = {f"f{k}": f"f{k - 1}(f{k - 1}(f{k - 1}(z)))" for k in range(1, 7)}
    with pytest.raises(ModelError, match="at most"):
        read("f6(x)", f0="sin(z) + z*cos(z)", **tower)


TOKENS = [
    *[
        "x",
        "x",
        "x",
        "0",
        "1",
        "2",
        "64",
        "0.5",
        "1e300",
        "+",
        "-",
        "*",
        "/",
        "^",
        "(",
        ")",
        "(",
        ")",
        "[",
        "]",
        ",",
        "<",
        "if",
        "else",
        "for",
        "range",
        "k",
        "sum",
        "He",
    ]
]


@settings(max_examples=20 * settings().max_examples)
@given(
    st.lists(st.sampled_from(TOKENS + sorted(functions.CALLABLE)), max_size=14).map(" ".join)
    | st.text()
)
def test_any_text_is_read_or_refused(text):
    try:
        expr = read(text)
    except ModelError:
        return
    assert expr.free_symbols <= set(sp.symbols(NAMES)) | expr.atoms(sp.Indexed)


@pytest.mark.parametrize("name", functions.CALLABLE)
def test_every_function_has_one_meaning_everywhere(name):
    """In the evaluator, in printed code, in SymPy's arithmetic, spelt back, and differentiated."""
    text = f"{name}({'x, 0.3' if functions.CALLABLE[name][0] == 2 else 'x'})"
    expr, x = read(text), sp.Symbol("x")
    code = CodePrinter(Names())(expr)
    assert read(spell_formula(expr)) == expr
    domains = {"log": (0.1, 0.8), "sqrt": (0.1, 0.8), "acosh": (1.1, 3)}
    for point in domains.get(name, (-0.7, 0.1, 0.8)):
        expected = value(text, point)
        assert eval(code, {**vars(scalars), **vars(orthants), "x": point}) == pytest.approx(
            expected
        )
        assert float(expr.subs(x, point)) == pytest.approx(expected)
        slope = (value(text, point + 1e-6) - value(text, point - 1e-6)) / 2e-6
        assert evaluate(expr.diff(x), {"x": point}, "entry") == pytest.approx(slope, abs=1e-7)


def test_the_vectorisable_arcsine():
    points = np.r_[np.linspace(-1, 1, 2001), 1 - np.geomspace(1e-16, 0.1, 50), 1e-300]
    np.testing.assert_allclose([scalars.arcsine(x) for x in points], np.arcsin(points), rtol=1e-15)
    assert scalars.arcsine(1 + 1e-9) == np.pi / 2
