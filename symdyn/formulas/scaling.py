"""Finding unknowns and powers of X whose leading order decides the rest. The path is the guide.

Unknowns are first taken as they are. If the leading order is then degenerate, as on a centre
manifold, the fast ones are eliminated. Where that cannot be done, the limits are subtracted, and
after that the slaved equations become unknowns.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.formulas.balance import Ansatz, Clock, LeadingBalance, Scale, solve_ansatz
from symdyn.formulas.centre_manifold import reduce_to_centre_manifold
from symdyn.formulas.constraints import promote_constraints
from symdyn.formulas.implicit import move_point
from symdyn.formulas.names import add_suffix, claim_symbol
from symdyn.formulas.roots import Guess
from symdyn.formulas.samples import SampledSolution
from symdyn.formulas.series.coefficient import BITS, ROUNDING, Coefficient
from symdyn.formulas.series.integrals import list_parts
from symdyn.formulas.series.point import OutOfWork, TrialPoint
from symdyn.formulas.series.series import TooFewTerms
from symdyn.formulas.series.tidy import FormulaTooLong, list_symbols, substitute
from symdyn.formulas.system import Formulas, ScalarSystem
from symdyn.formulas.trend import PathReading, Trend, find_trend
from symdyn.model.declaration import TIME
from symdyn.model.functions import sigmoid, softplus

T = TypeVar("T")
Trends = dict[sp.Symbol, Trend | None]

MAX_CHANGES = 4
_MOST_DOUBTED = 2  # readings in which only some unknowns are smaller than they look
_FAINT = Fraction(-8)  # the power that stands for any faster decay


class NoBalance(UnsupportedError):
    pass


@dataclass(frozen=True, eq=False)
class Guide:
    """A path of the system at the user's own ``values`` of the parameters."""

    path: SampledSolution
    clock: Clock
    values: Formulas

    @property
    def places(self) -> np.ndarray:
        return np.array([self.clock.find_place(moment) for moment in self.path.moments])

    def read_unknown(self, y: sp.Symbol, system: ScalarSystem, point: TrialPoint) -> PathReading:
        formula = y
        while newer := list_symbols(formula) & (system.definitions.keys() - self.path.unknowns):
            formula = substitute(formula, {x: system.definitions[x] for x in newer})
        named = list_symbols(formula) - {*self.path.unknowns, *self.values, self.path.variable}
        here = move_point(point, self.list_values(system), ROUNDING, named)
        constants = {x: sp.Expr._from_mpmath(here.evaluate(x).value, BITS) for x in named}
        point.work.spend(2 * len(self.path.moments) * sum(1 for _ in list_parts([formula])))
        reading = self.path.read_formula(formula, {**self.values, **constants})
        doubt = sum(here.evaluate(x).error * abs(here.find_float(x)) for x in named)
        return reading.subtract(0, doubt)

    def list_values(self, system: ScalarSystem) -> dict[sp.Symbol, Any]:
        """Those of the parameters that are symbols, and that the path does not vary."""
        return {x: value._to_mpmath(BITS) for x, value in system.parameters.items()}

    def find_trends(self, system: ScalarSystem, point: TrialPoint) -> Trends:
        places = self.places
        return {y: find_trend(places, self.read_unknown(y, system, point)) for y in system.rates}


def use_balances(
    system: ScalarSystem, guide: Guide, point: TrialPoint, use: Callable[[LeadingBalance], T]
) -> T:
    """``use`` the first balance for which that succeeds."""
    failures, assumed = list[Exception](), []
    for changed in _list_starting_systems(system, guide.find_trends(system, point), point):
        for balance in _list_balances(changed, guide, point):
            try:
                return use(balance)
            except (FormulaTooLong, OutOfWork):
                raise
            except (UnsupportedError, ArithmeticError) as failure:
                failures.append(failure)
                assumed += point.positives
    point.positives += assumed  # one of them may be the cause
    if failures:
        raise failures[-1]
    raise NoBalance("no powers of the unknowns balance the equations")


def _find_exponential_unit(
    system: ScalarSystem, y: sp.Symbol, trend: Trend, point: TrialPoint
) -> sp.Expr:
    """What to multiply an unknown that grows as a logarithm by, for its exponential to vanish."""
    calls = sp.Tuple(*system.rates.values()).atoms(sp.exp, sigmoid, softplus)
    slopes = [call.args[0].diff(y) for call in sorted(calls, key=sp.default_sort_key)]
    unit = next((x for x in slopes if x != 0 and not x.has(*system.rates, TIME)), sp.S.One)
    return unit * point.evaluate(unit).sign * (-1 if trend.values[-1] > 0 else 1)


def _list_starting_systems(
    system: ScalarSystem, trends: Trends, point: TrialPoint
) -> Iterator[ScalarSystem]:
    """What grows, but as no rational power, is replaced by something that tends to zero."""
    known = {y: trend for y, trend in trends.items() if trend}
    slow = {
        y: _find_exponential_unit(system, y, trend, point)
        for y, trend in known.items()
        if trend.is_logarithmic
    }
    growing = [y for y, trend in known.items() if trend.direction > 0 and y not in slow]
    irregular = [y for y in growing if known[y].round_slope() is None]
    for inverted in (irregular, growing) if irregular != growing else (growing,):
        taken = set(system.taken)
        names = {y: claim_symbol(add_suffix(y, "inv"), taken) for y in (*slow, *inverted)}
        new = {names[y]: sp.exp(slow[y] * y) if y in slow else 1 / y for y in names}
        old = {y: sp.log(x) / slow[y] if y in slow else 1 / x for y, x in names.items()}
        yield system.change_unknowns(new, old) if names else system


def _list_balances(
    system: ScalarSystem, guide: Guide, point: TrialPoint, assumed: Sequence[Coefficient] = ()
) -> Iterator[LeadingBalance]:
    """Each comes with only its own assumptions in the point, after those already ``assumed``."""
    is_decided = False
    for changes in range(MAX_CHANGES + 1):
        trends, tried = guide.find_trends(system, point), []
        balances: dict[str, LeadingBalance | None] = {}
        for kind, smaller in _list_readings(trends, bool(changes or system.manifold)):
            scales = _choose_scales(trends, guide, system, point, smaller, kind == "zero")
            powers = [scale.power for scale in scales.values()]
            if powers in tried or not _is_worth_trying(kind, balances):
                continue
            tried.append(powers)
            point.positives[:] = assumed
            try:
                balance = solve_ansatz(Ansatz(system, guide.clock, scales, point))
            except (ArithmeticError, TooFewTerms):
                continue
            if kind in ("zero", "power"):
                balances[kind] = balance
            if balance and balance.reduced is not None:
                yield balance
                is_decided |= kind == "zero" and guide.clock.is_exponential
            elif balance and kind == "zero" and guide.clock.speed == TIME:
                for reduced in reduce_to_centre_manifold(balance):
                    is_decided, known = True, list(point.positives)
                    yield from _list_balances(reduced, guide, point, known)
                    point.positives[:] = known
        if is_decided or (last := _get_last_balance(balances)) is None:
            return
        if not (changed := _subtract_limits(last) or promote_constraints(last)):
            return
        system = changed


def _list_readings(trends: Trends, is_changed: bool) -> Iterator[tuple[str, list[sp.Symbol]]]:
    """Ways to read the path, each with the unknowns that are taken as smaller than they look.

    What tends to zero is taken as "zero", or as the "power" that it shows. A slope may also hide a
    logarithm or a free mode, so "some" of them, the least plain first, or "all" may be smaller.
    """
    known = {y: trend for y, trend in trends.items() if trend}
    decaying = [y for y, trend in known.items() if trend.direction < 0]
    if is_changed:
        kinds = ["power"]
    elif any(trend.direction > 0 for trend in known.values()):
        kinds = ["power", "zero"]
    else:
        kinds = ["zero", "power"]
    yield from ((kind, []) for kind in kinds)
    decaying.sort(key=lambda y: known[y].measure_oddness(), reverse=True)
    for count in range(max(len(decaying) - _MOST_DOUBTED, 1), len(decaying)):
        yield "some", decaying[:count]
    yield "all", decaying


def _get_last_balance(balances: dict[str, LeadingBalance | None]) -> LeadingBalance | None:
    return next(filter(None, reversed(balances.values())), None)


def _is_worth_trying(kind: str, balances: dict[str, LeadingBalance | None]) -> bool:
    """Given what other readings gave. Limits are subtracted before anything else is tried."""
    has_lost_limit = "zero" in balances and balances["zero"] is None
    if kind == "some" and (has_lost_limit or balances.get("power")):
        return False
    if (last := _get_last_balance(balances)) is None:
        return True
    return kind != "all" and not _find_limits(last)


def _choose_scales(
    trends: Trends,
    guide: Guide,
    system: ScalarSystem,
    point: TrialPoint,
    smaller: Sequence[sp.Symbol],
    is_at_rest: bool,
) -> dict[sp.Symbol, Scale]:
    moving = [x for y, x in trends.items() if x and x.direction and y not in smaller]
    steadiest = min(moving, key=lambda trend: trend.drift, default=None)
    plain = [trend.round_slope() for trend in moving if trend.drift < 0.01 or trend is steadiest]
    scales, unit = {}, math.lcm(*(slope.denominator for slope in plain if slope))
    for y, trend in trends.items():
        if trend is None:
            scales[y] = Scale(Fraction() if is_at_rest else _FAINT, None, 1)
            continue
        side = 1 if trend.values[-1] > 0 else -1
        power = trend.round_slope(unit) if trend.direction else Fraction()
        if trend.direction < 0 and is_at_rest:
            scales[y] = Scale(Fraction(), None, side)
        elif power is None or power < _FAINT or y in smaller:
            above = Fraction(math.ceil(4 * trend.slopes[1] + 0.1), 4)
            scales[y] = Scale(max(above, _FAINT), None, side)
        else:
            name = add_suffix(y, "bar" if power else "inf")
            guess = Guess(*trend.estimate_amplitude(power), name, bool(power))
            side = side if power else _find_approach(guide.read_unknown(y, system, point))
            scales[y] = Scale(power, guess, side)
    return scales


def _find_approach(reading: PathReading) -> int:
    """The side from which a quantity nears its limit."""
    distance = reading.subtract(reading.values[-1], reading.errors[-1])
    resolved = distance.list_resolved()
    return -1 if len(resolved) and distance.values[resolved[-1]] < 0 else 1


def _find_limits(balance: LeadingBalance) -> Formulas:
    """Where fixed points form a family, the unknowns that run along it are left as they are."""
    scales, measured = balance.ansatz.scales, balance.ansatz.point.measured
    limits = {y: x for y, x in balance.factors.items() if x != 0 and not scales[y].power}
    along = {x: y for y, x in limits.items() if x in measured}
    return {y: x.xreplace(along) for y, x in limits.items() if y not in along.values()}


def _subtract_limits(balance: LeadingBalance) -> ScalarSystem | None:
    system, point = balance.ansatz.system, balance.ansatz.point
    if not (limits := _find_limits(balance)):
        return None
    names = {y: claim_symbol(f"delta_{y}", point.taken) for y in limits}
    changed = system.change_unknowns(
        {names[y]: y - limit for y, limit in limits.items()},
        {y: names[y] + limit for y, limit in limits.items()},
    )
    return replace(changed, squares=system.squares - limits.keys())
