"""The decorators that runtime routines are compiled with."""

from numba import njit

compiled = njit(nogil=True, error_model="numpy")
inlined = njit(nogil=True, error_model="numpy", forceinline=True)
