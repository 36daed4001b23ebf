"""Late-time laws against those that were derived by hand."""

import math

import numpy as np
import pytest
import sympy as sp
from formulas.learning_rules import (
    ERF,
    REFERENCE,
    SIGN_ERROR,
    declare_annealed,
    declare_classifier,
    declare_system,
    declare_unit,
)
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import norm

import symdyn
from symdyn.formulas.late_times import statement

t, eta, c, sigma, a, k = sp.symbols("t eta c sigma a k")


def assert_same(formula, expected):
    """At positive values of all symbols, away from those of the derivation."""
    symbols = sorted(sp.Tuple(formula, expected).free_symbols, key=str)
    for shift in (1.3, 1.9):
        values = {x: shift + n / 7 for n, x in enumerate(symbols)}
        assert complex(formula.subs(values)) == pytest.approx(complex(sp.S(expected).subs(values)))


@pytest.mark.parametrize("name", REFERENCE["laws"])
def test_reference_laws(name):
    expected = REFERENCE["laws"][name]
    spec = expected["spec"]
    model = declare_unit(
        spec["label"],
        spec["eta"],
        spec["observable"],
        spec.get("update"),
        spec.get("loss"),
        (spec["Q0"], spec["R0"]),
        functions=ERF if "g" in spec else {},
    )
    law = model.asymptotics(late="error")
    accuracy = float(expected["C_accuracy"].split()[1]) if "C_accuracy" in expected else 0
    assert (law.limit, law.log_power, law.rate) == (0, expected["log_power"], None)
    assert law.exponent == pytest.approx(expected["p"], rel=1e-14)
    assert law.coefficient == pytest.approx(expected["C"], rel=max(accuracy, 1e-6))
    assert law.is_measured == (name in ("regression_c_0.25", "erf_c_1.0", "erf_c_3.0"))
    if "loss_C" in expected:
        assert model.asymptotics(late="loss").coefficient == pytest.approx(expected["loss_C"], 1e-6)
        (root,) = (each for each in law.constants if each.kind == "root")
        assert root.value == pytest.approx(expected["W"], rel=1e-9)


@pytest.mark.parametrize(
    ("update", "formula", "conditions"),
    [
        ("y", 1 / sp.sqrt(2 * sp.pi * t), []),
        ("y*step(-y*w)", sp.cbrt(2 / (3 * t)) / sp.pi, []),
        ("-w*step(-y*w)", 3 / (eta * (3 - eta) * t), [eta < 3]),
    ],
)
def test_the_classic_rules_keep_their_rate_as_a_symbol(update, formula, conditions):
    law = declare_classifier(0.7, update).asymptotics(late="error")
    assert_same(law.formula, formula)
    assert law.conditions == conditions


def test_an_annealed_rate_has_its_critical_value():
    fast, critical, slow = (
        declare_annealed("z", x).asymptotics(late="error") for x in (1, 0.5, 0.25)
    )
    assert_same(fast.formula, c**2 * sigma**2 / (2 * (2 * c - 1) * t))
    assert_same(critical.formula, sigma**2 * sp.log(t) / (8 * t))
    assert slow.formulas["exponent"] == 2 * c and "measured" in str(slow)
    half = sp.S.Half
    conditions = [law.conditions for law in (fast, critical, slow)]
    assert conditions == [[c > half], [sp.Eq(c, half)], [c < half]]


@pytest.mark.parametrize("value", [3, 6, 100])
def test_the_length_of_an_erf_unit_sets_its_critical_value(value):
    law = declare_annealed(ERF["g"], value, "c/(t + 50)").asymptotics(late="error")
    (condition,), critical = law.conditions, 3 * sp.sqrt(3) * sp.pi / 4
    assert condition == (c > critical if value > critical else c < critical)


def test_a_slower_schedule_keeps_its_exponent_as_a_symbol():
    law = declare_annealed("z", 0.5, "c/(t + 1)^a", a=0.6).asymptotics(late="error")
    assert_same(law.formula, c * sigma**2 / (4 * t**a))
    assert law.conditions == [a < 1]


def test_a_state_that_runs_off_has_its_own_law():
    law = declare_classifier(0.7, "y").asymptotics(late="Q")
    assert_same(law.formula, 2 * eta**2 * t**2 / sp.pi)
    assert law.limit == math.inf and law.to_dict()["limit"] is None


def test_a_limit_that_depends_on_the_path_is_called_measured():
    model = declare_classifier(1.0, "-w*step(-y*w)")
    law = model.asymptotics(late="R")
    (constant,) = law.constants
    assert constant.kind == "measured" and law.is_measured and law.exponent == 2
    assert law.limit == pytest.approx(float(model.solve([300]).R[0]), rel=1e-4)


def average_normal(function):
    return quad(lambda z: function(z) * math.exp(-z * z / 2) / math.sqrt(math.tau), -12, 12)[0]


@pytest.mark.parametrize(
    ("loss", "drive"),
    [
        ("exp(-y*w)", lambda m: math.exp(-m)),
        ("relu(1 - y*w)", lambda m: float(m < 1)),
        ("softplus(2 - y*w)", lambda m: expit(2 - m)),
    ],
)
def test_other_losses_against_their_boundary_layer(loss, drive):
    """With m = s + sqrt(W) z: R^2 R' = eta sqrt(2/pi) int s E f(m) ds, and W stands still."""

    def integrate(function, width):
        def average(m):
            return quad(
                lambda s: function(s, m) * math.exp(-((m - s) ** 2) / (2 * width)),
                max(m - 5, 0),
                max(m + 5, 0),
            )[0]

        return quad(average, -12, 50, points=[0, 1], limit=200)[0] / math.sqrt(math.tau * width)

    def find_drift(width):
        return integrate(lambda s, m: 2 * (m - s) * drive(m) + 0.1 * drive(m) ** 2, width)

    width = brentq(find_drift, 0.01, 0.3)
    cube = 3 * 0.1 * math.sqrt(2 / math.pi) * integrate(lambda s, m: s * drive(m), width)
    law = declare_classifier(0.1, loss=loss).asymptotics(late="error")
    assert law.formulas["exponent"] == sp.Rational(1, 3)
    assert law.coefficient == pytest.approx(math.sqrt(width) / math.pi / cube ** (1 / 3), rel=1e-5)


def test_an_activation_by_quadrature():
    curvature = average_normal(lambda z: math.cosh(z) ** -4)
    law = declare_annealed("tanh(z)", 8.0, "c/(t + 8)").asymptotics(late="error")
    for value in (8, 20):
        numbers = {each.symbol: each.value for each in law.constants} | {c: value, sigma: 0.5}
        expected = (value * curvature / 2) ** 2 / (2 * (2 * value * curvature - 1))
        assert float(law.formulas["coefficient"].subs(numbers)) == pytest.approx(expected, rel=1e-9)


def test_an_annealed_logistic_loss_has_two_boundary_layers():
    model = declare_unit("sign(u)", "1/sqrt(t + 1)", SIGN_ERROR, loss="softplus(-y*w)")
    law = model.asymptotics(late="error")
    cube = 6 * math.sqrt(2 / math.pi) * math.pi**2 / 12
    assert law.formulas["exponent"] == sp.Rational(5, 12)
    assert law.coefficient == pytest.approx(
        math.sqrt(math.log(2) - 0.5) / math.pi / cube ** (1 / 3)
    )


def test_a_student_on_the_sphere():
    model = declare_classifier(1.0, "-w*step(-y*w)", start=(1, 0.1), training={"spherical": ["w"]})
    assert_same(model.asymptotics(late="error").formula, 3 / (eta * (3 - eta) * t))


SLOW, FAST = "-(x + y)*(x - y)", "(-k*(x - y) + a*(x + y)^2)"


@pytest.mark.parametrize(
    ("equations", "formula"),
    [
        ({"x": "-x*y", "y": "-k*y + a*x^2"}, sp.sqrt(k / (2 * a * t))),
        ({"x": f"({SLOW} + {FAST})/2", "y": f"({SLOW} - {FAST})/2"}, sp.sqrt(k / (8 * a * t))),
        ({"x": "a*exp(-k*x)", "y": "0"}, sp.log(t) / k),
        ({"x": "-a*x^3/(t + 1)", "y": "0"}, 1 / sp.sqrt(2 * a * sp.log(t))),
    ],
    ids=["centre manifold", "the same askew", "logarithmic growth", "logarithmic decay"],
)
def test_plain_systems(equations, formula):
    model = declare_system(equations, {"x": 0.6, "y": 0.3}, k=2.0, a=0.7)
    assert_same(model.asymptotics(late="x").formula, formula)


@pytest.mark.parametrize("overlap", [0, 0.1])
def test_a_spare_quadratic_unit_dies_on_a_centre_manifold(overlap):
    start = [[0.2], [overlap]]
    model = symdyn.load("committee", K=2, M=1, g="z^2", eta=0.02, R0=start)
    law = model.asymptotics(late="loss")
    assert law.formulas["exponent"] == 2
    assert law.coefficient == pytest.approx(float(model.solve([1e6]).loss[0]) * 1e12, rel=1e-2)


def test_two_erf_units_share_one_teacher_on_a_centre_manifold():
    halves = {"a0": "0.5*ones(K)", "R0": [[0.45], [-0.1]]}
    model = symdyn.load("committee", K=2, M=1, eta=0.5, **halves)
    law = model.asymptotics(late="loss")
    assert law.formulas["exponent"] == 2 and law.formulas["coefficient"].free_symbols == {eta}
    assert law.check.extrapolated == pytest.approx(1, abs=1e-5)
    assert "Centre manifold" in law.latex()


def test_a_family_of_fixed_points_has_a_centre_manifold_too():
    equations = {"x": "-x*y", "y": "-k*z*y + a*x^2", "z": "x^4"}
    model = declare_system(equations, {"x": 0.6, "y": 0.3, "z": 1}, k=2.0, a=0.7)
    law, end = model.asymptotics(late="x"), model.solve([1e7])
    assert law.is_measured and law.formulas["exponent"] == sp.S.Half
    assert law.coefficient == pytest.approx(math.sqrt(2.0 * end.z[0] / 1.4), rel=1e-5)


def test_logarithms_pile_up_along_a_chain():
    equations = {"x": "-x^2", "y": "-x*y + x^2", "z": "-x*z + x*y"}
    law = declare_system(equations, dict.fromkeys("xyz", 1)).asymptotics(late="z")
    assert_same(law.formula, sp.log(t) ** 2 / (2 * t))


def test_an_exponent_may_be_a_ratio_of_parameters():
    model = declare_system({"x": "-a*x^2", "y": "-k*x*y"}, {"x": 1, "y": 1}, a=2.0, k=0.7)
    law = model.asymptotics(late="y")
    assert law.formulas["exponent"] == k / a
    assert law.coefficient == pytest.approx(2**-0.35, rel=1e-5)


def test_a_centre_manifold_whose_cubic_terms_cancel():
    equations = {"x": "x*y - x^3", "y": "-y + x^2 - x^2*y"}
    law = declare_system(equations, {"x": 0.3, "y": 0.1}).asymptotics(late="x")
    assert_same(law.formula, (4 * t) ** -sp.Rational(1, 4))


@pytest.mark.parametrize(("values", "exponent"), [((0.6, 0.2), 2 * k), ((0.5, 0.4), a)])
def test_the_conditions_say_which_of_two_schedules_decides(values, exponent):
    """The online ridge of Tarres and Yao: bias t^(-2k) against variance t^(-a)."""
    model = declare_unit(
        "u + xi/2",
        "1/(2*(t + 1)^a)",
        "(u - w)^2/2",
        "y - w",
        training={"weight_decay": "1/(t + 1)^k"},
        parameters=dict(zip("ak", values, strict=True)),
    )
    law = model.asymptotics(late="error")
    assert law.formulas["exponent"] == exponent
    holds = [all(x.subs({a: 0.5, k: each}) for x in law.conditions) for each in (0.24, 0.26)]
    assert holds == [exponent != a, exponent == a]


def test_a_special_start_is_among_the_conditions():
    model = declare_system({"x": "-x*y", "y": "-x*y"}, {"x": "a", "y": "k"}, a=1, k=1)
    assert model.asymptotics(late="x").conditions == [sp.Eq(a, 1), sp.Eq(k, 1)]


def test_a_logarithm_near_one_keeps_its_digits():
    model = declare_system({"x": "a/(1 + exp(a*x))"}, {"x": 0}, "log(1 + exp(-a*x))", a=2)
    assert_same(model.asymptotics(late="output").formula, 1 / (a**2 * t))


def test_a_lasting_oscillation_is_named_as_the_reason():
    model = declare_system({"x": "v", "v": "-3*v/(t + 1) - x"}, {"x": 1, "v": 0})
    with pytest.raises(symdyn.UnsupportedError, match="still oscillates"):
        model.asymptotics(late="x")


def average_over_normal(function):
    return quad(lambda z: function(z) * norm.pdf(z), -12, 12, points=[-1.4, 1.4])[0]


@pytest.mark.parametrize(
    ("rule", "influence"),
    [
        ({"update": "max(-0.7, min(0.7, y - w))"}, lambda r: np.clip(r, -0.7, 0.7)),
        ({"loss": "sqrt(1 + (y - w)^2)"}, lambda r: r / math.hypot(1, r)),
        ({"loss": "log(cosh(y - w))"}, math.tanh),
    ],
    ids=["Huber", "pseudo-Huber", "log-cosh"],
)
def test_robust_regression_has_the_variance_of_stochastic_approximation(rule, influence):
    model = declare_unit("u + xi/2", "c/(t + 5)", "(u - w)^2/2", parameters={"c": 2}, **rule)
    law = model.asymptotics(late="error")
    square = average_over_normal(lambda z: influence(z / 2) ** 2)
    slope = average_over_normal(lambda z: 2 * z * influence(z / 2))
    assert law.formulas["exponent"] == 1
    assert law.coefficient == pytest.approx(2 * square / (4 * slope - 1), rel=1e-7)
    values = {each.symbol: each.value for each in law.constants}
    holds = [all(x.subs(values).subs(c, n / slope) for x in law.conditions) for n in (0.49, 0.51)]
    assert holds == [False, True]


def test_the_optimal_rule_of_kinouchi_and_caticha():
    margin = "(y*w*R/sqrt(Q*(Q - R^2)))"
    update = f"y*sqrt(Q*(Q - R^2))/R*exp(-{margin}^2/2)/sqrt(2*pi)/Phi({margin})"
    law = declare_classifier(1, update).asymptotics(late="error")
    information = average_over_normal(lambda z: math.exp(-z * z / 2) / norm.cdf(z))
    assert law.formulas["exponent"] == 1
    assert law.coefficient == pytest.approx(2 / information, rel=1e-7)


def test_a_parameter_on_a_bifurcation_is_put_in():
    law = declare_system({"x": "(a - 1)*x - k*x^3"}, {"x": 1}, a=1, k=3).asymptotics(late="x")
    assert_same(law.formula, 1 / sp.sqrt(2 * k * t))
    assert law.conditions == [sp.Eq(a, 1)]


@pytest.mark.parametrize("damping", [0.5, 2, 3])
def test_a_spring_has_its_rate_frequency_and_amplitude(damping):
    model = declare_system({"x": "v", "v": "-a*v - k*x"}, {"x": 1, "v": 0}, a=damping, k=1)
    law = model.asymptotics(late="x")
    root = np.roots([1, damping, 1]).real.max()
    assert law.rate == pytest.approx(-root) and law.exponent == -(damping == 2)
    assert (law.frequency is not None) == (damping < 2)
    time = 2000 if damping == 2 else 20
    if damping != 2:
        value = float(law.formula.subs({t: time, a: damping, k: 1}))
        assert value == pytest.approx(float(model.solve([time]).x[0]), rel=1e-3)
    else:
        assert law.coefficient == pytest.approx(1)


def test_a_start_that_leaves_the_slow_mode_at_rest():
    equations = {"x": "-2*x + y", "y": "x - 2*y"}
    usual, special = (
        declare_system(equations, {"x": 1, "y": y}).asymptotics(late="x") for y in (0, -1)
    )
    assert (usual.rate, special.rate) == (1, 3) and "at rest" in special.notes[0]


def test_rounding_does_not_pass_for_a_slow_mode():
    model = declare_system({"x": "-2*x + y/2", "y": "2*x - 2*y"}, {"x": 1, "y": -2})
    assert model.asymptotics(late="x").rate == pytest.approx(3)


def test_a_symmetric_start_stays_on_its_saddle():
    equations = {"x": "1 - x - 2*y + (x - y)^2 - (x - y)^3", "y": "1 - y - 2*x + (x - y)^3"}
    law = declare_system(equations, {"x": 0.1, "y": 0.1}).asymptotics(late="x")
    assert (law.limit, law.rate) == pytest.approx((1 / 3, 3)) and "grows" in law.notes[-1]


def test_a_law_that_the_path_does_not_show_is_withheld(monkeypatch):
    write = statement._write_formulas

    def plant_error(*arguments):
        formulas = write(*arguments)
        return formulas._replace(
            factor=formulas.factor and formulas.factor * sp.Rational(1001, 1000)
        )

    monkeypatch.setattr(statement, "_write_formulas", plant_error)
    with pytest.raises(symdyn.UnsupportedError, match=r"withheld.*tends to 0\.999"):
        declare_classifier(0.7, "y").asymptotics(late="error")


@pytest.mark.parametrize(
    ("model", "name", "reason"),
    [
        (lambda: declare_system({"x": "x^2"}, {"x": 1}), "x", "blow up"),
        (lambda: declare_system({"x": "-x/sqrt(t + 1)"}, {"x": 1}), "x", "faster than every power"),
        (lambda: declare_system({"x": "0", "y": "-y"}, {"x": 1, "y": 1}), "x", "nothing that is"),
        (lambda: symdyn.load("committee", K=6, M=6), "loss", "at most 16"),
        (lambda: symdyn.load("power_law_logistic"), "loss", "continuum"),
        (lambda: symdyn.load("softmax"), "loss", "sampled|at most 16"),
        (lambda: symdyn.load("single_index_mean_field"), "loss", "long series"),
        (lambda: symdyn.load("committee"), "Q", r"name one from Q\[0,0\] to Q\[1,1\]"),
        (lambda: symdyn.load("oja"), "alignmnt", "alignment"),
    ],
)
def test_refusals(model, name, reason):
    with pytest.raises(symdyn.SymdynError, match=reason):
        model().asymptotics(late=name)


@pytest.mark.parametrize(
    "equations",
    [
        {"x": "-x^2", "y": "-y*(1 + 0.03*x)"},
        {"x": "-x^2", "y": "-y*(1 + x^(3/2))"},
        {"x": "-x", "y": "-1.00001*y - x/10^5"},
    ],
    ids=["hidden power", "slow factor", "near tie"],
)
def test_a_ratio_that_only_seems_to_settle_gives_no_law(equations):
    with pytest.raises(symdyn.UnsupportedError, match="no late-time law"):
        declare_system(equations, {"x": 1, "y": 2}).asymptotics(late="y")


def test_the_command(command, tmp_path):
    plot = tmp_path / "law.png"
    found = command(
        "asymptotics", "phase_retrieval", "--late", "loss", "--json", "--plot", plot
    ).json
    assert found["rate"] == pytest.approx(4 * 0.05 * 0.85) and found["limit"] == 0
    assert sp.sympify(found["formula"]).has(eta, t) and plot.stat().st_size > 5000
    assert command("asymptotics", "enzyme", "--late", "s", "--order", 1).status == 2
    assert command("asymptotics", "enzyme", "--plot", plot).status == 2


def test_the_plot_has_the_law_over_the_curve():
    law = declare_classifier(0.7, "y").asymptotics(late="error")
    (times, integrated), (_, drawn) = (line.get_data() for line in law.plot().axes[0].lines)
    assert drawn == pytest.approx(1 / np.sqrt(2 * np.pi * times))
    assert integrated[-1] == pytest.approx(drawn[-1], rel=1e-4)
