"""Training the network family. PyTorch is needed here alone."""
