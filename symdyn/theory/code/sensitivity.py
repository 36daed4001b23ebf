"""Derivatives of a group of quantities as a generated function that returns a matrix."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import sympy as sp

from symdyn.codegen.lower import look_up
from symdyn.codegen.parameters import unpack_parameters
from symdyn.codegen.statements import join_snippets, snippet
from symdyn.gaussian.average import Average
from symdyn.gaussian.distributions import Delta
from symdyn.gaussian.orthants import Orthant
from symdyn.model.axes import indices_of, name_of
from symdyn.model.functions import Kinked
from symdyn.model.limits import MAX_SLOPE_NODES, count_slope_nodes
from symdyn.model.stable.rewriting import stabilize
from symdyn.theory.code.absent_units import guard_averages
from symdyn.theory.code.body import AT, OUT, EquationsBody
from symdyn.theory.equations import Equations
from symdyn.theory.presentation import is_short
from symdyn.theory.sampling import Sampled
from symdyn.theory.sensitivity import Partial, Sensitivity

_LARGEST_QUICK_STATE = 60


def has_quick_jacobian(equations: Equations) -> bool:
    """Whether the rates are of moderate size and all written out, with no loop and no call.

    Exchangeable units may call short, smooth averages, since differences fail at a large width.
    """
    if equations.has_layers or len(equations.variables) > _LARGEST_QUICK_STATE:
        return False
    rates = [equations.written_out(rate.formula) for rate in equations.rates]
    calls = [
        sp.Function(average.name)
        for average in equations.averages
        if not (equations.calls_by_moments and _is_plain(average))
    ]
    if any(rate.has(Orthant, Sampled, *calls) for rate in rates):
        return False
    state = [variable.symbol for variable in equations.variables]
    return (
        sum(count_slope_nodes(rate, symbol) for rate in rates for symbol in state)
        <= MAX_SLOPE_NODES
    )


def _is_plain(average: Average) -> bool:
    is_smooth = not average.integrand.has(Kinked, Delta)
    return is_smooth and is_short(average, False) and not average.formula.has(Orthant)


def write_jacobian(sensitivity: Sensitivity) -> str:
    """``jacobian(t, y, p)``: a row for each entry of the quantities, a column for each of y or p.

    Each term adds to the columns of the entries that it reads. The cost is thus a multiple of
    that of the quantities themselves, and not one evaluation for each unknown.
    """
    body = EquationsBody(sensitivity.equations, reserved=["places"])
    quantities, vector = sensitivity.quantities, "y" if sensitivity.by == "state" else "p"
    rows = body.count_entries(quantities) if quantities else sp.S.Zero
    body.assign(OUT, snippet(f"np.zeros(({{}}, len({vector})))", rows))
    places = _unpack_places(body, sensitivity)
    stable = [
        [
            each._replace(formula=stabilize(guard_averages(body.equations, each.formula)))
            for each in own
        ]
        for own in sensitivity.partials
    ]
    with body.keep_spelling():
        partials = _name_shared_parts(body, stable)
        body.assign(AT, sp.S.Zero)
        for quantity, own in zip(quantities, partials, strict=True):
            body.write_comment(quantity.name)
            with body.loop(quantity.axes, quantity.symmetric):
                for axes in dict.fromkeys(partial.axes for partial in own):
                    with body.loop(axes):
                        _add_partials(body, [each for each in own if each.axes == axes], places)
                body.accumulate(AT, sp.S.One)
    formulas = [partial.formula for own in sensitivity.partials for partial in own]
    title = f"The derivative of the {sensitivity.of} in {vector}"
    return body.finish("jacobian(t, y, p)", title, formulas)


def _add_partials(
    body: EquationsBody, partials: Sequence[Partial], places: Mapping[str, sp.Symbol]
) -> None:
    for cases in dict.fromkeys(partial.cases for partial in partials):
        tests = [snippet("{} == {}" if holds else "{} != {}", *same.args) for same, holds in cases]
        header = join_snippets("if {}", tests, " and ")
        with body.open_block(header) if cases else nullcontext():
            for partial in partials:
                if partial.cases == cases:
                    place = look_up(places[name_of(partial.entry)], indices_of(partial.entry))
                    body.accumulate(snippet("out[at, int({})]", place), partial.formula)


def _unpack_places(body: EquationsBody, sensitivity: Sensitivity) -> dict[str, sp.Symbol]:
    """For each variable or parameter, an array of its shape that holds its entries' columns."""
    names = dict.fromkeys(name_of(each.entry) for own in sensitivity.partials for each in own)
    places = {name: sp.Symbol(f"{name}'place") for name in names}
    layout = body.equations.signature.parameters
    if sensitivity.by == "state":
        numbering = "np.arange(float(len(y)))"
        statements = body.unpack_state(places, "places")
    else:
        numbering = f"number_parameters(p, np.array({list(layout.ranks.values())}))"
        statements = unpack_parameters(layout, places, "places")
    if places:
        body.assign(snippet("places"), snippet(numbering))
    for statement in statements:
        body.add(statement)
    return places


def _name_shared_parts(
    body: EquationsBody, partials: Sequence[Sequence[Partial]]
) -> list[list[Partial]]:
    """Without loops, what several derivatives have in common is computed once."""
    if body.equations.has_layers or any(each.axes for own in partials for each in own):
        return [list(own) for own in partials]
    formulas = [body.lower(each.formula) for own in partials for each in own]
    shared, short = sp.cse(formulas, iter(lambda: body.make_local("common"), None))
    for name, part in shared:
        body.assign(name, part)
    shortened = iter(short)
    return [[each._replace(formula=next(shortened)) for each in own] for own in partials]
