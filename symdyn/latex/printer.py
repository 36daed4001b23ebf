"""Formulas as LaTeX, arranged as a paper would, and with brackets that a line may break inside."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Context
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.latex import LatexPrinter as SympyPrinter

from symdyn.latex.ordering import Ordering, count_from_one
from symdyn.model.axes import find_atoms_named, indices_of, make_entry, move_to_indices, name_of
from symdyn.model.declaration import TIME
from symdyn.model.functions import Phi, absolute, expm1, log1p, step, where
from symdyn.model.named_functions import NamedFunction
from symdyn.model.stable.rewriting import remove_patches
from symdyn.notation.names import Glyph, Notation
from symdyn.notation.width import measure_width

LINE = 400.0
"""The usual room for a line, in points. Widths are overestimated, so most lines take under 350."""

_OPERATORS = {
    **{name: rf"\{name}" for name in ("cos", "cosh", "exp", "log", "sin", "sinh", "tan", "tanh")},
    "asin": r"\arcsin",
    "acos": r"\arccos",
    "atan": r"\arctan",
    "Max": r"\max",
    "Min": r"\min",
    **{
        name: rf"\operatorname{{{name}}}"
        for name in ("erf", "erfc", "sech", "sign", "sigmoid", "softplus")
    },
    **{f"a{name}": rf"\operatorname{{ar{name}}}" for name in ("cosh", "sinh", "tanh")},
    "relu": r"\operatorname{ReLU}",
}
_ORTHANTS = {"orthant2": 2, "orthant3": 3, "orthant4": 4, "centred_orthant4": 4}

mean = sp.Function("<>")
"""``mean(x)`` prints as x in angle brackets."""


class InOrder(sp.Function):
    """A product whose factors are printed in the order given."""


def put_in_brackets(latex: str, left: str = "(", right: str = ")") -> str:
    """Brackets of a fixed size that suits their contents; those of ``\\left`` cannot be broken."""
    size = "Big" if r"\frac" in latex else "big" if re.search(r"[(\[]|\\sqrt", latex) else ""
    if re.search(r"\\sum|\\begin|\\int|\\Bigl|\\biggl", latex) or (
        size == "Big" and r"\sqrt" in latex
    ):
        size = "bigg"
    space = " " * left[-1].isalpha()
    return (
        rf"\{size}l{left}{space}{latex}\{size}r{right}" if size else f"{left}{space}{latex}{right}"
    )


def round_number(value: float, digits: int) -> sp.Float:
    return sp.Float(float(f"{value:.{digits}g}"))


def format_number(value: sp.Expr) -> str:
    """A non-negative rational or float as a decimal, to at most 17 digits."""
    exact = (
        sp.Rational(repr(float(value)))
        if value.is_Float and 1e-300 < value < 1e300
        else sp.Rational(value)
    )
    decimal = Context(prec=17).divide(exact.p, exact.q).normalize()
    if -5 < decimal.adjusted() < 12:
        return f"{decimal:f}"
    digits, power = f"{decimal:e}".split("e")
    factor = "" if digits == "1" else rf"{digits}{{\times}}"
    return f"{factor}10^{{{int(power)}}}"


class LatexPrinter(SympyPrinter):
    """``printer(expr)`` is LaTeX for math mode. One printer never prints two names alike.

    ``display`` maps names to others in the same spelling. Factors are printed in the ``order`` of
    their names, with ``states`` last. With ``from_one``, indices count from 1 instead of 0.
    ``line`` is the room for a line, in points.
    """

    def __init__(
        self,
        display: Mapping[str, str] | None = None,
        order: Iterable[str] = (),
        states: Iterable[str] = (),
        from_one: bool = False,
        line: float = LINE,
    ) -> None:
        super().__init__()
        order, states = list(order), list(states)
        self.notation, self.ordering = Notation(display), Ordering(order, states)
        self.from_one, self.line = from_one, line
        self.staircases: dict[sp.Expr, sp.Expr] = {}
        """What is printed for each, such as eta(t)."""
        self.spelled_out: dict[str, sp.Expr] = {}
        """What is printed for some names. For an array, it is in the standard indices."""
        self._trials: dict[sp.Expr, str] = {}
        self._parts: dict[sp.Expr, str] | None = None
        for name in (*states, *order):
            self.notation(name)

    def __call__(self, expr: Any) -> str:
        expr = (
            sp.ImmutableMatrix(expr)
            if isinstance(expr, sp.MatrixBase)
            else sp.sympify(expr, strict=True)
        )
        entries = {
            entry: move_to_indices(self.spelled_out[name_of(entry)], *indices_of(entry))
            for entry in find_atoms_named(expr, self.spelled_out)
        }
        expr = remove_patches(expr.xreplace(self.staircases | entries))
        expr = expr.replace(expm1, lambda x: sp.exp(x) - 1)
        expr = expr.replace(log1p, lambda x: sp.log(1 + x))
        return self._print(count_from_one(expr) if self.from_one else expr)

    def with_parts(self, expr: Any) -> list[tuple[str, str]]:
        """``expr`` under the empty name, and then each part of it that was too wide to stay."""
        self._parts = {}
        try:
            rows = [("", self(expr))]
            while len(rows) <= len(self._parts):
                part, name = list(self._parts.items())[len(rows) - 1]
                rows.append((name, self._print(part)))
            return rows
        finally:
            self._parts = None

    def special(self, base: str, *below: str) -> str:
        """A letter with a fixed meaning, primed if a user's name looks the same."""
        return str(self.notation.claim(("special", base, below), Glyph(base, below)))

    def verbatim(self, latex: str) -> sp.Symbol:
        """A symbol that prints as ``latex``, for a piece of a formula that SymPy cannot hold."""
        self.notation.alias(f"~{latex}", Glyph(latex))
        return sp.Symbol(f"~{latex}")

    def bold(self, atom: sp.Expr) -> sp.Expr:
        """The vector whose field is ``atom``."""
        name = f"~{name_of(atom)}~"
        glyph = self.notation(name_of(atom))
        base = glyph.base.replace(r"\text{", r"\textbf{")
        self.notation.alias(name, replace(glyph, base=rf"\boldsymbol{{{base}}}"))
        return make_entry(name, *indices_of(atom))

    def _trial(self, expr: sp.Expr) -> str:
        """``expr`` with no part named. Remembered, or nested trials would take exponential time."""
        if expr not in self._trials:
            parts, self._parts = self._parts, None
            try:
                self._trials[expr] = self._print(expr)
            finally:
                self._parts = parts
        return self._trials[expr]

    def _fits(self, expr: sp.Expr) -> bool:
        return self._parts is None or _is_small(self._trial(expr), self.line / 2)

    def _name_wide_parts(self, expr: sp.Expr, room: float | None = None) -> str:
        """A line cannot break in a fraction, a root or an exponent, so wide contents get a name."""
        room = room or self.line / 2
        if self._parts is None or _is_small(self._trial(expr), room):
            return self._trial(expr)
        if expr not in self._parts:
            if _is_small(latex := self._print(expr), room):
                return latex
            indices = sorted(
                self._print(s) for s in expr.free_symbols if s.is_Symbol and s.is_integer
            )
            glyph = self.notation.claim_numbered(expr, "X")
            self._parts[expr] = f"{glyph}({','.join(indices)})" if indices else str(glyph)
        return self._parts[expr]

    def _print(self, expr: Any, **options: Any) -> str:
        if isinstance(expr, sp.Function | sp.Max | sp.Min) and not options:
            return self._call(expr)
        return str(super()._print(expr, **options))

    def _print_Symbol(self, expr: sp.Symbol, style: str = "plain") -> str:
        return str(self.notation(expr))

    _print_Dummy = _print_Symbol

    def _print_Indexed(self, expr: sp.Indexed) -> str:
        return str(self._glyph(expr))

    def _glyph(self, atom: sp.Expr) -> Glyph:
        if isinstance(atom, sp.Indexed):
            return self.notation(
                atom.base.label, [self._name_wide_parts(k, 40) for k in atom.indices]
            )
        return self.notation(atom)

    def _print_Rational(self, expr: sp.Expr) -> str:
        return self._print_Mul(expr)

    _print_Float = _print_Rational

    def _print_Exp1(self, expr: sp.Expr) -> str:
        return r"\mathrm{e}"

    def _print_ImaginaryUnit(self, expr: sp.Expr) -> str:
        return r"\mathrm{i}"

    def _print_Add(self, expr: sp.Add, order: Any = None) -> str:
        first, *rest = map(self._print, self.ordering.terms(expr))
        return first + "".join(f" - {x[1:]}" if x[0] == "-" else f" + {x}" for x in rest)

    def _print_Mul(self, expr: sp.Expr) -> str:
        coefficient, rest = _cancel_signs(*expr.as_coeff_Mul())
        sign, coefficient = "-" if coefficient.is_negative else "", abs(coefficient)
        above: list[sp.Expr] = []
        below: list[sp.Expr] = []
        roots: tuple[list[sp.Expr], list[sp.Expr]] = [], []
        for factor in sp.Mul.make_args(rest) if rest != 1 else ():
            base, exponent = factor.args if factor.is_Pow else (factor, sp.S.One)
            if exponent == sp.S.Half and base.is_Integer and sp.denom(coefficient) % base == 0:
                coefficient, exponent = coefficient * base, -exponent
            if abs(exponent) == sp.S.Half and not base.is_negative:
                roots[bool(exponent < 0)].append(base)
            elif exponent.is_Rational and exponent < 0:
                below.append(base if exponent == -1 else sp.Pow(base, -exponent, evaluate=False))
            else:
                above.append(factor)
        if any(roots):
            radicand = [*roots[0], *(1 / x for x in roots[1])] if roots[0] else roots[1]
            (above if roots[0] else below).append(
                sp.Pow(_make_product(radicand), sp.S.Half, evaluate=False)
            )
        if not coefficient.is_finite:
            above.append(coefficient)
        elif coefficient.is_Rational and _reads_as_fraction(coefficient):
            above += [sp.Integer(coefficient.p)] if coefficient.p != 1 else []
            below += [sp.Integer(coefficient.q)] if coefficient.q != 1 else []
        else:
            above.append(coefficient)
        return sign + self._fraction(self.ordering.factors(above), self.ordering.factors(below))

    def _fraction(self, above: list[sp.Expr], below: list[sp.Expr]) -> str:
        if not below:
            return self._factors(above)
        tall = [factor for factor in above if factor.has(sp.Function, sp.Sum)]
        if all(factor.is_number for factor in below) and (tall or len(above) > 3):
            tall = [factor for factor in above if not factor.is_Number]
        top = [factor for factor in above if factor not in tall]
        if not self._fits(_make_product(top)) or any(r"\frac" in self._trial(f) for f in top):
            top = [factor for factor in top if not factor.has(sp.Add)]
            top = top if self._fits(_make_product(top)) else []
        after = [factor for factor in above if factor not in top]
        numerator, denominator = (self._name_wide_parts(_make_product(x)) for x in (top, below))
        fraction = rf"\frac{{{numerator}}}{{{denominator}}}"
        return f"{fraction} {self._factors(after)}" if after else fraction

    def _factors(self, factors: Sequence[sp.Expr]) -> str:
        text = ""
        for position, factor in enumerate(factors, 1):
            latex = (
                format_number(factor)
                if factor.is_Rational or factor.is_Float
                else self._print(factor)
            )
            open_ended = isinstance(factor, sp.Sum | sp.Integral) and position < len(factors)
            if factor.is_Add or open_ended or latex.startswith("-"):
                latex = put_in_brackets(latex, *("[]" if re.search(r"[(\[]", latex) else "()"))
            spaced = re.match(r"\\(mathrm|text)\{\w\w|[EI][_(]", latex) or _ends_in_word(text)
            gap = r" \cdot " if latex[0].isdigit() else r"\, " if spaced else " "
            text += (gap if text else "") + latex
        return text or "1"

    def _print_Pow(self, expr: sp.Pow) -> str:
        base, exponent = expr.args
        if exponent.is_Rational and exponent < 0:
            return self._print_Mul(expr)
        if exponent == sp.S.Half:
            return rf"\sqrt{{{self._name_wide_parts(_absorb_sign(base))}}}"
        plain = exponent.is_Rational and max(exponent.p, exponent.q) < 1000
        power = str(exponent) if plain else self._name_wide_parts(exponent, 90)
        if isinstance(base, sp.Symbol | sp.Indexed) and not (glyph := self._glyph(base)).above:
            return str(replace(glyph, above=(power,)))
        latex = self._print(base)
        if getattr(base, "is_subscripted", False):
            return f"{latex}^{{{power}}}"
        bare = latex.isdigit() or base == sp.pi or (base.is_Function and latex.endswith(")"))
        return f"{latex if bare else put_in_brackets(latex)}^{{{power}}}"

    def _print_Sum(self, expr: sp.Sum) -> str:
        head = "".join(
            rf"\sum_{{{self._print(k)}={self._name_wide_parts(low, 40)}}}"
            rf"^{{{self._name_wide_parts(high, 60)}}} "
            for k, low, high in sorted(expr.limits, key=lambda limit: str(limit[0]))
        )
        body = self._print(expr.function)
        return head + (
            put_in_brackets(body, "[", "]") if expr.function.is_Add or body[0] == "-" else body
        )

    def _print_Derivative(self, expr: sp.Derivative) -> str:
        if isinstance(expr.expr, step) and expr.variables == expr.expr.args:
            return self.special(r"\delta") + put_in_brackets(self._print(expr.variables[0]))
        if len(set(expr.variables)) > 1:
            return str(super()._print_Derivative(expr))
        power = f"^{{{len(expr.variables)}}}" if len(expr.variables) > 1 else ""
        inner, below = (
            self._print(expr.expr),
            rf"\mathrm{{d}}{{{self._print(expr.variables[0])}}}{power}",
        )
        if isinstance(expr.expr, sp.Symbol | sp.Indexed | AppliedUndef):
            return rf"\frac{{\mathrm{{d}}{power}{inner}}}{{{below}}}"
        return rf"\frac{{\mathrm{{d}}{power}}}{{{below}}}{put_in_brackets(inner, '[', ']')}"

    def _list(self, exprs: Iterable[sp.Expr]) -> str:
        return ", ".join(map(self._print, exprs))

    def _call(self, expr: sp.Expr) -> str:
        name, args = type(expr).__name__, expr.args
        if expr.func == mean:
            return put_in_brackets(self._list(args), r"\langle", r"\rangle")
        if isinstance(expr, InOrder):
            return self._factors(args)
        if isinstance(expr, NamedFunction):
            glyph = self.notation(expr.title)
            stem = f"{{{glyph}}}" if glyph.above and expr.order else str(glyph)
            return stem + expr.order * "'" + put_in_brackets(self._list(args))
        if isinstance(expr, AppliedUndef):
            return f"{self.notation(name)}{put_in_brackets(self._list(args))}"
        if name == "exp":
            inline = self._trial(args[0])
            if measure_width(inline) <= 90 and not re.search(
                r"\\frac|\\sum|\\[bB]ig|\\begin|\{e\}", inline
            ):
                return rf"\mathrm{{e}}^{{{inline}}}"
        if name in _OPERATORS:
            return _OPERATORS[name] + put_in_brackets(self._list(args))
        if name in _ORTHANTS:
            count = 0 if name.startswith("centred") else _ORTHANTS[name]
            inside = f"{self._list(args[:count]) or '0'}; {self._list(args[count:])}"
            return self.special(r"\Phi", str(_ORTHANTS[name])) + put_in_brackets(inside)
        if name == "E":  # the divided difference of closed forms
            time = "" if str(args[0]) == "t" else f"{self._print(args[0])}; "
            return self.special("E") + put_in_brackets(
                time + self._list(self.ordering.rates(args[1:]))
            )
        if isinstance(expr, Phi):
            return self.special(r"\Phi") + put_in_brackets(self._list(args))
        if isinstance(expr, step):
            return self.special(r"\Theta") + put_in_brackets(self._list(args))
        if name in ("absolute", "Abs"):
            return put_in_brackets(self._list(args), "|", "|")
        if isinstance(expr, sp.KroneckerDelta):
            return str(
                Glyph(r"\delta").with_indices([self._name_wide_parts(index, 40) for index in args])
            )
        if isinstance(expr, where):
            return self._where(*args)
        if isinstance(expr, sp.Piecewise):
            return self._cases((value, condition) for value, condition in args)
        return str(super()._print(expr))

    def _where(self, condition: sp.Expr, above: sp.Expr, below: sp.Expr) -> str:
        for operator, difference in ((r"\max", above - below), (r"\min", below - above)):
            if condition == difference:
                return operator + put_in_brackets(self._list((above, below)))
        if isinstance(condition, absolute) and (above, below) in ((0, 1), (1, 0)):
            terms = sp.Add.make_args(condition.kink)
            left = sp.Add(*(term for term in terms if not term.could_extract_minus_sign()))
            sides = [self._name_wide_parts(side, 40) for side in (left, left - condition.kink)]
            delta = str(Glyph(r"\delta").with_indices(sides))
            return delta if below else put_in_brackets(f"1 - {delta}")
        relation = sp.Gt
        if isinstance(condition, absolute):
            relation, condition = sp.Ne, condition.kink
        terms = sp.Add.make_args(condition)
        left = sp.Add(*(term for term in terms if not term.could_extract_minus_sign()))
        test = relation(left, left - condition, evaluate=False)
        if left.is_number or test.rhs.has(TIME):
            test = test.reversed
        return self._cases([(above, test), (below, sp.true)])

    def _cases(self, branches: Iterable[tuple[sp.Expr, sp.Basic]]) -> str:
        def test(condition: sp.Basic) -> str:
            if not condition.is_Relational:
                return r"\text{otherwise}" if condition == sp.true else self._print(condition)
            relation = {">=": r"\ge", "<=": r"\le", "==": "=", "!=": r"\ne"}.get(condition.rel_op)
            left, right = (self._name_wide_parts(side, 50) for side in condition.args)
            return f"{left} {relation or condition.rel_op} {right}"

        rows = (
            f"{{{self._name_wide_parts(value, 90)}}} & {test(condition)}"
            for value, condition in branches
        )
        return r"\begin{cases}" + r" \\ ".join(rows) + r"\end{cases}"


def _is_small(latex: str, room: float) -> bool:
    tall = latex.count(r"\frac") + latex.count(r"\sqrt") > 4 or r"\begin" in latex
    return not tall and measure_width(latex) <= room


def _cancel_signs(coefficient: sp.Expr, rest: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """-a (-1 - b) is a (1 + b)."""
    factors = list(sp.Mul.make_args(rest))
    for k, factor in enumerate(factors if coefficient.is_negative else []):
        if factor.is_Add and all(term.as_coeff_Mul()[0].is_negative for term in factor.args):
            return -coefficient, sp.Mul(*factors[:k], -factor, *factors[k + 1 :])
    return coefficient, rest


def _absorb_sign(product: sp.Expr) -> sp.Expr:
    """-(C - 1 - Q) b reads better as (1 + Q - C) b."""
    factors = [x for factor in sp.Mul.make_args(product) for x in sp.Mul.make_args(factor)]
    sums = [factor for factor in factors if factor.is_Add]
    if not (sums and sp.Mul(*(x for x in factors if x.is_Number)).is_negative):
        return product
    turned = max(sums, key=lambda total: sum(x.could_extract_minus_sign() for x in total.args))
    factors.remove(turned)
    return _make_product([sp.S.NegativeOne, *factors, -turned])


def _make_product(factors: Sequence[sp.Expr]) -> sp.Expr:
    """A product in which a number is not multiplied into a sum."""
    number = sp.Mul(*(factor for factor in factors if factor.is_Number))
    rest = [factor for factor in factors if not factor.is_Number]
    factors = rest if number == 1 else [number, *rest]
    return sp.Mul(*factors, evaluate=False)


def _reads_as_fraction(value: sp.Rational) -> bool:
    """3/8 does, and 617/5000 is better as 0.1234."""
    decimal = value.q > 1 and pow(10, 2000, value.q) == 0
    return bool(
        max(value.p, value.q) < 10**12 and not (decimal and (value.q % 5 == 0 or value.q > 1024))
    )


def _ends_in_word(latex: str) -> bool:
    return bool(re.search(r"\\(mathrm|text)\{\w\w[^{}]*\}$", latex))
