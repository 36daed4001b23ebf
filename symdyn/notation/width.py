"""How wide a formula will be in 10 pt Computer Modern, estimated a little on the high side."""

import re
from collections.abc import Iterator

TOKEN = re.compile(r"\\(?:begin|end)\{\w+\*?\}|\\[a-zA-Z]+|\\.|.", re.S)

_WIDTHS = {
    **dict.fromkeys("abcdefghknopqsuvxyz", 5.5),
    **dict.fromkeys("ijlrt,;.()[]|!'", 4.2),
    **dict.fromkeys("0123456789/*", 5.0),
    **dict.fromkeys("mw", 8.8),
    **dict.fromkeys("MW", 10.9),
    **dict.fromkeys(["+", "-", r"\times", r"\pm", r"\cdot"], 12.3),
    **dict.fromkeys(["=", "<", ">", r"\le", r"\ge", r"\to", r"\gets", r"\sim", r"\approx"], 15.6),
    **dict.fromkeys([r"\sum", r"\prod", r"\int", r"\sqrt", r"\quad", r"\infty", "&"], 11.0),
    **dict.fromkeys([r"\bigl", r"\bigr", r"\Bigl", r"\Bigr", r"\,", r"\operatorname"], 2.0),
    **dict.fromkeys([r"\biggl", r"\biggr", r"\left", r"\right", r"\;", "\\ ", r"\prime"], 3.6),
    **dict.fromkeys([r"\exp", r"\log", r"\sin", r"\cos", r"\max", r"\min", r"\qquad"], 20.0),
    **dict.fromkeys([r"\sinh", r"\cosh", r"\tanh", r"\arcsin", r"\arccos", r"\arctan"], 30.0),
    **dict.fromkeys(
        [" ", "\n", r"\mathrm", r"\text", r"\textbf", r"\bar", r"\hat", r"\tilde", r"\!"], 0.0
    ),
    **{rf"\{name}": 6.2 for name in ("alpha", "beta", "gamma", "eta", "lambda", "rho", "pi")},
}
_SCRIPT = 0.8


def measure_width(latex: str) -> float:
    """The width in points of ``latex``, set in display style."""
    return _measure_group(iter(TOKEN.findall(latex)))


def _measure_group(tokens: Iterator[str]) -> float:
    """Up to the end of the present group; in an array, its widest row."""
    widest, total, script = 0.0, 0.0, 0.0
    for token in tokens:
        if token == "}" or token.startswith(r"\end{"):
            break
        if token in "^_":  # a subscript and a superscript share their room
            size = _SCRIPT * _measure_item(next(tokens, ""), tokens) + 0.5
            total, script = total + max(size - script, 0), size
        elif token == r"\\":
            widest, total = max(widest, total), 0.0
        else:
            total, script = total + _measure_item(token, tokens), 0.0
    return max(widest, total)


def _measure_item(token: str, tokens: Iterator[str]) -> float:
    if token == "{":
        return _measure_group(tokens)
    if token.startswith(r"\begin{"):
        return 20 + 1.3 * _measure_group(tokens)
    if token in (r"\frac", r"\tfrac"):
        return 2.4 + max(_measure_item(next(tokens, ""), tokens) for _ in range(2))
    if token == r"\boldsymbol":
        return 1.2 * _measure_item(next(tokens, ""), tokens)
    return _WIDTHS.get(token, 8.6)
