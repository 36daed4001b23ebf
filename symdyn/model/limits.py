"""The limits on what users may declare. Each is checked before any expensive work."""

import math
from functools import lru_cache

import sympy as sp
from sympy.core.evalf import PrecisionExhausted
from sympy.core.function import AppliedUndef

from symdyn.core.errors import ModelError, quote
from symdyn.model.functions import Kinked, where

MAX_FILE_BYTES = 1_000_000
MAX_CHARACTERS = 10_000
MAX_NAME = 80
MAX_KEY = 200
MAX_EXTENDS = 8
MAX_BITS = 2000
MAX_DEPTH = 40
MAX_NODES = 10_000
MAX_MODEL_NODES = 50_000
MAX_EXPONENT = 64
MAX_MAGNITUDE = 10_000
MAX_NUMBER = 1e300
MAX_CALLS = 8
MAX_LOOPS = 4
MAX_PASSES = 100_000
MAX_COMPILED_PASSES = 10**9
MAX_WIDTH = 4096
MAX_SYMMETRIC_WIDTH = 10**9
MAX_WRITTEN_OUT = 64
MAX_ENTRIES = MAX_WIDTH**2
MAX_MODEL_ENTRIES = 200_000_000
MAX_VECTORS = 32
MAX_UNITS = 2 * MAX_WIDTH
MAX_CLUSTERS = 32
MAX_BLOCKS = 64
MAX_MODES = 10**7
MAX_DECADES = 40
MAX_STRETCHES = 8
MAX_NODES_OF_RULE = 256
MAX_BATCH = 10**6
MAX_RANDOMS = 16
MAX_OUTCOMES = 32
MAX_TABLE = 1000
MAX_PIECES = 4096
MAX_TERMS = 3000
MAX_SLOPE_NODES = 20_000
MAX_COMPOSED = 6
MAX_HYPERBOLIC_TERMS = 100

TOO_DEEP = f"a formula nests at most {MAX_DEPTH} levels deep"
TABLES_TOO_DEEP = f"tables and arrays nest at most {MAX_DEPTH} levels deep"
TOO_LARGE = f"a formula has at most {MAX_NODES:,} terms and operations, its functions written out"
TOO_MANY_PASSES = f"the loops of a formula make at most {MAX_COMPILED_PASSES:,} passes"
TOO_HIGH = f"an exponent is at most {MAX_EXPONENT} in size"
TOO_STEEP = f"the numbers in an exponent come to at most {MAX_MAGNITUDE:,}; make one a parameter"
OUT_OF_RANGE = "a number is past the limit of 1e300 in size, or of 600 digits"


class FormulaBudget:
    """What many formulas may cost together, since each can be within its own limits."""

    def __init__(self) -> None:
        self.nodes = self.entries = 0

    def spend(self, entry: str, nodes: int = 0, entries: int = 0) -> None:
        self.nodes += nodes
        self.entries += entries
        if self.nodes > MAX_MODEL_NODES:
            raise ModelError(
                f"{entry}: a model has at most {MAX_MODEL_NODES:,} terms and operations in all, "
                "its functions written out"
            )
        if self.entries > MAX_MODEL_ENTRIES:
            raise ModelError(
                f"{entry}: working out a model's values takes at most {MAX_MODEL_ENTRIES:,} "
                "entries of arrays in all; use smaller arrays or fewer loops"
            )


@lru_cache(maxsize=4 * MAX_NODES)
def _measure_extent(expr: sp.Basic) -> tuple[int, int]:
    """The number of nodes and the depth of the tree, with shared parts counted each time."""
    parts = [_measure_extent(argument) for argument in expr.args]
    return 1 + sum(size for size, _ in parts), 1 + max((depth for _, depth in parts), default=0)


def count_nodes(expr: sp.Basic) -> int:
    return _measure_extent(expr)[0]


@lru_cache(maxsize=4 * MAX_NODES)
def count_slope_nodes(expr: sp.Basic, variable: sp.Basic) -> int:
    """About how many nodes a derivative has, to know in advance what it costs."""
    if expr == variable:
        return 1
    parts = [count for argument in expr.args if (count := count_slope_nodes(argument, variable))]
    return sum(parts) + (0 if expr.is_Add else len(parts) * count_nodes(expr))


def has_long_numbers(expr: sp.Basic) -> bool:
    """Whether factoring ``expr`` would start with a long search for a prime."""
    return any(max(abs(number.p), number.q) > 10**40 for number in expr.atoms(sp.Rational))


def bound_magnitude(expr: sp.Basic) -> float:
    """A bound on the numbers that multiplying ``expr`` out can bring together."""
    if expr.is_Number:
        return float(abs(expr))
    parts = [bound_magnitude(argument) for argument in expr.args]
    if expr.is_Add or expr.is_Mul:
        return min(sum(parts) if expr.is_Add else math.prod(parts), MAX_NUMBER)
    if expr.is_Pow and expr.exp.is_Number and expr.exp > 0:
        return math.exp(min(parts[1] * math.log(max(parts[0], 1)), 690))
    return max(1.0, *parts[1:]) if isinstance(expr, where) else 1.0


def bound_term_count(expr: sp.Basic) -> int:
    """A bound on the terms of ``expr`` multiplied out, to know in advance what that costs."""
    if expr.is_Add or expr.is_Mul:
        counts = map(bound_term_count, expr.args)
        return sum(counts) if expr.is_Add else math.prod(counts)
    if expr.is_Pow and expr.exp.is_Integer:
        power = abs(int(expr.exp))
        return math.comb(min(bound_term_count(expr.base), 2 * MAX_TERMS) + power - 1, power)
    return 1


@lru_cache(maxsize=4 * MAX_NODES)
def _measure_nesting(expr: sp.Basic) -> int:
    """How deep smooth functions nest. SymPy's work on them can double with each level."""
    smooth = isinstance(expr, sp.Function) and not isinstance(expr, Kinked | AppliedUndef)
    return smooth + max(map(_measure_nesting, expr.args), default=0)


def find_violation(expr: sp.Expr) -> str | None:
    """Why ``expr`` is refused, given that its parts were not."""
    size, depth = _measure_extent(expr)
    if size > MAX_NODES:
        return TOO_LARGE
    if depth > 2 * MAX_DEPTH:
        return TOO_DEEP
    if _measure_nesting(expr) > MAX_COMPOSED:
        return f"smooth functions nest at most {MAX_COMPOSED} deep"
    # SymPy multiplies out the insides of these.
    hyperbolic = isinstance(expr, sp.tanh | sp.sinh | sp.cosh | sp.sech)
    if hyperbolic and any(
        bound_term_count(power) > MAX_HYPERBOLIC_TERMS for power in expr.atoms(sp.Pow)
    ):
        return (
            f"a power inside {expr.func} has at most {MAX_HYPERBOLIC_TERMS} terms, multiplied out"
        )
    for factor in (part for term in sp.Add.make_args(expr) for part in sp.Mul.make_args(term)):
        if factor.is_Pow and factor.exp.is_Number and abs(factor.exp) > MAX_EXPONENT:
            return TOO_HIGH
        if factor.is_Pow and factor.base in (0, sp.zoo):
            return "a power of 0 needs a number as its exponent"
        if factor.is_Rational and max(abs(factor.p), factor.q).bit_length() > MAX_BITS:
            return OUT_OF_RANGE
        if factor.is_number and not factor.has(sp.Sum):
            try:
                value = factor.evalf(5, strict=True)
            except PrecisionExhausted:
                return f"{quote(factor)} holds a number that cannot be told from zero"
            if not (value.is_real and value.is_finite):
                return f"{factor} is not a finite real number"
            if abs(value) > MAX_NUMBER:
                return OUT_OF_RANGE
    return None


def count_leaves(expr: sp.Basic, limit: int = 10_000) -> int:
    """The number of leaves of ``expr``, counted no further than just past ``limit``."""
    count, pending = 0, [expr]
    while pending and count <= limit:
        node = pending.pop()
        if node.is_Atom or isinstance(node, sp.Indexed):
            count += node != -1
        else:
            pending += node.args
    return count
