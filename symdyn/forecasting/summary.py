"""A forecast's findings in words."""

from collections.abc import Iterator
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from symdyn.core.errors import quote
from symdyn.forecasting.landmarks import FIRST_RATE_STEP, MAX_CROSSING_GROUPS
from symdyn.forecasting.metrics import RATES
from symdyn.forecasting.shares import MAX_SEARCHED_GROUPS

if TYPE_CHECKING:
    from symdyn.forecasting.report import Forecast

LISTED_LEVELS = 6


def write_summary(forecast: "Forecast") -> list[str]:
    parts = (
        _describe_training,
        _describe_reading,
        _describe_rates,
        _describe_crossings,
        _describe_advice,
        _describe_verification,
        _describe_mixture,
    )
    return [line for describe in parts for line in describe(forecast)]


def _find_last_step(forecast: "Forecast") -> int:
    return int(forecast.data["steps"].max())


def _describe_training(forecast: "Forecast") -> Iterator[str]:
    sgd, cause = forecast.sgd, f" ({forecast.limit_cause})" if forecast.limit_cause else ""
    batches = f", in batches of {sgd.batch}" if sgd.batch > 1 else ""
    yield f"training: {sgd.loss} loss at the learning rate {sgd.rate:.4g}{batches}"
    when = "" if sgd.loss == "squared" else " near w = 0"
    yield f"largest stable learning rate{when}: {forecast.critical_learning_rate:.4g}{cause}"


def _describe_reading(forecast: "Forecast") -> Iterator[str]:
    if forecast.classes:
        yield f"labels: {forecast.classes[0]!r} is -1 and {forecast.classes[1]!r} is +1"
    elif forecast.groups:
        yield "labels: numeric targets"
    for column, levels in forecast.encoded.items():
        if len(levels) == 1:
            how = f"always {quote(levels[0])}, and so always 1"
        elif len(levels) == 2:
            how = f"0 for {quote(levels[0])} and 1 for {quote(levels[1])}"
        else:
            rest = len(levels) - LISTED_LEVELS
            how = "a column of 0 and 1 for each of " + ", ".join(map(quote, levels[:LISTED_LEVELS]))
            how += f" and {rest} more" if rest > 0 else ""
        yield f"encoded {quote(column)}: {how}"
    for count, table in zip(forecast.dropped_rows, ("training", "held-out"), strict=False):
        if count:
            yield f"{table} rows dropped for a missing value: {count:,}"


def _describe_rates(forecast: "Forecast") -> Iterator[str]:
    if not forecast.classes:
        return
    steps = forecast.data["steps"].values
    end = forecast.data.isel(steps=steps.argmax())
    rows = " on the held-out rows" if "train_loss" in forecast.data else ""
    yield f"error, false-positive and false-negative rates{rows} at step {steps.max()}:"
    titles = ["all rows", *(map(quote, forecast.groups) if len(forecast.groups) > 1 else ())]
    for title, *names in zip(titles, *map(forecast.name_columns, RATES), strict=False):
        rates = (float(end[name]) for name in names)
        yield f"  {title}: " + ", ".join("none" if np.isnan(x) else f"{x:.3f}" for x in rates)
    if ((steps > 0) & (steps < FIRST_RATE_STEP)).any():
        yield f"  before step {FIRST_RATE_STEP} the rates are only rough"


def _describe_crossings(forecast: "Forecast") -> Iterator[str]:
    if len(forecast.groups) > MAX_CROSSING_GROUPS:
        yield f"crossings: not listed for more than {MAX_CROSSING_GROUPS} groups"
    elif forecast.crossings:
        pairs = map("-".join, combinations(forecast.name_columns(forecast.metric)[1:], 2))
        crossed = {pair: steps for pair in pairs if (steps := forecast.crossings[pair])}
        yield from (f"{pair!r} changes sign at {_format_steps(at)}" for pair, at in crossed.items())
        if not crossed:
            yield f"crossings: none up to step {_find_last_step(forecast)}"


def _describe_advice(forecast: "Forecast") -> Iterator[str]:
    measure = RATES.get(forecast.metric, "loss")
    first, last = forecast.curve["loss"].values[[0, -1]]
    if forecast.groups and last > first * (1 + 1e-6):
        yield f"the loss ends above its start of {first:.4g}; a lower --lr makes less noise"
    if stop := forecast.best_stop:
        named = f" in the {measure}" if forecast.metric in RATES else ""
        yield f"smallest gap{named}: {stop.gap:.3g} at step {stop.step} (loss {stop.loss:.4g})"
        if stop.at_threshold:
            yield (
                "  this is only the threshold, the first step that --min-progress allows, "
                "and not a minimum of the gap"
            )
    subject = f"best shares for the worst group's {measure} at step {_find_last_step(forecast)}"
    if best := forecast.best_shares:
        if best.worst < best.worst_now:
            listed = ", ".join(f"{quote(name)} {share:.2f}" for name, share in best.shares.items())
            yield f"{subject}: {listed}; it falls from {best.worst_now:.4g} to {best.worst:.4g}"
            if forecast.metric.startswith("false_"):
                yield "  that may only trade one kind of mistake for the other; check with --shares"
        else:
            yield f"{subject}: the present ones ({best.worst:.4g})"
    elif 1 < len(forecast.groups) <= MAX_SEARCHED_GROUPS:
        yield "best shares: not searched; --best-shares does, with some tens of forecasts"


def _describe_verification(forecast: "Forecast") -> Iterator[str]:
    gaps = forecast.verification or {}
    for name in forecast.name_columns("loss"):
        if gap := gaps.get(name):
            yield (
                f"{name!r} is off the real runs by at most {gap.relative_gap:.1%} "
                f"(at step {gap.step}; standard error {gap.standard_error:.1%})"
            )
    for metric, measure in RATES.items():
        if names := [name for name in forecast.name_columns(metric) if name in gaps]:
            name = max(names, key=lambda name: abs(gaps[name].difference))
            gap = gaps[name]
            errors = forecast.data[f"standard_error_{name}"].values
            error = errors[forecast.data["steps"].values == gap.step][0]
            yield (
                f"the {measure}s are off the real runs by at most {100 * abs(gap.difference):.1f} "
                f"points ({name!r} at step {gap.step}; standard error {100 * error:.1f})"
            )


def _describe_mixture(forecast: "Forecast") -> Iterator[str]:
    if mixture := forecast.mixture:
        yield (
            f"nearest teacher_mixture, with plus = {mixture.plus!r}, "
            f"minus = {mixture.minus!r} and t = steps/{mixture.dim}:"
        )
        yield "  " + " ".join(f"{key}={value:.4g}" for key, value in mixture.parameters.items())
        labels = ", ".join(f"{g!r} {mean:.3g}" for g, mean in mixture.label_imbalance.items())
        yield f"  mean labels: {labels}"
        yield (
            f"  left out: an offset of {mixture.offset:.3g}, and anisotropy "
            f"(effective dimension {mixture.effective_dim:.1f} of {mixture.dim})"
        )
    if explanation := forecast.explanation:
        for phase in explanation.phases:
            there, here = (
                "neither" if name is None else repr(name)
                for name in (phase.mixture_favours, phase.forecast_favours)
            )
            yield (
                f"  {phase.driver} phase, at step {phase.step}: "
                f"the mixture favours {there}, the forecast {here}"
            )
        yield (
            f"  the mixture's losses cross at {_format_steps(explanation.crossings)}, "
            f"and are within {explanation.misfit:.2g} of the forecast"
        )


def _format_steps(steps: list[float]) -> str:
    return "step " + ", ".join(f"{step:.6g}" for step in steps) if steps else "no step"
