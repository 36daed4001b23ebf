"""Answers as formulas in the parameters: late-time laws, fixed points and critical rates."""
