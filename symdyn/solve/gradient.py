"""Exact derivatives of a solution by parameters, from the equations of its variation.

With S = dy/dθ, the chain rule gives S' = (df/dy) S + df/dθ, from S = d(start)/dθ. Where the rates
jump at a time that moves with θ, S jumps by the rates' jump times that time's derivative.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from symdyn.codegen.parameters import pack_parameters
from symdyn.core.errors import ArgumentError, UnsupportedError, check_known, quote
from symdyn.model.declaration import TIME
from symdyn.model.evaluate import evaluate
from symdyn.model.functions import Kinked
from symdyn.model.inputs import BLOCK
from symdyn.model.instance import Instance
from symdyn.model.schedule import find_schedules
from symdyn.model.staircase import is_staircase
from symdyn.model.tangents import evaluate_tangent
from symdyn.model.values import Numbers
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.integrate import find_clock_limits, integrate
from symdyn.solve.ode import Ode
from symdyn.theory.constants import (
    differentiate_numbers,
    list_continuous_parameters,
    list_own_numbers,
    list_settable_constants,
)

MAX_UNKNOWNS = 200_000
"""The entries of the state, times those of the parameters."""

Curves = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class VariedParameter:
    """A parameter, or one entry of it as in ``R0[0,1]``, under the user's ``label``.

    ``directions`` has the change of the whole parameter for each entry that is varied.
    """

    label: str
    name: str
    value: Any
    directions: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.directions.shape[: self.directions.ndim - np.ndim(self.value)]

    def list_directions(self) -> np.ndarray:
        return self.directions.reshape(-1, *np.shape(self.value))


def read_varied_parameter(dynamics: Dynamics, label: str) -> VariedParameter:
    instance, label = dynamics.instance, label.replace(" ", "")
    name, bracket, index = label.partition("[")
    value = _find_value(instance, name)
    if np.size(value) * dynamics.size > MAX_UNKNOWNS or np.size(value) ** 2 > 100 * MAX_UNKNOWNS:
        raise UnsupportedError(
            f"gradient: the state's entries times those of {name} come to more than "
            f"{MAX_UNKNOWNS:,}; choose smaller widths"
        )
    directions = np.eye(np.size(value)).reshape(2 * np.shape(value))
    tables = instance.declaration.tables.values()
    if np.ndim(value) == 2 and any(x.diagonal and x.value is sp.Symbol(name) for x in tables):
        directions = np.maximum(directions, directions.mT)  # the matrix stays symmetric
    if bracket:
        entries = {",".join(map(str, k)) + "]": k for k in np.ndindex(np.shape(value)) if k}
        if index not in entries:
            raise ArgumentError(
                f"gradient: {name} has the shape {np.shape(value)}, and so no entry {quote(label)}"
            )
        directions = directions[entries[index]]
    return VariedParameter(label, name, value, directions)


def _find_value(instance: Instance, name: str) -> Any:
    declaration, numbers = instance.declaration, list_own_numbers(instance)
    if name not in (declaration.learning or declaration).parameters:
        constants = list_settable_constants(instance)
        check_known([name], [*declaration.parameters, *constants], "parameter")
        return evaluate(constants[name][0], numbers, name)
    if name not in numbers:
        raise UnsupportedError(
            f"gradient: under reduction.symmetric the array {name} is never made"
        )
    if isinstance(instance.settings.get(name), dict):
        raise ArgumentError(f"gradient: {name} is set to a schedule, and so is no single number")
    if not np.ndim(instance.numbers[name]) and name not in list_continuous_parameters(instance):
        raise ArgumentError(f"gradient: {name} is a whole number, and so has no derivative")
    return numbers[name]


def compute_gradients(
    dynamics: Dynamics, times: np.ndarray, parameters: Sequence[VariedParameter]
) -> list[Curves]:
    """For each parameter, the derivative of all that a result reports. Its own axes come last."""
    tangents = [
        differentiate_numbers(dynamics.instance, each.name, direction)
        for each in parameters
        for direction in each.list_directions()
    ]
    if absorbed := sorted(set().union(*tangents) & set(dynamics.formulation.absorbed_parameters)):
        raise UnsupportedError(
            f"gradient: {absorbed[0]} acts through the nodes of a spectrum or a network's series, "
            "and so has no exact derivative"
        )
    distinct, back = np.unique(times, return_inverse=True)
    variation = _Variation(dynamics, tangents)
    curves = variation.report(distinct, variation.follow(distinct))
    ends = np.cumsum([len(each.list_directions()) for each in parameters])
    return [
        {
            name: x[back, ..., end - len(each.list_directions()) : end].reshape(
                len(times), *x.shape[1:-1], *each.shape
            )
            for name, x in curves.items()
        }
        for each, end in zip(parameters, ends, strict=True)
    ]


def _multiply_slopes(slopes: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """An infinite slope, as of a root at 0, adds nothing along what does not change."""
    if np.isfinite(slopes).all():
        return slopes @ changes
    is_infinite = ~np.isfinite(slopes)
    product = np.where(is_infinite, 0, slopes) @ changes
    return np.where(is_infinite @ (changes != 0), np.nan, product)


class _Variation:
    """A row of its unknowns has an entry of the state, and then that entry's derivatives."""

    def __init__(self, dynamics: Dynamics, tangents: Sequence[Numbers]) -> None:
        self.dynamics, self.tangents = dynamics, tangents
        layout, numbers = dynamics.formulation.signature.parameters, dynamics.formulation.numbers
        zeros = {name: np.zeros(np.shape(x)) for name, x in numbers.items()}
        packed = [pack_parameters(layout, zeros | each) for each in tangents]
        self.changes = np.zeros((len(dynamics.p), len(tangents)))
        self.changes[: len(packed[0])] = np.transpose(packed - pack_parameters(layout, zeros))

    def _move_inside(self, y: np.ndarray) -> np.ndarray:
        return self.dynamics.interior(y) if self.dynamics.interior else y

    def _vary(self, t: float, unknowns: np.ndarray, of: Any) -> np.ndarray:
        y, dynamics = self._move_inside(unknowns[:, 0].copy()), self.dynamics
        direct = _multiply_slopes(dynamics.differentiate_by_all(t, y, of), self.changes)
        return _multiply_slopes(dynamics.jacobian(t, y, of), unknowns[:, 1:]) + direct

    def follow(self, times: np.ndarray) -> np.ndarray:
        """The unknowns at the ascending ``times``."""
        dynamics, ode = self.dynamics, self.dynamics.ode(times[-1])
        start = dynamics.start()
        slopes = dynamics.differentiate_by_all(0, start, "starts")
        unknowns = np.column_stack([start, _multiply_slopes(slopes, self.changes)])
        found = np.tile(unknowns, (len(times), 1, 1))
        edges = np.unique([0.0, *ode.breaks, times[-1]])
        for first, last in itertools.pairwise(edges):
            if first:
                unknowns[:, 1:] += self._compute_jump(first, unknowns[:, 0].copy())
            rows = (times > first) & (times <= last)
            piece = self._make_ode(ode, first, last, unknowns)
            states = integrate(piece, np.append(times[rows], last) - first)
            found[rows] = states[:-1].reshape(-1, *unknowns.shape)
            unknowns = states[-1].reshape(unknowns.shape)
        return found

    def _make_ode(self, own: Ode, first: float, last: float, start: np.ndarray) -> Ode:
        """Between two breaks, with the time counted from the first."""
        limits, dynamics = find_clock_limits(first, last), self.dynamics

        def compute_rates(elapsed: float, flat: np.ndarray) -> np.ndarray:
            t, unknowns = float(np.clip(first + elapsed, *limits)), flat.reshape(start.shape)
            rates = dynamics.rhs(t, self._move_inside(unknowns[:, 0].copy()))
            return np.column_stack([rates, self._vary(t, unknowns, "rates")]).ravel()

        def approximate_jacobian(elapsed: float, flat: np.ndarray) -> np.ndarray:
            """Without second derivatives, which a stiff method's iteration can do without."""
            y = self._move_inside(flat[:: start.shape[1]].copy())
            slopes = dynamics.jacobian(float(np.clip(first + elapsed, *limits)), y)
            return np.kron(np.nan_to_num(slopes, posinf=0, neginf=0), np.eye(start.shape[1]))

        ode = Ode(compute_rates, start.ravel(), rtol=own.rtol, roughness=own.roughness)
        return replace(ode, jacobian=approximate_jacobian) if start.size <= 2000 else ode

    def _compute_jump(self, time: float, y: np.ndarray) -> np.ndarray:
        before, after = (self.dynamics.rhs(time * (1 + gap), y) for gap in (-1e-13, 1e-13))
        shifts = np.array([*self._list_shifts(time)] or [np.zeros(len(self.tangents))])
        if not np.allclose(shifts, shifts[0]) and not np.allclose(before, after, 1e-9, 0):
            raise UnsupportedError(
                f"gradient: two switches fall together at t = {time:.6g} and the parameter parts "
                "them, so there is no derivative; set them a little apart"
            )
        return np.outer(before - after, shifts[0])

    def _list_shifts(self, time: float) -> Iterator[np.ndarray]:
        """The derivatives of that time, for each condition on t that switches at it."""
        instance = self.dynamics.instance
        calls = sp.Tuple(*(part for part in find_schedules(instance) if not is_staircase(part)))
        known = {**instance.numbers, "t": time}
        for kink in sp.ordered({x.kink for x in calls.atoms(Kinked) if x.kink.has(TIME)}):
            pace = evaluate_tangent(kink, known, {"t": 1.0}, "a schedule")
            if abs(evaluate(kink, known, "a schedule")) < 1e-9 * abs(pace) * time:
                changes = [evaluate_tangent(kink, known, x, "a schedule") for x in self.tangents]
                yield -np.array(changes, float) / pace

    def report(self, times: np.ndarray, unknowns: np.ndarray) -> Curves:
        dynamics = self.dynamics
        columns = [
            self._report_state(times, unknowns[..., 0], unknowns[..., k], tangents)
            for k, tangents in enumerate(self.tangents, 1)
        ]
        curves = {name: np.stack([x[name] for x in columns], axis=-1) for name in columns[0]}
        if names := dynamics.observable_names:
            rows = [self._vary(*each, "observables") for each in zip(times, unknowns, strict=True)]
            curves |= dict(zip(names, np.swapaxes(rows, 0, 1), strict=True))
        return curves

    def _report_state(
        self, times: np.ndarray, states: np.ndarray, slopes: np.ndarray, tangents: Numbers
    ) -> Curves:
        """A sum over blocks also changes through its weights."""
        dynamics, instance = self.dynamics, self.dynamics.instance
        curves, parts = dynamics.report_state(times, slopes), dynamics.split_state(states)
        held = {variable.whole: variable.name for variable in instance.declaration.state}
        known = {**instance.numbers, "t": times[:, None], BLOCK: np.arange(instance.count_blocks())}
        for name, variable, weight in instance.declaration.readouts:
            if variable in held:
                values = parts[held[variable]]
                changes = evaluate_tangent(weight, known, tangents, name) + np.zeros(
                    values.shape[:2]
                )
                curves[name] = curves[name] + np.einsum("tb,tb...->t...", changes, values)
        return curves
