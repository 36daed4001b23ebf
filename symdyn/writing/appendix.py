"""A paper's appendix for one model, as a folder that pdflatex compiles."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from symdyn.check.check import check_theory
from symdyn.check.verdict import Verdict
from symdyn.core.arguments import check_times
from symdyn.core.dataset import save_dataset
from symdyn.core.errors import ArgumentError, RunError, SymdynError, UnsupportedError
from symdyn.core.files import check_writable, read_own_text, replace_atomically, write_texts
from symdyn.core.progress import show_work
from symdyn.core.report import Report
from symdyn.latex.frame import Document, is_own_document
from symdyn.model.axes import parse_entry
from symdyn.model.instance import Instance
from symdyn.pipeline import Pipeline
from symdyn.version import __version__
from symdyn.writing.comparison import SideBySide, compare_with_sgd, solve_alone
from symdyn.writing.evidence import write_evidence
from symdyn.writing.laws import LAW, list_further_parts
from symdyn.writing.typesetting import Typesetter

DOCUMENT, FIGURE, DECLARATION = "appendix.tex", "figure.pdf", "declaration.toml"
THEORY, RUNS = "theory.csv", "sgd.csv"
WIDEST_FIGURE = 7.6
"""In inches."""
MAX_LISTED_LINES = 150


@dataclass(frozen=True, repr=False)
class Appendix(Report):
    """What `Model.appendix` wrote.

    Attributes
    ----------
    files : list of pathlib.Path
        The document, and then the files that go with it.
    verdict : Verdict or None
        The test against SGD. A plain system of equations has none.
    omitted : dict
        The parts that the model does not have, each with the reason.

    Examples
    --------
    >>> symdyn.load("enzyme").appendix("paper", laws=False).files[0].name
    'appendix.tex'
    """

    files: list[Path]
    verdict: Verdict | None
    omitted: dict[str, str]

    def _write_lines(self) -> Iterator[str]:
        document = self.files[0]
        yield f"wrote {document}; run pdflatex {document.name} in that folder"
        yield from (f"left out, {part}: {reason}" for part, reason in self.omitted.items())
        if self.verdict is not None:
            yield repr(self.verdict)

    def _collect_content(self) -> dict[str, Any]:
        verdict = None if self.verdict is None else self.verdict.to_dict()
        return {"files": list(map(str, self.files)), "verdict": verdict, "omitted": self.omitted}


def write_appendix(
    typesetter: Typesetter,
    folder: str | os.PathLike[str],
    times: Any,
    names: Any,
    laws: bool | Sequence[str],
    check_options: dict[str, Any],
) -> Appendix:
    """Nothing is written until all has been derived."""
    pipeline, omitted = typesetter.pipeline, dict[str, str]()
    paths = _choose_paths(Path(folder).expanduser())
    _check_names(pipeline, names)
    parts = list_further_parts(pipeline, laws)
    declaration = _write_declaration(pipeline.instance)
    page = typesetter.open_document(f"Appendix: {pipeline.instance.declaration.name}")
    typesetter.write_theory(page)
    for title, derive in parts.items():
        try:
            with show_work(title.lower()):
                document = derive()
            _, is_law, name = title.partition(LAW)
            page.include(LAW + page.math(parse_entry(name)) if is_law else title, document)
        except SymdynError as error:
            omitted[title[0].lower() + title[1:]] = str(error)
    verdict, curves = _gather_evidence(pipeline, times, check_options, omitted)
    figure = curves.draw(names)
    if figure.get_figwidth() > WIDEST_FIGURE:  # or its lettering would shrink too far
        figure.set_size_inches(WIDEST_FIGURE, figure.get_figheight() * 0.9)
    write_evidence(page, verdict, curves, FIGURE, figure.get_figwidth(), omitted)
    typesetter.write_parameters(page)
    _list_declaration(page, declaration)

    from symdyn.plots.style import save_figure

    tables = {THEORY: curves.theory} | ({} if curves.sgd is None else {RUNS: curves.sgd})
    with ExitStack() as stack:
        save_figure(figure, stack.enter_context(replace_atomically(paths[FIGURE])))
        for name, data in tables.items():
            save_dataset(data, stack.enter_context(replace_atomically(paths[name])))
        write_texts({paths[DOCUMENT]: str(page), paths[DECLARATION]: declaration})
    if curves.sgd is None:
        paths.pop(RUNS).unlink(missing_ok=True)
    return Appendix(list(paths.values()), verdict, omitted)


def _choose_paths(folder: Path) -> dict[str, Path]:
    """Files of these names are replaced only in a folder that holds an earlier appendix."""
    paths = {name: folder / name for name in (DOCUMENT, FIGURE, DECLARATION, THEORY, RUNS)}
    for path in paths.values():
        check_writable(path)
    present = [path for path in paths.values() if path.exists()]
    if present and not is_own_document(read_own_text(paths[DOCUMENT]) or ""):
        raise ArgumentError(
            f"{present[0]} exists, and symdyn did not write it; choose another folder"
        )
    return paths


def _check_names(pipeline: Pipeline, names: Any) -> None:
    """Before the long work, and not after it."""
    if names:
        solve_alone(pipeline, np.zeros(1)).draw(names)


def _gather_evidence(
    pipeline: Pipeline, times: Any, options: dict[str, Any], omitted: dict[str, str]
) -> tuple[Verdict | None, SideBySide]:
    times = None if times is None else check_times(times)
    if pipeline.instance.declaration.learning:
        try:
            with show_work("checking"):
                verdict = check_theory(pipeline.dynamics, times, **options)
                assert verdict.statistics
                plan = verdict.statistics.plan
                dim, seed, jobs = (options[name] for name in ("dim", "seed", "jobs"))
                return verdict, compare_with_sgd(pipeline, plan, dim, seed, jobs)
        except (UnsupportedError, RunError) as error:
            omitted["the test against SGD"] = str(error)
    return None, solve_alone(pipeline, times)


def _write_declaration(instance: Instance) -> str:
    """The model file, with what was set. A protocol's staircases have no place in one."""
    declaration = instance.declaration.learning or instance.declaration
    source = dict(declaration.source)
    if "parameters" in source:
        given = instance.list_given_parameters()
        source["parameters"] = {
            name: default if isinstance(given[name], dict) else given[name]
            for name, default in source["parameters"].items()
        }
    return tomlkit.dumps({key: value for key, value in source.items() if value is not None})


def _list_declaration(page: Document, declaration: str) -> None:
    page.section("Declaration")
    page.text(f"All of the above was derived by symdyn {__version__} from this model file.")
    lines = declaration.splitlines()
    page.listing(lines[:MAX_LISTED_LINES])
    if len(lines) > MAX_LISTED_LINES:
        page.text(f"The rest is in the file {DECLARATION}.")
