"""What a search for a protocol has found, as a value, as text and as JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from symdyn.control.request import ControlRequest, read_request
from symdyn.model.staircase import Staircase

_SHOWN_TIMES = 11
_SLIGHT = 1e-7


class ConstraintCheck(NamedTuple):
    """The ``maximum`` by which a constraint is exceeded, and the ``time`` of that."""

    constraint: str
    kind: str
    maximum: float
    time: float


@dataclass(frozen=True, eq=False)
class Optimum:
    """See `symdyn.protocol.Protocol`, whose attributes these are."""

    request: ControlRequest
    value: float
    constant_value: float | None
    constants: dict[str, float] | None
    edges: np.ndarray
    controls: dict[str, np.ndarray]
    constraints: list[ConstraintCheck]
    converged: bool
    value_by_pieces: dict[int, float]
    notes: list[str]

    @property
    def gain(self) -> float | None:
        return None if self.constant_value is None else self.constant_value - self.value

    @property
    def schedules(self) -> dict[str, dict[str, list[float]]]:
        """As settings of a model."""
        edges = self.edges.tolist()
        return {name: {"edges": edges, "values": x.tolist()} for name, x in self.controls.items()}

    def collect_content(self) -> dict[str, Any]:
        checks = [each._asdict() for each in self.constraints]
        return vars(self) | {
            "request": asdict(self.request),
            "constraints": checks,
            "gain": self.gain,
        }

    @classmethod
    def read_content(cls, content: Mapping[str, Any]) -> "Optimum":
        """The reverse of `collect_content`. Raises Python's own errors if that is damaged."""
        stairs = {
            name: Staircase.read({"edges": content["edges"], "values": values}, name)
            for name, values in content["controls"].items()
        }
        request, constant = read_request(**content["request"]), content["constant_value"]
        if list(stairs) != list(request.bounds):
            raise ValueError("its controls are not those that have bounds")
        return cls(
            request,
            float(content["value"]),
            None if constant is None else float(constant),
            None if constant is None else {x: float(content["constants"][x]) for x in stairs},
            np.array(content["edges"], float),
            {name: each.values for name, each in stairs.items()},
            [_read_check(**each) for each in content["constraints"]],
            bool(content["converged"]),
            {int(count): float(value) for count, value in content["value_by_pieces"].items()},
            list(map(str, content["notes"])),
        )

    def write_lines(self, model: str) -> Iterator[str]:
        request = self.request
        parts = [f"{request.minimize} at t = {request.until:g}"] if request.minimize else []
        parts += [f"the integral of {request.running}"] if request.running else []
        yield f"{model}: {' plus '.join(parts)}"
        for label, lines in (
            ("value", [f"{self.value:.9g}, the least that was found"]),
            ("constants", [self._describe_constants()]),
            ("gain", self._describe_gain()),
            ("constraints", map(_describe_check, self.constraints)),
            ("converged", [self._describe_convergence()]),
            ("note", self.notes),
        ):
            for k, line in enumerate(lines):
                yield f"  {'' if k else label:<12} {line}"
        yield ""
        times = np.linspace(0, request.until, _SHOWN_TIMES)
        rows = {"t": times} | {
            x: Staircase(self.edges, v).sample(times) for x, v in self.controls.items()
        }
        width = max(map(len, rows))
        for name, row in rows.items():
            yield f"  {name:<{width}} " + "".join(f" {round(x, 9):>8.3g}" for x in row)

    def _describe_constants(self) -> str:
        if self.constants is None:
            return "none was found that meets the constraints"
        values = ", ".join(f"{name} = {value:.6g}" for name, value in self.constants.items())
        return f"{self.constant_value:.9g}, at {values}"

    def _describe_gain(self) -> Iterator[str]:
        if self.gain is not None and self.constant_value is not None:
            is_share = self.constant_value > 0 and self.value >= 0
            share = f", which is {100 * self.gain / self.constant_value:.3g}%" if is_share else ""
            yield f"{self.gain:.3g}{share}"

    def _describe_convergence(self) -> str:
        *coarser, (count, value) = self.value_by_pieces.items()
        verdict = "yes" if self.converged else "no"
        if not coarser:
            return f"{verdict}; the number of pieces stayed at {count}"
        counts, values = zip(*coarser[-2:], (count, value), strict=True)
        changes = " and then by ".join(f"{abs(x):.1e}" for x in np.diff(values))
        return f"{verdict}; from {counts[0]} to {count} pieces the value changed by {changes}"


def _read_check(constraint: str, kind: str, maximum: float, time: float) -> ConstraintCheck:
    return ConstraintCheck(str(constraint), str(kind), float(maximum), float(time))


def _describe_check(check: ConstraintCheck) -> str:
    when = f", at t = {check.time:.6g}" if check.kind == "throughout" else ""
    place = {"throughout": " throughout", "at_end": " at the end"}.get(check.kind, "")
    how = (
        f"{'exceeded by' if check.maximum > _SLIGHT else 'met to within'} {check.maximum:.2g}"
        if check.maximum > 0
        else f"{-check.maximum:.2g} to spare"
    )
    return f"{check.constraint}{place}: {how if check.maximum else 'met exactly'}{when}"
