"""The formula parser: text to SymPy through a restricted syntax tree. Nothing is evaluated."""

import ast
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np
import sympy as sp

from symdyn.core.errors import ModelError, quote, suggest_name
from symdyn.core.syntax import parse_python
from symdyn.model import functions, limits
from symdyn.model.axes import find_atoms_named
from symdyn.model.evaluate import evaluate
from symdyn.model.named_functions import name_function
from symdyn.model.stable.nodes import peak_index
from symdyn.model.staircase import Staircases
from symdyn.model.step import Gradient

_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "^": "**"})
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d]\w*)"
    r"|(?P<operator>\*\*|[<>]=?|[=!]=|[-+*/(),\[\]])|(?P<other>\S)"
)
_EXTREMES = ("max", "min", "argmax", "argmin")
_LEFT_OUT = 1e200  # stands for a term of those that a condition leaves out
_KEYWORDS = ("for", "in", "if", "else", "and", "or")


@dataclass(frozen=True)
class Use:
    """How a formula reads a parameter: ``extents`` is empty for a number.

    An extent is the range of an index, or a tuple ``(k,)`` for the fixed position ``k``.
    """

    entry: str
    name: str
    extents: tuple[sp.Expr | tuple[int], ...]


@dataclass(frozen=True)
class Scope:
    """The names that a formula may use.

    ``classes`` are the values that may stand as an index, each with its extent as in a `Use`.
    ``trained`` are the names by which `grad` may differentiate. A parameter among the
    ``staircases`` may be read only if the scope ``is_timed``. The ``named`` functions are not
    written out.
    """

    parameters: frozenset[str] = frozenset()
    values: Mapping[str, sp.Expr] = field(default_factory=dict)
    layers: Mapping[str, tuple[sp.Expr, ...]] = field(default_factory=dict)
    functions: Mapping[str, str] = field(default_factory=dict)
    ranges: Mapping[sp.Symbol, sp.Expr] = field(default_factory=dict)
    classes: Mapping[str, sp.Expr | tuple[int]] = field(default_factory=dict)
    trained: frozenset[str] = frozenset()
    arrays: bool = False
    staircases: Staircases | None = None
    is_timed: bool = False
    named: frozenset[str] = frozenset()
    uses: list[Use] = field(default_factory=list)
    counter: Iterator[int] = field(default_factory=itertools.count)
    budget: limits.FormulaBudget = field(default_factory=limits.FormulaBudget)

    def plus(self, values: Mapping[str, sp.Expr]) -> "Scope":
        return replace(self, values={**self.values, **values})

    def with_index(self, name: str, index: sp.Symbol, count: sp.Expr) -> "Scope":
        return replace(self.plus({name: index}), ranges={**self.ranges, index: count})

    @property
    def names(self) -> set[str]:
        return {*self.parameters, *self.values, *self.layers}


def parse_formula(text: str, scope: Scope, entry: str) -> sp.Expr:
    """Read one formula. ``entry`` says where it stands, for messages."""
    return _Parser(text, entry, calls=(), nodes=iter(range(limits.MAX_NODES))).read(scope)


def parse_law(text: str, scope: Scope, entry: str) -> tuple[str, list[Any]]:
    """Read a call such as ``choice([1, -1], [p, 1 - p])``: its name, and its arguments.

    Each is a formula, a list of them, or the name of an array parameter, as a string.
    """
    parser = _Parser(text, entry, calls=(), nodes=iter(range(limits.MAX_NODES)))
    call = parser.parse()
    if not isinstance(call, ast.Call) or call.keywords:
        parser.fail("expected a law, such as normal() or bernoulli(p)")
    name, arguments = parser.token(call.func), list[Any]()
    for node in call.args:
        if isinstance(node, ast.List):
            arguments.append([parser.visit(item, scope, 1) for item in node.elts])
        elif name == "choice" and arguments and isinstance(node, ast.Name):
            arguments.append(parser.token(node))
        else:
            arguments.append(parser.visit(node, scope, 1))
    return name, arguments


def _mark_equality(index: sp.Symbol, value: sp.Expr) -> sp.Expr:
    return functions.where(functions.absolute(index - value), 0, 1)


class _Parser:
    """One rule per kind of node; a node with no rule is an error."""

    def __init__(self, text: str, entry: str, calls: tuple[str, ...], nodes: Iterator[int]):
        self.text, self.entry, self.calls, self.nodes = text, entry, calls, nodes
        self.tokens: list[str] = []

    def fail(self, cause: str) -> NoReturn:
        raise ModelError(f"{self.entry}: {cause} (in {quote(self.text)})")

    def read(self, scope: Scope) -> sp.Expr:
        return self.visit(self.parse(), scope, 0)

    def parse(self) -> ast.expr:
        if len(self.text) > limits.MAX_CHARACTERS:
            self.fail(f"a formula has at most {limits.MAX_CHARACTERS:,} characters")
        try:
            tree = parse_python(self.disguise_names(), mode="eval")
        except (RecursionError, MemoryError):
            self.fail(limits.TOO_DEEP)
        except SyntaxError as error:
            self.fail(limits.TOO_DEEP if "nested" in error.msg else "this is not a formula")
        return tree.body

    def disguise_names(self) -> str:
        """Replace names and numbers by ``_0``, ``_1``, ... so that Python reserves none."""
        pieces, depth = [""], 0
        for match in _TOKEN.finditer(self.text.translate(_TYPOGRAPHY)):
            token = match.group()
            depth += (token in "([") - (token in ")]")
            if depth > limits.MAX_DEPTH:
                self.fail(limits.TOO_DEEP)
            if match.lastgroup == "other":
                self.fail(f"this is not a formula: {token!r} has no meaning in one")
            after_operand = pieces[-1].startswith(("_", ")", "]"))
            if match.lastgroup == "operator" or (token in _KEYWORDS and after_operand):
                pieces.append(token)
            else:
                pieces.append(f"_{len(self.tokens)}")
                self.tokens.append(token)
        return " ".join(pieces[1:])

    def token(self, node: ast.expr) -> str:
        if not isinstance(node, ast.Name):
            self.fail("this is not a formula: a name is expected")
        return self.tokens[int(node.id[1:])]

    def visit(self, node: ast.expr, scope: Scope, depth: int) -> sp.Expr:
        if depth > limits.MAX_DEPTH:
            self.fail(limits.TOO_DEEP)
        if next(self.nodes, None) is None:
            self.fail(limits.TOO_LARGE)
        scope.budget.spend(self.entry, nodes=1)
        rule = getattr(self, f"visit_{type(node).__name__}", None)
        if rule is None:
            self.fail("this is not a formula")
        result = rule(node, scope, depth + 1)
        if cause := limits.find_violation(result):
            self.fail(cause)
        return result

    def visit_Name(self, node: ast.Name, scope: Scope, depth: int) -> sp.Expr:
        name = self.token(node)
        if name[0] in "0123456789.":
            digits, _, power = name.lower().partition("e")
            if len(digits) > 300 or len(power) > 5 or abs(int(power or 0)) > 400:
                self.fail(limits.OUT_OF_RANGE)
            return sp.Rational(Fraction(name))
        if name in scope.values:
            return scope.values[name]
        if name in scope.layers:
            self.fail(f"{name} has a width, so it needs an index, as in {name}[i]")
        if scope.staircases and name in scope.staircases.values:
            if not scope.is_timed:
                self.fail(f"this is fixed from the start, so {name} cannot change in time")
            scope.uses.extend(Use(self.entry, *x) for x in scope.staircases.list_extents(name))
            return scope.staircases.write_formula(name)
        if name in scope.parameters:
            if not scope.arrays:
                scope.uses.append(Use(self.entry, name, ()))
            return sp.Symbol(name)
        if name in ("pi", "π"):
            return sp.pi
        if name.lower() in ("nan", "inf", "infinity"):
            self.fail(f"{name} is not a finite number")
        self.fail(f"unknown name {quote(name)}{suggest_name(name, scope.names)}")

    def visit_UnaryOp(self, node: ast.UnaryOp, scope: Scope, depth: int) -> sp.Expr:
        operand = self.visit(node.operand, scope, depth)
        return -operand if isinstance(node.op, ast.USub) else operand

    def visit_BinOp(self, node: ast.BinOp, scope: Scope, depth: int) -> sp.Expr:
        if isinstance(node.op, ast.Pow):
            return self.power(*(self.visit(side, scope, depth) for side in (node.left, node.right)))
        additive = isinstance(node.op, ast.Add | ast.Sub)
        kinds = (ast.Add, ast.Sub) if additive else (ast.Mult, ast.Div)
        operands = []
        rest: ast.expr = node
        while isinstance(rest, ast.BinOp) and isinstance(rest.op, kinds):  # a chain is not nesting
            operand = self.visit(rest.right, scope, depth)
            if isinstance(rest.op, ast.Div) and operand == 0:
                self.fail("division by zero")
            inverted = isinstance(rest.op, kinds[1])
            operands.append((-operand if additive else 1 / operand) if inverted else operand)
            rest = rest.left
        operands.append(self.visit(rest, scope, depth))
        return (sp.Add if additive else sp.Mul)(*operands)

    def exponential(self, argument: sp.Expr) -> sp.Expr:
        """SymPy turns exp(c*log(b)) into b**c, so that has the limits of a power."""
        powers, rest = [], []
        for term in sp.Add.make_args(argument):
            exponent, factor = term.as_coeff_Mul()
            if isinstance(factor, sp.log):
                powers.append(self.power(factor.args[0], exponent))
            elif term.has(sp.log) and limits.bound_magnitude(term) > limits.MAX_MAGNITUDE:
                self.fail(limits.TOO_STEEP)
            else:
                rest.append(term)
        return sp.Mul(*powers, sp.exp(sp.Add(*rest)))

    def power(self, base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
        shift = exponent if exponent.is_number else exponent.as_coeff_Add()[0]
        if abs(shift) > limits.MAX_EXPONENT:
            self.fail(limits.TOO_HIGH)
        if limits.bound_magnitude(exponent) > limits.MAX_MAGNITUDE:
            self.fail(limits.TOO_STEEP)
        # A high root of a whole number makes SymPy factorise a huge power of it.
        number, rest = base.as_independent(*base.free_symbols, as_Add=False)
        roots = (factor.as_base_exp()[1] * exponent for factor in sp.Mul.make_args(number))
        if (
            number.is_number
            and abs(number) not in (0, 1)
            and any(root.is_Rational and 12 % root.q for root in roots)
        ):
            return abs(number).evalf(17) ** exponent * self.power(sp.sign(number) * rest, exponent)
        if exponent.is_Rational and exponent.q > 100:
            exponent = sp.Float(exponent, 17)
        return base**exponent

    def visit_IfExp(self, node: ast.IfExp, scope: Scope, depth: int) -> sp.Expr:
        result, otherwise = (self.visit(part, scope, depth) for part in (node.body, node.orelse))
        return self.choose(node.test, result, otherwise, scope, depth)

    def choose(
        self, test: ast.expr, result: sp.Expr, otherwise: sp.Expr, scope: Scope, depth: int
    ) -> sp.Expr:
        """``result`` where ``test`` holds, and ``otherwise`` elsewhere."""
        if isinstance(test, ast.BoolOp):
            for part in reversed(test.values):
                chosen = self.choose(part, result, otherwise, scope, depth + 1)
                if isinstance(test.op, ast.And):
                    result = chosen
                else:
                    otherwise = chosen
            return chosen
        if not isinstance(test, ast.Compare) or any(isinstance(op, ast.In) for op in test.ops):
            self.fail("a condition is a comparison, as in `a if t < 10 else b`")
        sides = [self.visit(side, scope, depth) for side in (test.left, *test.comparators)]
        for operator, (left, right) in zip(test.ops, itertools.pairwise(sides), strict=True):
            excess = right - left if isinstance(operator, ast.Lt | ast.GtE) else left - right
            if isinstance(operator, ast.Eq | ast.NotEq):
                excess = functions.absolute(excess)
            if isinstance(operator, ast.Gt | ast.Lt | ast.NotEq):
                result = functions.where(excess, result, otherwise)
            else:
                result = functions.where(excess, otherwise, result)
            if cause := limits.find_violation(result):
                self.fail(cause)
        return result

    def visit_Subscript(self, node: ast.Subscript, scope: Scope, depth: int) -> sp.Expr:
        parts: list[ast.expr] = []
        base: ast.expr = node
        while isinstance(base, ast.Subscript):
            parts[:0] = base.slice.elts if isinstance(base.slice, ast.Tuple) else [base.slice]
            base = base.value
        name = self.token(base)
        indices = [self.visit(part, scope, depth) for part in parts]
        chosen: dict[sp.Symbol, tuple[sp.Expr, sp.Expr | tuple[int]]] = {}
        for position, part in enumerate(parts):
            word = self.token(part) if isinstance(part, ast.Name) else ""
            if word in scope.classes and indices[position] not in scope.ranges:
                index = sp.Symbol(f"i{next(scope.counter)}", integer=True)
                chosen[index], indices[position] = (indices[position], scope.classes[word]), index
        ranges = {**scope.ranges, **{index: extent for index, (_, extent) in chosen.items()}}
        most = max(2, len(scope.layers.get(name, ())))
        if not 1 <= len(indices) <= most or not all(
            index in ranges or (index.is_Integer and index >= 0) for index in indices
        ):
            self.fail(
                f"{name}[...] takes 1 to {most} indices, each a sum's index or 0, 1, 2, ..., or "
                "a label or a choice that is always such a number"
            )
        extents = tuple(ranges.get(index) or (int(index),) for index in indices)
        if name in scope.layers:
            sizes = scope.layers[name]
            if len(sizes) != len(indices):
                self.fail(f"{name} takes {len(sizes)} index(es), not {len(indices)}")
            for size, extent in zip(sizes, extents, strict=True):
                if not isinstance(extent, tuple) and extent != size:
                    self.fail(
                        f"an index of {name} must run over range({size}), not range({extent})"
                    )
        elif name in scope.values:
            self.fail(f"{name} has no width, so it takes no index")
        elif name not in scope.parameters:
            self.fail(f"unknown name {quote(name)}{suggest_name(name, scope.names)}")
        if not scope.arrays:
            scope.uses.append(Use(self.entry, name, extents))
        entry = sp.IndexedBase(name)[tuple(indices)]
        for index, (value, extent) in chosen.items():
            last = extent[0] if isinstance(extent, tuple) else extent - 1
            entry = sp.Sum(_mark_equality(index, value) * entry, (index, 0, last))
        return entry

    def visit_List(self, node: ast.List, scope: Scope, depth: int) -> sp.Expr:
        if not scope.arrays or not node.elts:
            self.fail("an array can only be a value, and must not be empty")
        return functions.array(*(self.visit(item, scope, depth) for item in node.elts))

    def visit_ListComp(
        self, node: ast.ListComp | ast.GeneratorExp, scope: Scope, depth: int
    ) -> sp.Expr:
        if not scope.arrays:
            self.fail("`for` can only stand inside sum, max, min, argmax or argmin here")
        if any(loop.ifs for loop in node.generators):
            self.fail("an array keeps all its entries; write [a if ... else 0 for i in range(n)]")
        body, loops = self.comprehension(node, scope, depth)
        if len(loops) > 1:
            self.fail("write a matrix as [[... for j in range(M)] for i in range(K)]")
        return functions.each(body, *loops[0])

    visit_GeneratorExp = visit_ListComp

    def comprehension(
        self, node: ast.ListComp | ast.GeneratorExp, scope: Scope, depth: int, rest: float = 0
    ) -> tuple[sp.Expr, list[tuple[sp.Symbol, sp.Expr]]]:
        """The term and the loops. Where a condition fails, the term is ``rest``."""
        loops = []
        for loop in node.generators:
            source = loop.iter
            if not (
                isinstance(source, ast.Call)
                and self.token(source.func) == "range"
                and len(source.args) == 1
            ):
                self.fail("a loop reads `for i in range(n)`")
            count = self.visit(source.args[0], replace(scope, is_timed=False), depth)
            if not {str(symbol) for symbol in count.free_symbols} <= scope.parameters:
                self.fail("the length of a range can depend on parameters only")
            if count.is_number and not (count.is_Integer and 1 <= count <= limits.MAX_WIDTH):
                self.fail(f"the length of a range is a whole number from 1 to {limits.MAX_WIDTH}")
            index = sp.Symbol(f"i{next(scope.counter)}", integer=True)
            scope = scope.with_index(self.token(loop.target), index, count)
            if len(scope.ranges) > limits.MAX_LOOPS:
                self.fail(f"loops nest at most {limits.MAX_LOOPS} deep")
            loops.append((index, count))
        body = self.visit(node.elt, scope, depth)
        for test in reversed([test for loop in node.generators for test in loop.ifs]):
            body = self.choose(test, body, sp.sympify(rest), scope, depth)
        return body, loops

    def visit_Call(self, node: ast.Call, scope: Scope, depth: int) -> sp.Expr:
        name = self.token(node.func)
        if node.keywords:
            self.fail("this is not a formula")
        if name == "sum" and name not in scope.functions:
            if len(node.args) != 1 or not isinstance(node.args[0], ast.GeneratorExp | ast.ListComp):
                self.fail("a sum reads sum(... for i in range(n))")
            body, loops = self.comprehension(node.args[0], scope, depth)
            total = sp.Sum(body, *((index, 0, count - 1) for index, count in reversed(loops)))
            return self.work_out(total, scope) if total.is_number else total
        if name not in scope.functions:
            loop = node.args[0] if len(node.args) == 1 else None
            if name in _EXTREMES and isinstance(loop, ast.GeneratorExp | ast.ListComp):
                return self.find_extreme(name, loop, scope, depth)
            if name == "grad" and "grad" not in scope.names:
                return self.take_gradient([self.visit(x, scope, depth) for x in node.args], scope)
            if name in _EXTREMES[2:]:
                self.fail(f"it reads {name}(... for i in range(n))")
        known = {*scope.functions, *functions.CALLABLE, "He"}
        if name not in known | (set(functions.ARRAY_BUILDERS) if scope.arrays else set()):
            hint = f"; write {name}*(...) for a product" if name in scope.names else ""
            self.fail(f"unknown function {quote(name)}{hint or suggest_name(name, known)}")
        arguments = [self.visit(argument, scope, depth) for argument in node.args]
        return self.apply(name, arguments, scope)

    def find_extreme(
        self, name: str, node: ast.GeneratorExp | ast.ListComp, scope: Scope, depth: int
    ) -> sp.Expr:
        """The largest or least term is picked out by its index, and so has a derivative."""
        sign = 1 if name.endswith("max") else -1
        term, loops = self.comprehension(node, scope, depth, -sign * _LEFT_OUT)
        if len(loops) > 1:
            self.fail(f"{name} takes one loop")
        (index, count), own = loops[0], sp.Symbol(f"i{next(scope.counter)}", integer=True)
        place = peak_index(sp.Sum(sign * term.xreplace({index: own}), (own, 0, count - 1)))
        if name.startswith("arg"):
            return place
        return sp.Sum(
            functions.where(functions.absolute(index - place), 0, term), (index, 0, count - 1)
        )

    def take_gradient(self, arguments: list[sp.Expr], scope: Scope) -> sp.Expr:
        if not scope.trained:
            self.fail("grad can only stand in [training.update], and needs a student.loss")
        if len(arguments) != 1 or find_atoms_named(arguments[0], scope.trained) != {arguments[0]}:
            self.fail("grad takes one trained vector or scalar, as in grad(w) or grad(w[i])")
        return Gradient(arguments[0])

    def work_out(self, total: sp.Sum, scope: Scope) -> sp.Expr:
        """A sum of numbers, which SymPy would add up again, slowly, whenever its sign matters."""
        value = evaluate(total, {}, self.entry, scope.budget)
        if not np.isfinite(value).all():
            self.fail("a sum is not a finite real number")
        return total if np.ndim(value) else sp.Rational(repr(float(value)))

    def apply(self, name: str, arguments: list[sp.Expr], scope: Scope) -> sp.Expr:
        def expect(least: int, most: int) -> None:
            if not least <= len(arguments) <= most:
                wanted = least if least == most else f"{least} or {most}"
                self.fail(f"{name} takes {wanted} argument(s), not {len(arguments)}")

        if name in scope.functions:
            expect(1, 1)
            if name in scope.named and not self.calls:
                return name_function(name)(*arguments)
            if name in self.calls or len(self.calls) >= limits.MAX_CALLS:
                self.fail(f"functions cannot call themselves or nest past {limits.MAX_CALLS}")
            body = _Parser(
                scope.functions[name], f"functions.{name}", (*self.calls, name), self.nodes
            )
            return body.read(replace(scope, values={"z": arguments[0]}, layers={}))
        if name == "He":
            expect(2, 2)
            if not (arguments[0].is_Integer and 0 <= arguments[0] <= limits.MAX_EXPONENT):
                self.fail(f"the degree of He is a whole number from 0 to {limits.MAX_EXPONENT}")
            return functions.hermite(int(arguments[0]), arguments[1])
        if name in functions.CALLABLE:
            count, function = functions.CALLABLE[name]
            if name in _EXTREMES and len(arguments) > count:
                arguments = [arguments[0], self.apply(name, arguments[1:], scope)]
                if cause := limits.find_violation(arguments[1]):
                    self.fail(cause)
            expect(count, count)
            if function is sp.sqrt:
                return self.power(arguments[0], sp.S.Half)
            if function is sp.exp:
                return self.exponential(arguments[0])
            return function(*arguments)
        expect(*functions.ARRAY_BUILDERS[name])
        return sp.Function(name)(*arguments)
