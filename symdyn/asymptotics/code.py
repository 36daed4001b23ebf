"""A composite expansion as a numba module.

Every parameter but the small one is a number in it, since the layers themselves depend on which
parameters are zero or negative.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy as sp

from symdyn.asymptotics.context import Context
from symdyn.asymptotics.expansion import Expansion
from symdyn.asymptotics.pieces import Piece, pieces
from symdyn.asymptotics.units import Mean, PerUnit, varies
from symdyn.codegen.printer import CodePrinter, Names
from symdyn.codegen.source import Lines, module_text
from symdyn.model.declaration import TIME

_DOCSTRING = """A composite asymptotic expansion, written by symdyn. Do not edit.

LAYERS has, for each layer, its own time as a function of (t, eps); the rates of its unknowns that
have no closed form, as a function of (time, y); its part of the outputs, as a function of
(t, eps, time, y); and the start of those unknowns, with its time. The composite is the sum of the
parts. PLACES says where in it each entry of a variable, and each observable, is."""


def composite_module(expansion: Expansion) -> str:
    context, problem = expansion.context, expansion.problem
    observables = expansion.observables
    labels = [*problem.states, *((name, ()) for name in observables)]
    formulas = [*problem.states.values(), *observables.values()]
    slots = [PerUnit(f"o{k}") if varies(f) else sp.Symbol(f"o{k}") for k, f in enumerate(formulas)]
    zero = dict.fromkeys(expansion.series[0], sp.S.Zero)
    arrays: dict[sp.Symbol, str] = {}
    sections, rows = [], []
    for number, piece in enumerate(pieces(expansion), 1):
        parts = [f.xreplace(piece.outputs) - int(number > 1) * f.xreplace(zero) for f in formulas]
        sections += _layer(number, piece, dict(zip(slots, parts, strict=True)), context, arrays)
        functions = ", ".join(f"{name}_{number}" for name in ("time", "rates", "part"))
        rows.append(f"    ({functions}, {_array(piece.start)}, {float(piece.first)!r}),")
    for name in ("valid_until", "meaningless_after"):
        body = Lines(1)
        _assign(body, {}, "return", getattr(expansion, name), context, arrays)
        sections.append(f"def {name}(eps):\n{body}")
    sections.append("LAYERS = (\n" + "\n".join(rows) + "\n)")
    places = zip(labels, context.places(slots), strict=True)
    constants = [
        f"WIDTH = {context.width}",
        f"WEIGHTS = {_array(context.weights)}",
        f"PLACES = {[(name, tuple(index), at) for (name, index), at in places]!a}",
        f"ERROR_ORDER = {expansion.error_order and str(expansion.error_order)!a}",
        f"OBSTACLE = {expansion.chain.obstacle!a}",
        *(f"{name} = {_array(context.values[symbol])}" for symbol, name in arrays.items()),
    ]
    return module_text(_DOCSTRING, "\n".join(constants), sections)


def _array(values: Iterable[float]) -> str:
    return f"np.array([{', '.join(repr(float(x)) for x in values)}], dtype=np.float64)"


def _layer(
    number: int,
    piece: Piece,
    outputs: Mapping[sp.Symbol, sp.Expr],
    context: Context,
    arrays: dict[sp.Symbol, str],
) -> list[str]:
    def entries(symbols: Sequence[sp.Symbol], vector: str) -> dict[sp.Symbol, str]:
        places = zip(symbols, context.places(symbols), strict=True)
        return {
            x: f"{vector}[{at.start} + i]" if isinstance(at, slice) else f"{vector}[{at}]"
            for x, at in places
        }

    *clocks, time = piece.clocks
    bound = entries(list(piece.rates), "y") | {x: x.name for x in clocks} | {time: "time"}
    timing = Lines()
    for clock in clocks:
        _assign(timing, {}, f"{clock.name} =", piece.clocks[clock], context, arrays)

    def filling(header: str, formulas: Mapping[sp.Symbol, sp.Expr], *before: str) -> str:
        lines, means = Lines(1), dict(bound)
        size = len(context.flat(formulas, [0.0] * len(formulas)))
        lines.add(*before, f"out = np.empty({size})")
        for x, target in entries(list(formulas), "out").items():
            _assign(lines, means, f"{target} =", formulas[x], context, arrays, varies(x))
        lines.add("return out")
        return f"@compiled\ndef {header}:\n{lines}"

    clamped = Lines(1)
    clamped.add(*timing.lines)
    _assign(clamped, bound, "return", piece.clocks[time], context, arrays)
    return [
        f"@compiled\ndef time_{number}(t, eps):\n{clamped}",
        filling(f"rates_{number}(time, y)", piece.rates),
        filling(f"part_{number}(t, eps, time, y)", outputs, *timing.lines),
    ]


def _assign(
    lines: Lines,
    bound: dict[Any, str],
    head: str,
    formula: sp.Expr,
    context: Context,
    arrays: dict[sp.Symbol, str],
    per_unit: bool = False,
) -> None:
    """Write ``head formula``, after a loop for each average in it that is not yet in ``bound``."""
    names = Names()
    printer = CodePrinter(names)
    names.bind(TIME, "t")
    names.bind(context.small, "eps")

    def prepared(expr: sp.Expr) -> sp.Expr:
        if expr.is_Rational:
            return expr
        if context.knows(expr) and not varies(expr):
            return sp.Float(float(context.value(expr)), 17)
        if isinstance(expr, Mean) and expr not in bound:
            inside = printer(prepared(expr.args[0]))
            bound[expr] = f"mean_{len(bound)}"
            lines.add(f"{bound[expr]} = 0.0")
            with lines.block("for i in range(WIDTH)"):
                lines.add(f"{bound[expr]} += WEIGHTS[i] * ({inside})")
        if expr in bound or isinstance(expr, PerUnit):
            code = bound.get(expr) or arrays.setdefault(expr, f"UNITS_{len(arrays)}") + "[i]"
            names.bind(symbol := sp.Symbol(f" {code}"), code)
            return symbol
        if isinstance(expr, sp.exp):  # or SymPy would pull a constant out, and it might overflow
            return sp.exp(prepared(expr.args[0]), evaluate=False)
        return expr.func(*map(prepared, expr.args)) if expr.args else expr

    code = "math.inf" if formula == sp.oo else printer(prepared(formula))
    if per_unit:
        with lines.block("for i in range(WIDTH)"):
            lines.add(f"{head} {code}")
    else:
        lines.add(f"{head} {code}")
