"""One generated function of a system of equations: reading its inputs, and filling its output."""

import re
from collections.abc import Iterable, Mapping, Sequence

import sympy as sp

from symdyn.codegen.lower import Body, Definition
from symdyn.codegen.parameters import read_used_parameters
from symdyn.codegen.printer import CodePrinter, Names, as_float
from symdyn.codegen.statements import Assign, Statement, find_symbols, join_snippets, snippet
from symdyn.gaussian.orthants import Orthant
from symdyn.model.axes import Axes, Axis, J, NamedArray, indices_of, name_of
from symdyn.model.calculus import count_operations
from symdyn.model.declaration import TIME, LearningProblem, Variable
from symdyn.model.inputs import BLOCK
from symdyn.model.step import Layer
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.theory.code.absent_units import IfPositive, guard_averages
from symdyn.theory.code.pair_sums import PairSums
from symdyn.theory.equations import Equations, Quantity
from symdyn.theory.sampling import Sampled, SampledMean, SampledSlope

_SAMPLERS = ("sample_rhs", "sample_observables")
OUT, AT = snippet("out"), snippet("at")


class EquationsBody(Body):
    """Named averages and orthant probabilities are costly, and symmetries are known."""

    def __init__(self, equations: Equations, reserved: Iterable[str] = ()) -> None:
        averages = {average.name: average.name for average in equations.averages}
        names = Names(("t", "y", "p", "at", "out", *averages, *_SAMPLERS, *reserved))
        names.bind(TIME, "t")
        for variable in equations.variables:
            names[sp.Symbol(variable.name)]  # the state has first choice of names
        definitions = {
            sp.Symbol(d.name): Definition(d.formula, d.axes, d.symmetric)
            for d in equations.definitions
        }
        super().__init__(CodePrinter(names, equations.holds_variances, averages), definitions)
        self.equations, self._pair_sums = equations, PairSums(self, equations)
        self._moments: dict[str, list[sp.Symbol]] = {}

    def lower(self, expr: sp.Expr) -> sp.Expr:
        if self.equations.samplings:
            expr = sp.sympify(expr).replace(lambda x: isinstance(x, Sampled), self._look_up_moment)
        return super().lower(guard_averages(self.equations, sp.sympify(expr)))

    def _look_up_moment(self, moment: Sampled) -> sp.Expr:
        cluster, *entries = moment.args
        sampling = next(
            each
            for each in self.equations.samplings
            if any(column.name == name_of(entries[0]) for column in each.columns)
        )
        if sampling.group not in self._moments:
            tables = [self.make_local(stem) for stem in ("means", "products", "slopes")]
            with self.hoist():
                call = snippet(f"sample_{sampling.group}(t, y, p)")
                self.add(Assign((join_snippets("{}", tables),), call))
            self._moments[sampling.group] = tables
        means, products, slopes = self._moments[sampling.group]
        places = [self.find_position(sampling.columns, entries[0])]
        if isinstance(moment, SampledMean):
            table = means
        elif isinstance(moment, SampledSlope):
            table, places = slopes, [*places, self.find_position(sampling.vectors, entries[1])]
        else:
            table, places = products, [*places, self.find_position(sampling.columns, entries[1])]
        return snippet("{}{}", table, join_snippets("[{}]", [cluster, *places]))

    def find_position(self, parts: Sequence[NamedArray], entry: sp.Expr) -> sp.Expr:
        """Where an entry is, if all of ``parts`` are laid out one after another, row by row."""
        number = [part.name for part in parts].index(name_of(entry))
        terms = [self.count_entries(parts[:number])] if number else []
        for axis, index in enumerate(indices_of(entry), 1):
            counts = map(self.count, parts[number].shape[axis:])
            terms.append(join_snippets("{}", [index, *counts], " * "))
        return join_snippets("{}", terms or [0], " + ")

    def is_costly(self, node: sp.Basic) -> bool:
        return isinstance(node, Orthant | IfPositive) or self.equations.average_of(node) is not None

    def compute_call(self, node: sp.Expr) -> sp.Expr:
        if isinstance(node, IfPositive):
            count, call = node.args
            value = self.compute_call(call) if self.is_costly(call) else self.lower(call)
            return snippet("({} if {} > 0 else 0.0)", value, count)
        arguments = node.args if isinstance(node, Orthant) else self.equations.arguments(node)
        return node.func(*(as_float(self.lower(x)) for x in arguments), evaluate=False)

    def tidy(self, expr: sp.Expr) -> sp.Expr:
        return self.equations.tidy(expr)

    def tabulate_specially(self, node: sp.Expr, axes: Axes) -> sp.Symbol | None:
        return self._pair_sums.tabulate(node, axes) if self._pair_sums.suit(node, axes) else None

    def count_entries(self, parts: Sequence[NamedArray]) -> sp.Expr:
        """The length of the vector that holds ``parts``."""
        lengths = []
        for part in parts:
            counts = [self.count(size) for size in part.shape]
            if getattr(part, "symmetric", False):
                counts[-2:] = [snippet("{0} * ({0} + 1) // 2", counts[-1])]
            lengths.append(join_snippets("{}", counts or [1], " * "))
        return join_snippets("{}", lengths or [0], " + ")

    def store(self, parts: Sequence[Quantity], vector: sp.Expr) -> None:
        """Write the entries of ``parts`` to ``vector``, one after another."""
        self.assign(AT, sp.S.Zero)
        for part in parts:
            self.write_comment(part.name)
            with self.loop(part.axes, part.symmetric):
                self.assign(snippet("{}[at]", vector), part.formula)
                self.accumulate(AT, sp.S.One)

    def write_comment(self, name: str) -> None:
        self.write("# " + re.sub("['{}]", "", ascii(name)))

    def finish(
        self, signature: str, title: str, formulas: Sequence[sp.Expr], result: str = "out"
    ) -> str:
        """The whole function, begun with statements that unpack what it reads."""
        self.write(f"return {result}")
        work, self.statements[:] = list(self.statements), []
        if needs_least_lengths(self.equations, formulas):
            self._lift_lengths()
        self.statements += work
        used = find_symbols(self.statements)
        symbols = (sp.Symbol(variable.name) for variable in self.equations.variables)
        self.statements[:0] = self.unpack_state({s.name: s for s in symbols if s in used})
        layout = self.equations.signature.parameters
        self.statements[:0] = read_used_parameters(layout, self.statements)
        count = sum(map(count_operations, formulas))
        aside = ", loops aside" if self.equations.has_layers else ""
        return self.print(signature, f"{title}: {count} operations{aside}.")

    def unpack_state(self, targets: Mapping[str, sp.Symbol], vector: str = "y") -> list[Statement]:
        """Statements that read the variables named in ``targets``."""
        variables, statements = list(self.equations.variables), list[Statement]()
        while variables and variables[-1].name not in targets:
            variables.pop()
        position = sp.S.Zero
        for variable in variables:
            if variable.shape or not position.is_Integer:
                target = targets.get(variable.name, snippet("_"))
                results = snippet("{}, _" if variable is variables[-1] else "{}, at", target)
                statements.append(Assign((results,), self._take(variable, vector, position)))
                position = AT
                continue
            if variable.name in targets:
                statements.append(
                    Assign((targets[variable.name],), snippet(f"{vector}[{position}]"))
                )
            position += 1
        return statements

    def _take(self, variable: Variable, vector: str, position: sp.Expr) -> sp.Expr:
        """Code for the variable at ``position``, and for the position after it."""
        counts, source = [self.count(size) for size in variable.shape], snippet(vector)
        if variable.symmetric and variable.whole:
            return snippet("take_symmetric_stack({}, {}, {}, {})", source, position, *counts[:2])
        if variable.symmetric:
            return snippet("take_symmetric({}, {}, {})", source, position, counts[0])
        if len(counts) == 2:
            return snippet("take_matrix({}, {}, {}, {})", source, position, *counts)
        end = snippet("{} + {}", position, self.count_entries([variable]))
        value = snippet("{}[{} : {}]", source, position, end)
        if variable.whole:  # a copy, since lengths may be lifted
            value = snippet("{}.copy()", value)
        if not counts:
            value = snippet("{}[{}]", source, position)
        elif len(counts) > 2:
            value = snippet("{}.{}", value, join_snippets("reshape({})", counts))
        return snippet("{}, {}", value, end)

    def _lift_lengths(self) -> None:
        """Lift each trained vector's squared length to the least that its other overlaps allow.

        A zero vector then stands for the limit of short ones, and an integrator's trial step from
        zero, which moves the overlaps before the length, still has correlations within ±1.
        """
        problem = self.equations.declaration
        self.write("# A zero vector stands for the limit of short ones; Cauchy-Schwarz must hold.")
        if isinstance(problem, SymmetricProblem):
            self._lift_class_lengths(problem)
            return
        assert isinstance(problem, LearningProblem)
        for vector in _list_free_vectors(problem):
            length = problem.block_overlap(vector.unit(), vector.unit())
            blocks = [Axis(BLOCK, count) for count in problem.inputs.block_shape]
            with self.loop([*blocks, *vector.axes]):
                self.assign(length, snippet("max({}, SHORTEST)", length))
                for fixed in problem.vectors:
                    other = fixed.unit(J)
                    if (
                        fixed.trained
                        or (norm := problem.block_overlap(other, other, start=True)) == 0
                    ):
                        continue
                    with self.loop([Axis(J, size) for size in fixed.shape]):
                        self._lift_length(length, problem.block_overlap(vector.unit(), other), norm)

    def _lift_class_lengths(self, declaration: SymmetricProblem) -> None:
        vectors = declaration.problem.vectors
        for table in declaration.overlap_tables:
            for own in map(vectors.index, _list_free_vectors(declaration.problem)):
                length = table[own][own][0]
                self.assign(length, snippet("max({}, SHORTEST)", length))
                for k, fixed in enumerate(vectors):
                    if not fixed.trained and (norm := table[k][k][0]) != 0:
                        for overlap in table[own][k]:
                            self._lift_length(length, overlap, norm)

    def _lift_length(self, length: sp.Expr, overlap: sp.Expr, norm: sp.Expr) -> None:
        """``norm`` is the squared length of the fixed vector in ``overlap``."""
        least = overlap**2 / norm
        if not norm.is_positive:  # a zero vector sets no bound
            least = snippet("{} if {} > 0.0 else 0.0", least, norm)
        self.assign(length, snippet("max({}, {})", length, least))


def _list_free_vectors(problem: LearningProblem) -> list[Layer]:
    return [v for v in problem.vectors if v.trained and not problem.step.keeps_length(v.name)]


def needs_least_lengths(equations: Equations, formulas: Iterable[sp.Expr]) -> bool:
    """Whether a vector can reach zero, with the state in a root, a divisor or a named average."""
    problem = equations.declaration.learning
    if not (equations.kinked and problem):
        return False
    state = {sp.Symbol(variable.name) for variable in equations.variables}
    parts = sp.Tuple(*formulas)
    definitions = equations.select_definitions(parts)
    parts += sp.Tuple(*(each.formula for each in definitions))
    for each in definitions if problem.inputs.blocks else ():  # sums over blocks stand for it
        if each.formula.has(*state):
            state.add(sp.Symbol(each.name))
    powers = (p for p in parts.atoms(sp.Pow) if not (p.exp.is_Integer and p.exp > 0))
    has_average = any(map(equations.average_of, parts.atoms(sp.Function)))
    return bool(_list_free_vectors(problem)) and (has_average or any(p.has(*state) for p in powers))


def write_vector_function(
    equations: Equations, signature: str, title: str, parts: Sequence[Quantity]
) -> str:
    """If ``signature`` has the argument ``into``, an array given for it takes the result."""
    body = EquationsBody(equations, ["into"])
    if any(part.shape for part in parts):
        body.assign(OUT, snippet("np.empty({})", body.count_entries(parts)))
        body.store(parts, OUT)
    else:
        otherwise = " if into is None else into" if "into" in signature else ""
        body.assign(OUT, snippet(f"np.empty({len(parts)}){otherwise}"))
        for position, part in enumerate(parts):
            body.assign(snippet(f"out[{position}]"), part.formula)
    return body.finish(signature, title, [part.formula for part in parts])
