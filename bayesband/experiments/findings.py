"""Set a measured figure beside a published one, and judge whether they agree."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from bayesband.numerics.standard_errors import mean_and_error
from bayesband.simulation.result import Result

# A difference within this many standard errors may be sampling error.
NUM_ERRORS = 3

YES, NO, UNCLEAR = "yes", "no", "unclear"
KNOWN_MISMATCH, ASYMPTOTIC = "no, as known", "only in the limit"


class Finding(NamedTuple):
    """One row of a `Report`'s table, whose columns are these fields.

    It begins as a measurement. Each `claim_` method returns it with a claim about a published
    figure, the `source` of that figure, and the verdict.
    """

    quantity: str
    ours: float
    se: float = 0.0
    claim: str = ""
    published: float = math.nan
    source: str = ""
    agrees: str = ""

    @classmethod
    def from_runs(cls, quantity: str, values: Any) -> Self:
        """Return the mean of one value a run, with its standard error."""
        mean, error = mean_and_error(values)
        return cls(quantity, float(mean), float(error))

    def claim_within(self, tolerance: float, published: float, source: str) -> Self:
        """Claim that our figure is within `tolerance` of the published one."""
        excess = abs(self.ours - published) - tolerance
        agrees = YES if excess <= 0 else UNCLEAR if excess <= NUM_ERRORS * self.se else NO
        return self._record(f"within {float(f'{tolerance:.2g}'):g} of", published, source, agrees)

    def claim_consistent(self, published: float, source: str, published_se: float = 0.0) -> Self:
        """Claim that the two figures differ by no more than their sampling errors explain."""
        holds = abs(self.ours - published) <= NUM_ERRORS * math.hypot(self.se, published_se)
        claim = f"within {NUM_ERRORS} errors of"
        return self._record(claim, published, source, YES if holds else NO)

    def claim_above(self, bound: float, source: str) -> Self:
        """Claim that our figure is above `bound` by more than its sampling error."""
        return self._record("above", bound, source, self._judge_margin(self.ours - bound))

    def claim_below(self, bound: float, source: str) -> Self:
        """Claim that our figure is below `bound` by more than its sampling error."""
        return self._record("below", bound, source, self._judge_margin(bound - self.ours))

    def claim_at_least(self, bound: float, source: str) -> Self:
        """Claim that our figure is not below `bound`. Only a clear shortfall refutes this."""
        holds = self.ours - bound >= -NUM_ERRORS * self.se
        return self._record("at least", bound, source, YES if holds else NO)

    def claim_limit(self, limit: float) -> Self:
        """Claim that our figure tends to `limit`, which no finite game can test."""
        return self._record("tends to", limit, "theory", ASYMPTOTIC)

    def mark_known_mismatch(self) -> Self:
        """Mark a disagreement as one that the manual explains."""
        return self._replace(agrees=KNOWN_MISMATCH) if self.agrees == NO else self

    def _judge_margin(self, margin: float) -> str:
        """Return the verdict on the claim that `margin` is positive."""
        noise = NUM_ERRORS * self.se
        return YES if margin > noise else UNCLEAR if margin > -noise else NO

    def _record(self, claim: str, published: float, source: str, agrees: str) -> Self:
        return self._replace(claim=claim, published=float(published), source=source, agrees=agrees)


def measure_regret(results: Mapping[str, Result], name: str) -> Finding:
    """Return the mean final regret of the policy `name`."""
    return Finding.from_runs(f"regret of {name}", results[name].final_regret)


def measure_gap(results: Mapping[str, Result], name: str, other: str) -> Finding:
    """Return how much more regret `name` has than `other`, paired run by run."""
    gaps = results[name].final_regret - results[other].final_regret
    return Finding.from_runs(f"regret of {name} less that of {other}", gaps)
