"""How often advice holds the true lift, and how often its checks speak, on simulated logs."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import bayesband as bb
from benchmarks.engines import DATA
from benchmarks.timing import print_header, print_row

LOGS, DAYS, PER_DAY = 1000, 21, 4000
LIFTS = np.array([0, 0.05, 0, -0.05, 0.02])
BASE_RATES = {
    "flat": np.full(DAYS, 0.05),
    "drifting": np.linspace(0.04, 0.06, DAYS),
    "weekly": 0.05 + 0.02 * (np.arange(DAYS) % 7 > 4),
}
# Each case is a reward, a number of arms, a base rate and a split.
CASES = [
    *(("clicks", 2, x, y) for x in BASE_RATES for y in ("even", "ramp-up", "Thompson")),
    ("clicks", 5, "drifting", "ramp-up"),
    ("clicks", 5, "drifting", "Thompson"),
    ("clicks", 5, "weekly", "Thompson"),
    ("revenue", 2, "weekly", "even"),
    ("revenue", 2, "drifting", "ramp-up"),
    ("revenue", 2, "drifting", "Thompson"),
    ("revenue", 5, "weekly", "Thompson"),
    ("clicks", 2, "flat", "Thompson, no floor"),
    ("clicks", 2, "drifting", "Thompson, no floor"),
    ("clicks", 5, "drifting", "Thompson, no floor"),
]
USER_CASES = "a row a click", "a row a user, with totals", "a row an order"
COLUMNS = {
    "clicks": {"reward": "total", "count": "users"},
    "revenue": {"mean": "mean", "variance": "variance", "count": "users"},
}


class Reading(NamedTuple):
    """What one log gave. Each array has an entry for each arm but the control."""

    covers: np.ndarray
    width: np.ndarray
    pooled_covers: np.ndarray
    is_far_off: bool
    is_noted: bool


def simulate_days(rng, reward, num_arms, base_rate, split):
    """Return the users, their total reward and its sum of squares, each `[days, arms]`."""
    users, total, squares = sums = np.zeros((3, DAYS, num_arms))
    for day, rate in enumerate(BASE_RATES[base_rate]):
        users[day] = rng.multinomial(PER_DAY, choose_shares(rng, split, day, *sums.sum(axis=1)))
        for arm, number in enumerate(users[day]):
            buyers = rng.binomial(number, rate * (1 + LIFTS[arm]))
            amounts = np.ones(buyers) if reward == "clicks" else rng.lognormal(3, 1, buyers)
            total[day, arm], squares[day, arm] = amounts.sum(), amounts @ amounts
    return sums


def choose_shares(rng, split, day, users, total, squares):
    size = len(users)
    if split == "ramp-up":
        new = np.linspace(0.05, 0.9, DAYS)[day]
        return np.r_[1 - new, np.full(size - 1, new / (size - 1))]
    if split == "even" or day == 0:
        return np.full(size, 1 / size)
    draws = rng.normal(total / users, np.sqrt(squares - total**2 / users) / users, (1000, size))
    floor = 0 if split.endswith("no floor") else 0.05
    return floor + (1 - size * floor) * np.bincount(draws.argmax(axis=1), minlength=size) / 1000


def mantel_haenszel(users, total, squares):
    """Return the log of each arm's ratio to the control within days, and its standard error.

    For clicks the variance is that of Greenland and Robins (1985). Revenue has its own.
    """
    n0, n1, x0, x1 = users[:, :1], users[:, 1:], total[:, :1], total[:, 1:]
    both = np.maximum(n0 + n1, 1)
    above, below = (x1 * n0 / both).sum(axis=0), (x0 * n1 / both).sum(axis=0)
    spread = n0 * n1 * (squares[:, :1] + squares[:, 1:]) - x0 * x1 * both
    return np.log(above / below), np.sqrt((spread / both**2).sum(axis=0) / (above * below))


def as_table(reward, users, total, squares):
    day, arm = np.nonzero(users > (reward == "revenue"))
    n, x, xx = (cells[day, arm] for cells in (users, total, squares))
    table = {"day": np.datetime64("2025-03-03") + day.astype("m8[D]"), "arm": arm, "users": n}
    if reward == "clicks":
        return pd.DataFrame(table | {"total": x})
    return pd.DataFrame(table | {"mean": x / n, "variance": (xx - x**2 / n).clip(0) / (n - 1)})


def find_interval(table, **flags):
    """Return the ends of the 95% interval of the log of 1 + each lift."""
    found = bb.advise(table, control="0", **flags).table.sort_values("arm")[1:]
    return np.log1p(found[["lift_lower", "lift_upper"]].to_numpy().T)


def is_noted(table, **flags):
    """Return whether one of the three general checks speaks."""
    try:
        notes = bb.advise(table, **flags).notes
    except ValueError as refusal:
        notes = [str(refusal)]
    return any(flag in note for note in notes for flag in ("--time", "--adjust", "--unit", "--cum"))


def judge(table, flags, cure, pooled, pooled_error, peer_error):
    (lower, upper), truth = (
        find_interval(table, **flags, **cure),
        np.log1p(LIFTS[1:][: len(pooled)]),
    )
    scores = np.abs(pooled - truth) / pooled_error
    is_far_off = scores.max() > 3
    return Reading(
        covers=(lower < truth) & (truth < upper),
        width=(upper - lower) / (2 * special.ndtri(0.975) * peer_error),
        pooled_covers=scores < special.ndtri(0.975),
        is_far_off=is_far_off,
        is_noted=is_far_off and is_noted(table, **flags),
    )


def read_days(rng, reward, num_arms, base_rate, split):
    sums = simulate_days(rng, reward, num_arms, base_rate, split)
    pooled, table = mantel_haenszel(*sums.sum(axis=1, keepdims=True)), as_table(reward, *sums)
    return judge(table, COLUMNS[reward], {"time": "day"}, *pooled, mantel_haenszel(*sums)[1])


def read_users(rng, kind, number=2000):
    """Read a log of users whose own rates are Beta(0.5, 4.5), and who have five rows on average."""
    arm, rows = rng.integers(2, size=number), rng.geometric(0.2, number)
    user = np.repeat(np.arange(number), rows)
    rates = (rng.beta(0.5, 4.5, number) * (1 + LIFTS[arm]))[user]
    reward = (rng.random(len(user)) < rates) * 1.0
    if kind == "a row an order":
        reward = rng.exponential(rates)
    table = pd.DataFrame({"id": user, "arm": arm[user], "reward": reward})
    sums = np.array([np.bincount(arm[user], reward**power)[None] for power in range(3)])
    if kind.endswith("totals"):
        table = table.groupby(["id", "arm"]).reward.agg(reward="sum", count="size").reset_index()
    return judge(table, {}, {"unit": "id"}, *mantel_haenszel(*sums), np.nan)


def make_clean_log(rng, size=4000):
    """Return a sound log with 20 unused columns, of which some predict the reward."""
    table = {"id": rng.permutation(size), "seen": np.sort(rng.integers(14 * 86400, size=size))}
    table["seen"] = np.datetime64("2025-03-03T00:00:00") + table["seen"].astype("m8[s]")
    for number in 2, 2, 3, 5, 8, 20, 50, 300, 1500:
        table[f"c{len(table)}"] = np.char.add(
            "v", (number * rng.random(size) ** 2 // 1).astype(str)
        )
    for draw in [rng.normal, rng.lognormal, rng.poisson] * 3:
        table[f"x{len(table)}"] = draw(2, size=size)
    arm = rng.integers(rng.choice([2, 5]), size=size)
    rates = special.expit(-4 + 0.5 * table["x11"] + (table["c2"] == "v0.0")) * (1 + LIFTS[arm])
    reward = (rng.random(size) < rates) * (rng.lognormal(3, 1, size) if rng.random() < 0.5 else 1)
    return pd.DataFrame(table | {"arm": arm, "reward": reward})


def summarize(readings):
    """Return the worst arm's coverage, its median width, the pooled coverage, and the notes."""
    covers, width, pooled, is_far_off, noted = map(np.array, zip(*readings, strict=True))
    worst = covers.mean(axis=0).min(), np.median(width, axis=0).max(), pooled.mean(axis=0).min()
    return *worst, noted.sum(), is_far_off.sum()


def print_readings(name, readings):
    covers, width, pooled, noted, far_off = summarize(readings)
    width = "" if np.isnan(width) else f"{width:.2f}"
    print_row(name, f"{covers:.1%}", width, f"{pooled:.1%}", f"{noted} of {far_off}")


def report(logs=LOGS):
    print_header("logs", "covers", "width", "pooled covers", "noted, of those 3 errors off")
    for seed, case in enumerate(CASES):
        rng, name = np.random.default_rng(seed), "{}, {} arms, {}, {}".format(*case)
        print_readings(name, [read_days(rng, *case) for _ in range(logs)])
    for seed, kind in enumerate(USER_CASES, start=len(CASES)):
        rng = np.random.default_rng(seed)
        print_readings(f"users, {kind}", [read_users(rng, kind) for _ in range(logs)])
    rng = np.random.default_rng(len(CASES) + len(USER_CASES))
    noted = sum(is_noted(make_clean_log(rng)) for _ in range(logs))
    print(f"\nClean logs with 20 unused columns that get a note: {noted} of {logs:,}.")
    report_upworthy()


def report_upworthy(path=DATA / "upworthy_arms.csv.gz"):
    if not path.exists():
        print(f"The Upworthy tests are skipped: there is no data set at {path}.")
        return
    tests = [x.assign(arm=range(len(x))) for _, x in pd.read_csv(path).groupby("test_id")]
    notes = [" ".join(bb.advise(test).notes) for test in tests]
    mismatches = sum("ratio mismatch" in note for note in notes)
    print(
        f"Upworthy tests with a note: {sum(map(bool, notes)):,} of {len(tests):,}, of which "
        f"{mismatches:,} are for a sample ratio mismatch."
    )
