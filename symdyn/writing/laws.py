"""The parts of an appendix on late times: fixed points, laws and matched expansions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from symdyn.asymptotics.report import Asymptotics
from symdyn.core.errors import UnsupportedError, check_known
from symdyn.formulas.latex import write_analysis_document, write_law_document, write_numerical_law
from symdyn.formulas.records import BalanceSteps, Constant
from symdyn.model.declaration import TIME
from symdyn.model.limits import count_leaves
from symdyn.pipeline import Pipeline, analyze_model, derive_model_law

LAW = "The late-time law of "
LONGEST_LAW = 80
"""In symbols and numbers. A longer one is given at the parameters' values."""


def list_further_parts(
    pipeline: Pipeline, laws: bool | Sequence[str]
) -> dict[str, Callable[[], str]]:
    """Each title with what derives its document. A closed form holds its own limits and rates."""
    declaration, parts = pipeline.instance.declaration, dict[str, Callable[[], str]]()
    if laws is False:
        return parts
    known = [*pipeline.dynamics.observable_names, *dict(pipeline.dynamics.entries)]
    if laws is True:
        own = list((declaration.learning or declaration).observables) or _list_moving(pipeline)
        laws = [] if pipeline.closed_form else own[-1:]
    check_known([name.partition("[")[0] for name in laws], known, "quantity")
    shown: list[BalanceSteps] = []
    if not pipeline.closed_form:
        parts["Fixed points"] = partial(_derive_fixed_points, pipeline, shown)
    for name in laws:
        parts[LAW + name] = partial(_derive_law, pipeline, name, shown)
    if declaration.small:
        parts["Matched expansion"] = partial(_derive_expansion, pipeline)
    return parts


def _list_moving(pipeline: Pipeline) -> list[str]:
    """The entries of the state, without the lengths of vectors on a sphere."""
    held = set()
    if problem := pipeline.instance.declaration.learning:
        spheres = [(x.layer.name,) * 2 for x in problem.step.updates if x.keeps_length]
        held = {variable.name for variable in problem.variables if variable.pair in spheres}
    return [name for name in dict(pipeline.dynamics.entries) if name.partition("[")[0] not in held]


def _is_closed(constants: Sequence[Constant]) -> bool:
    """Formulas in the roots of other equations run to pages, and tell a reader little."""
    return all(constant.kind != "root" for constant in constants)


def _derive_fixed_points(pipeline: Pipeline, shown: list[BalanceSteps]) -> str:
    """The steps of the end point are added to those that have been ``shown``."""
    analysis = analyze_model(pipeline, formulas=True)
    found = analysis.formulas
    points = [
        replace(point, steps=_without_model_rates(point.steps))
        for point in found.points
        if point.state and _is_closed(point.constants)
    ]
    critical = found.critical if found.critical and _is_closed(found.critical.constants) else None
    if not (points or critical):
        raise UnsupportedError("none has a closed formula; `analyze` gives them as numbers")
    shown += [point.steps for point in points if point.role == "end" and not point.small]
    declaration, rate = pipeline.instance.declaration, analysis.learning_rate_name
    return write_analysis_document(declaration, points, critical, rate, [])


def _without_model_rates(steps: BalanceSteps) -> BalanceSteps:
    """Unless the unknowns were changed, they are the equations of motion again."""
    return steps if steps.definitions or steps.ties or steps.manifold else replace(steps, rates={})


def _derive_law(pipeline: Pipeline, name: str, shown: Sequence[BalanceSteps]) -> str:
    law, declaration = derive_model_law(pipeline, name), pipeline.instance.declaration
    steps = replace(law._steps, balance=_without_model_rates(law._steps.balance))
    tells_more = steps.is_whole or law.formula.free_symbols != {TIME}
    if tells_more and _is_closed(law.constants) and count_leaves(law.formula) <= LONGEST_LAW:
        return write_law_document(law, steps, declaration, shown)
    return write_numerical_law(law, declaration)


def _derive_expansion(pipeline: Pipeline) -> str:
    return Asymptotics.of(pipeline.formulation, None, None, None, None).latex()
