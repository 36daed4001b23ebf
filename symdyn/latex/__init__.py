"""LaTeX: names, formulas, broken lines, and documents."""
