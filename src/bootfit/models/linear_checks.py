"""What the spread of x and the sizes of the errors say about a line or plane."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bootfit.core.data import Sample
from bootfit.core.linalg import solve_free
from bootfit.core.sums import total
from bootfit.models.rows import Row


class XErrors(NamedTuple):
    """For each axis of x."""

    #: The errors could account for all the spread.
    swamp_x: Array
    #: The size of the errors is correlated with x.
    follow_x: Array


def census(sample: Sample, free_slopes: Array) -> tuple[Array, Array, Array]:
    """The total weight, that of the rows which are not limits, and whether x varies enough."""

    def terms(row: Row) -> tuple[Any, ...]:
        measured = jnp.ones_like(row.y) if row.limit is None else row.limit == 0
        return jnp.ones_like(row.y), measured, row.x, [[a * b for a in row.x] for b in row.x]

    n, measured, first, second = total(terms, sample)
    mean, square = jnp.asarray(first) / n, jnp.asarray(second) / n
    cov = square - jnp.outer(mean, mean)
    independent = jnp.diag(cov)
    if len(mean) > 1:
        independent = abs(independent) * solve_free(cov, cov[:, :0], free_slopes)[1]
    varies = independent > 64 * jnp.finfo(cov.dtype).eps * jnp.diag(square)
    return n, measured, jnp.all(varies | ~free_slopes)


def exact_x_deviance(sample: Sample) -> Array:
    """The marginal likelihood's terms in x where x has no errors: N (log det Cov x + D)."""
    x, weights = jnp.stack(sample.rows.x), sample.weights
    n = weights.sum()
    offsets = x - (x * weights).sum(1, keepdims=True) / n
    cov = (offsets[:, None] * offsets * weights).sum(2) / n
    variances = jnp.diag(cov)
    if len(x) > 1:
        variances *= solve_free(cov, cov[:, :0])[1]
    return n * jnp.sum(jnp.log(jnp.maximum(variances, jnp.finfo(x.dtype).eps ** 2)) + 1)


def x_errors(sample: Sample) -> XErrors:
    verdicts = [_x_errors(sample, axis) for axis in range(len(sample.rows.x))]
    return XErrors(*(jnp.stack(column) for column in zip(*verdicts, strict=True)))


def _x_errors(sample: Sample, axis: int) -> XErrors:
    if sample.rows.error_cov(axis, axis) is None:
        return XErrors(jnp.asarray(False), jnp.asarray(False))

    def terms(row: Row) -> list[Array]:
        x, variance = row.x[axis], row.cov[axis, axis]
        precision, error = 1 / (variance + jnp.finfo(x.dtype).eps ** 0.5), jnp.sqrt(variance)
        one = jnp.ones_like(x)
        return [f * power for f in (one, precision) for power in (one, x, x * x)] + [
            error,
            variance,
            error * x,
        ]

    n, x, xx, p, px, pxx, e, ee, ex = total(terms, sample)
    # χ² of x about a single true value, against its mean plus three standard deviations.
    swamped = pxx - px**2 / p < n - 1 + 3 * jnp.sqrt(2 * (n - 1))
    error_spread = ee - e**2 / n
    correlation_squared = (ex - e * x / n) ** 2 / (error_spread * (xx - x**2 / n))
    # Errors that are nearly equal, or under 3% of the spread of x, bias nothing.
    matter = (error_spread > 0.01 * ee) & (ee > 1e-3 * xx)
    return XErrors(swamped, matter & (correlation_squared > jnp.maximum(0.25, 9 / n)))


def may_have_rivals(sample: Sample, error_variances: Array, robust: bool) -> Array:
    """Rival minima need few points, very unequal errors, heavy tails or a weak hold on x."""
    used, n = sample.weights > 0, sample.weights.sum()
    largest = jnp.max(error_variances, where=used, initial=0)
    smallest = jnp.min(error_variances, where=used, initial=jnp.inf)
    x_variances = [
        entry for (i, j), entry in sample.rows.cov.items() if i == j < len(sample.rows.x)
    ]
    large_x_errors = jnp.sum(sample.weights * sum(x_variances)) > 0.2 * n
    few = (n < 25) & bool(sample.rows.cov)
    return (n < 2000) & (few | robust | large_x_errors | (largest > 20 * smallest))
