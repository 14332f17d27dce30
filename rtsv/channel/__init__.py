"""Seeded, streaming channel effects, shared by training and the simulator."""
