"""Loops over steps and points. They are read as text, and joined to a model's own functions."""
