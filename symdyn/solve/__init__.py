"""Equations bound to numbers, and their integration."""
