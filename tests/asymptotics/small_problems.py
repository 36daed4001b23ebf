"""Plain systems with a small parameter, and an independent measure of a composite's error."""

import warnings
from functools import cache

import numpy as np
from scipy.integrate import solve_ivp

import symdyn
from symdyn.asymptotics.code import evaluate_composite, load_composite
from symdyn.asymptotics.composite import derive_expansion, expand_problem
from symdyn.asymptotics.reading import read_problem
from symdyn.asymptotics.report import Asymptotics
from symdyn.core.errors import SymdynWarning
from symdyn.model.build import declare
from symdyn.model.instance import instantiate
from symdyn.model.reader import read_model
from symdyn.pipeline import Pipeline, solve_model


def plain(equations, initial, observables=None, **parameters):
    source = {"small": "eps", "parameters": {"eps": 0.01, **parameters}}
    tables = {"equations": equations, "initial": initial, "observables": observables or {}}
    return declare(source | tables)


def derive(declaration, **options):
    return Asymptotics.of(Pipeline(instantiate(declaration)).formulation, **options)


def exponents(found):
    return [str(layer.time_exponent) for layer in found.layers]


def values(declaration, eps, times):
    """What `solve` gives, which must be without a warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", SymdynWarning)
        found = solve_model(
            Pipeline(instantiate(declaration, {"eps": eps})), times, method="composite"
        )
        return {name: found[name].values for name in found}


@cache
def compile_composite(declaration):
    return load_composite(derive_expansion(Pipeline(instantiate(declaration)).formulation))


def unchecked_values(declaration, eps, times):
    """The composite alone, for which the full equations need not be compiled."""
    return evaluate_by_name(compile_composite(declaration), eps, times)


def evaluate_by_name(composite, eps, times):
    rows = evaluate_composite(composite, np.asarray(times, dtype=float), eps)
    return {name: rows[:, place] for name, _, place in composite.places}


def error(declaration, rates, start, eps, times):
    """The largest error of any unknown, relative to its largest size."""
    times = np.unique(times)
    exact = solve_ivp(
        lambda t, y: rates(t, eps, *y),
        (0, times[-1]),
        start,
        "LSODA",
        times,
        rtol=1e-12,
        atol=1e-17,
    ).y
    found = unchecked_values(declaration, eps, times)
    names = [variable.name for variable in declaration.variables]
    return max(
        np.abs(found[n] - y).max() / np.abs(y).max() for n, y in zip(names, exact, strict=True)
    )


def slopes(scales, errors):
    return np.diff(np.log(errors)) / np.diff(np.log(scales))


def network(**settings):
    return symdyn.load("single_index_mean_field", **settings)


def compile_network(layers=None, **settings):
    formulation = Pipeline(instantiate(read_model("single_index_mean_field"), settings)).formulation
    return load_composite(expand_problem(read_problem(formulation), None, {}, layers))
