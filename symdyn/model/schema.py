"""The keys of a model file and the type of each."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from symdyn.core.errors import ModelError, quote, suggest_name
from symdyn.model import limits
from symdyn.model.step import Optimizer

_NOT_COMMUTING = (
    "covariances that do not commute leave no finite closed set of overlaps. If yours do commute, "
    "go to their common eigenvectors, and give the variances through [blocks] or [spectrum]"
)
_NOT_CLOSING = {
    _NOT_COMMUTING: ("covariance", "covariances", "cov"),
    (
        "with a fixed beta2 the divisor stays random and remembers past residuals, so the "
        "equations do not close. They do for 1 - beta2 = moment_rate/d"
    ): ("beta2", "beta_2", "betas", "β2", "β₂"),
    (
        "clipping or normalising a whole batch couples its inputs, which is not of the form that "
        'closes. Each input can be clipped: update = { w = "-grad(w)*min(1, k/abs(grad(w)))" }'
    ): ("clip", "clipping", "clip_norm", "clip_batch", "gradient_clip", "max_grad_norm"),
    (
        "the weights depend on data that is seen twice, so its fields are no longer Gaussian, and "
        "the equations do not close. Every step takes fresh inputs"
    ): ("epochs", "passes", "samples", "dataset_size", "replay", "reuse"),
}
"""The reason to give for keys that ask for what has no closed equations."""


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


def _check_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _check_value(item) for name, item in value.items()}
    return _check_value(value)


def _check_variance(value: Any) -> str | dict[str, str]:
    if isinstance(value, list):
        raise ValueError(_NOT_COMMUTING)
    return _check_formulas(value)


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
ValueOrTable = Annotated[Any, AfterValidator(_check_values)]
Variance = Annotated[Any, AfterValidator(_check_variance)]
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
    variance: Variance = "1"
    label: Formula = None


class SpectrumSection(Section):
    law: Literal["marchenko-pastur", "power-law"] | None = None
    ratio: Formula = None
    exponent: Formula = None
    modes: Formula = None
    eigenvalues: Value = None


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
    update: dict[str, FormulaOrTable] = _Table
    batch: Formula = "1"
    momentum: Formula = None
    optimizer: Optimizer = "sgd"
    moment_rate: Formula = None
    moment_start: Formula = None
    epsilon: Formula = None


class ReductionSection(Section):
    mean_field: bool = False
    mass: str | None = None
    symmetric: bool = False
    others: dict[str, str] = _Table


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
    blocks: dict[str, Formula] = Field(default={}, max_length=limits.MAX_BLOCKS)
    spectrum: dict[str, SpectrumSection] = _Table
    random: dict[str, str] = Field(default={}, max_length=limits.MAX_RANDOMS)
    overlaps: dict[str, ValueOrTable] = _Table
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
        reasons = [reason for reason, keys in _NOT_CLOSING.items() if path[-1] in keys]
        unknown = f"unknown key{suggest_name(path[-1], _list_keys(kind, path[:-1]))}"
        cause = reasons[0] if reasons else unknown
    elif error["type"] == "missing":
        cause = "this entry is missing"
    elif error["type"] in ("model_type", "dict_type"):
        cause = "expected a table"
    raise ModelError(f"{'.'.join(path)}: {cause}")


def _list_keys(kind: Any, path: list[str]) -> list[str]:
    for part in path:
        kind = get_args(kind)[1] if get_args(kind) else kind.model_fields[part].annotation
    return list(kind.model_fields) + (["equations"] if kind is LearningFile else [])
