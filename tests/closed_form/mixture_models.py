"""The teacher mixture for any number of clusters, and the reference values for it."""

import itertools
import json
from pathlib import Path

import numpy as np

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/teacher-mixture.json").read_text())
STARTS = {"M": "M0", "R_plus": "R0_plus", "R_minus": "R0_minus", "Q": "Q0"}


def settings_of(case):
    return case["params"] | {STARTS[name]: value for name, value in case["initial"].items()}


def mixture_tables(parameters, start):
    """Cluster j has the mean v_j and the teacher u_j. Every number is a parameter."""
    count = len(parameters["rho"])
    values = {
        "eta": parameters["eta"],
        "weight_decay": parameters["weight_decay"],
        "Q0": start["Q"],
    }
    overlaps, names, clusters = {"w.w": "Q0"}, {}, {}

    def declare(pair, name, value):
        overlaps[pair], values[name] = name, float(value)

    for i, j in itertools.product(range(count), repeat=2):
        a, b = i + 1, j + 1
        declare(f"u{a}.v{b}", f"C{a}{b}", parameters["teacher_shift"][i][j])
        if i <= j:
            declare(f"v{a}.v{b}", f"V{a}{b}", parameters["shift_gram"][i][j])
        if i < j:
            declare(f"u{a}.u{b}", f"T{a}{b}", parameters["teacher_gram"][i][j])
    for (state, vector), j in itertools.product((("M", "v"), ("R", "u")), range(1, count + 1)):
        declare(f"w.{vector}{j}", f"{state}0_{j}", start[state][j - 1])
        names[f"{state}{j}"] = f"w.{vector}{j}"
    for j in range(1, count + 1):
        values |= {f"rho{j}": parameters["rho"][j - 1], f"delta{j}": parameters["delta"][j - 1]}
        cluster = {"weight": f"rho{j}", "mean": f"v{j}", "variance": f"delta{j}"}
        clusters[f"c{j}"] = cluster | {"label": f"sign(u{j})"}
    return {
        "name": "mixture",
        "parameters": values,
        "vectors": {"trained": ["w"], "fixed": [pair[2:] for pair in names.values()]},
        "overlaps": overlaps,
        "names": names | {"Q": "w.w"},
        "clusters": clusters,
        "student": {"output": "w", "loss": "(y - yhat)**2 / 2"},
        "training": {"learning_rate": "eta", "weight_decay": "weight_decay"},
        "observables": {"loss": "(y - yhat)**2", "error": "(1 - y*sign(yhat)) / 2"},
    }


def three_clusters():
    case = REFERENCE["mixture_cases"]["three_clusters"]
    return mixture_tables(case["params"], case["initial"])


def random_mixture(count, seed=0):
    rng = np.random.default_rng(seed)
    u, v, (w,) = (rng.normal(size=(rows, 20)) / 20**0.5 for rows in (count, count, 1))
    u /= np.linalg.norm(u, axis=1, keepdims=True)
    parameters = {
        "rho": [1 / count] * count,
        "delta": rng.uniform(0.3, 1.5, count).tolist(),
        "shift_gram": v @ v.T,
        "teacher_shift": u @ v.T,
        "teacher_gram": u @ u.T,
        "eta": 0.4,
        "weight_decay": 0.01,
    }
    return mixture_tables(parameters, {"M": v @ w, "R": u @ w, "Q": float(w @ w)})
