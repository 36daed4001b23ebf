import ast
import os
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import symdyn
from symdyn import derive
from symdyn.model.reader import BUILTIN, list_builtin_models


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    """python -m symdyn.derive, as if there were only two built-ins."""
    monkeypatch.setattr(derive, "list_builtin_models", lambda: ["enzyme", "teacher_mixture"])
    return lambda *arguments: command(*arguments, "--out", tmp_path, program=derive.app)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_check_sees_missing_stale_and_orphan_files(run, tmp_path):
    assert run("--check").status == 1
    assert contents(tmp_path) == {}
    assert run().status == run("--check").status == 0
    fresh = contents(tmp_path)
    assert set(fresh) == {"enzyme.py", "enzyme.tex", "teacher_mixture.py", "teacher_mixture.tex"}

    (tmp_path / "enzyme.py").write_bytes(fresh["enzyme.py"].replace(b"0.375", b"0.5"))
    for ending in ("py", "tex"):
        (tmp_path / f"old.{ending}").write_bytes(fresh[f"enzyme.{ending}"])
    status, out, _ = run("--check")
    assert status == 1
    assert '-    "lam": 0.5,\n+    "lam": 0.375,' in out
    assert "orphan" in out and "old.py" in out and "old.tex" in out
    run()
    assert contents(tmp_path) == fresh


def test_files_of_the_user_are_never_removed(run, tmp_path):
    (tmp_path / "notes.tex").write_text("mine")
    assert "left" in run().err
    assert (tmp_path / "notes.tex").read_text() == "mine"


@pytest.mark.parametrize("failure", [symdyn.UnsupportedError("out of reach"), KeyboardInterrupt()])
def test_a_failure_leaves_the_previous_files(run, tmp_path, monkeypatch, failure):
    (tmp_path / "enzyme.py").write_text("previous")
    real = derive.typeset_model

    def typeset_model(pipeline):
        if pipeline.instance.declaration.name == "teacher_mixture":
            raise failure
        return real(pipeline)

    monkeypatch.setattr(derive, "typeset_model", typeset_model)
    assert run().status != 0
    assert contents(tmp_path) == {"enzyme.py": b"previous"}


def test_no_file_is_replaced_unless_all_can_be_written(run, tmp_path):
    (tmp_path / "enzyme.py").write_text("previous")
    (tmp_path / "enzyme.tex").symlink_to(tmp_path / "enzyme.py" / "nowhere")
    assert "cannot write" in run("enzyme").err
    assert contents(tmp_path) == {"enzyme.py": b"previous"}


def test_another_hash_seed_gives_the_committed_bytes():
    arguments = [sys.executable, "-m", "symdyn.derive", "--check", "--out", BUILTIN / "generated"]
    done = subprocess.run(
        arguments, env=os.environ | {"PYTHONHASHSEED": "12345"}, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()[:3000]


@pytest.mark.parametrize("name", list_builtin_models())
def test_a_module_imports_only_numpy_and_numba(name):
    tree = ast.parse((BUILTIN / "generated" / f"{name}.py").read_text())
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    imported |= {
        a.name for node in ast.walk(tree) if isinstance(node, ast.Import) for a in node.names
    }
    is_sampled = symdyn.load(name)._pipeline.dynamics.code.sampled
    for_sobol_points = {"scipy"} if is_sampled else set()
    assert imported <= {"math", "cmath", "sys", "typing", "numpy", "numba"} | for_sobol_points


def test_a_module_works_by_itself(tmp_path):
    (tmp_path / "mixture.py").write_text(symdyn.load("teacher_mixture").derive().code())
    module = runpy.run_path(tmp_path / "mixture.py")
    p = module["pack"](v=2.0, m_star_plus=0.3, m_star_minus=0.2)
    y, step = module["closed_form"](3.0, p), 1e-5
    slope = (module["closed_form"](3 + step, p) - module["closed_form"](3 - step, p)) / (2 * step)
    np.testing.assert_allclose(module["rhs"](3.0, y, p), slope, atol=1e-9)
    columns = [
        module["rhs"](3.0, y + h, p) - module["rhs"](3.0, y - h, p) for h in step * np.eye(4)
    ]
    np.testing.assert_allclose(
        module["jacobian"](3.0, y, p), np.transpose(columns) / (2 * step), atol=1e-9
    )
    with pytest.raises(ValueError, match="etta"):
        module["pack"](etta=1)


def test_users_text_stays_text(command, tmp_path):
    text = "\"\"\"\\\nimport os''' é $x_1$ {0} " * 4
    names = ["lambda", "np", "p", "at", "out", "range", "step", "η", "eta", "ϵ", "ε", "_"]
    model = symdyn.Model(
        name="../" + text[:20],
        description=text,
        parameters={name: k + 1 for k, name in enumerate(names)},
        equations={"y": f"-y^2 * ({' + '.join(names)})"},
        initial={"y": 1},
        observables={'=1+"1", \\': "2*y"},
    )
    result = model.solve(1)
    assert result.y.item() == pytest.approx(1 / 79)
    (tmp_path / "m.py").write_text(model.derive().code())
    assert runpy.run_path(tmp_path / "m.py")["DESCRIPTION"] == text
    result.save(tmp_path / "m.csv")
    assert list(pd.read_csv(tmp_path / "m.csv")) == ["t", "y", '\'=1+"1", \\']

    (tmp_path / "m.toml").write_text('name = "../up"\n[equations]\nx = "-x"\n[initial]\nx = 1\n')
    command(tmp_path / "m.toml", "--out", tmp_path / "out", program=derive.app)
    assert set(contents(tmp_path / "out")) == {"up.py", "up.tex"}
