"""Small models for the tests of formulas."""

import json
from pathlib import Path

import symdyn

REFERENCE = json.loads((Path(__file__).parent.parent / "reference" / "late-times.json").read_text())
SIGN_ERROR = "(1 - y*sign(w))/2"
ERF = {"g": "erf(z/sqrt(2))"}


def declare_unit(label, rate, observable, update=None, loss=None, start=(0.26, 0.1), **tables):
    """One student and one teacher."""
    training = {"learning_rate": rate, **tables.pop("training", {})}
    if update:
        training["update"] = {"w": update}
    else:
        tables["student"] = {"output": "w", "loss": loss}
    return symdyn.Model(
        vectors={"trained": ["w"], "fixed": ["u"]},
        overlaps={"w.w": start[0], "w.u": start[1]},
        names={"Q": "w.w", "R": "w.u"},
        clusters={"all": {"label": label}},
        training=training,
        observables={"error": observable},
        **tables,
    )


def declare_classifier(eta, update=None, loss=None, **tables):
    return declare_unit(
        "sign(u)", "eta", SIGN_ERROR, update, loss, parameters={"eta": eta}, **tables
    )


def declare_annealed(activation, c, rate="c/(t + 4)", **parameters):
    return declare_unit(
        "g(u) + sigma*xi",
        rate,
        "(g(u) - g(w))^2/2",
        loss="(y - g(w))^2/2",
        functions={"g": activation},
        parameters={"c": c, "sigma": 0.5, **parameters},
    )


def declare_system(equations, initial, output=None, **parameters):
    observables = {"output": output} if output else {}
    return symdyn.Model(
        parameters=parameters, equations=equations, initial=initial, observables=observables
    )
