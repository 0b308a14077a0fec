"""What comes before and after a search: preparing the data, and describing what was found."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bootfit.core import uncertainty
from bootfit.core.data import Data, Sample, as_rows, make_finite
from bootfit.core.newton import rounding_floor
from bootfit.core.problem import Model, Problem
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


def prepare(model: Model, data: Data) -> tuple[Problem, Sample]:
    data, bad = make_finite(as_rows(data))
    problem, sample = model.standardise(data)
    return problem.failing_with(first_failure((bad, Status.BAD_INPUT))), sample


def describe(problem: Problem, sample: Sample, found: Minimum) -> Optimum:
    n = sample.weights.sum()
    theta, at = found.theta, found.at
    if problem.gauss_newton_errors != problem.gauss_newton_search:
        at = expand(problem, theta, sample, gauss_newton=problem.gauss_newton_errors)

    exact = problem.estimates_noise & (at.value <= rounding_floor(problem, theta, at))
    dispersion = problem.dispersion(at.value, n)
    theta_cov, definite = uncertainty.coordinate_covariance(problem, theta, at, dispersion)
    cov = uncertainty.parameter_covariance(problem, theta, at, theta_cov)
    bounded = uncertainty.on_bound(problem, theta)
    flags = (
        problem.flags(theta, theta_cov, sample)
        | flag_if(exact, Flag.EXACT)
        | flag_if(found.rival_gap < CLOSE_RIVAL, Flag.RIVAL_MINIMA)
        | flag_if(found.spike, Flag.THROUGH_ERROR_FREE_POINT)
        | flag_if(problem.has_scatter and bounded[problem.n_mean], Flag.SCATTER_AT_ZERO)
        | flag_if(bounded[: problem.n_mean or None].any(), Flag.AT_BOUND)
    )
    inexact = flags & Flag.EXACT == 0
    zero = jnp.zeros_like(n)
    return Optimum(
        theta=theta,
        theta_cov=jnp.where(inexact, theta_cov, 0),
        params=problem.params(theta),
        cov=jnp.where(inexact, cov, 0),
        cross_cov=jax.jacfwd(problem.params)(theta) @ theta_cov,
        deviance=at.value + problem.offset(sample),
        dispersion=dispersion,
        dof=n - problem.free[: problem.n_mean or None].sum(),
        status=first_failure(
            (found.status != Status.OK, found.status), (~definite, Status.SINGULAR)
        ),
        flags=jnp.asarray(flags),
        rival_gap=found.rival_gap,
        may_have_rivals=jnp.asarray(problem.may_have_rivals(theta, sample)),
        restriction=uncertainty.restriction(problem, theta, sample)
        if problem.has_scatter
        else zero,
    )
