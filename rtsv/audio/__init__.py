"""Audio sources: files, standard input, microphones and recorded streams."""
