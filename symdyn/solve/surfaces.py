"""The compiled form of a model's surfaces, in a module that is made when it is first needed."""

from functools import cache

import numpy as np

from symdyn.solve.formulation import Formulation
from symdyn.solve.ode import SidedField, Surfaces
from symdyn.theory.code.loading import Compiled, load_derivative, load_equations
from symdyn.theory.code.module import write_module
from symdyn.theory.code.sensitivity import has_quick_jacobian
from symdyn.theory.equations import Equations
from symdyn.theory.sensitivity import differentiate_equations
from symdyn.theory.switching import hold_sides, identify_held_equations

MAX_SURFACES = 1000
"""Each crossing restarts the solver. More surfaces than this are left to its error control."""


def load_surfaces(formulation: Formulation, p: np.ndarray, size: int) -> Surfaces | None:
    """For a state of ``size`` numbers."""
    signature = identify_held_equations(formulation.signature)

    @cache
    def derive() -> Equations:
        return hold_sides(formulation.derive_equations())

    def write_source() -> str:
        is_quick = has_quick_jacobian(derive())
        jacobian = differentiate_equations(derive(), "rates", "state") if is_quick else None
        return write_module(derive(), {}, jacobian)

    def bind(function: Compiled, columns: int | None = None) -> SidedField:
        def call(t: float, y: np.ndarray, sides: np.ndarray) -> np.ndarray:
            return function(float(t), np.concatenate((y, (t,), sides)), p)[..., :columns]

        return call

    code = load_equations(signature, write_source)
    formulas = [code.observable_names[int(position)] for position in code.start(p)[size + 1 :]]
    if len(formulas) > MAX_SURFACES:
        return None
    jacobian = bind(code.jacobian, size) if code.jacobian and code.has_quick_jacobian else None
    normals = bind(load_derivative(signature, "observables", "state", derive), size + 1)
    return Surfaces(formulas, bind(code.rhs), jacobian, bind(code.observables), normals)
