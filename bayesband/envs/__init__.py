"""Environments: the arms on offer in each round, and what they pay."""

import lazy_loader

# The exports are listed in `__init__.pyi`. Only some of them need NumPyro.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
