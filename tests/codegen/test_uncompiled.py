"""Generated code gives the same results as plain Python and as machine code."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import symdyn
from symdyn.codegen import generated
from symdyn.codegen.generated import GeneratedModule, force_compiling
from symdyn.codegen.source import assemble_module

pytestmark = pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")
SMALL = {"a0": [-0.6, 0.3, 0.9], "eps": 0.3, "s0": [0.1, -0.2, 0.3]}
SETTINGS = {"single_index": SMALL, "single_index_mean_field": SMALL, "xor_mixture": {"K": 2}}


def run_both_ways(work):
    results = []
    for is_compiled in (False, True):
        with force_compiling(is_compiled):
            results.append(work())
    return results


@pytest.mark.parametrize("name", symdyn.models())
def test_the_rates_of_every_built_in(name):
    dynamics = symdyn.load(name, **SETTINGS.get(name, {}))._pipeline.dynamics
    y = dynamics.start() + 0.01 * dynamics.rhs(0, dynamics.start())
    plain, compiled = run_both_ways(lambda: dynamics.rhs(1, y))
    np.testing.assert_allclose(plain, compiled, rtol=0, atol=0 if dynamics.is_exact else 1e-9)


@pytest.mark.parametrize("name", ["phase_retrieval", "teacher_mixture"])
def test_a_whole_solution(name):
    xr.testing.assert_identical(*run_both_ways(lambda: symdyn.load(name).solve([0, 1, 30])))


def make_module(body, tmp_path):
    section = f"@compiled\ndef f(x):\n    {body}"
    return GeneratedModule(assemble_module(f"A test in {tmp_path.name}.", "", [section]))


def test_overflow_and_division_by_zero_follow_the_machine(tmp_path):
    body = "return 1 / x, x / x, math.log(x), math.sqrt(x), math.exp(x), x**7, float(x)**0.3"
    module = make_module(body, tmp_path)
    for x in (0.0, -0.0, -2.0, 0.7, 1e200, np.inf, np.nan):
        np.testing.assert_array_equal(*run_both_ways(lambda x=x: module.f(x)))


def test_a_routine_is_compiled_once_that_would_have_paid(tmp_path):
    routine = make_module("return 2 * x", tmp_path).f
    assert routine(1.0) == 2 and not routine.is_compiled
    routine.spent = routine.find_price()
    assert [routine(2.0), routine(3.0)] == [4, 6] and routine.has_machine_code


def test_one_long_call_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(generated.Routine, "find_price", lambda _: 0.01)
    body = "total = 0\n    for k in range(x):\n        total += k % 2\n    return total"
    routine = make_module(body, tmp_path).f
    assert routine(10**9) == 10**9 // 2 and routine.has_machine_code


def test_a_first_solution_starts_neither_numba_nor_xarray(tmp_path):
    script = (
        "import json, sys; from symdyn.cli.app import app, run; "
        "run(app, 'symdyn', ['solve', 'phase_retrieval', '--set', 'eta=0.02']); "
        "print(json.dumps(list(sys.modules)))"
    )
    environment = os.environ | {"SYMDYN_CACHE": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    unwanted = {"numba", "xarray", "pandas", "scipy.integrate"}
    assert unwanted.isdisjoint(json.loads(output.splitlines()[-1]))
