import re

import pytest

import bayesband as bb
from bayesband.cli import main, policy_names
from bayesband.core import built_ins


def run(capsys, line):
    try:
        status = main(["compare", *line.split()])
    except SystemExit as stop:
        status = stop.code
    return status, *capsys.readouterr()


def row(output, name):
    line = next(line for line in output.splitlines() if line.startswith(name))
    return [float(cell) for cell in re.findall(r"-?\d+\.\d+", line)]


def test_a_past_test_shows_what_a_bandit_would_have_saved(capsys, tmp_path):
    plot = tmp_path / "new" / "regret.png"
    line = f"--successes 10 90 --trials 100 300 --policies UCB1,uniform --runs 200 --plot {plot}"
    status, out, err = run(capsys, line)
    assert (status, err) == (0, "")
    assert "400 rounds" in out
    assert "split loses 40.0" in out
    lost, error, saved, _ = row(out, "uniform")
    assert abs(lost - 40) < 4 * error
    lost, _, saved, _ = row(out, "ucb1")
    assert lost + saved == pytest.approx(40, abs=0.011)
    assert saved > 10
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_gaussian_arms_print_what_python_computes(capsys):
    status, out, _ = run(capsys, "--means -1 2.5 --scales 2 --policies moss --runs 9 --seed 3")
    result = bb.simulate(3, bb.MOSS(), bb.envs.Gaussian([-1, 2.5], 2), horizon=1000, num_runs=9)
    assert status == 0
    assert row(out, "moss")[0] == pytest.approx(float(result.final_regret.mean()), abs=0.006)


def test_all_is_each_policy_that_fits():
    def fitting(env, horizon):
        policies, left_out = policy_names.select_policies(["all"], env, horizon)
        assert len(policies) + len(left_out) == len(policy_names.list_policies())
        return {type(policy).__name__: policy for policy in policies.values()}

    binary, real = bb.envs.Bernoulli([0.1, 0.2]), bb.envs.Gaussian([0, 1], 3)
    everything = set(fitting(binary, 100))
    from_python = {"Floored", "IndexPolicy", "LinUCB", "HybridLinUCB", "GLMUCB", "EllipsoidUCB"}
    from_python |= {"Forgetting", "Windowed", "Restarting"}
    assert everything == set(built_ins.policies()) - from_python
    planners = {"FiniteHorizonGittins", "BayesOptimal"}
    assert everything - set(fitting(binary, 5000)) == planners
    gaussian, arms = fitting(real, 100), bb.Arms.independent(2)
    assert everything - set(gaussian) == planners | {"Gittins", "Exp3", "Proportional"}
    assert gaussian["KLUCB"].noise_scale == 3
    for policy in gaussian.values():
        policy.update(0, policy.init(0, arms, 10), arms.take(0), -2.5)


def test_the_help_and_the_table_say_which_gittins_index_runs(capsys):
    line = "--means 0 1 --policies Gittins discounted-gittins --horizon 5 --runs 2"
    for out in run(capsys, line)[1], run(capsys, "--help")[1]:
        unwrapped = "".join(out.split())
        assert "gittins(FiniteHorizonGittins)" in unwrapped
        assert "discounted-gittins(Gittins)" in unwrapped


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--means 0.1 1.2", "--means[1] is 1.2"),
        ("--means 0.1 nan", "--means[1] is nan"),
        ("--means 0.1 abc", "'abc'"),
        ("--means 0.1", "only one arm"),
        ("--means 0.1 0.2 --horizon 0", "--horizon is 0"),
        ("--means 0.1 0.2 --runs 1e9", "Ask for fewer runs"),
        ("--means 0.1 0.2 --trials 5 5", "--trials goes with --successes"),
        ("--means 0.1 0.2 --policies best", "no policy 'best'"),
        ("--means 0.1 0.2 --policies ,", "no policy"),
        ("--means 0.1 0.2 --policies gittins --horizon 5000", "at most 1,000"),
        ("--means 0.1 0.2 --plot regret.docx", "ends in .png"),
        ("--means 1 2 --scales 1 --policies exp3", "cannot play Gaussian arms"),
        ("--means 0.1 0.2 --policies LinUCB", "needs features"),
        ("--means 0.1 0.2 0.3 --policies bayes-optimal", "exactly two arms"),
        ("--means 0.1 0.2 --model beta", "no model 'beta'"),
        ("--means 1 2 --scales 0", "--scales[0] is 0"),
        ("--means 1 2 --scales 1 1 1", "3 values, but there are 2 arms"),
        ("--successes 1 2", "--trials has 0"),
        ("--successes 9 2 --trials 5 5", "9 successes in only 5 trials"),
        ("--successes -1 2 --trials 5 5", "--successes[0] is -1"),
        ("--successes 0 2 --trials 0 5", "--trials[0] is 0"),
        ("", "--means --successes is required"),
    ],
)
def test_bad_input_gets_one_message(capsys, line, message):
    status, out, err = run(capsys, line)
    assert (status, out) == (2, "")
    assert message in err
    assert err.count("\n") == 1
