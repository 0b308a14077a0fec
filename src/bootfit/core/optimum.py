"""What comes before and after a search: preparing the data, and describing what was found."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bootfit.core import uncertainty
from bootfit.core.data import Data, Sample, as_rows, cast, make_finite
from bootfit.core.newton import rounding_floor
from bootfit.core.objective import Model, Objective
from bootfit.core.search import Minimum
from bootfit.core.status import Flag, Status, first_failure, flag_if
from bootfit.core.sums import expand

#: A minimum this close in deviance lies inside the best one's 95% region.
CLOSE_RIVAL = 4.0


class Optimum(NamedTuple):
    """All that a search finds. The numbers mean something only where ``status`` is ``OK``."""

    theta: Array
    theta_cov: Array
    params: Array
    cov: Array
    #: The covariance of each parameter with θ.
    cross_cov: Array
    deviance: Array
    #: The rise in deviance at one standard error.
    dispersion: Array
    #: The total weight less the mean's free parameters.
    dof: Array
    status: Array
    flags: Array
    rival_gap: Array
    may_have_rivals: Array
    #: What the restricted likelihood adds to the deviance, for a model with scatter.
    restriction: Array
    #: For such a model too, the largest leverage of any row.
    leverage: Array
    #: For an estimating equation, the share of the rows that bear on the scatter, by Kish's rule.
    evenness: Array


def prepare(model: Model, data: Data) -> tuple[Objective, Sample]:
    data, bad = make_finite(as_rows(model.with_grid(data)))
    for x in jax.tree.leaves(jax.lax.stop_gradient(data.x)):
        bad |= jnp.any(is_too_coarse(x.min(0), x.max(0)))
    objective, sample = model.standardise(data)
    return objective.failing_with(first_failure((bad, Status.BAD_INPUT))), sample


def is_too_coarse(low: Any, high: Any) -> Any:
    """Whether a narrow float's steps exceed 1% of the range between these, in NumPy or JAX."""
    xp = low.__array_namespace__()
    spacing, span = xp.spacing(xp.maximum(abs(low), abs(high))), high - low
    return (low.dtype.itemsize < 8) & (spacing > 0.01 * span) & ((span > 0) | (spacing > 0.01))


def single_precision_error(
    objective: Objective, narrow: Objective, sample: Sample, found: Optimum
) -> Array:
    """How far rounding to float32 moves this optimum, in standard errors.

    ``narrow`` is the objective in float32. Rounding the rows acts like noise on their gradients,
    and rounding θ leaves a gradient that no float32 step can remove.
    """

    def gradients(objective: Objective, theta: Array, rows: Any) -> Array:
        return jax.vmap(jax.jacfwd(objective.deviance), (None, 0))(theta, rows)

    theta, rounded = found.theta, cast(found.theta, jnp.float32)
    exact = gradients(objective, cast(rounded, theta.dtype), sample.rows)
    noise = gradients(narrow, rounded, cast(sample.rows, jnp.float32)) - exact
    drift = jnp.where(uncertainty.on_bound(objective, theta), 0, sample.weights @ exact)
    squares = jnp.outer(drift, drift) + (sample.weights[:, None] * noise).T @ noise
    error = jnp.sqrt(abs(jnp.sum(squares * found.theta_cov))) / (2 * found.dispersion)
    return jnp.where(found.flags & Flag.EXACT == 0, error, jnp.inf)


def describe(objective: Objective, sample: Sample, found: Minimum) -> Optimum:
    n = sample.weights.sum()
    theta, at = found.theta, found.at
    if objective.form.least_squares != objective.form.gauss_newton_search:
        at = expand(objective, theta, sample, gauss_newton=objective.form.least_squares)

    exact = objective.form.estimates_noise & (at.value <= rounding_floor(objective, theta, at))
    # A huge derivative raises that floor, and must not make a poor fit pass for an exact one.
    exact &= (at.value <= 1e16 * objective.rounding) | (objective.rounding == 0)
    dispersion = objective.dispersion(at.value, n)
    theta_cov, definite = uncertainty.coordinate_covariance(
        objective, theta, sample, at, dispersion
    )
    cov = uncertainty.parameter_covariance(objective, theta, at, theta_cov)
    bounded = uncertainty.on_bound(objective, theta)
    flags = (
        objective.flags(theta, theta_cov, sample)
        | flag_if(exact, Flag.EXACT)
        | flag_if(found.rival_gap < CLOSE_RIVAL, Flag.RIVAL_MINIMA)
        | flag_if(found.spike, Flag.THROUGH_ERROR_FREE_POINT)
        | flag_if(objective.form.has_scatter and bounded[objective.n_mean], Flag.SCATTER_AT_ZERO)
        | flag_if(bounded[: objective.n_mean or None].any(), Flag.AT_BOUND)
    )
    inexact = flags & Flag.EXACT == 0
    restriction = leverage = jnp.zeros_like(n)
    if objective.form.has_scatter:
        restriction, leverage = uncertainty.restriction(objective, theta, sample)
    return Optimum(
        theta=theta,
        theta_cov=jnp.where(inexact, theta_cov, 0),
        params=objective.params(theta),
        cov=jnp.where(inexact, cov, 0),
        cross_cov=jax.jacfwd(objective.params)(theta) @ theta_cov,
        deviance=objective.user_deviance(theta, sample, at.value),
        dispersion=dispersion,
        dof=objective.dof(n),
        status=first_failure(
            (found.status != Status.OK, found.status),
            (~definite, Status.SINGULAR),
            (jnp.logical_not(objective.is_identified(theta, sample)), Status.SLOPE_NOT_IDENTIFIED),
        ),
        flags=jnp.asarray(flags),
        rival_gap=found.rival_gap,
        may_have_rivals=jnp.asarray(objective.may_have_rivals(theta, sample)),
        restriction=restriction,
        leverage=leverage,
        evenness=uncertainty.evenness(objective, theta, sample),
    )
