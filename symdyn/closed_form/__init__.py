"""Solutions by Laplace transform, with their code and their LaTeX."""
