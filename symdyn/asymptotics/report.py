"""A model's matched asymptotic expansion, as the Python API returns it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any

import sympy as sp

from symdyn.asymptotics.assumptions import complete_assumptions
from symdyn.asymptotics.blow_up_summary import (
    BridgeSummary,
    Group,
    ProfileSummary,
    summarise_bridge,
)
from symdyn.asymptotics.comparison import RangeCheck, check_expansion
from symdyn.asymptotics.composite import expand_problem
from symdyn.asymptotics.context import WorkLimit
from symdyn.asymptotics.escape import Escape, derive_escape
from symdyn.asymptotics.expansion import Expansion
from symdyn.asymptotics.latex import write_asymptotics_document
from symdyn.asymptotics.phase_plane import Fate
from symdyn.asymptotics.reading import read_problem, read_single_degree
from symdyn.asymptotics.summary import (
    LayerSummary,
    Scaling,
    describe_scaling,
    qualify_error_order,
    summarise_layer,
    write_composite_formulas,
    write_local_times,
)
from symdyn.asymptotics.terms import as_rational
from symdyn.core.errors import UnsupportedError
from symdyn.core.report import Report
from symdyn.solve.formulation import Formulation

_LONGEST = 400


@dataclass(frozen=True, eq=False, repr=False)
class Asymptotics(Report):
    """A matched asymptotic expansion, as `Model.asymptotics` gives it.

    Print it for the whole derivation. Every formula in it is a SymPy expression.

    Examples
    --------
    >>> found = symdyn.load("enzyme").asymptotics()
    >>> found.small, found.error_order, found.valid_until
    (eps, 2, oo)
    """

    formulation: Formulation
    expansion: Expansion
    constants_hold_at: tuple[sp.Rel, ...]
    """The values of the parameters at which the `constants` were found."""
    own_check: RangeCheck | None
    """The comparison at the small parameter's own value, if that is between 0 and 1."""

    @classmethod
    def of(
        cls,
        formulation: Formulation,
        small: str | None = None,
        order: int | None = None,
        balances: Mapping[int, int] | None = None,
        layers: int | None = None,
    ) -> "Asymptotics":
        """Derive the expansion. The options are those of `Model.asymptotics`."""
        problem, balances = read_problem(formulation, small), balances or {}
        expansion = expand_problem(problem.at_values({}, WorkLimit()), order, balances, layers)
        values = complete_assumptions(expansion, problem, balances)
        own = float(formulation.instance.numbers[problem.context.small.name])
        check = check_expansion(expansion, own) if 0 < own < 1 else None
        return cls(formulation, expansion, tuple(values), check)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the formulas for reading, which unpickling would simplify again."""
        return Asymptotics, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def small(self) -> sp.Symbol:
        """The small parameter."""
        return self.expansion.context.small

    @cached_property
    def layers(self) -> list[LayerSummary]:
        """Each time scale's equations, matching and solution, fastest first."""
        return [summarise_layer(self.expansion, k) for k in range(len(self.expansion.layers))]

    @cached_property
    def composite(self) -> dict[str, sp.Expr]:
        """Each variable and observable, in the layers' own `times`."""
        return write_composite_formulas(self.expansion)

    @cached_property
    def bridge(self) -> BridgeSummary | None:
        """The equations that carry the composite through a blow-up, if it has any."""
        return summarise_bridge(self.expansion)

    @property
    def times(self) -> dict[sp.Symbol, sp.Expr]:
        """Each layer's own time, as a formula in t."""
        return write_local_times(self.expansion)

    @property
    def valid_until(self) -> sp.Expr:
        """The time up to which the composite holds, as the small parameter tends to 0."""
        return self.expansion.valid_until

    @property
    def error_order(self) -> sp.Expr:
        """The power of the small parameter in the relative error; infinite if there is none.

        It holds up to logarithms, and includes the times at which the path crosses a kink.
        """
        order = self.expansion.error_order
        return sp.oo if order is None else as_rational(order)

    @property
    def beyond(self) -> Scaling | None:
        """The scaling of a further layer that was not matched; after a blow-up, its earliest."""
        beyond = self.expansion.chain.beyond
        return describe_scaling(beyond) if beyond else None

    @property
    def constants(self) -> dict[sp.Symbol, Any]:
        """The constants in the formulas that are known only as numbers."""
        return dict(self.expansion.context.log.constants)

    @property
    def assumptions(self) -> list[sp.Basic]:
        """The signs, zeros and values of the parameters that the formulas and constants need."""
        return [*self.expansion.context.log.assumptions, *self.constants_hold_at]

    @cached_property
    def single_degree(self) -> Escape | None:
        """For a mean-field network: how a degree l >= 2 would be learnt if it were the only one."""
        with suppress(UnsupportedError):
            if model := read_single_degree(self.formulation, self.small.name):
                return derive_escape(model[0], self.small, model[1])
        return None

    def latex(self) -> str:
        r"""Typeset the derivation as a document.

        Returns
        -------
        str

        Examples
        --------
        >>> "\\begin{document}" in symdyn.load("enzyme").asymptotics().latex()
        True
        """
        return write_asymptotics_document(
            self.expansion,
            self.formulation.instance.declaration,
            self.single_degree,
            self.constants_hold_at,
            self.own_check,
        )

    def _collect_content(self) -> dict[str, Any]:
        """Formulas and exponents are text."""
        expansion = self.expansion
        return {
            "model": self.formulation.instance.declaration.name,
            "small": str(self.small),
            "order": expansion.order,
            "definitions": _convert_to_text(expansion.problem.definitions),
            "layers": [_convert_to_text(layer) for layer in self.layers],
            "bridge": _convert_to_text(self.bridge),
            "composite": _convert_to_text(self.composite),
            "error_order": str(self.error_order),
            "order_between_kinks": _convert_to_text(expansion.order_between_kinks),
            "own_check": self.own_check and asdict(self.own_check),
            "measured_errors": [{"small": x, "error": y} for x, y in expansion.errors.items()],
            "valid_until": str(self.valid_until),
            "obstacle": expansion.chain.obstacle,
            "beyond": _convert_to_text(self.beyond),
            "constants": {str(name): value for name, value in self.constants.items()},
            "constants_hold_at": _convert_to_text(self.constants_hold_at),
            "assumptions": _convert_to_text(self.assumptions),
            "single_degree": _convert_to_text(self.single_degree and _flatten(self.single_degree)),
        }

    def _write_lines(self) -> list[str]:
        lines = [f"{self.formulation.instance.declaration.name}, as {self.small} -> 0"]
        lines += _format_rows("with", self.expansion.problem.definitions)
        for number, layer in enumerate(self.layers, 1):
            lines += ["", f"Layer {number}: t ~ {self.small**layer.time_exponent}"]
            lines += self._layer(number, layer)
        return [*lines, *self._bridge(), "", "Composite", *self._closing(), *self._escape()]

    def _bridge(self) -> Iterator[str]:
        if not (bridge := self.bridge):
            return
        number = len(self.layers)
        yield from ("", f"Layers {number - 1} and {number} together, from the start of the first")
        yield from _format_rows("with", bridge.definitions)
        yield from _format_system(bridge)
        yield from _format_rows("observables", bridge.observables)

    def _profile(self, profile: ProfileSummary) -> Iterator[str]:
        if not profile.is_reached:
            yield _format_line("profile", "not reached; the amplitudes are the last that were seen")
        for k, (share, amplitudes) in enumerate(profile.groups):
            values = ", ".join(f"{x} = {value:g}" for x, value in amplitudes.items())
            yield _format_line("" if k else "profile", f"{values} for {share:g} of the units")
        if profile.departure is not None:
            size = self.small**profile.departure
            yield _format_line("departure", f"from the profile is of order {size}")

    def _escape(self) -> Iterator[str]:
        if not (found := self.single_degree):
            return
        yield from ("", "One degree alone")
        yield from _format_rows("ends at", {x: self.small**n for x, n in found.sizes.items()}, " ~")
        yield _format_line(
            "drop", f"at t ~ {self.small**found.delay}, of width {self.small**found.width}"
        )
        yield from _format_rows("equations", {f"{x}'": rate for x, rate in found.equations.items()})
        yield _format_line("conserved", str(found.conserved))
        plane = found.plane
        yield from _format_rows("while small", {f"{x}'": rate for x, rate in plane.rates.items()})
        yield from _format_rows("on a level", {plane.level_curve.lhs: plane.level_curve.rhs})
        if plane.separatrices:
            yield _format_line("separatrix", _format_facts(plane.separatrices))
        yield from _format_rows("with", found.definitions)
        for fate in found.fates:
            text = f"with {fate.condition} {fate.outcome}: {_describe_fate(fate)}"
            yield _format_line("a unit", text)

    def _layer(self, number: int, layer: LayerSummary) -> Iterator[str]:
        yield from _format_rows("residuals", layer.residuals)
        yield from _format_rows("scaling", {layer.time: self.times[layer.time], **layer.scaling})
        if len(layer.balances) > 1:
            options = enumerate(layer.balances, 1)
            yield from _format_rows(
                "balances", {f"{number}={k}": self._scaling(b) for k, b in options}, ":"
            )
        yield from _format_system(layer)
        yield from _format_rows("slaved", layer.slaved)
        relation = " =" if layer.passage in ("start", "settling") else " ~"
        yield from _format_rows("start" if number == 1 else "matching", layer.matching, relation)
        if layer.profile:
            yield from self._profile(layer.profile)
        yield from _format_rows("solution", layer.solution)
        yield from _format_rows(
            "implicit", {f"({x}) {layer.time}": f for x, f in layer.implicit.items()}
        )
        if numerical := [str(x) for x, method in layer.methods.items() if method == "numerical"]:
            yield _format_line("numerical", ", ".join(numerical))
        yield from _format_rows("observables", layer.observables)
        if layer.blow_up is not None:
            yield _format_line("blow-up", f"{layer.time} = {layer.blow_up}")
        yield _format_line("end", layer.ending)

    def _scaling(self, scaling: Scaling) -> str:
        exponents = {"t": scaling.time_exponent, **scaling.exponents}
        return ", ".join(f"{x} ~ {self.small**n}" for x, n in exponents.items() if n != sp.oo)

    def _closing(self) -> Iterator[str]:
        yield from _format_rows("formulas", self.composite)
        until = self.valid_until
        span = "at all times" if until == sp.oo else f"up to t = {until}"
        yield _format_line("valid", f"as {self.small} -> 0, {span}")
        if check := self.own_check:
            yield _format_line("", f"at {self.small} = {check.small:g}, {check.describe()}")
        if self.beyond:
            yield _format_line("beyond", self._scaling(self.beyond))
        errors = list(self.expansion.errors.items())[-3:]
        measured = ", ".join(f"{error:.2g} at {self.small} = {x:.2g}" for x, error in errors)
        order = "none"
        if self.error_order != sp.oo:
            order = f"O({self.small**self.error_order}) up to logarithms"
        yield _format_line("error", f"{order}; measured {measured}")
        for remark in qualify_error_order(self.expansion):
            yield _format_line("", remark)
        yield from _format_rows("constants", self.constants)
        if self.constants_hold_at:
            yield _format_line("", f"at {_format_facts(self.constants_hold_at)}")
        if facts := self.expansion.context.log.assumptions:
            yield _format_line("assuming", _format_facts(facts))


def _flatten(found: Escape) -> dict[str, Any]:
    return {name: x for name, x in vars(found).items() if name != "plane"} | vars(found.plane)


def _describe_fate(fate: Fate) -> str:
    if fate.multiplicity is not None:
        return f"b -> {fate.value}"
    if fate.outcome == "circles":
        return f"the period is {fate.value}"
    return f"blows up at {fate.value}" if fate.blows_up else "for ever"


def _format_system(system: LayerSummary | BridgeSummary) -> Iterator[str]:
    rates = {f"d {x}/d{system.time}": rate for x, rate in system.equations.items()}
    yield from _format_rows("equations", rates)
    yield from _format_rows("constraints", {f"({x}) 0": f for x, f in system.constraints.items()})


def _format_facts(facts: Iterable[sp.Rel]) -> str:
    return ", ".join(
        f"{fact.lhs} as given"
        if isinstance(fact.rhs, sp.Tuple)
        else f"{fact.lhs} {fact.rel_op} {sp.sstr(fact.rhs, full_prec=False)}"
        for fact in facts
    )


def _format_line(title: str, text: str) -> str:
    return f"  {title:<12} {text}"


def _format_rows(title: str, formulas: Mapping[Any, Any], relation: str = " =") -> Iterator[str]:
    for k, (name, formula) in enumerate(formulas.items()):
        text = " ".join(str(formula).split())
        shown = text if len(text) <= _LONGEST else f"{text[:80]} ... (in full with --json)"
        yield _format_line("" if k else title, f"{name}{relation} {shown}")


def _convert_to_text(value: Any) -> Any:
    if isinstance(value, Scaling | Fate | Group):
        value = value._asdict()
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _convert_to_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_text(item) for item in value]
    return value if value is None or isinstance(value, bool | float) else str(value)
