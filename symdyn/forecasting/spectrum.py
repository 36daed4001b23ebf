"""Linear regression on Gaussian inputs with a declared spectrum. Here the theory is exact."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symdyn.core.arguments import check_number, check_whole_number
from symdyn.core.errors import ArgumentError
from symdyn.core.progress import Progress, shows_work
from symdyn.forecasting import checks, landmarks, volterra
from symdyn.forecasting import verify as real
from symdyn.forecasting.moments import derive_moment_equations
from symdyn.forecasting.report import Forecast, label_by_step

MAX_DIMENSION = 10**7
_WORK_OF_A_NORMAL = 15


@dataclass(frozen=True)
class Spectrum:
    """Gaussian inputs of given eigenvalues, labelled by a linear teacher.

    Parameters
    ----------
    eigenvalues : array
        The variance of each coordinate of an input.
    teacher : array
        The teacher's weight on each.
    noise : float
        The standard deviation of the noise in a label.

    Examples
    --------
    >>> symdyn.Spectrum([1, 0.5], teacher=[1, 1]).eigenvalues
    array([1. , 0.5])
    """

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
        """Make the spectrum whose k-th eigenvalue is a power of k.

        Parameters
        ----------
        dim : int
            The number of eigenvalues.
        exponent : float
            Minus that power.
        teacher_exponent : float
            The teacher's k-th weight squared goes as k to minus this. Its output has variance 1.
        noise : float
            The standard deviation of the noise in a label.

        Returns
        -------
        Spectrum

        Examples
        --------
        >>> symdyn.Spectrum.power_law(2, exponent=2).eigenvalues
        array([1.  , 0.25])
        """
        eigenvalues = _list_ranks(dim) ** -check_number(exponent, "the exponent", 0, 10)
        law = {"law": "power-law", "exponent": exponent}
        return cls._with_teacher(eigenvalues, teacher_exponent, noise, law)

    @classmethod
    def marchenko_pastur(
        cls, dim: int, ratio: float, teacher_exponent: float = 0.0, noise: float = 0.0
    ) -> "Spectrum":
        """Make the spectrum of the quantiles of the Marchenko-Pastur law of mean 1.

        Parameters
        ----------
        dim : int
            The number of eigenvalues.
        ratio : float
            Features over samples, which is also the variance of the law.
        teacher_exponent : float
            The teacher's k-th weight squared goes as k to minus this. Its output has variance 1.
        noise : float
            The standard deviation of the noise in a label.

        Returns
        -------
        Spectrum

        Examples
        --------
        >>> print(symdyn.Spectrum.marchenko_pastur(1000, ratio=0.5).eigenvalues.var().round(2))
        0.5
        """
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
        """Draw fresh inputs and labels, as a `rows.Sampler` does."""
        count = min(steps, max(1, 2**18 // len(self.teacher)))
        x = rng.standard_normal((count, len(self.teacher))) * np.sqrt(self.eigenvalues)
        return x, x @ self.teacher + self.noise * rng.standard_normal(count), np.arange(count)

    def loss(self, weights: np.ndarray) -> np.ndarray:
        """Compute the mean squared error of each row of ``weights``."""
        return (weights - self.teacher) ** 2 @ self.eigenvalues + self.noise**2


def _list_ranks(dim: int) -> np.ndarray:
    return np.arange(1.0, check_whole_number(dim, "the dimension", 1, MAX_DIMENSION) + 1)


@shows_work("forecasting")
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
    """Forecast the squared error of linear regression on a declared spectrum.

    Each step takes a fresh Gaussian input, so the forecast is exact.

    Parameters
    ----------
    spectrum : Spectrum
        The inputs and the teacher.
    lr : float
        The step size, with no factor of the dimension.
    steps : sequence of int, optional
        When to report. By default twice a decade up to a million.
    weight_decay : float
        As in the update of `forecast`.
    verify : bool
        Also train for real, and report the gap.
    runs : int
        The number of real runs.
    seed : int
        Fixes every random number.
    progress : callable, optional
        Is told the fraction of the work that is done.

    Returns
    -------
    Forecast

    Raises
    ------
    DivergenceError
        If ``lr`` is above the limit of stability.

    Examples
    --------
    >>> found = symdyn.forecast_spectrum(symdyn.Spectrum([1], teacher=[1]), lr=0.1)
    >>> round(found.critical_learning_rate, 4)
    0.6667
    """
    if not isinstance(spectrum, Spectrum):
        raise ArgumentError("expected a Spectrum, such as Spectrum(eigenvalues, teacher)")
    lr, decay = checks.check_rate(lr), checks.check_decay(weight_decay)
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
    sgd = checks.HeadTraining(lr, decay)
    outcome = Forecast(data, curve, equations, limit, sgd=sgd)
    details = spectrum._law | {"dim": dim, "noise": spectrum.noise}
    details |= {"weight_decay": decay}
    if verify:
        from symdyn.forecasting.training import train_once  # numba is slow to import

        reached = real.list_affordable_steps(at, runs, _WORK_OF_A_NORMAL * dim, dim)

        def run(rng: np.random.Generator) -> np.ndarray:
            return spectrum.loss(train_once(spectrum.sample, dim, reached, sgd, rng))[:, None]

        outcome = outcome.with_verification(
            {"loss": ["loss"]}, real.average_runs(run, reached, at, runs, seed, progress), ["loss"]
        )
        details |= {"runs": runs, "seed": seed}
    return outcome.with_provenance("spectrum", **details)
