"""The d coordinates of a structured input: which block each is in, and vectors laid over them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy as sp

from symdyn.core.errors import ArgumentError, ModelError
from symdyn.model.evaluate import evaluate
from symdyn.model.inputs import BLOCK
from symdyn.model.instance import evaluate_block_grams
from symdyn.model.values import Numbers
from symdyn.simulator.engines import realise_overlaps
from symdyn.simulator.setup import Purpose, Setup

_MOST_SEGMENTS = 256  # blocks that are each given their overlaps exactly
_MOST_ENTRIES = 10**8  # of the overlaps of all modes
_FAITHFUL = 0.02  # the error of a covariance, over the two deviations, that goes unmentioned
_EVEN = 20  # coordinates for each mode, from which on one more or less makes no difference


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A block has ``dims`` coordinates, and its ``modes`` is its number or else its eigenvalue.

    A spectrum has its real eigenvalues here, and so tests the Gauss rule of the theory.
    """

    setup: Setup
    dims: np.ndarray
    modes: np.ndarray
    numbers: Numbers

    @classmethod
    def of(cls, setup: Setup) -> "Coordinates":
        inputs, numbers, dim = setup.problem.inputs, setup.instance.numbers, setup.dim
        if not (spectrum := inputs.spectrum):
            edges = np.cumsum(setup.instance.evaluate_by_block(inputs.share))
            dims = np.diff(np.rint(edges / edges[-1] * dim).astype(np.int64), prepend=0)
            return cls(setup, dims, np.arange(len(dims), dtype=float), numbers)
        if dim < (modes := spectrum.count_modes(numbers) or 1):
            raise ArgumentError(
                f"dim is {dim:,}, but each of the {modes:,} modes of the spectrum needs a "
                "coordinate; raise dim, or declare fewer modes"
            )
        values, dims = np.unique(-spectrum.list_eigenvalues(numbers, dim), return_counts=True)
        tables = {spectrum.name: -values, spectrum.share_name: dims / dim}
        return cls(setup, dims, -values, numbers | tables)

    def evaluate(self, formula: sp.Expr, t: float) -> np.ndarray:
        """A formula in `BLOCK`, for each block."""
        known = {**self.numbers, "t": t, BLOCK: np.arange(len(self.dims))}
        return np.broadcast_to(evaluate(formula, known, "blocks"), self.dims.shape)

    @cached_property
    def grams(self) -> np.ndarray:
        """Each block's part of the first overlaps."""
        if len(self.dims) * self.setup.unit_count**2 > _MOST_ENTRIES:
            raise ArgumentError("the modes' overlaps take too much memory; lower dim or the widths")
        return evaluate_block_grams(self.setup.problem, self.numbers, len(self.dims))

    @cached_property
    def bases(self) -> list[np.ndarray] | None:
        """For each block, rows with its overlaps. None if the modes are too fine to hold them."""
        spectrum = self.setup.problem.inputs.spectrum
        if len(self.dims) > _MOST_SEGMENTS:
            return None
        bases = list(map(realise_overlaps, self.grams))
        for position, (basis, dim) in enumerate(zip(bases, self.dims, strict=True)):
            if basis.shape[1] > dim and spectrum:
                return None
            if basis.shape[1] > dim:
                blocks = self.setup.problem.inputs.blocks
                place = f" in the block {blocks.names[position]}, which has {dim}" if blocks else ""
                raise ArgumentError(
                    f"dim is {self.setup.dim}, but vectors with the declared overlaps need at "
                    f"least {basis.shape[1]} dimensions{place}"
                )
        return bases

    @cached_property
    def vectors(self) -> np.ndarray:
        """A row for each unit. No coordinate dominates it, as coordinate-wise rules need."""
        source = self.setup.generator(Purpose.FRAME)
        if self.bases is None:
            return self._spread_over_neighbours(source)
        frames = (
            np.linalg.qr(source.normal(size=(d, x.shape[1])))[0]
            for x, d in zip(self.bases, self.dims, strict=True)
        )
        return np.hstack([basis @ frame.T for basis, frame in zip(self.bases, frames, strict=True)])

    def _spread_over_neighbours(self, source: np.random.Generator) -> np.ndarray:
        """One coordinate holds overlaps of rank 1 only, so neighbouring modes share theirs."""
        whole, dim = self.grams.sum(axis=0), self.setup.dim
        lengths = np.sqrt(np.where(np.diag(whole) > 0, np.diag(whole), 1))
        rank = max(realise_overlaps(whole).shape[1], 1)
        if dim < rank:
            raise ArgumentError(
                f"dim is {dim}, but vectors with the declared overlaps need at least {rank} "
                "dimensions"
            )
        each = np.repeat(self.grams / self.dims[:, None, None], self.dims, axis=0)
        groups = np.add.reduceat(each, np.arange(dim // rank) * rank) / np.outer(lengths, lengths)
        squares, axes = np.linalg.eigh(groups)
        if not (squares[:, 0] >= -1e-9 * squares[:, -1]).all():
            raise ModelError("overlaps: at some eigenvalues of the spectrum no vectors have them")
        bases = lengths[:, None] * axes[..., -rank:] * np.sqrt(squares[:, None, -rank:].clip(0))
        turns = np.linalg.qr(source.normal(size=(len(groups) - 1, rank, rank)))[0]
        last = np.linalg.qr(source.normal(size=(rank + dim % rank, rank)))[0]
        return np.hstack([*(bases[:-1] @ turns), bases[-1] @ last.T])

    def list_caveats(self) -> list[str]:
        """Where these coordinates cannot be the declared spectrum."""
        inputs, dim = self.setup.problem.inputs, self.setup.dim
        if not (
            modes := inputs.spectrum and inputs.spectrum.count_modes(self.setup.instance.numbers)
        ):
            return []
        advice = f"a multiple of {modes * self.setup.unit_count:,} would be exact"
        if dim % modes and dim < _EVEN * modes:
            return [f"at dim = {dim:,} the {modes:,} modes get unequal shares; {advice}"]
        for variance in inputs.variances if self.bases is None else ():
            weights = self.evaluate(variance, 0.0)
            declared = np.tensordot(weights, self.grams, 1)
            realised = self.vectors * np.repeat(weights, self.dims) @ self.vectors.T
            deviations = np.sqrt(np.diag(declared))
            if (np.abs(realised - declared) > _FAITHFUL * np.outer(deviations, deviations)).any():
                return [
                    f"at dim = {dim:,} the top modes have too few coordinates to hold the declared "
                    f"overlaps, so the runs start from other covariances of the fields; {advice}"
                ]
        return []
