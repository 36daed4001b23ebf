"""Names as labels of figures."""

import pytest
from matplotlib.figure import Figure

from symdyn.notation.labels import MathLabels


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("eta", r"$\eta$"),
        ("m_star_plus", "$m_{+}^{*}$"),
        ("noise", r"$\sigma$"),
        ("Q[0,1]", "$Q_{12}$"),
        ("test_error", r"$\mathrm{test\ error}$"),
        ("Q'", r"$\mathrm{d}Q/\mathrm{d}t$"),
        ("dQ/deta", r"$\partial Q/\partial \eta$"),
        ("größe", "größe"),
        (r"loss_$\input{x}$", r"loss_\$\input{x}\$"),
    ],
)
def test_a_label_is_mathematics_or_else_plain_text(name, label):
    assert MathLabels({"noise": "sigma"}).label_entry(name) == label
    figure = Figure()
    figure.text(0, 0, label)
    figure.draw_without_rendering()
