"""Integrating a mean-field system without cancellation, at a cost linear in its width."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import scipy  # which loads scipy.sparse on first use

from symdyn.codegen.generated import load_module
from symdyn.codegen.parameters import pack_parameters
from symdyn.gaussian.hermite.series import MAX_TERMS
from symdyn.networks.hermite_form import derive_carried_system
from symdyn.networks.structure import Network
from symdyn.networks.units import Units
from symdyn.solve.formulation import Formulation
from symdyn.solve.ode import Ode
from symdyn.theory.code.loading import CompiledEquations
from symdyn.theory.code.module import write_module

CARRIED = 4
_LARGEST_DENSE = 250  # unknowns
_CARRIED_IF_SPARSE = 24  # the sparse Jacobian leaves out how higher degrees couple the units


class CarriedFlow:
    """The state, then the residual's lowest Hermite coefficients: see `derive_carried_system`."""

    def __init__(self, formulation: Formulation, network: Network) -> None:
        self.formulation, self.network = formulation, network
        signature = formulation.signature
        self.shapes = [formulation.instance.shape(variable) for variable in signature.variables]
        self.sizes = [int(np.prod(shape)) for shape in self.shapes]
        self.size = sum(self.sizes)
        self.sparse = self.size > _LARGEST_DENSE
        terms = int(formulation.numbers[network.name("terms")])
        self.carried = min(_CARRIED_IF_SPARSE, terms) if self.sparse else CARRIED
        numbers = formulation.numbers | {network.name("L"): float(self.carried)}
        self.p = pack_parameters(signature.parameters, numbers)

        def write_source() -> str:
            return write_module(
                derive_carried_system(network, signature), formulation.list_defaults()
            )

        self.code = CompiledEquations.of(
            load_module(("carried", signature.fingerprint), write_source)
        )
        ends = np.cumsum(self.sizes)
        self.places = [np.arange(end - n, end) for end, n in zip(ends, self.sizes, strict=True)]
        parts = list(zip(self.shapes, self.places, strict=True))
        pairs = [(row, column) for a, row in parts for b, column in parts if a == b]
        self.local = tuple(np.concatenate(side) for side in zip(*pairs, strict=True))

    def rhs(self, t: float, y: np.ndarray) -> np.ndarray:
        return self.code.rhs(t, y, self.p)

    def jacobian(self, t: float, y: np.ndarray) -> "np.ndarray | scipy.sparse.csc_array":
        """Small blocks for the units, bordered by a row and a column for each carried degree."""
        parts, n, low = self.code.routines["jacobian_parts"](t, y, self.p), self.size, self.carried
        count = len(self.local[0])
        force, pull, turn = parts[count:].reshape(3, n, -1)
        if self.sparse:
            units = scipy.sparse.csc_array((parts[:count], self.local), shape=(n, n))
            border = pull[:, :low].T
            rows = [border @ units + turn[:, :low].T, border @ force[:, :low]]
            return scipy.sparse.block_array([[units, force[:, :low]], rows], format="csc")
        whole = np.empty((n + low, n + low))
        whole[:n, :n] = force[:, low:] @ pull[:, low:].T
        whole[self.local] += parts[:count]
        whole[:n, n:] = force[:, :low]
        whole[n:] = pull[:, :low].T @ whole[:n]
        whole[n:, :n] += turn[:, :low].T
        return whole

    def first_equals(self, start: np.ndarray) -> np.ndarray:
        """For each unknown, its counterpart in the first unit that is equal to its own."""
        network, numbers = self.network, self.formulation.numbers
        places = [place for place, shape in zip(self.places, self.shapes, strict=True) if shape]
        marks, first = [start[place] for place in places], np.arange(len(start))
        for use in network.problem.uses:
            if use.name not in numbers and any(isinstance(each, tuple) for each in use.extents):
                return first  # a formula singles out a unit by its number
            axes = (axis for axis, size in enumerate(use.extents) if size == network.width)
            marks += [np.moveaxis(numbers[use.name], k, 0) for k in axes if use.name in numbers]
        _, leaders, kinds = np.unique(
            np.column_stack(marks), axis=0, return_index=True, return_inverse=True
        )
        for place in places:
            first[place] = place[leaders[kinds]]
        return first


def augment_with_residuals(flow: CarriedFlow, ode: Ode, target_square: float) -> Ode:
    """The better behaved system of ``flow``, in the place of ``ode``.

    Equal units are solved for once. They stay equal, but unstably so, and rounding in the solver
    would soon drive them apart.
    """
    start = flow.code.start(flow.p)
    kept, places = np.unique(flow.first_equals(start), return_inverse=True)
    # The residuals are not reported, and are needed only against the size of the target.
    atol = np.where(kept < flow.size, 0, 0.1 * ode.rtol * (np.sqrt(target_square) or 1.0))
    ode = Ode(flow.rhs, start[kept], flow.jacobian, ode.breaks, ode.rtol, atol, flow.sparse)
    if len(kept) < len(start):
        copies = scipy.sparse.csc_array((np.ones(len(start)), (np.arange(len(start)), places)))
        ode = replace(
            ode,
            rhs=lambda t, y: flow.rhs(t, y[places])[kept],
            jacobian=lambda t, y: (flow.jacobian(t, y[places]) @ copies)[kept],
        )
    return replace(ode, places=places[: flow.size])


def list_mean_field_caveats(units: Units, values: Mapping[str, np.ndarray]) -> Iterator[str]:
    """What the user of a mean-field solution, with these ``values``, should be told."""

    if narrow := units.narrowness():
        yield narrow
    overlaps = np.abs(values[units.network.alignment.name])
    if units.sigma.rest and overlaps.max() > 0.99:
        row = int(overlaps.max(axis=1).argmax())
        weights = units.each(units.network.readout, **{n: v[row] for n, v in values.items()})
        moment = np.abs(units.shares * weights) @ overlaps[row] ** MAX_TERMS
        output = moment * np.sqrt(units.sigma.rest)
        if (error := units.scale * output * (output + 2 * np.sqrt(units.phi.rest))) > 1e-7:
            yield (
                f"An overlap is so near 1 that {MAX_TERMS} Hermite terms leave an error of up to "
                f"{error:.1g} in the loss."
            )
