"""A Gaussian average as a function of its fields' means and covariances."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import sympy as sp

T = TypeVar("T")


@dataclass(frozen=True)
class Conditioning:
    """Steps of an average that are 0/0 at a singular covariance if evaluated as written.

    Each of ``entries`` is a mean ``(given, i)`` or a covariance ``(given, i, j)`` of normal
    variables, conditioned on those among the first ``len(widths)`` in the bit mask ``given``.
    """

    means: tuple[sp.Expr, ...]
    covariances: tuple[sp.Expr, ...]
    widths: tuple[sp.Expr, ...]
    entries: Mapping[sp.Symbol, tuple[int, ...]]

    def rename(self, names: Mapping[sp.Symbol, sp.Expr]) -> "Conditioning":
        return Conditioning(
            tuple(mean.xreplace(names) for mean in self.means),
            tuple(covariance.xreplace(names) for covariance in self.covariances),
            self.widths,
            {names[name]: where for name, where in self.entries.items()},
        )


@dataclass(frozen=True)
class Quadrature:
    """An average left to numerical integration, over normal ``variables``.

    ``kinds`` says how the integrand depends on each (see `symdyn.codegen.runtime.quadrature`), and
    it has further kinks where one of ``kinks`` changes sign.
    """

    variables: tuple[sp.Symbol, ...]
    means: tuple[sp.Expr, ...]
    covariances: tuple[sp.Expr, ...]
    kinds: tuple[int, ...]
    integrand: sp.Expr
    kinks: tuple[sp.Expr, ...]
    weight: sp.Expr = sp.S.One


@dataclass(frozen=True, eq=False)
class Average:
    """A named Gaussian average, ``name(*fields, *extras)`` in the equations.

    It is the mean of ``integrand`` over jointly normal ``fields``, and a function of ``moments``
    (their means, unless ``centred``, and covariances) and ``extras``. If it is exact, assign each
    of ``steps`` in turn, and the last is the value; otherwise it is the weighted sum of
    ``quadratures``. With several clusters the call's first argument is the cluster's position.
    Fields in the same one of ``groups`` can be swapped. An exact average diverges unless each of
    ``margins``, which are formulas in the steps, is positive.
    """

    name: str
    integrand: sp.Expr
    fields: tuple[sp.Symbol, ...]
    extras: tuple[sp.Symbol, ...]
    centred: bool
    moments: tuple[sp.Symbol, ...]
    groups: tuple[tuple[int, ...], ...]
    steps: tuple[tuple[sp.Symbol, sp.Expr], ...] = ()
    conditionings: tuple[Conditioning, ...] = ()
    quadratures: tuple[Quadrature, ...] = ()
    margins: tuple[sp.Expr, ...] = ()

    @property
    def exact(self) -> bool:
        return not self.quadratures

    def select_moments(self, values: Sequence[T], kept: Sequence[int]) -> list[T]:
        """From the ``values`` of all moments, those of the ``kept`` fields in their order."""
        positions, first = range(len(self.fields)), 0 if self.centred else len(self.fields)
        pairs = itertools.combinations_with_replacement(positions, 2)
        covariances = dict(zip(pairs, values[first:], strict=False))
        wanted = itertools.combinations_with_replacement(kept, 2)
        means = [] if self.centred else [values[k] for k in kept]
        return means + [covariances[min(pair), max(pair)] for pair in wanted]

    @cached_property
    def formula(self) -> sp.Expr:
        """An exact average as one expression in ``moments`` and ``extras``."""
        return self.write_out(self.steps[-1][0])

    def write_out(self, expr: sp.Expr) -> sp.Expr:
        """A formula in the steps, in ``moments`` and ``extras`` instead."""
        values: dict[sp.Symbol, sp.Expr] = {}
        for name, value in self.steps:
            values[name] = value.xreplace(values)
        return expr.xreplace(values)
