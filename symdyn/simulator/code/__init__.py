"""The simulator as code: vector arithmetic for numba, and a declaration written out in it."""
