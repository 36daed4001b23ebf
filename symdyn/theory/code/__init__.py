"""Equations as numba modules."""
