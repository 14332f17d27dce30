"""The default family of release 0.2.0, which can no longer be trained."""
