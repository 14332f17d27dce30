"""The rtsv command."""
