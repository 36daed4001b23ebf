"""A model's compiled equations, bound to its parameters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from symdyn.codegen.parameters import pack_parameters
from symdyn.core.arguments import check_number
from symdyn.core.errors import UnsupportedError, check_known
from symdyn.model.declaration import Variable
from symdyn.model.instance import Instance
from symdyn.model.readouts import pick_entries, report_state
from symdyn.model.schedule import find_breaks, find_schedules
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.solve.formulation import Formulation
from symdyn.solve.geometry import Geometry
from symdyn.solve.interior import MARGIN, Interior, choose_margin
from symdyn.solve.late_jacobian import LateJacobian
from symdyn.solve.ode import Ode, Surfaces
from symdyn.solve.preserved import find_preserved_classes, keep_equal
from symdyn.solve.pulses import find_pulse_levels
from symdyn.solve.sampled import RuleChoice, RuleSize, append_chosen_rules, list_rule_sizes
from symdyn.solve.sectors import SectorGeometry
from symdyn.solve.surfaces import load_surfaces
from symdyn.theory.code.loading import Compiled, CompiledEquations, load_derivative
from symdyn.theory.constants import configure
from symdyn.theory.sensitivity import Group, Variables

MAX_STATE = 2_000_000


def check_state_size(formulation: Formulation) -> None:
    size = sum(math.prod(formulation.instance.shape(v)) for v in formulation.signature.variables)
    if size > MAX_STATE:
        raise UnsupportedError(f"the state has {size:,} entries; the limit is {MAX_STATE:,}")


_FAINTEST = 1e-30  # against the least entry of a start that is not zero


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The state is one flat vector ``y``; `split_state` gives its parts their names and shapes.

    ``bind_other`` makes the dynamics of another instance, such as this one at other parameters.
    If averages are sampled, ``p`` ends in the ``rules`` for them.
    """

    formulation: Formulation
    code: CompiledEquations
    p: np.ndarray
    bind_other: Callable[[Instance], "Dynamics"]
    rules: RuleChoice = field(default_factory=RuleChoice)

    @property
    def instance(self) -> Instance:
        return self.formulation.instance

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The parts of the state: the declared ones, less any that a reduction removes."""
        return self.formulation.signature.variables

    @property
    def positions(self) -> dict[str, np.ndarray]:
        return self.formulation.positions

    @cached_property
    def size(self) -> int:
        """The length of the state."""
        return max(int(places.max()) for places in self.positions.values()) + 1

    @property
    def observable_names(self) -> tuple[str, ...]:
        return self.code.observable_names

    @property
    def sampled_observable_names(self) -> list[str]:
        return [self.observable_names[column] for column in self.code.sampled_observables]

    @property
    def has_closed_form(self) -> bool:
        return self.code.closed_form is not None

    @property
    def has_quick_jacobian(self) -> bool:
        """Whether `jacobian` costs little to derive and compile. If not, differences are faster."""
        return self.code.has_quick_jacobian

    @property
    def is_exact(self) -> bool:
        """Whether the equations are free of quadrature and of sampling."""
        return "numerical" not in self.code.averages.values() and not self.is_sampled

    @property
    def is_sampled(self) -> bool:
        """Whether the rates hold sampled averages."""
        return "rhs" in self.code.sampled

    @property
    def is_rough(self) -> bool:
        """Whether sampled rates change in many small steps, so that differences must be wide."""
        return self.is_sampled and self.code.sampled["rhs"][1]

    @cached_property
    def rule_sizes(self) -> dict[str, RuleSize]:
        return list_rule_sizes(self.code, self.p, self.rules)

    def with_rules(self, rules: RuleChoice) -> "Dynamics":
        if not self.code.sampled:
            return self
        p = pack_parameters(self.formulation.signature.parameters, self.formulation.numbers)
        return replace(self, p=append_chosen_rules(self.code, p, rules), rules=rules)

    @cached_property
    def geometry(self) -> Geometry:
        is_symmetric = isinstance(self.instance.declaration, SymmetricProblem)
        return (SectorGeometry if is_symmetric else Geometry)(self.formulation)

    @cached_property
    def interior(self) -> Interior | None:
        """What keeps states possible, if the rates are singular at the edge of those."""
        return Interior(self.geometry) if self.code.kinked else None

    @cached_property
    def is_timed(self) -> bool:
        return bool(find_schedules(self.instance))

    @cached_property
    def surfaces(self) -> Surfaces | None:
        found = self.code.has_surfaces and load_surfaces(self.formulation, self.p, self.size)
        return replace(found, rhs=self._keep_inside(found.rhs)) if found else None

    def with_parameters(self, changes: Mapping[str, Any]) -> "Dynamics":
        instance = self.instance
        return self.bind_other(configure(instance.declaration, changes, instance.settings))

    def start(self) -> np.ndarray:
        return self.code.start(self.p)

    def rhs(self, t: float, y: np.ndarray) -> np.ndarray:
        return self.code.rhs(float(t), np.ascontiguousarray(y), self.p)

    def observables(self, t: float, y: np.ndarray) -> np.ndarray:
        """In the order of `observable_names`."""
        return self.code.observables(float(t), np.ascontiguousarray(y), self.p)

    def closed_form(self, t: float) -> np.ndarray:
        assert self.code.closed_form
        return self.code.closed_form.state(float(t), self.p)

    def decay_rates(self) -> np.ndarray:
        """Minus the poles of the closed form's transform."""
        assert self.code.closed_form
        return self.code.closed_form.decay_rates(self.p)

    def jacobian(self, t: float, y: np.ndarray, of: Group = "rates") -> np.ndarray:
        """The exact derivative of the rates, or of the observables, by the state."""
        function = self.code.jacobian if of == "rates" else None
        function = function or self._load_derivative(of, "state")
        return function(float(t), np.ascontiguousarray(y), self.p)

    def differentiate_by(
        self, name: str, t: float, y: np.ndarray, of: Group = "rates"
    ) -> np.ndarray:
        """The exact derivative by a parameter or a table, with all others held fixed.

        Its axes are that of the rates, the observables or the start, and then the parameter's.
        """
        layout, numbers = self.formulation.signature.parameters, self.formulation.numbers
        check_known([name], self.instance.numbers, "parameter")
        if name in self.formulation.absorbed_parameters:
            raise UnsupportedError(
                f"{name} acts only through the data of a reduction, so it has no derivative"
            )
        slopes = self.differentiate_by_all(t, y, of)
        shape, end = np.shape(numbers[name]), 0
        for other, rank in layout.ranks.items():
            end += rank + np.size(numbers[other])
            if other == name:
                return slopes[:, end - math.prod(shape) : end].reshape(len(slopes), *shape)
        return np.zeros((len(slopes), *shape))

    def differentiate_by_all(self, t: float, y: np.ndarray, of: Group = "rates") -> np.ndarray:
        """The same with a column for each entry of ``p``."""
        return self._load_derivative(of, "parameters")(float(t), np.ascontiguousarray(y), self.p)

    @cached_property
    def _load_derivative(self) -> Callable[[Group, Variables], Compiled]:
        signature, derive = self.formulation.signature, self.formulation.derive_equations
        return cache(lambda of, by: load_derivative(signature, of, by, derive))

    def ode(
        self, horizon: float, tolerance: float | None = None, start: np.ndarray | None = None
    ) -> Ode:
        """The problem for the integrator, from the declared start unless another is given.

        ``tolerance`` is the relative error of a step, by default finer where steps are cheap.
        """
        if tolerance is None:
            tolerance = 1e-11 if self.has_quick_jacobian else 1e-10 if self.is_exact else 1e-9
        return self.make_ode(horizon, check_number(tolerance, "tolerance", 1e-13, 1e-2), start)

    def make_ode(self, horizon: float, rtol: float, start: np.ndarray | None = None) -> Ode:
        margin = choose_margin(rtol)
        if self.is_sampled:
            size = self.rule_sizes["rhs"]
            rtol = max(rtol, 1e-8 if size.is_grid else 5e-5 / 2**self.rules.level)
        late = None
        if self.formulation.spectrum and not self.code.has_surfaces:
            exact = None if self.is_exact else self._keep_inside(self.jacobian, margin)
            late = LateJacobian(self.code.routines["rhs"], exact)
        start = self.start() if start is None else start
        ode = Ode(
            self._keep_inside(self.rhs, margin),
            start,
            self._keep_inside(self.jacobian, margin) if self.has_quick_jacobian else None,
            find_breaks(self.instance, horizon),
            rtol=rtol,
            atol=self._choose_floors(start),
            is_timed=self.is_timed,
            surfaces=self.surfaces,
            roughness=self.interior.roughness if self.interior else 0.0,
            pulses=find_pulse_levels(self.instance, self.positions),
            is_stiff=self.formulation.is_stiff,
            late_jacobian=late,
            measure_sizes=self.geometry.sizes if self.is_sampled else None,
            is_rough=self.is_rough,
        )
        if (classes := self.find_unspecialised_classes(start)) is not None:
            ode = keep_equal(ode, classes)
        return self.formulation.improve_ode(ode, horizon, np.array_equal(ode.start, self.start()))

    def find_preserved_classes(self, start: np.ndarray) -> np.ndarray | None:
        """Entries of one array that start equal, and that the equations keep so."""
        declaration, owners = self.instance.declaration, np.zeros(len(start))
        for number, where in enumerate(self.positions.values()):
            owners[where] = number
        if isinstance(declaration, SymmetricProblem):
            owners -= [variable.is_other for variable in declaration.class_variables]
        return find_preserved_classes(self.rhs, start, owners)

    def find_unspecialised_classes(self, start: np.ndarray) -> np.ndarray | None:
        """The same under the symmetric ansatz, where their rates have different formulas.

        Rounding would part them at once, and alike on every route, so no error would show.
        """
        is_symmetric = isinstance(self.instance.declaration, SymmetricProblem)
        return self.find_preserved_classes(start) if is_symmetric else None

    def _choose_floors(self, start: np.ndarray) -> np.ndarray | None:
        """The many overlaps of a kinked problem on a spectrum are too rough to follow from zero."""
        if not (self.formulation.spectrum and self.interior):
            return None
        return np.where(start == 0, _FAINTEST * np.abs(start[start != 0]).min(initial=1), 0)

    def _keep_inside(
        self, function: Callable[..., np.ndarray], margin: float = MARGIN
    ) -> Callable[..., np.ndarray]:
        if (interior := self.interior) is None:
            return function
        return lambda t, y, *sides: function(t, interior(y, margin), *sides)

    def split_state(self, states: np.ndarray) -> dict[str, np.ndarray]:
        """Split the last axis of ``states`` into the variables."""
        return {name: states[..., where] for name, where in self.positions.items()}

    def report_state(self, times: np.ndarray | float, states: np.ndarray) -> dict[str, np.ndarray]:
        """The rows of ``states`` as a result reports them: with blocks, not as they are held."""
        moments = np.broadcast_to(times, len(states))
        return report_state(self.instance, moments, self.split_state(states))

    @cached_property
    def entries(self) -> list[tuple[str, tuple[int, ...]]]:
        """The name and the index of each distinct number that is reported of the state."""
        declaration, entries = self.instance.declaration, []
        symmetric = {v.name for v in (*declaration.variables, *self.variables) if v.symmetric}
        symmetric |= {each.name for each in declaration.readouts if each.variable in symmetric}
        for name, values in self.report_state(0.0, np.zeros((1, self.size))).items():
            indices = np.ndindex(values.shape[1:])
            entries += [(name, k) for k in indices if name not in symmetric or k[0] <= k[1]]
        return entries

    def read_entries(self, times: np.ndarray | float, states: np.ndarray) -> np.ndarray:
        """For each row of ``states``, the numbers of `entries`."""
        if not self.instance.declaration.readouts:
            return states
        reported = self.report_state(times, states)
        return pick_entries(reported, self.entries)

    def observe_path(self, times: np.ndarray, states: np.ndarray) -> dict[str, np.ndarray]:
        """The variables and the observables along a trajectory."""
        names = self.observable_names
        rows = [self.observables(t, y) for t, y in zip(times, states, strict=True) if names]
        return self.split_state(states) | dict(zip(names, np.transpose(rows), strict=True))
