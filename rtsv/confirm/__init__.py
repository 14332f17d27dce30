"""The optional large model that confirms accepts, as a consumer of a stream's speech and turn marks."""
