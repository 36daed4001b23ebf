"""The Python front door: a `Model`, and the `System` that deriving it gives."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import sympy as sp

from symdyn.closed_form.solution import ClosedForm, derive_closed_form
from symdyn.core.errors import ArgumentError
from symdyn.core.workers import Progress
from symdyn.gaussian import methods
from symdyn.gaussian.average import Average
from symdyn.gaussian.hermite.expansion import HermiteExpansion, expand_in_hermite, read_function
from symdyn.model.build import declare
from symdyn.model.formula import Scope, parse_formula
from symdyn.model.instance import Instance, instantiate
from symdyn.model.reader import list_builtin_models, read_model
from symdyn.model.spelling import as_data
from symdyn.pipeline import Pipeline, analyze_model, solve_model, typeset_model
from symdyn.result import Result, as_result
from symdyn.theory.constants import configure
from symdyn.theory.diffusion import Diffusion, derive_diffusion
from symdyn.theory.equations import Equations

if TYPE_CHECKING:
    from symdyn.analysis.report import Analysis
    from symdyn.asymptotics.report import Asymptotics
    from symdyn.check.verdict import Verdict


def load(model: str | os.PathLike[str], /, **parameters: Any) -> "Model":
    """A built-in model by name, or a model file by path."""
    return Model._of(Pipeline(configure(read_model(model), parameters)))


def models() -> dict[str, str]:
    """The description of each built-in model."""
    return {name: read_model(name).description for name in list_builtin_models()}


def expectation(
    formula: str | sp.Expr, variables: Sequence[Any], mean: Sequence[Any], cov: Any
) -> sp.Expr:
    """The exact mean of a formula in jointly normal ``variables``. Other symbols are constants."""
    symbols = {str(each): sp.Symbol(each) if isinstance(each, str) else each for each in variables}
    fields, cov = list(symbols.values()), sp.Matrix(cov)
    known = sp.Tuple(cov, *mean, *([] if isinstance(formula, str) else [formula]))
    symbols |= {str(symbol): symbol for symbol in known.free_symbols}
    integrand = parse_formula(as_data(formula), Scope(values=symbols), "formula")
    return methods.derive_expectation(integrand, fields, mean, cov)


def hermite(
    formula: Any, /, degree: int = 8, digits: int = 17, **parameters: Any
) -> HermiteExpansion:
    """Expand a formula in z, given as text or in SymPy, in the orthonormal Hermite basis."""
    return expand_in_hermite(read_function(formula, parameters), degree, digits)


class Model:
    """A declared problem with values for its parameters. It never changes.

    ``Model(parameters={...}, vectors={...}, ...)`` takes the tables of a model file. Formulas may
    be text or SymPy expressions. Every method that computes takes parameters as further keywords;
    for one that is named like an option, use `set`.
    """

    def __init__(self, **tables: Any) -> None:
        self._pipeline = Pipeline(instantiate(declare(tables)))

    @classmethod
    def _of(cls, pipeline: Pipeline) -> Self:
        model = object.__new__(cls)
        model._pipeline = pipeline
        return model

    @property
    def _instance(self) -> Instance:
        return self._pipeline.instance

    def _with(self, parameters: Mapping[str, Any]) -> Pipeline:
        if not parameters:
            return self._pipeline
        current = self._instance
        return Pipeline(configure(current.declaration, parameters, current.settings))

    def __repr__(self) -> str:
        return f"<symdyn.{type(self).__name__} {self.name!r}>"

    @property
    def name(self) -> str:
        return self._instance.declaration.name

    @property
    def parameters(self) -> dict[str, Any]:
        """The value of each parameter, and the formula of each function."""
        return self._instance.parameters

    def set(self, values: Mapping[str, Any] | None = None, /, **parameters: Any) -> Self:
        """The same model with other parameters or functions."""
        return self._of(self._with({**(values or {}), **parameters}))

    def derive(self) -> "System":
        """Derive the equations, with the parameters as symbols."""
        _ = self._pipeline.equations  # the pipeline keeps them, and a refusal comes now
        return System._of(self._pipeline)

    def solve(
        self,
        /,
        times: Any,
        *,
        method: str = "auto",
        rates: bool = False,
        dim: int | None = None,
        tolerance: float | None = None,
        progress: Progress | None = None,
        **parameters: Any,
    ) -> Result:
        """The state and the observables at ``times``, from theory.

        ``rates`` adds the time derivatives, and ``dim`` the spread between runs in that dimension.
        """
        data = solve_model(
            self._with(parameters),
            times,
            method=method,
            rates=rates,
            dim=dim,
            tolerance=tolerance,
            progress=progress,
        )
        return as_result(data)

    def simulate(
        self,
        /,
        times: Any,
        *,
        dim: int = 1000,
        runs: int = 32,
        seed: int = 0,
        engine: str = "auto",
        jobs: int | None = None,
        random_start: bool = False,
        flow_step: float | None = None,
        test_size: int | None = None,
        each_run: bool = False,
        progress: Progress | None = None,
        **parameters: Any,
    ) -> Result:
        """The mean and the spread of ``runs`` runs of real online SGD in ``dim`` dimensions.

        With ``each_run``, every run's own values instead.
        """
        from symdyn.simulator.simulate import simulate_runs

        data = simulate_runs(
            self._with(parameters).instance,
            times,
            dim=dim,
            runs=runs,
            seed=seed,
            engine=engine,
            jobs=jobs,
            random_start=random_start,
            flow_step=flow_step,
            test_size=test_size,
            each_run=each_run,
            progress=progress,
        )
        return as_result(data)

    def check(
        self,
        /,
        times: Any = None,
        *,
        equations: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        simulate: bool | None = None,
        dim: int | None = None,
        runs: int | None = None,
        seed: int = 0,
        significance: float = 0.001,
        random_start: bool = False,
        flow_step: float | None = None,
        jobs: int | None = None,
        progress: Progress | None = None,
        **parameters: Any,
    ) -> "Verdict":
        """Test the theory against SGD, or compare one's own ``equations`` with the derived ones."""
        from symdyn.check.check import check_theory

        return check_theory(
            self._with(parameters).dynamics,
            times,
            equations=equations,
            simulate=simulate,
            dim=dim,
            runs=runs,
            seed=seed,
            significance=significance,
            random_start=random_start,
            flow_step=flow_step,
            jobs=jobs,
            progress=progress,
        )

    def sweep(
        self,
        /,
        grid: Mapping[str, Any],
        times: Any,
        *,
        simulate: bool = False,
        method: str = "auto",
        dim: int | None = None,
        runs: int | None = None,
        seed: int = 0,
        random_start: bool = False,
        out: str | os.PathLike[str] | None = None,
        jobs: int | None = None,
        scheduler: Any = None,
        progress: Progress | None = None,
        **parameters: Any,
    ) -> Result:
        """Theory or simulation at every point of a grid. With ``out``, a killed sweep resumes."""
        from symdyn.sweep.sweep import run_sweep

        data = run_sweep(
            self._instance.declaration,
            {**self._instance.settings, **parameters},  # only the grid's points must be possible
            grid,
            times,
            simulate=simulate,
            method=method,
            dim=dim,
            runs=runs,
            seed=seed,
            random_start=random_start,
            out=out,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
        return as_result(data)

    def phase_diagram(
        self,
        /,
        grid: Mapping[str, Any],
        *,
        observable: str | None = None,
        jobs: int | None = None,
        progress: Progress | None = None,
        **parameters: Any,
    ) -> Result:
        """Which of two groups is favoured first and last, over a grid of parameters."""
        from symdyn.analysis.diagram import compute_phase_diagram

        dynamics = self._with(parameters).dynamics
        return as_result(
            compute_phase_diagram(
                dynamics, grid, observable=observable, jobs=jobs, progress=progress
            )
        )

    def analyze(
        self,
        *,
        compare: Sequence[Sequence[str]] = (),
        minimize: str | None = None,
        at: float | None = None,
        learning_rate_name: str | None = None,
        until: float | None = None,
        seconds: float = 10.0,
        **parameters: Any,
    ) -> "Analysis":
        """Fixed points, plateaus, timescales, the critical learning rate and crossings."""
        return analyze_model(
            self._with(parameters),
            compare=compare,
            minimize=minimize,
            at=at,
            learning_rate_name=learning_rate_name,
            until=until,
            seconds=seconds,
        )

    def asymptotics(
        self,
        *,
        small: str | None = None,
        order: int | None = None,
        balances: Mapping[int, int] | None = None,
        layers: int | None = None,
        **parameters: Any,
    ) -> "Asymptotics":
        """The matched asymptotic expansion in the small parameter."""
        from symdyn.asymptotics.report import Asymptotics

        return Asymptotics.of(self._with(parameters).formulation, small, order, balances, layers)


class System(Model):
    """A model with its equations. Every symbol in them is a plain ``sympy.Symbol(name)``."""

    @property
    def _equations(self) -> Equations:
        return self._pipeline.equations

    @property
    def rates(self) -> dict[str, sp.Expr]:
        """The time derivative of each part of the state."""
        return {rate.name: rate.formula for rate in self._equations.rates}

    @property
    def observables(self) -> dict[str, sp.Expr]:
        return {each.name: each.formula for each in self._equations.observables}

    @property
    def definitions(self) -> dict[sp.Expr, sp.Expr]:
        """What each abbreviation in the formulas stands for."""
        return {each.symbol: each.formula for each in self._equations.definitions}

    @property
    def averages(self) -> dict[str, Average]:
        """The named averages; each has an ``integrand``, and a ``formula`` if it is ``exact``."""
        return {average.name: average for average in self._equations.averages}

    def written_out(self, formula: sp.Expr) -> sp.Expr:
        """``formula`` with its abbreviations and exact averages written out."""
        return self._equations.explicit(formula)

    def closed_form(self) -> ClosedForm:
        """The solution by Laplace transform. Raises `UnsupportedError` if there is none."""
        return self._pipeline.closed_form or derive_closed_form(self._equations)  # for the reason

    def diffusion(self) -> Diffusion:
        """The covariance of one step's change in the state, which sets the spread between runs."""
        return derive_diffusion(self._instance.declaration)

    def latex(self, *names: str, width: float | None = None) -> str:
        """A whole document, or only the named equations, broken for a column of ``width`` pt."""

        if not all(isinstance(name, str) for name in names):
            raise ArgumentError('give each name as its own argument, as in latex("Q", "R")')
        if width is not None and not (names and 150 <= width <= 2000):
            raise ArgumentError("width is for named equations, and from 150 to 2000 points")
        return typeset_model(self._pipeline, names, width)

    def _repr_latex_(self) -> str:
        return self.latex(*self.rates, width=500)

    def code(self) -> str:
        """The source of the model's self-contained numba module."""
        return self._pipeline.lower()
