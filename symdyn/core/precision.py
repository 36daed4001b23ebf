"""Arithmetic to many digits that neither sets nor reads mpmath's global precision.

That precision is shared by all threads and by the user's own code. SymPy 1.14 sets it whenever it
evaluates a function such as erf, even to decide a sign, so two threads spoil each other's digits
and can leave it changed for good. It has no option against that. Importing this module makes it
evaluate those functions in the calling thread's own context, which gives the same values.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import mpmath
import sympy as sp

_ARGUMENT_GUARD_BITS = 5  # as in SymPy, so that the last bit is the same
_SPECIAL_FUNCTIONS = (sp.erf, sp.erfc, sp.erfi, sp.gamma, sp.factorial)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.context = mpmath.MPContext()


_thread = _ThreadState()


@contextmanager
def use_precision(bits: int) -> Iterator[mpmath.MPContext]:
    """This thread's own mpmath. Bring numbers from elsewhere into it with ``convert``."""
    with _thread.context.workprec(bits):
        yield _thread.context


def get_context() -> mpmath.MPContext:
    """This thread's own mpmath, at the precision that an enclosing `use_precision` has set."""
    return _thread.context


def _evaluate_function(call: sp.Function, bits: int) -> sp.Expr | None:
    name = type(call).__name__
    is_elementary = str(type(call).__module__).startswith("sympy.functions.elementary")
    if not (isinstance(call, _SPECIAL_FUNCTIONS) or (is_elementary and hasattr(mpmath, name))):
        return _evaluate_as_sympy_does(call, bits)
    try:
        arguments = [argument._to_mpmath(bits + _ARGUMENT_GUARD_BITS) for argument in call.args]
    except ValueError:  # not all are numbers
        return None
    if not all(map(_has_digits, arguments)):
        return None
    with use_precision(bits) as mp:
        return sp.Expr._from_mpmath(getattr(mp, name)(*map(mp.convert, arguments)), bits)


def _has_digits(number: mpmath.mpf | mpmath.mpc) -> bool:
    """SymPy marks a number that is lost to cancellation as having one bit."""
    parts = number._mpc_ if isinstance(number, mpmath.mpc) else [getattr(number, "_mpf_", None)]
    return not all(part and part[1] != 1 and part[3] == 1 for part in parts)


_evaluate_as_sympy_does = sp.Function._eval_evalf
sp.Function._eval_evalf = _evaluate_function
