"""The `symdyn` command: its subcommands, and how errors and warnings reach the user."""

import gc
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import typer

from symdyn.cli import (
    analyze,
    appendix,
    asymptotics,
    check,
    forecast,
    hermite,
    latex,
    optimize,
    reproduce,
    simulate,
    solve,
    sweep,
)
from symdyn.cli.streams import guard_streams
from symdyn.core.errors import ArgumentError, SymdynError, SymdynWarning
from symdyn.version import __version__

COMMANDS: tuple[Callable[..., None], ...] = (
    solve.solve,
    analyze.analyze,
    analyze.phase_diagram,
    simulate.simulate,
    check.check,
    sweep.sweep,
    optimize.optimize,
    latex.latex,
    appendix.appendix,
    asymptotics.asymptotics,
    hermite.hermite,
    hermite.degrees,
    solve.models,
    reproduce.reproduce,
    forecast.forecast,
    forecast.forecast_spectrum,
)
_IGNORED_SETTINGS = ("NUMBA_DISABLE_JIT", "NUMBA_NUM_THREADS", "NUMBA_FUNCTION_CACHE_SIZE")
"""They serve a user's own numba code, of which a command runs none, and could only stop it."""


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


app = new_app()
for command in COMMANDS:  # an explicit summary is wrapped in the list, and not cut short
    app.command(short_help=str(command.__doc__).partition("\n")[0])(command)


@app.callback(
    no_args_is_help=True,
    epilog="To write a model's numba module and LaTeX document: python -m symdyn.derive MODEL",
)
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A compiler for learning dynamics. MODEL is a built-in name or the path of a model file."""


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def run(program: typer.Typer, name: str, arguments: list[str] | None = None) -> int:
    """Run a program and return its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", SymdynWarning)
            warnings.showwarning = _show_warning
            try:
                program(arguments, prog_name=name)
            finally:
                sys.stdout.flush()  # a short output meets a full disk only now
    except SystemExit as stop:
        return int(stop.code or 0)
    except SymdynError as error:
        return _report_error(str(error), error.exit_status)
    except MemoryError:
        return _report_error("out of memory; ask for a smaller problem", 1)
    except OSError as error:  # a limit of the system, such as that on open files
        return _report_error(str(error), ArgumentError.exit_status)
    return 0


def _report_error(message: str, status: int) -> int:
    with suppress(ArgumentError):  # standard error has failed too, and only the status can tell
        print(f"error: {message}", file=sys.stderr)
    return status


def main(program: typer.Typer = app, name: str = "symdyn") -> None:
    """Be the whole process. Importing and compiling make millions of objects that all last."""
    gc.set_threshold(100_000, 20, 20)
    os.environ.setdefault("SYMPY_CACHE_SIZE", "50000")  # with its own 1000, SymPy repeats work
    for setting in _IGNORED_SETTINGS:
        os.environ.pop(setting, None)
    guard_streams()
    status = run(program, name)
    gc.freeze()  # or they would all be searched for cycles on the way out
    sys.exit(status)
