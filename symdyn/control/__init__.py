"""Optimal protocols: parameters as functions of time, chosen to make an objective least."""
