"""A new user in every round, whose rewards follow a generalised linear model."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.core.arms import Arms
from bayesband.core.protocols import Environment, Round, implements
from bayesband.core.pytrees import Setting, setting, static
from bayesband.core.validation import FINITE, NON_NEGATIVE, require_option
from bayesband.envs.rounds import (
    SharedNoise,
    Stateless,
    as_table_or_function,
    require_width,
    stochastic_round,
)
from bayesband.numerics.arrays import as_float
from bayesband.numerics.glm import INVERSE_LINKS
from bayesband.numerics.layout import batch_last, call_unfused
from bayesband.numerics.noise import Noise, split_key
from bayesband.numerics.poisson_draws import sample_poisson
from bayesband.numerics.products import elementwise, vecdot
from bayesband.numerics.stacks import transform


@implements(Environment)
class Contextual(SharedNoise, Stateless):
    """Each round brings a context. A row is the arm's features, and then that context.

    A row x has the mean reward link⁻¹(x·theta).

    Args:
        theta: `float[arms, d]`, or `float[d]` for all arms.
        contexts: `float[users, c]`, of whom one is drawn each round; or a function from a key to
            `float[c]` or `float[arms, c]`. None draws standard normal contexts, as long as theta
            leaves space for.
        arm_features: `float[arms, d - c]`, or None.
        family: "gaussian" (linear), "bernoulli" (logistic) or "poisson" (log link).
        noise_scale: the standard deviation of Gaussian rewards.

    Raises:
        ValueError: if the family is unknown, or the shapes disagree or give no number of arms.

    >>> import bayesband as bb
    >>> env = bb.envs.Contextual([[1, 0], [0, 1]], contexts=[[2, 3]])
    >>> env.step(0, env.init(0, horizon=10), 1)[1].means.tolist()
    [2.0, 3.0]
    """

    theta: Setting = setting(FINITE, ndim=(1, 2))
    contexts: Any = None
    arm_features: Setting = setting(FINITE, default=None, ndim=(2,))
    family: str = static(default="gaussian")
    noise_scale: Setting = setting(NON_NEGATIVE, default=1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_option(self._name("family"), self.family, ["gaussian", *INVERSE_LINKS])
        if self.contexts is not None:
            self._set(contexts=as_table_or_function(self._name("contexts"), self.contexts))
        context = jax.eval_shape(self._context, jax.random.key(0))
        require_width(self, self.theta, jax.eval_shape(self._rows, context).shape[1])

    def _round(self, key: Array, t: Array) -> Round:
        context_key, reward_key = split_key(key, 2)
        context, theta = self._draw_context(context_key), as_float(self.theta)
        rows = self._rows(context)
        is_one_product = theta.ndim == 2 and context.shape == theta.shape[1:]
        linear = batch_last(transform)(theta, context) if is_one_product else vecdot(rows, theta)
        means = (
            linear if self.family == "gaussian" else elementwise(INVERSE_LINKS[self.family], linear)
        )
        noise = Noise.of(reward_key, self._noise_shape(means))
        if self.family == "gaussian":
            rewards = means + self.noise_scale * noise.jax_normal()
        elif self.family == "bernoulli":
            rewards = noise.jax_uniform() < means
        else:
            rewards = sample_poisson(reward_key, means)
        return stochastic_round(Arms.from_features(rows), means, rewards)

    def _draw_context(self, key: Array) -> Array:
        context = self._context(key)
        # Otherwise XLA would draw the context again for each arm's row.
        return call_unfused(jnp.asarray, context) if context.size else jnp.zeros(context.shape)

    def _rows(self, context: Array) -> Array:
        parts = [context] if self.arm_features is None else [as_float(self.arm_features), context]
        counts = {len(table) for table in (*parts, self.theta) if table.ndim == 2}
        if len(counts) != 1 or context.ndim not in (1, 2):
            raise ValueError(
                f"Contextual cannot tell the number of arms from theta of shape {self.theta.shape} "
                f"and features of shapes {[part.shape for part in parts]}. Give theta or "
                "arm_features a row for each arm, the same number in each."
            )
        (num_arms,) = counts
        return jnp.hstack([jnp.broadcast_to(part, (num_arms, part.shape[-1])) for part in parts])

    def _context(self, key: Array) -> Array:
        if callable(self.contexts):
            return as_float(self.contexts(key))
        if self.contexts is not None:
            return as_float(self.contexts)[jax.random.randint(key, (), 0, len(self.contexts))]
        taken = 0 if self.arm_features is None else self.arm_features.shape[1]
        return Noise.of(key, (max(0, self.theta.shape[-1] - taken),)).jax_normal()
