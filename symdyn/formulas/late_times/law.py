"""A late-time law, as a value, as JSON and as text."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import sympy as sp

from symdyn.core.report import Report
from symdyn.core.settings import with_default_settings
from symdyn.formulas.records import Constant, describe_conditions, describe_constants
from symdyn.model.declaration import Declaration
from symdyn.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from symdyn.formulas.steps import LawSteps


class LawCheck(NamedTuple):
    """The integrated equations over the law: at the last ``time`` that was used, and extrapolated.

    ``error`` is that of the extrapolation, and so the relative error of a measured coefficient.
    """

    time: float
    ratio: float | None
    extrapolated: float
    error: float


class LawCurves(NamedTuple):
    """The distance from the limit at some times, as it was integrated and by the law."""

    times: np.ndarray
    integrated: np.ndarray
    law: np.ndarray


@dataclass(frozen=True, repr=False)
class LateLaw(Report):
    """How a quantity approaches its limit, as ``Model.asymptotics(late=NAME)`` finds it.

    As t grows, NAME - limit ~ coefficient t^(-exponent) log(t)^log_power exp(-rate t). If the
    limit is infinite, that is the law of NAME itself.

    Attributes
    ----------
    limit : float
        Its value at the model's parameters, as for the next five.
    coefficient : float
        It is negative if the limit is approached from below.
    exponent : float
        It is negative for a power that grows.
    log_power : float
        The power of the logarithm.
    rate : float or None
        That of an exponential approach.
    frequency : float or None
        The angular frequency, if the approach oscillates.
    formula : sympy.Expr
        The law, in ``t`` and the parameters.
    formulas : dict
        The formula of each of the numbers above.
    is_measured : bool
        Whether the coefficient depends on the whole path, and so was measured.
    conditions : list of sympy.Rel
        Under which the formulas hold, given that no parameter changes its sign.
    constants : list of Constant
        The ``symbol``, ``kind``, ``value`` and ``definition`` of whatever else formulas hold.
    check : LawCheck
        The integrated equations' ``ratio`` to the law at a late ``time``, the ``extrapolated``
        ratio, and its ``error``.
    notes : list of str
        What else the reader should know.

    Examples
    --------
    >>> law = symdyn.load("perceptron").asymptotics(late="error")
    >>> law.formulas["exponent"], round(law.coefficient, 6)
    (1/3, 0.278069)
    """

    model: str
    name: str
    limit: float
    coefficient: float
    exponent: float
    log_power: float
    rate: float | None
    frequency: float | None
    formula: sp.Expr
    formulas: dict[str, sp.Expr]
    is_measured: bool
    conditions: list[sp.Rel]
    constants: list[Constant]
    check: LawCheck
    notes: list[str]
    _curves: LawCurves = field(compare=False)
    _steps: "LawSteps" = field(compare=False)
    _declaration: Declaration = field(compare=False)
    _needs_start: bool = field(compare=False)
    _wave: sp.Expr = field(compare=False)

    def _collect_content(self) -> dict[str, Any]:
        content = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        content["constants"] = list(map(asdict, self.constants))
        return content | {"check": self.check._asdict(), "symdyn_version": __version__}

    def _write_lines(self) -> Iterator[str]:
        limit, left = self.formulas["limit"], self.name
        if limit != 0 and math.isfinite(self.limit):
            left = f"{self.name} - limit"
        yield f"{self.model}, as t -> oo"
        yield f"  {left} ~ {self.formula}"
        for key, formula in self.formulas.items():
            value = getattr(self, key)
            if key == "coefficient" and self.is_measured and not formula.free_symbols:
                yield f"  {key:<12} {formula}, measured: it depends on the whole path"
            elif formula != 0 or key == "limit":
                is_plain = formula.is_Number or not math.isfinite(value)
                yield f"  {key:<12} {formula}" + ("" if is_plain else f" = {value:.10g}")
        for label, lines in (
            ("where", describe_constants(self.constants)),
            ("holds if", [describe_conditions(self.conditions)]),
            ("check", [self._describe_check()]),
            ("note", self.notes),
        ):
            for k, line in enumerate(filter(None, lines)):
                yield f"  {'' if k else label:<12} {line}"

    def _describe_check(self) -> str:
        time, ratio, extrapolated, error = self.check
        when = f"t = {time:.2g}" if math.isfinite(time) else "a t beyond 1e300"
        if ratio is None:
            return f"up to {when} the integrated equations follow it to {error:.0e}"
        tends = f"tends to {extrapolated:.7g} within {error:.0e}"
        return f"the integrated equations over the law give {ratio:.7g} at {when}, which {tends}"

    @with_default_settings
    def latex(self) -> str:
        r"""Set out the derivation step by step, as a document for pdflatex.

        Returns
        -------
        str

        Examples
        --------
        >>> "Leading order" in symdyn.load("perceptron").asymptotics(late="error").latex()
        True
        """
        from symdyn.formulas.latex import write_law_document

        return write_law_document(self, self._steps, self._declaration)

    def plot(self) -> "Figure":
        """Draw the law over the integrated curve, and their ratio.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> len(symdyn.load("perceptron").asymptotics(late="error").plot().axes)
        2
        """
        from symdyn.notation.labels import MathLabels
        from symdyn.notation.names import choose_display_names
        from symdyn.plots.law import draw_law

        is_offset = self.limit != 0 and math.isfinite(self.limit)
        name = MathLabels(choose_display_names(self._declaration)).label_entry(self.name)
        label = f"|{name} − limit|" if is_offset or self.frequency else f"|{name}|"
        is_plain = not (is_offset or self.frequency) and self.coefficient > 0
        return draw_law(*self._curves, name if is_plain else label, self.rate is not None)
