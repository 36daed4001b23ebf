"""The generated functions that take sampled moments, over the rule at the end of ``p``."""

import itertools
from dataclasses import replace

import sympy as sp

from symdyn.codegen.lower import Body
from symdyn.codegen.statements import Assign, Statement, join_snippets, snippet
from symdyn.model.axes import Axes, I, J, find_atoms_named, make_entry
from symdyn.model.declaration import LABEL, LearningProblem
from symdyn.model.functions import FUNCTIONS, Kinked
from symdyn.model.stable.nodes import Shift, either
from symdyn.model.step import Layer
from symdyn.theory.code.body import EquationsBody, write_vector_function
from symdyn.theory.equations import Equations, Quantity
from symdyn.theory.sampling import CLUSTER, Sampling, find_centre, find_covariance

_LOCALS = "cluster sample turn cov factor inverse back centred values means products slopes"


def write_samplers(equations: Equations) -> list[str]:
    """``sample_rhs`` or ``sample_observables`` or both, and ``count_sampled``."""
    problem, counts = equations.declaration, []
    assert isinstance(problem, LearningProblem)
    for sampling in equations.samplings:
        fixed = [vector for vector in sampling.vectors if not vector.trained]
        others = [*sampling.vectors[len(fixed) :], *sampling.noises]
        strata = len(problem.inputs.clusters) * sp.Mul(*(x.count for x in sampling.strata))
        counts += [sp.Add(*(sp.Mul(*x.shape) for x in parts)) for parts in (fixed, others)]
        counts.append(strata)
    title = "For each rule its fixed fields, its other variables, and how often it is taken"
    sizes = [Quantity("count", count) for count in counts]
    return [
        *(_Sampler(problem, equations, sampling).write() for sampling in equations.samplings),
        write_vector_function(equations, "count_sampled(p)", title, sizes),
    ]


class _PointBody(EquationsBody):
    """A function of a unit's field is computed once at each point, into a table made before all."""

    def __init__(self, equations: Equations) -> None:
        super().__init__(equations, _LOCALS.split())
        self.allocations: list[Statement] | None = None

    def is_costly(self, node: sp.Basic) -> bool:
        is_smooth = type(node).__name__ in FUNCTIONS and not isinstance(
            node, Kinked | either | Shift
        )
        return is_smooth and not node.is_number

    def compute_call(self, node: sp.Expr) -> sp.Expr:
        return Body.compute_call(self, node)

    def is_worth_a_table(self, axes: Axes) -> bool:
        return len(axes) == 1

    def allocate_table(self, table: sp.Symbol, axes: Axes) -> None:
        if self.allocations is None:
            return super().allocate_table(table, axes)
        counts = join_snippets("np.empty(({},))", [self.count(axis.size) for axis in axes])
        self.allocations.append(Assign((table,), counts))


class _Sampler:
    def __init__(self, problem: LearningProblem, equations: Equations, sampling: Sampling) -> None:
        self.problem, self.sampling = problem, sampling
        self.equations = replace(equations, samplings=(), kinked=False)
        self.body = _PointBody(self.equations)
        self.body.names.bind(CLUSTER, "cluster")
        self.rule = sp.Symbol(sampling.rule_name)

    def write(self) -> str:
        body, sampling = self.body, self.sampling
        pairs = list(itertools.combinations_with_replacement(sampling.vectors, 2))
        formulas = sampling.list_formulas(self.problem)
        for definition in self.equations.select_definitions(formulas):
            body.lower(sp.Symbol(definition.name))  # which puts it before the loops
        self._allocate()
        first, body.allocations = len(body.statements), []
        for left, right in pairs:
            places = [
                body.find_position(sampling.vectors, unit) for unit in (left.unit(I), right.unit(J))
            ]
            with body.loop([*left.axes, *(axis._replace(name=J) for axis in right.axes)]):
                target = snippet("cov[{0}, {1}] = cov[{1}, {0}]", *places)
                body.assign(target, find_covariance(self.problem, left, right))
        fixed = body.count_entries([vector for vector in sampling.vectors if not vector.trained])
        body.write("factor, inverse = factor_covariance(cov, np.int64({}))", fixed)
        self._run_through_strata()
        clusters = len(self.problem.inputs.clusters)
        body.enclose(first, snippet(f"for cluster in range({clusters})"))
        body.statements[first:first] = body.allocations
        title = "The means, products and slopes of the sampled formulas, by cluster"
        signature = f"sample_{sampling.group}(t, y, p)"
        return body.finish(signature, title, formulas, "means, products, slopes")

    def _allocate(self) -> None:
        body, sampling, clusters = self.body, self.sampling, len(self.problem.inputs.clusters)
        columns, fields = map(body.count_entries, (sampling.columns, sampling.vectors))
        paired = body.count_entries(sampling.columns[: sampling.paired])
        body.write(f"means = np.zeros(({clusters}, {{}}))", columns)
        body.write(f"products = np.zeros(({clusters}, {{}}, {{}}))", paired, columns)
        body.write(f"slopes = np.zeros(({clusters}, {{}}, {{}}))", paired, fields)
        body.write("values = np.empty((len({}), {}))", self.rule, columns)
        body.write(
            "cov, centred = np.empty(({0}, {0})), np.empty((len({1}), {0}))", fields, self.rule
        )
        body.write("turn = np.int64(0)")
        for part in (part for part in (*sampling.vectors, *sampling.noises) if part.shape):
            body.allocate_table(sp.Symbol(part.name), part.axes)

    def _run_through_strata(self) -> None:
        body, sampling = self.body, self.sampling
        first, chance, headers = len(body.statements), sp.S.One, []
        for variable in sampling.strata:
            index = sp.Symbol(f"n_{variable.name}", integer=True)
            value, weight = variable.find_outcome(index)
            body.assign(variable.symbol, snippet("1.0 * ({})", value))
            headers.append(snippet("for {} in range({})", index, body.count(variable.count)))
            chance *= weight
        centres = {vector: self._tabulate_centre(vector) for vector in sampling.vectors}
        body.write("back = place_fields({}, factor, inverse, turn, centred)", self.rule)
        body.write("turn += 1")
        self._run_through_points(centres)
        tables = "means[cluster], products[cluster], slopes[cluster]"
        body.write(f"add_moments(1.0 * ({{}}), {{}}, values, back, {tables})", chance, self.rule)
        for header in headers:
            body.enclose(first, header)

    def _tabulate_centre(self, vector: Layer) -> sp.Expr:
        """A field's mean is worked out before the points, if it is the same at all of them."""
        body, centre = self.body, find_centre(self.problem, vector)
        if centre == 0 or find_atoms_named(centre, [x.name for x in self.sampling.noises]):
            return centre
        table = body.make_local("centre")
        if vector.shape:
            body.allocate_table(table, vector.axes)
        entry = make_entry(table.name, *(axis.name for axis in vector.axes))
        with body.loop(vector.axes):
            body.assign(entry, centre)
        return entry

    def _run_through_points(self, centres: dict[Layer, sp.Expr]) -> None:
        body, sampling = self.body, self.sampling
        first, drawn = len(body.statements), (*sampling.vectors, *sampling.noises)
        for noise in sampling.noises:
            normal = snippet(
                "{}[sample, 1 + {}]", self.rule, body.find_position(drawn, noise.symbol)
            )
            with body.loop(noise.axes):
                body.assign(noise.symbol, noise.transform_normal(normal))
        for vector, centre in centres.items():
            scatter = snippet("centred[sample, {}]", body.find_position(drawn, vector.unit()))
            with body.loop(vector.axes):
                body.assign(vector.unit(), scatter + centre)
        if any(column.formula.has(LABEL) for column in sampling.columns):
            body.assign(LABEL, self.problem.inputs.select(CLUSTER, lambda each: each.label))
        for column in sampling.columns:
            with body.loop(column.axes):
                place = body.find_position(sampling.columns, column.symbol)
                body.assign(snippet("values[sample, {}]", place), column.formula)
        body.enclose(first, snippet("for sample in range(len({}))", self.rule))
