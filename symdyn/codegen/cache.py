"""Keeping generated modules in the user's cache, and importing them from there.

Every file is written under a temporary name and then renamed, so there are no locks, and a killed
process leaves nothing that a later one could trip over.
"""

import hashlib
import os
import sys
import threading
import types
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from symdyn.codegen.source import common_module_text, common_runtime
from symdyn.core.errors import ArgumentError
from symdyn.core.files import read_own_text, write_text

_GENERATING_FOLDERS = (
    "model",
    "gaussian",
    "theory",
    "codegen",
    "simulator",
    "closed_form",
    "networks",
    "asymptotics",
)
_lock = threading.RLock()
_by_key: dict[tuple[str, ...], types.ModuleType] = {}


def folder() -> Path:
    return Path(os.environ.get("SYMDYN_CACHE") or platformdirs.user_cache_dir("symdyn"))


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@cache
def _generator() -> str:
    """A digest of the code that turns declarations into modules."""
    package = Path(__file__).parent.parent
    paths = (p for part in _GENERATING_FOLDERS for p in (package / part).rglob("*.py"))
    return _digest(*(path.read_text(encoding="utf-8") for path in sorted(paths)))


def _identity(text: str) -> str:
    """Compiled code refers to the common routines, so they are part of a module's name."""
    return _digest(text, common_module_text())


def import_text(text: str) -> types.ModuleType:
    """Import generated source. Its file is named by its content, as numba's cache needs."""
    name = f"symdyn_generated_{_identity(text)}"
    with _lock:
        if name not in sys.modules:
            path = folder() / "modules" / f"{name}.py"
            if read_own_text(path) != text:
                with suppress(ArgumentError):  # with no cache, each process compiles anew
                    write_text(path, text)
            module = types.ModuleType(name)
            module.__file__ = str(path)
            sys.modules[name] = module
            try:
                exec(compile(text, path, "exec"), module.__dict__)
            except BaseException:
                del sys.modules[name]
                raise
            _keep_machine_code(module)
            _share_runtime(module, text)
        return sys.modules[name]


def _keep_machine_code(module: types.ModuleType) -> None:
    from symdyn.codegen.machine_code import kept  # numba is slow to import

    for value in vars(module).values():
        if hasattr(value, "py_func") and value.__module__ == module.__name__:
            kept(value)


def _share_runtime(module: types.ModuleType, text: str) -> None:
    """Point a module at one common copy of its general routines, so that they compile once.

    This is done only if its own copies are the same to the letter.
    """
    sources = common_runtime()
    names = [name for name in sources if hasattr(module, name)]
    if names and all(sources[name] in text for name in names):
        common = import_text(common_module_text())
        vars(module).update({name: getattr(common, name) for name in names})


def cached_module(key: tuple[str, ...], generate: Callable[[], str]) -> types.ModuleType:
    """The module that ``generate`` writes, which is called only if ``key`` is new.

    ``key`` must cover everything but symdyn's own code that the text depends on.
    """
    with _lock:
        if key not in _by_key:
            index = folder() / "keys" / _digest(_generator(), *key)
            digest = (read_own_text(index) or "").strip()
            text = read_own_text(folder() / "modules" / f"symdyn_generated_{digest}.py")
            if text is None or _identity(text) != digest:
                text = generate()
                with suppress(ArgumentError):
                    write_text(index, _identity(text))
            _by_key[key] = import_text(text)
        return _by_key[key]
