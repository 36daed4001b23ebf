"""What symdyn takes from the private parts of numba and llvmlite. Run it before raising a bound."""

import gc
import tomllib
import weakref
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import numba
import pytest
from numba.core.caching import IndexDataCacheFile
from packaging.requirements import Requirement

import symdyn
from symdyn.codegen import cache, machine_code
from symdyn.codegen.generated import force_compiling

SOURCE = """
from numba import njit
FACTOR = 2.0
@njit
def scale(x):
    return FACTOR * x
@njit
def twice(x):
    return scale(scale(x))
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import a module of this test's own. With no idle ones kept, it lives only while in use."""
    monkeypatch.setenv("SYMDYN_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_IDLE_MODULES", 0)
    monkeypatch.setattr(cache, "_recent", type(cache._recent)())

    def call(label=""):
        gc.collect()
        return cache.import_text(f"{SOURCE}# {tmp_path} {label}")

    return call


@pytest.mark.parametrize("package", [numba, llvmlite])
def test_only_the_tested_series_is_admitted(package):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    bounds = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    major, minor = map(int, package.__version__.split(".")[:2])
    assert package.__version__ in bounds[package.__name__]
    assert f"{major}.{minor + 1}.0" not in bounds[package.__name__]


def test_our_files_do_all_that_those_of_numba_do():
    public = {name for name in vars(IndexDataCacheFile) if not name.startswith("_")}
    assert public <= set(vars(machine_code._Files))


def test_recompiling_replaces_the_stored_code(load):
    module = load()
    assert module.scale(1.0) == 2
    module.FACTOR = 3.0
    module.scale.recompile()
    assert module.scale(1.0) == 3 and not module.scale.stats.cache_hits
    del module
    fresh = load()
    assert fresh.FACTOR == 2 and fresh.scale(1.0) == 3 and fresh.scale.stats.cache_hits


def test_code_compiled_under_other_settings_is_kept_apart(load, monkeypatch):
    def is_loaded():
        scale = load().scale
        return scale(1.0) == 2 and bool(scale.stats.cache_hits)

    with monkeypatch.context() as patch:
        patch.setattr(numba.config, "BOUNDSCHECK", 1)
        assert [is_loaded(), is_loaded()] == [False, True]
    assert not is_loaded()


def test_a_module_is_freed_whether_it_was_compiled_or_loaded(load):
    for hits in (0, 1):
        module = load()
        assert module.twice(1.0) == 4 and len(module.twice.stats.cache_hits) == hits
        alive = weakref.ref(module)
        del module
        gc.collect()
        assert alive() is None


def test_a_function_in_use_keeps_its_module_and_still_compiles(load):
    twice = load().twice
    assert load().twice is twice and twice(2.0) == 8


def test_only_the_latest_idle_modules_stay(load, monkeypatch):
    monkeypatch.setattr(cache, "MAX_IDLE_MODULES", 2)
    alive = {label: weakref.ref(load(label)) for label in "abac"}
    gc.collect()
    assert [label for label, module in alive.items() if module()] == ["a", "c"]


@pytest.mark.parametrize(
    ("create", "dispose"),
    [
        (llvm.create_new_module_pass_manager, "LLVMPY_DisposeNewModulePassManger"),
        (llvm.create_new_function_pass_manager, "LLVMPY_DisposeNewFunctionPassManger"),
    ],
)
def test_pass_managers_are_freed(create, dispose, monkeypatch):
    freed = []
    monkeypatch.setitem(llvm.ffi.lib._fntab, dispose, freed.append)
    create().close()
    assert len(freed) == 1


def test_python_refuses_to_run_without_the_compiler(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(symdyn.UnsupportedError, match="NUMBA_DISABLE_JIT"):
        symdyn.load("phase_retrieval").simulate([1], dim=20, runs=2)
    model = symdyn.Model(equations={"x": "-x^3/7"}, initial={"x": 1})
    assert model.solve([1]).x.item() == pytest.approx((9 / 7) ** -0.5)  # it needs no compiler
    with pytest.raises(symdyn.UnsupportedError, match="NUMBA_DISABLE_JIT"), force_compiling(True):
        model.solve([1])
