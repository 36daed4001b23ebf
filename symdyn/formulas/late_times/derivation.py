"""How a state or an observable approaches its limit: derived, and then checked on the path."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.core.precision import get_context, use_precision
from symdyn.formulas.balance import Clock, LeadingBalance
from symdyn.formulas.conditions import derive_generically, require_stability
from symdyn.formulas.evaluation import CompiledRoute
from symdyn.formulas.late_times.confirm import Unconfirmed
from symdyn.formulas.late_times.law import LateLaw
from symdyn.formulas.late_times.path import LatePath, follow_late_path
from symdyn.formulas.late_times.statement import LateDerivation, state_law
from symdyn.formulas.local import (
    FreeMode,
    LocalSolution,
    expand_at_leading_order,
    expand_solution,
    find_modes,
    list_forced_rivals,
)
from symdyn.formulas.samples import SampledSolution
from symdyn.formulas.scaling import Guide, NoBalance, use_balances
from symdyn.formulas.series.coefficient import BITS
from symdyn.formulas.series.expander import LOGARITHMIC
from symdyn.formulas.series.point import OutOfWork, TrialPoint, WorkBudget
from symdyn.formulas.series.series import CutSeries, Order, SeriesTerm
from symdyn.formulas.series.tidy import FormulaTooLong
from symdyn.formulas.system import ScalarSystem, write_scalar_system
from symdyn.formulas.trend import PathReading, find_trend
from symdyn.formulas.writing import convert_to_fraction
from symdyn.model.axes import find_atoms_named
from symdyn.model.declaration import TIME
from symdyn.model.limits import count_nodes
from symdyn.solve.dynamics import Dynamics
from symdyn.theory.equations import Equations

_PRETENDED = -0.3071  # the rank of a mode whose place in an output is sought
_MOST_PRETENDED = 3000  # nodes of the rates


def derive_late_law(dynamics: Dynamics, equations: Equations, name: str) -> LateLaw:
    with use_precision(BITS):
        system, places = write_scalar_system(dynamics.formulation, equations, [name])
        if not (needed := system.select_needed()).rates:
            raise UnsupportedError(f"{name} depends on nothing that is trained")
        path = follow_late_path(system, name, CompiledRoute(system, places, dynamics))
        failures, work = list[Exception](), WorkBudget()
        readings = (
            (x, clock) for x in path.list_trusted_parts() for clock in _list_clocks(x, name)
        )
        for part, clock in readings:
            guide = Guide(part.samples, clock, system.parameters)
            search = _LawSearch(name, part, guide, equations)
            try:
                law = derive_generically(needed, search.derive, work)
                return _pin_start(law, dynamics) if law._needs_start else law
            except (UnsupportedError, ArithmeticError) as error:
                failures.append(error)
    reason = _explain_failure(failures, guide)
    stopped = f"{path.obstacle}, and up to there " if path.obstacle else ""
    raise UnsupportedError(f"no late-time law for {name}: {stopped}{reason}")


def _pin_start(law: LateLaw, dynamics: Dynamics) -> LateLaw:
    """The numbers that set a special start become conditions."""
    numbers, starts = dynamics.instance.numbers, sp.Tuple(*(x.start for x in dynamics.variables))
    read = sorted(find_atoms_named(starts, numbers), key=str)
    pins = [sp.Eq(x, convert_to_fraction(numbers[x.name])) for x in read if x.is_Symbol]
    return replace(law, conditions=list(dict.fromkeys([*pins, *law.conditions])))


def _explain_failure(failures: list[Exception], guide: Guide) -> str:
    failure = next((each for each in failures if isinstance(each, Unconfirmed)), failures[-1])
    last = get_context().nstr(guide.path.moments[-1], 3)
    if not isinstance(failure, Unconfirmed) and _keeps_oscillating(guide.path):
        return f"the state still oscillates at t = {last}, with no exponential envelope"
    if isinstance(failure, NoBalance | OutOfWork) and _is_crossing(guide):
        return f"the powers of t that the unknowns follow are still changing at t = {last}"
    return str(failure) if isinstance(failure, UnsupportedError) else "its limit is too singular"


def _keeps_oscillating(path: SampledSolution) -> bool:
    """Whether an unknown turns often in the later half of the samples, by more than its error."""
    half = len(path.states) // 2
    changes = np.diff(path.states[half:], axis=0).astype(float)
    signs = np.sign(changes) * (np.abs(changes) > 1e3 * np.array(path.errors[half + 1 :]))
    return bool(((signs[1:] * signs[:-1] < 0).sum(axis=0) > 10).any())


def _is_crossing(guide: Guide) -> bool:
    """Whether an unknown falls or grows as a power of the large variable that has not settled."""
    readings = (guide.path.read_formula(y, {}) for y in guide.path.unknowns)
    trends = filter(None, (find_trend(guide.places, each) for each in readings))
    return any(x.direction and 0.05 < x.drift / abs(x.slopes[1]) < 0.3 for x in trends)


def _list_clocks(path: LatePath, name: str) -> Iterator[Clock]:
    """The large variables that the output's changes suggest: t, exp(r t) or log t."""
    mp, times = get_context(), np.array(path.samples.moments)
    logs = np.array([float(mp.log(t)) for t in times])
    values, errors = path.reading
    changes = PathReading(
        np.diff(values) / np.diff(logs), (errors[1:] + errors[:-1]) / np.diff(logs)
    )
    if len(resolved := changes.list_resolved()) < 6:
        raise UnsupportedError(
            f"once any schedule has had its last break, {name} changes in no digit that is known"
        )
    power = Clock(TIME, Order.of(1), TIME, lambda t: float(mp.log(t)))
    last = resolved[-1]
    if logs[last] > 1e4:
        trend = find_trend(logs[1:], changes)
        logarithm = Clock(TIME, Order.of(LOGARITHMIC), TIME * sp.log(TIME), _take_two_logarithms)
        yield from (power, logarithm) if trend and not trend.direction else (logarithm, power)
        return
    earlier = resolved[np.abs(logs[resolved] - logs[last] + 0.7).argmin()]
    sizes = [max(np.abs(changes.values[max(k - 3, 0) : k + 1])) for k in (earlier, last)]
    drop = abs(float(mp.log(sizes[1] / sizes[0])))
    if last - earlier > 2 and drop > 4:
        decades = round(math.log10(drop / (times[last] - times[earlier])))
        rate = Fraction(10) ** (0 if -3 <= decades <= 1 else decades)
        speed = 1 / sp.Rational(rate)
        yield Clock(TIME, Order.of(0, 1), speed, lambda t: float(t) * float(rate), 1 / rate)
    yield power


def _take_two_logarithms(t: Any) -> float:
    return math.log(max(float(get_context().log(t)), 1e-3 * float(min(t, 2))))


@dataclass(frozen=True)
class _LawSearch:
    name: str
    path: LatePath
    guide: Guide
    equations: Equations

    def derive(self, system: ScalarSystem, point: TrialPoint) -> LateLaw:
        """Unknowns that this start keeps at zero are left out if they stand in the way."""
        try:
            return use_balances(system, self.guide, point, self._derive_from)
        except UnsupportedError as failure:
            zeros = _find_resting_unknowns(system, self.guide, point)
            if not zeros or isinstance(failure, FormulaTooLong | OutOfWork):
                raise
        smaller = system.tie_unknowns(dict.fromkeys(zeros, sp.S.Zero))
        law = use_balances(smaller, self.guide, point, self._derive_from)
        note = f"This start keeps {', '.join(map(str, zeros))} at 0. Others may have another law."
        return replace(law, notes=[*law.notes, note], _needs_start=True)

    def _derive_from(self, balance: LeadingBalance) -> LateLaw:
        point = balance.ansatz.point
        modes, lasting = find_modes(balance)
        free = sp.Tuple(*balance.factors.values()).free_symbols & point.measured
        if sum(each.multiplicity for each in lasting if not each.value) > len(free):
            raise UnsupportedError(
                "one unknown settles far more slowly than another that it drives"
            )
        if lasting:
            point.positives += [-mode.exponent for mode in modes]
        else:
            require_stability(balance.reduced or [], point)
        is_stable = False not in [
            require_stability(x or [], point) for _, x in balance.split_by_speed()
        ]
        growing = sum(each.multiplicity for each in lasting if each.value)
        failures, assumed = [], len(point.positives)
        for derivation in _list_derivations(
            self.name, balance, modes, not is_stable or growing > 0
        ):
            try:
                return state_law(derivation, self.path, self.guide, self.equations)
            except Unconfirmed as failure:
                failures.append(failure)
            del point.positives[assumed:]
        raise (
            failures[0]
            if failures
            else UnsupportedError(
                "it nears its limit faster than every power of t, and no exponential law was found"
            )
        )


def _find_resting_unknowns(
    system: ScalarSystem, guide: Guide, point: TrialPoint
) -> list[sp.Symbol]:
    """Those that are zero all along the path, if their rates then vanish identically."""
    zeros = [y for y, trend in guide.find_trends(system, point).items() if trend is None]
    path, middle = guide.path, len(guide.path.moments) // 4
    values = dict(zip(path.unknowns, path.states[middle] * (1 + 1e-9), strict=True))
    there = point.move({**values, **dict.fromkeys(zeros, 0), TIME: path.moments[middle]})
    with suppress(ArithmeticError):
        if len(zeros) < len(system.rates) and not any(
            there.evaluate(system.rates[y]) for y in zeros
        ):
            return zeros
    return []


def _list_derivations(
    name: str, balance: LeadingBalance, modes: list[FreeMode], is_unstable: bool
) -> Iterator[LateDerivation]:
    """The start may leave the slowest modes at rest, so they are left out one after another."""
    if solution := expand_at_leading_order(balance, balance.ansatz.system.outputs[name]):
        terms = _list_leading_terms(*solution.outputs)
        yield LateDerivation(name, balance, modes, [], solution, terms, is_unstable)
    resting: list[FreeMode] = []
    while True:
        excited = [mode for mode in modes if mode not in resting]
        solution = _expand_output(balance, excited, name)
        if not (terms := _list_leading_terms(*solution.outputs)):
            return
        held = [x for x in excited if any(c.modes >> x.number & 1 for _, c in terms)]
        forced = _list_forced_terms(balance, name) if held else []
        if forced and _are_equal(forced[0], terms[0]):  # the modes in it have cancelled
            terms, held = forced, []
        derivation = LateDerivation(name, balance, excited, resting, solution, terms, is_unstable)
        _require_leading(derivation, forced)
        yield derivation
        if not held:
            return
        resting = [*resting, held[0]]


def _list_leading_terms(series: CutSeries) -> list[SeriesTerm]:
    """Those of the distance from the limit. There are several if it oscillates."""
    terms = series.drop_constant().terms
    return [term for term in terms if term.order.level == terms[0].order.level]


def _expand_output(balance: LeadingBalance, modes: Sequence[FreeMode], name: str) -> LocalSolution:
    output = balance.ansatz.system.outputs[name]
    return expand_solution(
        balance, modes, [output], lambda x: bool(_list_leading_terms(*x.outputs))
    )


def _list_forced_terms(balance: LeadingBalance, name: str) -> list[SeriesTerm]:
    """The leading terms of the solution in which no mode is excited, if any are found."""
    with suppress(UnsupportedError, ArithmeticError):
        return _list_leading_terms(*_expand_output(balance, [], name).outputs)
    return []


def _are_equal(a: SeriesTerm, b: SeriesTerm) -> bool:
    return a.order.key == b.order.key and not a.coefficient - b.coefficient


def _require_leading(derivation: LateDerivation, forced: list[SeriesTerm]) -> None:
    """Make it a condition that no other term overtakes the law's.

    A mode that is fast here may be slow elsewhere, so each is followed alone as if it were slow.
    """
    balance, order = derivation.balance, derivation.terms[0].order
    system, point = balance.ansatz.system, balance.ansatz.point
    if not system.parameters:
        return
    rivals = [term.order.exponent for term in derivation.solution.outputs[0].drop_constant().terms]
    rivals += [term.order.exponent for term in forced]
    if system.parameters_in_powers:
        with suppress(UnsupportedError, ArithmeticError):
            rivals += list_forced_rivals(
                balance, derivation.solution, system.outputs[derivation.name]
            )
    is_small = sum(map(count_nodes, system.rates.values())) <= _MOST_PRETENDED
    for mode in derivation.modes:
        found = _find_mode_in_output(balance, mode, derivation.name) if is_small else None
        if found or mode.rank.real < order.rank.real:
            rivals.append(found or mode.exponent)
    for exponent in rivals:
        if abs((gap := order.exponent - exponent).value.real) > 1e-9:
            point.require_sign(gap)


def _find_mode_in_output(balance: LeadingBalance, mode: FreeMode, name: str) -> Any:
    """The exponent with which it first appears, or None."""

    def list_held(solution: LocalSolution) -> list[SeriesTerm]:
        return [term for term in solution.outputs[0].terms if term.coefficient.modes]

    point, output = balance.ansatz.point, balance.ansatz.system.outputs[name]
    assumed, slow = len(point.positives), mode._replace(rank=complex(_PRETENDED))
    try:
        held = list_held(
            expand_solution(balance, [slow], [output], lambda x: bool(list_held(x)), 5)
        )
    except (UnsupportedError, ArithmeticError):
        held = []
    del point.positives[assumed:]
    return held[0].order.exponent if held else None
