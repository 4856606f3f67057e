"""Our figures beside published ones, and the rules for whether they agree."""

import math
from typing import Any, NamedTuple

from bayesband.numerics.standard_errors import mean_and_error

# A difference within this many standard errors may be luck.
ERRORS = 3

YES, NO, UNCLEAR, KNOWN, LIMIT = "yes", "no", "unclear", "no, as known", "only in the limit"


class Finding(NamedTuple):
    """One quantity. It begins as a measurement, and each method sets a claim beside it."""

    quantity: str
    ours: float
    se: float = 0.0
    claim: str = ""
    published: float = math.nan
    source: str = ""
    agrees: str = ""

    @classmethod
    def mean_of(cls, quantity: str, runs: Any) -> "Finding":
        mean, error = mean_and_error(runs)
        return cls(quantity, float(mean), float(error))

    def within(self, tolerance: float, published: float, source: str) -> "Finding":
        excess = abs(self.ours - published) - tolerance
        agrees = YES if excess <= 0 else UNCLEAR if excess <= ERRORS * self.se else NO
        return self._judged(f"within {tolerance:.2g} of", published, source, agrees)

    def consistent_with(self, published: float, source: str, its_se: float = 0.0) -> "Finding":
        close = abs(self.ours - published) <= ERRORS * math.hypot(self.se, its_se)
        return self._judged(f"within {ERRORS} errors of", published, source, YES if close else NO)

    def above(self, bound: float, source: str) -> "Finding":
        return self._judged("above", bound, source, self._clear(self.ours - bound))

    def below(self, bound: float, source: str) -> "Finding":
        return self._judged("below", bound, source, self._clear(bound - self.ours))

    def at_least(self, bound: float, source: str) -> "Finding":
        """Unlike `above`, this allows equality, so only a clear shortfall speaks against it."""
        holds = self.ours - bound >= -ERRORS * self.se
        return self._judged("at least", bound, source, YES if holds else NO)

    def tends_to(self, limit: float) -> "Finding":
        return self._judged("tends to", limit, "theory", LIMIT)

    def known_to_differ(self) -> "Finding":
        return self._replace(agrees=KNOWN) if self.agrees == NO else self

    def _clear(self, margin: float) -> str:
        noise = ERRORS * self.se
        return YES if margin > noise else UNCLEAR if margin > -noise else NO

    def _judged(self, claim: str, published: float, source: str, agrees: str) -> "Finding":
        return self._replace(claim=claim, published=float(published), source=source, agrees=agrees)


def regret(results: Any, name: str) -> Finding:
    return Finding.mean_of(f"regret of {name}", results[name].final_regret)


def extra_regret(results: Any, name: str, other: str) -> Finding:
    """How much more `name` loses than `other`, taken run by run."""
    gaps = results[name].final_regret - results[other].final_regret
    return Finding.mean_of(f"regret of {name} less that of {other}", gaps)
