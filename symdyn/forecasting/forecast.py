"""Forecast each group's learning curve for a linear head, from one pass over the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from symdyn.core.arguments import check_number
from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError, UnsupportedError, quote, suggest_name
from symdyn.core.progress import Progress, shows_work
from symdyn.forecasting import caveats, checks, landmarks, statistics, volterra
from symdyn.forecasting import verify as real
from symdyn.forecasting.mixture import fit_mixture
from symdyn.forecasting.moments import derive_moment_equations
from symdyn.forecasting.report import Forecast, label_by_step
from symdyn.forecasting.statistics import GroupMoments, Preparation
from symdyn.forecasting.tables.cells import tidy_name
from symdyn.forecasting.tables.table import DataTable

MAX_VERIFIED_CELLS = 2**28
LARGE_FEATURES = 3.0
"""A root mean square above which the features' units are a likely cause of divergence."""


@dataclass(frozen=True)
class _MeasuredTable:
    """A table on which the loss is measured. Its variables' names start with ``prefix``."""

    prefix: str
    table: DataTable
    moments: GroupMoments

    @property
    def names(self) -> list[str]:
        return [f"{self.prefix}loss", *(f"{self.prefix}loss_{name}" for name in self.moments.names)]

    def with_overall(self, losses: np.ndarray) -> np.ndarray:
        counts = self.moments.counts
        return np.column_stack([losses @ counts / counts.sum(), losses])

    def columns(self, losses: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self.with_overall(losses).T, strict=True))


@shows_work("forecasting")
def forecast(
    data: Any,
    label: Any,
    group: Any = None,
    *,
    lr: float,
    steps: ArrayLike | None = None,
    weight_decay: float = 0.0,
    intercept: bool = False,
    standardize: bool = False,
    shares: Mapping[Any, float] | Literal["equal"] | None = None,
    held_out: Any = None,
    min_progress: float = 0.5,
    explain: bool = False,
    verify: bool = False,
    runs: int = 40,
    seed: int = 0,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
    numeric_labels: bool = False,
    progress: Progress | None = None,
) -> Forecast:
    """Forecast each group's learning curve for a linear head, from one pass over a table.

    The update is w ← w + lr ((y - w·x) x - weight_decay w), with one row drawn at each step.

    Parameters
    ----------
    data : path, DataFrame, mapping of columns or matrix
        The training rows.
    label : str or array
        The column of labels, or the labels themselves.
    group : str or array, optional
        Likewise for the groups.
    lr : float
        The step size, with no factor of the dimension.
    steps : sequence of int, optional
        When to report. By default twice a decade up to a million.
    weight_decay : float
        As in the update above. It acts on the intercept too.
    intercept : bool
        Add a feature that is always 1.
    standardize : bool
        Give each feature mean 0 and variance 1 over the training rows.
    shares : mapping or "equal", optional
        How often each group is drawn. Groups left out divide the rest by their sizes.
    held_out : table or tuple, optional
        Rows on which to measure the losses: a table like ``data``, or (data, label, group).
    min_progress : float
        The part of the loss's fall that must come before the best stop.
    explain : bool
        Solve the nearest teacher mixture, and compare its phases.
    verify : bool
        Also train for real, and report the gap.
    runs : int
        The number of real runs.
    seed : int
        Fixes every random number.
    features : sequence of str, optional
        The columns to use, by default all others.
    ignore : sequence of str
        Columns to leave out.
    decimal : str, optional
        The decimal mark, where the file does not show it.
    numeric_labels : bool
        Keep a label of only two values as numbers, and not as -1 and +1.
    progress : callable, optional
        Is told the fraction of the work that is done.

    Returns
    -------
    Forecast

    Raises
    ------
    DivergenceError
        If ``lr`` is above the limit of stability.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.random.default_rng(0).normal(size=(2000, 20))
    >>> groups = np.where(x[:, 1] > 1, "few", "many")
    >>> symdyn.forecast(x, x[:, 0] > 0, groups, lr=0.001).groups
    ['few', 'many']
    """
    lr, decay = checks.check_rate_and_decay(lr, weight_decay)
    at = checks.choose_steps(steps)
    min_progress = check_number(min_progress, "the least progress", 0, 1)
    runs, seed = checks.check_runs_and_seed(runs, seed)

    reading: dict[str, Any] = {"decimal": decimal, "numeric_labels": numeric_labels}
    table = DataTable(data, label, group, features=features, ignore=ignore, **reading)
    tables = {"": table}
    if held_out is not None:
        other = DataTable(*_split_held_out(held_out, label, group), like=table, **reading)
        tables = {"train_": table, "": other}
    preparation = (
        statistics.fit_standardisation(table, intercept) if standardize else Preparation(intercept)
    )
    parts = [
        _MeasuredTable(key, own, statistics.gather_moments(own, preparation))
        for key, own in tables.items()
    ]
    trained = parts[0].moments
    _warn_of_lookalikes(trained.names)
    drawn = _resolve_sampling_shares(trained, shares)
    system = _build_system(parts, drawn)
    limit = _check_rate(system, trained, lr, decay)
    losses = system.losses(lr, decay)
    outcome = _make_forecast(parts, losses, at, system, limit, min_progress)
    if outcome.classes:
        outcome = replace(outcome, mixture=fit_mixture(trained, drawn, intercept, lr, decay))
    if explain:
        outcome = _add_explanation(outcome, parts[0], lambda steps: losses(steps)[:, :2])
    details = {
        "source": table.title,
        "rows": int(trained.counts.sum()),
        "features": trained.x.shape[1] - intercept,
        "lr": lr,
        "weight_decay": decay,
        "intercept": intercept,
        "standardize": standardize,
        "shares": dict(zip(trained.names, drawn, strict=True)),
    }
    if verify:
        reached, run = _prepare_real_run(parts, preparation, drawn, at, runs, lr, decay)
        outcome = outcome.with_verification(
            parts[-1].names, real.average_runs(run, reached, at, runs, seed, progress)
        )
        details |= {"runs": runs, "seed": seed}
    return outcome.with_provenance("forecast", **details)


def _make_forecast(
    parts: list[_MeasuredTable],
    losses: landmarks.Curves,
    steps: np.ndarray,
    system: volterra.Volterra,
    limit: float,
    min_progress: float,
) -> Forecast:
    measured, last = parts[-1], int(steps.max())
    count = len(measured.moments.names)

    def table(steps: np.ndarray) -> xr.Dataset:
        blocks = np.split(losses(steps), [len(system.shares)], axis=1)
        values: dict[str, np.ndarray] = {}
        for part, block in zip(parts, blocks, strict=False):
            values = part.columns(block) | values
        return label_by_step(steps, values)

    def curves(steps: np.ndarray) -> np.ndarray:
        return losses(steps)[:, -count:]

    listed, shares = count <= landmarks.MAX_CROSSING_GROUPS, measured.moments.shares
    return Forecast(
        table(steps),
        table(landmarks.make_step_grid(last)),
        system.equations,
        limit,
        groups=measured.moments.names,
        classes=measured.table.labels.classes,
        crossings=landmarks.find_crossings(curves, measured.names[1:], last) if listed else None,
        best_stop=landmarks.find_best_stop(curves, shares, last, min_progress)
        if count > 1
        else None,
    )


def _add_explanation(
    outcome: Forecast, trained: _MeasuredTable, losses: landmarks.Curves
) -> Forecast:
    from symdyn.forecasting.phases import explain_phases  # this loads the compiled model

    if outcome.mixture is None:
        raise UnsupportedError(
            "a teacher mixture needs two groups, each with both of two labels and varying features"
        )
    last = int(outcome.data["steps"].max())
    explanation, curves = explain_phases(outcome.mixture, trained.moments.names, losses, last)

    def extended(data: xr.Dataset) -> xr.Dataset:
        columns = replace(trained, prefix="mixture_").columns(curves(data["steps"].values))
        return data.assign({name: ("steps", column) for name, column in columns.items()})

    data, curve = extended(outcome.data), extended(outcome.curve)
    return replace(outcome, data=data, curve=curve, explanation=explanation)


def _split_held_out(held_out: Any, label: Any, group: Any) -> tuple[Any, Any, Any]:
    if isinstance(held_out, tuple):
        if len(held_out) == (2 if group is None else 3):
            return held_out[0], held_out[1], None if group is None else held_out[2]
    elif all(isinstance(name, str | int | None) for name in (label, group)):
        return held_out, label, group
    raise ArgumentError("give held_out as (features, labels, groups), like the training data")


def _warn_of_lookalikes(groups: Sequence[str]) -> None:
    first: dict[str, str] = {}
    for name in groups:
        if (other := first.setdefault(name.casefold().rstrip("."), name)) != name:
            message = f"{quote(other)} and {quote(name)} count as two groups; spell them alike"
            warn(f"{message} if they are one")
            return


def _resolve_sampling_shares(
    moments: GroupMoments, shares: Mapping[Any, float] | str | None
) -> np.ndarray:
    """Shares of all groups are scaled to sum to 1. Groups left out divide what remains."""
    names = moments.names
    if shares is None:
        return moments.shares
    if isinstance(shares, str) and shares == "equal":
        return np.full(len(names), 1 / len(names))
    if isinstance(shares, str) or not hasattr(shares, "items"):
        raise ArgumentError("the shares must be 'equal', or a share for each named group")
    result = np.full(len(names), np.nan)
    for key, value in shares.items():
        name = tidy_name(str(key))
        if name not in names:
            raise ArgumentError(f"there is no group {quote(name)}{suggest_name(name, names)}")
        result[names.index(name)] = check_number(value, f"the share of {quote(name)}", 0, 1e15)
    rest, given = np.isnan(result), np.nansum(result)
    if rest.any() and given > 1 + 1e-9:
        raise ArgumentError(f"the shares sum to {given:g}, which leaves none for the other groups")
    result[rest] = max(1 - given, 0) * moments.shares[rest] / moments.shares[rest].sum()
    if not result.any():
        raise ArgumentError("at least one group must have a share above 0")
    return result / result.sum()


def _build_system(parts: list[_MeasuredTable], shares: np.ndarray) -> volterra.Volterra:
    if shares @ parts[0].moments.length2 < 1e-100:
        raise ArgumentError("the features are all zero, or constant and standardised")
    return volterra.build_from_moments(
        derive_moment_equations(),
        shares,
        [matrix for part in parts for matrix in part.moments.xx],
        np.concatenate([part.moments.xy for part in parts]),
        np.concatenate([part.moments.yy for part in parts]),
    )


def _check_rate(system: volterra.Volterra, moments: GroupMoments, lr: float, decay: float) -> float:
    """The stability limit. Refuses a rate above it, and warns of a poor forecast."""
    bulk, tails = system.critical_rate(decay), caveats.find_tail_limit(system, moments, decay)
    limit = min(bulk, tails)
    cause = f" (heavy tails: a few long rows lower it from {bulk:.4g})" if tails < bulk / 2 else ""
    if (size := np.sqrt(system.shares @ moments.length2 / moments.x.shape[1])) > LARGE_FEATURES:
        cause += f". The features' root mean square is {size:.3g}; --standardize makes it 1"
    checks.check_stable(lr, decay, limit, cause)
    for caveat in caveats.list_caveats(system, moments, lr, limit):
        warn(caveat)
    return limit


def _prepare_real_run(
    parts: list[_MeasuredTable],
    preparation: Preparation,
    shares: np.ndarray,
    steps: np.ndarray,
    runs: int,
    rate: float,
    decay: float,
) -> tuple[np.ndarray, real.Run]:
    """The steps that real runs can reach, and a function that makes one run."""
    from symdyn.forecasting.training import (
        LoadedRows,  # numba is slow to import
        train_once,  # numba is slow to import
    )

    width = parts[0].moments.x.shape[1]
    cells = width * sum(int(part.moments.counts.sum()) for part in parts)
    if cells > MAX_VERIFIED_CELLS:
        raise UnsupportedError(
            f"real runs hold the rows in memory, up to {MAX_VERIFIED_CELLS:,} values, and there "
            f"are {cells:,}; verify on a sample of the rows"
        )
    reached = real.list_affordable_steps(steps, runs, width, cells / 4)
    loaded = [LoadedRows.load(part.table, preparation, part.moments.counts) for part in parts]
    sampler = loaded[0].sampler(shares)

    def run(rng: np.random.Generator) -> np.ndarray:
        weights = train_once(sampler, width, reached, rate, decay, rng)
        return parts[-1].with_overall(loaded[-1].losses(weights))

    return reached, run
