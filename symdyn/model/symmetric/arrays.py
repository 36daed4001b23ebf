"""The values of parameters with no array made: a shape for each, and a formula for its entries."""

from collections.abc import Mapping

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.errors import ModelError
from symdyn.model import functions, limits
from symdyn.model.axes import axes_of, find_atoms_named, make_entry, name_of
from symdyn.model.declaration import Value
from symdyn.model.evaluate import as_width, evaluate
from symdyn.model.symmetric.splitting import keep_real
from symdyn.model.values import Numbers, convert_to_number, order_parameters

Shape = tuple[sp.Expr, ...]


class ArrayFormulas:
    """``numbers`` holds the single numbers, and the arrays that were given entry by entry."""

    def __init__(self, parameters: Mapping[str, Value]) -> None:
        self.numbers: Numbers = {}
        self.shapes: dict[str, Shape] = {}
        self._values: dict[str, Value] = {}
        self._budget = limits.FormulaBudget()
        for name in order_parameters(parameters):
            self.add(name, parameters[name], f"parameters.{name}")

    def add(self, name: str, value: Value, entry: str) -> None:
        if shape := self.measure(value, entry):
            self.shapes[name], self._values[name] = shape, value
            if isinstance(value, sp.Basic):
                return
        elif isinstance(value, sp.Basic):
            value = keep_real(self._write_entry(value, ()))
        self.numbers[name] = convert_to_number(value, self.numbers, entry, self._budget)

    def measure(self, value: Value, entry: str) -> Shape:
        """The sizes of a value, as formulas in the single numbers."""
        if not isinstance(value, sp.Basic):
            return tuple(map(sp.Integer, np.shape(value)))
        try:
            shape = self._measure(value)
            if len(self.resolve(shape)) > 2:
                raise ValueError("an array has at most two axes")
        except ValueError as error:
            raise ModelError(f"{entry}: cannot evaluate this: {error}") from None
        return shape

    def resolve(self, shape: Shape) -> tuple[int, ...]:
        values = (evaluate(size, self.numbers, f"the width {size}") for size in shape)
        return tuple(as_width(value, limits.MAX_SYMMETRIC_WIDTH) for value in values)

    def write_entry(self, name: str, indices: tuple[sp.Expr, ...]) -> sp.Expr:
        """One entry, as a formula in ``numbers`` and the ``indices``."""
        return self._write_entry(sp.Symbol(name), indices)

    def _holds_arrays(self, expr: sp.Expr) -> bool:
        return bool(expr.has(AppliedUndef, sp.Indexed) or find_atoms_named(expr, self.shapes))

    def _measure(self, expr: sp.Expr) -> Shape:
        if not self._holds_arrays(expr):
            return ()
        if isinstance(expr, sp.Symbol):
            return self.shapes[expr.name]
        if isinstance(expr, sp.Indexed):
            shape = self.shapes.get(name_of(expr), ())
            if len(shape) < len(expr.indices):
                raise ValueError(f"{name_of(expr)} has too many indices")
            for index, size in zip(expr.indices, self.resolve(shape), strict=False):
                if index.is_Integer and index >= size:
                    raise ValueError(f"{name_of(expr)} has no entry {index}, only {size}")
            return shape[len(expr.indices) :]
        if isinstance(expr, sp.Sum):
            return self._measure_loops(expr.function, dict(axes_of(expr)))
        if expr.func == functions.each:
            body, index, count = expr.args
            return self._write_entry(count, ()), *self._measure_loops(body, {index: count})
        shapes = [self._measure(argument) for argument in expr.args]
        if isinstance(expr, AppliedUndef):
            return self._measure_call(expr, shapes)
        sizes = np.broadcast_shapes(*map(self.resolve, shapes))
        return tuple(
            next(x[k] for x in shapes if len(x) >= -k and self.resolve(x)[k] == sizes[k])
            for k in range(-len(sizes), 0)
        )

    def _measure_loops(self, body: sp.Expr, counts: Mapping[sp.Symbol, sp.Expr]) -> Shape:
        """A body that can be read at the last value of each index can be read at all of them."""
        lengths = self.resolve(tuple(self._write_entry(count, ()) for count in counts.values()))
        last = {index: sp.Integer(n - 1) for index, n in zip(counts, lengths, strict=True)}
        for entry in body.atoms(sp.Indexed):
            self._measure(entry.xreplace(last))
        return self._measure(body)

    def _measure_call(self, call: sp.Expr, shapes: list[Shape]) -> Shape:
        if call.name == "array":
            if len(set(map(self.resolve, shapes))) > 1:
                raise ValueError("the rows are not equally long")
            return sp.Integer(len(shapes)), *shapes[0]
        if call.name == "len" and shapes[0]:
            return ()
        if call.name == "diag" and len(shapes[0]) == 1:
            return shapes[0] * 2
        if call.name in ("len", "diag"):
            raise ValueError(f"{call.name} takes a list of entries")
        if any(shapes):
            raise ValueError(f"{call.name} takes single numbers")
        sizes = tuple(self._write_entry(argument, ()) for argument in call.args)
        return {"eye": (sizes[0], sizes[-1]), "linspace": sizes[2:]}.get(call.name, sizes)

    def _write_entry(self, expr: sp.Expr, indices: tuple[sp.Expr, ...]) -> sp.Expr:
        """The ``indices`` are matched with the last axes, as in broadcasting."""
        if not self._holds_arrays(expr):
            return expr
        sizes = self.resolve(self._measure(expr))
        own = zip(indices[len(indices) - len(sizes) :], sizes, strict=True)
        at = tuple(index if size > 1 else sp.S.Zero for index, size in own)
        if isinstance(expr, sp.Symbol):
            value = self._values[expr.name]
            is_formula = isinstance(value, sp.Basic)
            return self._write_entry(value, at) if is_formula else make_entry(expr.name, *at)
        if isinstance(expr, sp.Indexed):
            return self.write_entry(name_of(expr), (*expr.indices, *at))
        if isinstance(expr, sp.Sum):  # under new names, since every value counts its own from i0
            expr = expr.xreplace({index: sp.Dummy(integer=True) for index in expr.variables})
            loops = ((k, first, self._write_entry(last, ())) for k, first, last in expr.limits)
            return sp.Sum(self._write_entry(expr.function, at), *loops)
        if expr.func == functions.each:
            body, index = expr.args[0], sp.Dummy(integer=True)
            body = self._write_entry(body.xreplace({expr.args[1]: index}), at[1:])
            return body.xreplace({index: at[0]})
        if isinstance(expr, AppliedUndef):
            return self._write_call(expr, at)
        return expr.func(*(self._write_entry(argument, at) for argument in expr.args))

    def _write_call(self, call: sp.Expr, at: tuple[sp.Expr, ...]) -> sp.Expr:
        if call.name == "array":
            rows = (self._write_entry(row, at[1:]) for row in call.args)
            return sp.Add(*(sp.KroneckerDelta(at[0], k) * row for k, row in enumerate(rows)))
        if call.name == "len":
            return self._measure(call.args[0])[0]
        if call.name == "linspace":
            first, last, count = (self._write_entry(argument, ()) for argument in call.args)
            return first if at[0] == 0 else first + (last - first) * at[0] / (count - 1)
        if call.name == "diag":
            return sp.KroneckerDelta(*at) * self._write_entry(call.args[0], at[:1])
        return sp.KroneckerDelta(*at) if call.name == "eye" else sp.Integer(call.name == "ones")
