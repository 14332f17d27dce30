"""Building and calibrating models."""
