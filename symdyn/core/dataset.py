"""The labelled form of every numeric result, and how it is stored."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symdyn.core.errors import ArgumentError
from symdyn.core.files import explain_write_error, replace_atomically
from symdyn.version import __version__

if TYPE_CHECKING:
    import xarray as xr  # slow to import, and a command that only prints has no need of it

FORMAT_VERSION = 1
SUFFIXES = (".csv", ".nc")
_SLASH = "\N{DIVISION SLASH}"  # NetCDF allows no plain one in a name


def as_plain_data(value: Any) -> Any:
    """``value`` in JSON's types. Numbers that are not finite become None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain_data(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)


def record_provenance(data: xr.Dataset, kind: str, **details: Any) -> xr.Dataset:
    return data.assign_attrs(describe_provenance(kind, **details))


def describe_provenance(kind: str, **details: Any) -> dict[str, Any]:
    """How a result was made, as attributes. What NetCDF cannot hold is kept as JSON text."""
    attrs: dict[str, Any] = {
        "kind": kind,
        "symdyn_version": __version__,
        "format_version": FORMAT_VERSION,
    }
    for key, value in details.items():
        fits = isinstance(value, str | float) or (type(value) is int and abs(value) < 2**31)
        attrs[key] = value if fits else json.dumps(as_plain_data(value))
    return attrs


class TimeSeries(NamedTuple):
    """A result over time, before it is a Dataset. Each of its ``values`` has the time first."""

    times: np.ndarray
    values: Mapping[str, np.ndarray]
    attrs: Mapping[str, Any]

    def label(self, kind: type[xr.Dataset] | None = None) -> xr.Dataset:
        return make_time_series(self.times, self.values, kind=kind, attrs=self.attrs)

    def list_columns(self) -> dict[str, np.ndarray]:
        table = {"t": self.times}
        for name, array in self.values.items():
            table |= _split_entries(name, array, 1)
        return table


def name_axes(name: str, count: int) -> tuple[str, ...]:
    """``Q``, ``Q'`` and ``Q_std`` all have ``Q_i`` and ``Q_j``."""
    stem = name.removesuffix("'").removesuffix("_std")
    return tuple(f"{stem}_{letter}" for letter in "ijkl"[:count])


def make_time_series(
    times: np.ndarray,
    values: Mapping[str, np.ndarray],
    *shared: str,
    kind: type[xr.Dataset] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Arrays by time, any ``shared`` axes, and their own."""
    import pandas as pd
    import xarray as xr

    variables = {}
    for name, array in values.items():
        count = array.ndim - 1 - len(shared)
        axes = name_axes(name, count)
        if "/" in name:  # a derivative has the axes of its quantity, and then of its parameter
            quantity, parameter = (part[1:] for part in name.split("/"))
            own = values[quantity].ndim - 1 - len(shared)
            axes = (*name_axes(quantity, own), *name_axes(f"d{parameter}", count - own))
        variables[name] = xr.Variable(("t", *shared, *axes), array, fastpath=True)
    # Given plain arrays, xarray imports Dask to ask whether they are its own.
    return (kind or xr.Dataset)(variables, coords={"t": pd.Index(times)}, attrs=attrs)


def list_arrays(data: xr.Dataset) -> dict[str, np.ndarray]:
    return {str(name): data[name].values for name in (*data.coords, *data.data_vars)}


def list_columns(data: xr.Dataset) -> dict[str, np.ndarray]:
    """One column a number, one row a point of the axes that have coordinates."""
    import xarray as xr

    rows = [str(axis) for axis in data.coords if axis in data.dims]
    grid = xr.broadcast(*(data[axis] for axis in rows))
    table = {axis: values.values.ravel() for axis, values in zip(rows, grid, strict=True)}
    for name, variable in data.data_vars.items():
        full = variable.broadcast_like(grid[0]).transpose(*rows, ...) if rows else variable
        table |= _split_entries(str(name), full.values, len(rows))
    return table


def _split_entries(name: str, array: np.ndarray, leading: int) -> dict[str, np.ndarray]:
    """A column for each entry, over the ``leading`` axes."""
    return {
        f"{name}[{','.join(map(str, index))}]" if index else name: array[(..., *index)].ravel()
        for index in np.ndindex(array.shape[leading:])
    }


def as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a cell of text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell[:1] in tuple("=+-@\t\r") else cell


def check_suffix(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in SUFFIXES:
        raise ArgumentError(f"cannot write {path}: the name must end in .csv or .nc (NetCDF)")


def save_dataset(data: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write CSV or NetCDF, by the ending of ``path``."""
    import pandas as pd

    check_suffix(path)
    with replace_atomically(path) as temporary:
        if temporary.suffix.lower() == ".nc":
            temporary.write_bytes(_encode_netcdf(data, path))
        else:
            table = pd.DataFrame(list_columns(data)).rename(columns=as_text).map(as_text)
            table.to_csv(temporary, index=False, lineterminator="\n")


def _encode_netcdf(data: xr.Dataset, path: str | os.PathLike[str]) -> memoryview:
    """The file is made in memory, since HDF5 crashes the process after a write of its own fails."""
    if derivatives := {name: name.replace("/", _SLASH) for name in map(str, data) if "/" in name}:
        data = data.rename_vars(derivatives).assign_attrs(has_derivatives=1)
    try:
        return data.to_netcdf(engine="h5netcdf")
    except (ValueError, TypeError) as error:  # a name or an attribute that the format cannot hold
        raise explain_write_error(path, error) from error


def open_stored(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read a NetCDF file that `save_dataset` wrote."""
    import xarray as xr

    try:
        data = xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot read {path} as a symdyn result: {error}") from error
    version = data.attrs.get("format_version")
    if version is None:
        raise ArgumentError(f"{path} is not a symdyn result: it has no format version")
    if version > FORMAT_VERSION:
        raise ArgumentError(f"{path} has format version {version}; upgrade symdyn to read it")
    if data.attrs.pop("has_derivatives", None):
        data = data.rename_vars({name: str(name).replace(_SLASH, "/") for name in data})
    return data
