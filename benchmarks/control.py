"""Optimal protocols beside CasADi with IPOPT, on the same problems and the same pieces.

Usage: python benchmarks/control.py [WORD ...], which runs the rows that hold one of the words.
It needs the extra `benchmarks`.
"""

import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import control_casadi as rival
import numpy as np
from timing import time_call, time_process

import symdyn
from symdyn.control.optimize import prepare_functions
from symdyn.control.request import read_request
from symdyn.control.search import ProtocolSearch, SearchPlan
from symdyn.papers.mixture_data import DOUBLE, MAGNITUDE

PIECES, REPEATS = 32, 3
RK4_ERROR = 1e-6
"""Of the best constant's value. CasADi is allowed more if symdyn's own steps err by more."""
WORST, GAP = "max(loss_plus, loss_minus)", "(loss_plus - loss_minus)**2"
COLD = "symdyn optimize from an empty cache"


class Case(NamedTuple):
    model: symdyn.Model
    write_system: Callable[[Mapping[str, Any]], rival.System]
    until: float
    control: str
    bounds: tuple[float, float]
    mesh: str
    objective: dict[str, Any]


def list_cases() -> dict[str, Case]:
    regression = symdyn.Model(
        parameters={"eta": 0.5, "noise": 0.5},
        equations={"D": "-2*eta*D + eta**2*(D + noise**2)"},
        initial={"D": 1},
    )
    seven, four = (symdyn.load("teacher_mixture").set(each) for each in (MAGNITUDE, DOUBLE))
    worst, error = {"minimize": WORST}, {"minimize": "generalisation_error"}
    write_gap = partial(rival.write_mixture, integrates_gap=True)
    return {
        "regression": Case(
            regression, rival.write_regression, 20, "eta", (0, 2), "uniform", {"minimize": "D/2"}
        ),
        "Fig. 7, worst": Case(seven, rival.write_mixture, 100, "rho", (0, 1), "uniform", worst),
        "Fig. 4, worst": Case(four, rival.write_mixture, 300, "rho", (0, 1), "cosine", worst),
        "Fig. 4, gap": Case(four, write_gap, 300, "rho", (0, 1), "cosine", {"running": GAP}),
        "committee": Case(
            symdyn.load("committee"), rival.write_committee, 100, "eta", (0, 3), "cosine", error
        ),
    }


def time_descent(case: Case) -> float:
    """From the best constant to the optimum, with the choice of the steps."""
    request = read_request(case.until, {case.control: case.bounds}, **case.objective)
    functions = prepare_functions(case.model._pipeline.dynamics, request)
    search = ProtocolSearch(functions, request, SearchPlan(PIECES, case.mesh, 0, 0))
    return time_call(partial(search.refine, search.find_best_constants(), None), REPEATS)


def time_rival(
    case: Case, system: rival.System, ours: symdyn.Protocol, substeps: int, expand: bool
) -> tuple[float, float, np.ndarray]:
    """The times with and without building, and the protocol."""
    assert ours.constants
    built: list[rival.MultipleShooting] = []
    building = time_call(
        lambda: built.append(rival.MultipleShooting(system, ours.edges, substeps, expand))
    )
    solve = partial(built[0].solve, ours.constants[case.control], case.bounds)
    protocol, statistics = solve(), built[0].solver.stats()
    solving = time_call(solve, REPEATS)
    outcome = f"{statistics['return_status']} in {statistics['iter_count']} iterations"
    print(
        f"  CasADi, {'expanded' if expand else 'mapped'}: {building:.3f} s to build, "
        f"{solving:.3f} s to solve; {outcome}"
    )
    return building + solving, solving, protocol


def compare_case(case: Case) -> None:
    options = {"pieces": PIECES, "mesh": case.mesh, "starts": 0, **case.objective}
    optimize = partial(case.model.optimize, case.until, {case.control: case.bounds}, **options)
    ours, system = optimize(), case.write_system(case.model.parameters)
    times = {"optimize": time_call(optimize, REPEATS), "its descent": time_descent(case)}
    assert ours.constant_value
    error = max(RK4_ERROR * ours.constant_value, abs(ours.value_by_pieces[PIECES] - ours.value))
    substeps = rival.count_substeps(system, ours.edges, ours.controls[case.control], error)
    print(f"  an error of {error:.1e} takes {substeps} steps of RK4 in each piece")
    wholes, solves, protocols = zip(
        *(time_rival(case, system, ours, substeps, expand) for expand in (False, True)), strict=True
    )
    judge = partial(rival.judge_protocol, system, ours.edges)
    value, theirs = judge(ours.controls[case.control]), min(map(judge, protocols))
    if abs(value / ours.value - 1) > RK4_ERROR:
        raise RuntimeError(f"the two sets of equations give {ours.value} and {value}")
    print(f"  value {value:.10g}; CasADi's differs by {theirs / value - 1:+.1e} of it")
    for name, seconds in times.items():
        print(
            f"  {name}: {seconds:.3f} s; CasADi takes {min(wholes) / seconds:.2f} times that, "
            f"or {min(solves) / seconds:.2f} once built",
            flush=True,
        )


def time_cold_command() -> None:
    command = "-m symdyn optimize teacher_mixture --until 100 --control rho=0:1 --minimize"
    with tempfile.TemporaryDirectory() as folder:
        cold, again = (time_process(folder, *command.split(), WORST) for _ in range(2))
    print(f"  {cold:.1f} s, and {again:.1f} s again")


def main(words: list[str]) -> None:
    rows: dict[str, Callable[[], None]] = {
        name: partial(compare_case, case) for name, case in list_cases().items()
    }
    for name, run in (rows | {COLD: time_cold_command}).items():
        if not words or any(word in name for word in words):
            print(name, flush=True)
            run()


if __name__ == "__main__":
    main(sys.argv[1:])
