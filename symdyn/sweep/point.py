"""One point of a sweep. This is all that runs on a worker, which is sent content, never paths."""

import hashlib
import json
import math
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import scipy
import xarray as xr

from symdyn.core.caveats import collect_caveats
from symdyn.core.errors import DivergenceError, ModelError, RunError, SymdynError
from symdyn.core.progress import Progress
from symdyn.model.build import declare
from symdyn.model.declaration import Declaration
from symdyn.model.instance import Instance
from symdyn.pipeline import Pipeline, solve_model
from symdyn.theory.constants import configure
from symdyn.version import __version__

Point = Mapping[str, Any]

# Before 1.17, SciPy's LSODA kept its state in globals.
_SOLVER = nullcontext() if np.lib.NumpyVersion(scipy.__version__) >= "1.17.0" else threading.Lock()


@dataclass(frozen=True)
class Outcome:
    """``status`` is ok, diverged, infeasible or failed. ``values`` holds axes and arrays."""

    status: str
    message: str = ""
    diverged_at: float = math.nan
    values: Mapping[str, tuple[tuple[str, ...], np.ndarray]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Job:
    """All that decides the outcomes, but for the points. ``source`` is the model as JSON."""

    source: str
    settings: Mapping[str, Any]
    times: np.ndarray
    simulated: bool
    options: Mapping[str, Any]
    version: str = __version__

    @cached_property
    def digest(self) -> str:
        parts = self.source, self.settings, self.times.tolist(), self.simulated, self.options
        return hashlib.sha256(
            json.dumps([*parts, self.version], sort_keys=True).encode()
        ).hexdigest()

    def key(self, point: Point) -> bytes:
        """Equal only for points that have the same outcome."""
        return hashlib.sha256(json.dumps([self.digest, point], sort_keys=True).encode()).digest()

    def check_version(self) -> None:
        if self.version != __version__:
            raise RunError(f"a worker has symdyn {__version__}, and this is {self.version}")

    def outcome(self, point: Point, jobs: int = 1, progress: Progress | None = None) -> Outcome:
        self.check_version()
        try:
            with collect_caveats() as caveats:
                values = self._store_arrays(self._result(self.instantiate(point), jobs, progress))
        except RunError as error:
            message = "; ".join(dict.fromkeys([str(error), *caveats]))
            if isinstance(error, DivergenceError):
                return Outcome("diverged", message, error.time, self._store_arrays(error.partial))
            return Outcome("failed", message, values=self._store_arrays(error.partial))
        except SymdynError as error:
            return Outcome("infeasible" if isinstance(error, ModelError) else "failed", str(error))
        message = "; ".join(dict.fromkeys(caveats))
        return Outcome("diverged" if "diverging" in message else "ok", message, values=values)

    def declare(self, point: Point) -> Declaration:
        functions, given = _declare_once(self.source, "{}").functions, {**self.settings, **point}
        return _declare_once(
            self.source, json.dumps({n: given[n] for n in functions if n in given})
        )

    def instantiate(self, point: Point) -> Instance:
        declaration = self.declare(point)
        functions = declaration.functions
        changes, settings = (
            {name: value for name, value in part.items() if name not in functions}
            for part in (point, self.settings)
        )
        return configure(declaration, changes, settings)

    def _result(self, instance: Instance, jobs: int, progress: Progress | None) -> xr.Dataset:
        if self.simulated:
            from symdyn.simulator.simulate import simulate_runs  # which starts numba

            return simulate_runs(instance, self.times, jobs=jobs, progress=progress, **self.options)
        with _SOLVER:
            return solve_model(Pipeline(instance), self.times, progress=progress, **self.options)

    def _store_arrays(self, data: xr.Dataset | None) -> dict[str, Any]:
        """Each array with its axes, and NaN at the times that were not reached."""
        if data is None:
            return {}
        is_reached, stored = self.times <= data.variables["t"].values.max(), {}
        for name in data.data_vars:
            variable = data.variables[name]
            values = np.full((len(self.times), *variable.shape[1:]), np.nan)
            values[is_reached] = variable.values
            stored[str(name)] = variable.dims, values
        return stored


@lru_cache(maxsize=64)
def _declare_once(source: str, functions: str) -> Declaration:
    tables = json.loads(source)
    if replaced := json.loads(functions):
        tables["functions"] |= replaced
    return declare(tables)
