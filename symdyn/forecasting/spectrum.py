"""Linear regression on Gaussian inputs with a declared spectrum. Here the theory is exact."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symdyn.core.arguments import check_number, check_whole_number
from symdyn.core.errors import ArgumentError
from symdyn.core.workers import Progress
from symdyn.forecasting import checks, landmarks, volterra
from symdyn.forecasting import verify as real
from symdyn.forecasting.moments import derive_moment_equations
from symdyn.forecasting.report import Forecast, label_by_step

MAX_DIMENSION = 10**7
_WORK_OF_A_NORMAL = 15


@dataclass(frozen=True)
class Spectrum:
    """Inputs x ~ N(0, diag(eigenvalues)) and labels y = teacher·x + noise × a standard normal."""

    eigenvalues: np.ndarray
    teacher: np.ndarray
    noise: float = 0.0
    _law: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        try:
            a, teacher = np.array([self.eigenvalues, self.teacher], dtype=float)
        except (TypeError, ValueError):
            a = teacher = np.zeros(())
        if a.ndim != 1 or not len(a):
            raise ArgumentError("eigenvalues and teacher must be lists of numbers, equally long")
        if not (a.min() >= 0 and 1e-50 <= a.max() <= 1e50 and np.abs(teacher).max() <= 1e50):
            raise ArgumentError("eigenvalues must be 0 or more, not all 0, and all values finite")
        object.__setattr__(self, "eigenvalues", a)
        object.__setattr__(self, "teacher", teacher)
        object.__setattr__(self, "noise", check_number(self.noise, "the noise", 0, 1e50))

    @classmethod
    def power_law(
        cls, dim: int, exponent: float, teacher_exponent: float = 0.0, noise: float = 0.0
    ) -> "Spectrum":
        """The k-th eigenvalue is k^-exponent."""
        eigenvalues = _list_ranks(dim) ** -check_number(exponent, "the exponent", 0, 10)
        law = {"law": "power-law", "exponent": exponent}
        return cls._with_teacher(eigenvalues, teacher_exponent, noise, law)

    @classmethod
    def marchenko_pastur(
        cls, dim: int, ratio: float, teacher_exponent: float = 0.0, noise: float = 0.0
    ) -> "Spectrum":
        """The ``dim`` quantiles of the law with mean 1 and ratio = features / samples."""
        levels = (_list_ranks(dim) - 0.5) / dim
        root = np.sqrt(check_number(ratio, "the ratio", 1e-12, dim))
        # In the angle of a = |1 + √ratio exp(iθ)|² the density has no singular ends.
        edges = np.linspace(0, np.pi, 200_001)

        def eigenvalue(angle: np.ndarray) -> np.ndarray:
            return (1 - root) ** 2 + 4 * root * np.cos(angle / 2) ** 2

        middles = (edges[1:] + edges[:-1]) / 2
        above = np.append(0, np.cumsum(np.sin(middles) ** 2 / eigenvalue(middles)))
        nonzero = min(1, 1 / root**2)
        angles = np.interp(levels, above * nonzero / above[-1], edges)
        eigenvalues = np.where(levels < nonzero, eigenvalue(angles), 0)
        law = {"law": "marchenko-pastur", "ratio": ratio}
        return cls._with_teacher(eigenvalues, teacher_exponent, noise, law)

    @classmethod
    def _with_teacher(
        cls, eigenvalues: np.ndarray, exponent: float, noise: float, law: dict[str, Any]
    ) -> "Spectrum":
        """The teacher's k-th weight squared goes as k^-exponent; its output has variance 1."""
        squares = _list_ranks(len(eigenvalues)) ** -check_number(
            exponent, "the teacher's exponent", -10, 10
        )
        teacher = np.sqrt(squares / (squares @ eigenvalues))
        spectrum = cls(eigenvalues, teacher, noise)
        spectrum._law.update(law, teacher_exponent=exponent)
        return spectrum

    def sample(
        self, rng: np.random.Generator, steps: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Fresh inputs and labels, as a `training.Sampler`."""
        count = min(steps, max(1, 2**18 // len(self.teacher)))
        x = rng.standard_normal((count, len(self.teacher))) * np.sqrt(self.eigenvalues)
        return x, x @ self.teacher + self.noise * rng.standard_normal(count), np.arange(count)

    def loss(self, weights: np.ndarray) -> np.ndarray:
        return (weights - self.teacher) ** 2 @ self.eigenvalues + self.noise**2


def _list_ranks(dim: int) -> np.ndarray:
    return np.arange(1.0, check_whole_number(dim, "the dimension", 1, MAX_DIMENSION) + 1)


def forecast_spectrum(
    spectrum: Spectrum,
    *,
    lr: float,
    steps: ArrayLike | None = None,
    weight_decay: float = 0.0,
    verify: bool = False,
    runs: int = 40,
    seed: int = 0,
    progress: Progress | None = None,
) -> Forecast:
    """The expected squared error under the update of `forecast`, with a fresh sample each step."""
    if not isinstance(spectrum, Spectrum):
        raise ArgumentError("expected a Spectrum, such as Spectrum(eigenvalues, teacher)")
    lr, decay = checks.check_rate_and_decay(lr, weight_decay)
    at = checks.choose_steps(steps)
    runs, seed = checks.check_runs_and_seed(runs, seed)
    a, dim = spectrum.eigenvalues, len(spectrum.eigenvalues)
    label_power = float(spectrum.loss(np.zeros(dim)))
    equations = derive_moment_equations("gaussian")
    system = volterra.build_from_spectrum(equations, a, a * spectrum.teacher, label_power)
    limit = system.critical_rate(decay)
    checks.check_stable(lr, decay, limit)
    losses, grid = system.losses(lr, decay), landmarks.make_step_grid(int(at.max()))
    data, curve = (label_by_step(own, {"loss": losses(own)[:, 0]}) for own in (at, grid))
    outcome = Forecast(data, curve, equations, limit)
    details = spectrum._law | {"dim": dim, "noise": spectrum.noise}
    details |= {"lr": lr, "weight_decay": decay}
    if verify:
        from symdyn.forecasting.training import train_once  # numba is slow to import

        reached = real.list_affordable_steps(at, runs, _WORK_OF_A_NORMAL * dim, dim)

        def run(rng: np.random.Generator) -> np.ndarray:
            return spectrum.loss(train_once(spectrum.sample, dim, reached, lr, decay, rng))[:, None]

        outcome = outcome.with_verification(
            ["loss"], real.average_runs(run, reached, at, runs, seed, progress)
        )
        details |= {"runs": runs, "seed": seed}
    return outcome.with_provenance("spectrum", **details)
