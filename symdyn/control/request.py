"""What the user asks of a protocol, in plain data, with each argument checked by itself."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from symdyn.core.arguments import check_number, check_positive_number
from symdyn.core.errors import ArgumentError, check_known, quote
from symdyn.model import limits
from symdyn.model.spelling import as_data

MAX_CONTROLS = 8
MAX_CONSTRAINTS = 16


@dataclass(frozen=True)
class ControlRequest:
    """``bounds`` has the least and the largest value of each control. Formulas are text."""

    until: float
    bounds: dict[str, tuple[float, float]]
    minimize: str | None
    running: str | None
    mean: dict[str, float]
    at_end: list[str]
    throughout: list[str]


def read_request(
    until: Any,
    bounds: Any,
    minimize: Any = None,
    running: Any = None,
    mean: Any = None,
    at_end: Any = (),
    throughout: Any = (),
) -> ControlRequest:
    if not isinstance(bounds, Mapping) or not 1 <= len(bounds) <= MAX_CONTROLS:
        raise ArgumentError(
            f"give from 1 to {MAX_CONTROLS} controls, each with its bounds, as in eta=0:1"
        )
    if minimize is None and running is None:
        raise ArgumentError("give an objective: a formula to minimize, a running cost, or both")
    ranges = {str(name): _read_bounds(str(name), pair) for name, pair in bounds.items()}
    if not isinstance(mean or {}, Mapping):
        raise ArgumentError("mean takes a value for each of some controls, as in rho=0.8")
    check_known(mean or {}, ranges, "control")
    return ControlRequest(
        check_positive_number(until, "until"),
        ranges,
        None if minimize is None else _read_text(minimize, "minimize"),
        None if running is None else _read_text(running, "running"),
        {x: check_number(v, f"the mean of {x}", *ranges[x]) for x, v in (mean or {}).items()},
        _read_texts(at_end, "at_end"),
        _read_texts(throughout, "throughout"),
    )


def _read_bounds(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = map(float, () if isinstance(pair, str) else pair)
    except (TypeError, ValueError, OverflowError):
        low = high = math.nan
    if not abs(low) + abs(high) < limits.MAX_NUMBER:
        raise ArgumentError(f"control {name}: its bounds are two finite numbers, not {quote(pair)}")
    if not low < high:
        raise ArgumentError(
            f"control {name}: the bounds {low:g}:{high:g} are empty; the first must be the lower"
        )
    return low, high


def _read_text(formula: Any, argument: str) -> str:
    if not isinstance(text := as_data(formula), str):
        raise ArgumentError(f"{argument} takes a formula, not {quote(formula)}")
    return text


def _read_texts(formulas: Any, argument: str) -> list[str]:
    is_list = isinstance(formulas, Sequence) and not isinstance(formulas, str)
    if len(listed := formulas if is_list else [formulas]) > MAX_CONSTRAINTS:
        raise ArgumentError(f"{argument} takes at most {MAX_CONSTRAINTS} constraints")
    return [_read_text(each, argument) for each in listed]
