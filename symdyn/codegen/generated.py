"""A generated module whose functions run as plain Python until compiling them would have paid.

numba takes a second to start and several for a model, which is more than most solutions need. So a
function is compiled once its plain calls have cost as much as that, or one call shows that they
will. At worst this takes twice as long as the better choice would have.
"""

import ast
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import numpy as np

from symdyn.codegen import cache, interpreter
from symdyn.core.syntax import parse_python

# In seconds, on a machine that takes 1.3 to import SymPy and SciPy's integrators.
_STARTING_NUMBA, _LOADING = 0.7, 0.03
_COMPILING_FUNCTION, _COMPILING_CHARACTER = 0.2, 4e-4
_USUAL_CALLS = {"rhs": 300, "jacobian": 30, "observables": 10, "increments": 50}
_DECORATED = re.compile(
    r"^@(?:compiled|inlined|embedded)\ndef (\w+)\(.*?(?=^[^\s)]|\Z)", re.M | re.S
)
_SUPPLIED = re.compile(r"^(?:import math|from numba import njit)$", re.M)

_forced: ContextVar[bool | None] = ContextVar("compiled", default=None)


@contextmanager
def force_compiling(is_compiled: bool) -> Iterator[None]:
    """Run generated code in one way only, to compare the two or to time one."""
    token = _forced.set(is_compiled)
    try:
        yield
    finally:
        _forced.reset(token)


class Routine:
    """One function of a `GeneratedModule`. It must be pure, since a plain call may be cut short."""

    def __init__(self, module: "GeneratedModule", name: str) -> None:
        self._module, self.name = module, name
        self._current: Callable[..., Any] = self._call_plainly
        self._calls, self.spent = 0, 0.0
        """The seconds that its plain calls have taken."""

    def __call__(self, *arguments: Any) -> Any:
        if (is_compiled := _forced.get()) is None:
            return self._current(*arguments)
        with np.errstate(all="ignore"):
            return (self.compiled if is_compiled else self.plain)(*arguments)

    @property
    def identity(self) -> str:
        return f"{self._module.identity}.{self.name}"

    @cached_property
    def plain(self) -> Callable[..., Any]:
        return self._module.define_plainly(self.name)

    @cached_property
    def compiled(self) -> Any:
        """numba's dispatcher, for other compiled code to call."""
        return getattr(self._module.compiled, self.name)

    @property
    def is_compiled(self) -> bool:
        return self._current != self._call_plainly

    @property
    def has_machine_code(self) -> bool:
        return self._current is self.__dict__.get("compiled")

    def expect_calls(self, count: float) -> None:
        """Compile now if so many more calls, at the cost of those so far, will pay for it."""
        self.expect_seconds(self.spent * count / max(self._calls, 1))

    def expect_seconds(self, seconds: float) -> None:
        """Compile now if that is quicker than plain calls for so long."""
        if seconds and seconds > self.find_price():
            self.compile()

    def compile(self) -> None:
        """Run as machine code from the next call on."""
        if not self.is_compiled:
            self._current = self._call_compiled

    @cached_property
    def _compiling_price(self) -> float:
        return self._module.estimate_compiling(self.name)

    @cached_property
    def _linked(self) -> list["Routine"]:
        return self._module.list_imports(self.name)

    def find_price(self) -> float:
        """The seconds until it would run as machine code."""
        linked = sum(each._compiling_price for each in self._linked if not each.is_compiled)
        return (
            self._compiling_price + linked + (0 if cache.has_started_numba() else _STARTING_NUMBA)
        )

    def _call_plainly(self, *arguments: Any) -> Any:
        function, price, outer = self.plain, self.find_price(), interpreter.deadline.time
        for _ in range(2):  # the first may have met a pause of the machine
            allowed = price / _USUAL_CALLS.get(self.name, 2)
            interpreter.deadline.time = time.perf_counter() + allowed
            try:
                with np.errstate(all="ignore"):
                    result = function(*arguments)
            except (interpreter.OutOfTime, ArithmeticError, ValueError):
                continue  # Python raises in a few places where machine code goes on
            finally:
                left, interpreter.deadline.time = (
                    interpreter.deadline.time - time.perf_counter(),
                    outer,
                )
            self.spent, self._calls = self.spent + allowed - left, self._calls + 1
            if self.spent > price:
                self.compile()
            return result
        return self._call_compiled(*arguments)

    def _call_compiled(self, *arguments: Any) -> Any:
        result = self.compiled(*arguments)
        self._current = self.compiled
        return result


def _call_apart(routine: Routine, *arguments: Any) -> Any:
    """Call another module's routine, whose time is on its own account until it is compiled."""
    if routine.has_machine_code:
        return routine(*arguments)
    clock, begun = interpreter.deadline, time.perf_counter()
    result = routine(*arguments)
    clock.time += time.perf_counter() - begun
    return result


class GeneratedModule:
    """Its attributes are those of the module, with a `Routine` for each compiled function.

    ``imports`` are routines of other modules that ``text`` calls by these names.
    """

    def __init__(self, text: str, imports: Mapping[str, Routine] | None = None) -> None:
        self.text, self._imports, self._lock = text, dict(imports or {}), threading.RLock()
        self._sources = {found[1]: found[0] for found in _DECORATED.finditer(text)}
        self.routines = {name: Routine(self, name) for name in self._sources}
        self._namespace: dict[str, Any] = {"__name__": "generated", **self.routines}
        self._namespace |= {name: partial(_call_apart, x) for name, x in self._imports.items()}
        self._namespace |= interpreter.PLAIN_NAMES
        exec(_SUPPLIED.sub("", _DECORATED.sub("", text)), self._namespace)

    @cached_property
    def identity(self) -> str:
        return cache.identify_module(self.text)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.routines.get(name) or self._namespace[name]
        except KeyError:
            raise AttributeError(name) from None

    @cached_property
    def compiled(self) -> ModuleType:
        module = cache.import_text(self.text)
        vars(module).update({name: routine.compiled for name, routine in self._imports.items()})
        return module

    def _list_needed(self, name: str) -> list[str]:
        """The function, and all that it calls here."""
        needed = [name]
        for caller in needed:
            called = dict.fromkeys(re.findall(r"(\w+)\(", self._sources[caller]))
            needed += [each for each in called if each in self._sources and each not in needed]
        return needed

    def define_plainly(self, name: str) -> Callable[..., Any]:
        with self._lock:
            for each in self._list_needed(name):
                if isinstance(self._namespace[each], Routine):
                    interpreter.define_function(self._parse(each), self._namespace)
                    if each == "quadrature":
                        self._vectorise_quadrature()
            return self._namespace[name]

    def replace_plainly(self, function: Callable[..., Any]) -> None:
        """Give plain code a quicker function of this name, which must round in the same way."""
        self._namespace[function.__name__] = function

    def _parse(self, name: str) -> ast.FunctionDef:
        return parse_python(self._sources[name]).body[0]

    def _vectorise_quadrature(self) -> None:
        from symdyn.codegen import array_quadrature as arrays

        namespace: dict[str, Any] = self._namespace | arrays.ARRAY_NAMES
        for name in self._list_needed("integrand"):
            interpreter.define_function(self._parse(name), namespace, arrays.Branchless)
        self._namespace["quadrature"] = arrays.vectorise_quadrature(
            namespace["integrand"], self._namespace, self._namespace["quadrature"]
        )

    def estimate_compiling(self, name: str) -> float:
        """The seconds until a function runs as machine code, once numba has started."""
        if cache.has_machine_code(self.text, name):
            return _LOADING
        sizes = [len(self._sources[each]) for each in self._list_needed(name)]
        return _COMPILING_FUNCTION * len(sizes) + _COMPILING_CHARACTER * sum(sizes)

    def list_imports(self, name: str) -> list[Routine]:
        """Those that a function calls."""
        source = "".join(self._sources[each] for each in self._list_needed(name))
        return [routine for called, routine in self._imports.items() if f" {called}(" in source]


def open_module(text: str) -> GeneratedModule:
    """The one `GeneratedModule` of this text, so that all its users share what is compiled."""
    return cache.share_module("text", text, build=lambda: GeneratedModule(text))


def load_module(key: tuple[str, ...], generate: Callable[[], str]) -> GeneratedModule:
    """See `cache.load_cached_text`."""
    return cache.share_module(
        *key, build=lambda: open_module(cache.load_cached_text(key, generate))
    )
