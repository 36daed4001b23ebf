"""Reading the tables that describe the inputs: blocks or a spectrum, random variables, clusters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import sympy as sp

from symdyn.core.errors import ModelError, quote, suggest_name
from symdyn.model import limits, schema
from symdyn.model.axes import axes_of, is_linear, make_entry
from symdyn.model.builder import Builder, split_bracket
from symdyn.model.declaration import TIME
from symdyn.model.formula import Scope, Use, parse_formula, parse_law
from symdyn.model.functions import Kinked
from symdyn.model.inputs import BLOCK, Blocks, Cluster, choose_by_block
from symdyn.model.randomness import OUTCOME, RandomVariable
from symdyn.model.spectrum import LAW_SETTINGS, EigenvalueLaw
from symdyn.model.stable.nodes import peak_index
from symdyn.model.step import Layer
from symdyn.model.values import read_value

_LAWS = {
    "normal": "normal()",
    "uniform": "uniform(a, b)",
    "bernoulli": "bernoulli(p)",
    "choice": "choice([values], [weights]), choice([values]), choice(n) or choice(n, weights)",
}


def read_blocks(builder: Builder, file: schema.LearningFile) -> Blocks | None:
    if len(file.spectrum) + bool(file.blocks) > 1:
        raise ModelError(
            "spectrum: give one spectrum, or else [blocks]. Covariances with spectra of their own "
            "need not commute, and then no finite set of overlaps closes"
        )
    for name, section in file.spectrum.items():
        return Blocks.of(_read_spectrum(builder, name, section))
    shares = []
    for name, text in file.blocks.items():
        if not f"_{name}".isidentifier() or not 0 < len(name) <= limits.MAX_NAME:
            raise ModelError(f"blocks: {quote(name)} is not a name of letters and digits")
        shares.append(parse_formula(text, builder.constant, f"blocks.{name}"))
    if not shares:
        return None
    return Blocks(sp.Integer(len(shares)), choose_by_block(shares), tuple(file.blocks))


def _read_spectrum(builder: Builder, name: str, section: schema.SpectrumSection) -> EigenvalueLaw:
    builder.claim(name, "spectrum")
    where, given = f"spectrum.{name}", section.model_dump(exclude_none=True, exclude={"law"})
    law: Literal["marchenko-pastur", "power-law", "list"] = section.law or "list"
    if given.keys() != set(LAW_SETTINGS[law]):
        raise ModelError(
            f'{where}: give law = "marchenko-pastur" with ratio, law = "power-law" with exponent '
            "and modes, or eigenvalues alone"
        )
    settings = {
        key: read_value(value, builder.parameters, f"{where}.{key}", builder.plain.budget)
        for key, value in given.items()
    }
    return EigenvalueLaw(name, law, settings, builder.fresh("p"), builder.fresh(f"n_{name}"))


def with_eigenvalue(scope: Scope, blocks: Blocks | None) -> Scope:
    """``scope`` with the name of a spectrum, if there is one."""
    if not (blocks and blocks.spectrum):
        return scope
    return scope.plus({blocks.spectrum.name: make_entry(blocks.spectrum.name, BLOCK)})


def check_spectrum_is_used(blocks: Blocks | None, clusters: list[Cluster]) -> None:
    if blocks and blocks.spectrum and not any(each.variance.has(BLOCK) for each in clusters):
        name = blocks.spectrum.name
        raise ModelError(f'spectrum.{name}: no cluster has it; write variance = "{name}"')


def note_cuts(blocks: Blocks | None, formulas: list[sp.Expr]) -> Blocks | None:
    """``blocks`` with the kinks that these formulas have at a constant eigenvalue."""
    if not (blocks and (spectrum := blocks.spectrum)):
        return blocks
    node, symbol = make_entry(spectrum.name, BLOCK), sp.Symbol(spectrum.name)
    kinks = (x.kink.xreplace({node: symbol}) for x in sp.Tuple(*formulas).atoms(Kinked))
    cuts = {kink for kink in kinks if kink.has(symbol) and not kink.has(TIME, sp.Indexed)}
    return Blocks.of(replace(spectrum, cuts=tuple(sp.ordered(cuts))))


def check_block_names(table: Mapping[str, Any], blocks: Blocks | None, where: str) -> Blocks:
    """Refuse a table that is not by block."""
    if not (blocks and blocks.names):
        raise ModelError(f"{where}: a table gives a value for each block, but there is no [blocks]")
    for name in table:
        if name not in blocks.names:
            hint = suggest_name(name, blocks.names)
            raise ModelError(f"{where}: unknown block {quote(name)}{hint}")
    return blocks


def read_random_variable(builder: Builder, key: str, text: str) -> RandomVariable:
    name, size = split_bracket(key, "random")
    builder.claim(name, "random")
    where = f"random.{name}"
    shape = builder.shape(size, where)
    law, arguments = parse_law(text, builder.timed, where)
    if law not in _LAWS:
        raise ModelError(f"{where}: unknown law {quote(law)}{suggest_name(law, _LAWS)}")
    match law, arguments:
        case "normal", []:
            return RandomVariable(name, shape, "normal")
        case "uniform", [sp.Expr(), sp.Expr()]:
            return RandomVariable(name, shape, "uniform", tuple(arguments))
        case "bernoulli", [sp.Expr() as chance]:
            return _list_choice(name, shape, [sp.S.One, sp.S.Zero], [chance, 1 - chance])
        case "choice", [list() as values] if values:
            return _list_choice(name, shape, values, [sp.S.One / len(values)] * len(values))
        case "choice", [list() as values, list() as weights] if 0 < len(values) == len(weights):
            return _list_choice(name, shape, values, weights)
        case "choice", [sp.Integer() as count, list() as weights] if count == len(weights):
            return _list_choice(name, shape, list(map(sp.Integer, range(count))), weights)
        case "choice", [sp.Expr() as count] if not count.has(TIME):
            return RandomVariable(name, shape, "choice", (), count, OUTCOME, 1 / count)
        case "choice", [sp.Expr() as count, str() as table] if table in builder.parameters:
            builder.plain.uses.append(Use(where, table, (count,)))
            weight = make_entry(table, OUTCOME)
            return RandomVariable(name, shape, "choice", (), count, OUTCOME, weight)
    raise ModelError(f"{where}: {quote(text)} should read {_LAWS[law]}")


def _list_choice(
    name: str, shape: tuple[sp.Expr, ...], values: list[sp.Expr], weights: list[sp.Expr]
) -> RandomVariable:
    if len(values) > limits.MAX_OUTCOMES:
        raise ModelError(
            f"random.{name}: a choice lists at most {limits.MAX_OUTCOMES} values; for more, draw "
            "an index with choice(n, weights), and look the value up in a parameter"
        )
    value, weight = (choose_by_block(x).xreplace({BLOCK: OUTCOME}) for x in (values, weights))
    return RandomVariable(name, shape, "choice", (), sp.Integer(len(values)), value, weight)


def find_class_extent(
    formulas: list[sp.Expr], randoms: tuple[RandomVariable, ...]
) -> sp.Expr | tuple[int] | None:
    """If all of ``formulas`` are always 0, 1, 2, ...: how many such there are, or the largest."""
    choices = {each.symbol: each for each in randoms if each.law == "choice" and not each.shape}
    counts, values = set(), []
    for formula in formulas:
        if isinstance(formula, peak_index):
            counts.add(axes_of(formula.args[0])[0].size)
        elif formula in choices and choices[formula].value == OUTCOME:
            counts.add(choices[formula].count)
        elif formula in choices:
            values += [value for value, _ in choices[formula].list_outcomes()]
        else:
            values.append(formula)
    if counts:
        return counts.pop() if len(counts) == 1 and not values else None
    return (int(max(values)),) if all(x.is_Integer and x >= 0 for x in values) else None


def read_cluster(
    builder: Builder,
    name: str,
    given: schema.ClusterSection,
    drawn: Scope,
    fixed: list[Layer],
    blocks: Blocks | None,
) -> Cluster:
    """``drawn`` has the fixed vectors, the noise and the random variables."""
    where = f"clusters.{name}"
    mean = parse_formula(given.mean, drawn, f"{where}.mean")
    if mean != 0 and not is_linear(mean, {layer.name for layer in fixed}):
        raise ModelError(
            f"{where}.mean: {quote(given.mean)} is not a linear combination of fixed vectors"
        )
    scope, entry = with_eigenvalue(builder.timed, blocks), f"{where}.variance"
    if isinstance(given.variance, dict):
        names = check_block_names(given.variance, blocks, entry).names
        if missing := [block for block in names if block not in given.variance]:
            raise ModelError(f"{entry}.{missing[0]}: this entry is missing")
        variance = choose_by_block(
            [parse_formula(given.variance[block], scope, f"{entry}.{block}") for block in names]
        )
    else:
        variance = parse_formula(given.variance, scope, entry)
    return Cluster(
        name,
        weight=parse_formula(given.weight, builder.timed, f"{where}.weight"),
        mean=mean,
        variance=variance,
        label=parse_formula(given.label or "0", drawn, f"{where}.label"),
    )
