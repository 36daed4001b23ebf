"""Ctrl-C in a command. This comes before all other imports, so it may use no slow one.

A `KeyboardInterrupt` is not enough: inside an import or one of LLVM's callbacks it is printed and
lost, or turns into another error, and elsewhere it waits for every thread. So the process ends at
once. That loses nothing, since files are renamed into place and a sweep's journal survives a kill.
"""

import os
import signal
from contextlib import suppress

INTERRUPTED = 128 + signal.SIGINT
"""The exit status, as in a shell."""

unfinished_files: set[os.PathLike[str]] = set()
"""Temporary files that are being written, and are to be removed."""


def exit_on_interrupt() -> None:
    """Take over Ctrl-C, unless the process was started with it ignored, as in the background."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_at_once)


def _exit_at_once(*_: object) -> None:
    for path in list(unfinished_files):
        with suppress(OSError):
            os.unlink(path)
    os._exit(INTERRUPTED)
