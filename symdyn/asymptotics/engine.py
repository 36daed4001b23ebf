"""Finding the layers of a problem one after another, each from the end of the last."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import sympy as sp

from symdyn.asymptotics.balance import (
    FAR,
    AffineExponent,
    Balance,
    Ray,
    find_balances,
    find_resting_balance,
)
from symdyn.asymptotics.closed import find_closed_forms
from symdyn.asymptotics.context import Context, OutOfReach
from symdyn.asymptotics.matching import match_layers
from symdyn.asymptotics.orbit import HORIZON, Orbit
from symdyn.asymptotics.passage import Handover, find_handover
from symdyn.asymptotics.plateau import find_end_of_plateau
from symdyn.asymptotics.problem import Problem
from symdyn.asymptotics.records import Chart, Entry, LayerEquations, TimeLayer
from symdyn.asymptotics.reduction import find_common_step, reduce_layer
from symdyn.asymptotics.tails import LayerTails, is_stable
from symdyn.asymptotics.terms import NEGLIGIBLE, as_rational
from symdyn.core.errors import ArgumentError, UnsupportedError

MAX_LAYERS = 8
MAX_STEPS = 6
"""The most powers of the small parameter that corrections may span."""


@dataclass(frozen=True, eq=False)
class Chain:
    """The layers of a problem, fastest first.

    If more should follow, ``obstacle`` says why they do not, and ``beyond`` is the scaling of the
    next one if that much is known.
    """

    problem: Problem
    layers: tuple[TimeLayer, ...]
    obstacle: str | None = None
    beyond: Balance | None = None


def find_layers(
    problem: Problem,
    choices: Mapping[int, int],
    limit: int | None = None,
    known_obstacle: str | None = None,
) -> Chain:
    """The leading order of every layer. ``choices`` picks a layer's balance; both count from 1.

    With a ``known_obstacle``, not even the scaling after the first ``limit`` layers is looked for.
    """
    problem, first = _find_first_layer(problem, choices)
    layers, obstacle = [first], None
    found: list[Balance] = []
    _refuse_trouble(problem, first, 1)
    while True:
        found.clear()
        forget = problem.context.log.make_checkpoint()
        if known_obstacle and len(layers) == limit:
            obstacle = known_obstacle
            break
        try:
            if (following := _find_next_layer(problem, layers, choices, found, limit)) is None:
                break
            _refuse_trouble(problem, following, len(layers) + 1)
        except UnsupportedError as reason:
            # Initial layers alone would say little about the problem, so it is refused whole.
            if not isinstance(reason, OutOfReach) and all(x.entry.is_regular for x in layers):
                raise
            obstacle = str(reason)
            break
        layers.append(following)
    forget()
    only_initial = len(layers) == 1 and first.time_exponent > 0 and not problem.is_cut_off
    if obstacle and only_initial and not limit:
        raise UnsupportedError(f"the initial layer cannot be continued: {obstacle}")
    for number in choices:
        if not 1 <= number <= len(layers):
            raise ArgumentError(f"there is no layer {number} to choose a balance for")
    return Chain(problem, tuple(layers), obstacle, found[0] if found else None)


def _choose_balance(options: list[Balance], choices: Mapping[int, int], number: int) -> Balance:
    choice = choices.get(number, 1)
    if not 1 <= choice <= len(options):
        raise ArgumentError(f"layer {number} has no balance {choice}, only {len(options)}")
    return options[choice - 1]


def _solve_layer(
    time: sp.Symbol,
    chart: Chart,
    balance: Balance,
    options: tuple[Balance, ...],
    entry: Entry,
    reduced: LayerEquations,
    context: Context,
    horizon: float = HORIZON,
) -> TimeLayer:
    starts = (context.numbers.evaluate(entry.starts.get(x, sp.S.Zero)) for x in reduced.rates)
    start = context.numbers.flatten(reduced.rates, starts)
    if not len(start) or np.iscomplexobj(start):
        raise OutOfReach("nothing would be left to evolve in the next layer")
    orbit = Orbit(context, reduced.rates, entry.first, start, horizon, _is_last(entry, context))
    return TimeLayer(
        time, chart, balance, options, entry, reduced, find_closed_forms(orbit, entry, time), orbit
    )


def _is_last(entry: Entry, context: Context) -> bool:
    """A blow-up merges units, and a later layer may amplify what is left of their differences."""
    return entry.similarity is not None and context.numbers.width > 1


def _is_still(layer: TimeLayer) -> bool:
    return bool(np.ptp(layer.orbit.path.states, axis=0).max() < 1e-9)


def _find_first_layer(problem: Problem, choices: Mapping[int, int]) -> tuple[Problem, TimeLayer]:
    """Follow the start from very short times on. A start at an unstable rest is re-centred."""
    context = problem.context
    time = sp.Symbol(context.log.claim_name("t_1"))
    for _ in range(3):
        series = {x: problem.expand_constant(start) for x, start in problem.start.items()}
        sizes = {x: AffineExponent(min(terms, default=NEGLIGIBLE)) for x, terms in series.items()}
        ray = Ray(AffineExponent(Fraction(FAR, 2), Fraction(-1)), sizes, {})
        options = find_balances(problem.chart.rates, ray, context) or [
            find_resting_balance(problem.chart.rates, ray, context)
        ]
        options.sort(key=lambda option: option.time != 0)  # the model's own time, if it will do
        balance = _choose_balance(options, choices, 1)
        problem.check_reach(problem.chart, balance, "from this start, even the first layer")
        starts = {x: series[x][size] for x, size in balance.sizes.items() if size in series[x]}
        entry = Entry("start", sp.S.Zero, {}, 0.0, starts)
        reduced = reduce_layer(problem.chart, balance, context)
        layer = _solve_layer(time, problem.chart, balance, tuple(options), entry, reduced, context)
        moving = [x for x in starts if reduced.rates[x] != 0]
        if not moving or not _is_still(layer):
            break
        roots = layer.orbit.eigenvalues(0.0)
        if roots.real.max() < 1e-6 and roots.real.min() < -1e-6:
            break
        scale = {x: context.small ** as_rational(balance.sizes[x]) for x in moving}
        problem = problem.centre_on({x: starts[x] * scale[x] for x in moving})
    return problem, layer


def _refuse_trouble(problem: Problem, layer: TimeLayer, number: int) -> None:
    """Refuse a layer with a turning point, or with oscillations that small terms would detune."""
    orbit, reduced = layer.orbit, layer.reduced
    where = f"the layer at t ~ {problem.context.small ** as_rational(layer.time_exponent)}"
    turn = orbit.last if orbit.end == "stall" else None
    if reduced.constraints:
        times = orbit.landmarks(120)
        if orbit.end == "blow-up":
            times = times[times < orbit.pole - orbit.approach / 100]
        elif orbit.end == "power":  # how it attracts at the very end is for the next layer
            left = np.abs(orbit.path.state_at(times).T - orbit.path.states[-1]).max(axis=1)
            times = times[left >= 1e-4 * left[0].clip(max=1)]
        if layer.entry.passage == "blow-up":  # how it attracts long before was for the last layer
            sizes = np.abs(orbit.path.state_at(times)).max(axis=0)
            times = times[sizes >= 1e-2 * sizes.max()]
        points = [LayerTails(layer).point(time) for time in times]
        verdicts = is_stable(reduced.constraints, reduced.speeds, problem.context, points)
        if not verdicts[0]:
            raise OutOfReach("the slow manifold that it reaches does not attract")
        turn = turn if all(verdicts) else times[verdicts.index(False)]
    if turn is not None:
        cause = "its slow manifold stops attracting" if reduced.constraints else "it is singular"
        raise UnsupportedError(
            f"{where} runs into a turning point near {layer.time} = {turn:.3g}, where {cause}; "
            "passing that needs a local analysis of its own"
        )
    if orbit.end != "oscillation":
        return
    lasting = np.count_nonzero(orbit.eigenvalues(orbit.last).real > -1e-6)
    is_driven = problem.clock is not None and lasting == 1  # all but time itself is forgotten
    if layer.time_exponent > 0 or (number == 1 and reduced.gaps and not is_driven):
        raise UnsupportedError(
            f"{where} is an oscillation that does not settle, so small terms add up over many "
            "periods; that needs the method of multiple scales, or averaging"
        )


def _find_next_layer(
    problem: Problem,
    layers: list[TimeLayer],
    choices: Mapping[int, int],
    found: list[Balance],
    limit: int | None,
) -> TimeLayer | None:
    """The layer after the last, or None. Its balance goes into ``found`` as soon as it is known."""
    context, ending, number = problem.context, LayerTails(layers[-1]), len(layers) + 1
    if ending.layer.orbit.end == "oscillation":
        raise OutOfReach("it oscillates, and following that for long needs multiple scales")
    if _is_last(ending.layer.entry, context):
        found += filter(None, [find_end_of_plateau(problem, ending)])
        raise OutOfReach(_describe_plateau(found, context))
    for insist in (False, True):
        forget = context.log.make_checkpoint()
        handover = find_handover(ending, insist)
        rates, ray = handover.chart.rates, handover.ray
        if not (options := find_balances(rates, ray, context) or _find_unmarked_scaling(handover)):
            problem.check_reach(handover.chart, None)
            return None
        balance = _choose_balance(options, choices, number)
        found[:] = [balance] if balance.time >= 0 or not problem.is_cut_off else []
        problem.check_reach(handover.chart, balance)
        reduced = reduce_layer(handover.chart, balance, context)
        if (
            insist
            or not handover.cancelling
            or not all(map(context.numbers.vanishes, reduced.rates.values()))
        ):
            break
        forget()
        ending = LayerTails(layers[-1])
    if number > (limit or MAX_LAYERS):
        raise OutOfReach(f"no more than {number - 1} were to be derived")
    entry = match_layers(handover, balance, reduced, problem.start)
    time = sp.Symbol(context.log.claim_name(f"t_{number}"))
    return _solve_layer(time, handover.chart, balance, tuple(options), entry, reduced, context)


def _describe_plateau(ends: list[Balance], context: Context) -> str:
    reason = "what follows depends on small departures of the units from the blow-up's profile"
    if not ends:
        return reason
    until = context.small ** as_rational(ends[0].time)
    return f"it ends on a plateau that lasts at least until t ~ {until}, and {reason}"


def _find_unmarked_scaling(handover: Handover) -> list[Balance]:
    """The scaling that follows a layer although no neglected term catches up, if one does."""
    ending, rates, ray = handover.ending, handover.chart.rates, handover.ray
    growths = {x: growth for x in rates if (growth := ending.growth(handover.formula(x)))}
    soaring = [x for x, growth in growths.items() if growth.rate]
    steering = growths.keys() - soaring
    drifts = any(growths[x].power > 0 or ending.layer.reduced.rates.get(x) == 0 for x in steering)
    if drifts and any(rates[x].diff(y).has(*steering) for x in soaring for y in soaring):
        raise OutOfReach(
            "it grows exponentially at a rate that drifts, perhaps to a turning point; following "
            "that needs multiple scales"
        )
    outlasts = ray.response and any(growth.power > 0 for growth in growths.values())
    if outlasts and ray.time.start > 0 and ray.time.slope < 0:  # a drift after a fast transient
        return [find_resting_balance(rates, ray, ending.context)]
    return []


def with_corrections(chain: Chain, order: int) -> tuple[Chain, list[dict[sp.Symbol, sp.Expr]]]:
    """The same layers with ``order`` corrections, and the common part of each two of them.

    A layer that settles tends to a polynomial in its time at every order. The constant terms
    start the next layer, and the whole polynomial is what the two have in common.
    """
    problem, context, layers = chain.problem, chain.problem.context, chain.layers
    if not all(layer.entry.is_regular for layer in layers):
        raise OutOfReach("corrections are derived only where each layer settles into the next")
    starts = {x: problem.expand_constant(start, order) for x, start in problem.start.items()}
    gaps = problem.start_gaps(layers[0].balance).union(*(layer.reduced.gaps for layer in layers))
    gaps |= {a.time_exponent - b.time_exponent for a, b in pairwise(layers)}
    if not gaps:
        raise OutOfReach("the leading order is exact")
    sizes = [layer.balance.sizes for layer in layers]
    drifts = {abs(a[x] - b[x]) for a, b in pairwise(sizes) for x in a.keys() & b}
    step = find_common_step(gaps | {drift for drift in drifts if 0 < drift < FAR})
    firsts = [min(layer.reduced.gaps, default=min(gaps)) for layer in layers]
    depth = int(order * max(firsts) / step)  # enough for every layer's own first correction
    if depth > MAX_STEPS or max(firsts) > 2 * min(gaps):
        depth = int(order * min(gaps) / step)
    if depth > MAX_STEPS:
        raise OutOfReach(f"the corrections would span more than {MAX_STEPS} orders")

    corrected: list[TimeLayer] = []
    commons: list[dict[sp.Symbol, sp.Expr]] = []
    for layer in layers:
        reduced = reduce_layer(layer.chart, layer.balance, context, step, depth)
        values = {
            y: starts[x][power]
            for x, ys in reduced.orders.items()
            for k, y in enumerate(ys)
            if k and y in reduced.rates
            if (power := layer.balance.sizes[x] + k * step) in starts.get(x, {})
        }
        entry = replace(layer.entry, starts={**layer.entry.starts, **values})
        horizon = HORIZON if layer is layers[-1] else 2 * layer.orbit.settled
        scaling = layer.time, layer.chart, layer.balance, layer.alternatives
        new = _solve_layer(*scaling, entry, reduced, context, horizon)
        corrected.append(new)
        if layer is not layers[-1]:
            starts, common = _find_settled_values(new, depth)
            commons.append(common)
    return replace(chain, layers=tuple(corrected)), commons


def _find_settled_values(
    layer: TimeLayer, depth: int
) -> tuple[dict[sp.Symbol, dict[Fraction, sp.Expr]], dict[sp.Symbol, sp.Expr]]:
    """The constant terms of the polynomials that a layer settles on, and the polynomials whole."""
    ending = LayerTails(layer)
    constants: dict[sp.Symbol, dict[Fraction, sp.Expr]] = {}
    polynomials = {}
    for x, ys in layer.reduced.orders.items():
        constants[x] = {}
        for k, y in enumerate(ys):
            coefficients = ending.polynomial(y)
            constants[x][layer.balance.sizes[x] + k * layer.reduced.step] = coefficients[0]
            polynomials[y] = sp.Add(*(c * layer.time**n for n, c in enumerate(coefficients)))
    return constants, polynomials
