"""An agent's random state: two counters, whose values serve as keys.

Threefry is a cipher, so consecutive keys give independent numbers (Salmon et al., 2011). Choices
have a counter to themselves, so they do not depend on how the feedback was batched.
"""

import numbers
from typing import Any, NamedTuple

import jax
import numpy as np

_WORD = 2**32


class KeyCounters(NamedTuple):
    choices: int
    updates: int

    @classmethod
    def seeded(cls, seed: Any, *also: int) -> "KeyCounters":
        """A `seed` of None takes fresh entropy."""
        if seed is None:
            seed = np.random.SeedSequence().entropy
        if isinstance(seed, jax.Array) and jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
            seed = int.from_bytes(np.asarray(jax.random.key_data(seed), ">u4").tobytes())
        if not isinstance(seed, numbers.Integral) or int(seed) < 0:
            raise ValueError(f"seed is {seed!r}, but must be a whole number, 0 or more, or None.")
        return cls(
            *np.random.SeedSequence([*also, int(seed)]).generate_state(2, np.uint64).tolist()
        )

    def for_choice(self) -> np.ndarray:
        """The words of two keys."""
        return np.array([_words(self.choices), _words(self.choices + 1)], np.uint32)

    def uniforms(self, number: int) -> np.ndarray:
        """For the next choices, where they are drawn on the host."""
        return np.random.Generator(np.random.Philox(key=self.choices % 2**128)).random(number)

    def ahead(self) -> "KeyCounters":
        """For choices that are only counted, and never made."""
        return KeyCounters(self.updates + 2**63, self.updates)

    def for_update(self) -> np.ndarray:
        return np.array(_words(self.updates), np.uint32)

    def words_of_a_round(self) -> tuple[int, ...]:
        """Those for an update, and then for a choice."""
        return *_words(self.updates), *_words(self.choices), *_words(self.choices + 1)

    def for_estimate(self) -> np.ndarray:
        """A key that changes only with the state, half a cycle away from those of the updates."""
        return np.array(_words(self.updates + 2**63), np.uint32)

    def after_choice(self, number: int = 1) -> "KeyCounters":
        return KeyCounters(self.choices + 2 * number, self.updates)

    def after_update(self) -> "KeyCounters":
        return KeyCounters(self.choices, self.updates + 1)


def _words(counter: int) -> tuple[int, int]:
    return counter // _WORD % _WORD, counter % _WORD
