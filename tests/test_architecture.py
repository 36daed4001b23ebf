"""The shape of the source: what may import what, and a few habits of writing."""

import ast
import graphlib
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

import symdyn

PACKAGE, TESTS = Path(symdyn.__file__).parent, Path(__file__).parent
EVERYWHERE = {"version", "core", "notation"}
ALLOWED = {
    "version": "",
    "core": "",
    "plots": "",
    "model": "",
    "notation": "model",
    "gaussian": "model",
    "codegen": "model",
    "simulator": "model codegen",
    "theory": "model gaussian codegen",
    "latex": "model gaussian theory",
    "solve": "model codegen theory",
    "closed_form": "model gaussian codegen theory latex",
    "networks": "model gaussian codegen theory latex solve",
    "asymptotics": "model gaussian codegen theory latex solve closed_form networks",
    "formulas": "model gaussian codegen theory latex solve plots",
    "analysis": "model codegen theory solve closed_form formulas",
    "control": "model codegen theory latex solve plots",
    "check": "model gaussian theory solve simulator",
    "pipeline": "model codegen theory latex solve closed_form networks asymptotics formulas "
    "analysis",
    "writing": "model theory latex closed_form networks asymptotics formulas analysis check "
    "simulator pipeline plots",
    "sweep": "model codegen theory solve simulator pipeline",
    "forecasting": "model latex closed_form pipeline plots",
    "papers": "model codegen theory simulator closed_form networks asymptotics analysis control "
    "pipeline plots",
    "result": "plots",
    "api": "model gaussian theory simulator closed_form asymptotics formulas analysis check "
    "control pipeline sweep result protocol writing",
    "protocol": "control pipeline plots",
    "single_index": "networks result api",
    "experiments": "papers",
    "testing": "check api",
    "cli": "model gaussian theory simulator formulas control pipeline sweep forecasting papers "
    "plots api single_index result writing",
    "derive": "model pipeline writing cli",
    "__main__": "cli",
    "__init__": "",
}
FOLDERS = sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))


@cache
def read_trees():
    paths = sorted(PACKAGE.rglob("*.py"))
    names = (".".join(path.relative_to(PACKAGE).with_suffix("").parts) for path in paths)
    return {name: ast.parse(path.read_text()) for name, path in zip(names, paths, strict=True)}


def list_imports(tree):
    """Those inside functions count too."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
    own = {name.removeprefix("symdyn.") for name in found if name.startswith("symdyn.")}
    return own & read_trees().keys()


def find_reached(folder):
    reached = {name for name in read_trees() if name.split(".")[0] == folder}
    while new := set().union(*(list_imports(read_trees()[name]) for name in reached)) - reached:
        reached |= new
    return {name.split(".")[0] for name in reached}


def test_imports_follow_the_table():
    wrong = []
    for name, tree in read_trees().items():
        folder = name.split(".")[0]
        allowed = {folder, *EVERYWHERE, *ALLOWED[folder].split()}
        wrong += [(name, each) for each in list_imports(tree) if each.split(".")[0] not in allowed]
    assert wrong == []


def test_the_table_has_no_cycle():
    graph = {folder: allowed.split() for folder, allowed in ALLOWED.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == ALLOWED.keys()


def test_the_simulator_reaches_no_theory():
    assert find_reached("simulator") <= {"simulator", "model", "codegen", *EVERYWHERE}


@pytest.mark.parametrize("folder", ["theory", "solve", "analysis", "check"])
def test_the_networks_stay_behind_their_seam(folder):
    assert "networks" not in find_reached(folder)


@pytest.mark.parametrize("folder", FOLDERS)
def test_each_folder_has_tests_and_some_are_quick(folder):
    assert list((TESTS / folder).glob("test_*.py"))
    assert f"tests/{folder}/" in (TESTS / "quick.txt").read_text()


def test_no_two_classes_share_a_name():
    nodes = (node for tree in read_trees().values() for node in ast.walk(tree))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def is_disguised_if(node):
    """``for x in wrong: raise``, or text or a list that is multiplied by a condition."""
    if isinstance(node, ast.For):
        return isinstance(node.body[0], ast.Raise)
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
        return False
    is_text = isinstance(node.left, ast.Constant) and isinstance(node.left.value, str)
    is_sequence = is_text or isinstance(node.left, ast.List | ast.Tuple | ast.JoinedStr)
    is_test = isinstance(node.right, ast.Compare | ast.BoolOp)
    calls = ("bool(", "not ", "isinstance(", "any(", "all(", "swith(")
    return is_sequence and (is_test or any(call in ast.unparse(node.right) for call in calls))


def test_conditions_are_plain():
    trees = read_trees().items()
    found = [(name, n.lineno) for name, tree in trees for n in ast.walk(tree) if is_disguised_if(n)]
    assert found == []
