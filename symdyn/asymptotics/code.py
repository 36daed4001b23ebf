"""A composite expansion as a numba module.

Every parameter but the small one is a number in it, since the layers themselves depend on which
parameters are zero or negative.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import sympy as sp

from symdyn.asymptotics.context import Context
from symdyn.asymptotics.expansion import Expansion
from symdyn.asymptotics.following import sample_orbit
from symdyn.asymptotics.pieces import CompositePiece, list_pieces
from symdyn.asymptotics.units import Mean, PerUnit, varies_by_unit
from symdyn.codegen.generated import GeneratedModule, open_module
from symdyn.codegen.lower import Body
from symdyn.codegen.printer import CodePrinter, Names
from symdyn.codegen.source import assemble_module
from symdyn.codegen.statements import snippet
from symdyn.model.axes import Axis, I, sum_over
from symdyn.model.declaration import TIME

_TIMES = ("valid_until", "meaningless_after", "checked_until", "first_scale", "sizing_time")
_DOCSTRING = """A composite asymptotic expansion, written by symdyn. Do not edit.

LAYERS has, for each layer, its own time as a function of (t, eps); the rates of its unknowns that
have no closed form, as a function of (eps, time, y); its part of the outputs, as a function of
(t, eps, time, y); and the start of those unknowns, with its time. Two layers that are bridged count
as one. The composite is the sum of the parts.
PLACES says where in it each entry of a variable, and each observable, is."""


def write_composite_module(expansion: Expansion) -> str:
    context, problem = expansion.context, expansion.problem
    observables = expansion.observables
    labels = [*problem.states, *((name, ()) for name in observables)]
    formulas = [*problem.states.values(), *observables.values()]
    slots = [
        PerUnit(f"o{k}") if varies_by_unit(f) else sp.Symbol(f"o{k}")
        for k, f in enumerate(formulas)
    ]
    zero = dict.fromkeys(expansion.series[0], sp.S.Zero)
    arrays: dict[sp.Symbol, str] = {}
    sections, rows = [], []
    for number, piece in enumerate(list_pieces(expansion), 1):
        parts = [f.xreplace(piece.outputs) - int(number > 1) * f.xreplace(zero) for f in formulas]
        sections += _write_layer(
            number, piece, dict(zip(slots, parts, strict=True)), context, arrays
        )
        functions = ", ".join(f"{name}_{number}" for name in ("time", "rates", "part"))
        rows.append(f"    ({functions}, {_write_array(piece.start)}, {float(piece.first)!r}),")
    for name in _TIMES:
        body = _ExpansionBody(context, arrays)
        body.write("return {}", body.translate(getattr(expansion, name)))
        sections.append(body.print(f"{name}(eps)", decorator=None))
    sections.append("LAYERS = (\n" + "\n".join(rows) + "\n)")
    places = zip(labels, context.numbers.find_places(slots), strict=True)
    constants = [
        f"WIDTH = {context.numbers.width}",
        f"WEIGHTS = {_write_array(context.numbers.weights)}",
        f"PLACES = {[(name, tuple(index), at) for (name, index), at in places]!a}",
        f"CORRECTIONS = {expansion.order}",
        f"ERROR_ORDER = {_write_order(expansion.error_order)}",
        f"ORDER_BETWEEN_KINKS = {_write_order(expansion.order_between_kinks)}",
        f"OBSTACLE = {expansion.chain.obstacle!a}",
        *(
            f"{name} = {_write_array(context.numbers.values[symbol])}"
            for symbol, name in arrays.items()
        ),
    ]
    return assemble_module(_DOCSTRING, "\n".join(constants), sections)


def _write_order(order: Fraction | None) -> str:
    return "None" if order is None else f"'{order}'"


def _write_array(values: Iterable[float]) -> str:
    return f"np.array([{', '.join(repr(float(x)) for x in values)}], dtype=np.float64)"


class _ExpansionBody(Body):
    """``arrays`` collects the data that differ from unit to unit, for the whole module."""

    def __init__(self, context: Context, arrays: dict[sp.Symbol, str]) -> None:
        super().__init__(CodePrinter(Names(("t", "eps", "time", "y", "out"))))
        self.context, self._arrays = context, arrays
        self._units = Axis(I, sp.Integer(context.numbers.width))
        self.known: dict[sp.Expr, sp.Expr] = {TIME: snippet("t"), context.small: snippet("eps")}

    def locate(self, unknowns: Sequence[sp.Symbol], vector: str) -> dict[sp.Symbol, sp.Expr]:
        """The entry of ``vector`` that holds each unknown, or its unit `I`."""
        places = zip(unknowns, self.context.numbers.find_places(unknowns), strict=True)
        return {
            x: snippet(f"{vector}[{{}}]", at.start + I if isinstance(at, slice) else at)
            for x, at in places
        }

    def translate(self, expr: sp.Expr) -> sp.Expr:
        """``expr`` with numbers for its constants, and a sum for each mean over the units."""
        if expr == sp.oo:
            return snippet("math.inf")
        if expr.is_Rational:
            return expr
        if self.context.numbers.knows(expr) and not varies_by_unit(expr):
            return sp.Float(float(self.context.numbers.evaluate(expr)), 17)
        if expr in self.known:
            return self.known[expr]
        if isinstance(expr, PerUnit):
            array = self._arrays.setdefault(expr, f"UNITS_{len(self._arrays)}")
            return snippet(f"{array}[{{}}]", I)
        arguments = [self.translate(argument) for argument in expr.args]
        if isinstance(expr, Mean):
            return sum_over(snippet("WEIGHTS[{}]", I) * arguments[0], [self._units])
        if isinstance(expr, sp.exp):  # or SymPy would pull a constant out, and it might overflow
            return snippet("math.exp({})", *arguments)
        return expr.func(*arguments) if arguments else expr

    def fill(self, formulas: Mapping[sp.Symbol, sp.Expr]) -> None:
        """Return the formulas as one vector."""
        self.write(
            f"out = np.empty({len(self.context.numbers.flatten(formulas, [0.0] * len(formulas)))})"
        )
        for x, target in self.locate(list(formulas), "out").items():
            with self.loop([self._units] if varies_by_unit(x) else []):
                self.assign(target, self.translate(formulas[x]))
        self.write("return out")


def _write_layer(
    number: int,
    piece: CompositePiece,
    outputs: Mapping[sp.Symbol, sp.Expr],
    context: Context,
    arrays: dict[sp.Symbol, str],
) -> list[str]:
    *clocks, time = piece.clocks
    timing, rates, part = (_ExpansionBody(context, arrays) for _ in range(3))
    for body in (timing, part):
        for clock in clocks:
            body.known[clock] = body.name_value("clock", body.translate(piece.clocks[clock]))
    for body in (timing, rates, part):
        body.known |= body.locate(list(piece.rates), "y") | {time: snippet("time")}
    timing.write("return {}", timing.translate(piece.clocks[time]))
    rates.fill(piece.rates)
    part.fill(outputs)
    return [
        timing.print(f"time_{number}(t, eps)"),
        rates.print(f"rates_{number}(eps, time, y)"),
        part.print(f"part_{number}(t, eps, time, y)"),
    ]


class CompiledLayer(NamedTuple):
    """See the module's docstring for the three functions."""

    time: Callable[..., float]
    rates: Callable[..., np.ndarray]
    part: Callable[..., np.ndarray]
    start: np.ndarray
    first: float


@dataclass(frozen=True, eq=False)
class CompiledComposite:
    """A composite's module as typed values. The functions, which are those of `Expansion`,
    take the small parameter."""

    layers: tuple[CompiledLayer, ...]
    places: Sequence[tuple[str, tuple[int, ...], int | slice]]
    width: int
    valid_until: Callable[[float], float]
    meaningless_after: Callable[[float], float]
    checked_until: Callable[[float], float]
    first_scale: Callable[[float], float]
    sizing_time: Callable[[float], float]
    corrections: int
    error_order: str | None
    order_between_kinks: str | None
    obstacle: str | None

    @classmethod
    def of(cls, module: GeneratedModule) -> Self:
        return cls(
            tuple(itertools.starmap(CompiledLayer, module.LAYERS)),
            module.PLACES,
            module.WIDTH,
            module.valid_until,
            module.meaningless_after,
            module.checked_until,
            module.first_scale,
            module.sizing_time,
            module.CORRECTIONS,
            module.ERROR_ORDER,
            module.ORDER_BETWEEN_KINKS,
            module.OBSTACLE,
        )


def load_composite(expansion: Expansion) -> CompiledComposite:
    return CompiledComposite.of(open_module(write_composite_module(expansion)))


def evaluate_composite(composite: CompiledComposite, times: np.ndarray, small: float) -> np.ndarray:
    """The outputs of a composite's module, time first."""
    total: Any = 0.0
    for layer in composite.layers:
        clock, rates, part = layer.time, partial(layer.rates, small), layer.part
        local = np.array([clock(float(t), small) for t in times])
        rows = zip(times, local, sample_orbit(rates, layer.first, layer.start, local), strict=True)
        total += np.array([part(float(t), small, time, y) for t, time, y in rows])
    return total
