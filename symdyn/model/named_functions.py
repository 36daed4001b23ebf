"""A model's own functions, kept by name so that equations can be shown in terms of them."""

from functools import cache

import sympy as sp


class NamedFunction(sp.Function):
    """The derivative of the given ``order`` of the function that the model calls ``title``."""

    title: str
    order: int

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return name_function(self.title, self.order + 1)(*self.args)


@cache
def name_function(title: str, order: int = 0) -> type[NamedFunction]:
    return type(f"named_{title}_{order}", (NamedFunction,), {"title": title, "order": order})
