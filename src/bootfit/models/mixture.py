"""The shape of the true x as a mixture of normal distributions, fitted to x alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bootfit.core.linalg import diagonal, solve_free
from bootfit.models.rows import Row, average

#: Where the components start, in standard deviations along the slope.
FIRST_MEANS = (-1.0, 0.0, 1.0)
COMPONENTS, ROUNDS = len(FIRST_MEANS), 80
#: Each component has one more row of this variance, as a share of x's, so that none collapses.
PRIOR_VARIANCE = 0.05
#: A single normal serves where a skewed x would bias the slope by less, in standard errors.
SLIGHT_BIAS = 0.15


class Mixture(NamedTuple):
    """The components are on the last axis."""

    shares: Array
    #: Shapes (D, K) and (D, D, K).
    means: Array
    covs: Array

    def moments(self) -> tuple[Array, Array]:
        mean = self.means @ self.shares
        offsets = self.means - mean[:, None]
        return mean, (self.covs + offsets[:, None] * offsets) @ self.shares

    def mapped(self, matrix: Array, shift: Array) -> Mixture:
        """That of matrix × x + shift."""
        covs = jnp.einsum("ia,abk,jb->ijk", matrix, self.covs, matrix)
        return Mixture(self.shares, matrix @ self.means + shift[:, None], covs)


def fit_mixture(rows: Row, weights: Array) -> Mixture:
    """By expectation and maximisation, with each row's errors taken out (Bovy et al. 2011)."""
    d, count, dtype = len(rows.x), COMPONENTS, weights.dtype
    centre = average(jnp.stack(rows.x), weights)
    scale = _spread(jnp.stack(rows.x) - centre, weights)
    x, identity = (jnp.stack(rows.x) - centre) / scale, np.eye(d, dtype=dtype)[..., None]
    errors = rows.x_cov() / (scale[:, None] * scale)

    def improve(_: Array, now: Mixture) -> Mixture:
        covs, offsets = now.covs[..., None], x[:, None] - now.means[..., None]
        total = covs + errors[:, :, None]
        right = jnp.concatenate([offsets[:, None], covs + 0 * total], 1)
        solved, pivots = solve_free(total, right)
        misfit = jnp.sum(offsets * solved[:, 0] + jnp.log(pivots * diagonal(total)), 0)
        claims = weights * jax.nn.softmax(jnp.log(now.shares)[:, None] - misfit / 2, 0)
        # The mean of each row's true x within each component, and then its covariance.
        products = jnp.sum(covs[:, :, None] * solved, 1)
        places, doubts = now.means[..., None] + products[:, 0], covs - products[:, 1:]
        sizes = claims.sum(1)
        means = (jnp.sum(claims * places, -1) + 1e-3 * now.means) / (sizes + 1e-3)
        places -= means[..., None]
        squares = jnp.sum(claims * (doubts + places[:, None] * places), -1)
        covs = (squares + PRIOR_VARIANCE * identity) / (sizes + 1)
        return Mixture((sizes + 0.1) / (sizes + 0.1).sum(), means, covs)

    heading = average(x * rows.y, weights) / _spread(rows.y - average(rows.y, weights), weights)
    heading = (heading + 1e-6) / jnp.linalg.norm(heading + 1e-6)
    covs = (identity - 0.7 * (heading * heading.T)[..., None]) * np.ones(count, dtype)
    first = Mixture(jnp.full(count, 1 / count, dtype), heading * np.array(FIRST_MEANS, dtype), covs)
    return lax.fori_loop(0, ROUNDS, improve, first).mapped(jnp.diag(scale[:, 0]), centre[:, 0])


def shape_matters(rows: Row, weights: Any) -> Any:
    """Whether one normal for the true x could bias a fit with limits; in NumPy or JAX."""
    xp, n = weights.__array_namespace__(), weights.sum(-1, keepdims=True)
    lost = 1.0 if rows.window else average(abs(rows.limit), weights)  # type: ignore[arg-type]
    y, matters = _standard(rows.y, weights), n < 0
    for k, values in enumerate(rows.x):
        if (k, k) in rows.cov:
            x = _standard(values, weights)
            blur = average(xp.nan_to_num(rows.cov[k, k]), weights)
            blur /= _spread(values - average(values, weights), weights) ** 2
            unexplained = xp.maximum(1 - average(x * y, weights) ** 2, 1e-12)
            matters |= lost * blur * xp.sqrt(n / unexplained) > SLIGHT_BIAS
    return matters[..., 0]


def _standard(values: Any, weights: Any) -> Any:
    offsets = values - average(values, weights)
    return offsets / _spread(offsets, weights)


def _spread(offsets: Any, weights: Any) -> Any:
    variance = average(offsets**2, weights)
    return (variance + (variance == 0)) ** 0.5
