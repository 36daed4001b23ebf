"""One student and one teacher, to which a test adds what it is about."""

from pathlib import Path

import symdyn

MODELS = Path(__file__).parent.parent / "reference" / "models"
HALVES = {"loud": 0.25, "quiet": 0.75}


def one_unit(*, g="z", variance=1, training=(), label="u + 0.3*xi", **tables):
    source = {
        "parameters": {"eta": 0.5},
        "functions": {"g": g},
        "vectors": {"trained": ["w"], "fixed": ["u"]},
        "overlaps": {"w.w": 0.5, "w.u": 0.1},
        "names": {"Q": "w.w", "R": "w.u"},
        "clusters": {"all": {"variance": variance, "label": label}},
        "student": {"output": "g(w)", "loss": "(y - yhat)^2/2"},
        "training": {"learning_rate": "eta", **dict(training)},
    }
    return symdyn.Model(**source | tables)


def two_blocks(**changes):
    return one_unit(**{"blocks": HALVES, "variance": {"loud": 2.5, "quiet": 0.5}} | changes)


def on_spectrum(law, **changes):
    return one_unit(**{"spectrum": {"s": law}, "variance": "s"} | changes)
