"""The stages as workers that pass msgpack over ZeroMQ."""
