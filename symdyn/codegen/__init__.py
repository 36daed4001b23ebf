"""Plain formulas as numba source, and the cache that loads it."""
