"""Composite expansions: derived, checked against the full system, compiled and evaluated."""

import json
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from symdyn.asymptotics.code import CompiledComposite, write_composite_module
from symdyn.asymptotics.composite_reference import choose_trial_values, solve_full_problem
from symdyn.asymptotics.context import OutOfReach
from symdyn.asymptotics.engine import Chain, find_layers
from symdyn.asymptotics.expansion import Expansion, assemble_expansion
from symdyn.asymptotics.following import sample_orbit
from symdyn.asymptotics.reading import find_small_parameter, read_problem
from symdyn.codegen.cache import import_text, load_cached_module
from symdyn.core.arguments import check_whole_number
from symdyn.core.dataset import as_plain_data
from symdyn.core.errors import ArgumentError, RunError, SymdynWarning, UnsupportedError
from symdyn.core.workers import Progress
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.formulation import Formulation
from symdyn.solve.solution import Prediction

MAX_ORDER = 3
EXACT = 2e-7
"""A relative error below this is that of the numerical solutions."""
SHARE = 0.7
"""The share of the predicted order that the check must measure; logarithms take the rest."""


def solve_composite(
    formulation: Formulation,
    times: np.ndarray,
    bind_dynamics: Callable[[], Dynamics],
    progress: Progress | None = None,
) -> Prediction:
    """The composite expansion at ``times``. Warns of those at which it does not hold.

    The full dynamics is needed only for observables that the expansion does not cover.
    """
    instance = formulation.instance
    declaration, name = instance.declaration, find_small_parameter(instance, None)
    small = float(instance.numbers[name])
    if not 0 < small < 1:
        raise ArgumentError(f"an expansion needs 0 < {name} < 1, not {small:g}")
    settings = json.dumps(as_plain_data({k: v for k, v in instance.settings.items() if k != name}))
    key = ("composite", declaration.fingerprint, settings)
    composite = CompiledComposite.of(
        load_cached_module(key, lambda: write_composite_module(derive_expansion(formulation)))
    )
    until, validity = _find_validity(composite, name, small, times.max())
    rows = evaluate_composite(
        composite, times, small, compiled=len(times) * composite.width > 20_000
    )
    if progress:
        progress(1.0)
    variables = formulation.signature.variables
    values: dict[str, Any] = {v.name: np.zeros((len(times), *instance.shape(v))) for v in variables}
    for label, index, place in composite.places:
        column = rows[:, place]
        target = values.setdefault(label, np.zeros(len(times)))
        target[(slice(None), *index)] = (
            column.reshape(len(times), -1) if target.ndim > 1 + len(index) else column
        )
    if not values.keys() >= set(declaration.outputs):
        dynamics = bind_dynamics()
        states = np.empty((len(times), len(dynamics.start())))
        for label, where in dynamics.positions.items():
            states[:, where] = values[label]
        values = dynamics.observe_path(times, states) | values
    return Prediction(
        values, {"method": "composite", "valid_until": until, "validity": f"holds {validity}"}
    )


def _find_validity(
    composite: CompiledComposite, name: str, small: float, latest: float
) -> tuple[float, str]:
    """Up to when a composite holds, as a number and in words. Later times are objected to."""
    until = max(float(composite.valid_until(small)), 0.0)
    span = "at all times" if until == np.inf else f"for t up to about {until:.3g}"
    message = f"the composite holds only {span}"
    reason = (
        f" Its last layer is not continued: {composite.obstacle}." if composite.obstacle else ""
    )
    if latest > composite.meaningless_after(small):
        raise UnsupportedError(f"{message}; ask for earlier times, or use the method ode.{reason}")
    if latest > until:
        message += f"; later values are no prediction.{reason}"
        warnings.warn(message, SymdynWarning, stacklevel=4)
    order = composite.error_order
    return until, span + (f", with a relative error of order {name}^({order})" if order else "")


def evaluate_composite(
    composite: CompiledComposite, times: np.ndarray, small: float, compiled: bool
) -> np.ndarray:
    """The outputs of a composite's module, time first. A few are quicker to get uncompiled."""
    total: Any = 0.0
    for layer in composite.layers:
        functions: list[Any] = [layer.time, layer.rates, layer.part]
        clock, rates, part = (f if compiled else getattr(f, "py_func", f) for f in functions)
        local = np.array([clock(float(t), small) for t in times])
        rows = zip(times, local, sample_orbit(rates, layer.first, layer.start, local), strict=True)
        total += np.array([part(float(t), small, time, y) for t, time, y in rows])
    return total


def derive_expansion(
    formulation: Formulation,
    small: str | None = None,
    order: int | None = None,
    balances: Mapping[int, int] | None = None,
    layers: int | None = None,
) -> Expansion:
    """Derive the matched expansion of a model, and return it only if it passes the check.

    Without an ``order``, a first correction is included wherever one can be derived. ``balances``
    picks, by the number of a layer, one of its alternatives; ``layers`` stops after so many.
    """
    if order is not None:
        order = check_whole_number(order, "the order", 0, MAX_ORDER)
    if layers is not None:
        layers = check_whole_number(layers, "the number of layers", 1, 2**63)
    chain = find_layers(read_problem(formulation, small), balances or {}, layers)
    expansion = _choose_best_expansion(chain, order)
    expansion.context.work.lift()
    return expansion


def _load_composite(expansion: Expansion) -> CompiledComposite:
    return CompiledComposite.of(import_text(write_composite_module(expansion)))


def _choose_best_expansion(chain: Chain, order: int | None) -> Expansion:
    """Give up corrections that were not asked for, and then last layers, until the check passes."""
    if order is None:
        with suppress(OutOfReach):
            return _check_error_order(chain, 1)
    while not order and not all(layer.entry.is_regular for layer in chain.layers[:-1]):
        try:
            return _check_error_order(chain, 0)
        except OutOfReach as failure:
            beyond = chain.layers[-1].balance
            chain = Chain(chain.problem, chain.layers[:-1], f"with one more, {failure}", beyond)
    return _check_error_order(chain, order or 0)


def measure_error(
    expansion: Expansion, small: float, composite: CompiledComposite | None = None
) -> float:
    """The largest error of the composite, each output relative to its largest size."""
    composite = composite or _load_composite(expansion)
    times, exact, scales = solve_full_problem(expansion, small)
    rows = evaluate_composite(composite, times, small, compiled=composite.width > 200)
    return max(
        float(np.abs(rows[:, place] - values).max() / scale)
        for (_, _, place), values, scale in zip(composite.places, exact, scales, strict=True)
    )


def _check_error_order(chain: Chain, order: int) -> Expansion:
    """The expansion, if its error falls at the predicted order between two small values."""
    expansion = assemble_expansion(chain, order)
    composite = _load_composite(expansion)
    errors: dict[float, float] = {}
    for small in choose_trial_values(expansion):
        expansion.context.work.spend()
        with suppress(RunError, ArithmeticError, ValueError, TypeError):
            errors[small] = measure_error(expansion, small, composite)
        slopes = [
            np.log(errors[a] / errors[b]) / np.log(a / b) for a, b in pairwise(errors) if errors[b]
        ]
        error, predicted = errors.get(small, np.nan), float(expansion.error_order or np.inf)
        if error < EXACT or (slopes and slopes[-1] >= SHARE * predicted and error < 0.25):
            return replace(expansion, errors=errors)
    if not order and len(slopes) > 1 and min(slopes[-2:]) > predicted / 4 and error < 0.02:
        # It converges, but something that the exponents do not show makes it slower.
        measured = Fraction(min(slopes[-2:])).limit_denominator(12)
        return replace(expansion, errors=errors, error_order=measured)
    found = ", ".join(f"{error:.2g} at {small:.2g}" for small, error in errors.items())
    raise OutOfReach(
        "the expansion does not approach the numerical solution as it should "
        f"(relative errors: {found or 'none could be computed'}), so it is withheld"
    )
