"""Expansions in the orthonormal Hermite polynomials He_k / sqrt(k!)."""
