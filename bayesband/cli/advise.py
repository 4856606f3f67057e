"""`bayesband advise`: how the arms in a file stand, and which to play next."""

import argparse
import itertools
import json
import math
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesband.advice.decision import MODELS, Advice, advise
from bayesband.advice.log import Log, read_log
from bayesband.advice.number_cells import DECIMAL_MARKS
from bayesband.advice.sheet import USUAL_NAMES, quoted
from bayesband.analysis.labels import printable, width_of
from bayesband.analysis.plots import plot_arm_table
from bayesband.checks import as_size
from bayesband.cli.plot_file import prepare_plot_file
from bayesband.cli.policy_names import plain

if TYPE_CHECKING:
    import pandas

_MOST_PRINTED, _MOST_PLOTTED = 100, 25
_WIDEST_NAME = 80


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "advise",
        help="read an experiment's results and say what to play next",
        description="Read a table with a row for each observation or, with a count column, totals. "
        "Print how each arm stands, and which to play next. Column names match in any letter case.",
    )
    parser.set_defaults(run=run)
    parser.add_argument("file", type=Path, metavar="FILE", help="a CSV or TSV file, gzipped or not")
    for role, groups in USUAL_NAMES.items():
        usual = ", ".join(itertools.chain(*groups))
        parser.add_argument(f"--{role}", metavar="COL", help=f"(default: one of {usual})")
    parser.add_argument(
        "--no-count",
        dest="count",
        action="store_const",
        const="",
        help="take each row as one observation, whatever the columns are called",
    )
    parser.add_argument(
        "--model",
        metavar="NAME",
        help=f"one of {', '.join(MODELS)} (default: the first for 0 and 1 and for totals, "
        "otherwise the second)",
    )
    parser.add_argument(
        "--decimal", choices=DECIMAL_MARKS, help="the decimal mark, where 1,250 could mean either"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="breaks ties (default: 0)")
    parser.add_argument("--json", action="store_true", help="print JSON, and notes to stderr")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write a plot of the arms here")


def run(arguments: argparse.Namespace) -> None:
    model = None if arguments.model is None else _model_named(arguments.model)
    seed = as_size("--seed", arguments.seed, least=0)
    if arguments.plot is not None:
        prepare_plot_file(arguments.plot)
    columns = {role: getattr(arguments, role) for role in USUAL_NAMES}
    log = read_log(arguments.file, **columns, decimal=arguments.decimal)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        advice = advise(log, model, seed)
    ranked = advice.table.sort_values(["probability_best", "mean"], ascending=False, kind="stable")
    if arguments.plot is not None:
        _write_plot(ranked, log, arguments.plot)

    prose = sys.stderr if arguments.json else sys.stdout
    print(*_how_it_was_read(log, advice), sep="\n", file=prose)
    print(
        _as_json(advice) if arguments.json else f"\n{_layout(ranked)}\n\n{_verdict(advice, ranked)}"
    )
    if arguments.plot is not None:
        print(f"Wrote {arguments.plot}", file=prose)
    for warning in caught:
        print(f"Warning: {warning.message}", file=sys.stderr)
    if advice.collapsed:
        print("Here, --model PooledNormalGamma gives a proper prior.", file=sys.stderr)


def _model_named(word: str) -> str:
    spellings = {plain(name): name for name in MODELS} | {"normalgammareference": "NormalGamma"}
    if plain(word) not in spellings:
        raise ValueError(f"There is no model {word!r}. Choose from {', '.join(MODELS)}.")
    return spellings[plain(word)]


def _how_it_was_read(log: Log, advice: Advice) -> list[str]:
    taken = ", ".join(f"{role} {quoted(log.header.title(role))}" for role in log.header.columns)
    kind = "a row an observation" if log.counts is None else "totals"
    lines = [
        f"Columns: {taken} ({kind}; rows: {len(log.arm):,}).",
        f"Model: {advice.model}, for {MODELS[advice.model]}.",
        *log.notes,
    ]
    if log.counts is None and len(log.arm) == len(log.names):
        lines.append("Each arm has one row. If the rows are totals, name their --count column.")
    return lines


def _as_json(advice: Advice) -> str:
    table = advice.table.astype(object)
    arms = table.where(table.notna(), None).to_dict("records")
    return json.dumps({"model": advice.model, "next": advice.next, "arms": arms}, indent=2)


def _layout(ranked: "pandas.DataFrame") -> str:
    shown = ranked.head(_MOST_PRINTED)
    figure = _figure_format(shown)
    rows = [["arm", "count", "mean", "95% interval", "P(best)", "expected loss"]]
    for _, arm in shown.iterrows():
        cells = [
            (arm["mean"], f"{arm['mean']:{figure}}"),
            (arm.lower, f"{arm.lower:{figure}} to {arm.upper:{figure}}"),
            (arm.probability_best, _percent(arm.probability_best)),
            (arm.expected_loss, f"{arm.expected_loss:{figure}}"),
        ]
        figures = ["-" if math.isnan(value) else text for value, text in cells]
        rows.append([printable(arm.arm), f"{arm['count']:,}", *figures])

    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    lines = []
    for name, *figures in rows:
        padding = " " * (min(widths[0], _WIDEST_NAME) - width_of(name))
        lines.append("  ".join([name + padding, *map(str.rjust, figures, widths[1:])]))
    if len(ranked) > len(shown):
        lines.append(f"... and {len(ranked) - len(shown):,} more, which --json lists.")
    return "\n".join(lines)


def _figure_format(table: "pandas.DataFrame") -> str:
    """Enough decimals to show three digits of the narrowest interval's width."""
    widths = table.upper - table.lower
    narrowest = widths[widths > 1e-15 * table.upper.abs()].min()
    if not 1e-10 < narrowest < 1e15:
        return ".6g"
    return f"z,.{max(0, 2 - math.floor(math.log10(narrowest)))}f"


def _percent(probability: float) -> str:
    if probability < 0.001:
        return "<0.1%"
    return ">99.9%" if probability > 0.999 else f"{probability:.1%}"


def _verdict(advice: Advice, ranked: "pandas.DataFrame") -> str:
    lines = [f"Play next: {printable(advice.next)}"]
    if ranked.lower.isna().any():
        lines.append("It has too little data to be judged, so it goes first.")
    else:
        lines.append("That is Bayes-UCB's choice: the arm whose mean could plausibly be highest.")
    if ranked.expected_loss.isna().any():
        lines.append("A dash means too little data; the other arms are compared without that one.")
    lines.append("Expected loss is the reward lost per play if you stop now and keep that arm.")
    return "\n".join(lines)


def _write_plot(ranked: "pandas.DataFrame", log: Log, path: Path) -> None:
    shown = ranked.head(_MOST_PLOTTED)
    figure = plot_arm_table(shown, printable(log.header.title("reward")))
    if len(ranked) > len(shown):
        figure.suptitle(f"The {len(shown)} of {len(ranked):,} arms most likely to be best")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        figure.savefig(path, dpi=130)
    # Matplotlib warns once for each character that its font lacks.
    for warning in caught[:1]:
        print(f"Warning: in the plot, {warning.message}", file=sys.stderr)
