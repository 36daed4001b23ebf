"""Asymptotic series whose coefficients are worked out as numbers, and written only on demand."""
