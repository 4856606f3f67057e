"""Off-policy evaluation: estimate what a policy would have earned from the log of another."""

from bayesband.offline.adaptive import adaptively_weighted
from bayesband.offline.estimators import Estimate, difference, doubly_robust, ips, snips
from bayesband.offline.evaluation import evaluate
from bayesband.offline.replaying import Replay, replay

__all__ = [
    "Estimate",
    "Replay",
    "adaptively_weighted",
    "difference",
    "doubly_robust",
    "evaluate",
    "ips",
    "replay",
    "snips",
]
