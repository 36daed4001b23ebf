"""An analysis with formulas for its fixed points and its critical rate."""

import math
from dataclasses import replace

from symdyn.analysis.report import Analysis
from symdyn.formulas.fixed_points.analysis import CriticalPoint, derive_formulas
from symdyn.solve.dynamics import Dynamics
from symdyn.theory.equations import Equations


def add_formulas(
    analysis: Analysis, dynamics: Dynamics, equations: Equations, small: str | None
) -> Analysis:
    """If a closed form has given the fixed point and any critical rate, nothing is added."""
    declaration, known = dynamics.instance.declaration, analysis.formulas
    name, value, critical = analysis.learning_rate_name, analysis.critical_learning_rate, None
    if name and value and math.isfinite(value) and analysis.bifurcation:
        escapes = analysis.bifurcation.kind == "escape"
        critical = CriticalPoint(name, value, None if escapes else analysis.bifurcation.state)
    if known.fixed_point and (known.critical_learning_rate is not None or critical is None):
        return analysis
    found = derive_formulas(
        dynamics, equations, analysis.fixed_points, critical, small or declaration.small or name
    )
    end = next((point.state for point in found.points if point.role == "end"), {})
    formulas = replace(known, points=found.points, fixed_point=known.fixed_point or end)
    if found.critical:
        rate = known.critical_learning_rate or found.critical.rate
        formulas = replace(formulas, critical=found.critical, critical_learning_rate=rate)
    notes = [*analysis.notes, *found.notes]
    return replace(analysis, formulas=formulas, notes=notes, _declaration=declaration)
