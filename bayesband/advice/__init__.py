"""From a table of results to a decision, on NumPy, SciPy and Arrow. It imports no JAX."""
