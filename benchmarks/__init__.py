"""Benchmarks. Run each as a module from the repository root; docs/figures.md lists the command for each result."""
