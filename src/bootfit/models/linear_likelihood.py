"""The likelihoods of a line or plane, y = a + b·x ± σ, for one row.

θ holds a, the slopes b and the scatter's coordinate. The marginal likelihood with x errors
adds the true x's mean μ and its covariance W = L diag(w²) Lᵀ: first μ, then the coordinates
of w², then the entries of L below its unit diagonal.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bootfit.core.problem import Coordinates
from bootfit.models.densities import density_deviance, tail_deviance

LIKELIHOODS = ("marginal", "vertical", "orthogonal", "york")


class Point(NamedTuple):
    """One row, centred and scaled."""

    x: tuple[Array, ...]
    y: Array
    #: The upper triangle of the error covariance, y last. Entries known to be 0 are left out.
    cov: dict[tuple[int, int], Array]
    #: +1 for an upper limit, −1 for a lower one, 0 for a measurement; None if there are no limits.
    limit: Array | None

    def error_cov(self, i: int, j: int) -> Array | None:
        return self.cov.get((min(i, j), max(i, j)))


class Population(NamedTuple):
    """The normal distribution of the true x."""

    mean: Coordinates
    cov: list[list[Any]]


class Residual(NamedTuple):
    value: Array
    variance: Array
    #: The deviance of the observed x.
    x_deviance: Any = None


def about_line(
    point: Point, intercept: Array, slopes: Coordinates, scatter_variance: Array
) -> tuple[Residual, list[Any]]:
    """r = y − a − b·x with V = σ² + nᵀCn for n = (−b, 1), and the covariance of r with each x."""
    normal = [*(-b for b in slopes), 1.0]
    axes = range(len(normal))
    with_residual = [dot((point.error_cov(i, j) for j in axes), normal) for i in axes]
    residual = point.y - intercept - dot(slopes, point.x)
    variance = add(scatter_variance, dot(with_residual, normal))
    return Residual(residual, variance), with_residual[:-1]


def given_x(
    point: Point, residual: Residual, with_residual: Sequence[Any], population: Population
) -> Residual:
    """Condition the residual on the observed x, one axis at a time.

    (x, r) is normal with mean (μ, 0) and Cov(x) = W + C. Working with r in place of y spares
    the cancellation of b²w² that would lose a steep line's scatter.
    """
    axes = range(len(point.x))
    cov = [[add(population.cov[i][j], point.error_cov(i, j)) for j in axes] for i in axes]
    offset = [x - mean for x, mean in zip(point.x, population.mean, strict=True)]
    shared = [0.0 if entry is None else entry for entry in with_residual]
    value, variance, x_deviance = residual
    for k in axes:
        precision = 1 / cov[k][k]
        x_deviance = add(x_deviance, jnp.log(cov[k][k]) + offset[k] * offset[k] * precision)
        gain = shared[k] * precision
        value, variance = value - gain * offset[k], variance - gain * shared[k]
        for i in axes[k + 1 :]:
            factor = cov[k][i] * precision
            offset[i], shared[i] = offset[i] - factor * offset[k], shared[i] - factor * shared[k]
            for j in axes[i:]:
                cov[i][j] = cov[i][j] - factor * cov[k][j]
    return Residual(value, variance, x_deviance)


def row_deviance(point: Point, residual: Residual, *, normalised: bool, robust: bool) -> Array:
    """log V + r²/V, or a limit's tail probability in its place, plus the terms in x."""
    value, variance, x_deviance = residual
    deviance = density_deviance(value * value * (1 / variance), robust)
    if normalised:
        deviance += jnp.log(variance)
    if point.limit is not None:
        beyond = tail_deviance(point.limit * value / jnp.sqrt(variance), robust)
        deviance = jnp.where(point.limit == 0, deviance, beyond)
    return add(deviance, x_deviance)


def add(left: Any, right: Any) -> Any:
    """A sum in which None is an exact 0, which the compiler may not assume of 0.0."""
    return right if left is None else left if right is None else left + right


def dot(left: Iterable[Any], right: Iterable[Any]) -> Any:
    result = None
    for a, b in zip(left, right, strict=True):
        result = add(result, None if a is None or b is None else a * b)
    return result
