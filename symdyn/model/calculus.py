"""SymPy's `diff` and `count_ops`, with a memo for shared parts, which they would visit again."""

from functools import lru_cache

import sympy as sp


@lru_cache(maxsize=50_000)
def take_derivative(expr: sp.Expr, variable: sp.Expr) -> sp.Expr:
    if expr.is_Atom and variable.is_Symbol:
        return sp.S.One if expr == variable else sp.S.Zero
    has_chain_rule = type(expr)._eval_derivative is sp.Function._eval_derivative
    is_power = expr.is_Pow and expr.exp.is_Number
    if not variable.is_Symbol or not (expr.is_Add or expr.is_Mul or is_power or has_chain_rule):
        return expr.diff(variable)
    terms, parts = [], expr.args
    for k, part in enumerate(parts):
        if (slope := take_derivative(part, variable)) is sp.S.Zero:
            continue
        if expr.is_Add:
            terms.append(slope)
        elif expr.is_Mul:
            terms.append(sp.Mul(*parts[:k], slope, *parts[k + 1 :]))
        elif is_power:
            terms.append(expr * (slope * expr.exp / part))
        else:
            terms.append(expr.fdiff(k + 1) * slope)
    return sp.Add(*terms)


@lru_cache(maxsize=50_000)
def count_operations(expr: sp.Basic) -> int:
    """Additions, products, powers and calls, with each loop passed through once."""
    if expr.is_Atom or isinstance(expr, sp.Indexed):
        return 0
    if isinstance(expr, sp.Sum):
        return 1 + count_operations(expr.function)
    own = len(expr.args) - 1 if expr.is_Add or expr.is_Mul else 1
    is_folded = (expr.is_Mul and expr.args[0] == -1) or (expr.is_Pow and expr.exp == -1)
    return (own - 1 if is_folded else own) + sum(map(count_operations, expr.args))
