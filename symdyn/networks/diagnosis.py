"""What the two Hermite series and the start say about a network's training, before any run."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from symdyn.core.report import Report
from symdyn.gaussian.hermite.panels import Z
from symdyn.gaussian.hermite.series import MAX_TERMS
from symdyn.gaussian.piecewise import bound_degree
from symdyn.model.declaration import NOISE
from symdyn.model.instance import Instance
from symdyn.networks.first_layer import describe_readout_obstacle, predict_readout_times
from symdyn.networks.units import Units, expand_functions


@dataclass(frozen=True, repr=False)
class Diagnosis(Report):
    """``statuses`` has an entry for each degree, as have the coefficients ``sigma`` and ``phi``.

    The risk never falls below ``floor``. ``findings`` says why degrees will not be learnt one
    after the other, each on a time scale of its own; with none, nothing speaks against that.
    ``width_ratio`` is the growth rate of the overlaps over the rate at which finite width damps
    the readout. ``half_drop_times`` has the time at which each degree's part of the risk is
    halved, if the readout alone does that, and otherwise None.
    """

    sigma: list[float]
    phi: list[float]
    statuses: list[str]
    floor: float
    width_ratio: float
    findings: dict[str, str]
    half_drop_times: list[float | None]

    @property
    def learnable(self) -> list[int]:
        """The degrees that are within reach, at whatever time."""
        within_reach = ("learnable", "slow", "undecided")
        return [k for k, status in enumerate(self.statuses) if status in within_reach]

    @property
    def sentences(self) -> list[str]:
        floor = [f"The risk cannot fall below {self.floor:.6g}."] if self.floor > 0 else []
        return [*floor, *self.findings.values()] or ["Nothing hinders learning degree by degree."]

    def _write_lines(self) -> list[str]:
        lines = [f"degree {k}: {status}" for k, status in enumerate(self.statuses)]
        return [*lines, *self.sentences]

    def _collect_content(self) -> dict[str, Any]:
        return asdict(self) | {"learnable": self.learnable}


def diagnose_network(instance: Instance) -> Diagnosis:
    units = Units(instance)
    network, count = units.network, units.last_degree + 1
    sigma, phi = (series.first(MAX_TERMS) for series in expand_functions(network, instance))
    names = network.function_names
    reachable = sigma != 0
    if bound_degree(network.activation, [Z]) is None:
        # Past its last term, a coefficient is tiny but not absent.
        known = len(units.sigma.coefficients)
        reachable[known:] = np.resize(reachable[max(known - 2, 0) : known], MAX_TERMS - known)
    reachable[0] |= units.has_bias
    findings = dict(_explain_rest(units, sigma, phi))
    stuck = bool(findings)
    if missing := [k for k in range(count) if phi[k] and not reachable[k]]:
        findings["missing_degrees"] = (
            f"{names[0]} has no part of degree {', '.join(map(str, missing))}, so that part of "
            f"{names[1]} is never learnt."
        )
    if not sigma[0]:
        findings["no_mean"] = (
            f"{names[0]} has mean 0, so the first and fastest time scale, on which the readout "
            "fits a constant, is absent."
        )
    reachable[1:] &= not stuck
    wanted = [k for k in range(count) if phi[k] and reachable[k]]
    times = predict_readout_times(units, wanted)
    paces, reasons = _judge_paces(units, sigma[:count], phi[:count], wanted, times)
    findings |= reasons
    if narrow := units.narrowness():
        findings["narrow"] = narrow

    def status(k: int) -> str:
        if not phi[k] or not reachable[k]:
            return "absent" if not phi[k] else "stuck" if stuck and sigma[k] else "unreachable"
        return paces[k]

    noise = float(units.each(network.residual.diff(NOISE))[0])
    beyond = 0.0 if reachable[-2:].any() else units.phi.rest
    floor = np.sum(phi[~reachable] ** 2) + beyond + noise**2
    return Diagnosis(
        sigma[:count].tolist(),
        phi[:count].tolist(),
        [status(k) for k in range(count)],
        float(units.scale * floor),
        units.width_ratio,
        findings,
        [times.get(k) for k in range(count)],
    )


def _explain_rest(units: Units, sigma: np.ndarray, phi: np.ndarray) -> Iterator[tuple[str, str]]:
    """Reasons for which overlaps that start at 0 stay there."""
    network = units.network
    name, (activation, target) = network.alignment.name, network.function_names
    if units.start[name].any():
        return
    if not sigma[1] * phi[1]:
        reason = (
            f"{target if sigma[1] else activation} has no part of degree 1, so nothing moves "
            f"{name} away from its start at 0, and no degree above 0 is learnt"
        )
        yield "no_linear_part", f"{reason}. Start {name} elsewhere."
    elif not units.each(network.readout).any() and not sigma[0] * units.residuals(np.arange(1))[0]:
        reason = f"The readout and {name} both start at 0, and there is no constant to fit"
        yield "zero_start", f"{reason}, so nothing ever moves."


def _judge_paces(
    units: Units, sigma: np.ndarray, phi: np.ndarray, wanted: list[int], times: Mapping[int, float]
) -> tuple[dict[int, str], dict[str, str]]:
    """The status of each ``wanted`` degree, and the findings behind them.

    ``times`` are those that the readout alone takes. For the other degrees there are rules, which
    hold for a plain readout and overlaps that start at 0. Outside these nothing is claimed.
    """
    name, findings = units.network.alignment.name, {}
    is_spread = bool(units.start[name].any())
    delays = dict(_explain_delays(units, sigma, phi))
    first_slow = min((k for k, _ in delays.values()), default=len(phi))
    if is_spread and (quick := [k for k in times if k > 0]):
        listed = ", and ".join(f"degree {k} at t = {_write_time(units, times[k])}" for k in quick)
        findings["large_start"] = (
            f"{name} does not start at 0, so the readout alone halves the risk of {listed}."
        )
    doubt, first_in_doubt = None, len(phi)
    if obstacle := describe_readout_obstacle(units):
        doubt, first_in_doubt = obstacle, 0
    elif is_spread:
        doubt = f"{name} does not start at 0, so the degrees drive one another as it moves"
        is_near_zero = np.abs(units.start[name]).max() ** 2 * _compare_rates(units) < 1
        first_in_doubt = first_slow if is_near_zero else 0
    elif units.has_bias and first_slow < len(phi):
        doubt, first_in_doubt = "a trained bias takes over part of the units' work", first_slow
    elif first_slow <= max(wanted, default=-1):
        findings |= {key: text for key, (_, text) in delays.items()}

    def judge(k: int) -> str:
        if k in times:
            return "learnable"
        return "undecided" if k >= first_in_doubt else "slow" if k >= first_slow else "learnable"

    paces = {k: judge(k) for k in wanted}
    if undecided := [str(k) for k, pace in paces.items() if pace == "undecided"]:
        findings["undecided"] = (
            f"The diagnosis cannot tell when degree {', '.join(undecided)} is learnt: {doubt}. "
            "Solve the model by degree to see."
        )
    return paces, findings


def _compare_rates(units: Units) -> float:
    """The readout's rate over that of the overlaps, which is 1/eps in the built-in models."""
    rate = float(np.mean(units.each(units.network.layer_update.rate)))
    return units.mobility * units.count**2 / rate if rate else np.inf


def _write_time(units: Units, time: float) -> str:
    small = units.network.problem.small
    if small is None or np.ndim(units.instance.numbers[small]):
        return f"{time:.2g}"
    return f"{time:.2g} (about {time / units.instance.numbers[small]:.2g} {small})"


def _explain_delays(
    units: Units, sigma: np.ndarray, phi: np.ndarray
) -> Iterator[tuple[str, tuple[int, str]]]:
    """Reasons why degrees, from some degree on, wait for a time of order 1."""
    driven = [k for k in range(1, len(phi)) if sigma[k] * phi[k]]
    waits = "is learnt at a time of order 1 at best, however fast the readout"
    if k := next((k for k in driven if k > 1 and k - 1 not in driven), None):
        reason = f"Degree {k - 1} drives nothing, so it leaves no enlarged weights for degree {k}"
        yield "gap", (k, f"{reason}, which {waits}.")
    # While overlaps are small, only distinct units can set the moments up to a degree one by one.
    columns = [start for start in units.start.values() if start.shape == (units.count,)]
    distinct = len(np.unique(np.column_stack(columns)[units.shares > 0], axis=0))
    if k := next((k for k in driven if np.count_nonzero(sigma[: k + 1]) > distinct), None):
        reason = "All units start equal" if distinct == 1 else f"Only {distinct} units differ"
        needed = np.count_nonzero(sigma[: k + 1])
        yield "few_units", (k, f"{reason}, and degree {k} needs {needed} that do, so it {waits}.")
