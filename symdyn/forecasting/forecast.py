"""Forecast each group's learning curve for a linear head, from the rows of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from symdyn.core.arguments import check_choice, check_number, check_whole_number
from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError, UnsupportedError, quote
from symdyn.core.progress import Progress, shows_work
from symdyn.forecasting import caveats, checks, landmarks, statistics
from symdyn.forecasting import shares as sampling
from symdyn.forecasting.metrics import METRICS
from symdyn.forecasting.mixture import fit_mixture
from symdyn.forecasting.problem import (
    TRAINING_LOSSES,
    HeadProblem,
    MeasuredTable,
    build_system,
    check_logistic_size,
)
from symdyn.forecasting.report import Forecast, label_by_step
from symdyn.forecasting.statistics import Preparation
from symdyn.forecasting.tables.columns import names_columns
from symdyn.forecasting.tables.table import DataTable

DEFAULT_PART_OF_LIMIT = 0.1


@shows_work("forecasting")
def forecast(
    data: Any,
    label: Any,
    group: Any = None,
    *,
    lr: float | None = None,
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
    loss: str = "squared",
    batch: int = 1,
    metric: str | None = None,
    best_shares: bool | None = None,
    categorical: Sequence[str] = (),
    drop_missing: bool = False,
    no_header: bool = False,
    encoding: str | None = None,
) -> Forecast:
    """Forecast each group's learning curve and error rates for a linear head on a table.

    Each step draws a row, and sets w ← w - lr (∇ℓ + weight_decay w). The loss ℓ is (y - w·x)²/2,
    or log(1 + exp(-y w·x)).

    Parameters
    ----------
    data : path, DataFrame, mapping of columns or matrix
        The training rows.
    label : str or array
        The column of labels, or the labels themselves.
    group : str, list of str or array, optional
        Likewise for the groups. Several columns make a group of each combination of values.
    lr : float, optional
        The step size, with no factor of the dimension. By default a tenth of the stable limit.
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
    loss : {"squared", "logistic"}
        What is trained on, and reported as the loss. The logistic loss needs two classes.
    batch : int
        The number of rows whose gradients are averaged in a step.
    metric : {"loss", "error", "false_positive", "false_negative"}, optional
        What the best stop and the best shares compare between groups. By default the loss.
    best_shares : bool, optional
        Search for the shares that serve the worst group best. By default, if that is quick.
    categorical : sequence of str
        Columns to encode as categories, although they hold numbers or many values.
    drop_missing : bool
        Leave out the rows that lack a value, and say how many there are.
    no_header : bool
        The text file has no header. Its columns are then named 1, 2 and so on.
    encoding : str, optional
        The text file's encoding, if it is not UTF-8, UTF-16 or Windows-1252.

    Returns
    -------
    Forecast

    Raises
    ------
    DivergenceError
        If the loss is squared and ``lr`` is above the limit of stability.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.random.default_rng(0).normal(size=(2000, 20))
    >>> groups = np.where(x[:, 1] > 1, "few", "many")
    >>> symdyn.forecast(x, x[:, 0] > 0, groups, lr=0.001).groups
    ['few', 'many']
    >>> found = symdyn.forecast(x, x[:, 0] > 0, groups, loss="logistic", steps=[0, 1000])
    >>> found["error_few"].values.round(2)
    array([0.5 , 0.02])
    """
    sgd = checks.HeadTraining(
        np.nan if lr is None else checks.check_rate(lr),
        checks.check_decay(weight_decay),
        check_choice(loss, "loss", list(TRAINING_LOSSES)),
        check_whole_number(batch, "the batch", 1, checks.MAX_BATCH),
    )
    at = checks.choose_steps(steps)
    min_progress = check_number(min_progress, "the least progress", 0, 1)
    runs, seed = checks.check_runs_and_seed(runs, seed)
    chosen = (
        "loss" if metric is None else check_choice(str(metric).replace("-", "_"), "metric", METRICS)
    )
    has_mixture = loss == "squared" and sgd.batch == 1
    if explain and not has_mixture:
        raise UnsupportedError(
            "the teacher mixture is solved for the squared loss, without batches"
        )

    reading: dict[str, Any] = {
        "decimal": decimal,
        "numeric_labels": numeric_labels,
        "drop_missing": drop_missing,
        "no_header": no_header,
        "encoding": encoding,
    }
    columns: dict[str, Any] = {"features": features, "ignore": ignore, "categorical": categorical}
    check_size = check_logistic_size if loss == "logistic" else None
    table = DataTable(data, label, group, **columns, **reading, check_size=check_size)
    tables = {"": table}
    if held_out is not None:
        other = DataTable(*_split_held_out(held_out, label, group), like=table, **reading)
        tables = {"train_": table, "": other}
    parts = _measure_tables(tables, intercept, standardize)
    trained, classes = parts[0].moments, table.labels.classes
    if not classes and (loss == "logistic" or chosen != "loss"):
        raise ArgumentError(
            f"{'the logistic loss' if loss == 'logistic' else 'an error rate'} needs labels of "
            "exactly two classes, and these are read as numbers"
        )
    drawn = sampling.resolve_shares(trained, shares)
    system = build_system(parts, drawn, loss, sgd.batch)
    problem = HeadProblem(parts, system, sgd, int(at.max()), progress)
    limit = caveats.find_limit(problem)
    if lr is None:
        sgd = replace(sgd, rate=DEFAULT_PART_OF_LIMIT * limit.rate)
        problem = replace(problem, sgd=sgd)
    limiting_columns, cause = _check_rate(problem, limit, chosen)

    # Programs that ask for neither rely on `crossings` and `verification` holding losses alone.
    compared = ["loss"] if not classes or (loss == "squared" and metric is None) else list(METRICS)
    outcome = replace(
        _make_forecast(problem, at, limit.rate, chosen, compared, min_progress),
        limiting_columns=limiting_columns,
        limit_cause=cause,
        best_shares=_search_shares(problem, chosen, best_shares),
    )
    if classes and has_mixture:
        mixture = fit_mixture(trained, drawn, intercept, sgd.rate, sgd.decay)
        outcome = replace(outcome, mixture=mixture)
    if explain:
        outcome = _add_explanation(outcome, problem)
    details = {
        "source": table.title,
        "rows": int(trained.counts.sum()),
        "features": trained.x.shape[1] - intercept,
        "weight_decay": sgd.decay,
        "intercept": intercept,
        "standardize": standardize,
        "shares": dict(zip(trained.names, drawn, strict=True)),
    }
    if verify:
        from symdyn.forecasting.real_runs import average_real_runs  # numba is slow to import

        real = average_real_runs(parts, drawn, sgd, at, runs, seed, progress)
        names = {own: parts[-1].name_columns(own) for own in (METRICS if classes else ["loss"])}
        outcome = outcome.with_verification(names, real, compared)
        details |= {"runs": runs, "seed": seed}
    return outcome.with_provenance("forecast", **details)


def _split_held_out(held_out: Any, label: Any, group: Any) -> tuple[Any, Any, Any]:
    if isinstance(held_out, tuple):
        if len(held_out) == (2 if group is None else 3):
            return held_out[0], held_out[1], None if group is None else held_out[2]
    elif all(role is None or names_columns(role, held_out) for role in (label, group)):
        return held_out, label, group
    raise ArgumentError("give held_out as (features, labels, groups), like the training data")


def _measure_tables(
    tables: dict[str, DataTable], intercept: bool, standardize: bool
) -> list[MeasuredTable]:
    trained = next(iter(tables.values()))
    preparation = (
        statistics.fit_standardisation(trained, intercept)
        if standardize
        else Preparation(intercept)
    )
    parts = [
        MeasuredTable(prefix, table, preparation, statistics.gather_moments(table, preparation))
        for prefix, table in tables.items()
    ]
    if unseen := [name for name in parts[-1].moments.names if name not in parts[0].moments.names]:
        warn(f"no training row is in the held-out groups {', '.join(map(quote, unseen[:5]))}")
    for name in caveats.find_leaks(parts[0])[:5]:
        warn(f"the label follows from the feature {quote(name)} alone; --ignore leaves it out")
    return parts


def _check_rate(problem: HeadProblem, limit: caveats.Limit, metric: str) -> tuple[list[str], str]:
    """Refuse a rate that diverges, and warn of a poor forecast. Returns what sets the limit."""
    columns, cause = caveats.explain_limit(problem, limit)
    sgd = problem.sgd
    if sgd.loss == "squared":
        checks.check_stable(sgd.rate, sgd.decay, limit.rate, f" ({cause})" if cause else "")
    else:  # a bounded gradient never diverges
        checks.check_shrinking(sgd.rate, sgd.decay)
    for caveat in caveats.list_caveats(problem, limit, metric):
        warn(caveat)
    if columns and limit.rate < limit.bulk / 10:
        warn(f"the largest stable rate is only {limit.rate:.4g} ({cause})")
    return columns, cause


def _make_forecast(
    problem: HeadProblem,
    steps: np.ndarray,
    limit: float,
    metric: str,
    compared: list[str],
    min_progress: float,
) -> Forecast:
    measured, table, last = problem.parts[-1], problem.parts[0].table, problem.last
    parts, classes = problem.parts[::-1], table.labels.classes
    curves = [problem.predict_curves(part, steps, bool(classes)) for part in parts]

    def tabulate(steps: np.ndarray) -> xr.Dataset:
        values: dict[str, np.ndarray] = {}
        for name in curves[0]:
            for part, own in zip(parts, curves, strict=True):
                values |= zip(part.name_columns(name), own[name](steps).T, strict=True)
        return label_by_step(steps, values)

    crossings: dict[str, list[float]] | None = None
    if len(measured.moments.names) <= landmarks.MAX_CROSSING_GROUPS:
        crossings = {}
        for name in compared:
            columns, own = measured.name_columns(name)[1:], _select_groups(curves[0][name])
            crossings |= landmarks.find_crossings(own, columns, last, is_rate=name != "loss")
    stop = landmarks.find_best_stop(
        _select_groups(curves[0][metric]),
        lambda at: curves[0]["loss"](at)[:, 0],
        last,
        min_progress,
        is_rate=metric != "loss",
    )
    return Forecast(
        tabulate(steps),
        tabulate(landmarks.make_step_grid(last)),
        problem.equations,
        limit,
        sgd=problem.sgd,
        groups=measured.moments.names,
        classes=classes,
        crossings=crossings,
        best_stop=stop,
        metric=metric,
        encoded={table.layout.columns[i]: own.levels for i, own in table.layout.categories.items()},
        dropped_rows=[part.table.dropped_rows for part in problem.parts],
    )


def _select_groups(curves: landmarks.Curves) -> landmarks.Curves:
    return lambda steps: curves(steps)[:, 1:]


def _search_shares(
    problem: HeadProblem, metric: str, asked: bool | None
) -> sampling.BestShares | None:
    groups = len(problem.system.shares)
    if not 1 < groups <= sampling.MAX_SEARCHED_GROUPS:
        if asked:
            raise UnsupportedError(
                f"shares are searched for 2 to {sampling.MAX_SEARCHED_GROUPS} groups, not {groups}"
            )
        return None
    if asked or (asked is None and sampling.is_search_quick(problem, metric)):
        return sampling.find_best_shares(problem, metric)
    return None


def _add_explanation(outcome: Forecast, problem: HeadProblem) -> Forecast:
    from symdyn.forecasting.phases import explain_phases  # this loads the compiled model

    if outcome.mixture is None:
        raise UnsupportedError(
            "a teacher mixture needs two groups, each with both of two labels and varying features"
        )
    trained = replace(problem.parts[0], prefix="mixture_")
    explanation, curves = explain_phases(
        outcome.mixture,
        trained.moments.names,
        lambda steps: problem.squared_losses(steps)[:, :2],
        problem.last,
    )

    def extended(data: xr.Dataset) -> xr.Dataset:
        losses = trained.with_overall(curves(data["steps"].values))
        columns = zip(trained.name_columns("loss"), losses.T, strict=True)
        return data.assign({name: ("steps", column) for name, column in columns})

    data, curve = extended(outcome.data), extended(outcome.curve)
    return replace(outcome, data=data, curve=curve, explanation=explanation)
