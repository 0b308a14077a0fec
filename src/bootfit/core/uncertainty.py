"""Covariances from the curvature at an optimum, and the restricted likelihood's term."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bootfit.core.data import Sample
from bootfit.core.linalg import invert_free, solve_free
from bootfit.core.objective import Expansion, Objective, with_mean
from bootfit.core.sums import by_row, fold_tiles


def on_bound(objective: Objective, theta: Array) -> Array:
    return objective.free & ((theta <= objective.lower) | (theta >= objective.upper))


def estimated(objective: Objective, theta: Array) -> Array:
    """The coordinates that take their errors from the curvature."""
    return objective.free & ~(on_bound(objective, theta) & objective.one_sided)


def coordinate_covariance(
    objective: Objective, theta: Array, sample: Sample, at: Expansion, dispersion: Array
) -> tuple[Array, Array]:
    """2 H⁻¹ in the solver's coordinates, and whether H can be inverted.

    For an estimating equation with the Jacobian J and the variance B, it is J⁻¹ B J⁻ᵀ.
    """
    free = estimated(objective, theta)
    inverse, definite = invert_free(at.curvature, free)
    if objective.form.has_reference:
        inverse = inverse @ equation_variance(objective, theta, sample, at.curvature) @ inverse.T
        definite &= jnp.all(jnp.diag(inverse) >= 0)
    return dispersion * (inverse + inverse.T), definite


def equation_variance(objective: Objective, theta: Array, sample: Sample, jacobian: Array) -> Array:
    """Half the variance of an estimating equation. For a likelihood it would be the Jacobian."""
    # The scatter's equation is a true score, so its row of J is its covariance with the rest.
    in_mean = np.arange(len(theta)) < objective.n_mean
    across = jnp.where(~in_mean[:, None] & in_mean, jacobian, 0)
    within = jnp.where(in_mean[:, None] == in_mean, jacobian + jacobian.T, 0) / 2
    within += objective.excess_curvature(theta, sample)
    whole = within + across + across.T
    return jnp.where(invert_free(whole, estimated(objective, theta))[1], whole, within)


def parameter_covariance(objective: Objective, theta: Array, at: Expansion, inner: Array) -> Array:
    """Carry the coordinates' covariance ``inner`` over to the named parameters."""
    jacobian = jax.jacfwd(objective.params)(theta)
    edge = on_bound(objective, theta) & objective.one_sided
    # Off the bound the gradient is 0, and dividing by it would poison derivatives.
    variance = objective.edge_variance(at._replace(gradient=jnp.where(edge, at.gradient, 1)))
    variance = jnp.where(edge, variance, 0)[: len(jacobian)]
    covariance = jacobian @ inner @ jacobian.T
    return (covariance + covariance.T) / 2 + jnp.diag(variance)


def design(objective: Objective, theta: Array, rows: Any) -> Array:
    """The derivatives of each residual in the mean's coordinates, over its spread: (N, K)."""
    n, residual = objective.n_mean, with_mean(objective.about(theta)).residual
    (slopes,) = by_row(
        objective, lambda mean, row: residual((*mean, *theta[n:]), row)[:1], theta[:n], rows
    )
    return (slopes / jnp.sqrt(jax.vmap(residual, (None, 0))(theta, rows)[1])).T


def evenness(objective: Objective, theta: Array, sample: Sample) -> Array:
    if not objective.form.has_reference:
        return jnp.ones((), theta.dtype)
    variances = jax.vmap(lambda row: with_mean(objective).noise(theta, row)[1])(sample.rows)
    return effective_share(sample.weights, variances)


def effective_share(weights: Array, variances: Array) -> Array:
    """Kish's effective number of rows, as a share of them all."""
    n, first, second = (weights @ (variances.min() / variances) ** k for k in range(3))
    return first**2 / (n * second)


def prior_slopes(objective: Objective, theta: Array) -> Array:
    """The derivatives of the priors' scores in θ; no rows if there are none."""
    if objective.prior_design is None:
        return jnp.zeros((0, len(theta)), theta.dtype)
    return objective.prior_design @ jax.jacfwd(objective.params)(theta)


def restriction(objective: Objective, theta: Array, sample: Sample) -> tuple[Array, Array]:
    """log det XᵀWX, where X holds the rows' designs, and the largest leverage of any row."""
    n, free = objective.n_mean, objective.free[: objective.n_mean]

    def weighted(tile: Sample) -> Array:
        return jnp.sqrt(tile.weights)[:, None] * design(objective, theta, tile.rows)

    def add(so_far: Array, tile: Sample) -> Array:
        columns = weighted(tile)
        return so_far + columns.T @ columns

    def largest(so_far: Array, tile: Sample) -> Array:
        columns = weighted(tile)
        return jnp.maximum(so_far, jnp.sum(columns @ inverse * columns, 1).max())

    priors = prior_slopes(objective, theta)[:, :n]
    information = fold_tiles(add, priors.T @ priors, sample, n)
    inverse, pivots = solve_free(information, jnp.eye(n, dtype=theta.dtype), free)
    log_det = jnp.where(free, jnp.log(pivots * jnp.diag(information)), 0).sum()
    return log_det, fold_tiles(largest, jnp.zeros((), theta.dtype), sample, n)
