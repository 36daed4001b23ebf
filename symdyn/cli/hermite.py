"""symdyn hermite and symdyn degrees."""

from typing import Annotated, Any

import typer

from symdyn.cli import common
from symdyn.core.errors import ArgumentError
from symdyn.core.progress import show_work


def hermite(
    formula: Annotated[
        str, typer.Argument(metavar="FORMULA", help="A formula in z, such as 'relu(z - 1/2)'.")
    ],
    degree: Annotated[int, typer.Option(help="The last degree to list.")] = 8,
    digits: Annotated[int, typer.Option(help="The precision of numerical values.")] = 17,
    kernels: Annotated[bool, typer.Option("--kernels", help="Add the kernel U(r).")] = False,
    target: Annotated[
        str | None, typer.Option(help="A second formula, or coefficients: add V(s) and U(r).")
    ] = None,
    settings: common.Settings = None,
    as_json: common.AsJson = False,
) -> None:
    """Expand a function in the orthonormal Hermite polynomials He_k(z) / sqrt(k!)."""
    from symdyn.gaussian.hermite.expansion import evaluate_decimal, expand_in_hermite, read_function

    parameters = common.parse_assignments(settings)
    found = expand_in_hermite(read_function(formula, parameters), degree, digits)
    pairs = {"U": found.kernel()} if kernels or target else {}
    if target:
        pairs["V"] = found.kernel(
            expand_in_hermite(read_function(target, parameters), degree, digits)
        )
    decimals = [str(evaluate_decimal(each, digits)) for each in found.coefficients]
    formulas = [str(each) for each in found.coefficients] if found.exact else None
    facts = {
        "general_term": found.general_term,
        "information_exponent": found.information_exponent,
        "mean_square": float(str(evaluate_decimal(found.mean_square, digits))),
        "remainder": float(str(evaluate_decimal(found.remainder, digits))),
    }
    if as_json:
        listed = {"coefficients": found.values, "decimals": decimals, "exact": formulas}
        common.print_json(listed | facts | {name: pair._asdict() for name, pair in pairs.items()})
        return
    table: dict[str, Any] = {"k": range(len(decimals)), "coefficient": decimals}
    common.print_table(table | ({"exact": formulas} if formulas else {}))
    print()
    for name, value in facts.items():
        print(f"{name.replace('_', ' ')}: {'none' if value is None else value}")
    for name, (variable, series, closed_form) in pairs.items():
        print(f"{name}({variable}) = {series.evalf(min(digits, 8))} + O({variable}**{degree + 1})")
        print(
            f"{name}({variable})",
            "has no closed form" if closed_form is None else f"= {closed_form}",
        )


def degrees(
    model: common.ModelName,
    times: Annotated[
        str | None, typer.Option("--times", help=f"Also solve. {common.RANGE_HELP}")
    ] = None,
    settings: common.Settings = None,
    degree: Annotated[int | None, typer.Option(help="The last one. Default: the target's.")] = None,
    law: Annotated[
        str | None,
        typer.Option(
            help="The law of the readout's start, for mean field: uniform(a,b), "
            "normal(mean,deviation), or a density in z."
        ),
    ] = None,
    particles: Annotated[int, typer.Option(help="How many particles stand for --law.")] = 64,
    as_json: common.AsJson = False,
    out: common.Out = None,
    plot: common.Plot = None,
) -> None:
    """Which Hermite degrees a network can learn; with --times, its risk by degree."""

    from symdyn import single_index

    common.check_targets(out, plot)
    if times is None and (out or plot):
        raise ArgumentError("--out and --plot need --times")
    loaded = common.load_model(model, settings)
    if law is not None:
        loaded = single_index.with_law(loaded, law, particles)
    diagnosis = single_index.diagnose(loaded)
    summary = diagnosis.to_dict()
    table: dict[str, Any] = {"degree": range(len(diagnosis.phi)), "activation": diagnosis.sigma}
    table |= {"target": diagnosis.phi, "status": diagnosis.statuses}
    if not as_json:
        common.print_table(table)
        print("", *diagnosis.sentences, sep="\n")
    if times is None:
        if as_json:
            common.print_json(summary)
        return
    with show_work("solving") as progress:
        data = single_index.by_degree(
            loaded, common.parse_numbers(times), degree=degree, progress=progress
        )
    if plot:
        from symdyn.papers import timescales

        common.write_plot(plot, timescales.draw_degrees(data))
    if as_json or out:
        common.deliver_result(data, as_json, out, diagnosis=summary)
        return
    parts = {f"degree_{k}": data.part.values[:, k] for k in data.degree.values}
    print()
    common.print_table(
        {"t": data.t.values, "loss": data.loss.values, **parts, "other": data.other.values}
    )
    print()
    dropped = [t if t == t else "not yet" for t in data.half_drop_time.values.tolist()]
    common.print_table({"degree": data.degree.values, "half_drop_time": dropped})
