"""Any formula and any file gives the right result, or an error of symdyn's own."""

import ast
import math
import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import symdyn
from symdyn.codegen.printer import CodePrinter, Names
from symdyn.codegen.runtime import scalars
from symdyn.model.build import declare
from symdyn.model.evaluate import evaluate
from symdyn.model.formula import Scope, parse_formula
from symdyn.model.reader import list_builtin_models
from symdyn.simulator.code.routines import write_source

SMOOTH = {name: getattr(math, name) for name in ("atan", "cos", "erf", "exp", "log", "sqrt")}
IN_PYTHON = SMOOTH | {
    "abs": math.fabs,
    "relu": lambda x: max(x, 0.0),
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "softplus": lambda x: math.log1p(math.exp(x)),
}
EXTREMES = ("0", "64", "1e20", "1e300", "1e-300", "0.123456789", "(1/97)")


def formulas(*leaves, size=8):
    def grown(part):
        return st.one_of(
            st.builds("({} {} {})".format, part, st.sampled_from("+-*/"), part),
            st.builds("{}({})".format, st.sampled_from(sorted(IN_PYTHON)), part),
            st.builds("({})**{}".format, part, st.sampled_from(["2", "-1", "0.5", *leaves])),
            st.builds("max({}, {})".format, part, part),
            st.builds("({} if a > 0.4 else {})".format, part, part),
        )

    return st.recursive(st.sampled_from(leaves), grown, max_leaves=size)


def network(output, label="u", **tables):
    return {
        "parameters": {"a": 0.5, "b": 0.25, "K": 2},
        "vectors": {"trained": ["w", "v[K]"], "fixed": ["u"]},
        "clusters": {"all": {"label": label}},
        "student": {"output": output, "loss": "(y - yhat)^2"},
        "training": {"learning_rate": 1},
    } | tables


@settings(max_examples=8 * settings().max_examples)
@given(formulas("a", "b", "2.0", "0.7", "(-1.5)"))
@example("-a * sigmoid(2.0)**0.5")
@example("(12*a)**(1/97) * 12**(1/89) * exp(0.123456789 * log(12))")
def test_a_formula_means_what_it_does_in_python(text):
    point = {"a": 0.3, "b": 1.7}
    try:
        expected = eval(text, IN_PYTHON | point)
        nearby = eval(text, IN_PYTHON | {name: x * (1 + 1e-12) for name, x in point.items()})
        expr = parse_formula(text, Scope(frozenset(point)), "entry")
    except (ArithmeticError, TypeError, ValueError):
        return
    if isinstance(expected, float) and abs(expected) < 1e12 and abs(nearby - expected) < 1e-9:
        assert evaluate(expr, point, "entry") == pytest.approx(expected, abs=1e-7)
        code = CodePrinter(Names())(expr)
        assert eval(code, vars(scalars) | point) == pytest.approx(expected, abs=1e-7)


@given(formulas("x", "t", "a", "2", *EXTREMES), formulas("a", "2", *EXTREMES, size=2))
@example("erf(x / 0**a)", "1")
def test_any_equation_is_typeset_and_compiled_or_refused(rate, start):
    with suppress(symdyn.ModelError, symdyn.UnsupportedError):
        tables = {"parameters": {"a": 0.5}, "equations": {"x": rate}, "initial": {"x": start}}
        system = symdyn.Model(**tables).derive()
        assert ast.parse(system.code()) and system.latex().isascii()


@settings(max_examples=settings().max_examples // 2)
@given(formulas("w", "w", "a", "2", *EXTREMES, size=3), formulas("u", "xi", "a", "0", size=2))
@example("sum(sign(v[i]) for i in range(K))", "u")
@example("w * 12^(1/97)", "u")
@example("0**w", "u")
@example("(-2)**w", "u")
def test_any_network_is_typeset_and_compiled_or_refused(output, label):
    with suppress(symdyn.ModelError, symdyn.UnsupportedError):
        assert ast.parse(write_source(declare(network(output, label))))
        system = symdyn.Model(**network(output, label)).derive()
        assert ast.parse(system.code()) and system.latex().isascii()


JUNK = [
    *"[]().,=\"'\\-^#\n\0é",
    *("0", "-1", "nan", "true", "{}", "1979-05-27", "0x" + "f" * 4000, "\\u001b", "t", "y", "K"),
    *("w[K]", "eye(K)", "len(K)", "[1, [2]]", '["1,2"]', "sum(eye(2) for i in range(2))"),
]


@settings(max_examples=4 * settings().max_examples)
@given(st.sampled_from(["committee", "enzyme", "single_index", "teacher_mixture"]), st.data())
def test_any_damaged_file_is_read_or_refused(tmp_path_factory, name, data):
    pieces = re.findall(r'"[^"]*"|\w+|\W', list_builtin_models()[name].read_text())
    words = st.sampled_from(JUNK) | st.sampled_from(JUNK).map('"{}"'.format)
    places = st.sampled_from([k for k, piece in enumerate(pieces) if piece.strip()])
    pieces[data.draw(places)] = data.draw(words | st.sampled_from(pieces))
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_text("".join(pieces), encoding="utf-8")
    try:
        symdyn.load(path)
    except symdyn.ModelError as error:
        assert ": " in str(error) and str(error).isprintable()


def nested(pattern, times):
    return "w" if times == 0 else pattern.replace("@", nested(pattern, times - 1))


LOOPS = " ".join(f"for {index} in range(4096)" for index in "ijk")
WIDE = {"trained": ["w", "p[4096]", "q[4096]"], "fixed": ["u"]}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (network("w * exp(1e20*log(3))"), "student.output: an exponent"),
        (network("w * 3^(a*(1e12/a + 1))"), "student.output: the numbers in an exponent"),
        (network("w / (sin(1)^2 + cos(1)^2 - 1)"), "student.output: .*told from zero"),
        (network("w", "1e20", observables={"o": "3^y"}), "observables.o: an exponent"),
        (network(f"w * sign(sum(i*j*k {LOOPS}))"), "student.output: .*100,000 passes"),
        (network(f"sum(w*i*j*k {LOOPS})"), "student: .*1,000,000,000 passes"),
        (network("*".join(f"(w + {k})" for k in range(99))), "student.loss: differentiated"),
        (network(nested("max(@, u)*2", 9)), "student.loss: differentiated"),
        (network("w", vectors=WIDE), "vectors: the layers hold 8,194"),
        (network("w", functions={"g": ["1) + (2"]}), "functions.g: this is not a formula"),
        (network("w", parameters={"K": ["1, 2"]}), "parameters.K: this is not a formula"),
        (network("w", parameters={"K": ["1", 16**4000]}), "parameters.K: .*not a finite"),
        (network("w", observables={"\x1b[2J": "w"}), "printable"),
        (
            network(
                "w",
                functions={"g": "+".join("z" * 2000)},
                observables={f"o{k}": "g(a)" for k in range(99)},
            ),
            "50,000 terms and operations in all",
        ),
        (
            network(
                "w", parameters={"K": "sum(len(zeros(4096, 4096 + 0*i)*i) for i in range(99))"}
            ),
            "parameters.K: .*entries of arrays in all",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_take_too_long_or_be_misread_is_refused(tables, message):
    with pytest.raises(symdyn.SymdynError, match=message):
        symdyn.Model(**tables).derive()


def test_a_function_named_like_a_built_in_changes_only_its_own_calls():
    tables = {"equations": {"x": "g(x)"}, "initial": {"x": "2^0.5"}}
    system = symdyn.Model(functions={"sqrt": "5*z", "g": [0, 0, 1]}, **tables)
    np.testing.assert_allclose(system._instance.start()["x"], 2**0.5)
    assert evaluate(system.derive().rates["x"], {"x": 3.0}, "") == pytest.approx(8 / 2**0.5)
