"""numba's cache of machine code, made safe against damage, a full disk and other processes.

numba's own keeps numbered files under one index. Two processes can take the same number for
different signatures, a damaged file fails every later run, and so does a disk with no room.
"""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from symdyn.core.errors import ArgumentError
from symdyn.core.files import replace_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class _Files:
    """One file for each signature, named after it and headed by a checksum."""

    def __init__(self, stem: Path, version: object) -> None:
        self.stem, self.version = stem, version

    def _path(self, key: object) -> Path:
        digest = hashlib.sha256(repr((self.version, key)).encode()).hexdigest()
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
    with suppress(RuntimeError):
        function._cache = _Cache(function.__wrapped__)
    return function
