"""The families of the two papers, which model a speaker with Gaussian mixtures."""
