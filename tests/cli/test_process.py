"""The command as a whole process: Ctrl-C, streams that fail, and numba's settings."""

import os
import subprocess
import sys

import pytest

SIMULATE = "simulate", "phase_retrieval", "--times", "1", "--dim", "20", "--runs", "2", "--json"


def start(*arguments, module="symdyn", before="", **options):
    """Run ``python -m module``, after the statements ``before``."""
    script = (
        "import os, runpy, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def interrupt(*_): signal.raise_signal(signal.SIGINT)\n"
        f"{before}\nrunpy.run_module({module!r}, run_name='__main__')"
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], **options)


def interrupt_at(event, condition):
    return f"sys.addaudithook(lambda event, a: event == {event!r} and {condition} and interrupt())"


@pytest.mark.parametrize("module", ["symdyn", "symdyn.derive"])
@pytest.mark.parametrize("library", ["typer", "numpy"])
def test_ctrl_c_during_an_import(module, library):
    arguments = ["models"] if module == "symdyn" else ["--check"]
    ended = start(*arguments, module=module, before=interrupt_at("import", f"a[0] == {library!r}"))
    assert (ended.returncode, ended.stderr) == (130, "")


def test_ctrl_c_where_python_would_print_it_and_go_on():
    before = (
        "class Doomed: __del__ = interrupt\n"
        "sys.addaudithook(lambda event, a: event == 'import' and a[0] == 'typer' and Doomed())"
    )
    ended = start("--version", before=before)
    assert (ended.returncode, ended.stdout, ended.stderr) == (130, "", "")


def test_ctrl_c_while_writing_leaves_only_the_old_file(tmp_path):
    (path := tmp_path / "model.tex").write_text("old")
    before = interrupt_at("os.rename", "str(a[1]).endswith('model.tex')")
    ended = start("latex", "enzyme", "--out", path, before=before)
    assert (ended.returncode, ended.stderr) == (130, "")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("argument", ["--version", "--help"])
def test_output_that_cannot_be_written(argument):
    reader, writer = os.pipe()
    os.close(reader)
    broken = start(argument, stdout=writer)
    silent = start(argument, stdout=writer, stderr=writer)
    os.close(writer)
    closed = start(argument, preexec_fn=lambda: os.close(1))
    assert broken.stderr == "error: cannot write to standard output: Broken pipe\n"
    assert closed.stderr.startswith("error: cannot write to standard output")
    assert [each.returncode for each in (broken, silent, closed)] == [2, 2, 2]


def test_a_command_compiles_even_if_numba_is_switched_off(command):
    expected = command(*SIMULATE).out
    ended = start(*SIMULATE, env=os.environ | {"NUMBA_DISABLE_JIT": "1", "NUMBA_NUM_THREADS": "0"})
    assert (ended.returncode, ended.stdout) == (0, expected)
