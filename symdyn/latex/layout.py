"""Displayed equations, broken into lines that fit the page."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from symdyn.latex.printer import LatexPrinter
from symdyn.notation.width import TOKEN, measure_width

WIDEST_LEFT = 0.325
"""As a share of the line."""
_INDENT = 25.0
_WIDEST_WORD = 100.0
_SIGNS = {"=": 0.0, r"\approx": 0.0, r"\sim": 0.0, r"\gets": 0.0, "+": 1.0, "-": 1.0, r"\cdot": 6.0}

Row = tuple[Any, ...]
"""``(left, right)`` or ``(left, relation, right)``. A side is a SymPy object, or LaTeX as text."""


class _Fragment(NamedTuple):
    """Text that cannot be broken, and what it costs to start a line with it."""

    latex: str
    cost: float
    lead: str


def _split_words(latex: str) -> list[tuple[str, int]]:
    """The stretches between possible breaks, each with the number of brackets open before it."""
    words, levels, groups, brackets = [""], [0], 0, 0
    for token in TOKEN.findall(latex):
        word = words[-1]
        crowded = (
            word.endswith(tuple("([)]"))
            and token not in "^_,;"
            and measure_width(word) > _WIDEST_WORD
        )
        if not groups and (token == " " or crowded):
            words.append("")
            levels.append(brackets)
        groups += token in ("{", r"\left") or token.startswith(r"\begin{")
        groups -= token in ("}", r"\right") or token.startswith(r"\end{")
        if not groups:
            brackets += (token in "([") - (token in ")]")
        if groups or token != " ":
            words[-1] += token
    return [(word, level) for word, level in zip(words, levels, strict=True) if word]


def _is_in_short_bracket(words: list[tuple[str, int]], at: int) -> bool:
    level, total = words[at][1], 0.0
    for side in (range(at, len(words)), range(at - 1, -1, -1)):
        for k in side:
            if words[k][1] < level or total > _WIDEST_WORD:
                break
            total += measure_width(words[k][0])
    return level > 0 and total <= _WIDEST_WORD


def _split_fragments(latex: str) -> list[_Fragment]:
    pieces: list[_Fragment] = []
    previous = ""
    words = _split_words(latex)
    for at, (word, level) in enumerate(words):
        depth = 2 * level + 12 * _is_in_short_bracket(words, at)
        listed = previous.endswith((",", ";")) and not previous.endswith(r"\,")
        if previous in _SIGNS or (previous and word[0] in "^_") or previous.endswith("langle"):
            pieces[-1] = pieces[-1]._replace(latex=f"{pieces[-1].latex} {word}")
        elif word in _SIGNS or listed:
            pieces.append(_Fragment(word, _SIGNS.get(word, 6.0) + depth, ""))
        elif not previous or previous[-1] in "([" or re.match(r"[)\]]|\\[bB]igg?r", word):
            pieces.append(_Fragment(word, 20.0 + depth, ""))
        else:
            pieces.append(_Fragment(word, 9.0 + depth, r"\times "))
        previous = word
    return pieces


def break_lines(latex: str, room: float) -> list[str]:
    """Few and even lines, broken by choice before the signs that lie in the fewest brackets."""
    if measure_width(latex) <= room:
        return [latex]
    pieces = _split_fragments(latex)
    widths = [measure_width(piece.latex) for piece in pieces]
    best = [(0.0, len(pieces))] * (len(pieces) + 1)
    for start in reversed(range(len(pieces))):
        options, used = list[tuple[float, int]](), _INDENT if start else 0
        for end in range(start + 1, len(pieces) + 1):
            used += widths[end - 1]
            if used > room and options:
                break
            last = end == len(pieces)
            cost = 0.0 if last else 2 + pieces[end].cost + 2 * (1 - used / room) ** 2
            options.append((cost + best[end][0], end))
        best[start] = min(options)
    lines, start = [], 0
    while start < len(pieces):
        end = best[start][1]
        lines.append(pieces[start].lead + " ".join(piece.latex for piece in pieces[start:end]))
        start = end
    return lines


def _print_rows(printer: LatexPrinter, rows: Iterable[Row]) -> list[tuple[str, str]]:
    """Each row as the text before and after its alignment point, and then its named parts."""
    printed, parts = [], dict[str, str]()
    for left, *relation, right in rows:
        sides = []
        for side in (left, right):
            (_, latex), *named = [("", side)] if isinstance(side, str) else printer.with_parts(side)
            sides.append(latex)
            parts |= dict(named)
        printed.append((sides[0], f"{relation[0] if relation else '='} {sides[1]}"))
    printed += [(name, f"= {formula}") for name, formula in parts.items()]
    widest = WIDEST_LEFT * printer.line
    return [("", f"{a} {b}") if measure_width(a) > widest else (a, b) for a, b in printed]


def typeset_equations(printer: LatexPrinter, rows: Iterable[Row], numbered: bool = True) -> str:
    """An ``align`` environment, which needs only amsmath. Wide parts are named, and follow."""
    printed = _print_rows(printer, rows)
    if not printed:
        return ""
    room = printer.line - max(measure_width(left) for left, _ in printed)
    joint = (r" \notag" if numbered else "") + " \\\\\n    &\\quad "
    body = [f"  {left} &{joint.join(break_lines(right, room))}" for left, right in printed]
    for k, (left, right) in enumerate(printed[1:]):
        if numbered and not left and right.startswith("="):
            body[k] += r" \notag"
    text = _wrap_in_environment("align" if numbered else "align*", body)
    return text.replace("\\\\\n   &=", "\\\\*\n   &=")  # no new page between a name and its value


def typeset_compactly(printer: LatexPrinter, rows: Iterable[Row]) -> str:
    """Many short definitions, several to a line and without numbers."""
    lines: list[str] = []
    is_full, room = True, printer.line
    for left, right in _print_rows(printer, rows):
        first, *rest = break_lines(f"{left} {right}", room)
        if (
            not is_full
            and not rest
            and measure_width(joined := rf"{lines[-1]}, \qquad {first}") <= room
        ):
            lines[-1] = joined
        else:
            lines += [first, *(rf"\quad {line}" for line in rest)]
        is_full = bool(rest)
    return _wrap_in_environment("align*", [f"  &{line}" for line in lines]) if lines else ""


def _wrap_in_environment(name: str, lines: list[str]) -> str:
    return f"\\begin{{{name}}}\n" + " \\\\\n".join(lines) + f"\n\\end{{{name}}}"
