"""Getting a model's compiled module: committed if it is a built-in, else derived and cached."""

from contextlib import suppress
from dataclasses import replace
from types import ModuleType

from symdyn.closed_form.solution import ClosedForm, closed_form
from symdyn.codegen.cache import cached_module, import_text
from symdyn.core.errors import UnsupportedError
from symdyn.model.instance import Instance
from symdyn.model.reader import BUILTIN, builtin_models
from symdyn.networks.hermite_form import carried_system
from symdyn.networks.reduction import Reduction, as_solved
from symdyn.theory.code.module import theory_module
from symdyn.theory.derivation import derive_equations, fixed_widths
from symdyn.theory.equations import Equations

_committed: dict[str, ModuleType | None] = {}


def solution_of(equations: Equations) -> ClosedForm | None:
    with suppress(UnsupportedError):
        return closed_form(equations)
    return None


def theory_text(instance: Instance) -> str:
    equations = derive_equations(instance)
    return theory_module(equations, solution_of(equations))


def load_theory(instance: Instance) -> ModuleType:
    declaration, widths = as_solved(instance).declaration, fixed_widths(instance)
    fingerprint = declaration.fingerprint
    if fingerprint not in _committed:
        _committed[fingerprint] = None
        path = BUILTIN / "generated" / f"{declaration.name}.py"
        if declaration.name in builtin_models() and path.is_file():
            text = path.read_text(encoding="utf-8")
            if f'\nFINGERPRINT = "{fingerprint}"\n' in text:
                _committed[fingerprint] = import_text(text)
    module = _committed[fingerprint]
    if module and {str(size): width for size, width in widths.items()} == module.FIXED_WIDTHS:
        return module
    return cached_module(("theory", fingerprint, str(widths)), lambda: theory_text(instance))


def load_carried(reduction: Reduction) -> ModuleType:
    """The module of a mean-field model's `carried_system`."""
    declaration = reduction.instance.declaration

    def text() -> str:
        equations = replace(carried_system(reduction.network), declaration=declaration)
        return theory_module(equations, None)

    return cached_module(("carried", declaration.fingerprint), text)
