import gc
import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, settings

gc.set_threshold(100_000, 20, 20)  # as the commands do: compiling makes millions of objects
os.environ.setdefault("SYMPY_CACHE_SIZE", "50000")  # likewise
# Parallel test workers already fill the cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# Compiled modules are kept between runs, but out of the user's own cache.
os.environ.setdefault(
    "SYMDYN_CACHE", str(Path(__file__).parent.parent / ".pytest_cache" / "symdyn")
)

_SEEDED = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
# Shrinking a failure that compiles a model at each try takes five minutes.
_UNSHRUNK = {"phases": (Phase.explicit, Phase.generate)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_SEEDED, **_UNSHRUNK)
settings.register_profile("long", max_examples=500, derandomize=True, **_SEEDED)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # so that no collection searches all that was imported


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def command(capsys):
    """Run `symdyn ARGUMENTS` in this process."""
    from symdyn.cli.app import app, run

    def call(*arguments, program=app):
        capsys.readouterr()
        status = run(program, "symdyn", [str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save
