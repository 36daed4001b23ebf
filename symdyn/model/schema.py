"""The keys of a model file and the type of each."""

from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from symdyn.core.errors import ModelError, quote, suggest_name
from symdyn.model import limits


def _check_formula(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected a number or a formula, not {quote(value)}")
    return str(value)


def _check_formulas(value: Any) -> str | dict[str, str]:
    if isinstance(value, dict):
        return {name: _check_formula(item) for name, item in value.items()}
    return _check_formula(value)


def _check_value(value: Any) -> Any:
    return value if isinstance(value, list) else _check_formula(value)


def _check_sizes(value: Any) -> str | list[str]:
    if not isinstance(value, list):
        return _check_formula(value)
    if not 1 <= len(value) <= limits.MAX_LOOPS:
        raise ValueError(f"an unknown has from 1 to {limits.MAX_LOOPS} axes")
    return [_check_formula(item) for item in value]


Formula = Annotated[Any, AfterValidator(_check_formula)]
Sizes = Annotated[Any, AfterValidator(_check_sizes)]
FormulaOrTable = Annotated[Any, AfterValidator(_check_formulas)]
Value = Annotated[Any, AfterValidator(_check_value)]
_Table: Any = Field(default={}, max_length=limits.MAX_TABLE)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class VectorsSection(Section):
    trained: list[str]
    fixed: list[str] = []


class ScalarSection(Section):
    size: Formula = None
    start: Value = "0"
    learning_rate: Formula = None
    weight_decay: Formula = "0"


class ClusterSection(Section):
    weight: Formula = "1"
    mean: Formula = "0"
    variance: Formula = "1"
    label: Formula = None


class ConstantSection(Section):
    mean: Formula
    cluster: str
    sets: str


class StudentSection(Section):
    output: Formula = None
    loss: Formula = None


class TrainingSection(Section):
    learning_rate: FormulaOrTable
    weight_decay: FormulaOrTable = "0"
    spherical: list[str] = []
    gradient_flow: bool = False
    update: dict[str, Formula] = _Table


class ReductionSection(Section):
    mean_field: bool = False
    mass: str | None = None


class CommonTables(Section):
    name: str = Field(default="model", min_length=1, max_length=limits.MAX_NAME)
    description: str = Field(default="", max_length=limits.MAX_CHARACTERS)
    small: str | None = None
    parameters: dict[str, Value] = _Table
    functions: dict[str, Value] = _Table
    observables: dict[str, Formula] = _Table
    symbols: dict[str, str] = _Table


class LearningFile(CommonTables):
    vectors: VectorsSection
    scalars: dict[str, ScalarSection] = _Table
    overlaps: dict[str, Value] = _Table
    names: dict[str, str] = _Table
    clusters: dict[str, ClusterSection] = Field(min_length=1, max_length=limits.MAX_CLUSTERS)
    student: StudentSection = StudentSection()
    training: TrainingSection
    reduction: ReductionSection = ReductionSection()
    constants: dict[str, ConstantSection] = _Table


class EquationsFile(CommonTables):
    equations: dict[str, Formula] = Field(min_length=1, max_length=limits.MAX_TABLE)
    initial: dict[str, Value] = _Table
    sizes: dict[str, Sizes] = _Table


def validate_tables(source: dict[str, Any]) -> LearningFile | EquationsFile:
    kind = EquationsFile if "equations" in source else LearningFile
    try:
        return kind.model_validate(source)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = [str(part) for part in error["loc"]]
    cause = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        cause = f"unknown key{suggest_name(path[-1], _list_keys(kind, path[:-1]))}"
    elif error["type"] == "missing":
        cause = "this entry is missing"
    elif error["type"] in ("model_type", "dict_type"):
        cause = "expected a table"
    elif path[0] == "overlaps" and isinstance(error["input"], dict):
        cause = 'write the pair in quotes, as in "w.u" = 0.5'
    raise ModelError(f"{'.'.join(path)}: {cause}")


def _list_keys(kind: Any, path: list[str]) -> list[str]:
    for part in path:
        kind = get_args(kind)[1] if get_args(kind) else kind.model_fields[part].annotation
    return list(kind.model_fields) + (["equations"] if kind is LearningFile else [])
