"""Published set-ups, written once for `bayesband reproduce`, the notebooks and the tests."""

from bayesband.experiments.set_ups import NAMES, reproduce
from bayesband.experiments.study import Report

__all__ = ["NAMES", "Report", "reproduce"]
