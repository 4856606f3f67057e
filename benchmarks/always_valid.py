"""How often `AlwaysValid` names a winner, among equal arms and with a better one."""

import itertools

import numpy as np

import bayesband as bb
from bayesband.numerics.sequential_tests import contrast_with_leader
from benchmarks.timing import print_header, print_row

DAYS, PER_DAY, RUNS, RATE = 28, 100, 10_000, 0.2
BETTER = {2: 0.244, 5: 0.28}
THOMPSON = bb.Thompson(bb.BetaBernoulli())
POLICIES = {"even": bb.Uniform(), "Thompson": THOMPSON}


def passes_fixed_test(look):
    found = contrast_with_leader(look.counts, look.means, look.variances)
    return (look.t == DAYS * PER_DAY) & (found.is_leader | (found.z_squared > 1.96**2)).all()


def report_design(num_arms, policy, title, rule, every):
    shares = []
    for last in RATE, BETTER[num_arms]:
        env = bb.envs.Bernoulli([RATE] * (num_arms - 1) + [last])
        options = {"horizon": DAYS * PER_DAY, "num_runs": RUNS, "feedback_every": every}
        result = bb.simulate(0, POLICIES[policy], env, stop=rule, progress=False, **options)
        shares.append(np.mean(result.stopped & (result.simple_regret == 0)))
    days = f"{np.mean(result.stopped_at) / PER_DAY:.0f}"
    print_row(num_arms, policy, title, f"{shares[0]:.2%}", f"{shares[1]:.0%}", days)


def report():
    print_header("arms", "split", "looks", "false winners", "power", "days")
    looks = {"daily": PER_DAY, "every round": 1}
    for num_arms in BETTER:
        report_design(num_arms, "even", "the fixed test", passes_fixed_test, PER_DAY)
        for policy, title in itertools.product(POLICIES, looks):
            report_design(num_arms, policy, title, bb.stopping.AlwaysValid(), looks[title])
