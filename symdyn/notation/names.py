"""Names as mathematics: ``m_star_plus`` is m with a star above and a plus below."""

import itertools
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache

import sympy as sp

from symdyn.model.axes import find_atoms_named, name_of
from symdyn.model.declaration import NOISE, Declaration, LearningProblem
from symdyn.notation.text import GREEK, escape_character
from symdyn.notation.width import measure_width

WIDEST_NAME = 105.0
Pair = tuple[str, str]

_LETTERS = {name: rf"\{name}" for name in (*GREEK.values(), "ell", "varepsilon", "varphi")}
_LETTERS |= {char: rf"\{name}" for char, name in GREEK.items()}
_LETTERS |= {"eps": r"\varepsilon", "lam": r"\lambda", "yhat": r"\hat{y}"}
_BELOW = {"plus": "+", "minus": "-"}
_ABOVE = {"star": "*", "inf": r"\infty", "prime": r"\prime"}
_ACCENTS = ("bar", "hat", "tilde")
_GENERALISATION = re.compile(r"gen(erali[sz]ation)?_error")


@dataclass(frozen=True)
class Glyph:
    """A printed name in its parts, so that more indices never make a double subscript."""

    base: str
    below: tuple[str, ...] = ()
    above: tuple[str, ...] = ()

    def __str__(self) -> str:
        below = f"_{{{','.join(self.below)}}}" if self.below else ""
        return self.base + below + (f"^{{{' '.join(self.above)}}}" if self.above else "")

    def with_indices(self, indices: Sequence[str]) -> "Glyph":
        plain = all(len(index) == 1 for index in indices)
        parts = ["".join(indices)] if plain and indices else indices
        return replace(self, below=(*self.below, *parts))


def _is_letter(word: str) -> bool:
    return word in _LETTERS or (len(word) == 1 and word.isascii() and word.isalpha())


def _spell_word(word: str) -> str:
    if _is_letter(word) or (word.isascii() and word.isdigit()):
        return _LETTERS.get(word, word)
    letters = "".join(map(escape_character, word))
    return rf"\mathrm{{{letters}}}" if re.fullmatch(r"\w+", word, re.A) else rf"\text{{{letters}}}"


def _parse_glyph(name: str) -> Glyph:
    """Words after a double underscore are subscripts, even those of a long name.

    ``Q(w,u)``, which no user can write, has the two names side by side in one subscript.
    """
    if match := re.fullmatch(r"(\w)\((.+),(.+)\)(.*)", name):
        glyph = _parse_glyph(match[1] + match[4])
        pair = [str(spell_name(each)) for each in (match[2], match[3])]
        gap = r"\," if any(each.startswith((r"\mathrm", r"\text")) for each in pair) else " "
        return replace(glyph, below=(gap.join(pair), *glyph.below))
    front, _, back = name.partition("__")
    head, *words = [word for word in front.split("_") if word] or [name]
    if match := re.fullmatch(r"(.*[^0-9])([0-9]+)", head):
        head, words = match[1], [match[2], *words]
    marks = (*_BELOW, *_ABOVE, *_ACCENTS)
    while words and not (_is_letter(head) or words[0] in marks or words[0].isdigit()):
        head += f"_{words.pop(0)}"
    words += [word for word in back.split("_") if word and front.strip("_")]
    base = _spell_word(head)
    for accent in (word for word in words if word in _ACCENTS):
        base = rf"\{accent}{{{base}}}"
    below = (
        _BELOW.get(word) or _spell_word(word)
        for word in words
        if word in _BELOW or word not in marks
    )
    return Glyph(base, tuple(below), tuple(_ABOVE[word] for word in words if word in _ABOVE))


def spell_name(name: str) -> Glyph:
    """The usual way to print ``name``. One that is too wide for a line loses its middle."""
    glyph, kept = _parse_glyph(name), min(len(name) // 2, 12)
    while measure_width(str(glyph)) > WIDEST_NAME and kept:
        glyph, kept = Glyph(_spell_word(f"{name[:kept]}…{name[-kept:]}")), kept - 1
    return glyph


class Notation:
    """Gives every name a look of its own: a second claimant to one gets primes.

    ``display`` maps names to the names that they are to be printed as.
    """

    def __init__(self, display: Mapping[str, str] | None = None) -> None:
        self.display = dict(display or {})
        self._given: dict[Hashable, Glyph] = {}
        self._taken = {r"\pi"}

    def claim(self, key: Hashable, wish: Glyph) -> Glyph:
        count = 0
        while key not in self._given:
            mark = (r"\prime",) * count if count <= 2 else (f"[{count}]",)
            glyph, count = replace(wish, above=(*wish.above, *mark)), count + 1
            if str(glyph) not in self._taken:
                self._taken.add(str(glyph))
                self._given[key] = glyph
        return self._given[key]

    def claim_numbered(self, key: Hashable, letter: str) -> Glyph:
        """``letter`` with the lowest subscript that is free."""
        free = (Glyph(letter, (str(k),)) for k in itertools.count(1))
        return self.claim((letter, key), next(g for g in free if str(g) not in self._taken))

    @contextmanager
    def release_afterwards(self) -> Iterator[None]:
        """For letters that belong to one section, and must not give later names a prime."""
        given, taken = dict(self._given), set(self._taken)
        yield
        self._given, self._taken = given, taken

    def alias(self, name: str, glyph: Glyph) -> None:
        """Print ``name``, which no user can have written, as ``glyph``."""
        self._given[name] = glyph

    def __call__(self, name: str | sp.Symbol, indices: Sequence[str] = ()) -> Glyph:
        own = isinstance(name, sp.Dummy) or getattr(name, "is_integer", False)
        key, text = name if own else str(name), getattr(name, "name", name)
        if key not in self._given:
            self.claim(key, spell_name(text if own else self.display.get(text, text)))
        glyph = self._given[key]
        return self.claim((key, *indices), glyph.with_indices(indices)) if indices else glyph


def list_declared_names(declaration: Declaration) -> list[str]:
    problem, names = declaration.learning, [variable.name for variable in declaration.variables]
    declaration = problem or declaration
    names += [variable.name for variable in declaration.variables]
    names += [vector.name for vector in problem.vectors] if problem else []
    names += [*declaration.parameters, *declaration.tables]
    return list(dict.fromkeys([*names, *declaration.outputs]))


def _choose_overlap_names(problem: LearningProblem, display: dict[str, str]) -> dict[Pair, str]:
    """An overlap that the model does not name is Q, R or T, by how many of its vectors are fixed.

    Its vectors are a subscript if that letter is not its alone. What this names, the arrays of
    starts too, is added to ``display``.
    """
    states = {v.pair: v for v in problem.variables if v.pair}
    fixed = {vector.name for vector in problem.vectors if not vector.trained}
    values = {**problem.fixed_overlaps, **{pair: v.start for pair, v in states.items()}}
    values |= {pair: part.value for pair, part in problem.block_overlaps.items()}
    letters = {pair: "QRT"[sum(name in fixed for name in pair)] for pair in values}
    used = {spell_name(display.get(name, name)).base for name in list_declared_names(problem)}
    made = problem.tables.keys() - problem.parameters.keys()
    shown = {}
    for pair, letter in letters.items():
        is_alone = letter not in used and list(letters.values()).count(letter) == 1
        vectors = ",".join(display.get(name, name) for name in pair)
        shown[pair] = letter if is_alone else f"{letter}({vectors})"
        if state := states.get(pair):
            if state.name == "_".join(pair):
                display.setdefault(state.name, shown[pair])
            shown[pair] = display.get(state.name, state.name)
        for table in map(name_of, find_atoms_named(values[pair], made)):
            block = problem.tables[table].entry.rpartition('"')[2].replace(".", "_")
            marks = f"_0{block}" if state else block
            display.setdefault(table, f"{shown[pair]}_{marks}" if marks else shown[pair])
    return shown


@lru_cache(maxsize=64)
def choose_display_names(declaration: Declaration) -> Mapping[str, str]:
    """The user's display names, and the field's usual letters for what has a known role."""
    unknowns = [variable.name for variable in declaration.variables]
    display, declaration = dict(declaration.symbols), declaration.learning or declaration
    if not isinstance(declaration, LearningProblem):
        return display
    spelled = {display.get(name, name) for name in list_declared_names(declaration)}
    for name in filter(_GENERALISATION.fullmatch, declaration.observables):
        if spelled.isdisjoint({"eps_g", "epsilon_g", "varepsilon_g"}):
            display.setdefault(name, "eps_g")
            spelled.add("eps_g")
    for name in declaration.observables:
        for each, cluster in declaration.by_cluster(name).items():
            display.setdefault(each, f"{display.get(name, name)}__{cluster.name}")
    overlaps = _choose_overlap_names(declaration, display)
    for name in unknowns:  # of exchangeable units, such as w_u_other
        whole, _, mark = name.rpartition("_")
        if mark == "other" and whole in display:
            display.setdefault(name, f"{display[whole]}__{mark}")
    for pair, part in declaration.block_overlaps.items():
        shown = overlaps[pair]
        display.setdefault(part.name, f"{shown}_tilde")
        for name, cluster in zip(part.covariances, declaration.inputs.clusters, strict=True):
            is_shared = len(set(part.covariances)) == 1
            display.setdefault(name, f"{shown}_bar" + ("" if is_shared else f"__{cluster.name}"))
    if blocks := declaration.inputs.blocks:
        renamed = (name for name in declaration.block_variables if name in display)
        for name, block in itertools.product(renamed, blocks.names):
            display.setdefault(f"{name}_{block}", f"{display[name]}__{block}")
    taken = {str(spell_name(display.get(name, name))) for name in list_declared_names(declaration)}

    def named(formulas: Sequence[sp.Expr]) -> list[str]:
        atoms = (f for f in formulas if isinstance(f, sp.Symbol | sp.Indexed))
        return [name for name in dict.fromkeys(map(name_of, atoms)) if name not in display]

    def offer(name: str, *wishes: str) -> None:
        if wish := next((wish for wish in wishes if str(spell_name(wish)) not in taken), None):
            display[name] = wish
            taken.add(str(spell_name(wish)))

    def is_long(name: str) -> bool:
        return spell_name(name).base.startswith((r"\mathrm", r"\text"))

    for name in named(declaration.inputs.variances):
        if name.startswith("delta"):
            offer(name, f"D{name[1:]}")
    for update in declaration.step.updates:
        for name in filter(is_long, named([update.decay])):
            offer(name, "lambda", f"lambda_{update.layer.name}")
    for name in filter(is_long, named(list(declaration.fixed_overlaps.values()))):
        offer(name, "T")
    labels = sp.Tuple(*(cluster.label for cluster in declaration.inputs.clusters))
    noises = [term / NOISE for term in sp.ordered(labels.atoms(sp.Mul)) if NOISE in term.args]
    for name in filter(is_long, named(noises)):
        offer(name, "sigma")
    return display
