"""Finding and reading model files."""

import os
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from symdyn.core.errors import ArgumentError, ModelError, quote, suggest_name
from symdyn.core.files import decode_text
from symdyn.model import limits
from symdyn.model.build import declare
from symdyn.model.declaration import Declaration
from symdyn.model.spelling import as_data

_PACKAGE = Path(__file__).resolve().parent.parent
BUILTIN = _PACKAGE / "_builtin" if (_PACKAGE / "_builtin").is_dir() else _PACKAGE.parent
"""The folder that holds derivations/ and generated/: inside a wheel, or the checkout."""

# A string need not be closed to match, so that no text is scanned twice.
_STRING_OR_COMMENT = (
    r"""["]{3}(?:\\.|(?!"{3}).)*+"*|'{3}.*?(?:'{3,5}|\Z)|"(?:\\.|[^"\\\n])*+"?|'[^'\n]*'?|#[^\n]*"""
)


def list_builtin_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted((BUILTIN / "derivations").glob("*.toml"))}


def read_model(model: str | os.PathLike[str]) -> Declaration:
    """A built-in by name, or a model file by path."""
    builtins = list_builtin_models()
    path = builtins.get(model, Path(model)) if isinstance(model, str) else Path(model)
    try:
        return declare({"name": path.stem[: limits.MAX_NAME], **_apply_extends(path)})
    except FileNotFoundError:
        hint = suggest_name(path.stem, builtins)
        raise ModelError(f"{quote(model, 200)} is no built-in model and no file{hint}") from None
    except OSError as error:
        unread = quote(error.filename or model, 200)
        raise ModelError(f"cannot read {unread}: {error.strerror}") from error
    except ModelError as error:
        raise ModelError(f"{path.name}: {error}") from None


def _apply_extends(path: Path, depth: int = 0) -> dict[str, Any]:
    """A file's tables, laid over those of the built-in or the file that it ``extends``."""
    tables = read_tables(path)
    if (name := tables.pop("extends", None)) is None:
        return tables
    if not isinstance(name, str) or depth >= limits.MAX_EXTENDS:
        raise ModelError(
            f"extends: expected a built-in's name or a path, with at most {limits.MAX_EXTENDS} "
            "files in a chain and no circle"
        )
    builtins = list_builtin_models()
    parent = builtins.get(name, path.parent / name)
    if not os.path.isfile(parent):  # nor a pipe or a device, which could keep us waiting
        hint = suggest_name(name, builtins)
        raise ModelError(f"extends: {quote(name)} is no built-in and no file{hint}")
    try:
        base = _apply_extends(parent, depth + 1)
    except ModelError as error:
        raise (error if depth else ModelError(f"in {quote(name)}: {error}")) from None
    base.pop("name", None)
    if "clusters" in tables:  # constants describe the clusters that they were declared with
        base.pop("constants", None)
    return _merge_tables(base, tables)


def _merge_tables(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merge_tables(base.get(key), value) for key, value in changes.items()}


def read_tables(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        raw = file.read(limits.MAX_FILE_BYTES + 1)
    if len(raw) > limits.MAX_FILE_BYTES:
        raise ModelError(f"a model file has at most {limits.MAX_FILE_BYTES:,} bytes")
    try:
        text = decode_text(raw, "the file").content
    except ArgumentError as error:
        raise ModelError(str(error)) from None
    text = re.sub(r"\r\n?", "\n", unicodedata.normalize("NFC", text)).replace(
        "\N{NO-BREAK SPACE}", " "
    )
    if any(len(line) > 10 * limits.MAX_CHARACTERS for line in text.split("\n")):
        raise ModelError(f"a line has at most {10 * limits.MAX_CHARACTERS:,} characters")
    bare = re.sub(_STRING_OR_COMMENT, "", text, flags=re.S)
    if any(run.count(".") >= limits.MAX_DEPTH for run in re.split(r"[\n,=]", bare)):
        raise ModelError(limits.TABLES_TOO_DEEP)  # tomllib takes quadratic memory over such a key
    text = re.sub(f"({_STRING_OR_COMMENT})|[−–]", lambda match: match[1] or "-", text, flags=re.S)
    try:
        tables = tomllib.loads(text)
    except RecursionError:
        raise ModelError(limits.TABLES_TOO_DEEP) from None
    except ValueError as error:
        raise ModelError(f"this is not valid TOML: {error}") from None
    return dict(as_data(tables))
