"""For your own tests: an assertion that theory agrees with SGD, and Hypothesis strategies."""

import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from symdyn.api import Model, load
from symdyn.check.check import check_theory
from symdyn.check.points import list_free_parameters
from symdyn.check.verdict import Verdict
from symdyn.core.errors import (
    ArgumentError,
    ModelError,
    UnsupportedError,
    check_known,
)

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

__all__ = ["assert_agrees", "models", "parameters"]

ModelLike = Model | str | os.PathLike[str]
_STEPS, _HALVINGS = 1000, 4


def assert_agrees(
    model: ModelLike, times: Any = None, *, allow_inconclusive: bool = False, **options: Any
) -> Verdict:
    """Fail unless the theory agrees with SGD, in a check with enough power to mean it.

    Parameters
    ----------
    model : Model, str or path
        A model, the name of a built-in, or a model file.
    times : sequence of float, optional
        When to compare.
    allow_inconclusive : bool
        Pass even if the check has too little power.
    **options
        The options of `Model.check`.

    Returns
    -------
    Verdict

    Examples
    --------
    >>> symdyn.testing.assert_agrees("phase_retrieval", [5, 30], dim=4000).conclusive
    True
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    verdict = check_theory(_load_model(model)._pipeline.dynamics, times, **options)
    if not (verdict.agrees and (verdict.conclusive or allow_inconclusive)):
        raise AssertionError(f"{verdict.model} with {verdict.parameters}\n{verdict}")
    return verdict


def models(model: ModelLike, /, **ranges: Any) -> "SearchStrategy[Model]":
    """Make a Hypothesis strategy for a model at other parameters, all possible together.

    Parameters
    ----------
    model : Model, str or path
        A model, the name of a built-in, or a model file.
    **ranges
        For each parameter that is to vary, a pair ``(low, high)`` or a strategy. With none given,
        every plain number varies from half to one and a half times its value, or from 0 to 0.5 if
        that is 0.

    Returns
    -------
    hypothesis.strategies.SearchStrategy

    Examples
    --------
    >>> from hypothesis import find
    >>> strategy = symdyn.testing.models("phase_retrieval", eta=(0.03, 0.06))
    >>> find(strategy, lambda model: True).parameters["eta"]
    0.03
    """
    try:
        from hypothesis import strategies
    except ImportError as error:
        raise UnsupportedError(
            'strategies need Hypothesis; in a clone of symdyn, run pip install ".[testing]"'
        ) from error
    base = _load_model(model)
    values = base.parameters
    if not ranges:
        names = (name for name in list_free_parameters(base._instance) if not np.ndim(values[name]))
        ranges = {n: sorted((values[n] / 2, 1.5 * values[n] or 0.5)) for n in names}
    choices = {}
    for name, given in ranges.items():
        check_known([name], values, "parameter", ModelError)
        if isinstance(given, strategies.SearchStrategy):
            choices[name] = given
        elif np.shape(given) == (2,) and given[0] <= given[1]:
            choices[name] = strategies.integers(0, _STEPS).map(partial(_interpolate, *given))
        else:
            raise ArgumentError(f"{name}: expected (low, high) or a strategy, not {given!r}")
    drawn = strategies.fixed_dictionaries(choices)
    return drawn.map(lambda wish: _find_possible_model(base, wish, ranges)).filter(
        lambda x: x is not None
    )


def parameters(model: ModelLike, /, **ranges: Any) -> "SearchStrategy[dict[str, Any]]":
    """Make a strategy like `models`, but for the values, as `Model.set` takes them.

    Parameters
    ----------
    model : Model, str or path
        A model, the name of a built-in, or a model file.
    **ranges
        As for `models`.

    Returns
    -------
    hypothesis.strategies.SearchStrategy

    Examples
    --------
    >>> from hypothesis import find
    >>> find(symdyn.testing.parameters("phase_retrieval", eta=(0.03, 0.06)), bool)
    {'eta': 0.03}
    """
    return models(model, **ranges).map(lambda drawn: dict(drawn._instance.settings))


def _load_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def _interpolate(low: float, high: float, step: int) -> float:
    """Even steps: Hypothesis' own floats crowd at 1e-300, where all models look alike."""
    return min(low + (high - low) * step / _STEPS, high)


def _find_possible_model(base: Model, wish: dict[str, Any], ranges: dict[str, Any]) -> Any:
    """``base`` at ``wish``, or as near as it gets one parameter at a time, within the ranges.

    Feasible overlaps are a thin set, so rejecting whole draws would leave too few.
    """
    with suppress(ModelError):
        return base.set(wish)
    model, pending = base, dict(wish)
    for attempt in range(2 + _HALVINGS):
        for name, value in list(pending.items()):
            if attempt >= 2 and isinstance(ranges[name], tuple | list):
                nearest = np.clip(base.parameters[name], *ranges[name])
                last = attempt == 1 + _HALVINGS
                value = pending[name] = float(nearest if last else (value + nearest) / 2)
            with suppress(ModelError):
                model = model.set({name: value})
                del pending[name]
    return None if pending else model
