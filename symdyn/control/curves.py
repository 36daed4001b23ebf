"""The curves by which a protocol is judged, under it and under the best constants."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from symdyn.control.functions import ControlFunctions
from symdyn.control.optimum import Optimum
from symdyn.control.trace import trace_protocol
from symdyn.core.dataset import TimeSeries
from symdyn.core.errors import check_known
from symdyn.model.axes import find_atoms_named, name_of
from symdyn.model.readouts import report_state
from symdyn.notation.labels import MathLabels
from symdyn.notation.names import choose_display_names
from symdyn.plots.curves import MAX_LABELS
from symdyn.plots.panels import group_names
from symdyn.plots.protocol import CurvePair, draw_protocol

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS = 600


def plot_optimum(
    functions: ControlFunctions, optimum: Optimum, names: Sequence[str] | None
) -> "Figure":
    """By default, what the objective and the constraints read."""
    dynamics, until = functions.dynamics, optimum.request.until
    known = [*dynamics.observable_names, *dict(dynamics.entries)]
    read = map(name_of, find_atoms_named(functions.goals.formulas, known))
    check_known(names or (), known, "quantity")
    names = list(names or sorted(set(read), key=known.index) or known[:1])
    times = until * np.sin(np.linspace(0, np.pi / 2, _POINTS)) ** 2
    protocol = np.transpose(list(optimum.controls.values()))
    optimal = _sample_curves(functions, optimum.edges, protocol, times, names)
    constants, steady = optimum.constants or {}, {}
    if constants:
        row = np.array([list(constants.values())])
        steady = _sample_curves(functions, np.array([0, until]), row, times, names)
    panels = [
        {x: CurvePair(optimal[x], steady.get(x)) for x in optimal if x.partition("[")[0] in group}
        for group in group_names(names).values()
    ]
    controls = {x: CurvePair(v, constants.get(x)) for x, v in optimum.controls.items()}
    panels = [dict(list(panel.items())[:MAX_LABELS]) for panel in panels]
    labels = MathLabels(choose_display_names(dynamics.instance.declaration))
    return draw_protocol(optimum.edges, controls, times, panels, labels)


def _sample_curves(
    functions: ControlFunctions,
    edges: np.ndarray,
    protocol: np.ndarray,
    times: np.ndarray,
    names: list[str],
) -> dict[str, np.ndarray]:
    dynamics, trace = functions.dynamics, trace_protocol(functions, edges, protocol)
    rows = np.unique(np.searchsorted(trace.times, times).clip(0, len(trace.times) - 1))
    moved = {
        x: trace.rows[rows, k, None]
        for x, k in zip(functions.controls.moving, functions.columns, strict=True)
    }
    instance = replace(dynamics.instance, numbers=dynamics.instance.numbers | moved)
    values = report_state(instance, trace.times[rows], dynamics.split_state(trace.states[rows]))
    values |= zip(
        dynamics.observable_names, trace.evaluate(dynamics.code.observables, rows).T, strict=True
    )
    columns = TimeSeries(
        trace.times[rows], {name: values[name] for name in names}, {}
    ).list_columns()
    sampled = columns.pop("t")
    return {name: np.interp(times, sampled, column) for name, column in columns.items()}
