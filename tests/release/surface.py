"""Lists symdyn's public names, one a line. To pin new ones:

python tests/release/surface.py > tests/release/public.txt
"""

import contextlib
import dataclasses
import inspect
import io
import json
import shutil
import tempfile
from pathlib import Path
from typing import get_args

import typer
from pydantic import BaseModel

import symdyn
from symdyn import derive
from symdyn.cli.app import app, run
from symdyn.model import schema
from symdyn.model.reader import list_builtin_models

STORED = Path(__file__).parent / "stored"

# These classes have further members, which are private.
MEMBERS = {
    "Analysis": "best_learning_rate bifurcation critical_learning_rate crossings end fate favoured "
    "fixed_points formulas horizon initial_slopes latex learning_rate_name notes phases "
    "plateaus timescales to_dict",
    "Appendix": "files omitted to_dict verdict",
    "Asymptotics": "assumptions composite constants error_order latex layers single_degree small "
    "times to_dict valid_until",
    "ClosedForm": "critical_learning_rate definitions evaluate explicit exponentials frequency "
    "initial_slopes limits observable_limits poles residues solution specialize timescales "
    "transform verify written_out",
    "Forecast": "best_shares best_stop classes critical_learning_rate crossings data dropped_rows "
    "encoded explanation groups latex limiting_columns lr metric mixture plot save to_dict "
    "verification",
    "HermiteExpansion": "coefficients exact general_term information_exponent k kernel "
    "mean_square remainder values",
    "LateLaw": "check coefficient conditions constants exponent formula formulas frequency "
    "is_measured latex limit log_power notes plot rate to_dict",
    "Protocol": "constant_value constants constraints controls converged costate_ends "
    "costate_rates edges gain hamiltonian keys latex notes plot save stationary_controls "
    "switching_functions table to_dict value value_by_pieces",
    "Spectrum": "eigenvalues marchenko_pastur noise power_law teacher",
    "Verdict": "agrees conclusive differences equations statistics to_dict",
}
BUILT_BY_USERS = ("Model", "Spectrum", "Learner")

JSON_OF = (
    "models",
    "solve teacher_mixture --rates --dim 100",
    "simulate teacher_mixture --dim 20 --runs 2 --times 1",
    "check teacher_mixture --dim 400 --times 2",
    "sweep teacher_mixture --grid eta=0.1,0.2 --times 1",
    "analyze teacher_mixture --minimize loss --at 5",
    "phase-diagram teacher_mixture --grid rho=0.2,0.8",
    "hermite relu --target relu",
    "degrees single_index_mean_field --times 1",
    "asymptotics enzyme",
    "asymptotics perceptron --late error",
    "analyze oja --formulas",
    "optimize teacher_mixture --until 9 --control eta=0:1 --minimize Q --at-end Q<=9 --pieces 2",
    "forecast table.csv --label y --group g --lr 0.001 --steps 0,900 --verify --explain",
    "forecast table.csv --label y --group g --loss logistic --steps 0,900 --verify --runs 2",
    "appendix enzyme --out paper --no-laws",
    "forecast-spectrum power-law --lr 0.01 --dim 10 --steps 0,10",
)
# Their keys are a model's own names, or formulas.
OPEN_TABLES = {"parameters", "state", "observables", "definitions", "composite", "scaling"}
OPEN_TABLES |= {"equations", "constraints", "slaved", "matching", "solution", "implicit", "models"}
OPEN_TABLES |= {"methods", "exponents", "timescales", "initial_slopes", "fixed_point", "findings"}
OPEN_TABLES |= {"controls", "bounds", "value_by_pieces", "shares", "encoded"}


def called(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))


def members(name, kind):
    fields = (
        {each.name for each in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else ()
    )
    own = sorted(each for each in {*vars(kind), *fields} if not each.startswith("_"))
    for each in MEMBERS[name].split() if name in MEMBERS else own:
        value = None if each in fields else getattr(kind, each, None)
        yield each + (called(value) if inspect.isfunction(value) or inspect.ismethod(value) else "")


def python(module=symdyn):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from python(value)
        elif inspect.isclass(value):
            yield path + (called(value) if name in BUILT_BY_USERS else "")
            yield from (f"{path}.{member}" for member in members(name, value))
        else:
            yield path + (called(value) if callable(value) else "")


def flags():
    commands = {f"symdyn {name}": c for name, c in typer.main.get_command(app).commands.items()}
    commands["python -m symdyn.derive"] = typer.main.get_command(derive.app)
    for title, command in commands.items():
        for option in command.params:
            default = "" if option.default in (None, False) else f" = {option.default}"
            yield from (f"{title} {flag}{default}" for flag in option.opts)


def keys(kind, prefix=""):
    for name, field in kind.model_fields.items():
        yield prefix + name
        for inner, star in (
            (field.annotation, ""),
            *((x, "*.") for x in get_args(field.annotation)),
        ):
            if inspect.isclass(inner) and issubclass(inner, BaseModel):
                yield from keys(inner, f"{prefix}{name}.{star}")


def json_paths(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from json_paths(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            if key not in OPEN_TABLES:
                yield from json_paths(item, f"{prefix}{key}.")


def json_names():
    for line in JSON_OF:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(shutil.copytree(STORED, folder, dirs_exist_ok=True)),
            contextlib.redirect_stdout(io.StringIO()) as out,
        ):
            assert run(app, "symdyn", [*line.split(), "--json"]) == 0, line
        yield from (
            f"JSON of {line.split()[0]}: {x}" for x in json_paths(json.loads(out.getvalue()))
        )


def builtins():
    for name in list_builtin_models():
        yield f"built-in {name}: {' '.join(sorted(symdyn.load(name).parameters))}"


def surface():
    files = ("extends", *keys(schema.LearningFile), *keys(schema.EquationsFile))
    lines = (*python(), *flags(), *(f"model file: {key}" for key in files), *builtins())
    return list(dict.fromkeys((*lines, *json_names())))


if __name__ == "__main__":
    print(*surface(), sep="\n")
