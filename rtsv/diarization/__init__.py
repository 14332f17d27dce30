"""Embeddings, comparison of two recordings, and who spoke when among people who need not be enrolled."""
