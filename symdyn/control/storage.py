"""Protocols in files: as JSON that opens again, and as a table of steps for a training loop."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from symdyn.control.optimum import Optimum
from symdyn.core.arguments import check_whole_number
from symdyn.core.caveats import warn
from symdyn.core.dataset import FORMAT_VERSION, as_plain_data, describe_provenance
from symdyn.core.errors import ArgumentError, SymdynError
from symdyn.core.files import decode_text, write_text
from symdyn.model.build import declare
from symdyn.model.declaration import Declaration
from symdyn.model.instance import Instance
from symdyn.theory.constants import configure

MAX_FILE_BYTES = 20_000_000


def check_protocol_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() != ".json":
        raise ArgumentError(f"cannot write {path}: the name of a protocol must end in .json")


def save_protocol(optimum: Optimum, instance: Instance, path: str | os.PathLike[str]) -> None:
    """The file holds the model too, so it needs no other."""
    check_protocol_name(path)
    model = {"declaration": instance.declaration.source, "settings": instance.settings}
    content = describe_provenance("protocol") | optimum.collect_content() | model
    write_text(path, json.dumps(as_plain_data(content), indent=1) + "\n")


def load_protocol(path: str | os.PathLike[str]) -> tuple[Optimum, Instance]:
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from error
    if len(raw) > MAX_FILE_BYTES:
        raise ArgumentError(f"{path}: a protocol's file has at most {MAX_FILE_BYTES:,} bytes")
    try:
        content = json.loads(decode_text(raw, "it").content)
        if not isinstance(content, dict) or content.get("kind") != "protocol":
            raise ValueError("it was not saved by `optimize --out` or Protocol.save")
        if (version := int(content["format_version"])) > FORMAT_VERSION:
            raise ValueError(f"it has format version {version}; upgrade symdyn to read it")
        instance = configure(declare(content["declaration"]), content["settings"])
        return Optimum.read_content(content), instance
    except json.JSONDecodeError as error:
        raise ArgumentError(
            f"cannot read {path} as a protocol: it is not JSON, from line {error.lineno} on; "
            "give the file that `optimize --out` saved"
        ) from None
    except KeyError as error:
        raise ArgumentError(f"cannot read {path} as a protocol: {error} is missing") from None
    except (
        ValueError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
        SymdynError,
    ) as error:
        raise ArgumentError(f"cannot read {path} as a protocol: {error}") from None


def apply_saved_protocol(
    path: str | os.PathLike[str], declaration: Declaration, changes: Mapping[str, Any]
) -> Instance:
    """The model under it. Its user is told if it was found for other values."""
    optimum, own = load_protocol(path)
    if twice := sorted(changes.keys() & optimum.controls.keys()):
        raise ArgumentError(f"{twice[0]} is set, and also follows the protocol; leave one out")
    instance = configure(declaration, {**changes, **optimum.schedules})
    theirs, ours = own.parameters, configure(declaration, changes).parameters
    others = [
        x
        for x in theirs
        if x not in optimum.controls and not np.array_equal(theirs[x], ours.get(x, ()))
    ]
    if others:
        values = ", ".join(x if np.ndim(theirs[x]) else f"{x} = {theirs[x]}" for x in others[:6])
        warn(
            f"{path} was found for {own.declaration.name} with other values: {values}; "
            "they are not taken from it, so set them again if you mean them"
        )
    return instance


def tabulate_steps(optimum: Optimum, dim: int) -> dict[str, np.ndarray]:
    """A row for each step at which a control changes. Steps count from 0, and t is steps/dim."""
    dim = check_whole_number(dim, "dim", 1, 10**12)
    if clash := {"step", "t"} & optimum.controls.keys():
        raise ArgumentError(f"the table has a column {clash.pop()} of its own; rename that control")
    steps = np.ceil(optimum.edges * dim - 1e-9).astype(np.int64)
    is_taken = np.diff(steps) > 0
    steps, values = steps[:-1][is_taken], np.transpose(list(optimum.controls.values()))[is_taken]
    is_new = np.diff(values, axis=0, prepend=np.nan).any(axis=1)
    columns = dict(zip(optimum.controls, values[is_new].T, strict=True))
    return {"step": steps[is_new], "t": steps[is_new] / dim, **columns}
