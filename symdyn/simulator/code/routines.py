"""The three routines that the simulator needs of a declaration, and the kernels that call them.

Each routine reads rows of ``values``: the noise, the cluster, then the field of every unit of every
vector and every trained scalar, in the declared order.

choose   turns a uniform number into a cluster, and writes the step's setting: the deviation of the
         input, then two rows for each unit and scalar. They hold the rate and minus the own
         coefficient of a trained one; for a fixed one, the first is its share in the input's mean
respond  writes the drive of each unit and scalar
observe  writes each observable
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
from symdyn.core.errors import UnsupportedError
from symdyn.model.axes import indices_of, name_of
from symdyn.model.declaration import LABEL, NOISE, TIME, LearningProblem
from symdyn.model.functions import where
from symdyn.model.inputs import Cluster
from symdyn.model.step import Gradient, Update
from symdyn.simulator.code import lanes
from symdyn.simulator.code.kernels import CLUSTER_ROW, FIRST_FIELD, NOISE_ROW
from symdyn.simulator.code.program import LaneBody

_ARGUMENTS = ("t", "p", "gram", "values", "out", "tables")
_IMPORTS = "from symdyn.simulator.code import draws, lanes, maths"
_CLUSTER = snippet(f"values[{CLUSTER_ROW}]")
_KERNELS = [Path(__file__).with_name("kernels.py")]
_lock = threading.Lock()


class _Routine:
    """A `LaneBody` that knows where the names of ``problem`` are kept."""

    def __init__(self, problem: LearningProblem) -> None:
        self.problem, self.layers = problem, (*problem.vectors, *problem.scalars)
        self.names = Names({*_ARGUMENTS, "widest", "draws", "lanes", "maths"})
        self.body = LaneBody(self.names)
        self.names.bind(TIME, "t")
        self.names.bind(NOISE, f"values[{NOISE_ROW}]")
        self.body.write("lanes.keep_loops_rolled()")
        self.body.write("widest = int(p[0])")
        self._locate_parameters()
        self._starts: dict[str, str] = {}
        self._locate_state()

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

    def _locate_state(self) -> None:
        end, units = "0", ""
        for layer in self.layers:
            start = self._name_code(f"{layer.name}_at", end)
            self._starts[layer.name] = f"{start} + {{}}" if layer.shape else start
            self._locate(layer.name, f"values[{FIRST_FIELD} + {self._starts[layer.name]}]")
            width = self.body.count(*layer.shape) if layer.shape else sp.S.One
            end = f"{start} + {self.body.printer(width)}"
            if layer is self.problem.vectors[-1]:
                units = self._name_code("units", end)
        for variable in self.problem.variables:
            if variable.pair:
                left, right = (self._starts[name] for name in variable.pair)
                self._locate(variable.name, f"gram[({left}) * {units} + {right}]")

    def _find_output(self, unit: sp.Expr, template: str = "{}") -> sp.Expr:
        """The row of ``out`` that ``template`` gives from the unit's position."""
        return snippet(f"out[{template.format(self._starts[name_of(unit)])}]", *indices_of(unit))

    def _select(self, part_of: Callable[[Cluster], sp.Expr]) -> sp.Expr:
        """A part of whichever cluster each lane has drawn."""
        return self.problem.inputs.select(_CLUSTER, part_of)

    def choose(self) -> None:
        body, inputs = self.body, self.problem.inputs
        share, weights = body.name_value("share", _CLUSTER), [c.weight for c in inputs.clusters]
        passed = (where(share - sp.Add(*weights[:k]), 1, 0) for k in range(1, len(weights)))
        body.assign(_CLUSTER, sp.Add(*passed))
        body.write("out[0] = maths.sqrt({})", self._select(inputs.coordinate_variance))
        for layer in self.layers:
            update = self.problem.step.find_update(layer.name)
            setting = (update.rate, _read_shrinkage(update)) if update else (sp.S.Zero,)
            with body.loop(layer.axes):
                for offset, formula in enumerate(setting, 1):
                    body.assign(self._find_output(layer.unit(), f"{offset} + 2 * ({{}})"), formula)
        fixed = {layer.name for layer in self.layers if not layer.trained}
        mean = self._select(lambda cluster: cluster.mean)
        body.differentiate(mean, fixed, partial(self._find_output, template="1 + 2 * ({})"))

    def respond(self) -> None:
        body, updates = self.body, self.problem.step.updates
        body.assign(LABEL, self._select(lambda cluster: cluster.label))
        gradients = self._differentiate_loss()
        for update in updates:
            drive = update.drive.replace(Gradient, lambda unit: _look_up_unit(gradients, unit))
            with body.loop(update.layer.axes):
                body.assign(self._find_output(update.layer.unit()), drive)

    def _differentiate_loss(self) -> dict[str, sp.Symbol]:
        """A variable or a table for each layer whose gradient some drive reads."""
        body, drives = self.body, sp.Tuple(*(each.drive for each in self.problem.step.updates))
        wanted = {name_of(gradient.args[0]) for gradient in drives.atoms(Gradient)}
        tables = {}
        for layer in self.layers:
            if layer.name in wanted:
                tables[layer.name] = body.make_local("gradient")
                if layer.shape:
                    body.allocate_table(tables[layer.name], layer.axes)
                with body.loop(layer.axes):
                    body.assign(_look_up_unit(tables, layer.unit()), snippet("0.0"))
        if tables:
            body.differentiate(self.problem.loss, wanted, partial(_look_up_unit, tables))
        return tables

    def observe(self) -> None:
        self.body.assign(LABEL, self._select(lambda cluster: cluster.label))
        for row, formula in enumerate(self.problem.observables.values()):
            self.body.assign(snippet(f"out[{row}]"), formula)


def _look_up_unit(tables: Mapping[str, sp.Symbol], unit: sp.Expr) -> sp.Expr:
    return look_up(tables[name_of(unit)], indices_of(unit))


def _read_shrinkage(update: Update) -> sp.Expr:
    """Minus the unit's own coefficient. The engines move a unit along no other."""
    if any(unit != update.layer.unit() for unit, _ in update.along):
        raise UnsupportedError(f"the simulator cannot move {update.layer.name} along another unit")
    return -update.own_coefficient


@cache
def _hash_sources() -> str:
    """numba's cache does not notice a change in what a module imports, so its text must."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"Generated by symdyn ({hashlib.sha256(b''.join(sources)).hexdigest()[:16]})."


def write_source(problem: LearningProblem) -> str:
    """The module of a declaration. ``p`` is the largest width, then the packed parameters."""
    sections, tables = [], 0
    for write in (_Routine.choose, _Routine.respond, _Routine.observe):
        routine = _Routine(problem)
        write(routine)
        sections.append(
            routine.body.print(f"{write.__name__}({', '.join(_ARGUMENTS)})", decorator=None)
        )
        tables = max(tables, routine.body.tables)
    return assemble_module(_hash_sources(), f"{_IMPORTS}\n\nTABLES = {tables}", sections)


def _load_module(problem: LearningProblem) -> ModuleType:
    return load_cached_module(("sgd", problem.fingerprint), lambda: write_source(problem))


def count_tables(problem: LearningProblem) -> int:
    """The rows of scratch memory that the routines need, each as long as the largest width."""
    return int(_load_module(problem).TABLES)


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
