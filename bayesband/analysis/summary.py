"""Summarise the results of simulations as a table."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from bayesband.numerics.standard_errors import mean_and_error
from bayesband.simulation.result import Result, find_operating_characteristics

if TYPE_CHECKING:
    import pandas


def summarize(results: Mapping[str, Result] | Result) -> "pandas.DataFrame":
    """Tabulate each policy's mean final regret, and its gap to the best policy's.

    The gap is taken run by run, so the common random numbers of `compare` make its error small.

    Args:
        results: what `compare` returns, or one `Result` of `simulate`.

    Returns:
        A pandas frame with a row for each policy, and the columns `regret`, `regret_se`, `gap` and
        `gap_se`. After a stopping rule or a measure it also has these, each with its `_se`:
        `stopped`, the share of runs that stopped; `stopped_at`, their mean length with the others';
        `wrong`, the share that stopped and recommended a worse arm than the best; and
        `simple_regret`, the mean shortfall of the recommended arm. Among equal arms none is wrong,
        and a test's false winners are its `stopped`. Standard errors are NaN for a single run.

    Raises:
        ValueError: if the results differ in their horizon or number of runs, or one is not a
            `Result`, is a batch of results or has invalid runs.

    >>> import bayesband as bb
    >>> policies = {"UCB1": bb.UCB1(), "even split": bb.Uniform()}
    >>> results = bb.compare(0, policies, bb.envs.Bernoulli([0.2, 0.8]), horizon=100)
    >>> bb.summarize(results).regret.idxmin()
    'UCB1'
    """
    import pandas

    results = read_results(results)
    sizes = {name: (int(r.rounds[-1]), len(r.final_regret)) for name, r in results.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(
            f"The results differ in (horizon, runs): {sizes}. They cannot be paired run by run. "
            "Make them with one call to compare."
        )
    final = np.stack([np.asarray(r.final_regret, float) for r in results.values()], axis=1)
    regret, regret_se = mean_and_error(final)
    gap, gap_se = mean_and_error(final - final[:, [regret.argmin()]])
    table = pandas.DataFrame(
        {"regret": regret, "regret_se": regret_se, "gap": gap, "gap_se": gap_se},
        index=pandas.Index(list(results), name="policy"),
    )
    endings = [find_operating_characteristics(result) for result in results.values()]
    return table.join(pandas.DataFrame(endings, table.index)) if any(endings) else table


def read_results(results: Mapping[str, Result] | Result) -> Mapping[str, Result]:
    """Return `results` by name, after checking that each is one study whose runs are all valid."""
    named = {"policy": results} if isinstance(results, Result) else results
    if not (isinstance(named, Mapping) and named):
        raise ValueError("results must be what simulate or compare returns.")
    for name, result in named.items():
        if not isinstance(result, Result):
            raise ValueError(f"{name!r} is a {type(result).__name__}. Pass what simulate returns.")
        if result.regret.ndim != 2:
            raise ValueError(
                f"{name!r} is a batch of results. Take one: jax.tree.map(lambda x: x[i], result)."
            )
        if not np.all(result.valid):
            raise ValueError(
                f"{np.sum(~np.asarray(result.valid))} runs of {name!r} are not valid. "
                "Call simulate outside jit and vmap to see why."
            )
    return named
