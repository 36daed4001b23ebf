"""Models with exchangeable units, each of which can be declared with or without the reduction."""

import copy

import symdyn
from symdyn.model.reader import read_model

ERF, RELU = "erf(z/sqrt(2))", "relu(z)"
START = {
    "Q0": "0.05 + 0.45*eye(K)",
    "R0": "0.04 + 0.2*eye(K, M)",
    "T": "0.1 + 0.9*eye(M)",
    "a0": "0.8*ones(K)",
    "b": "[1.1 for n in range(M)]",
}
EXTRAS = {"eta": 0.2, "eta_readout": 0.1, "noise": 0.3, "weight_decay": 0.02, "readout_decay": 0.05}


def merge(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return copy.deepcopy(changes)
    return base | {key: merge(base.get(key), value) for key, value in changes.items()}


def committee(changes=None, *, symmetric=True, g=ERF, **parameters):
    """The built-in `committee`, from a symmetric start and with every term turned on."""
    widths = {"K": 3, "M": parameters.get("K", 3)}
    own = {"parameters": START | EXTRAS | widths | parameters, "functions": {"g": g}}
    tables = merge(dict(read_model("committee").source), own | {"name": "case"})
    return symdyn.Model(
        **merge(merge(tables, {"reduction": {"symmetric": symmetric}}), changes or {})
    )


def output(formula):
    return {"student": {"output": formula}}


_BIASES = {"scalars": {"c": {"size": "K", "start": 0.3}}}
_BLOCKS = {
    "blocks": {"loud": 0.25, "quiet": 0.75},
    "clusters": {"all": {"variance": {"loud": 2.5, "quiet": 0.5}}},
}
_OJA = {"input": "w[i]", "w[k]": "-w[i]*w[k] * (1 if k == i else 0.5)"}
_PENALTY = "sum(Q[i, j]^2 for i in range(K) for j in range(K) if i != j)"

CASES = {
    "one unit": (None, {"K": 1, "g": RELU}),
    "one teacher": (None, {"M": 1, "R0": 0.1}),
    "unequal widths": (None, {"K": 4, "M": 2, "R0": "0.1*ones(K, M)", "g": RELU}),
    "listed entries": (
        None,
        {"K": 2, "Q0": [[0.5, 0.1], [0.1, 0.5]], "b": ["eta", "eta"], "a0": "linspace(1, 1, K)"},
    ),
    "single numbers": (None, {"Q0": 0.4, "R0": 0.05, "T": 1.5, "a0": 0.5}),
    "zero start": (None, {"Q0": 0, "R0": 0, "g": RELU}),
    "identical students": (None, {"Q0": "0.3*ones(K, K)", "R0": 0.1, "g": RELU}),
    "linear": (None, {"g": "z"}),
    "quadratic": (None, {"g": "z^2", "eta": 0.01, "eta_readout": 0.01}),
    "leaky": (None, {"g": "max(z, z/5)", "K": 2}),
    "cosine": (None, {"g": "cos(z)"}),
    "quadrature": ({"training": {"gradient_flow": True}}, {"g": "tanh(z)"}),
    "biases": (_BIASES | output("sum(a[i]*g(w[i] + c[i]) for i in range(K))"), {"K": 2}),
    "kinks with biases": (
        _BIASES | output("sum(a[i]*g(w[i] + c[i]) for i in range(K))"),
        {"g": RELU, "K": 2},
    ),
    "the other units": (
        {"training": {"update": {"w[i]": "y - w[i] - sum(w[j] for j in range(K) if j != i)/10"}}},
        {},
    ),
    "jumps": (
        {"training": {"update": {"w[i]": "(y - yhat)*step(w[i])", "a[i]": "0"}}},
        {"g": "sign(z)"},
    ),
    "schedule": (
        {"training": {"learning_rate": {"w[i]": "eta*b0[i]/(1 + t) if t < 1 else eta/5"}}},
        {"b0": "2*ones(K)"},
    ),
    "clusters": (
        {
            "vectors": {"fixed": ["u[M]", "m"]},
            "overlaps": {"u.m": 0.2, "w.m": 0.1},
            "clusters": {
                "all": {"weight": 0.7, "mean": "m", "variance": 0.5},
                "rest": {"weight": 0.3, "mean": "-sum(u[n] for n in range(M))/M", "label": 1},
            },
        },
        {"K": 2},
    ),
    "sphere": ({"training": {"spherical": ["w"]}}, {"g": RELU}),
    "update with a sum": (
        {
            "random": {"z[M]": "normal()"},
            "clusters": {"all": {"mean": "sum(z[n]*u[n] for n in range(M))"}},
            "training": {"update": {"w[i]": _OJA}},
        },
        {"g": "z", "eta": 0.1},
    ),
    "dropout": (
        {"random": {"r[K]": "bernoulli(0.8)"}} | output("sum(r[i]*g(w[i]) for i in range(K))"),
        {},
    ),
    "two layers": (
        {
            "vectors": {"trained": ["w[K]", "v[K]"]},
            "overlaps": {"v.v": 0.4, "w.v": "0.01 + 0.1*eye(K)", "u.v": 0.05},
        }
        | output("sum(a[i]*w[i]*v[i] for i in range(K))"),
        {"eta": 0.02},
    ),
    "a linear sum inside": (output("g(sum(a[i]*w[i] for i in range(K))/K)"), {}),
    "a penalty on the overlaps": (
        {
            "student": {"loss": f"(y - yhat)^2/2 + {_PENALTY}"},
            "observables": {"aligned": "sum(R[i, n]^2 for i in range(K) for n in range(M))/K"},
        },
        {},
    ),
    "a sum over no units": (
        {"clusters": {"all": {"label": "sum(c[k]*g(u[n]) for n in range(M) for k in range(P))"}}},
        {"c": [0.2, 0.7], "P": "len(c)"},
    ),
    "batch and momentum": ({"training": {"batch": 4, "momentum": 0.5}}, {}),
    "adam": ({"training": {"optimizer": "adam"}}, {"K": 2, "eta": 0.05}),
    "blocks": (_BLOCKS, {"K": 2}),
    "blocks on the sphere": (_BLOCKS | {"training": {"spherical": ["w"]}}, {"g": RELU}),
}


def make_case(name, symmetric=True):
    changes, options = CASES[name]
    return committee(changes, symmetric=symmetric, **options)
