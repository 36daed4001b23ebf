"""An optimal protocol as users hold it: a value that sets a model's schedules."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import sympy as sp

from symdyn.control import storage
from symdyn.control.hamiltonian import OptimalityConditions
from symdyn.control.optimize import prepare_functions
from symdyn.control.optimum import Optimum
from symdyn.core.report import Report
from symdyn.core.settings import with_default_settings
from symdyn.pipeline import Pipeline
from symdyn.version import __version__

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Protocol(Report):
    """The best functions of time that `Model.optimize` has found for some parameters.

    It maps each control's name to its schedule, so ``model.set(protocol)`` trains under it.

    Attributes
    ----------
    value : float
        The objective, from a fresh integration. A better protocol may exist.
    constant_value : float or None
        That of the best constants, unless none meet the constraints.
    constants : dict or None
        Those constants.
    gain : float or None
        ``constant_value - value``.
    edges : numpy.ndarray
        The times between which the controls are constant.
    controls : dict
        Each control's values on those pieces. The last one holds from then on.
    constraints : list of ConstraintCheck
        For each ``constraint``, its ``kind``, the ``maximum`` by which it is exceeded anywhere in
        the fresh integration, and the ``time`` of that. A negative one is room to spare.
    converged : bool
        Whether the value has settled as the pieces were halved.
    value_by_pieces : dict
        The value that the search found with each number of pieces.
    notes : list of str
        The warnings that came with it.

    Examples
    --------
    >>> model = symdyn.load("teacher_mixture")
    >>> protocol = model.optimize(100, {"rho": (0, 1)}, minimize="max(loss_plus, loss_minus)")
    >>> round(protocol.value, 5), round(protocol.constant_value, 5)
    (0.56607, 0.56741)
    >>> round(float(model.set(protocol).solve([100]).loss_minus[0]), 5)
    0.56607
    """

    def __init__(self, optimum: Optimum, pipeline: Pipeline) -> None:
        self._optimum, self._pipeline = optimum, pipeline
        self.value, self.constant_value = optimum.value, optimum.constant_value
        self.constants, self.gain = optimum.constants, optimum.gain
        self.edges, self.controls = optimum.edges, optimum.controls
        self.constraints, self.converged = optimum.constraints, optimum.converged
        self.value_by_pieces, self.notes = optimum.value_by_pieces, optimum.notes

    def keys(self) -> Iterable[str]:
        """Give the controls' names.

        Returns
        -------
        iterable of str

        Examples
        --------
        >>> model = symdyn.load("teacher_mixture")
        >>> list(model.optimize(9, {"eta": (0, 1)}, minimize="loss", pieces=2).keys())
        ['eta']
        """
        return self.controls.keys()

    def __getitem__(self, name: str) -> dict[str, list[float]]:
        return self._optimum.schedules[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return Protocol, (self._optimum, self._pipeline)

    def _write_lines(self) -> Iterable[str]:
        lines = self._optimum.write_lines(self._pipeline.instance.declaration.name)
        return (line if line.isprintable() else repr(line) for line in lines)

    def _collect_content(self) -> dict[str, Any]:
        model = {"model": self._pipeline.instance.declaration.name, "symdyn_version": __version__}
        return self._optimum.collect_content() | model

    @cached_property
    def _conditions(self) -> OptimalityConditions:
        request = self._optimum.request
        functions = prepare_functions(self._pipeline.dynamics, request)
        return OptimalityConditions(functions, tuple(request.mean))

    @property
    @with_default_settings
    def hamiltonian(self) -> sp.Expr:
        """Pontryagin's Hamiltonian. The costate of ``Q`` is ``lambda_Q``."""
        return self._conditions.hamiltonian

    @property
    @with_default_settings
    def costate_rates(self) -> dict[str, sp.Expr]:
        """The time derivative of each costate. That of an array is written for the entry i, j."""
        return self._conditions.costate_rates

    @property
    @with_default_settings
    def costate_ends(self) -> dict[str, sp.Expr]:
        """The value of each costate at the end."""
        return self._conditions.costate_ends

    @property
    @with_default_settings
    def stationary_controls(self) -> dict[str, sp.Expr]:
        """Where the Hamiltonian is stationary in each control for which that can be solved."""
        return self._conditions.stationary

    @property
    @with_default_settings
    def switching_functions(self) -> dict[str, sp.Expr]:
        """The Hamiltonian's slope in each control in which it is linear."""
        powers = self._conditions.coefficients
        return {name: each[1] for name, each in powers.items() if list(each) == [1]}

    @with_default_settings
    def latex(self) -> str:
        """Set out the problem, its Hamiltonian, the costates' equations and the controls.

        Returns
        -------
        str
            A document for pdflatex.

        Examples
        --------
        >>> model = symdyn.load("teacher_mixture")
        >>> "stationary" in model.optimize(9, {"eta": (0, 1)}, minimize="loss", pieces=2).latex()
        True
        """
        from symdyn.control.latex import write_control_document

        return write_control_document(self._conditions, self._optimum)

    @with_default_settings
    def plot(
        self, names: Sequence[str] | None = None, path: str | os.PathLike[str] | None = None
    ) -> "Figure":
        """Draw the controls above the curves that they produce, beside the best constants'.

        Parameters
        ----------
        names : sequence of str, optional
            The quantities to draw, by default those that the objective and the constraints read.
        path : path, optional
            Where to save the figure.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> model = symdyn.load("teacher_mixture")
        >>> len(model.optimize(9, {"eta": (0, 1)}, minimize="loss", pieces=2).plot().axes)
        2
        """
        from symdyn.control.curves import plot_optimum
        from symdyn.plots.style import save_figure

        listed = [names] if isinstance(names, str) else names
        figure = plot_optimum(self._conditions.functions, self._optimum, listed)
        if path:
            save_figure(figure, path)
        return figure

    def table(self, dim: int) -> "pd.DataFrame":
        """List the steps of training at which a control changes, for a training loop.

        Parameters
        ----------
        dim : int
            The dimension d of the inputs, and so the number of steps in a unit of time.

        Returns
        -------
        pandas.DataFrame
            The ``step``, counted from 0, its time ``t``, and each control's value from then on.

        Examples
        --------
        >>> model = symdyn.load("teacher_mixture")
        >>> model.optimize(9, {"eta": (0, 1)}, minimize="loss", pieces=2).table(100).step.tolist()
        [0, 450]
        """
        import pandas as pd

        return pd.DataFrame(storage.tabulate_steps(self._optimum, dim))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it, with its model, to a file that `open_protocol` and ``--protocol`` read.

        Parameters
        ----------
        path : path
            A name that ends in .json.

        Examples
        --------
        >>> model = symdyn.load("teacher_mixture")
        >>> model.optimize(9, {"eta": (0, 1)}, minimize="loss", pieces=2).save("protocol.json")
        """
        storage.save_protocol(self._optimum, self._pipeline.instance, path)


@with_default_settings
def open_protocol(path: str | os.PathLike[str]) -> Protocol:
    """Read a protocol that any version of symdyn up to this one saved.

    Parameters
    ----------
    path : path
        A .json file.

    Returns
    -------
    Protocol

    Examples
    --------
    >>> model = symdyn.load("teacher_mixture")
    >>> model.optimize(9, {"eta": (0, 1)}, minimize="loss", pieces=2).save("protocol.json")
    >>> symdyn.open_protocol("protocol.json").edges.round(9)
    array([0. , 4.5, 9. ])
    """
    optimum, instance = storage.load_protocol(path)
    return Protocol(optimum, Pipeline(instance))
