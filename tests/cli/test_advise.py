import json
from xml.etree import ElementTree

import jax
import matplotlib
import numpy as np
import pandas
import pytest
from scipy import stats

from bayesband.cli import main
from tests.quadrature import by_quadrature


@pytest.fixture
def advise(capsys, tmp_path):
    def advise(content, *flags):
        path = content
        if isinstance(content, str):
            path = tmp_path / "log.csv"
            path.write_text(content, "utf-8")
        return main(["advise", str(path), *map(str, flags)]), *capsys.readouterr()

    return advise


def parsed(result):
    status, out, err = result
    assert status == 0, err
    advice = json.loads(out, parse_constant=pytest.fail)
    return advice, pandas.DataFrame(advice["arms"])


def assert_clicks(advice, table, names, won, tried):
    shapes = won + 1, tried - won + 1
    law, (probability, loss) = stats.beta(*shapes), by_quadrature(stats.beta, *shapes)
    assert advice["model"] == "BetaBernoulli"
    assert advice["next"] == names[law.isf(1 / (tried.sum() + 1)).argmax()]
    assert (table.arm.tolist(), table["count"].tolist()) == (names, tried.tolist())
    for column, truth in {
        "mean": law.mean(),
        "lower": law.ppf(0.025),
        "upper": law.isf(0.025),
    }.items():
        np.testing.assert_array_less(np.abs(table[column] - truth), 0.005 * law.std())
    np.testing.assert_allclose(table.probability_best, probability, atol=0.002)
    np.testing.assert_allclose(table.expected_loss, loss, rtol=0.01)


def test_an_upworthy_test(advise, data_file):
    path = data_file("upworthy_one_test.csv")
    data, (advice, table) = pandas.read_csv(path), parsed(advise(path, "--json"))
    assert list(advice) == ["model", "next", "arms", "notes"]
    assert_clicks(advice, table, data.arm.tolist(), data.clicks.values, data.impressions.values)

    _, out, err = advise(path)
    assert "reward 'clicks', count 'impressions'" in out
    assert "BetaBernoulli" in out
    assert f"Play next: {advice['next']}\n" in out
    assert "2,728  0.03333  0.02693 to 0.04038    56.9%" in out
    assert not err


@pytest.mark.parametrize("name", ["obd_random_all.csv.gz", "obd_bts_all.csv.gz"])
def test_the_open_bandit_logs(advise, data_file, name):
    clicks = pandas.read_csv(data_file(name), dtype=str).astype({"click": int})
    totals = clicks.groupby("item_id", sort=False).click.agg(["sum", "size"])
    found = parsed(advise(data_file(name), "--arm", "item_id", "--reward", "click", "--json"))
    assert_clicks(*found, totals.index.tolist(), totals["sum"].values, totals["size"].values)


def test_counts_of_a_billion_summed_over_days(advise):
    tried, won = np.full(4, 10**9), 3 * 10**8 + np.array([0, 20_001, 9_000, -5_000])
    days = [
        f"{n},{10**9 // 2},{x}"
        for n, w in zip("abcd", won, strict=True)
        for x in (w // 2, w - w // 2)
    ]
    found = parsed(advise("\n".join(["group,visitors,conversions", *days]), "--json"))
    assert_clicks(*found, list("abcd"), won, tried)
    assert not jax.config.jax_enable_x64


def test_rewards_near_a_billion(advise):
    rewards = 1e9 + np.random.default_rng(0).normal(size=(4, 20_000))
    rows = [f"{name},{x!r}" for name, xs in zip("abcd", rewards.tolist(), strict=True) for x in xs]
    text = "\n".join(["arm,reward", *rows])
    advice, table = parsed(advise(text, "--json"))
    mean, error = (rewards - 1e9).mean(axis=1), stats.sem(rewards - 1e9, axis=1)
    probability, _ = by_quadrature(stats.t, [19_999] * 4, mean, error)
    assert advice["model"] == "NormalGamma"
    np.testing.assert_allclose(
        table.upper - 1e9, stats.t.isf(0.025, 19_999, mean, error), atol=1e-5
    )
    np.testing.assert_allclose(table.probability_best, probability, atol=0.002)
    assert f"{1e9 + mean[0]:,.4f}" in advise(text)[1]


SCARCE = "arm,reward\nnew,4\nflat,2.5\nflat,2.5\na,1\na,2\na,6\nb,0\nb,3\nb,4\n"


def test_too_little_data_is_null_and_equal_rewards_are_warned_about(advise):
    result = advise(SCARCE, "--json")
    advice, _ = parsed(result)
    assert advice["next"] == "new"
    assert list(advice["arms"][0].values()) == ["new", 1, None, None, None, None, None]
    assert "All rewards of 'flat' are equal" in result[2]
    assert "--model PooledNormalGamma" in result[2]
    assert "nan" not in advise(SCARCE)[1]


@pytest.mark.parametrize(
    ("model", "text", "mean"),
    [
        ("pooled-normal-gamma", SCARCE, (4 + 0.01 * 25 / 9) / 1.01),
        ("gamma-poisson", "arm,count,reward\na,10,35\nb,0,0", 36 / 11),
        ("GammaExponential", "arm,count,reward\na,10,35.5\nb,4,2", 36.5 / 11),
    ],
)
def test_other_models(advise, model, text, mean):
    _, table = parsed(advise(text, "--model", model, "--json"))
    assert table["mean"][0] == pytest.approx(mean)
    assert table.probability_best.sum() == pytest.approx(1)


def test_names_stay_text(advise, tmp_path):
    names = ["$5 or $^ off", "=1+1", "<b>_x</b> &amp;", "red\x1b[31m\nline"]
    text = "arm,$a^$\n" + "".join(f'"{name}",1\n' for name in names)
    flags = "--reward", "$a^$", "--plot", tmp_path / "new" / "arms.svg"
    assert parsed(advise(text, *flags, "--json"))[1].arm.tolist() == names

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        _, out, _ = advise(text, *flags)
    drawn = list(ElementTree.parse(flags[-1]).getroot().itertext())
    for name in [*names[:3], r"red\x1b[31m\nline"]:
        assert f"\n{name} " in out
        assert name in drawn
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("arm,impressions,clicks\na,9,1\nb,5,6", "", "line 3, arm 'b' has 6 under 'clicks'"),
        ("arm,count,reward\na,9,0.25", "", "never a rate"),
        ("arm,count,reward\na,9,-1", "", "nothing below 0"),
        ("arm,count,reward\na,0,1", "--model GammaPoisson", "a count of 0"),
        ("arm,count,reward\na,9,1", "--model NormalGamma", "needs the spread"),
        ("arm,reward\na,2\na,0", "--model beta-bernoulli", "takes only 0 and 1"),
        ("arm,reward\na,1", "--model best", "Choose from BetaBernoulli"),
        ("arm,reward\na,1", "--count n", "No column has the name 'n'"),
        ("arm,reward\na,1", "--arm reward --reward reward", "name one column"),
        ("arm,reward\na,1", "--plot arms.txt", "ends in .png"),
    ],
)
def test_bad_input_is_one_message(advise, text, flags, message):
    status, out, err = advise(text, "--json", *flags.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_missing_file_is_one_message(advise, tmp_path):
    status, _, err = advise(tmp_path / "none.csv")
    assert status == 2
    assert "none.csv" in err
