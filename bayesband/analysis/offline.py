"""Another path to `bayesband.offline`, kept for programs that import it from here."""

from bayesband.offline import *  # noqa: F403
