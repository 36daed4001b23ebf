"""The three routines that the simulator needs of a declaration, and the kernels that call them.

Each routine reads rows of ``values``: the noise, the cluster, then the field of every unit of every
vector and every trained scalar, in the declared order.

choose   turns a uniform number into a cluster, and writes the step's setting: the deviation of the
         input, then two rows for each unit and scalar. They hold the learning rate and the weight
         decay of a trained one; for a fixed one, the first is its coefficient in the input's mean
respond  writes minus the loss's derivative, or the declared update, for each unit and scalar
observe  writes each observable
"""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import sympy as sp
from numba.core.ccallback import CFunc

from symdyn.codegen.cache import cached_module
from symdyn.codegen.machine_code import kept
from symdyn.codegen.parameters import layout
from symdyn.codegen.printer import Names
from symdyn.codegen.source import module_text
from symdyn.model.declaration import (
    LABEL,
    NOISE,
    TIME,
    I,
    Layer,
    LearningProblem,
    indices_of,
    name_of,
)
from symdyn.model.functions import where
from symdyn.simulator.code import lanes
from symdyn.simulator.code.kernels import CLUSTER_ROW, FIRST_FIELD, NOISE_ROW
from symdyn.simulator.code.program import Program

_ARGUMENTS = ("t", "p", "gram", "values", "out", "tables")
_IMPORTS = "from symdyn.simulator.code import draws, lanes, maths"
_lock = threading.Lock()


class _Routine:
    """A `Program` that knows where the names of ``problem`` are kept."""

    def __init__(self, problem: LearningProblem) -> None:
        self.problem, self.layers = problem, (*problem.vectors, *problem.scalars)
        self.names = Names({*_ARGUMENTS, "widest", "draws", "lanes", "maths"})
        self.program = program = Program(self.names, self.place)
        self.arrays: dict[str, tuple[str, str]] = {}
        self.numbers = {str(TIME): "t", str(NOISE): f"values[{NOISE_ROW}]"}
        program.add("lanes.keep_loops_rolled()")
        program.add("widest = int(p[0])")
        end = str(1 + sum(not rank for rank in layout(problem).values()))
        for position, (name, rank) in enumerate(layout(problem).items(), 1):
            if not rank:
                self.numbers[name] = program.assign(name, f"p[{position}]")
                continue
            start = program.assign(f"{name}_at", f"{end} + {rank}")
            self.arrays[name] = start, f"int(p[{start} - 1])"
            end = f"{start} + " + " * ".join(f"int(p[{start} - {k + 1}])" for k in range(rank))
        self.starts: dict[str, str] = {}
        end = "0"
        for layer in self.layers:
            self.starts[layer.name] = program.assign(f"{layer.name}_at", end)
            end = f"{self.starts[layer.name]} + {program.count((*layer.shape, sp.S.One)[0])}"
            if layer is problem.vectors[-1]:
                self.units = program.assign("units", end)

    def position(self, name: str, *index: sp.Expr) -> str:
        return " + ".join([self.starts[name], *map(self.program.printer, index)])

    def row(self, atom: sp.Expr) -> str:
        return self.position(name_of(atom), *indices_of(atom))

    def place(self, atom: sp.Expr) -> str:
        name, indices = name_of(atom), indices_of(atom)
        if name in self.numbers:
            return self.numbers[name]
        if name in self.starts:
            return f"values[{FIRST_FIELD} + {self.row(atom)}]"
        if name in self.arrays:
            start, columns = self.arrays[name]
            *line, column = map(self.program.printer, indices)
            return f"p[{' + '.join([start, *(f'{i} * {columns}' for i in line), column])}]"
        pair = next(v.pair for v in self.problem.variables if v.name == name and v.pair)
        split = next(len(v.shape) for v in self.problem.vectors if v.name == pair[0])
        left = self.position(pair[0], *indices[:split])
        return f"gram[({left}) * {self.units} + {self.position(pair[1], *indices[split:])}]"

    def by_cluster(self, part: str) -> sp.Expr:
        """The ``part`` of whichever cluster each lane has drawn."""
        first, *others = (getattr(cluster, part) for cluster in self.problem.clusters)
        for number, formula in enumerate(others):
            first = where(self.program.operand(f"values[{CLUSTER_ROW}]") - number, formula, first)
        return first

    def label(self) -> None:
        code = self.program.code(self.by_cluster("label"))
        self.numbers[str(LABEL)] = self.program.assign("label", code)

    @contextmanager
    def each_unit(self, layer: Layer) -> Iterator[str]:
        """A loop over the units of ``layer``, if it has a width; gives the unit's row."""
        with self.program.loop(I, *layer.shape) if layer.shape else nullcontext():
            yield self.row(layer.unit())

    def choose(self) -> None:
        program, clusters = self.program, self.problem.clusters
        share = program.operand(program.assign("share", f"values[{CLUSTER_ROW}]"))
        passed = [sp.Add(*(c.weight for c in clusters[:k])) for k in range(1, len(clusters))]
        number = sp.Add(*(where(share - weight, 1, 0) for weight in passed))
        program.add(f"values[{CLUSTER_ROW}] = {program.code(number)}")
        program.add(f"out[0] = maths.sqrt({program.code(self.by_cluster('variance'))})")
        for layer in self.layers:
            rule = layer.rule
            setting = (rule.learning_rate, rule.weight_decay) if rule else (sp.S.Zero,)
            with self.each_unit(layer) as row:
                for offset, formula in enumerate(setting, 1):
                    program.add(f"out[{offset} + 2 * ({row})] = {program.code(formula)}")
        fixed = {layer.name for layer in self.layers if not layer.rule}
        mean = self.by_cluster("mean")
        program.differentiate(mean, fixed, lambda unit: f"out[1 + 2 * ({self.row(unit)})]")

    def respond(self) -> None:
        program, loss = self.program, self.problem.loss
        self.label()
        updates = {layer: layer.rule.update for layer in self.layers if layer.rule}
        for layer, update in updates.items():
            with self.each_unit(layer) as row:
                program.add(f"out[{row}] = {0 if update is None else program.code(update)}")
        if loss is not None:
            names = {layer.name for layer, update in updates.items() if update is None}
            program.differentiate(-loss, names, lambda unit: f"out[{self.row(unit)}]")

    def observe(self) -> None:
        self.label()
        for row, formula in enumerate(self.problem.observables.values()):
            self.program.add(f"out[{row}] = {self.program.code(formula)}")


@cache
def _stamp() -> str:
    """numba's cache does not notice a change in what a module imports, so its text must."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"Generated by symdyn ({hashlib.sha256(b''.join(sources)).hexdigest()[:16]})."


def source(problem: LearningProblem) -> str:
    """The module of a declaration. ``p`` is the largest width, then the packed parameters."""
    sections, tables = [], 0
    for write in (_Routine.choose, _Routine.respond, _Routine.observe):
        routine = _Routine(problem)
        write(routine)
        header = f"def {write.__name__}({', '.join(_ARGUMENTS)}):"
        sections.append("\n".join([header, *routine.program.finished]))
        tables = max(tables, routine.program.tables)
    return module_text(_stamp(), f"{_IMPORTS}\n\nTABLES = {tables}", sections)


def model_module(problem: LearningProblem) -> Any:
    return cached_module(("sgd", problem.fingerprint), lambda: source(problem))


@cache
def _compiled(function: Callable[..., None]) -> Any:
    signature = lanes.ROUTINE.args, lanes.ROUTINE.return_type
    routine = kept(CFunc(function, signature, locals={}, options={"error_model": "numpy"}))
    routine.compile()
    return routine


def address(problem: LearningProblem, name: str) -> int:
    """Where a routine's machine code is. It is compiled when first asked for."""
    with _lock:
        return int(_compiled(getattr(model_module(problem), name)).address)


def kernel(name: str) -> Any:
    """A kernel of `symdyn.codegen.runtime`, from a module whose machine code numba can keep."""
    getter = f"def kernel():\n    return {name}"
    module = cached_module(("sgd kernel", name), lambda: module_text(_stamp(), _IMPORTS, [getter]))
    return module.kernel()
