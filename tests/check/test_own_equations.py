import json

import pytest
import sympy as sp
from hand_derived import C40, COMMITTEE, FIVE_PERCENT, MIXTURE, NO_SQUARE, slipped
from hypothesis import given
from hypothesis import strategies as st
from theory.structured_cases import two_blocks

import symdyn

eta, rho, K, b_m, R_plus, R_minus = sp.symbols("eta rho K b_m R_plus R_minus")


def compared(name, equations, **parameters):
    return symdyn.load(name, **parameters).check(equations=equations)


def write(path, tables):
    lines = []
    for title, table in tables.items():
        lines += [f"[{title}]", *(f"{json.dumps(k)} = {json.dumps(v)}" for k, v in table.items())]
    path.write_text("\n".join(lines))
    return path


def test_correct_equations_in_another_form_pass(command, tmp_path):
    file = write(tmp_path / "mine.toml", MIXTURE)
    result = command("check", "teacher_mixture", "--equations", file, "--json").json
    assert result["agrees"] and set(result["equations"]) == {*MIXTURE["equations"], "loss_plus"}


@pytest.mark.parametrize(
    ("slip", "term"),
    [(C40, 2 * eta * (1 - rho) * b_m * (R_plus - R_minus)), (FIVE_PERCENT, -eta * K * R_plus / 20)],
)
def test_a_slip_is_named_in_the_users_own_terms(slip, term):
    verdict = compared("teacher_mixture", slipped(MIXTURE, *slip))
    assert not verdict and list(verdict.differences) == [slip[0]]
    assert sp.expand(verdict.differences[slip[0]] - term) == 0


def test_the_command_fails_on_a_dropped_term(command, tmp_path):
    file = write(tmp_path / "mine.toml", slipped(MIXTURE, *NO_SQUARE))
    outcome = command("check", "teacher_mixture", "--equations", file)
    assert outcome.status == 1
    assert "Q differs: yours minus the derived one is -eta**2*(" in outcome.out


def test_a_slip_that_vanishes_at_the_defaults_is_found():
    verdict = compared("teacher_mixture", slipped(MIXTURE, "M", "(K + v)*M", "(K - v)*M"))
    assert verdict.differences == {"M": 2 * eta * sp.Symbol("v") * sp.Symbol("M")}


def test_what_is_never_mentioned_is_held_as_set():
    drive = "rho*beta_plus + (1 - rho)*beta_minus*teacher_overlap"
    special = {"R_plus'": f"eta*({drive} - (rho*delta_plus + (1 - rho)*delta_minus)*R_plus)"}
    verdict = compared("teacher_mixture", special)
    assert verdict.agrees and "weight_decay" in str(verdict)
    assert not compared("teacher_mixture", special, weight_decay=0.1)


def test_equations_with_indices():
    assert compared("committee", COMMITTEE, K=3).agrees
    verdict = compared("committee", slipped(COMMITTEE, "R[i,n]", " - R[i,n]*Q[i,k]", ""), K=3)
    assert verdict.differences["R"].has(sp.Sum)


def test_a_plain_system_and_sympy_input():
    s, c, kappa, lam, eps = sp.symbols("s c kappa lam eps")
    verdict = compared("enzyme", {s: -s * (1 - c) + kappa * c, c: s / eps - c * (s + kappa) / eps})
    assert verdict.differences == {"s": lam * c}


def test_a_formula_that_is_not_finite_differs():
    assert not compared("enzyme", {"s": "sqrt(-s)"})


@pytest.mark.parametrize(
    ("model", "equations", "cause"),
    [
        ("teacher_mixture", {"R_pluss": "0"}, "did you mean 'R_plus'"),
        ("teacher_mixture", {"Q": "etaa*Q"}, "did you mean 'eta'"),
        ("teacher_mixture", {"Q": "__import__('os')"}, "not a formula"),
        ("teacher_mixture", {}, "missing or empty"),
        ("teacher_mixture", {"Q": "0", "Q'": "1"}, "twice"),
        ("teacher_mixture", {"equation": {"Q": "0"}}, "did you mean 'equations'"),
        ("teacher_mixture", {"equations": {"Q": "0"}, "definitions": {"eta": 1}}, "already used"),
        ("teacher_mixture", "nowhere.toml", "cannot read"),
        ("committee", {"R": "0"}, r"R\[i,j\]"),
        ("committee", {"a[i]": "T"}, "T must be one number"),
    ],
)
def test_bad_equations_are_refused(model, equations, cause):
    with pytest.raises(symdyn.ModelError, match=cause):
        compared(model, equations)


def plain(rate, start=1e-6):
    return symdyn.Model(parameters={"a": 1}, equations={"x": rate}, initial={"x": start})


BISTABLE = plain("a*x - x^3")


@pytest.mark.parametrize(
    ("claim", "term"),
    [("a*x", "x**3"), ("a*x + 5*x^3", "6*x**3"), ("a*x - x^3 + 1e-40*x^2", "x**2/10**40")],
)
def test_a_term_that_is_tiny_at_the_start(claim, term):
    assert BISTABLE.check(equations={"x": claim}).differences == {"x": sp.sympify(term)}


def test_equal_formulas_are_proved_equal():
    verdict = BISTABLE.check(equations={"x": "x*(a - x^4)/(1 + x^2) + (a - 1)*x^3/(1 + x^2)"})
    assert verdict.equations[0].evidence == "by algebra"


def test_a_switch_that_is_left_out():
    verdict = plain("(1 if t < 2e4 else 2) - x").check(equations={"x": "1 - x"})
    assert not verdict and "on the solution, at t = " in str(verdict)


@pytest.mark.parametrize(
    ("rate", "claim"),
    [
        ("sigmoid(x) - x", "(1 + tanh(x/2))/2 - x"),
        ("3*x + 3*x^2 + x^3", "exp(3*log(1 + x)) - 1"),
        ("-x/sqrt(2*pi) + 1/3", "-0.3989422804*x + 0.3333333333"),
        ("step(x) - x", "(1 if x >= 0 else 0) - x"),
        ("relu(1 - x)*sin(t)^2", "max(1 - x, 0)*(1 - cos(2*t))/2"),
        ("softplus(a*x) - a*x", "log(1 + exp(-a*x))"),
    ],
)
def test_other_spellings_raise_no_alarm(rate, claim):
    assert plain(rate, 0).check(equations={"x": claim}).agrees


ERRORS = [
    "1 if {v} > {at} else 0",
    "1 if {v} < 1/{at} else 0",
    "1 if {at} < {v} < {at}*(1 + {width}) else 0",
    "exp(-(({v} - {at})/({at}*{width}))^2)",
    "relu({v}/{at} - 1)^2",
    "1 if {v}^2 - 2*{v}*{at} + {at}^2*(1 - {width}) < 0 else 0",
    "({v}/{at})^3",
]


@given(
    st.sampled_from(ERRORS),
    st.sampled_from([("x", "t"), ("x", "x"), ("x", "(-x)"), ("R", "t"), ("R", "Q")]),
    st.integers(0, 140),
    st.integers(1, 5),
    st.integers(0, 2**32),
)
def test_a_planted_error_is_found_wherever_it_is(error, names, tenths, narrowness, seed):
    name, variable = names
    at = f"{10 ** (tenths / (20 if variable == 'Q' else 10)):.3g}"
    planted = error.format(v=variable, at=at, width=f"1e-{narrowness}")
    model, right = BISTABLE, "a*x - x^3*(sin(x)^2 + cos(x)^2)"
    if name == "R":
        model, right = symdyn.load("phase_retrieval"), "3*eta*R*(1 - exp(log(Q)))"
    assert model.check(equations={name: right}, seed=seed).agrees
    assert not model.check(equations={name: f"({right})*(1 + ({planted})/100)"}, seed=seed)


def test_an_error_that_shows_only_near_perfect_learning():
    near = "1 if R^2 > 0.9999*Q else 0"
    assert not compared("phase_retrieval", {"R": f"3*eta*R*(1 - Q) + ({near})"})


def test_an_error_in_one_region_of_a_network():
    slip = ("R[i,n]", "2*eta / ", "2*eta*(2 if Q[i,i] > 1e3 else 1) / ")
    verdict = compared("committee", slipped(COMMITTEE, *slip))
    assert not verdict and "next to a break" in str(verdict)


@pytest.mark.parametrize(
    "slip", ["1 if 7 < x < 7.1 and 3 < z < 3.1 else 0", "exp(-1000*((x - 7)^2 + (z - 3)^2))"]
)
def test_a_slip_in_a_small_patch_of_the_plane_is_found(slip):
    model = symdyn.Model(equations={"x": "1/(1 + z^2) - x", "z": "x - z"}, initial={"x": 1, "z": 1})
    assert not model.check(equations={"equations": {"z": f"x - z + ({slip})"}})


def test_equations_block_by_block():
    mine = {"R_loud": "2.5*eta*(0.25 - R_loud)", "R_quiet": "0.5*eta*(0.75 - R_quiet)"}
    assert two_blocks().check(equations=mine)
    verdict = two_blocks().check(equations=mine | {"R_quiet": "0.5*eta*(1 - R_quiet)"})
    assert not verdict.agrees and "R_block" in verdict.differences
    with pytest.raises(symdyn.ModelError, match="R_quiet: it is missing"):
        two_blocks().check(equations={"R_loud": mine["R_loud"]})
