"""A model's matched asymptotic expansion, as the Python API returns it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy as sp

from symdyn.asymptotics.composite import expand
from symdyn.asymptotics.escape import Escape, Fate, escape
from symdyn.asymptotics.expansion import Expansion
from symdyn.asymptotics.latex import document
from symdyn.asymptotics.reading import read_single_degree
from symdyn.asymptotics.summary import (
    LayerSummary,
    Scaling,
    composite_formulas,
    local_times,
    scaling_of,
    summarise,
)
from symdyn.asymptotics.terms import rational
from symdyn.core.errors import UnsupportedError
from symdyn.core.report import Report
from symdyn.solve.formulation import Formulation

_LONGEST = 400


@dataclass(frozen=True, eq=False, repr=False)
class Asymptotics(Report):
    """Print it for the whole derivation. Every formula in it is a SymPy expression."""

    formulation: Formulation
    expansion: Expansion

    @classmethod
    def of(
        cls,
        formulation: Formulation,
        small: str | None = None,
        order: int | None = None,
        balances: Mapping[int, int] | None = None,
        layers: int | None = None,
    ) -> "Asymptotics":
        return cls(formulation, expand(formulation, small, order, balances, layers))

    @property
    def small(self) -> sp.Symbol:
        return self.expansion.context.small

    @cached_property
    def layers(self) -> list[LayerSummary]:
        """Fastest first."""
        return [summarise(self.expansion, k) for k in range(len(self.expansion.layers))]

    @cached_property
    def composite(self) -> dict[str, sp.Expr]:
        """Each variable and observable, in the layers' own `times`."""
        return composite_formulas(self.expansion)

    @property
    def times(self) -> dict[sp.Symbol, sp.Expr]:
        return local_times(self.expansion)

    @property
    def valid_until(self) -> sp.Expr:
        return self.expansion.valid_until

    @property
    def error_order(self) -> sp.Expr:
        """The power of the small parameter in the relative error; infinite if there is none."""
        order = self.expansion.error_order
        return sp.oo if order is None else rational(order)

    @property
    def beyond(self) -> Scaling | None:
        """The scaling of a further layer that was found, but could not be matched."""
        beyond = self.expansion.chain.beyond
        return scaling_of(beyond) if beyond else None

    @property
    def constants(self) -> dict[sp.Symbol, Any]:
        """The constants in the formulas that are known only as numbers."""
        return dict(self.expansion.context.constants)

    @property
    def assumptions(self) -> list[sp.Basic]:
        """The signs and zeros that were taken from the values of the parameters."""
        return list(self.expansion.context.assumptions)

    @cached_property
    def single_degree(self) -> Escape | None:
        """For a mean-field network: how a degree l >= 2 would be learnt if it were the only one."""
        with suppress(UnsupportedError):
            if model := read_single_degree(self.formulation, self.small.name):
                return escape(model[0], self.small, model[1])
        return None

    def latex(self) -> str:
        return document(self.expansion, self.formulation.instance.declaration, self.single_degree)

    def _collect_content(self) -> dict[str, Any]:
        """Formulas and exponents are text."""
        expansion = self.expansion
        return {
            "model": self.formulation.instance.declaration.name,
            "small": str(self.small),
            "order": expansion.order,
            "definitions": _texts(expansion.problem.definitions),
            "layers": [_texts(vars(layer)) for layer in self.layers],
            "composite": _texts(self.composite),
            "error_order": str(self.error_order),
            "measured_errors": [{"small": x, "error": y} for x, y in expansion.errors.items()],
            "valid_until": str(self.valid_until),
            "obstacle": expansion.chain.obstacle,
            "beyond": _texts(self.beyond),
            "constants": {str(name): value for name, value in self.constants.items()},
            "assumptions": _texts(self.assumptions),
            "single_degree": _texts(self.single_degree and vars(self.single_degree)),
        }

    def _write_lines(self) -> list[str]:
        lines = [f"{self.formulation.instance.declaration.name}, as {self.small} -> 0"]
        lines += _rows("with", self.expansion.problem.definitions)
        for number, layer in enumerate(self.layers, 1):
            lines += ["", f"Layer {number}: t ~ {self.small**layer.time_exponent}"]
            lines += self._layer(number, layer)
        return [*lines, "", "Composite", *self._closing(), *self._escape()]

    def _escape(self) -> Iterator[str]:
        if not (found := self.single_degree):
            return
        yield from ("", "One degree alone")
        yield from _rows("ends at", {x: self.small**n for x, n in found.sizes.items()}, " ~")
        yield _line("drop", f"at t ~ {self.small**found.delay}, of width {self.small**found.width}")
        yield from _rows("equations", {f"{x}'": rate for x, rate in found.equations.items()})
        yield _line("conserved", str(found.conserved))
        yield from _rows("with", found.definitions)
        for fate in found.fates:
            event = "blows up at" if fate.multiplicity is None else "b ->"
            yield _line("a unit", f"with {fate.condition} {fate.outcome}: {event} {fate.value}")

    def _layer(self, number: int, layer: LayerSummary) -> Iterator[str]:
        yield from _rows("residuals", layer.residuals)
        yield from _rows("scaling", {layer.time: self.times[layer.time], **layer.scaling})
        if len(layer.balances) > 1:
            options = enumerate(layer.balances, 1)
            yield from _rows(
                "balances", {f"{number}={k}": self._scaling(b) for k, b in options}, ":"
            )
        yield from _rows(
            "equations", {f"d {x}/d{layer.time}": f for x, f in layer.equations.items()}
        )
        yield from _rows("constraints", {f"({x}) 0": f for x, f in layer.constraints.items()})
        yield from _rows("slaved", layer.slaved)
        relation = " =" if layer.passage in ("start", "settling") else " ~"
        yield from _rows("start" if number == 1 else "matching", layer.matching, relation)
        yield from _rows("solution", layer.solution)
        yield from _rows("implicit", {f"({x}) {layer.time}": f for x, f in layer.implicit.items()})
        if numerical := [str(x) for x, method in layer.methods.items() if method == "numerical"]:
            yield _line("numerical", ", ".join(numerical))
        yield from _rows("observables", layer.observables)
        if layer.blow_up is not None:
            yield _line("blow-up", f"{layer.time} = {layer.blow_up}")
        yield _line("end", layer.ending)

    def _scaling(self, scaling: Scaling) -> str:
        exponents = {"t": scaling.time_exponent, **scaling.exponents}
        return ", ".join(f"{x} ~ {self.small**n}" for x, n in exponents.items() if n != sp.oo)

    def _closing(self) -> Iterator[str]:
        yield from _rows("formulas", self.composite)
        until = self.valid_until
        yield _line("valid", "at all times" if until == sp.oo else f"up to t = {until}")
        if self.beyond:
            yield _line("beyond", self._scaling(self.beyond))
        errors = self.expansion.errors.items()
        measured = ", ".join(f"{error:.2g} at {self.small} = {x:.2g}" for x, error in errors)
        order = "none" if self.error_order == sp.oo else f"O({self.small**self.error_order})"
        yield _line("error", f"{order}; measured {measured}")
        yield from _rows("constants", self.constants)
        if self.assumptions:
            yield _line(
                "assuming", ", ".join(f"{a.lhs} {a.rel_op} {a.rhs}" for a in self.assumptions)
            )


def _line(title: str, text: str) -> str:
    return f"  {title:<12} {text}"


def _rows(title: str, formulas: Mapping[Any, Any], relation: str = " =") -> Iterator[str]:
    for k, (name, formula) in enumerate(formulas.items()):
        text = " ".join(str(formula).split())
        shown = text if len(text) <= _LONGEST else f"{text[:80]} ... (in full with --json)"
        yield _line("" if k else title, f"{name}{relation} {shown}")


def _texts(value: Any) -> Any:
    if isinstance(value, Scaling | Fate):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): _texts(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_texts(item) for item in value]
    return None if value is None else str(value)
