"""One point of a sweep. This is all that runs on a worker, which is sent content, never paths."""

import hashlib
import json
import math
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import scipy
import xarray as xr

from symdyn.core.errors import DivergenceError, ModelError, RunError, SymdynError, SymdynWarning
from symdyn.core.workers import Progress
from symdyn.model.build import declare
from symdyn.model.declaration import Declaration
from symdyn.model.instance import Instance
from symdyn.pipeline import Pipeline, solve_model
from symdyn.simulator.simulate import simulate_runs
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

    def outcome(self, point: Point, jobs: int = 1, progress: Progress | None = None) -> Outcome:
        if self.version != __version__:
            raise RunError(f"a worker has symdyn {__version__}, and this is {self.version}")
        try:
            with _listener.heard() as caveats:
                instance = self._instance(point)
                try:
                    values = _store_arrays(self._result(instance, self.times, jobs, progress))
                except DivergenceError as error:
                    values = self._before(error.time, instance, jobs, progress)
                    return Outcome("diverged", str(error), error.time, values)
        except SymdynError as error:
            return Outcome("infeasible" if isinstance(error, ModelError) else "failed", str(error))
        message = "; ".join(dict.fromkeys(caveats))
        return Outcome("diverged" if "diverging" in message else "ok", message, values=values)

    def _instance(self, point: Point) -> Instance:
        functions, given = _declare_once(self.source, "{}").functions, {**self.settings, **point}
        declaration = _declare_once(
            self.source, json.dumps({n: given[n] for n in functions if n in given})
        )
        changes, settings = (
            {name: value for name, value in part.items() if name not in functions}
            for part in (point, self.settings)
        )
        return configure(declaration, changes, settings)

    def _result(
        self, instance: Instance, times: np.ndarray, jobs: int, progress: Progress | None
    ) -> xr.Dataset:
        if self.simulated:
            return simulate_runs(instance, times, jobs=jobs, progress=progress, **self.options)
        with _SOLVER:
            return solve_model(Pipeline(instance), times, progress=progress, **self.options)

    def _before(
        self, end: float, instance: Instance, jobs: int, progress: Progress | None
    ) -> dict[str, Any]:
        """What there is before a divergence, and NaN from then on."""
        for kept in (self.times < 0.999 * end, self.times < 0.5 * end, self.times == 0):
            with suppress(RunError):
                found = _store_arrays(self._result(instance, self.times * kept, jobs, progress))
                return {
                    name: (axes, np.where(kept, array.T, np.nan).T)
                    for name, (axes, array) in found.items()
                }
        return {}


def _store_arrays(data: xr.Dataset) -> dict[str, Any]:
    variables = ((name, data.variables[name]) for name in data.data_vars)
    return {str(name): (variable.dims, variable.values) for name, variable in variables}


@lru_cache(maxsize=64)
def _declare_once(source: str, functions: str) -> Declaration:
    tables = json.loads(source)
    if replaced := json.loads(functions):
        tables["functions"] |= replaced
    return declare(tables)


class _Listener:
    """Hands each thread its own warnings, which `warnings.catch_warnings` alone cannot."""

    def __init__(self) -> None:
        self._lock, self._stack = threading.Lock(), ExitStack()
        self._heard: dict[int, list[str]] = {}

    @contextmanager
    def heard(self) -> Iterator[list[str]]:
        with self._lock:
            if not self._heard:
                self._install()
            caveats = self._heard[threading.get_ident()] = []
        try:
            yield caveats
        finally:
            with self._lock:
                del self._heard[threading.get_ident()]
                if not self._heard:
                    self._stack.close()

    def _install(self) -> None:
        self._stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("always", SymdynWarning)
        usual = warnings.showwarning

        def show(message: Any, category: Any, *rest: Any, **options: Any) -> None:
            caveats = self._heard.get(threading.get_ident())
            if caveats is None or not issubclass(category, SymdynWarning):
                usual(message, category, *rest, **options)
            else:
                caveats.append(str(message))

        warnings.showwarning = show


_listener = _Listener()
