"""The compiled functions of one control problem: its goals, their derivatives, and the shooting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import sympy as sp

from symdyn.codegen import cache
from symdyn.codegen.generated import GeneratedModule, Routine, load_module
from symdyn.codegen.source import assemble_module
from symdyn.control.controls import Controls
from symdyn.control.goals import Goals
from symdyn.core.errors import UnsupportedError
from symdyn.core.names import choose_name
from symdyn.model.axes import find_atoms_named, indices_of, make_entry, name_of
from symdyn.model.inputs import BLOCK
from symdyn.solve.dynamics import Dynamics
from symdyn.theory.code.body import write_vector_function
from symdyn.theory.code.kernels import write_kernels
from symdyn.theory.code.sampling import write_samplers
from symdyn.theory.code.sensitivity import write_jacobian
from symdyn.theory.equations import Equations, Quantity, write_at_indices
from symdyn.theory.sampling import Sampled
from symdyn.theory.sensitivity import Group, Variables, differentiate_equations

_SHOOTING = Path(__file__).parent / "code" / "shooting.py"
_DIFFERENCES = """
@compiled
def jacobian(t, y, p):
    moved = {vector}.copy()
    out = np.zeros((len(function(t, y, p)), len(moved)))
    for k in {columns}:
        step = {step} * (abs({vector}[k]) + 1e-3)
        moved[k] = {vector}[k] + step
        above = function({arguments})
        moved[k] = {vector}[k] - step
        below = function({arguments})
        moved[k] = {vector}[k]
        for i in range(len(out)):
            out[i, k] = (above[i] - below[i]) / (2 * step)
    return out
"""


def write_in_state(equations: Equations, formula: sp.Expr) -> sp.Expr:
    """A formula in what a result reports, in terms of the equations' own unknowns."""
    declaration = equations.declaration
    values = {each.symbol: write_at_indices(each) for each in equations.observables}
    parts = {variable.whole: variable.name for variable in equations.variables}
    readouts = {each.name: each for each in declaration.readouts if each.variable in parts}
    for atom in find_atoms_named(formula, readouts):
        assert declaration.learning and declaration.learning.inputs.blocks
        _, variable, weight = readouts[name_of(atom)]
        part = make_entry(parts[variable], BLOCK, *indices_of(atom))
        values[atom] = declaration.learning.inputs.blocks.add_up(weight * part)
    return formula.xreplace(values)


@dataclass(frozen=True)
class Differentiable:
    """A function of (t, y, p), and its derivatives by y and by the entries of p that move."""

    values: Routine
    by_state: Routine
    by_parameters: Routine


@dataclass(frozen=True, eq=False)
class ControlFunctions:
    """Their vector p is the model's, followed by an array of the ``extras`` that goals read."""

    dynamics: Dynamics
    controls: Controls
    goals: Goals

    @cached_property
    def extras(self) -> list[str]:
        held = self.dynamics.formulation.signature.parameters.ranks
        others = [name for name in self.dynamics.instance.numbers if name not in held]
        read = find_atoms_named(self.goals.formulas, others)
        return [x for x in others if sp.Symbol(x) in read or x in self.controls.moving]

    @cached_property
    def columns(self) -> np.ndarray:
        """Where in p each moving parameter is."""
        held, first = (
            list(self.dynamics.formulation.signature.parameters.ranks),
            len(self.dynamics.p) + 1,
        )
        return np.array(
            [
                held.index(x) if x in held else first + self.extras.index(x)
                for x in self.controls.moving
            ]
        )

    @cached_property
    def start(self) -> np.ndarray:
        return self.dynamics.start()

    @cached_property
    def can_path_jump(self) -> bool:
        """Whether a path constraint reads a control, by itself or through an observable."""
        y = self.start + 0.01 * np.cos(np.arange(len(self.start))) ** 2
        return bool(np.ptp(np.nan_to_num(self.evaluate_path_at_corners(y)), axis=0).any())

    def evaluate_path_at_corners(self, y: np.ndarray) -> np.ndarray:
        """The path constraints at t = 0, for each corner of the bounds and the present values."""
        rows = self.pack_rows(np.vstack([self.controls.list_corners(), self.controls.present]))
        return np.array([self.path.values(0.0, y, p) for p in rows])

    @cached_property
    def _base(self) -> np.ndarray:
        extras = [self.dynamics.instance.numbers[name] for name in self.extras]
        return np.concatenate([self.dynamics.p, [len(extras)], extras])

    def pack_rows(self, protocol: np.ndarray) -> np.ndarray:
        """The vector p of each piece."""
        rows = np.tile(self._base, (len(protocol), 1))
        rows[:, self.columns] = np.transpose(list(self.controls.evaluate_moving(protocol).values()))
        return rows

    @cached_property
    def rates(self) -> Differentiable:
        code, derive = self.dynamics.code, self.dynamics.formulation.derive_equations
        rhs = code.routines["rhs"]
        by_parameters = self._load_derivative("rates", "parameters", (), derive, rhs)
        if code.jacobian:
            return Differentiable(rhs, code.routines["jacobian"], by_parameters)
        return Differentiable(
            rhs, self._load_derivative("rates", "state", (), derive, rhs), by_parameters
        )

    @cached_property
    def running(self) -> Differentiable:
        return self._load_goals([self.goals.running])

    @cached_property
    def final(self) -> Differentiable:
        return self._load_goals([each.formula for each in self.goals.final])

    @cached_property
    def path(self) -> Differentiable:
        return self._load_goals([each.formula for each in self.goals.path])

    @cached_property
    def shooting(self) -> Mapping[str, Routine]:
        """The routines of `symdyn.control.code.shooting`."""
        groups = {"rates": self.rates, "running": self.running}
        imports = {
            f"{name}{ending}": routine
            for name, each in groups.items()
            for ending, routine in zip(
                ("", "_by_state", "_by_parameters"), vars(each).values(), strict=True
            )
        }
        identities = " ".join(routine.identity for routine in imports.values())

        def build() -> GeneratedModule:
            text = assemble_module(
                f"Generated by symdyn: steps with the functions {identities}.",
                f"SIZE = {self.dynamics.size}\nHAS_RUNNING = {self.goals.running != 0}",
                [],
                [_SHOOTING],
                wanted=("shoot_forwards", "shoot_backwards"),
                supplied=("SIZE", "HAS_RUNNING", *imports),
            )
            module = GeneratedModule(text, imports)
            for routine in module.routines.values():  # a search makes thousands of runs
                routine.compile()
            return module

        return cache.share_module(
            "shooting", identities, str(self.dynamics.size), build=build
        ).routines

    def _make_key(self, *parts: object) -> tuple[str, ...]:
        signature = self.dynamics.formulation.signature
        return tuple(map(str, ("control", signature.fingerprint, signature.widths, *parts)))

    def _load_goals(self, formulas: Sequence[sp.Expr]) -> Differentiable:
        def derive() -> Equations:
            return self._observe_only(formulas)

        def write_source() -> str:
            equations = derive()
            goals = equations.observables
            sections = [write_vector_function(equations, "goals(t, y, p)", "The goals", goals)]
            if any(each.formula.has(Sampled) for each in goals):
                sections += write_samplers(equations)
            sections += write_kernels(equations.averages)
            return assemble_module(
                "Generated by symdyn: what a protocol is judged by.", "", sections
            )

        identity = sp.srepr(sp.Tuple(*formulas)), self.extras
        values = load_module(self._make_key("goals", identity), write_source).goals
        by_state = self._load_derivative("observables", "state", identity, derive, values)
        return Differentiable(
            values,
            by_state,
            self._load_derivative("observables", "parameters", identity, derive, values),
        )

    def _observe_only(self, formulas: Sequence[sp.Expr]) -> Equations:
        """The model's equations, with these formulas as their observables."""
        equations = self.dynamics.formulation.derive_equations()
        signature, array = equations.signature, self._extras_name
        entries = {
            sp.Symbol(x): make_entry(array, sp.Integer(k)) for k, x in enumerate(self.extras)
        }
        goals = tuple(
            Quantity(f"goal {k + 1}", write_in_state(equations, formula.xreplace(entries)))
            for k, formula in enumerate(formulas)
        )
        layout = replace(signature.parameters, ranks={**signature.parameters.ranks, array: 1})
        is_sampled = any(each.formula.has(Sampled) for each in goals)
        return replace(
            equations,
            signature=replace(signature, parameters=layout),
            observables=goals,
            samplings=equations.samplings if is_sampled else (),
        )

    @property
    def _extras_name(self) -> str:
        return choose_name("extras", self.dynamics.instance.declaration.taken_names)

    def _load_derivative(
        self,
        of: Group,
        by: Variables,
        identity: object,
        derive: Callable[[], Equations],
        function: Routine,
    ) -> Routine:
        """The exact one, or else central differences, as for sampled averages."""
        names = [*self.controls.moving, self._extras_name] if by == "parameters" else None

        def write_source() -> str:
            try:
                sensitivity = differentiate_equations(derive(), of, by, names)
            except UnsupportedError:
                return ""
            sections = [
                write_jacobian(sensitivity),
                *write_kernels(sensitivity.list_used_averages()),
            ]
            return assemble_module(
                "Generated by symdyn: a derivative for a protocol.", "", sections
            )

        exact = load_module(self._make_key(of, by, identity, names), write_source)
        return exact.jacobian if exact.text else self._load_differences(by, function)

    def _load_differences(self, by: Variables, function: Routine) -> Routine:
        is_by_state = by == "state"
        source = _DIFFERENCES.format(
            vector="y" if is_by_state else "p",
            columns="range(len(y))" if is_by_state else tuple(self.columns.tolist()),
            arguments="t, moved, p" if is_by_state else "t, y, moved",
            step=1e-2 if self.dynamics.is_rough else 1e-5,
        )
        text = assemble_module(
            f"Generated by symdyn: differences of {function.identity}.", "", [source]
        )
        module = cache.share_module(
            "text", text, build=lambda: GeneratedModule(text, {"function": function})
        )
        return module.jacobian
