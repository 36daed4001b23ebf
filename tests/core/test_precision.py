"""mpmath's global precision, which threads and users share, is neither set nor read."""

import mpmath
import pytest
import sympy as sp

from symdyn.core import precision
from symdyn.gaussian.orthants import orthant2

THIRD = sp.Rational(1, 3)


@pytest.fixture
def frozen_at_three_digits(monkeypatch):
    """The user has chosen three digits, and any change of that is an error."""

    def freeze(name):
        usual = getattr(mpmath.MPContext, name)

        def change(context, value):
            assert context is not mpmath.mp, "the global precision is set"
            usual.fset(context, value)

        patch.setattr(mpmath.MPContext, name, property(usual.fget, change), raising=False)

    with mpmath.workdps(3), monkeypatch.context() as patch:
        freeze("prec")
        freeze("dps")
        yield


def test_the_guard_notices_what_sympy_does_alone(frozen_at_three_digits):
    with pytest.raises(AssertionError, match="global precision"):
        precision._evaluate_as_sympy_does(sp.erf(THIRD), 100)


@pytest.mark.parametrize("name", ["erf", "erfc", "tanh", "asin", "acosh", "exp", "log", "gamma"])
def test_sympy_gives_the_values_that_it_gives_alone(name):
    hidden_zero = sp.cos(1) ** 2 + sp.sin(1) ** 2 - 1
    for argument in (THIRD, 5 * sp.pi, 1 + sp.I / 7, hidden_zero, sp.Symbol("x")):
        call = getattr(sp, name)(argument, evaluate=False)
        for bits in (10, 53, 200):
            assert call._eval_evalf(bits) == precision._evaluate_as_sympy_does(call, bits)


def test_an_orthant_probability_has_its_digits(frozen_at_three_digits):
    # P(X > -h, Y > 0) at the correlation -1/sqrt(2) is Phi(h)^2 / 2.
    found = orthant2(THIRD, 0, -1 / sp.sqrt(2)).evalf(40)
    assert abs(found - ((1 + sp.erf(THIRD / sp.sqrt(2))) ** 2 / 8).evalf(50)) < 1e-39


def test_an_undefined_function_has_no_value_even_under_a_known_name():
    call = sp.Function("tanh")(THIRD)
    assert call.evalf() == call
