"""Keeping generated modules in the user's cache, and importing them from there.

Every file is written under a temporary name and then renamed, so there are no locks, and a killed
process leaves nothing that a later one could trip over.
"""

import hashlib
import os
import sys
import threading
import types
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import platformdirs

from symdyn.codegen.compiler import require_compiler
from symdyn.codegen.source import read_common_runtime, write_common_module
from symdyn.core.errors import ArgumentError
from symdyn.core.files import read_own_text, write_text
from symdyn.core.progress import show_work

T = TypeVar("T")

_GENERATING_FOLDERS = (
    "model",
    "gaussian",
    "theory",
    "codegen",
    "simulator",
    "closed_form",
    "networks",
    "asymptotics",
    "control",
)
MAX_IDLE_MODULES = 64
"""The most recently used modules stay in memory even if no model holds them. A model has 1 to 4."""

_lock = threading.RLock()
_key_locks: WeakValueDictionary[tuple[str, ...], threading.RLock] = WeakValueDictionary()
_recent: OrderedDict[int, object] = OrderedDict()
_by_name: WeakValueDictionary[str, types.ModuleType] = WeakValueDictionary()
_by_key: WeakValueDictionary[tuple[str, ...], Any] = WeakValueDictionary()


def find_cache_folder() -> Path:
    return Path(os.environ.get("SYMDYN_CACHE") or platformdirs.user_cache_dir("symdyn"))


def _hash_texts(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@cache
def _hash_folders(*folders: str) -> str:
    package = Path(__file__).parent.parent
    paths = sorted(path for folder in folders for path in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


def _hash_generator() -> str:
    """A digest of the code that turns declarations into modules."""
    return _hash_folders(*_GENERATING_FOLDERS)


def identify_module(text: str) -> str:
    """Compiled code refers to the common routines, so they are part of a module's name."""
    return _hash_texts(text, _hash_folders("codegen"))


def import_text(text: str) -> types.ModuleType:
    """Import generated source. Its file is named by its content, as numba's cache needs."""
    name = f"symdyn_generated_{identify_module(text)}"
    require_compiler()
    with _lock:
        module = _by_name.get(name) if name in sys.modules else None
        if module is None:
            module = _by_name[name] = _execute_text(name, text)
            _share_runtime(module, text)
        return _mark_as_used(module)


def _store_text(text: str) -> Path:
    path = find_cache_folder() / "modules" / f"symdyn_generated_{identify_module(text)}.py"
    if read_own_text(path) != text:
        with suppress(ArgumentError):  # with no cache, each process compiles anew
            write_text(path, text)
    return path


def _execute_text(name: str, text: str) -> types.ModuleType:
    path, module = _store_text(text), types.ModuleType(name)
    # Its functions keep the module alive, so it is found again as long as any of them is in use.
    vars(module).update(__file__=str(path), __this_module__=module)
    exec(compile(text, path, "exec"), vars(module))
    # numba needs to find this name, and holds for good whatever it finds. So it gets an empty one.
    sys.modules.setdefault(name, types.ModuleType(name))
    _keep_machine_code(module)
    return module


def _mark_as_used(module: T) -> T:
    with _lock:
        _recent[id(module)] = module
        _recent.move_to_end(id(module))
        while len(_recent) > MAX_IDLE_MODULES:
            _recent.popitem(last=False)
    return module


def _keep_machine_code(module: types.ModuleType) -> None:
    from symdyn.codegen import machine_code  # numba is slow to import

    for value in vars(module).values():
        if hasattr(value, "py_func") and value.__module__ == module.__name__:
            machine_code.cache_machine_code(value)
            machine_code.discard_intermediate_code(value)


def _share_runtime(module: types.ModuleType, text: str) -> None:
    """Point a module at one common copy of its general routines, so that they compile once.

    This is done only if its own copies are the same to the letter.
    """
    sources = read_common_runtime()
    names = [name for name in sources if hasattr(module, name)]
    if names and all(sources[name] in text for name in names):
        common = import_text(write_common_module())
        vars(module).update({name: getattr(common, name) for name in names})


def has_started_numba() -> bool:
    return "symdyn.codegen.machine_code" in sys.modules


def has_machine_code(text: str, function: str) -> bool:
    """Whether an earlier process has probably compiled this function."""
    pattern = f"symdyn_generated_{identify_module(text)}.{function}-*.bin"
    return any((find_cache_folder() / "modules" / "__pycache__").glob(pattern))


def share_module(*key: str, build: Callable[[], T]) -> T:
    """What ``build`` gives, which is called only if nothing of this ``key`` is in memory."""
    with _lock:
        key_lock = _key_locks.setdefault(key, threading.RLock())
    with key_lock:  # threads wait for one another only if they want the same module
        if (module := _by_key.get(key)) is None:
            module = _by_key[key] = build()
        return _mark_as_used(module)


def load_cached_text(key: tuple[str, ...], generate: Callable[[], str]) -> str:
    """The source that ``generate`` writes, which is called only if ``key`` is new.

    ``key`` must cover everything but symdyn's own code that the text depends on.
    """
    index = find_cache_folder() / "keys" / _hash_texts(_hash_generator(), *key)
    digest = (read_own_text(index) or "").strip()
    text = read_own_text(find_cache_folder() / "modules" / f"symdyn_generated_{digest}.py")
    if text is None or identify_module(text) != digest:
        with show_work("deriving"):
            text = generate()
        _store_text(text)
        with suppress(ArgumentError):
            write_text(index, identify_module(text))
    return text


def load_cached_module(key: tuple[str, ...], generate: Callable[[], str]) -> types.ModuleType:
    """For code that runs only when compiled. See `load_cached_text`."""
    require_compiler()
    return share_module(*key, build=lambda: import_text(load_cached_text(key, generate)))
