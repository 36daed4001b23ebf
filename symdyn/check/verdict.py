"""What a check found, in numbers and in words."""

from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from symdyn.check.compare import ClaimComparison
from symdyn.check.plan import Plan
from symdyn.core.report import Report
from symdyn.model.spelling import spell_formula
from symdyn.version import __version__

COARSEST = 0.1
"""A check has too little power if it would typically miss an error of this share of a change."""


@dataclass(frozen=True)
class Finding:
    """The ``entry`` of one quantity, and the time ``t``, that speak most against the theory.

    ``sgd`` is extrapolated to small steps, and ``detectable`` is the gap that would have been
    found nine times in ten. ``resolution`` is the least such gap over all times, as a share of
    the quantity's change since the start; None if it did not clearly change.
    """

    name: str
    observable: bool
    entry: str
    t: float
    theory: float
    sgd: float
    standard_error: float
    allowance: float
    p: float
    detectable: float
    resolution: float | None
    disagrees_from: float | None


@dataclass(frozen=True, eq=False)
class Statistics:
    """The test against SGD. From the time ``escape`` on, if there is one, nothing was compared."""

    plan: Plan
    significance: float
    comparisons: int
    findings: tuple[Finding, ...]
    escape: float | None

    @property
    def disagreements(self) -> list[Finding]:
        """The strongest first, but the state before the observables, which only follow it."""
        failing = (each for each in self.findings if each.disagrees_from is not None)
        return sorted(failing, key=lambda each: (each.observable, each.p))

    @property
    def resolution(self) -> float | None:
        """The median over the quantities that changed."""
        shares = [each.resolution for each in self.findings if each.resolution is not None]
        return median(shares) if shares else None

    @property
    def conclusive(self) -> bool:
        """Whether something disagrees, or else an error of `COARSEST` would have been found."""
        sharp = self.resolution is not None and self.resolution <= COARSEST
        return sharp or bool(self.disagreements)

    def sentences(self) -> list[str]:
        """Say what was compared, and with what outcome."""
        plan, fine, coarse = self.plan, self.plan.fine, self.plan.coarse
        levels = f"d = {fine.dim} and at d = {coarse.dim}"
        if fine.flow_step:
            levels = f"the flow steps {fine.flow_step:g} and {coarse.flow_step:g}, d = {fine.dim}"
        said = [
            f"{each.entry} disagrees with SGD at t = {each.t:g}: the theory gives "
            f"{each.theory:.6g}, and SGD {each.sgd:.6g} +- {each.standard_error:.2g}."
            for each in self.disagreements[:1]
        ]
        if onsets := [f"{x.name} at t = {x.disagrees_from:g}" for x in self.disagreements]:
            said.append(f"The first disagreement of each: {', '.join(onsets)}.")
        said.append(
            f"{plan.runs} runs at {levels}{', from random starts' if plan.random_start else ''}; "
            f"{self.comparisons} comparisons up to t = {plan.times[-1]:g}, with a chance of at "
            f"most {self.significance:g} that any is a false alarm."
        )
        if self.escape is not None:
            said.append(
                f"From t = {self.escape:.3g} on nothing was compared: noise has driven the runs "
                "apart, as on leaving a saddle or a plateau. A larger dim or a less symmetric "
                "start puts that off."
            )
        if self.resolution is not None and not self.disagreements:
            said.append(
                f"An error of {100 * self.resolution:.2g}% in the change of a typical quantity "
                "would have been found."
            )
        if not self.conclusive:
            cause = (
                "" if self.resolution else " no quantity changed by clearly more than its noise;"
            )
            said.append(
                f"Too little power to tell:{cause} use more runs, a larger dim or later times."
            )
        return said


@dataclass(frozen=True, eq=False, repr=False)
class Verdict(Report):
    """What `Model.check` found. It is true if nothing disagrees; print it for the evidence.

    Attributes
    ----------
    equations : tuple of ClaimComparison
        How each of your own formulas compares with the derived one.
    statistics : Statistics or None
        The test against SGD.

    Examples
    --------
    >>> verdict = symdyn.load("phase_retrieval").check(equations={"R": "3*eta*R"})
    >>> verdict.agrees, verdict.differences
    (False, {'R': 3*Q*R*eta})
    """

    model: str
    parameters: dict[str, Any]
    seed: int
    equations: tuple[ClaimComparison, ...] = ()
    statistics: Statistics | None = None
    notes: tuple[str, ...] = ()

    @property
    def differences(self) -> dict[str, Any]:
        """For each formula that differs, the given one minus the derived one."""
        return {each.name: each.term for each in self.equations if not each.agrees}

    @property
    def agrees(self) -> bool:
        """Whether nothing disagrees. Unless the verdict is `conclusive`, that says little."""
        return not self.differences and not (self.statistics and self.statistics.disagreements)

    @property
    def conclusive(self) -> bool:
        """Whether the check had the power to find an error of a tenth in a typical quantity."""
        return bool(self.equations) or (self.statistics is not None and self.statistics.conclusive)

    def __bool__(self) -> bool:
        return self.agrees

    def _write_lines(self) -> list[str]:
        answer = "yes" if self.agrees else "no"
        said = [
            f"agrees: {answer}{'' if self.conclusive else ', but with too little power to tell'}"
        ]
        for each in (each for each in self.equations if not each.agrees):
            said += [
                f"{each.name} differs: yours minus the derived one is {spell_formula(each.term)}",
                f"  {each.evidence}",
            ]
        if same := [f"{each.name} ({each.evidence})" for each in self.equations if each.agrees]:
            said.append(f"The same as derived: {', '.join(same)}.")
        if self.statistics:
            said += self.statistics.sentences()
        return [*said, *self.notes]

    def _collect_content(self) -> dict[str, Any]:
        content = {"agrees": self.agrees, "conclusive": self.conclusive, "summary": repr(self)}
        content |= {"model": self.model, "parameters": self.parameters, "seed": self.seed}
        if self.equations:
            content["equations"] = {
                each.name: {
                    "agrees": each.agrees,
                    "gap": each.gap,
                    "term": spell_formula(each.term),
                    "evidence": each.evidence,
                }
                for each in self.equations
            }
        if test := self.statistics:
            plan = test.plan
            content |= {"t": plan.times, "runs": plan.runs, "random_start": plan.random_start}
            content |= {"levels": [level._asdict() for level in (plan.fine, plan.coarse)]}
            content |= {"significance": test.significance, "comparisons": test.comparisons}
            content |= {"resolution": test.resolution, "escape": test.escape}
            content["disagreements"] = list(map(asdict, test.disagreements))
            content["evidence"] = list(map(asdict, test.findings))
        return content | {"symdyn_version": __version__}
