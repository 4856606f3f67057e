"""Rules that say when an experiment has run long enough, for `simulate` and `Agent.should_stop`.

A rule is any function from a `Look` to True or False. Those here are pytrees, so a new threshold
needs no new compilation. To join two, write `lambda look: first(look) | second(look)`.
"""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from bayesband.core.arms import availability
from bayesband.core.families import FAMILY_SUPPORTS
from bayesband.core.look import Look, missing_posterior_error
from bayesband.core.outcomes import require_known
from bayesband.core.pytrees import Frozen, Setting, setting, static
from bayesband.core.validation import OPEN_PROBABILITY, POSITIVE, is_traced, require_option
from bayesband.inference.best_arm import Comparison, compare_for_rule
from bayesband.numerics.arrays import as_float
from bayesband.numerics.divergence import find_transport_costs
from bayesband.numerics.layout import batch_last
from bayesband.numerics.sequential_tests import leader_wins_mixture_test

__all__ = ["GLR", "AlwaysValid", "Budget", "ExpectedLoss", "ProbabilityBest"]

_MIN_DEGREES_OF_FREEDOM = 10


class AlwaysValid(Frozen):
    """Stop when the leader beats every other arm by a test that may be repeated at will.

    Among equal arms it stops in at most a share `alpha` of experiments, however often it is asked.
    With z the leader's lead over an arm in standard errors, each arm must have

        z² > (1 + 1/r)·(2·log(1/a) + log(1 + r)).

    Here a is `alpha` over the number of pairs, and r is 8 times the contrast's precision over what
    an even split would give at `planned`. This is the normal mixture test of Robbins (1970); see
    Howard, Ramdas, McAuliffe and Sekhon, "Time-uniform, Nonparametric, Nonasymptotic Confidence
    Sequences" (2021).

    It rests on the normal approximation. So each arm needs ten rewards, and its variance is taken
    to be at least that of the pair's rewards together, which makes rare clicks wait for some tens
    of successes. It reads the rewards alone, and assumes that their means do not drift.

    Args:
        alpha: the share of false winners to allow, above 0 and below 1.
        planned: the number of rewards, over all arms, at which the test is tightest. None takes the
            horizon.

    Raises:
        ValueError: if a setting is out of range. Asking raises it if `planned` and the horizon are
            both unknown.

    >>> import bayesband as bb
    >>> agent = bb.Agent(bb.Thompson(bb.BetaBernoulli()), ["old", "new"])
    >>> agent.observe_summary(["old", "new"], count=5000, mean=[0.05, 0.07])
    >>> agent.should_stop(bb.stopping.AlwaysValid(planned=20_000))
    True
    """

    alpha: Setting = setting(OPEN_PROBABILITY, default=0.05)
    planned: Setting = setting(POSITIVE, default=None)

    def __call__(self, look: Look) -> Bool[Array, ""]:
        planned = look.horizon if self.planned is None else self.planned
        if planned is None:
            raise ValueError(
                "AlwaysValid must know how long the experiment is meant to be. Give it planned=, "
                "the number of rewards in all, or give the agent a horizon."
            )
        counts, means, variances = map(as_float, (look.counts, look.means, look.variances))
        return jnp.asarray(leader_wins_mixture_test(counts, means, variances, self.alpha, planned))


class GLR(Frozen):
    """Stop when Chernoff's test finds the best arm with confidence 1 − `delta`.

    With a the leader, N the counts, m the means and m(a, b) the pooled mean of two arms, it is when

        min over b of N(a)·d(m(a), m(a, b)) + N(b)·d(m(b), m(a, b)) > log((log t + 1)/delta),

    where d is the family's divergence and t the number of rewards. The rule is from Garivier and
    Kaufmann, "Optimal Best Arm Identification with Fixed Confidence" (2016). The threshold is the
    one that they use in practice. The one that they prove is larger. It assumes that one arm is
    best: among equal arms use `AlwaysValid`.

    Args:
        delta: the share of wrong answers to allow, above 0 and below 1.
        family: "bernoulli", "poisson", "exponential" or "gaussian".
        noise_scale: the standard deviation of Gaussian rewards. None estimates it from all arms,
            once there are ten rewards more than arms.

    Raises:
        ValueError: if a setting is out of range. Asking raises it if an arm's mean is one that the
            family cannot have.

    >>> import bayesband as bb
    >>> env, rule = bb.envs.Bernoulli([0.2, 0.8]), bb.stopping.GLR(0.05)
    >>> result = bb.simulate(0, bb.Uniform(), env, horizon=500, stop=rule)
    >>> result.stopped.tolist(), result.recommended.tolist()
    ([True], [1])
    """

    delta: Setting = setting(OPEN_PROBABILITY)
    family: str = static(default="bernoulli")
    noise_scale: Setting = setting(POSITIVE, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_option(self._name("family"), self.family, FAMILY_SUPPORTS)
        if self.noise_scale is not None and self.family != "gaussian":
            raise ValueError("GLR's noise_scale is for family='gaussian'. Give that, or drop it.")

    @property
    def reward_support(self) -> Any:
        """The rewards that the test holds for. `simulate` refuses all others."""
        remedy = f"GLR tests {self.family} rewards: give it their family=."
        return dataclasses.replace(FAMILY_SUPPORTS[self.family], remedy=remedy)

    def __call__(self, look: Look) -> Bool[Array, ""]:
        counts, means = as_float(look.counts), as_float(look.means)
        if not is_traced(means):
            support = dataclasses.replace(self.reward_support, whole=False, open_low=False)
            support.require("The mean reward", means)
        evidence = _find_least_evidence(self.family)(counts, means)
        if self.family == "gaussian":
            evidence /= self._find_variance(look)
        return evidence > jnp.log((jnp.log(jnp.maximum(counts.sum(), 1)) + 1) / self.delta)

    def _find_variance(self, look: Look) -> Array:
        if self.noise_scale is not None:
            return jnp.square(self.noise_scale)
        freedom = jnp.maximum(as_float(look.counts) - 1, 0)
        pooled = jnp.sum(freedom * as_float(look.variances)) / freedom.sum()
        return jnp.where(freedom.sum() >= _MIN_DEGREES_OF_FREEDOM, pooled, jnp.inf)


class ExpectedLoss(Frozen):
    """Stop when settling on the leader would lose less than `threshold` a round, on average.

    That is when some arm has E[the highest mean − its mean] < threshold under the posterior. It
    says that this arm will do, and not that it is better than the others.

    Args:
        threshold: the loss that is too small to matter, in the units of the reward. It is above 0.

    Raises:
        ValueError: if it is not. Asking raises it if the policy holds no posterior.

    >>> import bayesband as bb
    >>> agent = bb.Agent(bb.Thompson(bb.BetaBernoulli()), ["old", "new"])
    >>> agent.observe_summary(["old", "new"], count=100_000, mean=[0.05, 0.05])
    >>> agent.should_stop(bb.stopping.ExpectedLoss(0.001))
    True
    """

    threshold: Setting = setting(POSITIVE)

    def __call__(self, look: Look) -> Bool[Array, ""]:
        loss = _compare(self, look).expected_loss
        available = availability(look.arms)
        is_known = (~jnp.isnan(loss) | ~available).all()
        return is_known & (available & (loss < self.threshold)).any()


class ProbabilityBest(Frozen):
    """Stop when some arm is best with a posterior probability above `level`.

    One minus `level` is no error rate: asked often, this names a winner among equal arms far more
    often than that. Simulate equal arms to choose the level, or use `AlwaysValid`.

    Args:
        level: the probability, above 0 and below 1.

    Raises:
        ValueError: if it is not. Asking raises it if the policy holds no posterior.

    >>> import bayesband as bb
    >>> agent = bb.Agent(bb.Thompson(bb.BetaBernoulli()), ["old", "new"])
    >>> agent.observe_summary(["old", "new"], count=100, mean=[0.05, 0.07])
    >>> agent.should_stop(bb.stopping.ProbabilityBest(0.95))
    False
    """

    level: Setting = setting(OPEN_PROBABILITY)

    def __call__(self, look: Look) -> Bool[Array, ""]:
        # An arm whose posterior is still improper has a NaN, which is above no level.
        probability = _compare(self, look).probability_best
        return ~jnp.isnan(probability).any() & (probability > self.level).any()


class Budget(Frozen):
    """Stop when the sum of an outcome reaches a total.

    Only what has arrived counts, so under batches or a delay the total may be passed.

    Args:
        outcome: the name of a further outcome, or "reward".
        total: the budget, above 0.

    Raises:
        ValueError: if the total is not above 0. Asking raises it if there is no such outcome.

    >>> import bayesband as bb
    >>> reward, cost = bb.envs.Bernoulli([0.2, 0.8]), bb.envs.Gaussian([2, 2], scales=0)
    >>> env, rule = bb.envs.Outcomes(reward=reward, cost=cost), bb.stopping.Budget("cost", 50)
    >>> bb.simulate(0, bb.UCB1(), env, horizon=100, stop=rule).stopped_at.tolist()
    [25]
    """

    outcome: str = static()
    total: Setting = setting(POSITIVE)

    def __call__(self, look: Look) -> Bool[Array, ""]:
        require_known(self.outcome, look.totals, "Budget reads")
        return jnp.asarray(look.totals[self.outcome] >= self.total)


@functools.cache
def _find_least_evidence(family: str) -> Any:
    """Return a function of the counts and means that gives the leader's least evidence."""

    @batch_last
    def find(counts: Array, means: Array) -> Array:
        is_leader = means == means.max(axis=0)
        costs = jnp.where(
            is_leader, jnp.inf, find_transport_costs(family, counts, means, is_leader)
        )
        return jnp.where(is_leader.sum(axis=0) == 1, costs.min(axis=0), 0)

    return find


def _compare(rule: object, look: Look) -> Comparison:
    if look.posterior is None:
        raise missing_posterior_error(type(rule).__name__)
    if look.arms is None:
        raise ValueError(
            f"{type(rule).__name__} compares the arms for one user. Pass should_stop a context=."
        )
    return compare_for_rule(look.posterior, look.arms)
