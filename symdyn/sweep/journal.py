"""Finished points, kept in an SQLite file so that a killed sweep can resume.

Each is stored under a digest of everything that decides it, so sweeps that share a file can never
take one another's points for their own.
"""

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError
from symdyn.core.files import explain_write_error
from symdyn.sweep.point import Outcome

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"symd")


class Journal:
    def __init__(self, path: Path) -> None:
        self.path, self._warned = path, False
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = sqlite3.connect(path, timeout=30)
        except (OSError, sqlite3.Error) as error:
            raise explain_write_error(path, error) from None
        try:
            self._prepare()
        except sqlite3.OperationalError as error:  # the disk is at fault, and not the file
            self.close()
            with suppress(OSError):
                if not path.stat().st_size:
                    path.unlink()
            raise explain_write_error(path, error) from None
        except sqlite3.Error as error:
            self.close()
            raise ArgumentError(
                f"cannot keep the finished points in {path}: {error}; move that file away"
            ) from None

    def _prepare(self) -> None:
        with self._file as file:
            # The operating system's buffers outlive a killed process, so there is no need to wait.
            file.execute("PRAGMA synchronous = OFF")
            file.execute("BEGIN IMMEDIATE")
            (owner,), (version,), (tables,) = (
                file.execute(query).fetchone()
                for query in (
                    "PRAGMA application_id",
                    "PRAGMA user_version",
                    "SELECT count(*) FROM sqlite_master",
                )
            )
            if not tables:
                file.execute(f"PRAGMA application_id = {_APPLICATION}")
                file.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                file.execute("CREATE TABLE points (key BLOB PRIMARY KEY, head TEXT, body BLOB)")
            elif owner != _APPLICATION:
                raise sqlite3.DatabaseError("it belongs to another program")
            elif version != FORMAT_VERSION:
                raise sqlite3.DatabaseError(
                    f"it has format version {version}, not {FORMAT_VERSION}"
                )

    def is_empty(self) -> bool:
        with self._tolerantly():
            return not self._file.execute("SELECT 1 FROM points LIMIT 1").fetchone()
        return True

    def get(self, key: bytes) -> Outcome | None:
        with self._tolerantly():
            query = "SELECT head, body FROM points WHERE key = ?"
            if row := self._file.execute(query, (key,)).fetchone():
                status, message, diverged_at, layout = json.loads(row[0])
                ends = np.cumsum([math.prod(shape) for *_, shape in layout], dtype=int)
                parts = zip(layout, np.split(np.frombuffer(row[1], "<f8"), ends), strict=False)
                values = {name: (tuple(axes), x.reshape(shape)) for (name, axes, shape), x in parts}
                return Outcome(status, message, diverged_at, values)
        return None

    def add(self, finished: Iterable[tuple[bytes, Outcome]]) -> None:
        with self._tolerantly(), self._file as file:
            for key, outcome in finished:
                layout = [(name, axes, x.shape) for name, (axes, x) in outcome.values.items()]
                head = json.dumps([outcome.status, outcome.message, outcome.diverged_at, layout])
                body = b"".join(x.astype("<f8").tobytes() for _, x in outcome.values.values())
                file.execute("INSERT OR REPLACE INTO points VALUES (?, ?, ?)", (key, head, body))

    def release(self, keys: Iterable[bytes]) -> None:
        """Forget these points, and remove the file unless it holds another sweep's."""
        with suppress(sqlite3.Error, OSError):
            with self._file as file:
                file.executemany("DELETE FROM points WHERE key = ?", ((key,) for key in keys))
            if self.is_empty():
                self.close()
                self.path.unlink()

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _tolerantly(self) -> Iterator[None]:
        """The points are in memory too, so a full disk or a damaged entry need not end a sweep."""
        try:
            yield
        except (sqlite3.Error, ValueError) as error:
            if not self._warned:
                warn(f"{self.path}: {error}; the sweep goes on, but may not be able to resume")
            self._warned = True
