"""Long work says what it is doing, where someone can see it."""

import io
import sys
import time

import pytest

import symdyn
from symdyn.codegen.generated import force_compiling
from symdyn.core import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


Notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


def watch(monkeypatch, stream, quiet_seconds=0.0):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.002)
    return stream


def wait_for(text, stream):
    for _ in range(10_000):
        if text in stream.getvalue():
            return True
        time.sleep(0.002)
    return False


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_the_work_its_step_and_its_share_are_shown(kind, monkeypatch):
    stream = watch(monkeypatch, kind())
    with progress.show_work("sweeping") as report, progress.show_work("deriving"):
        report(0.4)
        assert wait_for("40%", stream) and "sweeping: deriving" in stream.getvalue()
    assert stream.getvalue().endswith(" \r")  # the line is wiped


@pytest.mark.parametrize(("kind", "quiet_seconds"), [(io.StringIO, 0), (Terminal, 600)])
def test_a_pipe_and_short_work_show_nothing(kind, quiet_seconds, monkeypatch):
    stream = watch(monkeypatch, kind(), quiet_seconds)
    symdyn.load("phase_retrieval").solve([1])
    assert stream.getvalue() == ""


def test_compiling_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SYMDYN_CACHE", str(tmp_path))
    model = symdyn.Model(equations={"x": "-x^3/1.2345"}, initial={"x": 1})
    dynamics, stream = model._pipeline.dynamics, watch(monkeypatch, Terminal())
    with progress.show_work("solving"), force_compiling(True):
        assert wait_for("solving", stream)
        dynamics.rhs(0, dynamics.start())
    assert "solving: compiling" in stream.getvalue()


def test_a_callback_replaces_the_display(monkeypatch):
    stream, shares = watch(monkeypatch, Terminal()), []
    symdyn.load("phase_retrieval").sweep({"eta": [0.01, 0.02]}, [1], progress=shares.append)
    assert shares[-1] == 1 and "sweeping" not in stream.getvalue()


def test_control_characters_in_a_name_stay_text(monkeypatch):
    stream = watch(monkeypatch, Terminal())
    with progress.show_work("checking \x1b[2J"):
        assert wait_for("checking", stream)
    assert "\x1b[2J" not in stream.getvalue()
