"""Named Gaussian averages as compiled functions of means and covariances."""

from collections.abc import Iterable, Sequence

import sympy as sp

from symdyn.codegen.printer import CodePrinter, Names
from symdyn.codegen.source import Lines
from symdyn.gaussian.normal_law import needed
from symdyn.theory.code.statements import floating
from symdyn.theory.equations import Average, Conditioning


def kernel_sections(averages: Sequence[Average]) -> list[str]:
    numerical = [average for average in averages if not average.exact]
    sections = []
    for average in averages:
        printer = CodePrinter(Names(("means", "covs")), guarded=True)
        out = Lines()
        out.add("@compiled" if average.exact else "@embedded")
        arguments = ", ".join(map(printer, (*average.moments, *average.extras)))
        with out.block(f"def {average.name}({arguments})"):
            method = "exact" if average.exact else "by quadrature"
            out.add(f'"""The mean of {average.integrand}, {method}."""')
            if average.exact:
                _exact(average, printer, out)
            else:
                _numerical(average, numerical.index(average), printer, out)
        sections.append(str(out))
    return sections + (_integrands(numerical) if numerical else [])


def _integer(value: int) -> str:
    """Not a bare literal, for each of which numba would compile the callee again."""
    return f"np.int64({value})"


def _array(values: Iterable[sp.Expr], printer: CodePrinter) -> str:
    items = [printer(floating(value)) for value in values]
    return f"np.array(({', '.join(items)}{',' * (len(items) == 1)}))" if items else "np.zeros(0)"


def _law(
    means: Sequence[sp.Expr], covs: Sequence[sp.Expr], printer: CodePrinter, out: Lines
) -> None:
    out.add(f"mean = {_array(means, printer)}")
    out.add(f"cov = {_array(covs, printer)}.reshape({len(means)}, {len(means)})")


def _exact(average: Average, printer: CodePrinter, out: Lines) -> None:
    sources: dict[sp.Symbol, Conditioning] = {}
    for conditioning in average.conditionings:
        sources |= {name: conditioning for name in conditioning.entries if name not in sources}
    # A looked-up value depends on the inputs of its table, and no longer on its own formula.
    steps = tuple(
        (
            name,
            sp.Tuple(*sources[name].means, *sources[name].covariances)
            if name in sources
            else value,
        )
        for name, value in average.steps
    )
    result = average.steps[-1][0]
    formulas, tables = dict(steps), dict[int, tuple[str, str]]()
    done: set[sp.Symbol] = set()
    wanted = [name for name, _ in needed(steps, [result])]

    def assign(name: sp.Symbol) -> None:
        done.add(name)
        for earlier in formulas:
            if earlier not in done and formulas[name].has(earlier):
                assign(earlier)
        if name not in sources:
            lead = "return" if name == result else f"{printer(name)} ="
            out.add(f"{lead} {printer(formulas[name])}")
            return
        table = sources[name]
        if id(table) not in tables:
            tables[id(table)] = printer.names.fresh("given_mean"), printer.names.fresh("given_cov")
            depth = max(given.bit_count() for given, *_ in table.entries.values())
            _law(table.means, table.covariances, printer, out)
            widths = _array(table.widths, printer)
            call = f"conditioned(mean, cov, {widths}, {_integer(depth)})"
            out.add(f"{', '.join(tables[id(table)])} = {call}")
        given, *where = table.entries[name]
        position = ", ".join([f"0b{given:0{len(table.widths)}b}", *map(str, where)])
        out.add(f"{printer(name)} = {tables[id(table)][len(where) - 1]}[{position}]")

    for name in wanted:
        if name not in done:
            assign(name)


def _numerical(average: Average, which: int, printer: CodePrinter, out: Lines) -> None:
    rule = average.quadrature
    assert rule
    _law(rule.means, rule.covariances, printer, out)
    extras = _array(average.extras, printer)
    out.add(f"kinds = np.array({rule.kinds})")
    kinks = _integer(len(rule.kinks))
    out.add(f"return quadrature({_integer(which)}, mean, cov, kinds, {extras}, {kinks})")


def _integrands(averages: Sequence[Average]) -> list[str]:
    """The two functions that the quadrature routine calls back."""
    integrand, kink = Lines(), Lines()
    integrand.add("@compiled")
    kink.add("@compiled")
    with (
        integrand.block("def integrand(which, z, extra)"),
        kink.block("def kink(which, k, z, extra)"),
    ):
        for which, average in enumerate(averages):
            rule, names = average.quadrature, Names()
            assert rule
            for array, symbols in (("z", rule.variables), ("extra", average.extras)):
                for position, symbol in enumerate(symbols):
                    names.bind(symbol, f"{array}[{position}]")
            printer = CodePrinter(names)
            with integrand.block(f"if which == {which}"):
                shared, (value,) = sp.cse(rule.integrand, sp.numbered_symbols("part"))
                integrand.add(*(f"{printer(name)} = {printer(part)}" for name, part in shared))
                integrand.add(f"return {printer(value)}")
            for k, curve in enumerate(rule.kinks):
                with kink.block(f"if which == {which} and k == {k}"):
                    kink.add(f"return {printer(curve)}")
        integrand.add("return math.nan")
        kink.add("return math.nan")
    return [str(integrand), str(kink)]
