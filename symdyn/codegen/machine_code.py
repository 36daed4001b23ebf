"""numba's cache of machine code, made safe against damage, a full disk and other processes.

numba's own keeps numbered files under one index. Two processes can take the same number for
different signatures, a damaged file fails every later run, and so does a disk with no room.

This file alone reaches into the private parts of numba's cache and of llvmlite. So pyproject.toml
admits one release series of each, and tests/codegen/test_numba_seam.py must pass before another.
"""

import glob
import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import newpassmanagers as passes
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from symdyn.codegen.compiler import require_compiler
from symdyn.core.errors import ArgumentError
from symdyn.core.files import replace_atomically
from symdyn.core.progress import list_titles

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_CODE_SETTINGS = (
    "OPT",
    "BOUNDSCHECK",
    "LOOP_VECTORIZE",
    "SLP_VECTORIZE",
    "DISABLE_INTEL_SVML",
    "DEBUGINFO_DEFAULT",
    "DEBUG_NRT",
    "EXTEND_VARIABLE_LIFETIMES",
)
"""numba's settings that change the code but not its own key. They must not reach later runs."""

# llvmlite's pass managers inherit an empty `_dispose` ahead of their own, so they are never freed.
# That loses about 2 MB for each model that is compiled.
passes.ModulePassManager._dispose = passes.NewPassManager._dispose
passes.FunctionPassManager._dispose = passes.NewPassManager._dispose


class _Announcer(event.Listener):
    """Adds a word to the progress of symdyn's own work, wherever in it numba is busy."""

    def on_start(self, _: event.Event) -> None:
        list_titles().append("compiling")

    def on_end(self, _: event.Event) -> None:
        with suppress(ValueError):
            list_titles().remove("compiling")


event.register("numba:compiler_lock", _Announcer())


class _Files:
    """One file for each signature, named after it and headed by a checksum."""

    def __init__(self, stem: Path, version: object) -> None:
        self.stem, self.version = stem, version

    def _path(self, key: object) -> Path:
        settings = [getattr(numba.config, name) for name in _CODE_SETTINGS]
        digest = hashlib.sha256(repr((self.version, settings, key)).encode()).hexdigest()
        return Path(f"{self.stem}.{digest[:24]}.bin")

    def load(self, key: object) -> Any:
        with suppress(OSError):
            content = self._path(key).read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if hashlib.sha256(payload).digest() == checksum:
                stored_key, code = pickle.loads(payload)
                return code if stored_key == key else None
        return None

    def save(self, key: object, code: Any) -> None:
        payload = dumps((key, code))
        with replace_atomically(self._path(key)) as temporary:
            temporary.write_bytes(hashlib.sha256(payload).digest() + payload)

    def flush(self) -> None:
        """Forget every signature, as numba's ``recompile`` asks."""
        for path in self.stem.parent.glob(f"{glob.escape(self.stem.name)}.*.bin"):
            with suppress(OSError):
                path.unlink()


class _Cache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        version = numba.__version__, self._impl.locator.get_source_stamp()
        self._cache_file = _Files(Path(self.cache_path, self._impl.filename_base), version)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, ArgumentError):
            super().save_overload(signature, result)


def cache_machine_code(function: Any) -> Any:
    """Give a numba function, not yet compiled, a cache if there is a place for one."""
    require_compiler()
    with suppress(RuntimeError, OSError):
        function._cache = _Cache(function.__wrapped__)
    return function


def discard_intermediate_code(function: Any) -> None:
    """Make a numba function keep no more after compiling than after loading from the cache.

    numba's record of the compilation refers to the function, which could then never be freed.
    """
    add_overload = function.add_overload

    def add_without_record(result: Any) -> None:
        result.fndesc.typemap = result.fndesc.calltypes = None
        add_overload(result._replace(type_annotation="", metadata=None))

    function.add_overload = add_without_record
