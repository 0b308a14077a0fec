"""Start values for a line or plane, spread over the basins that rival minima occupy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bootfit.core.data import Sample
from bootfit.core.linalg import solve_free
from bootfit.core.sums import total
from bootfit.models.objective import RegressionObjective
from bootfit.models.rows import Row

# Columns: weighted by the errors; share of the least-squares slope; added scaled slope, along
# the least-squares direction; scatter as a share of the residuals' spread.
RECIPES = np.array(
    [
        (0, 1, 0, 1),
        (1, 1, 0, 0.03),
        (1, 1, 0, 1),
        (1, 0, 1, 0.03),
        (1, 0, -1, 0.03),
        (0, 0, 3, 0.3),
        (0, 0, -3, 0.3),
        (1, 0, 0.3, 0),
        (1, 0, -0.3, 0),
        (1, 0, 3, 0),
        (1, 0, -3, 0),
        (0, 0, 0.3, 1),
        (0, 0, -0.3, 1),
        (1, 0, 0, 0),
        (0, 0, 1, 0),
        (0, 0, -1, 0),
    ]
)
#: The recipe for a flat line, which two gentle slopes follow.
FLAT = 13


def starts_needed(n: Array, uneven: Array) -> Array:
    """Rival minima grow rarer as points are added, but more slowly if the errors are ``uneven``."""
    return jnp.where(n <= jnp.where(uneven, 300, 40), len(RECIPES), jnp.where(n <= 2000, 7, 2))


def starts(objective: RegressionObjective, sample: Sample, anchored: Array, pivot: Array) -> Array:
    """One start for each recipe. An ``anchored`` line has its height held at the ``pivot``."""
    d, lower, upper, scatter = len(pivot), objective.lower, objective.upper, objective.scatter
    means, covs = _moments(sample, 1.0 if scatter is None else scatter.typical)
    through = jnp.append(pivot, lower[0])
    slope_bounds = lower[1 : d + 1], upper[1 : d + 1]
    free = slope_bounds[0] < slope_bounds[1]
    pinned = jnp.where(free, 0, slope_bounds[0])

    offsets = jnp.where(anchored, means - through, 0)
    about_anchor = covs + offsets[:, :, None] * offsets[:, None]

    def least_squares(cov: Array) -> Array:
        right = cov[:d, d] - (cov[:d, :d] * pinned).sum(1)
        return solve_free(cov[:d, :d], right[:, None], free)[0][:, 0]

    weighting, share, tilt, spread = RECIPES.T[:, :, None].astype(lower.dtype)
    which = weighting[:, 0].astype(int)
    fitted = jax.vmap(least_squares)(about_anchor)[which]
    heading = fitted + 1e-9
    heading /= jnp.sqrt(jnp.sum(heading**2, 1, keepdims=True))
    slopes = jnp.clip(share * fitted + tilt * heading, *slope_bounds)
    normal = jnp.concatenate([-slopes, jnp.ones_like(share)], axis=1)
    intercept = jnp.sum(normal * means[which], 1, keepdims=True)
    variance = jnp.sum(normal[:, :, None] * about_anchor[which] * normal[:, None], (1, 2))
    columns = [intercept, slopes]
    if scatter is not None:
        columns.append(scatter.coordinate(spread**2 * variance[:, None]))
    if objective.population.widths:
        population = jax.vmap(objective.population.start)
        columns.append(population(means[:, :d], covs[:, :d, :d])[which])
    starts = jnp.concatenate(columns, axis=1)
    if objective.law.additive:  # a mixture's passes cost too much to try them all
        return starts if objective.population.mixture is None else starts[:3]
    # Counts need a mean that is positive everywhere. With one parameter held, the other sees to it.
    lifted = starts.at[:, 0].add(jnp.sum(abs(slopes) * abs(jnp.stack(sample.rows.x)).max(1), 1))
    return jnp.concatenate([starts[:1], starts[FLAT:], lifted[:1]])


def _moments(sample: Sample, typical: ArrayLike) -> tuple[Array, Array]:
    """The mean and covariance of (x, y): unweighted, then weighted by each row's precision."""

    def terms(row: Row) -> list[Any]:
        errors = sum((entry for (i, j), entry in row.cov.items() if i == j), jnp.zeros_like(row.y))
        powers = (jnp.ones_like(row.y), *row.x, row.y)
        precision = typical / (errors + 1e-3 * typical)
        products = [[a * b for a in powers] for b in powers]
        return [products, [[precision * entry for entry in line] for line in products]]

    sums = jnp.asarray(total(terms, sample))
    sums /= sums[:, :1, :1]
    means = sums[:, 0, 1:]
    return means, sums[:, 1:, 1:] - means[:, :, None] * means[:, None]
