"""File formats and the store of voiceprints."""
