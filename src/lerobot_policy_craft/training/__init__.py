"""One training loop for every backbone and method."""
