"""Running models on audio: speakers, jobs, the stream and its events."""
