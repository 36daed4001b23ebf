"""What a document shortens or names keeps its value, and what it leaves out it names."""

import numpy as np
import pytest
import sympy as sp

import symdyn
from symdyn.closed_form.steady_state import solve_steady_state
from symdyn.latex.clusters import INDEX, sum_over_clusters
from symdyn.latex.derivation import list_mean_steps
from symdyn.latex.manuscript import prepare_manuscript, shorten_manuscript
from symdyn.latex.model import make_printer
from symdyn.latex.printer import mean
from symdyn.latex.problem import OUTPUT, StepPart
from symdyn.model.axes import indices_of, move_to_indices, name_of
from symdyn.model.declaration import LABEL
from symdyn.model.evaluate import evaluate
from symdyn.model.reader import read_model
from symdyn.theory.averager import Averager
from symdyn.theory.increments import write_out_gradients

UNNAMED = {
    "vectors": {"trained": ["w"], "fixed": ["u"]},
    "overlaps": {"w.w": 0.5},
    "clusters": {"all": {"label": "sign(u)"}},
    "student": {"output": "w", "loss": "(y - yhat)^2"},
    "training": {"learning_rate": 0.1},
}
PROTOTYPES = {
    "parameters": {"p": 0.6, "v": 0.7},
    "vectors": {"trained": ["w", "m"], "fixed": ["u", "b"]},
    "names": {"Q": "w.w", "P": "m.m"},
    "overlaps": {"w.w": 0.5, "m.m": 0.3, "w.m": 0.1, "w.u": 0.2, "m.b": -0.1},
    "clusters": {
        "plus": {"weight": "p", "mean": "2*u", "label": 1},
        "minus": {"weight": "1 - p", "mean": "b", "variance": "v", "label": -1},
    },
    "student": {"output": "2*w - Q - 2*m + P"},
    "observables": {"error": "step(-y*yhat)"},
    "training": {
        "learning_rate": 0.8,
        "update": {
            "w": {"input": "y*step(yhat)", "w": "-y*step(yhat)"},
            "m": {"input": "step(-yhat)", "m": "-step(-yhat)", "w": "y"},
        },
    },
}


def evaluate_at_start(system, equations, formula):
    numbers = {**system._instance.numbers, "t": 0.3}
    numbers |= {x.name: evaluate(x.formula, numbers, x.name) + 0.01 for x in equations.starts}
    return evaluate(equations.explicit(formula), numbers, "a formula")


@pytest.mark.parametrize("source", [PROTOTYPES, read_model("lvq").source], ids=["own", "lvq"])
def test_a_recurring_argument_gets_a_letter_and_every_value_stays(source):
    system = symdyn.Model(**source).derive()
    long = prepare_manuscript(system._equations)
    long, short = long.equations, shorten_manuscript(long).equations
    assert [each.name for each in short.definitions[-3:]][-1] in ("X_3", "X_4")
    assert 2 * sum(sp.count_ops(x.formula) for x in short.rates) < sum(
        sp.count_ops(x.formula) for x in long.rates
    )
    pairs = zip((*long.rates, *long.observables), (*short.rates, *short.observables), strict=True)
    for before, after in pairs:
        expected = evaluate_at_start(system, long, before.formula)
        assert evaluate_at_start(system, short, after.formula) == pytest.approx(expected, rel=1e-10)
    text = system.latex(long.rates[0].name)
    assert r"\mathrm{e}^{-X_{2}^{2}}" in text and text.count("  X_{2} &=") == 1


STEPS = {
    "prototypes": PROTOTYPES,
    "batch and decay": UNNAMED | {"training": {"learning_rate": 1, "batch": 3, "weight_decay": 2}},
    "sphere": UNNAMED | {"training": {"learning_rate": 0.4, "spherical": ["w"], "momentum": 0.5}},
    "teacher_mixture": read_model("teacher_mixture").source,
    "oja": read_model("oja").source,
    "phase_retrieval": read_model("phase_retrieval").source,
}


def take_means(problem, printer, formula):
    """Each letter replaced by its declared formula, and each angle bracket by its value."""

    def write_out(letter, own, other=None):
        update = problem.step.find_update(name_of(own))
        if other is None:
            return write_out_gradients(problem, move_to_indices(update.drive, *indices_of(own)))
        (along,) = (each for each in update.along if each.unit == other)
        return along.coefficient

    def average(inside):
        averager, total = Averager(problem, {}), 0
        for cluster in problem.inputs.clusters:
            own = {LABEL: cluster.label, printer.verbatim(r"\text{variance}"): cluster.variance}
            total += cluster.weight * averager.mean(inside.xreplace(own), cluster)
        assert not averager.averages
        return total.xreplace({x.symbol: x.formula for x in averager.abbreviations.definitions})

    formula = formula.replace(StepPart, write_out).xreplace({OUTPUT: problem.output or 0})
    return formula.replace(mean, average)


@pytest.mark.parametrize("name", STEPS)
def test_the_mean_of_one_step_is_the_equation_of_motion(name):
    system = symdyn.Model(**STEPS[name]).derive()
    equations, problem = system._equations, system._equations.declaration
    printer = make_printer(problem)
    steps = list_mean_steps(printer, problem).values()
    found = [evaluate_at_start(system, equations, take_means(problem, printer, x)) for x in steps]
    expected = [evaluate_at_start(system, equations, rate.formula) for rate in equations.rates]
    assert np.any(expected) and found == pytest.approx(expected, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("name", ["xor_mixture", "xor_cross_entropy"])
def test_terms_that_all_clusters_share_become_one_sum(name):
    equations = prepare_manuscript(symdyn.load(name).derive()._equations).equations

    def write_out(total):
        *inner, (index, _, last) = total.limits
        body = sp.Sum(total.function, *inner) if inner else total.function
        return sp.Add(*(body.xreplace({index: sp.Integer(k)}) for k in range(last + 1)))

    for rate in equations.rates:
        short = sum_over_clusters(equations, rate.formula, 4)
        long = short.replace(lambda x: isinstance(x, sp.Sum) and INDEX in x.variables, write_out)
        assert short.has(INDEX) and sp.expand((long - rate.formula).subs("K", 2).doit()) == 0


def test_an_overlap_without_a_name_gets_the_usual_letter():
    system = symdyn.Model(**UNNAMED).derive()
    assert r"\frac{\mathrm{d}R}" in system.latex("w_u") and r"\mathrm{d}Q}" in system.latex("w_w")
    figure = symdyn.Model(**UNNAMED).solve([0, 1, 2]).plot(names=["w_w", "w_u"])
    assert figure.axes[0].get_ylabel() == "$Q$, $R$"
    taken = symdyn.Model(**UNNAMED | {"parameters": {"R": 1}, "symbols": {"w_w": "q"}}).derive()
    assert "R_{w u}" in taken.latex("w_u") and r"\mathrm{d}q}" in taken.latex("w_w")
    several = symdyn.Model(**PROTOTYPES).derive().latex()
    assert "Q_{w m} = " in several and "R_{m b} = " in several


def test_a_start_that_is_an_array_is_named_after_its_overlap():
    source = read_model("committee").source
    overlaps = source["overlaps"] | {"w.w": "diag([0.2, 0.4])"}
    parameters = {name: x for name, x in source["parameters"].items() if name != "Q0"}
    text = (
        symdyn.Model(**source | {"overlaps": overlaps, "parameters": parameters}).derive().latex()
    )
    assert "Q_{ij} = Q_{0,ij}" in text and "diag({[}1/5, 2/5{]})" in text


def test_the_parts_of_a_step_have_one_name_and_one_definition():
    prototypes = symdyn.Model(**PROTOTYPES).derive().latex()
    assert prototypes.count("G_{w w} =") == 1 and r"\langle G_{w w}\rangle" in prototypes
    sampled = symdyn.load("xor_cross_entropy").derive().latex()
    assert sampled.count("F_{w_{i}} &=") == 1 and "F_{w,i}" not in sampled
    assert r"\Theta(z) =" in sampled and r"\operatorname{sigmoid}(z) =" in sampled


def test_a_formula_that_fills_pages_is_printed_only_on_request():
    system = symdyn.load("xor_mixture").derive()
    assert "too long to print" in system.latex() and r"\Phi_{4}" not in system.latex()
    assert r"\Phi_{4}" in system.latex("I_4")


def test_with_values_a_closed_form_is_a_sum_of_exponentials():
    system = symdyn.load("teacher_mixture").derive()
    assert "E(" in system.latex("loss(t)")
    for text in (system.latex("loss(t)", values=True), system.latex(values=True)):
        assert "E(" not in text and r"\mathrm{e}^{-0.028 t}" in text


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("committee", r"-\frac{\partial H}{\partial Q_{ij}}"),
        ("lvq", r"-\frac{\partial H}{\partial"),
        ("logistic", r"\lambda^{Q} &= I_{2,\mathrm{C22}}(u, w)"),
    ],
)
def test_a_protocols_document_has_the_models_averages(name, expected):
    model = symdyn.load(name)
    text = model.optimize(
        1, {"eta": (0, 1)}, minimize=next(iter(model.derive().observables)), pieces=1, starts=0
    ).latex()
    assert expected in text and "I_{1}" not in text and text.count("\n") < 200


def test_two_moves_along_one_vector_are_one_term():
    student = {"output": "w", "loss": "(y - yhat)^2 + Q * w^2"}
    text = symdyn.Model(**UNNAMED | {"names": {"Q": "w.w"}, "student": student}).derive().latex()
    assert text.count("G_{w w} =") == 1 and text.count(r"G_{w w}\, \boldsymbol{w}") == 1


def test_a_limit_and_a_rate_bear_the_symbol_of_their_overlap():
    text = symdyn.Model(
        **UNNAMED | {"training": {"learning_rate": "eta"}, "parameters": {"eta": 1}}
    )
    text = text.derive().latex()
    assert r"R^{\infty}" in text and "w_{u}" not in text and r"\gamma_{w" not in text


def test_a_symmetric_model_defines_its_averages_as_it_calls_them():
    text = symdyn.load("committee_symmetric").derive().latex("R")
    assert "I_{3}(C_{11}, C_{12}, C_{13}, C_{22}, C_{23}, C_{33})" in text and "C_{ab} &=" in text


def test_the_limits_of_coupled_states_are_given_in_the_parameters():
    training = {
        "learning_rate": 1,
        "update": {"m": {"input": "-grad(w)", "m": "-b"}, "w": {"m": "k"}},
    }
    source = {
        "parameters": {"b": 1.5, "k": 0.2, "sigma": 0.3},
        "vectors": {"trained": ["w", "m"], "fixed": ["u"]},
        "clusters": {"all": {"label": "u + sigma*xi"}},
        "student": {"output": "w", "loss": "(y - yhat)^2/2"},
    }
    system = symdyn.Model(**UNNAMED | source | {"training": training}).derive()
    limits, late = solve_steady_state(system.closed_form()), system.solve([1e3])
    assert len(limits) == 5 and r"R_{w u}^{\infty} &= 1" in system.latex("w_u(inf)")
    for state, limit in limits.items():
        expected = pytest.approx(late[state.name].item(), abs=1e-9)
        assert float(limit.subs(source["parameters"])) == expected


def test_a_maximum_stays_one_beside_a_letter_for_its_argument():
    long = "(1 + x + 2*y + x*y + 3*x^2)"
    equations = {"x": f"max({long}, y) - x*tanh{long}", "y": f"y*tanh{long} + sin{long}"}
    text = symdyn.Model(equations=equations, initial={"x": 0, "y": 1}).derive().latex("x")
    assert r"\max(" in text and r"\tanh(X_{1})" in text


def test_exchangeable_units_without_names_keep_their_letters():
    source = {**read_model("committee_symmetric").source, "reduction": {"symmetric": True}}
    del source["names"]
    assert r"R_{w u,\mathrm{other}}" in symdyn.Model(**source).derive().latex("w_u")
