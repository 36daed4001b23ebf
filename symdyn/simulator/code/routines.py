"""The routines that the simulator needs of a declaration, and the kernels that call them.

They read rows of ``values``: the noise, the cluster, the field of every unit of every vector, every
trained scalar and every random variable in the declared order, and the overlaps if any are read.

choose   turns a uniform number into a cluster and normal ones into the random variables, and writes
         the step's setting: the deviation of a plain input, two rows for each unit and scalar, then
         the momentum, the moment's rate and epsilon. The two rows hold the rate and the decay of
         what is trained; for a fixed unit, the first is its share in the input's mean
scatter  writes the deviation of the block whose number or eigenvalue is in the noise's row
respond  writes the drive of each unit and scalar, then each trained unit's move along every unit
observe  writes each observable. It takes the overlaps from ``gram``, and adds a random mean itself
"""

import hashlib
import threading
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import sympy as sp
from numba.core.ccallback import CFunc

from symdyn.codegen.cache import load_cached_module
from symdyn.codegen.lower import look_up
from symdyn.codegen.machine_code import cache_machine_code
from symdyn.codegen.printer import Names
from symdyn.codegen.source import assemble_module
from symdyn.codegen.statements import snippet
from symdyn.model.axes import find_atoms_named, indices_of, make_entry, name_of
from symdyn.model.declaration import LABEL, NOISE, TIME, LearningProblem
from symdyn.model.functions import where
from symdyn.model.inputs import BLOCK, Cluster
from symdyn.model.step import Gradient
from symdyn.simulator.code import lanes
from symdyn.simulator.code.kernels import CLUSTER_ROW, FIRST_FIELD, NOISE_ROW
from symdyn.simulator.code.program import LaneBody

_ARGUMENTS = ("t", "p", "gram", "values", "out", "tables")
_IMPORTS = "from symdyn.simulator.code import draws, lanes, maths"
_CLUSTER = snippet(f"values[{CLUSTER_ROW}]")
_ANY_UNIT = sp.Symbol("unit", integer=True)
_KERNELS = [Path(__file__).with_name(name) for name in ("kernels.py", "general_kernels.py")]
_lock = threading.Lock()


class _Routine:
    """A `LaneBody` that knows where the names of ``problem`` are kept."""

    def __init__(self, problem: LearningProblem, has_own_gram: bool) -> None:
        self.problem, self.layers = problem, (*problem.vectors, *problem.scalars)
        self.names = Names({*_ARGUMENTS, "widest", "draws", "lanes", "maths"})
        self.body = LaneBody(self.names)
        self.names.bind(TIME, "t")
        self.names.bind(NOISE, f"values[{NOISE_ROW}]")
        self.body.write("lanes.keep_loops_rolled()")
        self.body.write("widest = int(p[0])")
        self._locate_parameters()
        self._starts: dict[str, str] = {}
        self._locate_state(has_own_gram)

    def _name_code(self, wish: str, code: str) -> str:
        name = self.names.fresh(wish)
        self.body.write(f"{name} = {code}")
        return name

    def _locate(self, name: str, template: str) -> None:
        """Read ``name`` as ``template``, which has a pair of braces for each index."""
        if "{" in template:
            self.names.arrays[sp.Symbol(name)] = template
        else:
            self.names.bind(sp.Symbol(name), template)

    def _locate_parameters(self) -> None:
        ranks = self.problem.layout.ranks
        end = str(1 + sum(not rank for rank in ranks.values()))
        for position, (name, rank) in enumerate(ranks.items(), 1):
            if not rank:
                self._locate(name, self._name_code(name, f"p[{position}]"))
                continue
            start = self._name_code(f"{name}_at", f"{end} + {rank}")
            row = f"{{}} * int(p[{start} - 1]) + " if rank == 2 else ""
            self._locate(name, f"p[{start} + {row}{{}}]")
            end = f"{start} + " + " * ".join(f"int(p[{start} - {k + 1}])" for k in range(rank))

    def _locate_state(self, has_own_gram: bool) -> None:
        end, self.units, self.parts = "0", "", ""
        for layer in (*self.layers, *self.problem.inputs.randoms):
            start = self._name_code(f"{layer.name}_at", end)
            self._starts[layer.name] = f"{start} + {{}}" if layer.shape else start
            self._locate(layer.name, f"values[{FIRST_FIELD} + {self._starts[layer.name]}]")
            width = self.body.count(*layer.shape) if layer.shape else sp.S.One
            end = f"{start} + {self.body.printer(width)}"
            if layer is self.problem.vectors[-1]:
                self.units = self._name_code("units", end)
            if layer is self.layers[-1]:
                self.parts = end
        gram = "gram[" if has_own_gram else f"values[{FIRST_FIELD} + {end} + "
        for variable in self.problem.variables:
            if variable.pair:
                left, right = (self._starts[name] for name in variable.pair)
                self._locate(variable.name, f"{gram}({left}) * {self.units} + {right}]")

    def _find_position(self, unit: sp.Expr) -> sp.Expr:
        return snippet(self._starts[name_of(unit)], *indices_of(unit))

    def _find_output(self, unit: sp.Expr, template: str = "{}") -> sp.Expr:
        """The row of ``out`` that ``template`` gives from the unit's position."""
        return snippet(f"out[{template}]", self._find_position(unit))

    def _select(self, part_of: Callable[[Cluster], sp.Expr]) -> sp.Expr:
        """A part of whichever cluster each lane has drawn."""
        return self.problem.inputs.select(_CLUSTER, part_of)

    def _draw_randoms(self) -> None:
        for variable in self.problem.inputs.randoms:
            if variable.law != "normal":
                with self.body.loop(variable.axes):
                    position = self._find_position(variable.symbol)
                    normal = snippet(f"values[{FIRST_FIELD} + {{}}]", position)
                    self.body.assign(variable.symbol, variable.transform_normal(normal))

    def choose(self) -> None:
        body, inputs, step = self.body, self.problem.inputs, self.problem.step
        share, weights = body.name_value("share", _CLUSTER), [c.weight for c in inputs.clusters]
        passed = (where(share - sp.Add(*weights[:k]), 1, 0) for k in range(1, len(weights)))
        body.assign(_CLUSTER, sp.Add(*passed))
        if self.problem.is_plain:
            body.write("out[0] = maths.sqrt({})", self._select(lambda cluster: cluster.variance))
        else:
            for row, formula in enumerate((step.momentum, step.moment_rate, step.epsilon), 1):
                body.assign(snippet(f"out[{row} + 2 * ({self.parts})]"), formula)
        self._draw_randoms()
        for layer in self.layers:
            update = step.find_update(layer.name)
            setting = (update.rate, update.decay) if update else (sp.S.Zero,)
            with body.loop(layer.axes):
                for offset, formula in enumerate(setting, 1):
                    body.assign(self._find_output(layer.unit(), f"{offset} + 2 * ({{}})"), formula)
        fixed = {layer.name for layer in self.layers if not layer.trained}
        mean = self._select(lambda cluster: cluster.mean)
        body.differentiate(mean, fixed, partial(self._find_output, template="1 + 2 * ({})"))

    def scatter(self) -> None:
        mode, blocks = snippet(f"values[{NOISE_ROW}]"), self.problem.inputs.blocks

        def write_variance(cluster: Cluster) -> sp.Expr:
            if blocks and blocks.spectrum:
                return cluster.variance.xreplace({make_entry(blocks.spectrum.name, BLOCK): mode})
            return (
                _select_in_halves(mode, blocks.list_values(cluster.variance))
                if blocks
                else cluster.variance
            )

        self.body.write("out[0] = maths.sqrt({})", self._select(write_variance))

    def respond(self) -> None:
        body, updates = self.body, self.problem.step.updates
        body.assign(LABEL, self._select(lambda cluster: cluster.label))
        formulas = sp.Tuple(*self.problem.step.formulas())
        wanted = {name_of(gradient.args[0]) for gradient in formulas.atoms(Gradient)}
        gradients = self._differentiate(self.problem.loss, wanted)

        def write_out(formula: sp.Expr) -> sp.Expr:
            return formula.replace(Gradient, lambda unit: _look_up_unit(gradients, unit))

        for update in updates:
            with body.loop(update.layer.axes):
                body.assign(self._find_output(update.layer.unit()), write_out(update.drive))
        row = f"out[{self.parts} + ({{}}) * {self.units} + {{}}]"
        for update in (update for update in updates if update.along):
            own = self._find_position(update.layer.unit())
            with body.loop(update.layer.axes):
                with body.open_block(snippet(f"for {{}} in range({self.units})", _ANY_UNIT)):
                    body.assign(snippet(row, own, _ANY_UNIT), snippet("0.0"))
                for unit, coefficient, axes in update.along:
                    with body.loop(axes):
                        target = snippet(row, own, self._find_position(unit))
                        body.accumulate(target, write_out(coefficient))

    def _differentiate(self, formula: sp.Expr, wanted: set[str]) -> dict[str, sp.Symbol]:
        """A variable or a table for the derivative by each layer or overlap that is ``wanted``."""
        body, tables = self.body, {}
        for part in (*self.problem.vectors, *self.problem.variables):
            if part.name in wanted:
                tables[part.name] = body.make_local("gradient")
                if part.shape:
                    body.allocate_table(tables[part.name], part.axes)
                with body.loop(part.axes):
                    body.assign(_look_up_unit(tables, part.symbol), snippet("0.0"))
        if tables:
            body.differentiate(formula, wanted, partial(_look_up_unit, tables))
        return tables

    def observe(self) -> None:
        body, problem = self.body, self.problem
        self._draw_randoms()
        if problem.has_random_mean:
            mean = self._select(lambda cluster: cluster.mean)
            fixed = [v for v in problem.vectors if find_atoms_named(mean, [v.name])]
            shares = self._differentiate(mean, {vector.name for vector in fixed})
            for vector in fixed:
                overlap = snippet(
                    f"gram[{{}} * {self.units} + {{}}]",
                    _ANY_UNIT,
                    self._find_position(vector.unit()),
                )
                with (
                    body.loop(vector.axes),
                    body.open_block(snippet(f"for {{}} in range({self.units})", _ANY_UNIT)),
                ):
                    field = snippet(f"values[{FIRST_FIELD} + {{}}]", _ANY_UNIT)
                    body.accumulate(field, _look_up_unit(shares, vector.unit()) * overlap)
        body.assign(LABEL, self._select(lambda cluster: cluster.label))
        for row, formula in enumerate(problem.observables.values()):
            body.assign(snippet(f"out[{row}]"), formula)


def _select_in_halves(number: sp.Expr, values: list[sp.Expr], first: int = 0) -> sp.Expr:
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    upper = _select_in_halves(number, values[half:], first + half)
    return where(
        number - (first + half - 1), upper, _select_in_halves(number, values[:half], first)
    )


def _look_up_unit(tables: Mapping[str, sp.Symbol], unit: sp.Expr) -> sp.Expr:
    return look_up(tables[name_of(unit)], indices_of(unit))


@cache
def _hash_sources() -> str:
    """numba's cache does not notice a change in what a module imports, so its text must."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"Generated by symdyn ({hashlib.sha256(b''.join(sources)).hexdigest()[:16]})."


def write_source(problem: LearningProblem) -> str:
    """The module of a declaration. ``p`` is the largest width, then the packed parameters."""
    sections, tables, squares = [], 0, 0
    for write in (_Routine.choose, _Routine.scatter, _Routine.respond, _Routine.observe):
        routine = _Routine(problem, write is _Routine.observe)
        write(routine)
        sections.append(
            routine.body.print(f"{write.__name__}({', '.join(_ARGUMENTS)})", decorator=None)
        )
        tables, squares = max(tables, routine.body.tables), max(squares, routine.body.squares)
    constants = f"{_IMPORTS}\n\nTABLES, SQUARES = {tables}, {squares}"
    return assemble_module(_hash_sources(), constants, sections)


def _load_module(problem: LearningProblem) -> ModuleType:
    return load_cached_module(("sgd", problem.fingerprint), lambda: write_source(problem))


def count_scratch_rows(problem: LearningProblem, widest: int) -> int:
    """The rows of ``tables`` that the routines need, at this largest width."""
    module = _load_module(problem)
    return int(module.TABLES + module.SQUARES * widest) * widest


@cache
def _compile_routine(function: Callable[..., None], width: int) -> Any:
    signature = lanes.ROUTINES[width].args, lanes.ROUTINES[width].return_type
    routine = cache_machine_code(
        CFunc(function, signature, locals={}, options={"error_model": "numpy"})
    )
    routine.compile()
    return routine


def find_address(problem: LearningProblem, name: str, width: int = lanes.WIDTH) -> int:
    """Where a routine's machine code is. It is compiled when first asked for."""
    with _lock:
        return int(_compile_routine(getattr(_load_module(problem), name), width).address)


def load_kernel(name: str, width: int = lanes.WIDTH) -> Any:
    """One of the `kernels`, from a module whose machine code numba can keep."""
    getter = f"def kernel():\n    return {name}"
    header = f"{_IMPORTS}\n\nrows = lanes.{'single_rows' if width == 1 else 'rows'}"

    def write() -> str:
        return assemble_module(_hash_sources(), header, [getter], _KERNELS)

    return load_cached_module(("sgd kernel", name, str(width)), write).kernel()
