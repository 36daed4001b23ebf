"""Errors that say whose problem it is. Each class carries the exit status of the commands."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray as xr


class SymdynError(Exception):
    """The root of every error that symdyn raises on purpose.

    Attributes
    ----------
    exit_status : int
        What a command that meets this error exits with.

    Examples
    --------
    >>> try:
    ...     symdyn.load("comittee")
    ... except symdyn.SymdynError as error:
    ...     print(error.exit_status)
    2
    """

    exit_status = 1


class ModelError(SymdynError, ValueError):
    """A declaration, or a value given to one of its parameters, makes no sense.

    Examples
    --------
    >>> symdyn.load("committee", etta=0.1)
    Traceback (most recent call last):
    symdyn.core.errors.ModelError: unknown parameter 'etta'; did you mean 'eta'?
    """

    exit_status = 2


class ArgumentError(SymdynError, ValueError):
    """An argument, a flag or a data file makes no sense.

    Examples
    --------
    >>> symdyn.load("committee").solve([-1])
    Traceback (most recent call last):
    symdyn.core.errors.ArgumentError: times: expected a list of finite numbers, ...
    """

    exit_status = 2


class UnsupportedError(SymdynError):
    """The request makes sense but is out of reach. The message says what would work.

    Examples
    --------
    >>> symdyn.load("phase_retrieval").derive().closed_form()
    Traceback (most recent call last):
    symdyn.core.errors.UnsupportedError: ...
    """

    exit_status = 2


class RunError(SymdynError):
    """A computation started and failed.

    Attributes
    ----------
    partial : Result or None
        The result at those of the wanted times that came before the failure, if there are any.

    Examples
    --------
    >>> try:
    ...     symdyn.Model(equations={"x": "x^2"}, initial={"x": 1}).solve([0.5, 2])
    ... except symdyn.RunError as error:
    ...     print(error.partial.x.values.round(6))
    [2.]
    """

    partial: "xr.Dataset | None" = None


class DivergenceError(RunError):
    """The dynamics left the range of numbers.

    Parameters
    ----------
    message : str
        What happened.
    time : float
        When it happened.

    Examples
    --------
    >>> try:
    ...     symdyn.Model(equations={"x": "x^2"}, initial={"x": 1}).solve([2])
    ... except symdyn.DivergenceError as error:
    ...     print(round(error.time, 3))
    1.0
    """

    def __init__(self, message: str, time: float) -> None:
        super().__init__(message, time)
        self.time = time

    def __str__(self) -> str:
        return str(self.args[0])


class SymdynWarning(UserWarning):
    """The result stands, but with a caveat.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=symdyn.SymdynWarning):
    ...     result = symdyn.load("phase_retrieval").solve([1])  # any caveat would now raise
    """


def attach_partial(error: RunError, data: "xr.Dataset") -> RunError:
    """``error``, carrying ``data`` unless that has no times."""
    error.partial = data if data.sizes["t"] else None
    return error


def suggest_name(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or a list of them."""
    names = sorted(known)
    folded = {other.casefold(): other for other in names}
    nearest = get_close_matches(name.casefold(), folded, n=1, cutoff=0.6)
    if nearest:
        return f"; did you mean {folded[nearest[0]]!r}?"
    if not names:
        return ""
    return f"; known: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}"


def quote(text: object, width: int = 60) -> str:
    """Users' text for a message: quoted, on one line, and cut if it is long."""
    text = str(text)
    return repr(text if len(text) <= width else text[: width - 3] + "...")


def check_known(
    names: Iterable[str],
    known: Collection[str],
    kind: str,
    error: type[SymdynError] = ArgumentError,
) -> None:
    """Refuse the first of ``names`` that is not ``known``, and suggest the nearest that is."""
    for name in names:
        if name not in known:
            raise error(f"unknown {kind} {quote(name)}{suggest_name(name, known)}")
