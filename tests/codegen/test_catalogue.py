"""Every function and exponent, and the spellings that lose digits, in every back end.

The reference is the same text, run by Python in mpmath's numbers with nothing rewritten.
"""

import re
from functools import cache

import mpmath
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import symdyn
from symdyn.model import evaluate
from symdyn.model.formula import Scope, parse_formula
from symdyn.model.functions import CALLABLE
from symdyn.simulator.simulate import sample_runs
from symdyn.solve.precise import make_precise_dynamics

mp = mpmath.MPContext()
mp.dps = 700
NAMES = {name: getattr(mp, name, None) for name in CALLABLE} | {
    "Phi": mp.ncdf,
    "erf": lambda x: mp.fadd(mp.erfc(-x), -1, exact=True),  # with all the digits of its tail
    "abs": abs,
    "max": max,
    "min": min,
    "pi": mp.pi,
    "relu": lambda x: max(x, 0),
    "step": lambda x: (1 + mp.sign(x)) / 2,
    "softplus": lambda x: mp.log(1 + mp.exp(x)),
    "gelu": lambda x: x * mp.ncdf(x),
    "He": lambda k, x: mp.hermite(k, x / mp.sqrt(2)) / mp.sqrt(2) ** k,
}
CALLS = {"max": "max(z, 0.5)", "min": "min(z, 0.5)", "He": "He(5, z)", "acosh": "acosh(1 + z)"}
EXPONENTS = (2, 3, 15, 33, 64, -1, -2, -15, -64, "1/2", "-1/2", "3/2", "1/3", 0.7, "pi", "z")
CATALOGUE = (
    *(CALLS.get(name, f"{name}(z)") for name in sorted({*CALLABLE, "He"})),
    *(f"tanh(z)^({exponent})" for exponent in EXPONENTS),
    "2^z",
    "z if z != 0.25 else 2*z",
    "z if z == 0.25 or 0.5 < z <= 0.7 else 2*z",
)
DELICATE = (
    "log(1 + exp(z))",
    "log(1 + exp(-3*z))",
    "1/(1 + exp(-z))",
    "exp(z)/(1 + exp(z))",
    "1 - 1/(1 + exp(-z))",
    "(exp(z) - exp(-z))/(exp(z) + exp(-z))",
    "z/(exp(z) - 1)",
    "0.1*z/(1 - exp(-z/10))",
    "1 + erf(z)",
    "log((1 + erf(z/sqrt(2)))/2)",
    "exp(-z^2/2)/(1 + erf(z/sqrt(2)))",
    "exp(-z^2/2)/Phi(-z)",
    "log(cosh(z))",
    "1 - tanh(z)^2",
    "1/tanh(z) - 1/z",
    "sin(z)/z",
    "(1 - cos(z))/z^2",
    "sqrt(1 + z^2) - z",
    "z^60/(2^60 + z^60)",
    "-(z/100)^63",
    "(1e4*z)^64/(1 + (1e4*z)^64)",
    "log(exp(z) + exp(2*z))",
)


def find_truth(text, z, order=0):
    code = re.sub(r"(?<![\w.])([\d.]+(?:e\d+)?)(?!\w)", r"mpf('\1')", text).replace("^", "**")

    def function(x):
        return eval(code, NAMES | {"mpf": mp.mpf, "z": x})

    z, step = mp.mpf(z) or mp.mpf("1e-100"), mp.mpf("1e-150")
    return float((function(z + step) - function(z - step)) / (2 * step) if order else function(z))


def name_formulas(texts, variable="z"):
    return {f"f{k}": re.sub(r"\bz\b", variable, text) for k, text in enumerate(texts)}


@cache
def declare_system(texts):
    formulas = name_formulas(texts)
    initial = {"z": "z0", **dict.fromkeys(formulas, 0)}
    return symdyn.Model(parameters={"z0": 0.3}, equations={"z": 0, **formulas}, initial=initial)


@cache
def declare_problem(texts):
    """Each formula is an observable, and the loss of a scalar of its own that starts at 0."""
    losses = [re.sub(r"\bz\b", f"(z0 + b{k})", text) for k, text in enumerate(texts)]
    return symdyn.Model(
        parameters={"z0": 0.3},
        vectors={"trained": ["w"]},
        scalars={f"b{k}": {"start": 0} for k in range(len(texts))},
        clusters={"all": {"label": 0}},
        student={"output": "w", "loss": f"w^2 + {' + '.join(f'({x})' for x in losses)}"},
        training={"learning_rate": 1},
        observables={f"f{k}": loss for k, loss in enumerate(losses)},
    )


def run_evaluator(texts, z):
    formulas = (parse_formula(text, Scope(frozenset("z")), "f") for text in texts)
    return [evaluate.evaluate(formula, {"z": z}, "f") for formula in formulas], None


def run_system(texts, z):
    dynamics = declare_system(texts).set(z0=z)._pipeline.dynamics
    return dynamics.rhs(0, dynamics.start())[1:], dynamics.jacobian(0, dynamics.start())[1:, 0]


def run_precisely(texts, z):
    dynamics = make_precise_dynamics(declare_system(texts).set(z0=z)._pipeline.dynamics)
    return dynamics.rhs(0, dynamics.start())[1:], None


def run_theory(texts, z):
    dynamics = declare_problem(texts).set(z0=z)._pipeline.dynamics
    values = dict(
        zip(dynamics.observable_names, dynamics.observables(0, dynamics.start()), strict=True)
    )
    rates = dynamics.split_state(dynamics.rhs(0, dynamics.start()))
    return [values[name] for name in name_formulas(texts)], [
        -rates[f"b{k}"] for k in range(len(texts))
    ]


def run_simulator(texts, z):
    model, count = declare_problem(texts), len(texts)
    start = model.simulate(0, dim=8, runs=1, z0=z)
    moved = model.set(z0=z)
    steps = sample_runs(moved._instance, [1 / 8], dim=8, runs=1, seed=0, observables=False).values
    return [start[f"f{k}"].item() for k in range(count)], [
        -8 * steps[f"b{k}"].item() for k in range(count)
    ]


BACK_ENDS = [run_evaluator, run_system, run_precisely, run_theory, run_simulator]


def list_wrong(run, texts, z):
    """The formulas whose value or slope lacks eleven digits, or nine."""
    wrong = []
    for order, found in enumerate(run(texts, z)):
        for text, number in zip(texts, () if found is None else found, strict=False):
            truth = find_truth(text, z, order)
            # A slope that passes through zero is judged against the function.
            rounding = 1e-14 * abs(find_truth(text, z)) / (1 + abs(z)) if order else 0
            if not abs(number - truth) <= 1e-11 * 100**order * abs(truth) + rounding + 1e-90:
                wrong.append((text, order, float(number), truth))
    return wrong


@pytest.mark.parametrize("run", BACK_ENDS)
def test_every_function_and_exponent(run):
    for z in (0.3, 0.6, 0.9):
        assert list_wrong(run, CATALOGUE, z) == []


def test_the_catalogue_is_typeset():
    document = declare_system(CATALOGUE).derive().latex()
    assert all(name in document for name in (r"\Phi", "erfc", r"\ne ", "arsinh"))


@pytest.mark.parametrize("run", BACK_ENDS)
@settings(max_examples=settings().max_examples // 2)
@given(st.sampled_from([-1, 1]), st.one_of(st.floats(-20, 2.6), st.floats(-1, 2.6)))
@example(sign=-1, decade=-5.0)  # where z^64 alone is subnormal
def test_formulas_as_people_write_them(run, sign, decade):
    assert list_wrong(run, DELICATE, sign * 10**decade) == []


@pytest.mark.parametrize("run", [run_evaluator, run_system, run_theory, run_simulator])
def test_a_removable_singularity_has_its_limit(run):
    assert list_wrong(run, DELICATE, 0.0) == []


def test_without_the_rewriting_they_fail(monkeypatch):
    monkeypatch.setattr(evaluate, "stabilize", lambda expr: expr)
    failing = {
        row[0]
        for z in (-400, -30, -10, 1e-12, 30, 400)
        for row in list_wrong(run_evaluator, DELICATE, z)
    }
    assert {"log(1 + exp(z))", "z/(exp(z) - 1)", "1 + erf(z)", DELICATE[-2]} <= failing
