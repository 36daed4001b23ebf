"""How a formula shows in which cluster each of its averages is taken."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.latex.printer import LatexPrinter, mean
from symdyn.latex.problem import with_output
from symdyn.model.axes import Axis, sum_over
from symdyn.model.declaration import LearningProblem
from symdyn.theory.equations import Equations
from symdyn.theory.sampling import Sampled, SampledSlope

INDEX = sp.Symbol("c", integer=True)
FEWEST_SUMMED = 3


class _Partial(sp.Function):
    def _latex(self, printer: LatexPrinter) -> str:
        return r"\partial {} / \partial {}".format(*map(printer._print, self.args))


class _InCluster(sp.Function):
    def _latex(self, printer: LatexPrinter) -> str:
        return f"{printer._print(self.args[1])}_{{{printer._print(self.args[0] + 1)}}}"


def _write_sampled(is_alone: bool, moment: Sampled) -> sp.Expr:
    cluster, *entries = moment.args
    average = mean(_Partial(*entries) if isinstance(moment, SampledSlope) else sp.Mul(*entries))
    return average if is_alone else _InCluster(cluster, average)


def mark_clusters(equations: Equations, printer: LatexPrinter, formula: sp.Expr) -> sp.Expr:
    """Each call of an average with its cluster's number as a superscript, not as an argument."""
    declaration = equations.declaration
    if not isinstance(declaration, LearningProblem):
        return formula
    is_alone = len(declaration.inputs.clusters) == 1
    formula = sum_over_clusters(equations, formula, len(declaration.inputs.clusters))
    formula = formula.replace(lambda x: isinstance(x, Sampled), partial(_write_sampled, is_alone))
    for sampling in (each for each in equations.samplings if each.group == "observables"):
        formula = formula.xreplace(
            {x.symbol: with_output(declaration, x.formula) for x in sampling.columns}
        )
    if is_alone:
        return formula
    calls = {}
    for call in (call for call in formula.atoms(AppliedUndef) if equations.average_of(call)):
        mark = f"({printer(INDEX + 1) if call.args[0] == INDEX else call.args[0] + 1})"
        name, glyph = f"{call.name}^{mark}", printer.notation(call.name)
        printer.notation.alias(name, replace(glyph, above=(*glyph.above, mark)))
        calls[call] = sp.Function(name)(*call.args[1:])
    return formula.xreplace(calls)


def sum_over_clusters(equations: Equations, formula: sp.Expr, count: int) -> sp.Expr:
    """Terms that are the same in all ``count`` clusters become one sum."""

    def gather(total: sp.Expr) -> sp.Expr:
        alike: dict[sp.Expr, list[sp.Expr]] = defaultdict(list)
        for term in total.args:
            calls = [*filter(equations.average_of, term.atoms(AppliedUndef)), *term.atoms(Sampled)]
            is_in_one = len({call.args[0] for call in calls}) == 1 and not term.has(INDEX)
            general = {call: call.func(INDEX, *call.args[1:]) for call in calls}
            alike[term.xreplace(general) if is_in_one else term].append(term)
        summed = [term for term, own in alike.items() if len(own) == count]
        others = (term for own in alike.values() if len(own) < count for term in own)
        weight, rest = sp.factor_terms(sp.Add(*summed), clear=True).as_independent(
            INDEX, as_Add=False
        )
        return sp.Add(*others, weight * sum_over(rest, [Axis(INDEX, count)])) if summed else total

    if count < FEWEST_SUMMED or formula.has(INDEX):
        return formula
    return formula.replace(lambda node: node.is_Add, gather)
