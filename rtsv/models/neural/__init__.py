"""The families that describe a voice by a network's embedding."""
