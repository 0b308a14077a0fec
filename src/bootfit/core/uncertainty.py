"""Covariances from the curvature at an optimum, and the restricted likelihood's term."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bootfit.core.data import Sample
from bootfit.core.linalg import invert_free, solve_free
from bootfit.core.problem import Expansion, Problem
from bootfit.core.sums import fold_tiles


def on_bound(problem: Problem, theta: Array) -> Array:
    return problem.free & ((theta <= problem.lower) | (theta >= problem.upper))


def estimated(problem: Problem, theta: Array) -> Array:
    """The coordinates that take their errors from the curvature."""
    return problem.free & ~(on_bound(problem, theta) & problem.one_sided)


def coordinate_covariance(
    problem: Problem, theta: Array, at: Expansion, dispersion: Array
) -> tuple[Array, Array]:
    """2 H⁻¹ in the solver's coordinates, and whether H can be inverted."""
    inverse, definite = invert_free(at.curvature, estimated(problem, theta))
    return dispersion * (inverse + inverse.T), definite


def parameter_covariance(problem: Problem, theta: Array, at: Expansion, inner: Array) -> Array:
    """Carry the coordinates' covariance ``inner`` over to the named parameters."""
    jacobian = jax.jacfwd(problem.params)(theta)
    edge = on_bound(problem, theta) & problem.one_sided
    # Off the bound the gradient is 0, and dividing by it would poison derivatives.
    variance = problem.edge_variance(at._replace(gradient=jnp.where(edge, at.gradient, 1)))
    variance = jnp.where(edge[: len(variance)], variance, 0)
    covariance = jacobian @ inner @ jacobian.T
    return (covariance + covariance.T) / 2 + jnp.diag(variance)


def design_row(problem: Problem, theta: Array, row: Any) -> Array:
    """The derivatives of a row's residual in the mean's coordinates, over its spread."""
    n = problem.n_mean
    slopes = jax.jacfwd(lambda mean: problem.residual((*mean, *theta[n:]), row)[0])(theta[:n])
    return slopes / jnp.sqrt(problem.residual(theta, row)[1])


def restriction(problem: Problem, theta: Array, sample: Sample) -> tuple[Array, Array]:
    """log det XᵀWX, where X holds the rows' designs, and the largest leverage of any row."""
    n, free = problem.n_mean, problem.free[: problem.n_mean]

    def design(tile: Sample) -> Array:
        columns = jax.vmap(lambda row: design_row(problem, theta, row))(tile.rows)
        return jnp.sqrt(tile.weights)[:, None] * columns

    def add(so_far: Array, tile: Sample) -> Array:
        columns = design(tile)
        return so_far + columns.T @ columns

    def largest(so_far: Array, tile: Sample) -> Array:
        columns = design(tile)
        return jnp.maximum(so_far, jnp.sum(columns @ inverse * columns, 1).max())

    information = fold_tiles(add, jnp.zeros((n, n), theta.dtype), sample, n)
    inverse, pivots = solve_free(information, jnp.eye(n, dtype=theta.dtype), free)
    log_det = jnp.where(free, jnp.log(pivots * jnp.diag(information)), 0).sum()
    return log_det, fold_tiles(largest, jnp.zeros((), theta.dtype), sample, n)
