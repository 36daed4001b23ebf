"""The Python front door: a `Model`, and the `System` that deriving it gives."""

import numbers
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, overload

import sympy as sp

from symdyn.closed_form.solution import ClosedForm, derive_closed_form
from symdyn.core.errors import ArgumentError
from symdyn.core.progress import Progress, shows_work
from symdyn.core.settings import with_default_settings
from symdyn.gaussian import methods
from symdyn.gaussian.average import Average
from symdyn.gaussian.hermite.expansion import HermiteExpansion, expand_in_hermite, read_function
from symdyn.model.build import declare
from symdyn.model.formula import Scope, parse_formula
from symdyn.model.instance import Instance, instantiate
from symdyn.model.reader import list_builtin_models, read_model
from symdyn.model.spelling import as_data
from symdyn.pipeline import Pipeline, analyze_model, derive_model_law, solve_model
from symdyn.theory.constants import configure
from symdyn.theory.diffusion import Diffusion, derive_diffusion
from symdyn.theory.equations import Equations

if TYPE_CHECKING:
    from symdyn.analysis.report import Analysis
    from symdyn.asymptotics.report import Asymptotics
    from symdyn.check.verdict import Verdict
    from symdyn.formulas.late_times.law import LateLaw
    from symdyn.protocol import Protocol
    from symdyn.result import Result  # xarray is slow to import
    from symdyn.writing.appendix import Appendix


@with_default_settings
def load(model: str | os.PathLike[str], /, **parameters: Any) -> "Model":
    """Read a built-in model or a model file.

    Parameters
    ----------
    model : str or path
        The name of a built-in (see `models`), or the path of a TOML file.
    **parameters
        Other values for the model's parameters or functions.

    Returns
    -------
    Model

    Raises
    ------
    ModelError
        If the file or a value makes no sense. The message names the entry.

    Examples
    --------
    >>> symdyn.load("phase_retrieval", eta=0.02).parameters["eta"]
    0.02
    """
    return Model._of(Pipeline(configure(read_model(model), parameters)))


def models() -> dict[str, str]:
    """List the built-in models.

    Returns
    -------
    dict
        The description of each, by name.

    Examples
    --------
    >>> "committee" in symdyn.models()
    True
    """
    return {name: read_model(name).description for name in list_builtin_models()}


@with_default_settings
@shows_work("averaging")
def expectation(
    formula: str | sp.Expr, variables: Sequence[Any], mean: Sequence[Any], cov: Any
) -> sp.Expr:
    """Derive the exact mean of a formula in jointly normal variables.

    Parameters
    ----------
    formula : str or sympy.Expr
        What to average. Symbols other than the variables are constants.
    variables : sequence of str or sympy.Symbol
        The normal variables.
    mean : sequence
        The mean of each.
    cov : matrix
        Their covariances.

    Returns
    -------
    sympy.Expr

    Raises
    ------
    UnsupportedError
        If no rule gives a closed form.

    Examples
    --------
    >>> symdyn.expectation("relu(x)", ["x"], [0], [[1]])
    sqrt(2)/(2*sqrt(pi))
    """
    symbols = {str(each): sp.Symbol(each) if isinstance(each, str) else each for each in variables}
    fields, cov = list(symbols.values()), sp.Matrix(cov)
    known = sp.Tuple(cov, *mean, *([] if isinstance(formula, str) else [formula]))
    symbols |= {str(symbol): symbol for symbol in known.free_symbols}
    integrand = parse_formula(as_data(formula), Scope(values=symbols), "formula")
    return methods.derive_expectation(integrand, fields, mean, cov)


@with_default_settings
@shows_work("expanding")
def hermite(
    formula: Any, /, degree: int = 8, digits: int = 17, **parameters: Any
) -> HermiteExpansion:
    """Expand a function in the orthonormal Hermite basis.

    Parameters
    ----------
    formula : str or sympy.Expr
        A formula in z, or the name of a function such as ``"relu"``.
    degree : int
        The last degree to list.
    digits : int
        The precision of coefficients that have to come from quadrature.
    **parameters
        Values for any other names in the formula.

    Returns
    -------
    HermiteExpansion

    Examples
    --------
    >>> symdyn.hermite("z^3", degree=3).coefficients
    (0, 3, 0, sqrt(6))
    """
    return expand_in_hermite(read_function(formula, parameters), degree, digits)


class Model:
    """A declared problem with values for its parameters. It never changes.

    Every method that computes takes parameters as further keywords. For a parameter that is named
    like an option, use `set`.

    Parameters
    ----------
    **tables
        The tables of a model file, as dicts. Formulas may be text or SymPy expressions. A learning
        problem has ``vectors``, ``clusters`` and ``training``, and usually a ``student``. A plain
        system has ``equations`` and ``initial``. The manual's page on models lists all tables.

    Examples
    --------
    >>> decay = symdyn.Model(parameters={"k": 2}, equations={"x": "-k*x"}, initial={"x": 1})
    >>> decay.derive().rates
    {'x': -k*x}
    >>> hebb = symdyn.Model(
    ...     vectors={"trained": ["w"], "fixed": ["u"]},
    ...     names={"R": "w.u"},
    ...     clusters={"all": {"label": "sign(u)"}},
    ...     training={"learning_rate": 1, "update": {"w": "y"}},
    ... )
    >>> hebb.derive().rates["R"]
    sqrt(2)/sqrt(pi)
    """

    @with_default_settings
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

    def _keep_parameter(self, name: str, value: Any, parameters: dict[str, Any]) -> Any:
        """An option's value. A number for a parameter of the same name joins the ``parameters``."""
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if is_number and name in self._instance.declaration.parameters:
            parameters[name] = value
            return None
        return value

    def __repr__(self) -> str:
        return f"<symdyn.{type(self).__name__} {self.name!r}>"

    @property
    def name(self) -> str:
        """The declared name, or else that of the model's file."""
        return self._instance.declaration.name

    @property
    def parameters(self) -> dict[str, Any]:
        """The value of each parameter, and the formula of each function."""
        return self._instance.parameters

    @with_default_settings
    def set(
        self, values: "Mapping[str, Any] | Protocol | None" = None, /, **parameters: Any
    ) -> Self:
        """Give the same model with other parameters or functions.

        Parameters
        ----------
        values : mapping or Protocol, optional
            New values by name. Use this for names that cannot be keywords. A value such as
            ``{"edges": [0, 5, 9], "values": [1, 0.1]}`` is a schedule, constant between its edges.
        **parameters
            Further new values.

        Returns
        -------
        Model

        Examples
        --------
        >>> symdyn.load("committee").set(eta=0.5).parameters["eta"]
        0.5
        """
        return self._of(self._with({**(values or {}), **parameters}))

    @with_default_settings
    @shows_work("deriving")
    def derive(self) -> "System":
        """Derive the equations, with the parameters as symbols.

        Returns
        -------
        System

        Raises
        ------
        UnsupportedError
            If an average is out of reach.

        Examples
        --------
        >>> symdyn.load("phase_retrieval").derive().rates["R"].factor()
        -3*R*eta*(Q - 1)
        """
        _ = self._pipeline.equations  # the pipeline keeps them, and a refusal comes now
        return System._of(self._pipeline)

    @with_default_settings
    @shows_work("solving")
    def solve(
        self,
        /,
        times: Any,
        *,
        method: str = "auto",
        rates: bool = False,
        dim: int | None = None,
        tolerance: float | None = None,
        gradient: str | Sequence[str] = (),
        progress: Progress | None = None,
        **parameters: Any,
    ) -> "Result":
        """Solve the theory for the state and the observables.

        Parameters
        ----------
        times : float or sequence of float
            When to report, in units of d steps.
        method : {"auto", "closed-form", "ode", "composite"}
            The closed form, numerical integration or the matched asymptotic expansion. By default
            the closed form is used if there is one.
        rates : bool
            Add each time derivative, as ``Q'``.
        dim : int, optional
            Add the spread between runs in this dimension, as ``Q_std``.
        tolerance : float, optional
            The relative error allowed in a step of the integrator.
        gradient : str or sequence of str, optional
            Parameters, such as ``"eta"`` or ``"R0[0,1]"``. The exact derivative of every state and
            observable by each is added, as ``dQ/deta`` and so on.
        progress : callable, optional
            Is told the fraction of the work that is done.
        **parameters
            Other values for the model's parameters or functions.

        Returns
        -------
        Result
            Each state and observable over the axis ``t``. The attribute ``error_estimate`` has
            the largest error of each, as JSON.

        Raises
        ------
        RunError
            If the solution cannot be followed, or as `DivergenceError` if it leaves the range of
            numbers. Its ``partial`` is the result at the times before that.

        Warns
        -----
        SymdynWarning
            If fewer than six digits of a quantity hold.

        Examples
        --------
        >>> symdyn.load("teacher_mixture").solve([0, 10]).loss.values.round(4)
        array([1.    , 0.8147])
        """
        from symdyn.result import Result, as_result, convert_partial_result

        gradient = self._keep_parameter("gradient", gradient, parameters) or ()
        with convert_partial_result():
            data = solve_model(
                self._with(parameters),
                times,
                method=method,
                rates=rates,
                dim=dim,
                tolerance=tolerance,
                progress=progress,
                gradient=gradient,
                kind=Result,
            )
        return as_result(data)

    @with_default_settings
    @shows_work("simulating")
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
    ) -> "Result":
        """Run real online SGD, with no use of the theory.

        Parameters
        ----------
        times : float or sequence of float
            When to report, in units of d steps.
        dim : int
            The dimension d of the inputs.
        runs : int
            The number of independent runs.
        seed : int
            Fixes every random number.
        engine : {"auto", "reduced", "full"}
            The full engine keeps all d coordinates. The reduced one makes the same Markov chain at
            a cost that does not grow with d.
        jobs : int, optional
            The number of threads, by default one for each core. It never changes a result.
        random_start : bool
            Draw each trained vector at random, in place of giving it the declared overlaps.
        flow_step : float, optional
            For a gradient flow, the factor by which all learning rates are made small.
        test_size : int, optional
            The most test inputs for each cluster, run and time.
        each_run : bool
            Give every run's own values, along an axis ``run``.
        progress : callable, optional
            Is told the fraction of the work that is done.
        **parameters
            Other values for the model's parameters or functions.

        Returns
        -------
        Result
            The mean over the runs of each state and observable, and its spread as ``Q_std``.

        Raises
        ------
        DivergenceError
            If a run leaves the range of numbers.

        Examples
        --------
        >>> runs = symdyn.load("phase_retrieval").simulate([0, 1], dim=100, runs=8)
        >>> runs.R_std.shape
        (2,)
        """
        from symdyn.result import as_result, convert_partial_result
        from symdyn.simulator.simulate import simulate_runs

        with convert_partial_result():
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

    @with_default_settings
    @shows_work("checking")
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
        """Test the theory against SGD, or your own equations against the derived ones.

        Parameters
        ----------
        times : sequence of float, optional
            When to compare. By default, eight times along the path until it settles.
        equations : mapping or path, optional
            Your own right-hand sides by name, or a TOML file of them.
        simulate : bool, optional
            Whether to run SGD. By default it is run unless only ``equations`` are given.
        dim : int, optional
            The dimension, by default as large as a few seconds allow.
        runs : int, optional
            The number of runs at each of the two dimensions that are compared.
        seed : int
            Fixes every random number.
        significance : float
            The chance of any false alarm in the whole check.
        random_start : bool
            Draw each trained vector at random, in place of giving it the declared overlaps.
        flow_step : float, optional
            For a gradient flow, the factor by which all learning rates are made small.
        jobs : int, optional
            The number of threads, by default one for each core. It never changes a result.
        progress : callable, optional
            Is told the fraction of the work that is done.
        **parameters
            Other values for the model's parameters or functions.

        Returns
        -------
        Verdict

        Examples
        --------
        >>> symdyn.load("phase_retrieval").check(equations={"R": "3*eta*R*(1 - Q)"}).agrees
        True
        """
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

    @with_default_settings
    @shows_work("sweeping")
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
    ) -> "Result":
        """Solve or simulate at every point of a grid of parameters.

        Parameters
        ----------
        grid : mapping
            The values to try for each of some parameters.
        times : float or sequence of float
            When to report, in units of d steps.
        simulate : bool
            Run SGD in place of solving the theory.
        method : str
            As for `solve`.
        dim : int, optional
            The dimension of a simulation, or that at which the theory predicts the spread.
        runs : int, optional
            The number of simulated runs at each point.
        seed : int
            Fixes every random number.
        random_start : bool
            Draw each trained vector at random, in place of giving it the declared overlaps.
        out : path, optional
            A .nc or .csv file to write. A sweep that was killed resumes when it is run again.
        jobs : int, optional
            The number of threads, by default one for each core. It never changes a result.
        scheduler : str or distributed.Client, optional
            A Dask cluster to work on.
        progress : callable, optional
            Is told the fraction of the work that is done.
        **parameters
            Other values for the model's parameters or functions.

        Returns
        -------
        Result
            With an axis for each parameter of the grid, and each point's ``status``.

        Examples
        --------
        >>> symdyn.load("teacher_mixture").sweep({"eta": [0.1, 0.2, 0.3]}, [1, 10]).loss.dims
        ('eta', 't')
        """
        from symdyn.result import as_result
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

    @with_default_settings
    @shows_work("mapping")
    def phase_diagram(
        self,
        /,
        grid: Mapping[str, Any],
        *,
        observable: str | None = None,
        jobs: int | None = None,
        progress: Progress | None = None,
        **parameters: Any,
    ) -> "Result":
        """Find which group is favoured first and last, over a grid of parameters.

        Parameters
        ----------
        grid : mapping
            The values to try for each of some parameters.
        observable : str, optional
            What ranks the groups. The group with the lowest value is favoured.
        jobs : int, optional
            The number of threads, by default one for each core. It never changes a result.
        progress : callable, optional
            Is told the fraction of the work that is done.
        **parameters
            Other values for the model's parameters or functions.

        Returns
        -------
        Result
            Each point's ``fate``, its ``first`` and ``last`` group, the number of ``changes``
            between them, and the final values.

        Examples
        --------
        >>> diagram = symdyn.load("teacher_mixture").phase_diagram({"rho": [0.2, 0.8]})
        >>> diagram["last"].values.tolist()
        ['minus', 'plus']
        """
        from symdyn.analysis.diagram import compute_phase_diagram
        from symdyn.result import as_result

        dynamics = self._with(parameters).dynamics
        return as_result(
            compute_phase_diagram(
                dynamics, grid, observable=observable, jobs=jobs, progress=progress
            )
        )

    @with_default_settings
    @shows_work("analysing")
    def analyze(
        self,
        *,
        compare: Sequence[Sequence[str]] = (),
        minimize: str | None = None,
        at: float | None = None,
        learning_rate_name: str | None = None,
        until: float | None = None,
        seconds: float = 10.0,
        formulas: bool = False,
        small: str | None = None,
        **parameters: Any,
    ) -> "Analysis":
        """Find fixed points, plateaus, timescales, the critical learning rate and crossings.

        Parameters
        ----------
        compare : sequence of pairs of str
            Further pairs of states or observables whose crossings are wanted.
        minimize : str, optional
            Find the constant learning rate that makes this quantity least.
        at : float, optional
            The time at which it is to be least.
        learning_rate_name : str, optional
            The parameter to treat as the learning rate, if that is not plain from the model.
        until : float, optional
            Follow training no further than this.
        seconds : float
            The most work for each search, counted in steps that take about this long.
        formulas : bool
            Also derive the fixed points, their eigenvalues and the critical rate as formulas.
        small : str, optional
            The parameter in which a point without an exact formula is expanded. By default it is
            the model's small parameter, or else its learning rate.
        **parameters
            Other values for the model's parameters or functions.

        Returns
        -------
        Analysis

        Examples
        --------
        >>> symdyn.load("teacher_mixture").analyze().favoured["loss"]
        {'first': 'minus', 'last': 'plus'}
        """
        formulas = self._keep_parameter("formulas", formulas, parameters)
        small = self._keep_parameter("small", small, parameters)
        return analyze_model(
            self._with(parameters),
            compare=compare,
            minimize=minimize,
            at=at,
            learning_rate_name=learning_rate_name,
            until=until,
            seconds=seconds,
            formulas=formulas,
            small=small,
        )

    @with_default_settings
    @shows_work("optimising")
    def optimize(
        self,
        /,
        until: float,
        controls: Mapping[str, tuple[float, float]],
        *,
        minimize: str | sp.Expr | None = None,
        running: str | sp.Expr | None = None,
        mean: Mapping[str, Any] | None = None,
        at_end: str | Sequence[str] = (),
        throughout: str | Sequence[str] = (),
        pieces: int | None = None,
        mesh: str = "cosine",
        starts: int = 6,
        seed: int = 0,
        progress: Progress | None = None,
        **parameters: Any,
    ) -> "Protocol":
        """Find the functions of time for some parameters that make an objective least.

        Formulas may read the state, the observables, the parameters and ``t``.

        Parameters
        ----------
        until : float
            The time at which training ends.
        controls : mapping
            For each parameter that may change in time, its lower and its upper bound.
        minimize : str, optional
            The objective at the end, such as ``"max(loss_plus, loss_minus)"``.
        running : str, optional
            A cost whose integral over time is added.
        mean : mapping, optional
            For some controls, the mean that they must have over time.
        at_end : str or sequence of str, optional
            Constraints at the end, such as ``"Q <= 2"``.
        throughout : str or sequence of str, optional
            Constraints at all times.
        pieces : int, optional
            Take so many constant pieces. By default they are halved until the value settles.
        mesh : {"cosine", "uniform"}
            The first has its shortest pieces at both ends.
        starts : int
            How many scattered protocols to start from, besides the best constants.
        seed : int
            Fixes those.
        progress : callable, optional
            Is told the fraction of the work that is done.
        **parameters
            Other values for the model's parameters or functions.

        Returns
        -------
        Protocol

        Raises
        ------
        ArgumentError
            If a control cannot change in time or has no effect, or if no protocol is found that
            meets the constraints.

        Examples
        --------
        >>> model = symdyn.load("teacher_mixture")
        >>> worst = "max(loss_plus, loss_minus)"
        >>> round(model.optimize(100, {"rho": (0, 1)}, minimize=worst, mean={"rho": 0.8}).value, 5)
        0.56645
        """
        from symdyn.control.optimize import optimize_protocol
        from symdyn.control.request import read_request
        from symdyn.control.search import read_plan
        from symdyn.protocol import Protocol

        request = read_request(until, controls, minimize, running, mean, at_end, throughout)
        plan, pipeline = read_plan(pieces, mesh, starts, seed), self._with(parameters)
        return Protocol(optimize_protocol(pipeline.dynamics, request, plan, progress), pipeline)

    @overload
    def asymptotics(self, *, late: str, **parameters: Any) -> "LateLaw": ...
    @overload
    def asymptotics(self, *, late: None = None, **options: Any) -> "Asymptotics": ...
    @with_default_settings
    @shows_work("expanding")
    def asymptotics(
        self,
        *,
        small: str | None = None,
        order: int | None = None,
        balances: Mapping[int, int] | None = None,
        layers: int | None = None,
        late: str | None = None,
        **parameters: Any,
    ) -> "Asymptotics | LateLaw":
        """Derive the matched asymptotic expansion in a small parameter, or a late-time law.

        Parameters
        ----------
        small : str, optional
            The small parameter, by default the one that the model declares.
        order : int, optional
            The number of corrections, from 0 to 3. By default one, where that is possible.
        balances : mapping, optional
            For a layer's number, which of its listed balances to take. Both count from 1.
        layers : int, optional
            Stop after this many layers.
        late : str, optional
            A state or an observable, such as ``"loss"`` or ``"Q[0,1]"``. How it approaches its
            limit is then derived in place of the layers, and no parameter need be small.
        **parameters
            Other values for the model's parameters or functions.

        Returns
        -------
        Asymptotics or LateLaw

        Raises
        ------
        UnsupportedError
            If the problem needs another method, such as multiple scales, or if the integrated
            equations do not confirm a law.

        Examples
        --------
        >>> [layer.time_exponent for layer in symdyn.load("enzyme").asymptotics().layers]
        [1, 0]
        >>> symdyn.load("phase_retrieval").asymptotics(late="loss").formulas["rate"]
        4*eta*(1 - 3*eta)
        """
        if (late := self._keep_parameter("late", late, parameters)) is not None:
            if not isinstance(late, str) or balances or {small, order, layers} != {None}:
                raise ArgumentError("late takes one name, and no small, order, balances or layers")
            return derive_model_law(self._with(parameters), late)
        from symdyn.asymptotics.report import Asymptotics

        return Asymptotics.of(self._with(parameters).formulation, small, order, balances, layers)

    @with_default_settings
    @shows_work("writing the appendix")
    def appendix(
        self,
        /,
        folder: str | os.PathLike[str],
        *,
        times: Any = None,
        names: Sequence[str | Sequence[str]] | None = None,
        laws: bool | Sequence[str] = True,
        values: bool = False,
        keep: Sequence[str] = (),
        dim: int | None = None,
        runs: int | None = None,
        seed: int = 0,
        jobs: int | None = None,
    ) -> "Appendix":
        """Write a paper's appendix, as a folder that compiles with pdflatex.

        It has the derivation, the equations, whatever closed forms and laws exist, the figure and
        the verdict against SGD, and the declaration. To change parameters, use `set` first.

        Parameters
        ----------
        folder : path
            Where to write. An earlier appendix there is replaced.
        times : array_like, optional
            When to compare with SGD. By default they are chosen from the dynamics.
        names : sequence, optional
            The quantities in the figure, as for `Result.plot`.
        laws : bool or sequence of str
            Whether to look for fixed points, late-time laws and a matched expansion, which can
            take minutes. Names say whose late-time laws are wanted.
        values : bool
            Put the parameters' values into the equations.
        keep : sequence of str
            Parameters that stay symbols all the same. Naming any implies ``values``.
        dim : int, optional
            The dimension of the runs, as for `check`.
        runs : int, optional
            Their number.
        seed : int
            Fixes every random number.
        jobs : int, optional
            Threads, by default one for each core.

        Returns
        -------
        Appendix

        Examples
        --------
        >>> symdyn.load("teacher_mixture").appendix("paper", times=[5], dim=400).verdict.agrees
        True
        """
        from symdyn.writing.appendix import write_appendix
        from symdyn.writing.typesetting import Typesetter

        options = {"dim": dim, "runs": runs, "seed": seed, "jobs": jobs}
        laws = [laws] if isinstance(laws, str) else laws
        typesetter = Typesetter.of(self._pipeline, values, keep)
        return write_appendix(typesetter, folder, times, names, laws, options)


class System(Model):
    """A model with its equations, as `Model.derive` gives it.

    Every symbol in its formulas is a plain ``sympy.Symbol(name)``.

    Examples
    --------
    >>> system = symdyn.load("phase_retrieval").derive()
    >>> system.rates["R"].subs({"Q": 0.5, "eta": 0.1})
    0.15*R
    """

    @property
    def _equations(self) -> Equations:
        return self._pipeline.equations

    @property
    def rates(self) -> dict[str, sp.Expr]:
        """The time derivative of each part of the state."""
        return {rate.name: rate.name_indices()[1] for rate in self._equations.rates}

    @property
    def observables(self) -> dict[str, sp.Expr]:
        """The formula of each observable, in the state."""
        return {each.name: each.formula for each in self._equations.observables}

    @property
    def definitions(self) -> dict[sp.Expr, sp.Expr]:
        """What each abbreviation in the formulas stands for."""
        return dict(each.name_indices() for each in self._equations.definitions)

    @property
    def averages(self) -> dict[str, Average]:
        """The named averages; each has an ``integrand``, and a ``formula`` if it is ``exact``."""
        return {average.name: average for average in self._equations.averages}

    def written_out(self, formula: sp.Expr) -> sp.Expr:
        """Write out the abbreviations and the exact averages in a formula.

        Parameters
        ----------
        formula : sympy.Expr
            One of this system's formulas, or an expression in them.

        Returns
        -------
        sympy.Expr

        Examples
        --------
        >>> system = symdyn.load("teacher_mixture").derive()
        >>> system.written_out(system.rates["Q"]).has(*system.definitions)
        False
        """
        return self._equations.explicit(formula)

    @with_default_settings
    @shows_work("solving by Laplace transform")
    def closed_form(self) -> ClosedForm:
        """Solve the equations by Laplace transform.

        Returns
        -------
        ClosedForm

        Raises
        ------
        UnsupportedError
            If the equations are not linear. The message names the term.

        Examples
        --------
        >>> decay = symdyn.Model(parameters={"k": 2}, equations={"x": "-k*x"}, initial={"x": 1})
        >>> decay.derive().closed_form().explicit["x"]
        exp(-k*t)
        """
        return self._pipeline.closed_form or derive_closed_form(self._equations)  # for the reason

    @with_default_settings
    @shows_work("deriving")
    def diffusion(self) -> Diffusion:
        """Derive the covariance of one step's change in the state.

        It sets the spread between runs at a finite dimension.

        Returns
        -------
        Diffusion
            Its ``increments`` are d times the changes, and its ``matrix`` is their covariance.

        Examples
        --------
        >>> symdyn.load("phase_retrieval").derive().diffusion().matrix.shape
        (2, 2)
        """
        return derive_diffusion(self._instance.declaration)

    @with_default_settings
    @shows_work("typesetting")
    def latex(
        self,
        *names: str,
        width: float | None = None,
        values: bool = False,
        keep: Sequence[str] = (),
    ) -> str:
        r"""Typeset the whole derivation as a document, or some equations alone.

        Parameters
        ----------
        *names : str
            The states, observables, averages or results whose equations are wanted.
        width : float, optional
            The width of the column, in points, for which named equations are broken.
        values : bool
            Put in the parameters' values, so that what they switch off leaves the equations.
        keep : sequence of str
            Parameters that stay symbols all the same. Naming any implies ``values``.

        Returns
        -------
        str

        Examples
        --------
        >>> symdyn.load("phase_retrieval").derive().latex("R").splitlines()[0]
        '\\begin{align}'
        """
        if not all(isinstance(name, str) for name in names):
            raise ArgumentError('give each name as its own argument, as in latex("Q", "R")')
        if width is not None and not (names and 150 <= width <= 2000):
            raise ArgumentError("width is for named equations, and from 150 to 2000 points")
        from symdyn.writing.typesetting import Typesetter

        typesetter = Typesetter.of(self._pipeline, values, keep)
        return typesetter.write_equations(names, width) if names else typesetter.write_document()

    def _repr_latex_(self) -> str:
        return self.latex(*self.rates, width=500)

    @with_default_settings
    @shows_work("generating code")
    def code(self) -> str:
        """Write the model's self-contained numba module.

        Returns
        -------
        str
            Python source that needs only NumPy and numba. Its docstring gives its interface.

        Examples
        --------
        >>> "def rhs(t, y, p" in symdyn.load("phase_retrieval").derive().code()
        True
        """
        return self._pipeline.lower()
