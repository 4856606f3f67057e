"""Tools shared by the tests."""

import contextlib

import jax
import numpy as np
import pytest

import bayesband as bb

KEY = jax.random.key(0)


def assert_mean(samples, expected, errors=4):
    """The mean over the first axis is within `errors` standard errors of `expected`."""
    samples = np.asarray(samples, float)
    error = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    np.testing.assert_array_less(np.abs(samples.mean(axis=0) - expected), errors * error + 1e-9)


def assert_shares(rows, expected):
    """Row j is drawn with probability `expected[j]`, within four standard errors."""
    expected = np.asarray(expected, float)
    shares = np.bincount(rows, minlength=len(expected)) / len(rows)
    error = np.sqrt(expected * (1 - expected) / len(rows))
    np.testing.assert_array_less(np.abs(shares - expected), 4 * error + 1e-9)


@jax.jit
def choices(policy, state, arms):
    """2,000 choices without feedback."""

    def choose(key):
        score_key, tie_key = jax.random.split(key)
        return bb.choose(tie_key, policy.scores(score_key, state, arms), arms)

    return jax.vmap(choose)(jax.random.split(KEY, 2000))


def state_after(policy, arms, rows, reward, horizon=None, **summary):
    return policy.update(0, policy.init(0, arms, horizon), arms.take(rows), reward, **summary)


def other_settings(tree):
    """The same object with every numeric setting changed, and still in range."""
    return jax.tree.map(lambda value: value * 0.75, tree)


@contextlib.contextmanager
def compilations():
    """A list that gains an entry whenever XLA compiles."""
    seen = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def slow_unless(names, quick, headline=()):
    """`names` as test parameters. `make test` runs the `quick`, and CI the `headline` ones too."""

    def marks(name):
        if name in quick:
            return []
        return pytest.mark.headline if name in headline else pytest.mark.slow

    return [pytest.param(name, marks=marks(name)) for name in names]
