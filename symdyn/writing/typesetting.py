"""A model's whole document, or single equations, from whichever formulation it has."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from symdyn.closed_form.latex import ClosedFormLatex
from symdyn.closed_form.solution import find_closed_form
from symdyn.latex.diffusion import typeset_diffusion
from symdyn.latex.excerpts import write_excerpts
from symdyn.latex.frame import Document
from symdyn.latex.manuscript import Manuscript, prepare_manuscript, shorten_manuscript
from symdyn.latex.model import make_printer, write_sections
from symdyn.latex.problem import write_parameters
from symdyn.latex.values import choose_values, prepare_with_values, put_in_values
from symdyn.model.axes import name_of
from symdyn.networks.latex import write_network_excerpts, write_network_sections
from symdyn.networks.reduction import NetworkFormulation
from symdyn.networks.structure import Network
from symdyn.pipeline import Pipeline
from symdyn.theory.diffusion import derive_diffusion

_ARTICLE, _NUMBER = 345.0, 20.0
"""The text width of a plain article, and the room for an equation's number, in points."""


@dataclass(frozen=True, eq=False)
class Typesetter:
    """``with_values``, parameters are replaced by their values, except for those in ``keep``."""

    pipeline: Pipeline
    with_values: bool = False
    keep: Collection[str] = ()

    @classmethod
    def of(cls, pipeline: Pipeline, values: bool, keep: str | Sequence[str]) -> Self:
        kept = [keep] if isinstance(keep, str) else list(keep)
        return cls(pipeline, values or bool(kept), kept)

    @cached_property
    def _values(self) -> dict[str, np.ndarray]:
        if not self.with_values:
            return {}
        keep = list(self.keep)
        if isinstance(formulation := self.pipeline.formulation, NetworkFormulation):
            keep += map(name_of, formulation.network.width.free_symbols)  # the kernels hold for any
        return choose_values(self.pipeline.instance, keep)

    @cached_property
    def _network(self) -> Network | None:
        formulation = self.pipeline.formulation
        if not isinstance(formulation, NetworkFormulation):
            return None
        return (
            put_in_values(formulation.network, self._values)
            if self._values
            else formulation.network
        )

    @cached_property
    def _manuscript(self) -> Manuscript:
        if self._values:
            return shorten_manuscript(prepare_with_values(self.pipeline.equations, self._values))
        return shorten_manuscript(prepare_manuscript(self.pipeline.equations))

    @cached_property
    def _solution(self) -> ClosedFormLatex | None:
        """Values can make a model linear, as when they freeze its readout."""
        solution = (
            find_closed_form(self._manuscript.equations)
            if self._values
            else self.pipeline.closed_form
        )
        return ClosedFormLatex(solution) if solution else None

    def open_document(self, title: str | None = None) -> Document:
        declaration = self.pipeline.instance.declaration
        printer = make_printer(declaration)
        if not self._network:
            equations, whole = self._manuscript.equations, self._manuscript.whole
            definitions = dict.fromkeys([*equations.definitions, *whole.definitions])
            printer = make_printer(equations.declaration, list(definitions))
        return Document(title or declaration.name, declaration.description, printer)

    def write_theory(self, page: Document) -> None:
        if self._network:
            write_network_sections(page, self._network)
        else:
            write_sections(page, self._manuscript, self._solution)

    def write_parameters(self, page: Document) -> None:
        write_parameters(page, self.pipeline.instance, self._values)

    def write_document(self) -> str:
        page = self.open_document()
        self.write_theory(page)
        self.write_parameters(page)
        return str(page)

    def write_equations(self, names: Sequence[str], width: float | None = None) -> str:
        """``D`` or ``diffusion`` is the diffusion matrix, unless the model has that name."""
        equations = self.pipeline.equations
        taken = (*equations.rates, *equations.observables, *equations.definitions)
        of_diffusion = {"D", "diffusion"} - {quantity.name for quantity in taken}
        others = [name for name in names if name not in of_diffusion]
        text, line, averages = "", (width or _ARTICLE) - _NUMBER, set()
        if others and self._network:
            text = write_network_excerpts(self._network, others, line)
        elif others:
            solvers = put_in_values(equations.averages, self._values)
            text = write_excerpts(self._manuscript, self._solution, others, line, solvers)
            averages = set(self._manuscript.averages)
        if len(others) < len(names):
            diffusion = derive_diffusion(self.pipeline.instance.declaration)
            if self._values:
                diffusion = put_in_values(diffusion, self._values)
            text += typeset_diffusion(diffusion, line, averages) + "\n"
        return text


def typeset_model(pipeline: Pipeline) -> str:
    return Typesetter(pipeline).write_document()
