"""A prediction with the record of how it was made: as plain arrays, or as a Dataset."""

from typing import TYPE_CHECKING

import numpy as np

from symdyn.core.dataset import TimeSeries, describe_provenance
from symdyn.core.errors import RunError, attach_partial
from symdyn.notation.names import choose_display_names
from symdyn.solve.formulation import Formulation
from symdyn.solve.solution import Prediction

if TYPE_CHECKING:
    import xarray as xr


def collect_series(
    formulation: Formulation, times: np.ndarray, solved: Prediction
) -> tuple[TimeSeries, RunError | None]:
    """The times before any failure, and that failure."""
    failure, first = solved.failure, np.inf
    for name, array in solved.values.items():  # the state comes first, and fails with the run
        is_wrong = ~np.isfinite(array).reshape(len(times), -1).all(axis=1)
        if (since := times[is_wrong].min(initial=np.inf)) < first:
            if not failure or first < np.inf:
                failure = RunError(f"{name} is not a finite number at t = {since:.6g}")
            first = since
    instance = formulation.instance
    unread = instance.declaration.tables.keys() - formulation.signature.parameters.ranks.keys()
    parameters = {name: v for name, v in instance.parameters.items() if name not in unread}
    model: dict[str, object] = {"model": instance.declaration.name, "parameters": parameters}
    model["symbols"] = choose_display_names(instance.declaration)
    values = {name: array[times < first] for name, array in solved.values.items()}
    attrs = describe_provenance("theory", **model, **solved.details)
    return TimeSeries(times[times < first], values, attrs), failure


def label_solution(
    series: TimeSeries, failure: RunError | None, kind: "type[xr.Dataset] | None" = None
) -> "xr.Dataset":
    """If any of it failed, the times before that go with the error."""
    data = series.label(kind)
    if failure:
        raise attach_partial(failure, data)
    return data
