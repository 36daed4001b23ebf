"""What a formula costs beside the numbers that it stands for: python benchmarks/formulas.py"""

from collections.abc import Callable
from functools import partial

from timing import time_call

import symdyn

RULES = {"Hebb": "y", "Rosenblatt": "y*step(-y*w)", "AdaTron": "-w*step(-y*w)"}


def declare_rule(update: str) -> symdyn.Model:
    return symdyn.Model(
        parameters={"eta": 0.7},
        vectors={"trained": ["w"], "fixed": ["u"]},
        overlaps={"w.w": 0.26, "w.u": 0.1},
        clusters={"all": {"label": "sign(u)"}},
        training={"learning_rate": "eta", "update": {"w": update}},
        observables={"error": "(1 - y*sign(w))/2"},
    )


def report(name: str, numbers: Callable[[], object], formulas: Callable[[], object]) -> None:
    plain, derived = time_call(numbers), time_call(formulas)
    print(f"{name}: {derived:.1f} s, {derived / plain:.1f} times the numbers", flush=True)


def main() -> None:
    symdyn.load("phase_retrieval").solve(1)  # for the imports
    models = {name: declare_rule(update) for name, update in RULES.items()}
    for name, model in (models | {"logistic": symdyn.load("logistic")}).items():
        report(name, partial(model.solve, 1000), partial(model.asymptotics, late="error"))
    for name in ("oja", "committee_symmetric"):
        model = symdyn.load(name)
        report(name, model.analyze, partial(model.analyze, formulas=True))


if __name__ == "__main__":
    main()
