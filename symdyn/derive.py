"""python -m symdyn.derive: write each model's numba module and LaTeX document, or check them."""

from symdyn.core.interrupts import exit_on_interrupt

if __name__ == "__main__":
    exit_on_interrupt()  # before the slow imports

import difflib
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from symdyn.cli.app import main, new_app
from symdyn.core.errors import ArgumentError
from symdyn.core.files import read_own_text, write_texts
from symdyn.core.progress import show_work
from symdyn.model.instance import instantiate
from symdyn.model.reader import list_builtin_models, read_model
from symdyn.pipeline import Pipeline
from symdyn.writing.typesetting import typeset_model

app = new_app()
_OWN_HEADER = re.compile(r".*symdyn.*Do not edit")


def _generate_files(models: list[str]) -> dict[str, str]:
    """The text of each file, by its name."""
    instances = [instantiate(read_model(model)) for model in models]
    files: dict[str, str] = {}
    with show_work("deriving") as progress:
        for done, instance in enumerate(instances, 1):
            stem = re.sub(r"[^A-Za-z0-9_-]+", "_", instance.declaration.name).strip("_-") or "model"
            if f"{stem}.py" in files:
                raise ArgumentError(f"two of the models would both be written to {stem}.py")
            pipeline = Pipeline(instance)
            files[f"{stem}.py"], files[f"{stem}.tex"] = pipeline.lower(), typeset_model(pipeline)
            progress(done / len(instances))
    return files


@app.command()
def derive(
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODEL", help="Names or files. Default: every built-in."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("generated"),
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; fail if a file is stale or an orphan.")
    ] = False,
) -> None:
    """Write each model's numba module and LaTeX document."""
    wanted = _generate_files(list(dict.fromkeys(models or list_builtin_models())))
    stale = {name: text for name, text in wanted.items() if read_own_text(out / name) != text}
    others = (
        [] if models else sorted(path for end in ("py", "tex") for path in out.glob(f"*.{end}"))
    )
    orphans = [path for path in others if path.name not in wanted and path.name[0] != "."]
    if check:
        for name, text in stale.items():
            found, path = read_own_text(out / name), str(out / name)
            print(f"{'missing' if found is None else 'stale'}: {path}")
            old, new = (found or "").splitlines(keepends=True), text.splitlines(keepends=True)
            sys.stdout.writelines(difflib.unified_diff(old, new, path, f"{path} (derived)"))
        for orphan in orphans:
            print(f"orphan: {orphan}")
        print(f"{len(wanted) - len(stale)} of {len(wanted)} files are up to date", file=sys.stderr)
        raise typer.Exit(1 if stale or orphans else 0)
    write_texts({out / name: text for name, text in stale.items()})
    for name in stale:
        print(f"wrote {out / name}", file=sys.stderr)
    for orphan in orphans:
        if _OWN_HEADER.match(read_own_text(orphan) or ""):
            orphan.unlink()
            print(f"removed the orphan {orphan}", file=sys.stderr)
        else:
            print(f"left {orphan}, which symdyn did not write", file=sys.stderr)
    print(f"{len(wanted)} files are up to date in {out}", file=sys.stderr)


if __name__ == "__main__":
    main(app, "python -m symdyn.derive")
