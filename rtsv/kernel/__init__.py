"""What a stage is written with: records, vectors and linear algebra. It is independent of speech, and of Numba."""
