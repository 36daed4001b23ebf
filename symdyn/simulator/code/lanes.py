"""A numba type that holds `WIDTH` floats, on which every operation is one vector instruction.

Code written in it reads like scalar code and is vectorised whatever the optimiser makes of its
loops. No lane ever influences another, so a run's result does not depend on its neighbours.
The same code takes plain floats as a single lane, and gives the same digits.
"""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

WIDTH = 8
FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX = ir.IntType(32)


class LanesType(types.Type):
    """A number converts to it by filling every lane."""

    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Number) else None

    def unify(self, context: Any, other: types.Type) -> types.Type | None:
        return self if isinstance(other, types.Number) else None


LANES = LanesType("lanes")
ROWS = types.CPointer(LANES)
NUMBERS = types.CPointer(types.float64)
ROUTINES = {
    width: types.void(types.float64, NUMBERS, NUMBERS, kind, kind, kind)
    for width, kind in ((WIDTH, ROWS), (1, NUMBERS))
}
"""The signature of a model's routines, ``(t, p, gram, values, out, tables)``, at each width."""


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, FLOATS)


@lower_cast(types.Number, LanesType)
def _fill(context: Any, builder: ir.IRBuilder, source: types.Type, _: Any, value: Any) -> Any:
    return _spread(builder, context.cast(builder, value, source, types.float64))


def _spread(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    first = builder.insert_element(FLOATS(None), number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))


def zeros(*shape: int, width: int = WIDTH) -> np.ndarray:
    """An array of ``shape`` rows of lanes, aligned as `rows` needs."""
    size = math.prod(shape) * width
    memory = np.zeros(size + WIDTH)
    skip = -(memory.ctypes.data // memory.itemsize) % WIDTH
    return memory[skip : skip + size].reshape(*shape, width)


def _binary(for_floats: str, for_words: str | None = None, swap: bool = False) -> Any:
    def method(self: "Traced", other: Any) -> "Traced":
        operands = (self.value, self.like(other).value)[:: -1 if swap else 1]
        name = for_floats if self.is_float else for_words or for_floats
        return Traced(self.builder, getattr(self.builder, name)(*operands))

    return method


class Traced:
    """Lanes of floats or of 64-bit words during compilation: arithmetic emits instructions."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        self.is_wide = isinstance(value.type, ir.VectorType)
        self.is_float = value.type in (FLOATS, FLOATS.element)

    def _widen(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, WIDTH) if self.is_wide else element

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul")
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _binary("fdiv"), _binary("fdiv", swap=True)
    __and__, __or__, __xor__ = _binary("and_"), _binary("or_"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("lshr")

    def __neg__(self) -> "Traced":
        return Traced(self.builder, self.builder.fneg(self.value))

    def __abs__(self) -> "Traced":
        return self.apply("fabs")

    def __lt__(self, other: Any) -> "Traced":
        test = self.builder.fcmp_ordered("<", self.value, self.like(other).value)
        return Traced(self.builder, test)

    def __gt__(self, other: Any) -> "Traced":
        return self.like(other) < self

    def like(self, other: Any) -> "Traced":
        if isinstance(other, Traced):
            return other
        number = float(other) if self.is_float else other
        return Traced(self.builder, self.value.type([number] * WIDTH if self.is_wide else number))

    def fetched(self, number: float) -> "Traced":
        """A constant that is read where it is used.

        LLVM copies plain constants to the stack before a loop, which costs more than a short loop
        does. It leaves alone a variable that other code might write.
        """
        if not self.is_wide:
            return self.like(number)
        module, name = self.builder.module, f"symdyn.constant.{number!r}"
        if name not in module.globals:
            variable = ir.GlobalVariable(module, ir.DoubleType(), name)
            variable.linkage, variable.initializer = "linkonce_odr", ir.DoubleType()(number)
        return Traced(self.builder, _spread(self.builder, self.builder.load(module.globals[name])))

    def choose(self, yes: "Traced | float", no: "Traced | float") -> "Traced":
        """Of a comparison: ``yes`` where it holds, and ``no`` where not or where it met a NaN."""
        floats = Traced(self.builder, self._widen(FLOATS.element)(None))
        yes, no = floats.like(yes), floats.like(no)
        return Traced(self.builder, self.builder.select(self.value, yes.value, no.value))

    def apply(self, name: str, *others: Any) -> "Traced":
        """One of LLVM's own functions of vectors."""
        operands = [self.value, *(self.like(other).value for other in others)]
        kind = f"v{WIDTH}f64" if self.is_wide else "f64"
        return Traced(self.builder, _call(self.builder, f"llvm.{name}.{kind}", operands))

    def fused(self, factor: Any, term: Any) -> "Traced":
        """``self * factor + term``, in one instruction where the processor has it."""
        return self.apply("fmuladd", factor, term)

    def one_by_one(self, name: str, *others: "Traced") -> "Traced":
        """A function of the C library, lane after lane."""
        result = self.value
        if not self.is_wide:
            return Traced(
                self.builder, _call(self.builder, name, [x.value for x in (self, *others)])
            )
        for lane in map(_INDEX, range(WIDTH)):
            operands = [self.builder.extract_element(x.value, lane) for x in (self, *others)]
            result = self.builder.insert_element(result, _call(self.builder, name, operands), lane)
        return Traced(self.builder, result)

    def reinterpreted(self) -> "Traced":
        """The same bits, as words if they were floats and the other way round."""
        kind = self._widen(ir.IntType(64) if self.is_float else FLOATS.element)
        return Traced(self.builder, self.builder.bitcast(self.value, kind))


def _call(builder: ir.IRBuilder, name: str, operands: list[ir.Value]) -> ir.Value:
    kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def find_widest(*kinds: types.Type) -> types.Type:
    return LANES if LANES in kinds else types.float64


def traced(function: Callable[..., Any], results: int = 1) -> Any:
    """Make a function of `Traced` values callable from numba, where it is always inlined."""
    signature = inspect.signature(function)

    def generate(context: Any, builder: ir.IRBuilder, call: Any, operands: Any) -> Any:
        result = function(*(Traced(builder, operand) for operand in operands))
        if results == 1:
            return result.value
        return context.make_tuple(builder, call.return_type, [part.value for part in result])

    def typer(context: Any, *kinds: types.Type) -> Any:
        kind = find_widest(*kinds)
        returned = types.UniTuple(kind, results) if results > 1 else kind
        return returned(*[kind] * len(kinds)), generate

    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [context, *signature.parameters.values()]
    typer.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return intrinsic(typer)


def _overload(operation: Callable[..., Any], meaning: Callable[..., Any], count: int = 2) -> None:
    def result(*kinds: types.Type) -> Any:
        return LANES(*[LANES] * count) if LANES in kinds else None

    typer = (lambda a, b: result(a, b)) if count == 2 else (lambda a: result(a))
    type_callable(operation)(lambda context: typer)

    @lower_builtin(operation, *[LanesType] * count)
    def generate(context: Any, builder: ir.IRBuilder, _: Any, operands: Any) -> Any:
        return meaning(*(Traced(builder, operand) for operand in operands)).value


for _name in ("add", "sub", "mul", "truediv"):
    _overload(getattr(operator, _name), getattr(operator, _name))
    _overload(getattr(operator, f"i{_name}"), getattr(operator, _name))
_overload(operator.neg, operator.neg, count=1)

fused = traced(lambda a, b, c: a.fused(b, c))


def _make_row_finder(pointer: types.CPointer) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, call: Any, operands: Any) -> Any:
        data = context.make_array(call.args[0])(context, builder, operands[0]).data
        return builder.gep(builder.bitcast(data, context.get_value_type(pointer)), [operands[1]])

    return intrinsic(lambda context, array, first: (pointer(array, types.intp), generate))


rows, single_rows = _make_row_finder(ROWS), _make_row_finder(NUMBERS)
"""``rows(array, first)`` points to that row of an array from `zeros`; the other, at width 1."""


@intrinsic
def lane(context: Any, x: LanesType, which: types.Integer) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, operands: Any) -> Any:
        return builder.extract_element(*operands)

    return types.float64(LANES, types.intp), generate


@intrinsic
def total(context: Any, x: LanesType) -> Any:
    """The sum of the lanes, folded in halves."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, operands: Any) -> Any:
        (value,) = operands
        for half in (WIDTH >> k for k in range(1, WIDTH.bit_length())):
            partners = ir.VectorType(_INDEX, WIDTH)([k ^ half for k in range(WIDTH)])
            value = builder.fadd(value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, _INDEX(0))

    return types.float64(LANES), generate


@intrinsic
def all_below(context: Any, x: LanesType, bound: LanesType) -> Any:
    """Whether ``x < bound`` in every lane, which a NaN is not."""
    kind = find_widest(x, bound)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, operands: Any) -> Any:
        bits = ir.IntType(WIDTH if kind == LANES else 1)
        mask = builder.bitcast(builder.fcmp_ordered("<", *operands), bits)
        return builder.icmp_signed("==", mask, mask.type(-1))

    return types.boolean(kind, kind), generate


@intrinsic
def call(
    context: Any, address: Any, t: Any, p: Any, gram: Any, values: Any, out: Any, tables: Any
) -> Any:
    """Call one of the `ROUTINES` at ``address``, so that one compiled engine serves every model."""
    arrays = (p, gram, values, out, tables)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, operands: Any) -> Any:
        pointers = [
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(arrays, operands[2:], strict=True)
        ]
        kind = ir.FunctionType(ir.VoidType(), [x.type for x in (operands[1], *pointers)])
        builder.call(builder.inttoptr(operands[0], kind.as_pointer()), [operands[1], *pointers])
        return context.get_dummy_value()

    return types.void(types.intp, types.float64, *arrays), generate


def _marker(attribute: str) -> Any:
    """A statement that gives an LLVM attribute to the function it stands in."""

    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> Any:
        builder.function.attributes.add(attribute)
        return context.get_dummy_value()

    return intrinsic(lambda context: (types.void(), generate))


always_inline = _marker("alwaysinline")
keep_loops_rolled = _marker("optsize")
"""Loops over units are short, so unrolling them costs more than it saves."""
