"""The keys of a model file and the type of each."""

from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from symdyn.core.errors import ModelError, excerpt, suggestion
from symdyn.model import limits


def _formula(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected a number or a formula, not {excerpt(value)}")
    return str(value)


def _formulas(value: Any) -> str | dict[str, str]:
    if isinstance(value, dict):
        return {name: _formula(item) for name, item in value.items()}
    return _formula(value)


def _value(value: Any) -> Any:
    return value if isinstance(value, list) else _formula(value)


Formula = Annotated[Any, AfterValidator(_formula)]
FormulaOrTable = Annotated[Any, AfterValidator(_formulas)]
Value = Annotated[Any, AfterValidator(_value)]
_Table: Any = Field(default={}, max_length=limits.MAX_TABLE)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Vectors(Section):
    trained: list[str]
    fixed: list[str] = []


class Scalar(Section):
    size: Formula = None
    start: Value = "0"
    learning_rate: Formula = None
    weight_decay: Formula = "0"


class Cluster(Section):
    weight: Formula = "1"
    mean: Formula = "0"
    variance: Formula = "1"
    label: Formula = None


class Student(Section):
    output: Formula = None
    loss: Formula = None


class Training(Section):
    learning_rate: FormulaOrTable
    weight_decay: FormulaOrTable = "0"
    spherical: list[str] = []
    gradient_flow: bool = False
    update: dict[str, Formula] = _Table


class Reduction(Section):
    mean_field: bool = False
    mass: str | None = None


class Common(Section):
    name: str = Field(default="model", min_length=1, max_length=limits.MAX_NAME)
    description: str = Field(default="", max_length=limits.MAX_CHARACTERS)
    small: str | None = None
    parameters: dict[str, Value] = _Table
    functions: dict[str, Value] = _Table
    observables: dict[str, Formula] = _Table
    symbols: dict[str, str] = _Table


class LearningFile(Common):
    vectors: Vectors
    scalars: dict[str, Scalar] = _Table
    overlaps: dict[str, Value] = _Table
    names: dict[str, str] = _Table
    clusters: dict[str, Cluster] = Field(min_length=1, max_length=limits.MAX_CLUSTERS)
    student: Student = Student()
    training: Training
    reduction: Reduction = Reduction()


class EquationsFile(Common):
    equations: dict[str, Formula] = Field(min_length=1, max_length=limits.MAX_TABLE)
    initial: dict[str, Value] = _Table
    sizes: dict[str, Formula] = _Table


def validated(source: dict[str, Any]) -> LearningFile | EquationsFile:
    kind = EquationsFile if "equations" in source else LearningFile
    try:
        return kind.model_validate(source)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = [str(part) for part in error["loc"]]
    cause = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        cause = f"unknown key{suggestion(path[-1], _keys(kind, path[:-1]))}"
    elif error["type"] == "missing":
        cause = "this entry is missing"
    elif error["type"] in ("model_type", "dict_type"):
        cause = "expected a table"
    elif path[0] == "overlaps" and isinstance(error["input"], dict):
        cause = 'write the pair in quotes, as in "w.u" = 0.5'
    raise ModelError(f"{'.'.join(path)}: {cause}")


def _keys(kind: Any, path: list[str]) -> list[str]:
    for part in path:
        kind = get_args(kind)[1] if get_args(kind) else kind.model_fields[part].annotation
    return list(kind.model_fields) + (["equations"] if kind is LearningFile else [])
