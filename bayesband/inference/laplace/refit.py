"""A refit: the best mode that several starts lead to, and the checks of it."""

import math
from typing import NamedTuple

import jax
from jax import Array

from bayesband.core.arms import Arms, unchecked_arms
from bayesband.core.observations import Observations
from bayesband.inference.density import Density
from bayesband.inference.laplace.diagnostics import (
    NUM_POINTS,
    GaussianHealth,
    check_gaussian,
    is_close,
)
from bayesband.inference.laplace.gaussian import Gaussian
from bayesband.inference.laplace.mode import Mode, Target, find_mode
from bayesband.inference.laplace.predictive import Predictive, linearise
from bayesband.inference.pooling import Blocks, pool_rows, select_probe_arms
from bayesband.inference.tracing.latents import Position
from bayesband.numerics.backend import (
    fori_loop,
    is_tracing,
    map_leading,
    set_at,
    solve_triangular,
    take,
    xp,
)
from bayesband.numerics.noise import fold_in, noise_for, split_key_data
from bayesband.numerics.saved_names import saved_as

_ROWS_PER_BLOCK, _ROWS_PER_CHECKED_BLOCK, _NUM_RANDOM_ROWS = 512, 32, 16
_MAX_PROBED_ARMS, _NUM_PROBED_ROWS = 1024, 8
# Other modes are sought from so many starts, in models of up to so many coordinates.
_NUM_STARTS, _MAX_SEARCHED = 8, 32
_MAX_HESSIANS = 25
_MIN_RIVAL_ODDS = 0.05
# A search that ends this many of the prior's scales from its median has found no mode.
_MAX_DISTANCE = 30


@saved_as("prior", "scale", "starts", "is_net", "is_plain", "tilt")
class InitialState(NamedTuple):
    """What is known of a model before any row.

    Attributes:
        prior: the Gaussian of the prior, whose root is upper triangular. Its centre is NaN if the
            prior has no mode.
        scale: each coordinate's scale under the prior.
        starts: draws of the prior and their mirror images, from which other modes are sought.
        is_net: whether most parameters have no effect at the prior's mode, which is then a saddle.
        is_glm: whether it is a generalised linear model with a nearly Gaussian prior.
        tilt: the gradient that makes a net's prior peak at its first draw.
    """

    prior: Gaussian
    scale: Array
    starts: Array
    is_net: Array
    is_glm: Array
    tilt: Array

    @classmethod
    def placeholder(cls, size: int) -> "InitialState":
        """Return one of the right shapes for `size` coordinates."""
        zeros, no = xp.zeros(size), xp.array(False)
        return cls(
            Gaussian(zeros, xp.eye(size)), zeros, xp.zeros((_NUM_STARTS, size)), no, no, zeros
        )


def fit_prior(key: Array, density: Density, padding: Observations) -> InitialState:
    """Find the prior's mode, and what kind of model this is."""
    structure, batched = density.structure, density.batched(NUM_POINTS)
    draws = batched.draw_prior(split_key_data(key, NUM_POINTS)).continuous
    low, median, high = xp.quantile(draws, xp.array([0.16, 0.5, 0.84]), axis=1)
    scale, some = xp.where(high > low, (high - low) / 2, 1), draws.T[: _NUM_STARTS // 2]
    # A prior that is centred on 0 is started there exactly, so that a saddle shows.
    start = Gaussian(xp.where(xp.abs(median) < scale, 0, median), xp.diag(scale))
    target = Target(density, pool_rows(structure, padding, _ROWS_PER_BLOCK), 0 * scale, scale)
    mode = find_mode(target, start, xp.array(_MAX_HESSIANS))
    centre, root = mode.gaussian
    has_mode = (
        xp.isfinite(mode.log_density) & (xp.abs(centre - median) < _MAX_DISTANCE * scale).all()
    )

    rows = _make_random_rows(fold_in(key, NUM_POINTS), density)
    at_mode, at_draw = map_leading(
        lambda point: linearise(density, point, rows).gradient, xp.stack([centre, some[0]])
    )
    effect_at_mode, effect = (xp.abs(x).max(axis=0) for x in (at_mode, at_draw))
    is_net = 2 * xp.sum(effect_at_mode < 1e-3 * effect) > xp.sum(effect > 0)
    is_linear = (xp.abs(at_mode - at_draw) <= 1e-3 * effect).all()
    has_one_link = structure.link is not None and structure.link == structure.reward.mean_link
    is_glm = is_linear & (has_one_link and not structure.learns_scale)

    log_gaussian = -xp.square(solve_triangular(root, draws - centre[:, None])).sum(axis=0) / 2
    log_gaussian -= xp.log(xp.abs(xp.diag(root))).sum() + len(centre) * math.log(2 * math.pi) / 2
    log_prior = batched.log_density(Position(draws, {}), target.blocks, 0.0)
    is_glm &= is_close((log_prior - log_gaussian).mean(), len(centre))

    _, gradient = density.value_and_grad(Position(some[0], {}), target.blocks)
    return InitialState(
        prior=Gaussian(xp.where(has_mode, xp.where(is_net, some[0], centre), xp.nan), root),
        scale=scale,
        starts=xp.vstack([some, 2 * median - some]),
        is_net=is_net,
        is_glm=is_glm,
        tilt=xp.where(is_net, -gradient, 0),
    )


def refit(
    key: Array,
    density: Density,
    initial: InitialState,
    rows: Observations,
    last: Gaussian,
    health: GaussianHealth,
    is_cold: Array,
) -> tuple[Gaussian, GaussianHealth]:
    """Fit the rows from `last`. The centre is NaN if no start gives them a density."""
    size, blocks = len(last.centre), _pool(density, rows)
    probes = select_probe_arms(density.structure, rows, _MAX_PROBED_ARMS, _NUM_PROBED_ROWS)
    # On a few rows a net's true mode is near the saddle, so its first draw holds it for a while.
    target = Target(density, blocks, initial.tilt * size / (size + rows.count.sum()), initial.scale)
    # A net is never quite at a mode, and the next refit goes on from here.
    max_hessians = xp.where(initial.is_net & ~is_cold, 1, _MAX_HESSIANS)
    if size > _MAX_SEARCHED:
        mode, has_rival = find_mode(target, last, max_hessians), xp.array(False)
    else:
        mode, has_rival = _find_best_mode(target, initial, last, max_hessians, probes)
    centre = xp.where(xp.isfinite(mode.log_density), mode.gaussian.centre, xp.nan)
    predictives = [Predictive(each, mode.gaussian, probes) for each in density.by_outcome()]
    if is_tracing():
        # The checks take many points at once, and would spend most of their time on padding.
        target = target._replace(blocks=pool_rows(density.structure, rows, _ROWS_PER_CHECKED_BLOCK))
    divergence, error = check_gaussian(key, target, predictives, initial.is_net, initial.is_glm)
    error = xp.where(mode.gaussian.is_collapsed, xp.inf, error)
    return mode.gaussian._replace(centre=centre), health.after(size, divergence, error, has_rival)


def _pool(density: Density, rows: Observations) -> Blocks:
    return pool_rows(density.structure, rows, _ROWS_PER_BLOCK)


def _find_best_mode(
    target: Target, initial: InitialState, last: Gaussian, max_hessians: Array, probes: Arms
) -> tuple[Mode, Array]:
    """Return the best mode, and whether another has real mass and other mean rewards."""
    starts, densities = xp.vstack([last.centre, initial.starts]), target.density.by_outcome()

    def search(number: Array) -> tuple[Mode, Array]:
        mode = find_mode(target, last._replace(centre=starts[number]), max_hessians)
        predictives = (Predictive(each, mode.gaussian, probes) for each in densities)
        return mode, xp.hstack([each.at_scores([-3.0, 0.0, 3.0]) for each in predictives])

    def record(number: Array, found: tuple[Mode, Array]) -> tuple[Mode, Array]:
        return jax.tree.map(lambda every, one: set_at(every, number, one), found, search(number))

    blank = (
        Mode(last, xp.zeros(()), xp.zeros(()), xp.array(False)),
        xp.zeros((3, len(densities) * len(probes.index))),
    )
    blanks = jax.tree.map(lambda x: xp.zeros((len(starts), *x.shape), x.dtype), blank)
    modes, means = fori_loop(0, xp.where(initial.is_glm, 1, len(starts)), record, blanks)

    is_first = xp.arange(len(starts)) == 0
    evidence = modes.log_density + modes.log_volume
    evidence = xp.where((modes.is_found | is_first) & xp.isfinite(evidence), evidence, -xp.inf)
    # The last mode is kept unless another is clearly better, or it is no mode at all.
    best = xp.argmax(evidence + is_first * xp.where(modes.is_found[0] | initial.is_net, 1, -1e3))
    low, high = means[best].min(axis=0), means[best].max(axis=0)
    slack = 1e-4 * xp.maximum(xp.abs(low), xp.abs(high))
    differs = ((means[:, 1] < low - slack) | (means[:, 1] > high + slack)).any(axis=1)
    matters = modes.is_found & (evidence > evidence[best] + math.log(_MIN_RIVAL_ODDS))
    return take(modes, best), (differs & matters).any()


def _make_random_rows(key: Array, density: Density) -> Arms:
    """Return rows that show which parameters matter. Those on offer may have features of 0."""
    num_arms, size = density.structure.num_arms, density.structure.num_features
    features = None if size is None else noise_for(key, (_NUM_RANDOM_ROWS, size)).uniform()
    return unchecked_arms(xp.arange(_NUM_RANDOM_ROWS) % num_arms, num_arms, features)
