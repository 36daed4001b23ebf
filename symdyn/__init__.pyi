from . import experiments, single_index, testing
from .analysis.report import Analysis
from .api import Model, System, expectation, hermite, load, models
from .asymptotics.report import Asymptotics
from .check.verdict import Verdict
from .closed_form.solution import ClosedForm
from .core.errors import (
    ArgumentError,
    DivergenceError,
    ModelError,
    RunError,
    SymdynError,
    SymdynWarning,
    UnsupportedError,
)
from .forecasting.forecast import forecast
from .forecasting.report import Forecast
from .forecasting.spectrum import Spectrum, forecast_spectrum
from .formulas.late_times.law import LateLaw
from .gaussian.hermite.expansion import HermiteExpansion
from .papers.catalogue import reproduce
from .protocol import Protocol, open_protocol
from .result import Result, open_result
from .version import __version__
from .writing.appendix import Appendix

__all__ = [
    "Analysis",
    "Appendix",
    "ArgumentError",
    "Asymptotics",
    "ClosedForm",
    "DivergenceError",
    "Forecast",
    "HermiteExpansion",
    "LateLaw",
    "Model",
    "ModelError",
    "Protocol",
    "Result",
    "RunError",
    "Spectrum",
    "SymdynError",
    "SymdynWarning",
    "System",
    "UnsupportedError",
    "Verdict",
    "__version__",
    "expectation",
    "experiments",
    "forecast",
    "forecast_spectrum",
    "hermite",
    "load",
    "models",
    "open_protocol",
    "open_result",
    "reproduce",
    "single_index",
    "testing",
]
