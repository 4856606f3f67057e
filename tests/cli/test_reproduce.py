import argparse

import pandas as pd
import pytest
from matplotlib.image import imread

from bayesband.cli import reproduce


def run(*words):
    parser = argparse.ArgumentParser()
    reproduce.add_arguments(parser)
    reproduce.run(parser.parse_args(list(map(str, words))))


@pytest.mark.optimised
def test_it_prints_and_writes_a_table_and_a_plot(tmp_path, capsys):
    out = tmp_path / "new" / "folder"
    run("sandwich", "sandwich", "--quick", "--out", out)

    assert sorted(path.name for path in out.iterdir()) == ["sandwich.csv", "sandwich.png"]
    table, printed = pd.read_csv(out / "sandwich.csv"), capsys.readouterr().out
    assert {"published", "ours", "se", "agrees"} < set(table)
    assert all(f"{value:.6g}" in printed for value in table.ours)
    assert "Figures: 2 in agreement." in printed
    assert imread(out / "sandwich.png").std() > 0


def test_a_wrong_name_is_refused_before_any_work(tmp_path):
    with pytest.raises(ValueError, match=r"'sandwitch'.*'sandwich'"):
        run("gaussian", "sandwitch", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
