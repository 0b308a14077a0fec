"""The fast path for the ends of a profile likelihood, where the curvature is too costly to repeat.

An end is where the deviance has risen by the threshold and its gradient is along the parameter
alone. Both are solved for together (Venzon and Moolgavkar 1988), with the curvature at the optimum.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bootfit.core.data import Sample
from bootfit.core.newton import REPLICATE_TOLERANCE
from bootfit.core.objective import Objective
from bootfit.core.sums import expand

MOST_PASSES = 20
#: Each step's squared length must be under this share of the last one's, or the end is left.
SHRINKAGE = 0.5


class End(NamedTuple):
    theta: Any
    theta_cov: Any
    #: The rise in deviance at one standard error.
    dispersion: Any
    #: The parameter's place, and its covariance with θ over its standard error.
    index: Any
    direction: Any
    #: The root of the threshold, with the sign of the side.
    reach: Any


def find_end(objective: Objective, sample: Sample, end: End) -> Array:
    """The parameter's value there; NaN unless an exact pass confirms it."""

    def go_on(state: tuple[Array, ...]) -> Array:
        passes, _, _, length, last = state
        return (
            (passes < MOST_PASSES)
            & (length > REPLICATE_TOLERANCE**2)
            & (length <= SHRINKAGE * last)
        )

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        passes, theta, least, last, _ = state
        at = expand(objective, theta, sample, gauss_newton=False, known_curvature=end.theta_cov)
        least, pull = jnp.where(passes == 0, at.value, least), at.gradient / (2 * end.dispersion)
        # To the minimum of the parabola through here, and from there up to the threshold.
        back = end.theta_cov @ pull
        fall = back @ pull
        rise = end.reach**2 - (at.value - least) / end.dispersion + fall
        out = jnp.sign(end.reach) * jnp.sqrt(rise)
        theta += out * end.direction - back
        inside = jnp.all((objective.lower <= theta) & (theta <= objective.upper))
        length = jnp.where(inside, fall - 2 * out * (pull @ end.direction) + rise, jnp.nan)
        return passes + 1, theta, least, length, last

    infinite = jnp.full((), jnp.inf, end.theta.dtype)
    begin: tuple[Array, ...] = jnp.int32(0), end.theta, infinite, infinite, infinite
    _, theta, _, length, _ = lax.while_loop(go_on, step, begin)
    return jnp.where(length <= REPLICATE_TOLERANCE**2, objective.params(theta)[end.index], jnp.nan)
