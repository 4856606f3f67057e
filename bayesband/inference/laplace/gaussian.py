"""A Gaussian held by a square root of its covariance, which rounding cannot make indefinite."""

from typing import NamedTuple

from jax import Array

from bayesband.numerics.backend import (
    cholesky,
    epsilon,
    matmul,
    select,
    solve_triangular,
    while_loop,
    xp,
)
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.sums import CompensatedSum, add_dithered

_MIN_DAMPING, _MAX_DAMPING = 1e-6, 1e12


class _Damping(NamedTuple):
    damping: Array
    successes: Array
    lower: Array


@saved_as("centre", "root")
class Gaussian(NamedTuple):
    """The distribution of `centre + root @ u`, where the whitened coordinates u are N(0, 1)."""

    centre: Array
    root: Array

    @property
    def is_collapsed(self) -> Array:
        """Whether rounding hides a coordinate's spread, as when a few rows are fitted exactly."""
        return (xp.linalg.norm(self.root, axis=1) < epsilon() * xp.abs(self.centre)).any()

    def project(self, gradient: Array) -> tuple[Array, Array]:
        """Return the whitened direction and standard deviation of a function with this gradient."""
        whitened = matmul(gradient, self.root)
        deviation = xp.linalg.norm(whitened, axis=-1)
        return whitened / xp.where(deviation > 0, deviation, 1)[..., None], deviation

    def with_precision(self, whitened: Array) -> tuple["Gaussian", Array, Array]:
        """Take a precision in whitened coordinates, and damp it if it is not positive definite.

        It returns the Gaussian, the log of its volume over this one's, and the damping.
        """
        unit = xp.diag(xp.maximum(xp.abs(xp.diag(whitened)), 1))

        def damp_more(last: _Damping) -> _Damping:
            damping = xp.where(last.damping < 0, 0, xp.maximum(4 * last.damping, _MIN_DAMPING))
            lower = cholesky(whitened + damping * unit)
            # The least damping that works leaves a direction almost free, so one more is taken.
            works = xp.isfinite(xp.diag(lower)).all()
            return _Damping(damping, last.successes + works * xp.where(damping == 0, 2, 1), lower)

        found = while_loop(
            lambda last: (last.successes < 2) & (last.damping < _MAX_DAMPING),
            damp_more,
            _Damping(-xp.ones(()), xp.zeros((), int), whitened),
        )
        root = solve_triangular(found.lower, self.root.T, lower=True).T
        return Gaussian(self.centre, root), -xp.log(xp.diag(found.lower)).sum(), found.damping

    def discount(self, factor: Array, prior: "Gaussian") -> "Gaussian":
        """Keep `factor` of what it knows beyond `prior`, whose root is upper triangular."""
        both = solve_triangular(
            prior.root, xp.column_stack([self.root, prior.centre - self.centre])
        )
        shape, offset = both[:, :-1], both[:, -1]
        precision = factor * xp.eye(len(offset)) + (1 - factor) * matmul(shape.T, shape)
        root = self.with_precision(precision)[0].root
        step = (1 - factor) * matmul(offset, solve_triangular(prior.root, root))
        return select(factor > 0, Gaussian(self.centre + matmul(root, step), root), prior)


@saved_as("", None, None)
class SteppedGaussian(NamedTuple):
    """A Gaussian between refits. After many rows, float32 would round its steps away.

    Attributes:
        value: the Gaussian.
        remainder: `float[d]`, what rounding has taken from the centre.
        num_steps: `uint32[]`, a counter that may wrap around.
    """

    value: Gaussian
    remainder: Array
    num_steps: Array

    @classmethod
    def of(cls, gaussian: Gaussian) -> "SteppedGaussian":
        """Return one that has taken no step."""
        return cls(gaussian, xp.zeros_like(gaussian.centre), xp.zeros((), "uint32"))

    def update_along(self, direction: Array, shift: Array, curvature: Array) -> "SteppedGaussian":
        """Move by `shift` along a whitened direction, in which the precision gains `curvature`."""
        centre, root = self.value
        line, narrowing = matmul(root, direction), xp.sqrt(1 + curvature)
        lost = curvature / (narrowing * (1 + narrowing))
        centre, remainder = CompensatedSum(centre, self.remainder).plus_rounded(shift * line)
        # A remainder for the root too would nearly triple the time of a step.
        root = add_dithered(root, xp.outer(-lost * line, direction), self.num_steps)
        return SteppedGaussian(Gaussian(centre, root), remainder, self.num_steps + 1)
