"""Does a theory agree with SGD, and do hand-derived equations agree with the derived ones?"""

from typing import Any

from symdyn.check.claims import Source, read_claims
from symdyn.check.compare import ClaimComparison, compare_claims
from symdyn.check.plan import make_plan
from symdyn.check.substitute import substitute_claims
from symdyn.check.trial import Trial
from symdyn.check.verdict import Verdict
from symdyn.core.arguments import check_number, check_whole_number
from symdyn.core.errors import ArgumentError, RunError, UnsupportedError, quote
from symdyn.core.progress import Progress
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.solve.dynamics import Dynamics

SIGNIFICANCE = 0.001


def check_theory(
    dynamics: Dynamics,
    times: Any = None,
    *,
    equations: Source | None = None,
    simulate: bool | None = None,
    dim: int | None = None,
    runs: int | None = None,
    seed: int = 0,
    significance: float = SIGNIFICANCE,
    random_start: bool = False,
    flow_step: float | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Verdict:
    """Test the derived theory against SGD, or compare ``equations`` with it.

    With ``simulate``, or any option of the simulation, ``equations`` are tested against SGD too.
    """
    instance = dynamics.instance
    declaration, seed = instance.declaration, check_whole_number(seed, "seed", 0, 2**126)
    significance = check_number(significance, "significance", 1e-12, 0.5)
    if simulate is None:
        options = (times, dim, runs, flow_step, random_start or None)
        simulate = equations is None or any(option is not None for option in options)
    if equations is None and not simulate:
        raise ArgumentError("there is nothing to check: give equations, or let it simulate")
    if simulate and not declaration.learning:
        raise UnsupportedError(
            f"{quote(declaration.name)} is a plain system of equations, so there is no SGD to "
            "check it against; only your own equations can be compared with it"
        )
    if random_start and isinstance(declaration, SymmetricProblem):
        raise UnsupportedError(
            "a random start breaks the symmetry that reduction.symmetric asks for; check from the "
            "declared overlaps"
        )
    theory = dynamics
    compared, notes, statistics = list[ClaimComparison](), [], None
    if equations is not None:
        derived = dynamics.formulation.derive_equations()
        if derived.samplings:
            raise UnsupportedError(
                "this model's averages are sampled, so there are no formulas to compare yours with"
            )
        claims = read_claims(equations, instance, derived)
        compared, held = compare_claims(dynamics, derived, claims, seed)
        theory = substitute_claims(dynamics, claims)
        given = {quantity.name for quantity in claims.quantities}
        if missing := [rate.name for rate in derived.rates if rate.name not in given]:
            notes.append(f"No equation was given for {', '.join(missing)}.")
        if held:
            notes.append(f"Not mentioned, so compared only as now set: {', '.join(held)}.")
    if simulate:
        plan = make_plan(dynamics, times, dim, runs, flow_step, random_start)
        trial = Trial(dynamics, plan, seed, jobs, progress)
        try:
            statistics = trial.judge(theory, significance)
        except RunError as error:
            if all(each.agrees for each in compared):
                raise
            notes.append(f"SGD stays finite, but your equations could not be solved: {error}.")
        notes += dynamics.formulation.list_notes("check")
    return Verdict(
        declaration.name, instance.parameters, seed, tuple(compared), statistics, tuple(notes)
    )
