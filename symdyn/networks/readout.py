"""A sparse Jacobian for the exact flow of a wide network, whose readout alone is stiff."""

from dataclasses import replace

import numpy as np
import scipy  # which loads scipy.sparse on first use

from symdyn.networks.structure import Network
from symdyn.networks.units import Units
from symdyn.solve.formulation import Formulation
from symdyn.solve.ode import Ode

_WIDTHS = range(24, 201)  # below, a dense Jacobian is cheap; above, even this one is too large


def _bound_fastest_rate(units: Units) -> float:
    """A bound on the rate at which the readout relaxes."""
    return 2 * units.scale * units.count * units.mobility * units.sigma.square


def with_readout_jacobian(
    formulation: Formulation, network: Network, ode: Ode, horizon: float
) -> Ode:
    """Keep the rows and columns of the trained scalars, and drop how overlaps move each other.

    A scalar's rate holds only its own unit's overlaps. So all overlaps with the target are varied
    at once, and so are all pairs of units with the same sum of positions, which share no unit.
    That takes 2m evaluations of the rates, not m^2/2.
    """
    places = formulation.positions
    along, pairs = places[network.alignment.name], places[network.gram.name]
    if len(along) not in _WIDTHS:
        return ode
    if _bound_fastest_rate(Units(formulation.instance)) * horizon < 5 * len(along):
        return ode  # explicit steps cost less than the Jacobians would
    units, size = np.arange(len(along)), len(ode.start)
    scalars = [places[scalar.name] for scalar in network.problem.scalars]
    groups = [along, *(pairs[units, (total - units) % len(units)] for total in units)]

    def jacobian(t: float, y: np.ndarray) -> "scipy.sparse.csc_array":
        here, entries = ode.rhs(t, y), [(units[:0], units[:0], np.zeros(0))]

        def slopes(columns: np.ndarray, step: float) -> np.ndarray:
            moved = y.copy()
            moved[columns] += step
            return (ode.rhs(t, moved) - here) / step

        for column in (column for place in scalars for column in place.ravel()):
            values = slopes(column, 1e-6 * max(abs(y[column]), 1))
            entries.append((np.arange(size), np.full(size, column), values))
        for columns in groups:
            values = slopes(columns, -1e-8)
            entries += [(rows, columns, values[rows]) for rows in scalars if rows.ndim]
        rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
        return scipy.sparse.csc_array((values, (rows, columns)), shape=(size, size))

    return replace(ode, jacobian=jacobian, sparse=True)
