"""Solving or simulating a model at every point of a grid of parameters."""
