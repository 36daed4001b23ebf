"""The names of a result as labels for matplotlib, in the notation of the model's LaTeX."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from symdyn.notation.names import Notation


def escape_label(text: str) -> str:
    """Users' text as a label: never read as mathematics, never hidden from a legend."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


class MathLabels:
    """``labels("Q", ["1", "2"])`` is Q₁₂. A name with other than plain letters stays text."""

    def __init__(self, display: Mapping[str, str] | None = None, names: Iterable[str] = ()) -> None:
        self._notation = Notation(display)
        for name in names:  # the first of two that look alike goes without a prime
            self._write(name, ())

    @classmethod
    def of(cls, attrs: Mapping[Any, Any], names: Iterable[str] = ()) -> Self:
        """From the attributes of a result."""
        return cls(json.loads(attrs.get("symbols", "{}")), names)

    def __call__(self, name: str, indices: Sequence[str] = ()) -> str:
        if math := self._write(name, indices):
            return f"${math}$"
        return escape_label(f"{name}[{','.join(indices)}]" if indices else name)

    def list_letters(self, names: Iterable[str]) -> list[str]:
        """The different letters of ``names``, without their subscripts and superscripts."""
        return list(dict.fromkeys(self._notation(name).base for name in names))

    def label_entry(self, entry: str) -> str:
        """Of a table's column, such as ``Q[0,1]``. Indices count from 1, as in the LaTeX."""
        if match := re.fullmatch(r"(.+)\[([\d, ]+)\]", entry):
            return self(match[1], [str(int(index) + 1) for index in match[2].split(",")])
        return self(entry)

    def _write(self, name: str, indices: Sequence[str]) -> str | None:
        """Rates are named like ``Q'``, and gradients like ``dQ/deta``."""
        if match := re.fullmatch(r"(.+)'", name):
            own = self._write(match[1], indices)
            return own and rf"\mathrm{{d}}{own}/\mathrm{{d}}t"
        if match := re.fullmatch(r"d(.+)/d(.+)", name):
            above, below = self._write(match[1], indices), self._write(match[2], ())
            return above and below and rf"\partial {above}/\partial {below}"
        latex = str(self._notation(name, indices))
        return None if r"\text" in latex else latex.replace(r"\_", r"\ ")
