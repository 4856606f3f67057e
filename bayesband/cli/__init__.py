"""The `bayesband` command."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from bayesband import __version__
from bayesband.cli.cache import enable_compilation_cache

_COMMANDS = {
    "compare": "compare policies in simulation",
    "advise": "read an experiment's results and say what to play next",
    "plan": "say how long a test must run, and compare ways to run it",
    "reproduce": "redo published figures",
}


class _Parser(argparse.ArgumentParser):
    """A parser whose errors take one line, without the usage."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status. Bad input gives one message and status 2."""
    parser = _Parser(prog="bayesband", description="Bayesian bandits on JAX and NumPyro.")
    parser.add_argument("--version", action="version", version=f"bayesband {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    argv = sys.argv[1:] if argv is None else argv
    for name, purpose in _COMMANDS.items():
        subparser = commands.add_parser(name, help=purpose)
        # Only the command that runs is imported, since the others may need JAX.
        if name == next(iter(argv), None):
            enable_compilation_cache()
            command = importlib.import_module(f"{__name__}.{name}")
            command.add_arguments(subparser)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the whole report.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command.run(arguments)
    except (ValueError, OSError) as error:
        print(f"bayesband {arguments.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
