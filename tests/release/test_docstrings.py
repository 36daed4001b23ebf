"""`help()` is enough for every public name: each has its arguments and an example that runs.

ruff checks the form of the docstrings. Examples take ``import symdyn`` as read.
"""

import doctest
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import symdyn

LINES = (Path(__file__).parent / "public.txt").read_text().splitlines()
NAMES = [line.partition("(")[0] for line in LINES if line.startswith("symdyn.")]


def resolve(name):
    owner, _, member = name.rpartition(".")
    return (
        inspect.getattr_static(pkgutil.resolve_name(owner), member, None)
        if (inspect.isclass(pkgutil.resolve_name(owner)))
        else pkgutil.resolve_name(name)
    )


def is_called(value):
    return inspect.isfunction(value) or inspect.isclass(value) or isinstance(value, classmethod)


CALLED = [name for name in NAMES if is_called(resolve(name))]
BUILT_BY_USERS = {line.partition("(")[0] for line in LINES if "(" in line}


@pytest.mark.parametrize("name", sorted(BUILT_BY_USERS & set(CALLED)))
def test_every_argument_is_described(name):
    value = pkgutil.resolve_name(name)
    section = re.search(r"^Parameters\n-+\n(.*?)(\n\n|\Z)", inspect.getdoc(value), re.S | re.M)
    described = re.findall(r"^\**(\w+)", section[1], re.M) if section else []
    assert described == [each for each in inspect.signature(value).parameters if each != "self"]


@pytest.mark.parametrize("name", [name for name in NAMES if name not in CALLED])
def test_every_attribute_is_described(name):
    owner, _, member = name.rpartition(".")
    if not inspect.isclass(kind := pkgutil.resolve_name(owner)):
        assert name == "symdyn.__version__"
    elif hasattr(resolve(name), "__get__"):
        assert resolve(name).__doc__
    else:
        texts = "\n".join(inspect.getdoc(base) or "" for base in kind.__mro__)
        assert re.search(rf"^{member} :", texts, re.M)


@pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")
@pytest.mark.parametrize("name", CALLED)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(pkgutil.resolve_name(name))
    example = doctest.DocTestParser().get_doctest(text, {"symdyn": symdyn}, name, None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert outcome.attempted and not outcome.failed
