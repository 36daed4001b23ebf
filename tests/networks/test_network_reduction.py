"""Kernel form and mean field of any suitable model, against the general rules and each other."""

import numpy as np
import pytest
import sympy as sp

import symdyn
from symdyn import single_index
from symdyn.codegen.cache import import_text
from symdyn.codegen.parameters import pack_parameters
from symdyn.codegen.runtime.uncompiled import differences
from symdyn.networks.mean_field import CarriedFlow
from symdyn.networks.reduction import reduce_network, write_hermite_form
from symdyn.pipeline import bind_dynamics
from symdyn.solve.formulation import Formulation
from symdyn.solve.integrate import integrate
from symdyn.solve.ode import Ode
from symdyn.theory.code.module import write_module

pytestmark = pytest.mark.filterwarnings("ignore:Mean field describes")

# Other names, two factors in a unit's weight, a bias, noise, decay, a penalty and a schedule.
OWN = """
[parameters]
n = 3
gain = 0.7
K = 2.0
[vectors]
trained = ["v[n]"]
fixed = ["teacher"]
[scalars.c]
size = "n"
start = [0.5, -1, 2]
weight_decay = 0.1
[scalars.bias]
start = 0.3
[overlaps]
"v.teacher" = [0.2, -0.4, 0.5]
[clusters.all]
label = "K * teacher^3 - teacher + xi/4"
[student]
output = "bias + sum(c[i] * (1 + c[i]^2) * exp(gain * v[i]) for i in range(n)) / sqrt(n)"
loss = "3 * (yhat - y)^2 + sum(c[i]^4 for i in range(n)) / n"
[training]
learning_rate = "1 / (10 + t)"
spherical = ["v"]
gradient_flow = true
[observables]
agreement = "y * yhat + yhat"
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "own.toml").write_text(OWN)
    (folder / "wide.toml").write_text('extends = "own.toml"\n[reduction]\nmean_field = true')
    return symdyn.load(folder / "own.toml"), symdyn.load(folder / "wide.toml")


def state(dynamics, **values):
    y = dynamics.start()
    for name, value in values.items():
        y[dynamics.positions[name]] = value
    return y


def test_kernel_form_equals_the_general_rules(own):
    instance = own[0]._instance
    dynamics = bind_dynamics(instance)
    assert reduce_network(instance).series
    general = import_text(
        write_module(Formulation.of(instance).derive_equations(), instance.numbers)
    )
    y = state(dynamics, v_v=[[1, 0.3, -0.2], [0.3, 1, 0.1], [-0.2, 0.1, 1]])
    for name in ("rhs", "observables"):
        expected = getattr(general, name)(
            0.5, y, pack_parameters(instance.declaration.layout, instance.numbers)
        )
        np.testing.assert_allclose(getattr(dynamics, name)(0.5, y), expected, 1e-11, 1e-12)


def test_mean_field_is_the_exact_system_at_its_closure(own):
    exact, wide = (bind_dynamics(model._instance) for model in own)
    s = own[0]._instance.start()["v_teacher"]
    y = state(exact, v_v=np.outer(s, s))
    expected = exact.split_state(exact.rhs(0.5, y))
    found = wide.split_state(wide.rhs(0.5, wide.start()))
    assert set(found) == {"v_teacher", "c", "bias"}
    for name, rate in found.items():
        np.testing.assert_allclose(rate, expected[name], 1e-11)
    np.testing.assert_allclose(wide.observables(0, wide.start()), exact.observables(0, y), 1e-11)


def test_carried_coefficients_change_nothing(own):

    dynamics, times = bind_dynamics(own[1]._instance), np.array([0.1, 2])
    plain = dynamics.observe_path(times, integrate(Ode(dynamics.rhs, dynamics.start()), times))
    np.testing.assert_allclose(own[1].solve(times).loss, plain["loss"], 1e-8)
    flow = CarriedFlow(dynamics.formulation, dynamics.formulation.network)
    y = flow.code.start(flow.p)
    slopes = differences(flow.code.rhs, 0.5, y, flow.p)
    np.testing.assert_allclose(flow.jacobian(0.5, y), slopes, 1e-6, 1e-6)


def test_derived_formulas_are_the_known_ones():
    a, s, R, mass = (sp.IndexedBase(name) for name in ("a", "s", "R", "mass"))
    i, j, k = sp.symbols("i j k", integer=True)
    m, eps = sp.symbols("m eps")
    V, U, dV, dU = (sp.Function(name) for name in ("V", "U", "dV", "dU"))

    def mean(term):
        return sp.Sum(term, (k, 0, m - 1)) / m

    def same(left, right):
        return sp.expand((left - right).subs(m, 2).doit()) == 0

    def half(i, j):
        pair = [R[tuple(sorted(each, key=str))] for each in ((i, j), (i, k), (j, k))]
        crowd = mean(a[k] * dU(pair[1]) * (pair[2] - pair[1] * pair[0]))
        return a[i] * (dV(s[i]) * (s[j] - s[i] * pair[0]) - crowd)

    exact = single_index.kernel_form(symdyn.load("single_index"))
    crowd = mean(a[k] * dU(R[i, k]) * (s[k] - R[i, k] * s[i]))
    assert same(exact["a"], (V(s[i]) - mean(a[k] * U(R[i, k]))) / eps)
    assert same(exact["s"], a[i] * (dV(s[i]) * (1 - s[i] ** 2) - crowd))
    assert same(exact["R"], half(i, j) + half(j, i))
    model = symdyn.load("single_index_mean_field")
    wide, crowd = single_index.kernel_form(model), m * mean(mass[k] * a[k] * s[k] * dU(s[i] * s[k]))
    assert same(wide["s"], a[i] * (1 - s[i] ** 2) * (dV(s[i]) - crowd)) and "R" not in wide

    law = single_index.continuity_equation(model)
    x, y, x2, y2, t = sp.symbols("s a s_prime a_prime t")
    body = y2 * U(x * x2) * sp.Function("rho")(t, x2, y2)
    assert law.coordinates == (x, y)
    assert law.velocities[1] == (V(x) - sp.Integral(body, (x2, -1, 1), (y2, -sp.oo, sp.oo))) / eps
    assert law.equation.lhs.has(sp.Derivative(law.density * law.velocities[0], x))

    equations, numbers = write_hermite_form(model._pipeline.formulation, 1)
    e0, e1, sigma0, sigma1 = sp.symbols("e_0 e_1 sigma_0 sigma_1")
    assert equations.rates[1].formula == (sigma0 * e0 + sigma1 * e1 * s[i]) / eps
    assert (numbers["phi_1"], numbers["tail"]) == (-1, pytest.approx(4 / 9))


def test_latex_counts_degrees_from_zero(own):
    text = symdyn.load("single_index_mean_field").derive().latex()
    assert r"\sum_{k=0}^{\infty} e_{k}^{2}" in text and r"\sum_{k=1}^{\infty}" not in text
    assert r"\partial_{t} \rho + \partial_{s}" in text and r"\arcsin" in text
    assert "continuity" not in own[1].derive().latex()
    with pytest.raises(symdyn.UnsupportedError, match="belong to units"):
        single_index.continuity_equation(own[1])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("[training]\nspherical = []", "training.spherical"),
        ("[training]\ngradient_flow = false", "gradient_flow"),
        ('[training.update]\n"w[i]" = "y"', "declared update"),
        ('[student]\nloss = "(y - yhat)^4"', "degree 2 at most"),
        ('[student]\nloss = "-y * yhat"', "squared error"),
        ('[student]\nloss = "(y - yhat)^2 + yhat^2"', "squared error"),
        ('[student]\noutput = "sum(relu(w[i] + a[i]) for i in range(m))"', "one fixed function"),
        ('[clusters.all]\nmean = "u"', "mean 0"),
        ("[clusters.all]\nvariance = 2", "variance 1"),
        ('[clusters.all]\nlabel = "u * xi"', "multiple of xi"),
        ('[functions]\nsigma = "sign(z)"', "jumps"),
        ('[observables]\nerror = "step(-y * yhat)"', "observables.error"),
    ],
)
def test_unsuitable_models_are_refused_or_left_to_the_general_rules(tmp_path, change, reason):
    path = tmp_path / "model.toml"
    path.write_text(f'extends = "single_index_mean_field"\n{change}')
    with pytest.raises(symdyn.UnsupportedError, match=f"reduction.mean_field: .*{reason}"):
        symdyn.load(path).derive()
    path.write_text(f'extends = "single_index"\n{change}')
    assert reduce_network(symdyn.load(path)._instance) is None


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('extends = "single_indx"', "did you mean 'single_index'"),
        ('extends = "model.toml"', "no circle"),
        ("extends = 3", "a built-in's name or a path"),
        ('extends = "single_index"\n[reduction]\nmass = "a0"', "needs mean_field"),
    ],
)
def test_bad_files(tmp_path, text, reason):
    (tmp_path / "model.toml").write_text(text)
    with pytest.raises(symdyn.ModelError, match=reason):
        symdyn.load(tmp_path / "model.toml")
