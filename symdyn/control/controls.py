"""The controls of one model: which parameters move with them, and whether they may."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy as sp

from symdyn.control.goals import GoalConstraint
from symdyn.core.errors import ArgumentError, ModelError, UnsupportedError, check_known
from symdyn.model.axes import find_atoms_named, find_free_indices
from symdyn.model.declaration import Value
from symdyn.model.evaluate import evaluate
from symdyn.model.feasibility import select_requirements
from symdyn.model.instance import Instance
from symdyn.model.spelling import spell_formula
from symdyn.model.tangents import evaluate_tangent
from symdyn.model.values import Numbers, list_followers
from symdyn.solve.formulation import Formulation
from symdyn.theory.constants import configure, list_parameter_values

_ROOM = sp.Rational(1, 10**7)  # from a limit of the model, which allows less slack than the search


@dataclass(frozen=True, eq=False)
class Controls:
    """A protocol is an array with a row for each piece, and a column for each control."""

    instance: Instance
    bounds: Mapping[str, tuple[float, float]]

    @cached_property
    def lows(self) -> np.ndarray:
        return np.array([low for low, _ in self.bounds.values()])

    @cached_property
    def highs(self) -> np.ndarray:
        return np.array([high for _, high in self.bounds.values()])

    @cached_property
    def present(self) -> np.ndarray:
        """The model's own values, brought within the bounds."""
        return np.clip([self.instance.numbers[x] for x in self.bounds], self.lows, self.highs)

    @cached_property
    def followers(self) -> dict[str, Value]:
        """The formulas of the parameters that follow the controls, each after those it reads."""
        values = list_parameter_values(self.instance.declaration, self.instance.settings)
        names = list_followers(values | dict.fromkeys(self.bounds, np.array(0.0)), self.bounds)
        known = self.instance.declaration.parameters
        return {name: values[name] for name in names if name in known and name not in self.bounds}

    @property
    def moving(self) -> list[str]:
        return [*self.bounds, *self.followers]

    def evaluate_moving(self, protocol: np.ndarray) -> Numbers:
        """Each of the `moving` parameters on each piece."""
        moved = dict(zip(self.bounds, protocol.T, strict=True))
        for name, formula in self.followers.items():
            moved[name] = evaluate(formula, self.instance.numbers | moved, name)
        return moved

    def differentiate_moving(self, protocol: np.ndarray) -> np.ndarray:
        """On each piece, the derivative of each of those by each control."""
        slopes = np.zeros((len(protocol), len(self.moving), len(self.bounds)))
        known = self.instance.numbers | self.evaluate_moving(protocol)
        for k, control in enumerate(self.bounds):
            tangents, slopes[:, k, k] = {control: 1.0}, 1.0
            for row, (name, formula) in enumerate(self.followers.items(), len(self.bounds)):
                tangents[name] = slopes[:, row, k] = evaluate_tangent(
                    formula, known, tangents, name
                )
        return slopes

    def list_corners(self) -> np.ndarray:
        return np.array(list(itertools.product(*self.bounds.values())))

    def list_implied_constraints(self) -> Iterator[GoalConstraint]:
        """The model's own limits, such as a weight 1 - a - b, where the bounds do not keep to them.

        One that a single control can break is a fault of its bounds.
        """
        instance, corners = self.instance, self.list_corners()
        middle = (self.lows + self.highs) / 2
        known = instance.numbers | self.evaluate_moving(np.vstack([corners, middle])) | {"t": 0.0}
        for each in select_requirements(instance.declaration, instance.numbers):
            if not find_atoms_named(each.formula, self.moving):
                continue
            if all(each.is_met(np.asarray(x)).all() for x in each.list_values(known)):
                continue
            read = self.find_controls_in(each.formula)
            if len(read) == 1 or find_free_indices(each.formula):
                ranges = ", ".join("{}={:g}:{:g}".format(x, *self.bounds[x]) for x in read)
                raise ArgumentError(
                    f"the bounds {ranges} are too wide for {each.entry}: {each.rule}"
                )
            for bound, sign, relation in ((each.least, -1, ">="), (each.most, 1, "<=")):
                if np.isfinite(bound):
                    limit = sp.Rational(round(bound))
                    text = f"{spell_formula(each.formula)} {relation} {limit} ({each.entry})"
                    yield GoalConstraint(text, "throughout", sign * (each.formula - limit) + _ROOM)

    def find_controls_in(self, formula: sp.Expr) -> list[str]:
        for name, value in reversed(self.followers.items()):
            formula = formula.xreplace({sp.Symbol(name): value})
        return [name for name in self.bounds if find_atoms_named(formula, [name])]


def read_controls(formulation: Formulation, bounds: Mapping[str, tuple[float, float]]) -> Controls:
    """A control is refused unless the model could be given a schedule for it."""
    instance = formulation.instance
    declaration = instance.declaration.learning or instance.declaration
    if declaration.staircases:
        names = ", ".join(declaration.staircases.values)
        raise ArgumentError(f"{names} already follows a protocol; optimize the model without it")
    if functions := sorted(bounds.keys() & declaration.functions.keys()):
        raise ArgumentError(
            f"control {functions[0]}: it is a function, and a control is a parameter"
        )
    check_known(bounds, declaration.parameters, "parameter")
    for name in bounds:
        if np.ndim(value := instance.numbers.get(name, ())):
            raise ArgumentError(f"control {name}: it is an array, and a control is one number")
        try:
            schedule = {"edges": [0.0, 1.0], "values": [value]}
            configure(declaration, {name: schedule}, instance.settings)
        except ModelError as error:
            raise ArgumentError(f"control {name}: {error}") from None
    controls = Controls(instance, bounds)
    if absorbed := sorted(set(controls.moving) & set(formulation.absorbed_parameters)):
        raise UnsupportedError(
            f"control {absorbed[0]}: it acts through the series of a network, which are fixed"
        )
    return controls
