r"""Every example in the manual runs and prints what the page shows, and every link leads somewhere.

A page's blocks run in order, in one empty folder and one Python namespace.

=======  ==========================================================================================
toml     Saved under the name in its first line, if that is a comment such as `# mine.toml`.
python   Run.
pycon    Run as a doctest.
console  Each `$ command` is run, and must succeed unless its comment says `# exits with N`. Lines
         below it are compared with its output, which for a failure includes the error message.
math     One that starts with `\begin{align}`, straight after a console block, is the output of
         that block's last command.
=======  ==========================================================================================

Other blocks, such as `sh`, are not run. `shows` says how outputs are compared.
"""

import contextlib
import doctest
import io
import re
import runpy
import shlex
from decimal import Decimal
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from symdyn import derive
from symdyn.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCK = re.compile(r"^```(python|pycon|console|toml)\n(.*?)^```", re.M | re.S)
TYPESET_OUTPUT = re.compile(r"^```\n\n```math\n(?=\\begin\{align\})", re.M)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)
PROGRAMS = {("symdyn",): app, ("python", "-m", "symdyn.derive"): derive.app}

NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
TOKEN = re.compile(rf"\.\.\.|{NUMBER.pattern}|\w+|\S")
RELATIVE_TOLERANCE = Decimal("1e-4")  # last digits differ between processors


def same_token(shown, printed):
    if not (NUMBER.fullmatch(shown) and NUMBER.fullmatch(printed)):
        return shown == printed
    wanted, found = Decimal(shown), Decimal(printed)
    if shown.lstrip("-").isdigit():
        return wanted == found
    half_a_digit = Decimal("0.5").scaleb(wanted.as_tuple().exponent)
    return abs(found - wanted) <= half_a_digit + RELATIVE_TOLERANCE * abs(wanted)


def shows(shown, printed):
    """Whether a page's text stands for an output.

    Spacing is ignored, `...` stands for anything, a whole number must be exact, and any other must
    be right to the digits shown.
    """
    tokens = TOKEN.findall(printed)
    reached = {0}  # how many printed tokens the text so far can stand for
    for token in TOKEN.findall(shown):
        if token == "...":
            reached = set(range(min(reached), len(tokens) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(tokens) and same_token(token, tokens[n])}
        if not reached:
            return False
    return len(tokens) in reached


def compare(source, shown, printed):
    assert shows(shown, printed), f"{source}\nThe page shows:\n{shown}\nIt printed:\n{printed}"


def run_session(text, namespace):
    for example in doctest.DocTestParser().get_examples(text):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(example.source, "<example>", "single"), namespace)
        compare(example.source, example.want, printed.getvalue())


def run_commands(text, command):
    for line, shown in COMMAND.findall(text):
        words = shlex.split(line.replace("\\\n", ""), comments=True)
        (start,) = (start for start in PROGRAMS if tuple(words[: len(start)]) == start)
        outcome = command(*words[len(start) :], program=PROGRAMS[start])
        status = re.search(r"# exits with (\d)", line)
        assert outcome.status == (int(status[1]) if status else 0), f"{line}\n{outcome.err}"
        if shown.strip():
            compare(line, shown, outcome.out + (outcome.err if outcome.status else ""))


def run_page(page, command):
    namespace = {"__name__": "__main__"}
    for language, text in BLOCK.findall(TYPESET_OUTPUT.sub("", page)):
        if language == "python":
            exec(compile(text, "<example>", "exec"), namespace)
        elif language == "pycon":
            run_session(text, namespace)
        elif language == "console":
            run_commands(text, command)
        elif name := re.match(r"# (\S+\.toml)", text):
            Path(name[1]).write_text(text)


@pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")
@pytest.mark.parametrize("page", [name for name in PAGES if BLOCK.search(PAGES[name].read_text())])
def test_examples(page, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(PAGES[page].read_text(), command)


@pytest.mark.parametrize(
    ("page", "right", "wrong"),
    [
        ("```pycon\n>>> 2 / 3\n{}\n```", "0.667", "0.666"),
        ("```console\n$ symdyn hermite relu --degree 1\n... {} ...\n```", "0.3989", "0.3999"),
        (
            "```console\n$ symdyn latex enzyme s\n```\n\n```math\n\\begin{{align}} ... {} ...\n```",
            r"\mathrm{d}s",
            r"\mathrm{d}x",
        ),
    ],
    ids=["pycon", "console", "math"],
)
def test_a_planted_wrong_value_is_found(page, right, wrong, command):
    run_page(page.format(right), command)
    with pytest.raises(AssertionError, match="The page shows"):
        run_page(page.format(wrong), command)


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("t  Q\n1  0.25", "t Q\n1 0.2503", True),
        ("1.2e-05", "1.23e-05", True),
        ("a ... d", "a b\nc d", True),
        ("1.2e-05", "1.2e-06", False),
        ("0.25", "-0.25", False),
        ("2", "2.4", False),
        ("agrees: yes", "agrees: no", False),
        ("a b", "a b c", False),
        ("", "a", False),
        ("a ... c b", "a b c", False),
    ],
)
def test_how_outputs_are_compared(shown, printed, expected):
    assert shows(shown, printed) == expected


@pytest.mark.parametrize(
    "script", sorted((ROOT / "derivations").glob("*.py")), ids=lambda p: p.stem
)
def test_derivation_scripts(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed and "nan" not in printed


def test_the_notebook_shows_equations_and_figures(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "tour.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert {"text/latex", "image/png"} <= {kind for x in outputs for kind in x.get("data", ())}


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", PAGES[page].read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+)\.md", PAGES["README"].read_text()))
    assert listed == PAGES.keys() - {"README", "index", "changelog"}  # these two only include files
