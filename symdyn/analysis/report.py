"""What an analysis found, as a value, as JSON and as text."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import sympy as sp

from symdyn.analysis.bifurcation import MEANINGS, Bifurcation
from symdyn.analysis.groups import Phase
from symdyn.analysis.points import FixedPoint
from symdyn.analysis.rates import BestRate
from symdyn.core.errors import ArgumentError
from symdyn.core.report import Report
from symdyn.core.settings import with_default_settings
from symdyn.formulas.records import (
    CriticalFormula,
    PointFormulas,
    describe_conditions,
    describe_constants,
)
from symdyn.model.declaration import Declaration
from symdyn.version import __version__

_SHOWN = 8  # entries of a list in the text


@dataclass(frozen=True)
class Formulas:
    """Results in the parameters. Those of a closed form use ``definitions``.

    Without one they are derived on request: ``points`` has each fixed point that has a formula,
    ``fixed_point`` the state of the end among them, and ``critical`` says how the rate was found.
    """

    fixed_point: dict[str, sp.Expr] = field(default_factory=dict)
    timescales: dict[str, sp.Expr] = field(default_factory=dict)
    critical_learning_rate: sp.Expr | None = None
    initial_slopes: dict[str, sp.Expr] = field(default_factory=dict)
    definitions: dict[str, sp.Expr] = field(default_factory=dict)
    points: list[PointFormulas] = field(default_factory=list)
    critical: CriticalFormula | None = None

    def write_lines(self) -> Iterator[str]:
        """The text, a line at a time."""
        shown = replace(self, fixed_point={}) if self.points else self
        yield from (f"{name} = {formula}" for name, formula in shown.items())
        if self.critical:
            yield from (f"  where {line}" for line in describe_constants(self.critical.constants))
            if self.critical.conditions:
                yield f"  if {describe_conditions(self.critical.conditions)}"
        for point in self.points:
            yield from point.write_lines()

    def items(self) -> Iterator[tuple[str, sp.Expr]]:
        """Every formula, with a caption."""
        yield from self.definitions.items()
        yield from ((f"{name} at the fixed point", x) for name, x in self.fixed_point.items())
        yield from ((f"timescale of {name}", x) for name, x in self.timescales.items())
        if self.critical_learning_rate is not None:
            yield "critical learning rate", self.critical_learning_rate
        yield from ((f"initial slope of {name}", x) for name, x in self.initial_slopes.items())


@dataclass(frozen=True, repr=False)
class Analysis(Report):
    """What `Model.analyze` found. Print it for a summary.

    Attributes
    ----------
    fate : str
        "settles", "creeps", "diverges", "grows" or "unsettled".
    horizon : float
        How far training was followed. It is infinite if training settles.
    fixed_points : list of FixedPoint
        The plateaus in the order met, then the end, then other points.
    timescales : dict
        One over each decay rate at the end.
    learning_rate_name : str or None
        The parameter that was treated as the learning rate.
    critical_learning_rate : float or None
        Where the end point of slow training loses its stability, or ceases to exist.
    bifurcation : Bifurcation or None
        What happens there: its ``kind`` ("fold", "pitchfork", "transcritical", "hopf", "escape",
        "edge" or "degenerate"), ``learning_rate``, ``state`` and ``frequency``, and whether a
        second route ``confirmed`` it.
    best_learning_rate : BestRate or None
        The rate that was asked for with ``minimize``, and the value that it gives.
    crossings : dict
        For each pair that was compared, the times at which their difference changes sign.
    phases : dict
        For each observable, the order of the groups between crossings.
    initial_slopes : dict
        Each observable's derivative at t = 0.
    formulas : Formulas
        The same results in the parameters, as far as there are formulas.
    notes : list of str
        What could not be found, and why.

    Examples
    --------
    >>> found = symdyn.load("teacher_mixture").analyze()
    >>> round(found.crossings["loss_plus-loss_minus"][0], 2)
    85.48
    >>> found.bifurcation.kind
    'escape'
    """

    model: str
    parameters: dict[str, Any]
    fate: str
    horizon: float
    fixed_points: list[FixedPoint]
    timescales: dict[str, float]
    learning_rate_name: str | None
    critical_learning_rate: float | None
    bifurcation: Bifurcation | None
    best_learning_rate: BestRate | None
    crossings: dict[str, list[float]]
    phases: dict[str, list[Phase]]
    initial_slopes: dict[str, float]
    formulas: Formulas
    notes: list[str]
    _declaration: Declaration | None = field(default=None, compare=False)

    @property
    def end(self) -> FixedPoint | None:
        """Where training ends, if it settles or creeps."""
        return next((point for point in self.fixed_points if point.role == "end"), None)

    @property
    def plateaus(self) -> list[FixedPoint]:
        """The fixed points at which training lingers on its way."""
        return [point for point in self.fixed_points if point.role == "plateau"]

    @property
    def favoured(self) -> dict[str, dict[str, str | None]]:
        """The group with the lowest value of each observable, first and last."""
        return {
            name: {"first": phases[0].favoured, "last": phases[-1].favoured}
            for name, phases in self.phases.items()
        }

    def _collect_content(self) -> dict[str, Any]:
        """An eigenvalue is [real, imaginary]."""
        content = asdict(replace(self, _declaration=None))
        del content["_declaration"]
        for point in content["formulas"]["points"]:
            del point["steps"]
        content.update(favoured=self.favoured, symdyn_version=__version__)
        for point in content["fixed_points"]:
            if (values := point["eigenvalues"]) is not None:
                point["eigenvalues"] = np.column_stack([values.real, values.imag])
        return content

    def _write_lines(self) -> list[str]:
        return self.text().split("\n")

    def text(self, formulas: bool = False) -> str:
        """Write the summary.

        Parameters
        ----------
        formulas : bool
            Whether to list the formulas too.
        """
        lines = [f"{self.model}: training {self.fate.replace('unsettled', 'does not settle')}"]
        for title, body in (
            (
                "Fixed points",
                [line for point in self.fixed_points for line in _describe_point(point)],
            ),
            ("Timescales", [_format_values(self.timescales)] if self.timescales else []),
            ("Learning rate", list(self._rates())),
            (
                "Crossings",
                [f"{pair}: {_format_list(ts) or 'none'}" for pair, ts in self.crossings.items()],
            ),
            (
                "Lowest group",
                [f"{name}: {_describe_phases(each)}" for name, each in self.phases.items()],
            ),
            (
                "Initial slopes",
                [_format_values(self.initial_slopes)] if self.initial_slopes else [],
            ),
            ("Formulas", list(self.formulas.write_lines()) if formulas else []),
            ("Notes", self.notes),
        ):
            if body:
                lines += ["", title]
            for line in body:
                wrapped = textwrap.wrap(
                    f"  {line}", 100, subsequent_indent=" " * 6, break_on_hyphens=False
                )
                lines += [part.replace(_GLUE, " ") for part in wrapped]
        return "\n".join(line if line.isprintable() else repr(line) for line in lines)

    @with_default_settings
    def latex(self) -> str:
        """Set out how the formulas of the fixed points and the critical rate were derived.

        Returns
        -------
        str
            A document for pdflatex.

        Examples
        --------
        >>> "Eigenvalues" in symdyn.load("oja").analyze(formulas=True).latex()
        True
        """
        from symdyn.formulas.latex import write_analysis_document

        formulas = self.formulas
        if self._declaration is None:
            raise ArgumentError(
                "no formulas were derived: ask the analysis for them, or, for a model with a "
                "closed form, typeset the model itself"
            )
        notes = [note for note in self.notes if note.startswith("No formula")]
        return write_analysis_document(
            self._declaration, formulas.points, formulas.critical, self.learning_rate_name, notes
        )

    def _rates(self) -> Iterator[str]:
        if self.critical_learning_rate is not None:
            yield f"critical: {self.learning_rate_name} = {self.critical_learning_rate:.6g}"
        if found := self.bifurcation:
            yield f"  {MEANINGS[found.kind]}"
            if found.state:
                yield f"  there {_format_values(found.state)}"
            if found.frequency:
                yield f"  angular frequency {found.frequency:.6g}"
        if best := self.best_learning_rate:
            yield (
                f"best for {best.observable} at t = {best.time:g}: {self.learning_rate_name} = "
                f"{best.learning_rate:.6g}, which gives {best.value:.6g}"
            )


_GLUE = "\N{NO-BREAK SPACE}"


def _format_list(values: Any) -> str:
    if not np.ndim(values):
        return f"{values:.6g}"
    shown = (f"[{_format_list(x)}]" if np.ndim(x) else _format_list(x) for x in values[:_SHOWN])
    return ", ".join(shown) + (f", ... ({len(values)} in all)" if len(values) > _SHOWN else "")


def _format_values(values: Mapping[str, Any]) -> str:
    def shown(x: Any) -> str:
        if np.size(x) > 16:
            return f"{' x '.join(map(str, x.shape))} entries from {x.min():.6g} to {x.max():.6g}"
        return f"[{_format_list(x)}]" if np.ndim(x) else _format_list(x)

    return ", ".join(f"{name}{_GLUE}={_GLUE}{shown(x)}" for name, x in values.items())


def _describe_point(point: FixedPoint) -> Iterator[str]:
    where = {"end": "end", "elsewhere": "not passed"}.get(point.role, "")
    if point.role == "plateau" and point.span:
        where = f"plateau from t = {point.span[0]:.4g} to {point.span[1]:.4g}"
    escape = f"escape rate {point.escape_rate:.6g}" if point.escape_rate else None
    yield f"{where}: {', '.join(filter(None, (point.stability, point.branch, escape)))}"
    yield from (f"  {_format_values(each)}" for each in (point.state, point.observables) if each)


def _describe_phases(phases: list[Phase]) -> str:
    names = [phase.favoured or "no single one" for phase in phases]
    changes = [k for k in range(len(names) - 1) if names[k] != names[k + 1]]
    parts = [f"{names[k]} until t{_GLUE}={_GLUE}{phases[k].end:.6g}" for k in changes[:_SHOWN]]
    if len(changes) > _SHOWN:
        parts.append("...")
    return ", ".join([*parts, f"then {names[-1]}"]) if parts else f"{names[0]} throughout"
