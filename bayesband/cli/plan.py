"""`bayesband plan`: how long a test of conversion rates must run, and how some designs fare."""

import argparse
import json
import math
import textwrap
from pathlib import Path
from typing import Any

from bayesband.advice.planning import Design, Test, compare_designs, find_sample_size
from bayesband.cli.plot_file import prepare_plot_file

MAX_DAYS, MAX_ARMS, MAX_ARM_DAYS, MAX_PER_DAY = 1000, 50, 4000, 10**10

_MEANINGS = {
    "fixed": "an even split, judged once, on the last day",
    "sequential": "an even split, looked at daily by a test that allows that",
    "thompson": "traffic follows the better arm, and a winner must end 95% likely to be best",
    "peeking": "an even split, stopped on the first day that an arm is 95% likely to be best",
}
_FIGURES = "power", "false_winner", "days", "lost"


def add_arguments(parser: Any) -> None:
    """Declare the command's arguments."""
    parser.description = (
        "Say how many users a test of conversion rates needs. Then simulate four ways to run it, "
        "and show how often each finds the better arm, how often it names a winner among equal "
        "arms, how long it takes and what it costs."
    )
    share: dict[str, Any] = {"required": True, "type": _read_share, "metavar": "X"}
    number: dict[str, Any] = {"type": float, "metavar": "N"}
    parser.add_argument("--rate", **share, help="today's conversion rate, as 0.05 or 5%%")
    parser.add_argument(
        "--lift",
        **share,
        help="the smallest relative gain worth finding: 0.1 takes 5%% to 5.5%%. A negative one "
        "means that a lower rate is better",
    )
    parser.add_argument("--per-day", required=True, **number, help="users a day, over all arms")
    parser.add_argument("--days", default=28, **number, help="the longest it may run (default: 28)")
    parser.add_argument("--arms", default=2, **number, help="one has the lift (default: 2)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write the designs' curves here")


def run(arguments: argparse.Namespace) -> None:
    """Simulate the designs, print how they fare, and write the plot if one is asked for."""
    test = _read_test(arguments)
    if arguments.seed < 0:
        raise ValueError(f"--seed is {arguments.seed}, but must be 0 or more.")
    if arguments.plot is not None:
        prepare_plot_file(arguments.plot)
    size, designs = find_sample_size(test.rate, test.lift), compare_designs(test, arguments.seed)
    if arguments.plot is not None:
        _write_plot(test, designs, arguments.plot)
    if arguments.json:
        rows = [{"name": x.name} | {n: float(getattr(x, n)) for n in _FIGURES} for x in designs]
        print(json.dumps({"sample_size": size, "designs": rows}, indent=2))
        return
    print(_format_report(test, size, designs))
    if arguments.plot is not None:
        print(f"\nWrote {arguments.plot}")


def _read_share(text: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no number such as 0.05 or 5%") from None


def _read_test(arguments: argparse.Namespace) -> Test:
    def read_count(flag: str, value: float, least: int, most: int) -> int:
        if not (least <= value <= most and value == int(value)):
            raise ValueError(
                f"{flag} is {value:g}, but must be a whole number from {least} to {most:,}."
            )
        return int(value)

    rate, lift = arguments.rate, arguments.lift
    if not 0 < rate < 1:
        raise ValueError(f"--rate is {rate:g}, but must be above 0 and below 1. Write 5% as 0.05.")
    if not (abs(rate * lift) > 1e-12 and 0 < rate * (1 + lift) < 1):
        raise ValueError(
            f"--lift is {lift:g}, which takes the rate from {rate:g} to {rate * (1 + lift):g}. "
            "That must be another rate between 0 and 1: write a gain of 10% as 0.1."
        )
    days = read_count("--days", arguments.days, 1, MAX_DAYS)
    arms = read_count("--arms", arguments.arms, 2, MAX_ARMS)
    if days * arms > MAX_ARM_DAYS:
        raise ValueError(
            f"--days times --arms is {days * arms:,}, and the limit is {MAX_ARM_DAYS:,}. Plan by "
            "weeks: give a week's users as --per-day, and the weeks as --days."
        )
    return Test(rate, lift, read_count("--per-day", arguments.per_day, 1, MAX_PER_DAY), days, arms)


def _format_report(test: Test, size: int, designs: list[Design]) -> str:
    needed = math.ceil(size * test.arms / test.per_day)
    opening = (
        f"To tell {_format_change(test)}, each arm needs {size:,} users. With {test.arms} arms and "
        f"{test.per_day:,} users a day, that takes {_format_days(needed)}. Such a test finds the "
        "gain 4 times in 5, and sees one that is not there 1 time in 20."
    )
    if test.arms > 2:
        opening += " That is for each pair: to beat all the other arms, as below, takes longer."
    titles = "finds the better arm", "false winner", "mean days", "conversions lost"
    titles = titles if test.lift > 0 else (*titles[:3], "cases not avoided")
    rows = [("design", *titles)]
    rows += [
        (x.name, f"{x.power:.0%}", f"{x.false_winner:.1%}", f"{x.days:.1f}", f"{x.lost:,.0f}")
        for x in designs
    ]
    table = [
        name.ljust(12) + "".join(x.rjust(len(t) + 3) for x, t in zip(cells, titles, strict=True))
        for name, *cells in rows
    ]
    notes = (
        'A "false winner" is one that is named when all arms are equal. The last column counts '
        f"over all {_format_days(test.days)}, against showing everyone the better arm, and a named "
        f"winner gets the traffic that is left. Each share is from {test.num_runs:,} simulated "
        f"tests, and is good to {100 / math.sqrt(test.num_runs):.0f} in 100."
    )
    paragraphs = [
        textwrap.fill(opening, 96),
        f"If it runs for at most {_format_days(test.days)}:",
        "\n".join(table),
        "\n".join(f"{name:12}{meaning}" for name, meaning in _MEANINGS.items()),
        textwrap.fill(notes, 96),
    ]
    return "\n\n".join(paragraphs)


def _format_change(test: Test) -> str:
    return f"{100 * test.rate * (1 + test.lift):.6g}% from {100 * test.rate:.6g}%"


def _format_days(days: int) -> str:
    return f"{days:,} day{'s' * (days != 1)}"


def _write_plot(test: Test, designs: list[Design], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure = Figure(figsize=(9.5, 4.2), layout="constrained")
    found, false = figure.subplots(1, 2, sharey=True)
    for design in designs:
        # Some designs say nothing until their last day.
        first = test.days - 1 if design.name in ("fixed", "thompson") else 0
        style = {"marker": "o", "markevery": [-1], "label": design.name, "clip_on": False}
        days = range(first + 1, test.days + 1)
        found.plot(days, design.power_by_day[first:], **style)
        false.plot(days, design.false_winner_by_day[first:], **style)
    false.axhline(0.05, color="grey", linestyle=":", label="the usual 5%")
    found.set(title="If one arm is better: found by then", ylabel="share of tests", ylim=(0, 1))
    false.set(title="If all arms are equal: a false winner by then")
    found.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in found, false:
        axes.set(xlabel="day", xlim=(0, test.days * 1.03))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    false.legend(frameon=False, loc="upper left")
    figure.suptitle(f"Telling {_format_change(test)}, with {test.per_day:,} users a day")
    figure.savefig(path, dpi=130)
