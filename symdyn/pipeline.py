"""The way from a declared model to its results. This is the only place that connects the stages.

    Instance ─formulate─► Formulation ─average─► Equations ─lower─► source ─bind─► Dynamics

Set the logger ``symdyn.pipeline`` to DEBUG to see how long each stage takes.
"""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, TypeVar

from symdyn.codegen.parameters import pack_parameters
from symdyn.core.arguments import check_choice, check_times
from symdyn.core.caveats import warn
from symdyn.core.dataset import TimeSeries
from symdyn.core.errors import ArgumentError, RunError, UnsupportedError, check_known
from symdyn.core.progress import Progress
from symdyn.model.instance import Instance
from symdyn.model.regime import list_regime_caveats
from symdyn.networks.reduction import reduce_network
from symdyn.solve.dynamics import Dynamics, check_state_size
from symdyn.solve.formulation import Formulation
from symdyn.solve.gradient_check import differentiate_solution, read_varied_parameters
from symdyn.solve.labelling import collect_series, label_solution
from symdyn.solve.refinement import predict_dynamics
from symdyn.solve.sampled import RuleChoice
from symdyn.solve.solution import METHODS
from symdyn.theory.code.loading import CompiledEquations, load_equations
from symdyn.theory.code.sensitivity import has_quick_jacobian
from symdyn.theory.constants import list_continuous_parameters
from symdyn.theory.equations import Equations
from symdyn.theory.sensitivity import Sensitivity, differentiate_equations

if TYPE_CHECKING:
    import xarray as xr

    from symdyn.analysis.report import Analysis
    from symdyn.closed_form.solution import ClosedForm
    from symdyn.formulas.late_times.law import LateLaw

T = TypeVar("T")
_log = logging.getLogger(__name__)


def _stage(compute: Callable[["Pipeline"], T]) -> cached_property[T]:
    """A stage runs when its result is first needed, and is timed. Its result is kept."""

    @wraps(compute)
    def run(pipeline: "Pipeline") -> T:
        begun = time.perf_counter()
        result = compute(pipeline)
        _log.debug("%s: %.3f s", compute.__name__, time.perf_counter() - begun)
        return result

    return cached_property(run)


@dataclass(frozen=True, eq=False)
class Pipeline:
    """The stages of one model. A built-in or cached model skips `equations` and `lower`."""

    instance: Instance

    @_stage
    def formulation(self) -> Formulation:
        """Choose the unknowns: those of a reduction if one applies, or else all."""
        return reduce_network(self.instance) or Formulation.of(self.instance)

    @_stage
    def equations(self) -> Equations:
        """Average one step over the inputs."""
        return self.formulation.derive_equations()

    @_stage
    def closed_form(self) -> "ClosedForm | None":
        """Solve by Laplace transform, if the equations are linear."""
        from symdyn.closed_form.solution import find_closed_form

        return find_closed_form(self.equations)

    @_stage
    def jacobian(self) -> Sensitivity | None:
        """Differentiate the rates, unless an average has no exact derivative."""
        with suppress(UnsupportedError):
            return differentiate_equations(self.equations, "rates", "state")
        return None

    def lower(self, complete: bool = True) -> str:
        """Write the numba module. Unless ``complete``, a slow Jacobian waits until it is used."""
        from symdyn.closed_form.code import write_closed_form
        from symdyn.theory.code.module import write_module

        jacobian = self.jacobian if complete or has_quick_jacobian(self.equations) else None
        solution = write_closed_form(self.closed_form) if self.closed_form else None
        return write_module(self.equations, self.formulation.list_defaults(), jacobian, solution)

    @_stage
    def code(self) -> CompiledEquations:
        """Load the module, which is lowered only if it is neither committed nor cached."""
        check_state_size(self.formulation)
        return load_equations(self.formulation.signature, lambda: self.lower(complete=False))

    @_stage
    def dynamics(self) -> Dynamics:
        """Bind the code to this model's numbers."""
        p = pack_parameters(self.formulation.signature.parameters, self.formulation.numbers)
        return Dynamics(self.formulation, self.code, p, bind_dynamics).with_rules(RuleChoice())

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline, (self.instance,)  # compiled code is not pickled


def bind_dynamics(instance: Instance) -> Dynamics:
    return Pipeline(instance).dynamics


def predict_series(
    pipeline: Pipeline,
    times: Any,
    method: str = "auto",
    rates: bool = False,
    tolerance: float | None = None,
    progress: Progress | None = None,
    dim: int | None = None,
    gradient: str | Sequence[str] = (),
) -> tuple[TimeSeries, RunError | None]:
    """The state and the observables at ``times``, as far as they go, and what stopped them."""
    times, method = check_times(times), check_choice(method, "method", METHODS)
    for caveat in list_regime_caveats(pipeline.instance, dim, times.max()):
        warn(caveat)
    if method == "composite":
        from symdyn.asymptotics.composite import solve_composite  # the engine is slow to import

        if rates or gradient:
            raise ArgumentError(
                "a composite expansion gives no rates or gradient; use the method ode"
            )
        solved = solve_composite(pipeline.formulation, times, lambda: pipeline.dynamics, progress)
        return collect_series(pipeline.formulation, times, solved)
    dynamics = pipeline.dynamics
    varied = read_varied_parameters(dynamics, gradient)
    solved = predict_dynamics(dynamics, times, method, rates, tolerance, progress)
    series, failure = collect_series(pipeline.formulation, times, solved)
    if varied and len(series.times):
        derivatives = differentiate_solution(dynamics, series.times, series.values, varied)
        series = series._replace(values={**series.values, **derivatives})
    return series, failure


def solve_model(
    pipeline: Pipeline,
    times: Any,
    *,
    method: str = "auto",
    rates: bool = False,
    dim: int | None = None,
    tolerance: float | None = None,
    progress: Progress | None = None,
    gradient: str | Sequence[str] = (),
    kind: "type[xr.Dataset] | None" = None,
) -> "xr.Dataset":
    """`predict_series` as a Dataset of this ``kind``; ``dim`` adds the spread between runs."""
    options = method, rates, tolerance, progress, dim, gradient
    if dim is None:
        return label_solution(*predict_series(pipeline, times, *options), kind)
    from symdyn.solve.spread import check_spread, with_spread

    check_spread(pipeline.instance, dim)
    data = label_solution(*predict_series(pipeline, times, *options), kind)
    return with_spread(data, pipeline.dynamics, dim, progress)


def check_small_parameter(instance: Instance, small: str) -> None:
    check_known([small], list_continuous_parameters(instance), "parameter")
    if not instance.numbers[small]:
        raise ArgumentError(f"small: give {small} a value that is not 0, to start the series from")


def analyze_model(
    pipeline: Pipeline, formulas: bool = False, small: str | None = None, **options: Any
) -> "Analysis":
    """Naming a ``small`` parameter asks for the ``formulas`` too."""
    from symdyn.analysis.analyze import analyze_dynamics

    dynamics = pipeline.dynamics
    if small is not None:
        check_small_parameter(pipeline.instance, small)
    solution = pipeline.closed_form if dynamics.has_closed_form else None
    analysis = analyze_dynamics(dynamics, solution, **options)
    if not (formulas or small):
        return analysis
    from symdyn.analysis.formulas import add_formulas

    return add_formulas(analysis, dynamics, pipeline.equations, small)


def derive_model_law(pipeline: Pipeline, name: str) -> "LateLaw":
    from symdyn.formulas.late_times.derivation import derive_late_law

    return derive_late_law(pipeline.dynamics, pipeline.equations, name)
