"""The frame of every document that symdyn writes."""

import textwrap
from collections.abc import Iterable, Sequence

from symdyn.latex import layout
from symdyn.latex.printer import LatexPrinter
from symdyn.notation.text import escape_text, typeset_code

MAX_DESCRIPTION = 5_000

_HEADER = "% Written by symdyn. Do not edit: change the model and derive it again.\n"
_PREAMBLE = (
    _HEADER
    + r"""\documentclass[10pt,a4paper]{article}
\usepackage[textwidth=440pt,vmargin=72pt]{geometry}
\usepackage{amsmath,amssymb,array,graphicx,longtable}
\allowdisplaybreaks
\sloppy
\setlength{\parindent}{0pt}
\setlength{\parskip}{4pt plus 1pt}
\begin{document}
\setlength{\abovedisplayskip}{4pt plus 2pt}
\setlength{\belowdisplayskip}{4pt plus 2pt}"""
)


_END = "\n\n\\end{document}\n"


def is_own_document(source: str) -> bool:
    return source.startswith(_HEADER)


class Document:
    """A whole document, built in reading order; ``str`` gives its source.

    ``title`` and ``description`` are plain text. All other text is LaTeX, so pass whatever a user
    wrote through `escape_text`.
    """

    def __init__(
        self, title: str, description: str = "", printer: LatexPrinter | None = None
    ) -> None:
        self.printer = printer or LatexPrinter()
        self._blocks = [
            _PREAMBLE,
            f"\n{{\\raggedright\\Large\\bfseries {escape_text(title[:200])}\\par}}",
        ]
        if description.strip():
            cut = "…" if len(description) > MAX_DESCRIPTION else ""
            self.text(escape_text(description[:MAX_DESCRIPTION] + cut))
        self._description = "".join(self._blocks[2:])
        self._included: set[str] = set()

    def math(self, expr: object) -> str:
        """A short formula for use inside text."""
        return f"${self.printer(expr)}$"

    def section(self, title: str) -> None:
        self._blocks.append(f"\n\\section{{{title}}}")

    def subsection(self, title: str) -> None:
        self._blocks.append(f"\n\\subsection*{{{title}}}")

    def text(self, latex: str, new_paragraph: bool = True) -> None:
        """A paragraph, or more of the last one. Equations that follow belong to it."""
        lines = (
            textwrap.fill(line, 100, break_long_words=False, break_on_hyphens=False)
            for line in latex.split("\n")
        )
        self._blocks.append(("\n" if new_paragraph else "") + "\n".join(lines))

    def equations(self, rows: Iterable[layout.Row], numbered: bool = True) -> None:
        self._blocks.append(layout.typeset_equations(self.printer, rows, numbered))

    def compact(self, rows: Iterable[layout.Row]) -> None:
        self._blocks.append(layout.typeset_compactly(self.printer, rows))

    def where(self, rows: Iterable[layout.Row]) -> None:
        """The definitions, if any, that the equations above use."""
        if rows := list(rows):
            self.text("where", new_paragraph=False)
            self.compact(rows)

    def table(
        self, head: Sequence[str], rows: Iterable[Sequence[str]], shares: Sequence[float] = ()
    ) -> None:
        """Cells wrap within their columns, whose widths are in the proportion of ``shares``."""
        shares = shares or [1] * len(head)
        room = (438 - 12 * len(head)) / sum(shares)
        columns = "".join(rf">{{\raggedright\arraybackslash}}p{{{room * x:.0f}pt}}" for x in shares)
        body = [rf"{' & '.join(row)} \\" for row in rows]
        top = rf"\hline {' & '.join(head)} \\ \hline"
        if len(body) <= 20 and sum(map(len, body)) <= 1500:  # keep a short one with its heading
            lines = ["", rf"\begin{{tabular}}{{{columns}}}", top, *body, r"\hline \end{tabular}"]
        else:
            top += r" \endhead \hline \endfoot"
            lines = [rf"\begin{{longtable}}{{{columns}}}", top, *body, r"\end{longtable}"]
        self._blocks.append("\n".join(lines))

    def figure(self, file: str, share: float, caption: str) -> None:
        """At a ``share`` of the line's width. It does not float away from its section."""
        lines = [
            r"\medskip\begin{minipage}{\linewidth}\centering",
            rf"\includegraphics[width={share:.2f}\linewidth]{{{file}}}",
            r"\expandafter\def\csname @captype\endcsname{figure}",
            rf"\caption{{{caption}}}",
            r"\end{minipage}\medskip",
        ]
        self._blocks.append("\n".join(["", *lines]))

    def listing(self, lines: Iterable[str]) -> None:
        """Plain text in typewriter type, a line each."""
        body = (rf"{typeset_code(line)}\par" if line.strip() else r"\smallskip" for line in lines)
        start = r"\begingroup\small\raggedright\setlength{\parskip}{0pt}\everypar{\hangindent=2em}"
        self._blocks.append("\n".join(["", start, *body, r"\endgroup"]))

    def include(self, title: str, document: str) -> None:
        """Another of symdyn's documents as one section. ``title`` is LaTeX.

        Its own title is left out, and so is any part that an earlier one has brought already.
        """
        body = document.removeprefix(_PREAMBLE).removesuffix(_END).partition("\\par}")[2]
        body = body.replace(self._description, "", 1).replace(r"\subsection*{", r"\subsubsection*{")
        lead, *parts = body.split("\n\n\\section{")
        self.section(title)
        if parts:
            self.text("Letters that are introduced in this section belong to it alone.")
        self._blocks.append(lead)
        if not self._included.isdisjoint(parts):
            self.text("The steps that are the same as above are not repeated.")
        self._blocks += [f"\n\\subsection{{{part}" for part in parts if part not in self._included]
        self._included.update(parts)

    def __str__(self) -> str:
        return "\n".join(block for block in self._blocks if block) + _END
