"""What a plot of curves holds."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import symdyn
from symdyn.core.dataset import make_time_series
from symdyn.result import as_result


def make_result(**curves):
    return as_result(make_time_series(np.arange(4.0), curves))


def test_the_clusters_of_an_observable_share_a_panel():
    curves = {name: np.arange(4.0) for name in ("Q", "loss", "loss_a", "loss_b")}
    figure = make_result(**curves).plot()
    assert [len(axis.lines) for axis in figure.axes] == [1, 3]


def test_a_symmetric_matrix_is_drawn_by_its_triangle():
    figure = make_result(Q=np.arange(4.0)[:, None, None] * np.ones((3, 3))).plot()
    assert len(figure.axes[0].lines) == 6


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(symdyn.ArgumentError, match="did you mean 'loss'"):
        make_result(loss=np.ones(4)).plot(names=["los"])


def test_the_plots_of_xarray_are_still_there():
    result = symdyn.load("phase_retrieval").solve([0, 1, 5])
    points = result.plot.scatter(x="Q", y="R")
    np.testing.assert_allclose(points.get_offsets(), np.column_stack([result.Q, result.R]))


def list_legend(legend):
    return [text.get_text() for text in legend.texts]


def count_covered_points(figure):
    figure.draw_without_rendering()
    legends = [*figure.legends, *(x.get_legend() for x in figure.axes if x.get_legend())]
    points = [
        axes.transData.transform(line.get_xydata()) for axes in figure.axes for line in axes.lines
    ]
    boxes = [legend.get_window_extent() for legend in legends]
    return sum(box.count_contains(own) for box in boxes for own in points if len(own))


@pytest.mark.parametrize(
    ("curve", "scale"),
    [
        ([1, 0.1, 0.01, 1e-4], "log"),
        ([1, 1e-6, -1e-17, 0], "log"),
        ([1, 0.5, 0.1, 0.05], "linear"),
        ([0, 1e-4, 0.1, 1], "linear"),
        ([1, 1e-3, 1e-6, -0.1], "linear"),
    ],
)
def test_a_curve_that_spans_decades_gets_a_logarithmic_axis(curve, scale):
    result = make_result(loss=np.array(curve))
    assert result.plot().axes[0].get_yscale() == scale
    assert result.plot(yscale="symlog").axes[0].get_yscale() == "symlog"


def test_constants_and_repeats_get_no_panel_unless_they_are_named():
    result = symdyn.load("committee").solve([0, 1, 2])
    assert [x.get_ylabel() for x in result.plot().axes] == [
        "$Q_{ij}$",
        "$R_{ij}$",
        r"$\varepsilon_{g}$",
    ]
    assert len(result.plot(names=["a", "loss"]).axes) == 2


def test_any_quantities_share_a_panel_under_the_names_of_the_latex(tmp_path):
    model = symdyn.Model(
        parameters={"k": 1},
        equations={"x": "-k*x", "y": "x"},
        initial={"x": 1, "y": 0},
        observables={"total": "x + 2*y"},
        symbols={"total": "Sigma_star"},
    )
    model.solve([0, 1, 2]).save(tmp_path / "a.nc")
    shared, alone = symdyn.open_result(tmp_path / "a.nc").plot(names=[["x", "total"], "y"]).axes
    assert list_legend(shared.get_legend()) == ["$x$", r"$\Sigma^{*}$"]
    assert r"\Sigma^{*}" in model.derive().latex("total")
    assert (alone.get_ylabel(), alone.get_legend()) == ("$y$", None)


def test_drawing_into_the_users_axes():
    figure, model = Figure(), symdyn.load("phase_retrieval")
    left, right = figure.subplots(1, 2)
    for eta in (0.01, 0.02):
        theory, runs = model.solve([0, 5], eta=eta), model.simulate([0, 5], dim=50, runs=2, eta=eta)
        assert theory.plot(runs, names="R", ax=left, label=str(eta)) is figure
    assert list_legend(left.get_legend()) == ["0.01", "0.02"]
    first, its_runs, second, other_runs = (line.get_color() for line in left.lines)
    assert first == its_runs != second == other_runs
    model.solve([0, 5]).plot(names=["Q", "R"], ax=right, color="k")
    assert [line.get_color() for line in right.lines] == ["k", "k"]
    assert figure.axes == [left, right]
    for options, message in [
        ({"ax": [left, right]}, "3 panels to draw and 2 axes"),
        ({"ax": 3}, "matplotlib axes"),
        ({"colour": "k"}, "further keywords"),
        ({"yscale": "ln"}, "unknown scale"),
    ]:
        with pytest.raises(symdyn.ArgumentError, match=message):
            model.solve([0, 5]).plot(**options)


def test_no_legend_covers_a_curve():
    times = np.linspace(0, 1, 200)
    curves = {f"x_{k}": np.sin(40 * times + k) for k in range(6)}
    figure = as_result(make_time_series(times, curves)).plot()
    assert count_covered_points(figure) == 0
    figure.axes[0].legend()  # a planted error
    assert count_covered_points(figure) > 0


def test_theory_and_runs_are_told_apart():
    model = symdyn.load("teacher_mixture")
    runs = model.simulate([0, 2], dim=50, runs=2)
    figure = model.solve([0, 2]).plot(runs, model.solve([0, 2], eta=0.2), names="Q")
    assert list_legend(figure.legends[0]) == [
        r"theory, $\eta$ = 0.1",
        r"SGD, $d = 50$, $\eta$ = 0.1",
        r"theory, $\eta$ = 0.2",
    ]
    each = model.simulate([0, 2], dim=50, runs=3, each_run=True)
    assert len(each.plot(names="Q").axes[0].lines) == 3


def test_a_sweep_has_a_curve_for_each_value():
    model = symdyn.load("teacher_mixture")
    few = model.sweep({"rho": [0.2, 0.5, 0.8]}, [0, 1, 5])
    figure = few.plot(names="Q")
    np.testing.assert_array_equal([line.get_ydata() for line in figure.axes[0].lines], few["Q"])
    assert list_legend(figure.legends[0]) == ["0.2", "0.5", "0.8"]
    assert count_covered_points(few.plot()) == 0
    curves, bar = model.sweep({"eta": np.geomspace(0.01, 1, 9)}, [0, 1]).plot(names="Q").axes
    assert (len(curves.lines), bar.get_ylabel(), bar.get_yscale()) == (9, r"$\eta$", "log")
    (line,) = few.sel(t=5).plot(names="Q").axes[0].lines
    np.testing.assert_array_equal(line.get_xydata().T, [few["rho"], few["Q"][:, -1]])


def test_a_sweep_of_two_parameters_is_a_heat_map_at_the_last_time():
    grid = {"rho": [0.8, 0.2, 0.5], "eta": [0.1, 0.2]}
    swept = symdyn.load("teacher_mixture").sweep(grid | {"v": [0, 1]}, [5, 0])
    cells, bar = swept.isel(v=0).plot(names="loss").axes
    expected = swept["loss"].isel(v=0).sel(t=5).sortby("rho").T
    np.testing.assert_array_equal(cells.collections[0].get_array(), expected)
    assert (cells.get_xlabel(), bar.get_ylabel()) == (r"$\rho$", r"$\mathrm{loss}$ at $t$ = 5")
    with pytest.raises(symdyn.ArgumentError, match="choose one point"):
        swept.plot()


def test_diverging_values_do_not_take_over_a_heat_map():
    loss = np.array([[0.2, 0.4], [0.9, 1e60]])
    result = as_result(xr.Dataset({"loss": (("a", "b"), loss)}, {"a": [1, 2], "b": [1, 2]}))
    cells = result.plot().axes[0].collections[0]
    assert (cells.norm.vmin, cells.norm.vmax, cells.colorbar.extend) == (0.2, 0.9, "max")


@pytest.mark.parametrize(
    "arguments",
    [
        "solve",
        "simulate --dim 20 --runs 2 --times 0,1 --each-run",
        "sweep --grid eta=0.1,0.2",
        "sweep --grid eta=0.1,0.2 --grid rho=0.2,0.6",
        "check --dim 400 --times 2",
    ],
)
def test_commands_draw_the_same(command, tmp_path, arguments):
    name, *flags = arguments.split()
    flags += ["--show", "Q,loss_plus", "--yscale", "log"]
    assert command(name, "teacher_mixture", *flags, "--plot", tmp_path / "a.svg").status == 0
    drawn = (tmp_path / "a.svg").read_text()
    assert r"\mathrm{loss}_{+}" in drawn and "R_{" not in drawn
    assert "--plot" in command(name, "teacher_mixture", *flags).err


def test_a_logarithmic_axis_over_one_decade_has_plain_ticks():
    solution = symdyn.Model(equations={"x": "-x"}, initial={"x": 0.4}).solve([0, 1, 2, 3])
    figure = solution.plot(xscale="log")
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert {"0.05", "0.1", "0.2"} <= {label.get_text() for label in axes.get_yticklabels()}
    assert not any(label.get_text() for label in axes.get_yticklabels(minor=True))
