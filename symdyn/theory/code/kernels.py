"""Named Gaussian averages as compiled functions of means and covariances."""

from collections.abc import Iterable, Sequence

import sympy as sp

from symdyn.codegen.lower import Body
from symdyn.codegen.printer import CodePrinter, Names, as_float
from symdyn.codegen.statements import join_snippets, snippet
from symdyn.gaussian.average import Average, Conditioning, Quadrature
from symdyn.gaussian.normal_law import select_needed_steps
from symdyn.model.stable.rewriting import remove_patches


def write_kernels(averages: Sequence[Average]) -> list[str]:
    """A function for each average, and then those that quadrature calls back."""
    sections, integrals = [], list[tuple[Quadrature, tuple[sp.Symbol, ...]]]()
    for average in averages:
        body = Body(CodePrinter(Names(("mean", "cov")), guarded=True))
        arguments = ", ".join(map(body.printer, (*average.moments, *average.extras)))
        if average.exact:
            _write_exact(average, body)
        else:
            _write_quadratures(average, len(integrals), body)
            integrals += [(quadrature, average.extras) for quadrature in average.quadratures]
        method, decorator = (
            ("exact", "compiled") if average.exact else ("by quadrature", "embedded")
        )
        docstring = f"The mean of {remove_patches(average.integrand)}, {method}."
        sections.append(body.print(f"{average.name}({arguments})", docstring, decorator))
    return sections + (_write_integrands(integrals) if integrals else [])


def _as_int64(value: int) -> sp.Expr:
    """Not a bare literal, for each of which numba would compile the callee again."""
    return snippet(f"np.int64({value})")


def _as_array(values: Iterable[sp.Expr]) -> sp.Expr:
    items = [as_float(value) for value in values]
    if not items:
        return snippet("np.zeros(0)")
    return join_snippets("np.array(({},))" if len(items) == 1 else "np.array(({}))", items)


def _assign_law(means: Sequence[sp.Expr], covs: Sequence[sp.Expr], body: Body) -> None:
    body.assign(snippet("mean"), _as_array(means))
    body.assign(
        snippet("cov"), snippet(f"{{}}.reshape({len(means)}, {len(means)})", _as_array(covs))
    )


def _write_exact(average: Average, body: Body) -> None:
    sources: dict[sp.Symbol, Conditioning] = {}
    for conditioning in average.conditionings:
        sources |= {name: conditioning for name in conditioning.entries if name not in sources}
    # A looked-up value depends on the inputs of its table, and no longer on its own formula.
    formulas = dict(average.steps)
    formulas |= {name: sp.Tuple(*c.means, *c.covariances) for name, c in sources.items()}
    result, done = average.steps[-1][0], set[sp.Symbol]()
    tables: dict[int, tuple[sp.Symbol, sp.Symbol]] = {}

    def assign(name: sp.Symbol) -> None:
        done.add(name)
        inputs = formulas[name].free_symbols
        for earlier in formulas:
            if earlier in inputs and earlier not in done:
                assign(earlier)
        if name == result:
            for margin in average.margins:
                with body.open_block(snippet("if not {} > 0", margin)):
                    body.write("return math.nan  # the average diverges")
            body.write("return {}", formulas[name])
        elif name not in sources:
            body.assign(name, formulas[name])
        else:
            source = sources[name]
            if id(source) not in tables:
                tables[id(source)] = _write_conditioning(source, body)
            given, *where = source.entries[name]
            mask = snippet(f"0b{given:0{len(source.widths)}b}")
            body.assign(
                name,
                snippet(
                    "{}{}",
                    tables[id(source)][len(where) - 1],
                    join_snippets("[{}]", [mask, *where]),
                ),
            )

    for name, _ in select_needed_steps(tuple(formulas.items()), [result, *average.margins]):
        if name not in done:
            assign(name)


def _write_conditioning(source: Conditioning, body: Body) -> tuple[sp.Symbol, sp.Symbol]:
    """The tables of conditional means and of conditional covariances."""
    tables = body.make_local("given_mean"), body.make_local("given_cov")
    depth = _as_int64(max(given.bit_count() for given, *_ in source.entries.values()))
    _assign_law(source.means, source.covariances, body)
    call = snippet("conditioned(mean, cov, {}, {})", _as_array(source.widths), depth)
    body.assign(snippet("{}, {}", *tables), call)
    return tables


def _write_quadratures(average: Average, first: int, body: Body) -> None:
    terms = []
    for which, rule in enumerate(average.quadratures, first):
        _assign_law(rule.means, rule.covariances, body)
        template = f"quadrature({{}}, mean, cov, np.array({rule.kinds}), {{}}, {{}})"
        call = snippet(
            template, _as_int64(which), _as_array(average.extras), _as_int64(len(rule.kinks))
        )
        terms.append(rule.weight * body.name_value("integral", call))
    body.write("return {}", sp.Add(*terms))


def _write_integrands(integrals: Sequence[tuple[Quadrature, tuple[sp.Symbol, ...]]]) -> list[str]:
    """The two functions that the quadrature routine calls back."""
    integrand, kink = (Body(CodePrinter(Names(("which", "k", "z", "extra")))) for _ in range(2))
    for which, (rule, extras) in enumerate(integrals):
        entries = {
            symbol: snippet(f"{array}[{position}]")
            for array, symbols in (("z", rule.variables), ("extra", extras))
            for position, symbol in enumerate(symbols)
        }
        with integrand.open_block(snippet(f"if which == {which}")), integrand.keep_spelling():
            shared, (value,) = sp.cse(rule.integrand, sp.numbered_symbols("part"))
            for name, part in shared:
                integrand.assign(name, part.xreplace(entries))
            integrand.write("return {}", as_float(value).xreplace(entries))
        for k, curve in enumerate(rule.kinks):
            with kink.open_block(snippet(f"if which == {which} and k == {k}")):
                kink.write("return {}", curve.xreplace(entries))
    integrand.write("return math.nan")
    kink.write("return math.nan")
    return [integrand.print("integrand(which, z, extra)"), kink.print("kink(which, k, z, extra)")]
