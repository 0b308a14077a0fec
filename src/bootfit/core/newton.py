"""One bound-aware Newton step, and the unit-free measure of how far the optimum is.

Everything here, the objective included, may carry a last axis of lanes.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bootfit.core.linalg import add_to_diagonal, diagonal, is_definite, solve_free
from bootfit.core.objective import Expansion, Form, Objective

#: The distances from the optimum, in standard errors, at which a solve has converged.
REPLICATE_TOLERANCE = 1e-3
FIT_TOLERANCE = 1e-6


class Direction(NamedTuple):
    step: Array
    #: gᵀH⁻¹g: twice the fall in deviance still to come.
    decrement: Array
    definite: Array


def held(theta: Array, gradient: Array, lower: Array, upper: Array) -> Array:
    """The coordinates that are pinned, or on a bound that the gradient pushes against."""
    return ((theta <= lower) & (gradient >= 0)) | ((theta >= upper) & (gradient <= 0))


def direction(
    objective: Objective, theta: Array, at: Expansion, damping: Array | None = None
) -> Direction:
    """The Newton step in the free coordinates, with ``damping`` added to the diagonal."""
    curvature = at.curvature if damping is None else add_to_diagonal(at.curvature, damping)
    free = ~held(theta, at.gradient, objective.lower, objective.upper)
    solution, pivots = solve_free(curvature, at.gradient[:, None], free)
    terms = at.gradient * solution[:, 0]
    return Direction(-solution[:, 0], decrement_of(terms, objective.form), is_definite(pivots))


def decrement_of(terms: Array, form: Form) -> Array:
    """gᵀH⁻¹g from its term for each coordinate."""
    if not form.has_reference:
        return jnp.sum(terms, 0)
    # The Jacobian is nearly block-triangular, so the blocks' terms could cancel far from the root.
    return abs(jnp.sum(terms[: form.n_mean], 0)) + abs(jnp.sum(terms[form.n_mean :], 0))


def advance(objective: Objective, theta: Array, step: Array, most: ArrayLike = jnp.inf) -> Array:
    """Follow ``step`` until it ends, meets a bound, or exceeds the reach or ``most``."""
    reach = jnp.minimum(objective.reach(theta), most)
    low, high = (
        jnp.maximum(objective.lower, theta - reach),
        jnp.minimum(objective.upper, theta + reach),
    )
    wall = jnp.where(step > 0, high, low)
    blocked = (wall != theta) & (step != 0)
    fraction = jnp.where(blocked, (wall - theta) / jnp.where(blocked, step, 1), jnp.inf)
    taken = jnp.minimum(fraction.min(0), 1)
    return jnp.where(fraction <= taken, wall, jnp.clip(theta + taken * step, low, high))


def rounding_floor(objective: Objective, theta: Array, at: Expansion) -> Array:
    """The decrement that rounding of the coordinates and the data alone can cause."""
    grain = 4 * jnp.finfo(theta.dtype).eps * jnp.maximum(abs(theta), objective.form.least_magnitude)
    from_coordinates = jnp.where(objective.free, abs(diagonal(at.curvature)) * grain**2, 0)
    return objective.rounding + jnp.sum(from_coordinates, 0)


def decrement_at(distance: ArrayLike, dispersion: Array) -> Array:
    """The decrement at ``distance`` standard errors from the optimum."""
    return 2 * jnp.square(distance) * dispersion
