"""Rates from three moments of the drives: their means, their slopes and their products.

By Stein's lemma, a drive F times one block's part of a field h has the mean

    E[F × the block's part of the mean of h] + variance Σ_v E[∂F/∂v] (v·h in the block),

where v runs over all fields. No moment depends on the block, so each is computed once.
"""

from collections.abc import Iterable, Iterator

import sympy as sp

from symdyn.core.names import choose_name
from symdyn.model.axes import (
    Axis,
    I,
    J,
    find_atoms_named,
    indices_of,
    is_linear,
    make_entry,
    move_to_indices,
    name_of,
    sum_over,
)
from symdyn.model.declaration import LABEL, LearningProblem, Variable
from symdyn.model.inputs import Cluster
from symdyn.model.step import Layer
from symdyn.theory.averager import Averager
from symdyn.theory.blocks import BlockNames, define_by_block
from symdyn.theory.equations import Quantity, write_at_indices
from symdyn.theory.fields import (
    FieldLaw,
    block_overlap,
    list_noise_names,
    map_linearly,
    split_mean,
)
from symdyn.theory.increments import UNIT, VARIANCE, IncrementTerm, MeanOverInputs
from symdyn.theory.named_step import NamedStep, name_step
from symdyn.theory.presentation import collect_terms, multiply_out
from symdyn.theory.sampling import (
    CLUSTER,
    Sampled,
    SampledMean,
    SampledProduct,
    SampledSlope,
    Sampling,
    plan_sampling,
)
from symdyn.theory.sums import Term, contract_term, differentiate_by_unit


def needs_moments(problem: LearningProblem) -> bool:
    """Whether a field that multiplies a drive differs in law from the drive's own fields."""
    return bool(problem.inputs.blocks) or problem.step.optimizer != "sgd" or problem.has_random_mean


class MomentRates:
    """The rates of a problem, with its moments averaged by the rules or else ``is_sampled``.

    A column is a named formula that is drawn with each input: a drive, a coupling to a vector, or
    a vector's random coefficient in the mean.
    """

    def __init__(self, averager: Averager, blocks: BlockNames, is_sampled: bool) -> None:
        problem = self.problem = averager.problem
        self._averager, self._blocks, self._is_sampled = averager, blocks, is_sampled
        self._taken = set(averager.taken)
        self._step: NamedStep = name_step(problem, self._claim_name, "F")
        self._shifts = {v: shift for v in problem.vectors if (shift := self._name_shift(v))}
        self._paired = (*self._step.drives, *self._shifts.values())
        self._columns = {each.name: each for each in (*self._paired, *self._step.couplings)}
        self._known: dict[tuple[object, ...], tuple[Quantity, bool]] = {}
        self.definitions: list[Quantity] = []
        self.rates = tuple(map(self._derive_rate, problem.variables))
        self.definitions += self._define_gains()
        averager.taken |= self._taken

    def list_samplings(self) -> Iterator[Sampling]:
        if self._is_sampled:
            columns = list(self._columns.values())
            yield plan_sampling(self.problem, "rhs", columns, len(self._paired))

    def _claim_name(self, wish: str) -> str:
        self._taken.add(name := choose_name(wish, self._taken | self._averager.taken))
        return name

    def _find_shift(self, vector: Layer, cluster: Cluster) -> sp.Expr:
        parts = split_mean(self.problem, cluster)
        return differentiate_by_unit(parts.spikes + parts.rest, vector.unit())

    def _name_shift(self, vector: Layer) -> Quantity | None:
        formula = self.problem.inputs.select(CLUSTER, lambda x: self._find_shift(vector, x))
        if formula == 0:
            return None
        return Quantity(self._claim_name(f"mu_{vector.name}"), formula, vector.shape)

    def _write_column(self, name: str, cluster: Cluster, *indices: sp.Expr) -> sp.Expr:
        position = sp.Integer(self.problem.inputs.clusters.index(cluster))
        formula = move_to_indices(self._columns[name].formula, *indices)
        return formula.xreplace({LABEL: cluster.label, CLUSTER: position})

    def _find_moment(self, kind: type[Sampled], cluster: Cluster, *entries: sp.Expr) -> sp.Expr:
        """``entries`` are of columns, but the last of a slope is a field."""
        clusters = self.problem.inputs.clusters
        if self._is_sampled:
            return kind(clusters.index(cluster), *entries)
        key = kind, cluster, *map(name_of, entries)
        if key not in self._known:
            self._known[key] = self._average_moment(kind, cluster, list(map(name_of, entries)))
        moment, is_named = self._known[key]
        indices = [index for entry in entries for index in indices_of(entry)]
        return make_entry(moment.name, *indices) if is_named else write_at_indices(moment, *indices)

    def _average_moment(
        self, kind: type[Sampled], cluster: Cluster, names: list[str]
    ) -> tuple[Quantity, bool]:
        """The moment for all units, and whether it goes by its name."""
        problem, mean = self.problem, self._averager.mean
        shape, first = self._columns[names[0]].shape, self._write_column(names[0], cluster)
        index, symmetric = J if shape else I, False
        if kind is SampledMean:
            stem, formula = f"{names[0]}_bar", mean(first, cluster)
        elif kind is SampledSlope:
            vector = next(each for each in problem.vectors if each.name == names[1])
            stem, shape = f"A_{names[0].partition('_')[2]}_{names[1]}", (*shape, *vector.shape)
            formula = mean(first, cluster, by=vector.unit(index))
        else:
            second = self._write_column(names[1], cluster, index)
            letter = "U" if self._columns[names[1]] in self._shifts.values() else "N"
            stem = "_".join([letter, *(name.partition("_")[2] for name in names)])
            symmetric = names[0] == names[1] and bool(shape)
            shape = (*shape, *self._columns[names[1]].shape)
            is_normal = is_linear(second, list_noise_names(problem, True))
            if is_normal and len(problem.fields(second)) == 1:
                formula = mean(first, cluster, second)
            else:
                formula = mean(first * second, cluster)
        is_short = not formula.has(sp.Add, sp.Sum, sp.Function)
        is_short = is_short or isinstance(formula.as_coeff_Mul()[1], sp.KroneckerDelta)
        if is_short or not (problem.inputs.blocks or shape):
            return Quantity(stem, formula, shape), False
        stem += f"_{cluster.name}" if len(problem.inputs.clusters) > 1 else ""
        self.definitions.append(Quantity(self._claim_name(stem), formula, shape, symmetric))
        return self.definitions[-1], True

    def _multiply_by_field(self, entry: sp.Expr, field: sp.Expr, cluster: Cluster) -> sp.Expr:
        """The mean of a column's entry times the part of ``field`` in one block."""
        problem, law = self.problem, FieldLaw(self.problem, cluster)
        centre = law.project(split_mean(problem, cluster).steady, field, block_overlap)
        terms = [centre * self._find_moment(SampledMean, cluster, entry)] if centre != 0 else []
        read = set(map(name_of, problem.fields(self._write_column(name_of(entry), cluster))))
        for vector in problem.vectors:
            unit, factors = vector.unit(UNIT), []
            if (part := block_overlap(problem, unit, field)) == 0:
                continue
            if vector.name in read:
                slope = self._find_moment(SampledSlope, cluster, entry, unit)
                factors.append(self._blocks.variances[cluster] * slope)
            if vector in self._shifts and self._find_shift(vector, cluster) != 0:
                shift = move_to_indices(self._shifts[vector].symbol, UNIT)
                factors.append(self._find_moment(SampledProduct, cluster, entry, shift))
            axes = [Axis(UNIT, size) for size in vector.shape]
            loops, value = contract_term(Term(tuple(axes), sp.Add(*factors) * part))
            terms.append(sum_over(value, loops))
        return sp.Add(*terms)

    def _average_term(self, term: IncrementTerm, cluster: Cluster) -> sp.Expr:
        """Without its rate, and without the input's squared length."""
        factors = sp.Mul.make_args(term.drive)
        entries = [
            base
            for base, power in (factor.as_base_exp() for factor in factors)
            if base in find_atoms_named(base, self._columns)
            for _ in range(power)
        ]
        constant = term.drive / sp.Mul(*entries)
        if term.probe is not None:
            return constant * map_linearly(
                term.probe,
                self.problem.field_names,
                lambda field: self._multiply_by_field(entries[0], field, cluster),
            )
        if len(entries) == 2:
            return constant * self._find_moment(SampledProduct, cluster, *sp.ordered(entries))
        linear = find_atoms_named(term.drive, self._columns)
        means = {x: self._find_moment(SampledMean, cluster, x) for x in sp.ordered(linear)}
        return term.drive.xreplace(means)

    def _add_terms(self, terms: Iterable[IncrementTerm]) -> sp.Expr:
        """They are gathered by learning rate and then by cluster, as a paper would write them."""
        inputs, gathered = self.problem.inputs, dict[tuple[sp.Expr, sp.Expr | None], sp.Expr]()

        def average_everywhere(entry: sp.Expr) -> sp.Expr:
            means = (x.weight * self._find_moment(SampledMean, x, entry) for x in inputs.clusters)
            return sp.Add(*means)

        for term in (term for term in terms if term.drive != 0):
            rate, scale = term.rate.as_independent(VARIANCE, as_Add=False)
            scale *= self._blocks.share * VARIANCE if term.squared else 1
            if term.drive.has(MeanOverInputs) or not find_atoms_named(term.drive, self._columns):
                value = term.drive.replace(MeanOverInputs, average_everywhere)
            else:
                value = sp.Add(
                    *(
                        cluster.weight
                        * scale.xreplace({VARIANCE: self._blocks.variances[cluster]})
                        * self._tidy(self._average_term(term, cluster))
                        for cluster in inputs.clusters
                    )
                )
            gathered[rate, term.spread] = gathered.get((rate, term.spread), 0) + value
        return sp.Add(
            *(
                spread * inputs.blocks.make_sum(rate * value)
                if spread is not None and inputs.blocks
                else rate * value
                for (rate, spread), value in gathered.items()
            )
        )

    def _tidy(self, formula: sp.Expr) -> sp.Expr:
        is_written_out = not (self._is_sampled or self.problem.inputs.blocks or formula.has(sp.Sum))
        return collect_terms(multiply_out(formula)) if is_written_out else formula

    def _derive_rate(self, variable: Variable) -> Quantity:
        formula = self._add_terms(self._step.increments.list_terms(variable))
        if part := self.problem.block_variables.get(variable.name):
            return define_by_block(self.problem, part.name, formula, variable.shape, part.symmetric)
        return Quantity(variable.name, formula, variable.shape, variable.symmetric)

    def _define_gains(self) -> list[Quantity]:
        increments = self._step.increments
        first_moments = {
            update.layer.name: self._add_terms(increments.square_gradient(update))
            for update in increments.step.updates
            if update.moment
        }
        return self._step.define_gains(first_moments)
