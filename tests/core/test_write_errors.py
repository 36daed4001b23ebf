"""A write that fails is an error with status 2, and leaves the old file as it was."""

import os
import resource
import stat
from contextlib import contextmanager

import numpy as np
import pytest

import symdyn
from symdyn.core.files import write_text


@contextmanager
def limit_file_size(size):
    """Writes then fail partway, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture(scope="module")
def result():
    return symdyn.Result({"x": ("t", np.sin(np.arange(2000)))}, {"t": np.arange(2000.0)})


@pytest.mark.parametrize("size", [0, 2000, 9000])
@pytest.mark.parametrize("suffix", ["nc", "csv", "png", "pdf", "svg"])
def test_a_full_disk_leaves_the_old_file(result, tmp_path, suffix, size):
    (path := tmp_path / f"out.{suffix}").write_text("old")
    write = result.save if suffix in ("nc", "csv") else result.plot
    with pytest.raises(symdyn.ArgumentError, match="too large"), limit_file_size(size):
        write(path=path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_sweep_with_no_room_for_its_journal_blames_the_disk(tmp_path):
    model = symdyn.load("teacher_mixture")
    with pytest.raises(symdyn.ArgumentError, match="cannot write"), limit_file_size(0):
        model.sweep({"eta": [0.1]}, [1], out=tmp_path / "grid.nc")
    assert list(tmp_path.iterdir()) == []


def is_allowed(path, mode):
    """Stands in for permissions, which do not bind the superuser."""
    return not (mode & os.W_OK and "locked" in os.path.basename(path))


def test_a_place_that_takes_no_file_is_refused_before_the_work(command, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe.csv")
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "locked.csv").write_text("old")
    (tmp_path / "locked").mkdir()
    monkeypatch.setattr(os, "access", is_allowed)
    causes = {
        "pipe.csv": "not a regular file",
        "folder.csv": "it is a folder",
        "locked.csv": "the file is read-only",
        "locked/new/x.csv": "locked is read-only",
        "locked.csv/x.csv": "is not a folder",
        "x" * 300 + ".csv": "too long",
    }
    for name, cause in causes.items():
        outcome = command("solve", "no_such_model", "--out", tmp_path / name)
        assert outcome.status == 2 and cause in outcome.err
    assert (tmp_path / "pipe.csv").is_fifo()


def test_what_the_format_cannot_hold_is_named(result, tmp_path):
    with pytest.raises(symdyn.ArgumentError, match="cannot write"):
        result.assign_attrs(note={"a": 1}).save(tmp_path / "out.nc")
    with pytest.raises(symdyn.ArgumentError, match="cannot write"):
        result.rename(x="\udcff").save(tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == []


def test_a_private_file_stays_private(tmp_path):
    (path := tmp_path / "kept.txt").touch(0o600)
    write_text(path, "new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 and path.read_text() == "new"
