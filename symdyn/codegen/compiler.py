"""The one setting under which numba cannot run symdyn's code."""

from symdyn.core.errors import UnsupportedError


def require_compiler() -> None:
    """As plain Python, generated code would raise on overflow, and the simulator cannot run."""
    import numba  # slow, so only where code is run

    if numba.config.DISABLE_JIT:
        raise UnsupportedError(
            "NUMBA_DISABLE_JIT is set, but symdyn's code runs only when compiled; unset it"
        )
