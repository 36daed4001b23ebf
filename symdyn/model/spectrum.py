"""A spectrum of variances: its eigenvalues, and the few nodes that stand for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import sympy as sp

from symdyn.core.errors import ModelError
from symdyn.model import limits
from symdyn.model.evaluate import evaluate
from symdyn.model.gauss_rules import GaussRules, Measure

LAW_SETTINGS = {
    "marchenko-pastur": ("ratio",),
    "power-law": ("exponent", "modes"),
    "list": ("eigenvalues",),
}
_SMOOTH_POINTS, _CUT_POINTS = 20_000, 2_000_000  # that stand for a density


@dataclass(frozen=True, eq=False)
class EigenvalueLaw:
    """``settings`` holds a formula or an array for each of the law's `LAW_SETTINGS`.

    In formulas, ``name`` is the table of the nodes, ``share_name`` that of their weights, and
    ``count_name`` their number. Declared formulas have kinks where one of ``cuts`` is zero.
    """

    name: str
    law: Literal["marchenko-pastur", "power-law", "list"]
    settings: Mapping[str, sp.Expr | np.ndarray]
    share_name: str
    count_name: str
    cuts: tuple[sp.Expr, ...] = ()

    @property
    def parameter_names(self) -> set[str]:
        """The parameters on which the nodes depend."""
        formulas = [x for x in (*self.settings.values(), *self.cuts) if isinstance(x, sp.Basic)]
        return {str(symbol) for symbol in sp.Tuple(*formulas).free_symbols} - {self.name}

    def read_settings(self, numbers: Mapping[str, Any]) -> tuple[float, ...]:
        """The law's numbers, which are the eigenvalues themselves for a list."""
        where, values = f"spectrum.{self.name}", {}
        for key, value in self.settings.items():
            is_formula = isinstance(value, sp.Basic)
            values[key] = evaluate(value, numbers, f"{where}.{key}") if is_formula else value
            if np.ndim(values[key]) != (self.law == "list") or not np.isfinite(values[key]).all():
                wanted = "a list of finite numbers" if self.law == "list" else "one finite number"
                raise ModelError(f"{where}.{key}: expected {wanted}")
        if self.law == "list" and (least := values["eigenvalues"].min()) < 0:
            raise ModelError(f"{where}.eigenvalues: none can be negative, but one is {least:g}")
        if not 1e-12 <= values.get("ratio", 1) <= 1e12:
            raise ModelError(f"{where}.ratio: it must be positive, and from 1e-12 to 1e12")
        if self.law == "power-law":
            modes = values["modes"]
            if modes % 1 or not 1 <= modes <= limits.MAX_MODES:
                raise ModelError(
                    f"{where}.modes: it is a whole number from 1 to {limits.MAX_MODES:,}"
                )
            if abs(values["exponent"]) * np.log10(modes) > limits.MAX_DECADES:
                raise ModelError(
                    f"{where}.exponent: a power law spans at most {limits.MAX_DECADES} decades"
                )
        return tuple(np.hstack([values[key] for key in LAW_SETTINGS[self.law]]).tolist())

    def count_modes(self, numbers: Mapping[str, Any]) -> int | None:
        """None for a density."""
        settings = self.read_settings(numbers)
        if self.law == "marchenko-pastur":
            return None
        return len(settings) if self.law == "list" else int(settings[1])

    def list_eigenvalues(self, numbers: Mapping[str, Any], dim: int) -> np.ndarray:
        """Those of ``dim`` coordinates, the largest first: each mode alike, or even quantiles."""
        values, weights = _make_measure(self.law, self.read_settings(numbers), _SMOOTH_POINTS)
        middles = (np.arange(dim) + 0.5) / dim
        if self.law != "marchenko-pastur":
            return values[(middles * len(values)).astype(int)]
        is_zero = values == 0
        found = np.interp(middles, (np.cumsum(weights) - weights / 2)[~is_zero], values[~is_zero])
        return np.where(middles > 1 - weights[is_zero].sum(), 0.0, found)

    def find_rules(self, numbers: Mapping[str, Any]) -> GaussRules:
        used = {name: numbers[name] for name in self.parameter_names}
        known = {sp.Symbol(name): sp.Float(x) for name, x in used.items() if not np.ndim(x)}
        cuts = tuple(cut.xreplace(known) for cut in self.cuts)
        return _find_rules(self.law, self.read_settings(numbers), self.name, cuts)

    def place_nodes(self, numbers: Mapping[str, Any], size: int | None) -> dict[str, Any]:
        """The tables of the rule of this ``size``, or else of the one that its error suggests."""
        rules = self.find_rules(numbers)
        nodes, weights = rules.make_rule(size or rules.usual_size)
        return {self.name: nodes, self.share_name: weights, self.count_name: float(len(nodes))}


def _make_measure(law: str, settings: tuple[float, ...], points: int) -> Measure:
    """The largest eigenvalue first. A density is given at so many ``points``."""
    if law == "marchenko-pastur":
        (ratio,), angles = settings, (np.arange(points) + 0.5) * np.pi / points
        values = (1 - np.sqrt(ratio)) ** 2 + 4 * np.sqrt(ratio) * np.cos(angles / 2) ** 2
        weights = np.sin(angles) ** 2 / values
        weights *= min(1, 1 / ratio) / weights.sum()
        if ratio > 1:
            return Measure(np.append(values, 0.0), np.append(weights, 1 - 1 / ratio))
        return Measure(values, weights)
    values = np.array(settings) if law == "list" else np.arange(1, settings[1] + 1) ** -settings[0]
    return Measure(np.sort(values)[::-1], np.full(len(values), 1 / len(values)))


@lru_cache(maxsize=16)
def _find_rules(
    law: str, settings: tuple[float, ...], name: str, cuts: tuple[sp.Expr, ...]
) -> GaussRules:
    """A Gauss rule needs a smooth integrand, so each stretch between two cuts has its own."""
    values, weights = _make_measure(law, settings, _CUT_POINTS if cuts else _SMOOTH_POINTS)
    is_edge = np.diff(values > 0)
    for cut in cuts:
        is_edge |= np.diff(np.sign(evaluate(cut, {name: values}, f"spectrum.{name}"))) != 0
    if len(edges := np.flatnonzero(is_edge) + 1) >= limits.MAX_STRETCHES:
        raise ModelError(
            f"spectrum.{name}: conditions on {name} cut it into at most "
            f"{limits.MAX_STRETCHES} stretches"
        )
    return GaussRules(list(map(Measure, np.split(values, edges), np.split(weights, edges))))
