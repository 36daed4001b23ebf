"""Imports point from later layers to earlier ones, and the simulator knows no theory."""

import ast
from pathlib import Path

import symdyn

PACKAGE = Path(symdyn.__file__).parent
LAYERS = ["errors version files", "model", "symbolic", "emit", "numeric", "empirical", "figures"]
FRONT = ("cli", "derive", "__main__")


def imports():
    graph = {}
    for path in PACKAGE.rglob("*.py"):
        found = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
        graph[".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)] = found
    return {name: found & graph.keys() for name, found in graph.items()}


def layer(module):
    top = module.split(".")[1]
    below = (rank for rank, names in enumerate(LAYERS) if top in names.split())
    return next(below, len(LAYERS) + (top in FRONT))


def test_imports_never_point_back():
    backward = [(a, b) for a, found in imports().items() for b in found if layer(b) > layer(a)]
    assert backward == []


def test_the_simulator_reaches_no_theory():
    graph, reached = imports(), {"symdyn.simulator.simulate"}
    while new := set().union(*(graph[module] for module in reached)) - reached:
        reached |= new
    assert any(module.startswith("symdyn.simulator.code") for module in reached)
    assert [module for module in reached if module.startswith("symdyn.symbolic")] == []
