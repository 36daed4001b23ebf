"""Open the data, and find which of its columns are the label, the groups and the features."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError, quote
from symdyn.forecasting.tables import cells, formats
from symdyn.forecasting.tables.source import TableSource, merge_copies

_SAVED_INDEX = re.compile(r"(Unnamed: 0(\.\d+)?|row[._]?names?|\.\.\.1|__index_level_\d__)?")
"""The headers that pandas and R give the row names: none, or one of these."""


@dataclass(frozen=True)
class Roles:
    """Positions in a source."""

    label: int
    groups: list[int]

    @property
    def positions(self) -> list[int]:
        return [self.label, *self.groups]


def names_columns(role: Any, data: Any) -> bool:
    """Whether ``role`` names a column or lists several, and is not the values themselves."""
    if not isinstance(role, list | tuple):
        return isinstance(role, str | int)
    if not role or not all(isinstance(name, str) for name in role):
        return False
    if isinstance(data, str | os.PathLike):
        return True
    columns = {name for name, _ in formats.list_columns(data)}
    return len(set(role)) == len(role) and columns.issuperset(role)


def open_source(
    data: Any, label: Any, group: Any, title: str, no_header: bool, encoding: str | None
) -> tuple[TableSource, Roles]:
    roles = {"label": label} if group is None else {"label": label, "group": group}
    named = {
        role: [str(name) for name in (value if isinstance(value, list | tuple) else [value])]
        for role, value in roles.items()
        if names_columns(value, data)
    }
    given = {role: formats.as_array(value) for role, value in roles.items() if role not in named}
    if isinstance(data, str | os.PathLike):
        if given:
            raise ArgumentError("with a file, the label and the group must be names of columns")
        wanted = [name for names in named.values() for name in names]
        source = formats.open_file(data, wanted, no_header, encoding)
    else:
        arrays = formats.list_columns(data)
        for role, values in given.items():
            _warn_of_order(data, roles[role], role)
            if (own := getattr(roles[role], "name", None)) is not None:
                arrays = _without_column(arrays, str(own), values, role)
        source = formats.open_arrays(title, [*arrays, *given.items()])
    source = merge_copies(source, len(given))
    found = {role: [len(source.names) - len(given) + i] for i, role in enumerate(given)}
    found |= {role: source.find_positions(names) for role, names in named.items()}
    if len(found["label"]) > 1:
        raise ArgumentError("the label must be one column")
    chosen = Roles(found["label"][0], found.get("group", []))
    if len(set(chosen.positions)) < len(chosen.positions):
        raise ArgumentError("the label and the groups must be different columns")
    return source, chosen


def choose_features(
    source: TableSource, roles: Roles, features: Sequence[str] | None, ignore: Sequence[str]
) -> list[int]:
    ignored = set(source.find_positions(ignore))
    if features is None:
        taken = ignored | set(roles.positions)
        return _without_index(source, [i for i in range(len(source.names)) if i not in taken])
    chosen = [i for i in source.find_positions(features) if i not in ignored]
    if roles.label in chosen:
        raise ArgumentError("the label cannot also be a feature")
    if len(set(chosen)) < len(chosen):
        raise ArgumentError("a feature is named twice")
    return chosen


def _without_index(source: TableSource, positions: list[int]) -> list[int]:
    kept = []
    for position in positions:
        name = source.names[position]
        if _SAVED_INDEX.fullmatch(name) or name in source.index:
            warn(
                f"{source.title}: column {position + 1} ({quote(name) if name else 'no name'}) "
                "is a saved row index, and is left out; --features can include it"
            )
        else:
            kept.append(position)
    return kept


def _warn_of_order(data: Any, values: Any, role: str) -> None:
    if isinstance(data, pd.DataFrame) and isinstance(values, pd.Series):
        ours, theirs = data.index, values.index
        if len(ours) == len(theirs) and not ours.equals(theirs) and theirs.isin(ours).all():
            warn(f"the {role}'s index is in another order than the data's; rows pair by position")


def _without_column(
    arrays: list[tuple[str, Any]], name: str, values: np.ndarray, role: str
) -> list[tuple[str, Any]]:
    """frame["y"] beside the frame means that column. frame["age"] > 40 only has its name."""
    column = dict(arrays).get(name)
    if column is None:
        return arrays
    if column.shape == values.shape and cells.as_strings(column) == cells.as_strings(values):
        return [pair for pair in arrays if pair[0] != name]
    warn(
        f"the {role} is named {quote(name)} but differs from that column, "
        "which stays a feature unless it is ignored"
    )
    return arrays
