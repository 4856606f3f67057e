"""Run every benchmark, or those that `--only` names, and print their tables as Markdown."""

import argparse
import importlib

import jax

from benchmarks.timing import print_machine

PARTS = [
    "simulators",
    "first_answer",
    "own_model",
    "late_feedback",
    "live",
    "database",
    "late_conversions",
    "batches",
    "drift",
    "trials",
    "always_valid",
    "wide",
    "grid",
    "scaling",
    "policies",
    "quantiles",
    "engines",
    "diagnostics",
    "moves",
    "samplers",
    "advise",
    "advice_coverage",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
chosen = parser.parse_args().only
print_machine()
for name in chosen:
    print(f"\n## {name}\n")
    # Otherwise a part would not pay for what an earlier one compiled.
    jax.clear_caches()
    importlib.import_module(f"benchmarks.{name}").report()
