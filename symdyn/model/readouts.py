"""From the blocks' parts of the state to what a result reports."""

from collections.abc import Iterable, Mapping

import numpy as np

from symdyn.model.declaration import TIME
from symdyn.model.instance import Instance


def report_state(
    instance: Instance, times: np.ndarray, state: Mapping[str, np.ndarray], is_rate: bool = False
) -> dict[str, np.ndarray]:
    """Each array has a first axis along ``times``. The result is linear in the state.

    A rate is left out if its weight changes in time.
    """
    problem = instance.declaration
    if not problem.readouts:
        return dict(state)
    parts = {variable.whole: variable.name for variable in problem.state}
    reported = {}
    for name, variable, weight in problem.readouts:
        if variable not in parts:
            reported[name] = state[variable]
        elif not (is_rate and weight.has(TIME)):
            values = state[parts[variable]]
            weights = instance.evaluate_by_block(weight, t=times[:, None])
            reported[name] = np.einsum(
                "tb,tb...->t...", np.broadcast_to(weights, values.shape[:2]), values
            )
    return reported


def pick_entries(
    arrays: Mapping[str, np.ndarray], entries: Iterable[tuple[str, tuple[int, ...]]]
) -> np.ndarray:
    """Each entry is a name and an index of that array's last axes. They form the new last axis."""
    return np.stack([arrays[name].T[index[::-1]].T for name, index in entries], axis=-1)
