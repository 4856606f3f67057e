"""How often the off-policy intervals hold the truth, from common rewards to rare ones."""

import warnings

import numpy as np

from bayesband import offline
from benchmarks.timing import header, row

LOGS = 2000
RELATIVE_RATES, TARGET = np.array([0.4, 0.6, 1.0]), np.array([0.1, 0.2, 0.7])
CASES = [  # the best arm's rate, its logged probability, rows
    (0.5, 0.2, 1000),
    (0.005, 0.2, 50_000),
    (0.005, 0.2, 10_000),
    (0.005, 0.2, 1000),
    (0.5, 0.005, 1000),
]


def main():
    rng = np.random.default_rng(0)
    header(
        "best rate",
        "its logged share",
        "rows",
        "IPS",
        "SNIPS",
        "doubly robust",
        "difference",
        "warned",
        "IPS's width",
    )
    for rate, share, rows in CASES:
        means, logging = rate * RELATIVE_RATES, np.array([1 - share, 1 - share, 2 * share]) / 2
        outcomes = np.mean([one_log(rng, means, logging, rows) for _ in range(LOGS)], axis=0)
        row(
            rate,
            share,
            f"{rows:,}",
            *(f"{outcome:.1%}" for outcome in outcomes[:-2]),
            f"{outcomes[-2] / outcomes[-1]:.2f}",
        )


def one_log(rng, means, logging, rows):
    arm, wrong_model = rng.choice(3, rows, p=logging), 1.3 * means[::-1]
    log = rng.random(rows) < means[arm], logging[arm], TARGET[arm]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        estimates = [
            offline.ips(*log),
            offline.snips(*log),
            offline.doubly_robust(*log, wrong_model[arm], wrong_model @ TARGET),
        ]
        gain = offline.difference(*log, 1 / 3)
    held = [each.lower <= means @ TARGET <= each.upper for each in estimates]
    held.append(gain.lower <= means @ TARGET - means.mean() <= gain.upper)
    normal_width = 2 * 1.96 * np.std(log[0] * log[2] / log[1]) / np.sqrt(rows)
    return [*held, bool(caught), estimates[0].upper - estimates[0].lower, normal_width]


if __name__ == "__main__":
    main()
