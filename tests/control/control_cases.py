"""The models and requests of the reference cases."""

import json
from pathlib import Path

import symdyn

CASES = json.loads((Path(__file__).parent.parent / "reference" / "control.json").read_text())[
    "cases"
]
WORST = "max(loss_plus, loss_minus)"
GAP = "(loss_plus - loss_minus)^2"


def declare_regression(**parameters):
    return symdyn.Model(
        parameters={"eta": 0.5, "noise": 0.5, **parameters},
        vectors={"trained": ["w"], "fixed": ["u"]},
        names={"Q": "w.w", "R": "w.u"},
        clusters={"all": {"label": "u + noise*xi"}},
        student={"output": "w", "loss": "(y - w)^2/2"},
        training={"learning_rate": "eta"},
        observables={"excess": "(u - w)^2/2"},
    )


def declare_replay(parameters, start):
    return symdyn.Model(
        parameters=parameters,
        functions={"g": "erf(z/sqrt(2))"},
        vectors={"trained": ["w"], "fixed": ["u_1", "u_2"]},
        overlaps={
            "w.w": start["Q"],
            "w.u_1": start["R_1"],
            "w.u_2": start["R_2"],
            "u_1.u_2": "similarity",
        },
        clusters={
            "first": {"weight": "replay", "label": "g(u_1)"},
            "second": {"weight": "1 - replay", "label": "g(u_2)"},
        },
        student={"output": "g(w)", "loss": "(y - yhat)^2/2"},
        training={"learning_rate": "eta"},
    )


def declare_rates_by_group(parameters):
    """The mixture with a rate for each group. The variance 0.1 is written into the fields."""
    plus, minus = "(sign(u_plus) - sqrt(0.1)*w)", "(sign(u_minus) - w)"
    return symdyn.Model(
        parameters={name: parameters[name] for name in ("rho", "eta_plus", "eta_minus")},
        random={"r": "bernoulli(rho)"},
        vectors={"trained": ["w"], "fixed": ["u_plus", "u_minus"]},
        overlaps={"u_plus.u_minus": parameters["teacher_overlap"]},
        clusters={"all": {}},
        training={
            "learning_rate": 1,
            "update": {"w": f"r*eta_plus*sqrt(0.1)*{plus} + (1 - r)*eta_minus*{minus}"},
        },
        observables={"loss_plus": f"{plus}^2", "loss_minus": f"{minus}^2"},
    )


def declare_plain(equations, initial, **parameters):
    return symdyn.Model(parameters=parameters, equations=equations, initial=initial)


def optimize_case(spec):
    parameters, terms = spec["parameters"], spec["minimize"]
    model = {
        "regression": lambda: declare_regression(**parameters),
        "replay": lambda: declare_replay(parameters, spec["start"]),
        "mixture_by_group": lambda: declare_rates_by_group(parameters),
    }.get(spec["model"], lambda: symdyn.load(spec["model"], **parameters))()
    objective = {"minimize": WORST if len(terms) > 1 else terms[0]}
    if terms == ["integrated_squared_gap"]:
        objective = {"running": GAP}
    at_end = [f"{formula} <= 0" for formula in spec.get("at_end", [])]
    return model.optimize(
        spec["horizon"], spec["controls"], mean=spec.get("mean"), at_end=at_end, **objective
    )
