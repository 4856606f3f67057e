"""Laplace's approximation: a Gaussian that follows each row, and is refitted at the mode."""
