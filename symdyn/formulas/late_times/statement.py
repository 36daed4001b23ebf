"""From the leading terms of an output to a law in t, which is stated only if the path shows it."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.core.precision import get_context
from symdyn.formulas.balance import Clock, LeadingBalance
from symdyn.formulas.conditions import move_to_users_values, state_conditions
from symdyn.formulas.late_times.confirm import (
    LawShape,
    MeasuredFactor,
    Unconfirmed,
    compare_factors,
    measure_factor,
)
from symdyn.formulas.late_times.law import LateLaw, LawCheck, LawCurves
from symdyn.formulas.late_times.path import LatePath
from symdyn.formulas.local import FreeMode, LocalSolution
from symdyn.formulas.names import add_suffix
from symdyn.formulas.presentation import Presenter, write_briefly, write_or_evaluate
from symdyn.formulas.scaling import Guide
from symdyn.formulas.series.coefficient import list_steps
from symdyn.formulas.series.point import TrialPoint
from symdyn.formulas.series.series import CONSTANT, Order, SeriesTerm
from symdyn.formulas.steps import record_steps
from symdyn.formulas.trend import PathReading
from symdyn.model.declaration import TIME
from symdyn.theory.equations import Equations


@dataclass(frozen=True, eq=False)
class LateDerivation:
    """The leading ``terms`` of an output. ``resting`` are the modes that were left out."""

    name: str
    balance: LeadingBalance
    modes: list[FreeMode]
    resting: list[FreeMode]
    solution: LocalSolution
    terms: list[SeriesTerm]
    is_unstable: bool


class _Formulas(NamedTuple):
    """Of the law in X. ``limit`` is None if infinite, and ``factor`` if it must be measured."""

    limit: sp.Expr | None
    factor: sp.Expr | None
    exponent: sp.Expr
    frequency: sp.Expr


def state_law(
    derivation: LateDerivation,
    path: LatePath,
    guide: Guide,
    equations: Equations,
) -> LateLaw:
    system, point = derivation.balance.ansatz.system, derivation.balance.ansatz.point
    order, formulas = derivation.terms[0].order, _write_formulas(derivation, path)
    nonzero = [x for x in (formulas.factor, formulas.exponent, formulas.frequency) if x]
    validity = state_conditions(system, point, nonzero)
    if system.parameters_in_powers - sp.Tuple(*nonzero, *validity.conditions).free_symbols:
        validity = validity._replace(is_complete=False)  # its term lies beyond all that were taken
    here = move_to_users_values(system, point, [x for x in formulas if x is not None])
    shape = LawShape(
        here.evaluate(formulas.exponent).value,
        float(order.logs),
        here.find_float(formulas.frequency),
        any(not term.order.oscillates for term in derivation.terms),
    )
    presenter, places = Presenter(system, here), guide.places
    distance = _subtract_limit(path.reading, formulas.limit, here)
    if derivation.resting and path.coarse:  # rounding wakes those modes
        distance = distance.subtract(0, path.reading.errors[path.coarse - 1])
    is_unwritten = formulas.factor is None and not derivation.terms[0].coefficient.modes
    if is_unwritten:
        formulas = formulas._replace(factor=_evaluate_factor(derivation))
    try:
        if path.obstacle and derivation.is_unstable:
            raise Unconfirmed("they come to an end, and a mode that grows may be the cause")
        measured = measure_factor(places, distance, shape)
        if formulas.factor is not None:
            compare_factors(here.find_float(formulas.factor), measured)
        elif _has_close_rival(derivation, places[measured.last]):
            raise Unconfirmed("it cannot yet be told from the next term, which is nearly as large")
        elif order.level < CONSTANT and 0 < path.coarse < len(places):
            last = [path.coarse - 1]
            if abs(measured.value * shape.evaluate(places[last])[0]) < path.reading.errors[last][0]:
                raise Unconfirmed("its coefficient is no larger than their rounding errors")
    except Unconfirmed as failure:
        parts = _convert_to_time(guide.clock, formulas, order, sp.Symbol("C"), here)
        raise Unconfirmed(
            f"the equations suggest {presenter.show(_join_parts(parts))}, but it is withheld: when "
            f"they are integrated to t = {_show(path.samples.moments[-1])}, {failure}"
        ) from None
    factor = formulas.factor if formulas.factor is not None else sp.Float(measured.value)
    parts = _convert_to_time(guide.clock, formulas, order, factor, here)
    numbers = {key: here.find_float(formula) for key, formula in parts.items()}
    if formulas.factor is None:
        digits = int(np.clip(-math.log10(measured.error + 1e-15), 2, 9))
        parts["coefficient"] = sp.Float(numbers["coefficient"], digits)
    infinity = sp.oo * (1 if measured.value > 0 else -1)
    limit = infinity if formulas.limit is None else formulas.limit
    law = _join_parts(parts) * _write_wave(guide.clock, parts["frequency"], measured, shape)
    derived = here.find_float(factor)
    is_exponential = guide.clock.is_exponential
    if not is_exponential:
        del parts["rate"]
    if not shape.frequency:
        del parts["frequency"]
    shown = {key: presenter.show(x) for key, x in ({"limit": limit} | parts).items()}
    formula, conditions = presenter.show(law), presenter.list_conditions(validity)
    constants = presenter.constants
    if shown["coefficient"].is_Float:
        is_measured = _depends_on_path(derivation)
    else:
        is_measured = shown["coefficient"].has(
            *(x.symbol for x in constants if x.kind == "measured")
        )
    return LateLaw(
        model=equations.declaration.name,
        name=derivation.name,
        limit=float(infinity) if formulas.limit is None else here.find_float(formulas.limit),
        coefficient=numbers["coefficient"],
        exponent=numbers["exponent"],
        log_power=numbers["log_power"],
        rate=numbers["rate"] if is_exponential else None,
        frequency=numbers["frequency"] or None,
        formula=formula,
        formulas=shown,
        is_measured=is_measured,
        conditions=conditions,
        constants=constants,
        check=LawCheck(
            _convert_time(path.samples.moments[measured.last]),
            None if shape.frequency else measured.ratio / derived,
            measured.value / derived,
            measured.error,
        ),
        notes=[*presenter.list_notes(validity), *_list_notes(derivation, is_unwritten)],
        _curves=_trace_curves(path, places, distance, shape, derived, measured),
        _steps=record_steps(
            derivation.balance, derivation.modes, derivation.solution, guide.clock.formula
        ),
        _declaration=equations.declaration,
        _needs_start=derivation.is_unstable or bool(derivation.resting),
        _wave=_write_wave(guide.clock, sp.Float(numbers["frequency"], 6), measured, shape),
    )


def _has_close_rival(derivation: LateDerivation, span: float) -> bool:
    """Whether a smaller term has not fallen behind within this much of log X."""
    rank, terms = (
        derivation.terms[0].order.rank,
        derivation.solution.outputs[0].drop_constant().terms,
    )
    return any(1e-9 < (rank - order.rank).real < 0.5 / span for order, _ in terms)


def _write_formulas(derivation: LateDerivation, path: LatePath) -> _Formulas:
    system, point = derivation.balance.ansatz.system, derivation.balance.ansatz.point
    (order, coefficient), series = derivation.terms[0], derivation.solution.outputs[0]
    if order.level == CONSTANT or len(derivation.terms) > 3:
        raise UnsupportedError("it keeps oscillating, or does so with several frequencies")
    limit = None if order.level > CONSTANT else series.find_coefficient(Order.of(0))
    if limit is not None and limit.modes:
        raise UnsupportedError("its limit is a ratio of modes, and depends on the whole path")
    whole = write_or_evaluate(order.exponent, system, point)
    real = point.tidier.tidy(whole.xreplace({sp.I: 0}))
    written = None if limit is None else write_briefly(limit, system, point)
    if limit is not None and written is None:
        written = point.name_constant(add_suffix(sp.Symbol(derivation.name), "inf"), path.last)
        point.read_off.add(written)
    return _Formulas(
        written,
        None if coefficient.modes else write_briefly(coefficient, system, point),
        real,
        point.tidier.tidy(whole.xreplace({sp.I: 1}) - real) if order.oscillates else sp.S.Zero,
    )


def _evaluate_factor(derivation: LateDerivation) -> sp.Expr | None:
    """Its value at the user's parameters, by the same steps. None unless those can be repeated."""
    system, point = derivation.balance.ansatz.system, derivation.balance.ansatz.point
    coefficient = derivation.terms[0].coefficient
    steps = list_steps([coefficient], lambda _: False)
    sources = [step.formula for step in steps if not step.parts]
    if None in sources:
        return None
    (here,) = move_to_users_values(system, point, sources).replay([coefficient])
    return sp.Float(float(here.value), 6 if _depends_on_path(derivation) else 12)


def _depends_on_path(derivation: LateDerivation) -> bool:
    """Whether a mode's amplitude, or a limit that is measured, went into the coefficient."""
    coefficient, point = derivation.terms[0].coefficient, derivation.balance.ansatz.point
    sources = (step.formula for step in list_steps([coefficient], lambda _: False))
    return bool(coefficient.modes) or not point.measured.isdisjoint(sources)


def _subtract_limit(reading: PathReading, limit: sp.Expr | None, here: TrialPoint) -> PathReading:
    if limit is None:
        return reading
    value = here.evaluate(limit)
    if not limit.free_symbols & (here.measured | here.read_off):
        return reading.subtract(value.value, value.error * float(abs(value.value)))
    last, before = reading.values[-1], reading.values[-3]
    if abs(value.value - last) > 1e-6 * abs(last) + 10 * abs(last - before):
        raise Unconfirmed("the integrated equations have another limit than the derived one")
    return reading.subtract(last, float(abs(last - before)) + reading.errors[-1])


def _convert_to_time(
    clock: Clock, formulas: _Formulas, order: Order, factor: sp.Expr, here: TrialPoint
) -> dict[str, sp.Expr]:
    """The parts of C t^-exponent log(t)^log_power exp(-rate t), for a law in X."""
    logs, zero, exponent = sp.Rational(order.logs), sp.S.Zero, formulas.exponent
    parts = {"coefficient": factor, "exponent": -exponent, "log_power": logs, "rate": zero}
    parts["frequency"] = formulas.frequency
    if clock.is_exponential:  # X = exp(t/clock.factor)
        rate = 1 / sp.Rational(clock.factor)
        parts |= {"coefficient": factor * rate**logs, "exponent": -logs, "log_power": zero}
        parts |= {"rate": -exponent * rate, "frequency": formulas.frequency * rate}
    elif clock.order.rank != 1:  # X = log(t)
        if logs or formulas.frequency:
            raise UnsupportedError("the logarithm of a logarithm enters")
        parts |= {"exponent": zero, "log_power": exponent}
    for key in ("exponent", "rate", "frequency"):
        with suppress(UnsupportedError):
            parts[key] = here.tidier.factor(parts[key])
    return parts


def _join_parts(parts: dict[str, sp.Expr]) -> sp.Expr:
    powers = TIME ** -parts["exponent"] * sp.log(TIME) ** parts["log_power"]
    return parts["coefficient"] * powers * sp.exp(-parts["rate"] * TIME)


def _write_wave(
    clock: Clock, frequency: sp.Expr, measured: MeasuredFactor, shape: LawShape
) -> sp.Expr:
    if not shape.frequency:
        return sp.S.One
    cosine, sine = measured.wave
    phase = frequency * (TIME if clock.is_exponential else sp.log(TIME))
    wave = sp.cos(phase - sp.Float(math.atan2(sine, cosine), 6))
    depth = sp.Float(math.hypot(cosine, sine) / measured.value, 6)
    return 1 + depth * wave if shape.has_mean else wave


def _list_notes(derivation: LateDerivation, is_unwritten: bool) -> list[str]:
    notes = []
    if is_unwritten:
        notes.append("The coefficient's formula is too long to write, so only its value is given.")
    if derivation.resting:
        notes.append(
            "A slower mode is at rest from this start, or too weak to be told from rounding. If it "
            "is excited at all, it takes over in the end, and this law holds only until then."
        )
    if derivation.is_unstable:
        notes.append("A mode grows about this solution: the law needs a start as special as this.")
    return notes


def _show(t: Any) -> str:
    return get_context().nstr(t, 3)


def _convert_time(t: Any) -> float:
    return float(t) if t < 1e300 else math.inf


def _trace_curves(
    path: LatePath,
    places: np.ndarray,
    distance: PathReading,
    shape: LawShape,
    factor: float,
    measured: MeasuredFactor,
) -> LawCurves:
    kept = distance.list_resolved(30)
    kept = kept[[k <= measured.last and path.samples.moments[k] < 1e300 for k in kept]]
    angles, (cosine, sine) = shape.frequency * places[kept], measured.wave
    factors = factor * shape.has_mean + cosine * np.cos(angles) + sine * np.sin(angles)
    law = (shape.evaluate(np.where(places[kept] == 0, np.nan, places[kept])) * factors).astype(
        float
    )
    times = np.array([float(path.samples.moments[k]) for k in kept])
    return LawCurves(times, distance.values[kept].astype(float), law)
