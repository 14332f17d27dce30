"""Turns stages into native code and a manifest of memory layouts. Only this package imports Numba or llvmlite."""
