"""Composite expansions: derived, evaluated, and held against the full equations."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from symdyn.asymptotics.code import (
    CompiledComposite,
    evaluate_composite,
    load_composite,
    write_composite_module,
)
from symdyn.asymptotics.comparison import RangeCheck
from symdyn.asymptotics.context import OutOfReach
from symdyn.asymptotics.convergence import confirm_error_order, measure_errors
from symdyn.asymptotics.engine import Chain, find_layers
from symdyn.asymptotics.expansion import Expansion, assemble_expansion
from symdyn.asymptotics.problem import Problem
from symdyn.asymptotics.reading import find_small_parameter, read_problem
from symdyn.asymptotics.verification import verify_composite
from symdyn.codegen.generated import load_module
from symdyn.core.arguments import check_whole_number
from symdyn.core.caveats import warn
from symdyn.core.dataset import as_plain_data
from symdyn.core.errors import ArgumentError, UnsupportedError
from symdyn.core.progress import Progress
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.formulation import Formulation
from symdyn.solve.solution import Prediction

MAX_ORDER = 3


def solve_composite(
    formulation: Formulation,
    times: np.ndarray,
    bind_dynamics: Callable[[], Dynamics],
    progress: Progress | None = None,
) -> Prediction:
    """The composite expansion at ``times``. Warns of those at which it is off, or is unchecked."""
    instance = formulation.instance
    name = find_small_parameter(instance, None)
    small = float(instance.numbers[name])
    if not 0 < small < 1:
        raise ArgumentError(f"an expansion needs 0 < {name} < 1, not {small:g}")
    settings = json.dumps(as_plain_data({k: v for k, v in instance.settings.items() if k != name}))
    key = ("composite", instance.declaration.fingerprint, settings)
    composite = CompiledComposite.of(
        load_module(key, lambda: write_composite_module(derive_expansion(formulation)))
    )
    until = _find_asymptotic_range(composite, small, times.max())
    dynamics = bind_dynamics()
    observe = partial(_observe_composite, composite, dynamics, small)
    checked = verify_composite(composite, observe, dynamics, times, small)
    if progress:
        progress(1.0)
    overall, objections = checked.check_range(), list(checked.list_objections())
    for objection in objections:
        warn(f"at {name} = {small:g} the composite {objection}")
    until = min(until, overall.holds_until, overall.checked_until if overall.failure else np.inf)
    details = {
        "method": "composite",
        "valid_until": until,
        "validity": _describe_validity(composite, name, until, overall, objections),
        "error_estimate": checked.summarise_errors(),
    }
    if note := checked.describe_drowned():
        details["note"] = note
    return Prediction(observe(times), details)


def _observe_composite(
    composite: CompiledComposite, dynamics: Dynamics, small: float, times: np.ndarray
) -> dict[str, np.ndarray]:
    """The variables and observables. Those that were not expanded are computed from the state."""
    rows, instance = evaluate_composite(composite, times, small), dynamics.instance
    values: dict[str, Any] = {
        v.name: np.zeros((len(times), *instance.shape(v))) for v in dynamics.variables
    }
    for label, index, place in composite.places:
        column = rows[:, place]
        target = values.setdefault(label, np.zeros(len(times)))
        target[(slice(None), *index)] = (
            column.reshape(len(times), -1) if target.ndim > 1 + len(index) else column
        )
    if values.keys() >= set(instance.declaration.outputs):
        return values
    states = np.empty((len(times), dynamics.size))
    for label, where in dynamics.positions.items():
        states[:, where] = values[label]
    return dynamics.observe_path(times, states) | values


def _describe_span(until: float) -> str:
    return "at all times" if until == np.inf else f"for t up to about {until:.3g}"


def _find_asymptotic_range(composite: CompiledComposite, small: float, latest: float) -> float:
    """The time up to which the layers reach. Later times are objected to."""
    until = max(float(composite.valid_until(small)), 0.0)
    message = f"the composite holds only {_describe_span(until)}"
    reason = (
        f" Its last layer is not continued: {composite.obstacle}." if composite.obstacle else ""
    )
    if latest > composite.meaningless_after(small):
        raise UnsupportedError(f"{message}; ask for earlier times, or use the method ode.{reason}")
    if latest > until:
        warn(f"{message}; later values are no prediction.{reason}")
    return until


def _describe_validity(
    composite: CompiledComposite,
    name: str,
    until: float,
    overall: RangeCheck,
    objections: list[str],
) -> str:
    verdict = " and ".join(objections) or f"holds {_describe_span(until)}"
    text = f"{verdict}; at {name} = {overall.small:g} {overall.describe()}"
    if composite.error_order:
        text += f"; as {name} -> 0 the relative error is of order {name}^({composite.error_order})"
        if composite.order_between_kinks:
            text += ", which is set by a kink"
        else:
            text += ", up to logarithms"
    return text


def derive_expansion(formulation: Formulation) -> Expansion:
    """`expand_problem` for a model, in its own small parameter and with no options."""
    return expand_problem(read_problem(formulation), None, {}, None)


def expand_problem(
    problem: Problem, order: int | None, balances: Mapping[int, int], layers: int | None
) -> Expansion:
    """Derive the matched expansion, and return it only if it passes the check.

    Without an ``order``, a first correction is included wherever one can be derived. ``balances``
    picks, by the number of a layer, one of its alternatives; ``layers`` stops after so many.
    """
    if order is not None:
        order = check_whole_number(order, "the order", 0, MAX_ORDER)
    if layers is not None:
        layers = check_whole_number(layers, "the number of layers", 1, 2**63)
    chain = find_layers(problem, balances, layers)
    expansion = _choose_best_expansion(chain, order)
    expansion.context.work.lift()
    return expansion


def _choose_best_expansion(chain: Chain, order: int | None) -> Expansion:
    """Give up corrections that were not asked for, and then last layers, until the check passes."""
    if order is None:
        with suppress(OutOfReach):
            return confirm_error_order(assemble_expansion(chain, 1))
    while not order and not all(layer.entry.is_regular for layer in chain.layers[:-1]):
        try:
            return confirm_error_order(assemble_expansion(chain, 0))
        except OutOfReach as failure:
            beyond = chain.layers[-1].balance
            chain = Chain(chain.problem, chain.layers[:-1], f"with one more, {failure}", beyond)
    return confirm_error_order(assemble_expansion(chain, order or 0))


def measure_error(expansion: Expansion, small: float) -> float:
    """The largest error of the composite, each output relative to its largest size."""
    return measure_errors(expansion, small, load_composite(expansion)).everywhere
