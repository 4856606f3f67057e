"""What a policy would have earned, judged from the log of another."""

from bayesband.offline.estimators import Estimate, doubly_robust, ips, snips
from bayesband.offline.replaying import Replay, replay

__all__ = ["Estimate", "Replay", "doubly_robust", "ips", "replay", "snips"]
