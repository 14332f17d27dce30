"""Runs native code over the memory layouts of its manifest. It imports neither Numba nor the compiler."""
