"""What all findings have in common: they print as text, and convert to JSON's types."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from symdyn.core.dataset import as_plain_data
from symdyn.core.settings import with_default_settings


class Report(ABC):
    """A finding. Print it to read it."""

    @abstractmethod
    def _write_lines(self) -> Iterable[str]:
        """The text, a line at a time."""

    @abstractmethod
    def _collect_content(self) -> Mapping[str, Any]:
        """What `to_dict` gives. It may hold arrays and formulas."""

    @with_default_settings
    def __repr__(self) -> str:
        return "\n".join(self._write_lines())

    @with_default_settings
    def to_dict(self) -> dict[str, Any]:
        """Give the content in JSON's types, as the command's ``--json`` does.

        Returns
        -------
        dict
            Arrays are lists, formulas are text, and a number that is not finite is None.

        Examples
        --------
        >>> symdyn.load("teacher_mixture").analyze().to_dict()["fate"]
        'settles'
        """
        return as_plain_data(dict(self._collect_content()))
