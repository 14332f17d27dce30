"""Trial lists, manifests, metrics and plots."""
