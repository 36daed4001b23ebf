"""How a model's names and its author's text are written, in LaTeX and on figures alike."""
