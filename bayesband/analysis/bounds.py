"""Another path to `bayesband.bounds`, kept for programs that import it from here."""

from bayesband.bounds import *  # noqa: F403
