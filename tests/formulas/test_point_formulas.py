"""Fixed points, eigenvalues and critical rates as formulas."""

import functools
import shutil

import pytest
import sympy as sp
from formulas.learning_rules import REFERENCE, declare_classifier, declare_system
from latex.test_latex_documents import complaints

import symdyn

eta, beta, K, noise, a, b = sp.symbols("eta beta K noise a b")


@functools.cache
def analyze(model, **parameters):
    return symdyn.load(model, **parameters).analyze(formulas=True)


def find_point(analysis, role):
    return next(point for point in analysis.formulas.points if point.role == role)


@pytest.mark.parametrize("model", ["oja", "phase_retrieval"])
def test_algebraic_points_solve_the_equations_and_have_the_jacobians_eigenvalues(model):
    analysis, system = analyze(model), symdyn.load(model).derive()
    values = {eta: sp.Rational(1, 7), beta: 3, noise: 0}
    rates = sp.Matrix([system.written_out(rate) for rate in system.rates.values()]).subs(values)
    assert len(analysis.formulas.points) == len(analysis.fixed_points)
    for point in analysis.formulas.points:
        state = {sp.Symbol(name): x.subs(values) for name, x in point.state.items()}
        assert point.small is None and rates.subs(state).evalf(30, chop=1e-25).norm() < 1e-25
        jacobian = rates.jacobian(sp.symbols(list(system.rates))).subs(state).evalf()
        expected = sorted(map(float, jacobian.eigenvals(multiple=True)), reverse=True)
        assert [float(x.subs(values)) for x in point.eigenvalues] == pytest.approx(expected)


@pytest.mark.parametrize(("model", "rate"), [("oja", 2 * beta), ("phase_retrieval", sp.S(1) / 3)])
def test_critical_rates(model, rate):
    assert analyze(model).formulas.critical_learning_rate == rate


def test_a_critical_rate_holds_until_the_point_is_lost_in_another_way():
    critical = symdyn.load("phase_retrieval", noise=0.5).analyze(formulas=True).formulas.critical
    noise = sp.Symbol("noise")
    assert critical.conditions == [noise < 2]
    for level, holds in ((1.9, True), (2.5, False)):
        found = symdyn.load("phase_retrieval", noise=level).analyze().critical_learning_rate
        assert (found == pytest.approx(float(critical.rate.subs(noise, level)))) == holds


@pytest.mark.parametrize(
    ("equations", "rate"),
    [
        ({"x": "a - eta - x^2", "y": "-y"}, a),
        ({"x": "(eta - a)*x - y - x^3", "y": "x - b*y"}, a + b),
    ],
    ids=["fold", "hopf"],
)
def test_other_ways_to_lose_a_point(equations, rate):
    model = declare_system(equations, {"x": 1, "y": 0.5}, a=2, b=0.5, eta=0.5)
    assert model.analyze(formulas=True).formulas.critical_learning_rate == rate


@pytest.mark.parametrize("width", REFERENCE["committee"])
def test_one_derivation_gives_saad_and_solla_at_every_width(width):
    analysis, expected = analyze("committee_symmetric"), REFERENCE["committee"][width]
    plateau, at = find_point(analysis, "plateau"), {K: int(width)}
    found = {
        "Q": plateau.state["Q"].subs(eta, 0),
        "R": plateau.state["S"].subs(eta, 0),
        "plateau_loss": plateau.observables["loss"].subs(eta, 0),
        "escape_rate_over_eta": plateau.escape_rate / eta,
        "critical_learning_rate": analysis.formulas.critical_learning_rate,
    }
    assert {name: float(x.subs(at)) for name, x in found.items()} == pytest.approx(expected, 1e-10)
    assert plateau.small == "eta" and find_point(analysis, "end").small is None


def test_the_residual_error_under_noise_errs_at_the_order_that_it_states():
    end = find_point(analyze("committee_symmetric", noise=0.1), "end")
    formula, order = end.observables["generalisation_error"], end.orders["generalisation_error"]
    assert (
        sp.simplify(formula.diff(eta).subs(eta, 0) - K * noise**2 / (2 * sp.sqrt(3) * sp.pi)) == 0
    )
    errors = []
    for rate in (0.02, 0.01):
        model = symdyn.load("committee_symmetric", K=4, noise=0.3, eta=rate, R0=0.9, Q0=1)
        value = model.analyze().end.observables["generalisation_error"]
        errors.append(value - float(formula.subs({K: 4, noise: 0.3, eta: rate})))
    assert errors[0] / errors[1] == pytest.approx(2 ** float(order), rel=0.05)


def test_a_series_in_a_named_parameter():
    model = declare_system({"x": "exp(-a*x) - b*x"}, {"x": 0}, a=0.3, b=2)
    (point,) = model.analyze(small="a").formulas.points
    assert sp.expand(point.state["x"] - (1 / b - a / b**2)) == 0
    assert point.orders["x"] == 2 and point.eigenvalues == [-b]
    assert "no small parameter" in model.analyze(formulas=True).notes[-1]
    for wrong, reason in (({"small": "c"}, "parameter"), ({"small": "a", "a": 0}, "not 0")):
        with pytest.raises(symdyn.ArgumentError, match=reason):
            model.analyze(**wrong)


def test_a_parameter_that_is_named_like_a_new_option_can_still_be_set():
    model = declare_system({"x": "small - x"}, {"x": 0}, small=1)
    assert model.analyze(small=0.25).end.state["x"] == pytest.approx(0.25)


def test_the_command(command):
    found = command("analyze", "oja", "--formulas", "--json").json["formulas"]
    assert found["critical_learning_rate"] == "2*beta" and found["fixed_point"]["Q"] == "eta/2 + 1"
    assert "eigenvalue = -2*eta*(beta + 1)" in command("analyze", "oja", "--formulas").out
    assert command("analyze", "oja", "--json").json["formulas"]["points"] == []


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize(
    "derive",
    [
        lambda: analyze("oja"),
        lambda: analyze("committee_symmetric"),
        lambda: declare_classifier(0.7, "-w*step(-y*w)").asymptotics(late="error"),
        lambda: symdyn.load("logistic").asymptotics(late="error"),
    ],
    ids=["oja", "committee", "adatron", "logistic"],
)
def test_documents_compile(derive, tmp_path):
    assert complaints(derive().latex(), tmp_path) == []
