import json

import numpy as np
import pytest
from scipy import stats

import bayesband as bb
from bayesband.cli import main


def plan(capsys, line):
    assert main(["plan", *line.split(), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    return found["sample_size"], {design.pop("name"): design for design in found["designs"]}


def assert_share(share, expected, runs=10_000):
    assert abs(share - expected) < 4 * np.sqrt(expected * (1 - expected) / runs)


def test_the_figures_of_a_usual_test(capsys):
    size, designs = plan(capsys, "--rate 5% --lift 0.1 --per-day 2000")
    assert size == pytest.approx(31_230, rel=0.01)
    fixed, z = designs["fixed"], 0.005 / np.sqrt((0.05 * 0.95 + 0.055 * 0.945) / 28_000)
    assert_share(fixed["power"], stats.norm.cdf(z - 1.96))
    assert_share(fixed["false_winner"], 0.05)
    assert (fixed["days"], round(fixed["lost"])) == (28, 140)
    assert designs["sequential"]["false_winner"] < 0.05
    walks = np.random.default_rng(1).normal(size=(100_000, 28)).cumsum(axis=1)
    crosses = (abs(walks) > stats.norm.isf(0.05) * np.sqrt(np.arange(1, 29))).any(axis=1)
    assert_share(designs["peeking"]["false_winner"], crosses.mean())


@pytest.mark.headline
@pytest.mark.optimised
def test_its_days_equal_games_that_are_played_user_by_user(capsys):
    _, designs = plan(capsys, "--rate 0.2 --lift 0.4 --per-day 200 --days 10 --arms 3")
    env, thompson = bb.envs.Bernoulli([0.2, 0.2, 0.28]), bb.Thompson(bb.BetaBernoulli())
    options = {"horizon": 2000, "num_runs": 2000, "feedback_every": 200}
    sequential = bb.simulate(0, bb.Uniform(), env, stop=bb.stopping.AlwaysValid(), **options)
    assert_share(sequential.stopped.mean(), designs["sequential"]["power"], runs=1666)
    lost = bb.summarize(bb.simulate(0, thompson, env, **options)).iloc[0]
    assert abs(lost.regret - designs["thompson"]["lost"]) < 4 * 1.1 * lost.regret_se


def test_the_report_and_the_plot_of_a_rate_that_should_fall(capsys, tmp_path):
    line = f"plan --rate 0.3 --lift=-20% --per-day 1e3 --days 3 --plot {tmp_path / 'plan.png'}"
    assert main(line.split()) == 0
    assert "To tell 24% from 30%, each arm needs 859 users" in capsys.readouterr().out
    assert (tmp_path / "plan.png").stat().st_size


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rate 5", "Write 5% as 0.05"),
        ("--lift 0", "another rate"),
        ("--lift 30", "another rate"),
        ("--lift nan", "another rate"),
        ("--per-day 0.5", "whole number"),
        ("--days 1e9", "from 1 to 1,000"),
        ("--days 1000 --arms 50", "Plan by weeks"),
    ],
)
def test_bad_flags_get_one_message(flags, message, capsys):
    assert main(f"plan --rate 0.05 --lift 0.1 --per-day 10 {flags}".split()) == 2
    assert message in capsys.readouterr().err
