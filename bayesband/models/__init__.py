"""Built-in models. Each is a NumPyro model and its own exact inference.

NumPyro takes half a second to import and an exact update needs none of it, so a model imports it
only where it is called as a NumPyro model.
"""
