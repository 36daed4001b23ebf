"""Users' text as ASCII LaTeX that needs no font beyond Computer Modern."""

import re
import unicodedata

_LOWER = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
)
_UPPER = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
GREEK = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", f"{_LOWER} {_UPPER}".split(), strict=True))
"""The Greek letters that do not look like Latin ones, with their commands."""

_SIGNS = "mathdollar pm times cdot div infty le ge ne approx to gets partial in surd nabla ell"
_MATH = GREEK | dict(zip("$±×·÷∞≤≥≠≈→←∂∈√∇ℓ", _SIGNS.split(), strict=True))
_NAMED = "textbackslash textbraceleft textbraceright textless textgreater textbar dots ~ ^ `"
_NAMED += " ss ae AE oe OE o O l L i"
_TEXT = {
    c: rf"\{name}{{}}" for c, name in zip("\\{}<>|…~^`ßæÆœŒøØłŁı", _NAMED.split(), strict=True)
}
_TEXT |= {char: rf"\ensuremath{{\{command}}}" for char, command in _MATH.items()}
_TEXT |= {char: f"\\{char}" for char in "#%&_"} | {char: f"{{{char}}}" for char in "[]*"}
_TEXT |= {"–": "{--}", "—": "{---}", "‘": "{`}", "’": "{'}", "“": "{``}", "”": "{''}"}
_TEXT |= {"−": r"\ensuremath{-}", "°": r"\ensuremath{^\circ}", "²": r"\ensuremath{^2}"}
_TEXT |= {'"': r'\texttt{"}'}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
LONGEST_WORD = 24


def escape_character(char: str) -> str:
    """One character. What the fonts lack is shown by its code point, as in [U+4E2D]."""
    if char in _TEXT:
        return _TEXT[char]
    if char.isascii() and char.isprintable():
        return char
    parts = unicodedata.normalize("NFD", char)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"{{[}}U+{ord(char):04X}{{]}}"


def escape_text(text: object) -> str:
    """``text`` for use in a paragraph, a heading or a table. Long words may break anywhere."""
    words = []
    for word in unicodedata.normalize("NFC", str(text)).split():
        parts = [escape_character(char) for char in word]
        if sum(5 if "U+" in part else 1 for part in parts) > LONGEST_WORD:
            # Lines are ended as well, because TeX reads only so much at once.
            words.append(
                "".join(
                    p + r"\hskip0pt{}" + ("%\n" if k % 8 == 7 else "") for k, p in enumerate(parts)
                )
            )
        else:
            words.append(re.sub(r"(?<!\\|\{)([-'])(?=\1)", r"\1{}", "".join(parts)))
    return " ".join(words)


def typeset_code(text: object) -> str:
    """``text`` in typewriter type, as a user would type it."""
    return rf"\texttt{{{escape_text(text)}}}"
