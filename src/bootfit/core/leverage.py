"""How hard each row pulls on the fit, and the errors that follow without trusting the model.

A fit bends towards a row by the share h, its leverage, so the row's residual understates its
noise. Everything here makes up for that.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bootfit.core import uncertainty
from bootfit.core.data import Sample
from bootfit.core.linalg import invert_free
from bootfit.core.objective import Objective, with_mean
from bootfit.core.sums import by_row, expand_densely
from bootfit.core.uncertainty import estimated, on_bound, prior_slopes

#: Above this leverage a row alone sets a parameter, and its residual says nothing of its noise.
MOST_LEVERAGE = 1 - 1e-4


class Hat(NamedTuple):
    """The fit, linearised in the K coordinates of its mean (all of them, for a likelihood)."""

    #: Shape (N, K): Σ weight × q qᵀ over these rows q is the identity.
    basis: Any
    #: Shape (K, K): takes a gradient in the coordinates to that basis.
    whitening: Any
    #: Each row's leverage; for a repeated row, that of one repeat.
    leverage: Any
    #: Each row's residual in its standard deviations; 1 for a likelihood.
    residuals: Any
    #: Their mean square, for each degree of freedom.
    variance: Any


def hat(objective: Objective, theta: Array, sample: Sample, counts: Array) -> Hat:
    weights = sample.weights
    free = estimated(objective, theta)[: objective.n_mean or None]
    if objective.n_mean:
        design = uncertainty.design(objective, theta, sample.rows)
        residuals = standard_residuals(objective, theta, sample)
        variance = weights @ residuals**2 / objective.dof(weights.sum())
    else:
        design, residuals = _likelihood_design(objective, theta, sample), jnp.ones_like(weights)
        variance = residuals[0]
    design = jnp.where(free, design, 0)
    priors = jnp.where(free, prior_slopes(objective, theta)[:, : len(free)], 0)
    gram = (weights[:, None] * design).T @ design + priors.T @ priors
    padding = jnp.where(jnp.diag(gram) > 0, 64 * jnp.finfo(gram.dtype).eps * jnp.diag(gram), 1)
    factor = jnp.linalg.cholesky(gram + jnp.diag(padding))
    whitening = jax.scipy.linalg.solve_triangular(factor, jnp.diag(free + 0 * padding), lower=True)
    basis = design @ whitening.T
    leverage = _per_repeat(weights, counts) * jnp.sum(basis**2, 1)
    return Hat(basis, whitening, leverage, residuals, variance)


def standard_residuals(objective: Objective, theta: Array, sample: Sample) -> Array:
    noise, variances = jax.vmap(lambda row: with_mean(objective).noise(theta, row))(sample.rows)
    return noise / jnp.sqrt(variances)


def influence(objective: Objective, theta: Array, sample: Sample) -> Array:
    """The derivative of θ with respect to each row's weight, of shape (N, P)."""
    deviance = objective.about(theta).deviance
    (gradients,) = by_row(objective, lambda at, row: (deviance(at, row),), theta, sample.rows)
    return -(_inverse_curvature(objective, theta, sample) @ gradients).T


def from_priors(objective: Objective, theta: Array, sample: Sample) -> Array:
    """The covariance that θ has from the noise in the priors' centres."""
    pulls = 2 * prior_slopes(objective, theta) @ _inverse_curvature(objective, theta, sample).T
    return pulls.T @ pulls


def _inverse_curvature(objective: Objective, theta: Array, sample: Sample) -> Array:
    outer_only = objective.form.quadratic or objective.form.first_order
    curvature = expand_densely(objective, theta, sample, gauss_newton=outer_only).curvature
    if objective.form.gauss_newton_search and not outer_only:
        # On a bound this is no minimum, and the Hessian may not be positive definite.
        outer = expand_densely(objective, theta, sample, gauss_newton=True).curvature
        curvature = jnp.where(on_bound(objective, theta).any(), outer, curvature)
    return invert_free(curvature, estimated(objective, theta))[0]


def sandwich(objective: Objective, theta: Array, sample: Sample, counts: Array) -> Array:
    """The HC3 covariance of θ: the sum of the squared changes from leaving out each row."""
    fit, each = hat(objective, theta, sample, counts), _per_repeat(sample.weights, counts)
    alone = fit.leverage > MOST_LEVERAGE
    changes = influence(objective, theta, sample) / jnp.where(alone, 1, 1 - fit.leverage)[:, None]
    # A row with no usable residual is given the variance of the rest.
    unseen = jnp.where(alone, sample.weights * fit.variance, 0)
    pulls, size = fit.basis @ fit.whitening, len(fit.whitening)
    seen = ((sample.weights * each)[:, None] * changes).T @ changes
    if sample.centres is not None:
        seen += from_priors(objective, theta, sample)
    return seen.at[:size, :size].add((unseen[:, None] * pulls).T @ pulls)


def restored_residuals(fit: Hat, weights: Any, method: str) -> Any:
    """The residuals for a wild or residual bootstrap, at their full size; in NumPy or JAX."""
    xp = fit.residuals.__array_namespace__()
    typical = xp.sqrt(fit.variance)[..., None]
    alone = fit.leverage > MOST_LEVERAGE
    # Signs get the HC3 factor, as in the sandwich; a pool needs only the right variance.
    shrunk_by = xp.where(alone, 1, 1 - fit.leverage) ** (1 if method == "wild" else 0.5)
    restored = xp.where(alone, typical, fit.residuals / shrunk_by)
    if method == "wild":
        return restored
    total = xp.maximum(weights.sum(-1, keepdims=True), xp.finfo(weights.dtype).tiny)
    return restored - (weights * restored).sum(-1, keepdims=True) / total


def _per_repeat(weights: Array, counts: Array) -> Array:
    return weights / jnp.where(counts > 0, counts, 1)


def _likelihood_design(objective: Objective, theta: Array, sample: Sample) -> Array:
    """For each row, the d whose 2 d dᵀ matches its curvature along its own influence.

    That is exact wherever a row sees the parameters through one number, as in a regression.
    """

    def of_row(row: Any, pull: Array) -> Array:
        bent = jax.jvp(lambda at: jax.grad(objective.deviance)(at, row), (theta,), (pull,))[1]
        bend = bent @ pull
        return jnp.where(bend > 0, bent / jnp.sqrt(2 * jnp.where(bend > 0, bend, 1)), 0)

    return jax.vmap(of_row)(sample.rows, influence(objective, theta, sample))
