"""The rewards of the exponential families that policies and stopping rules name."""

from bayesband.core.validation import FINITE, Domain

_REMEDY = "Choose the family that fits the rewards, or rescale them."

FAMILY_SUPPORTS = {
    "bernoulli": Domain("from 0 to 1", low=0, high=1, remedy=_REMEDY),
    "gaussian": FINITE,
    "poisson": Domain("a whole number, 0 or more", low=0, whole=True, remedy=_REMEDY),
    "exponential": Domain("0 or more", low=0, remedy=_REMEDY),
}
