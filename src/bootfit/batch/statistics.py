"""What can be worked out at one fit's optimum. ``Job.at`` compiles each and maps it over fits.

All take the objective, θ, the sample and how many rows each of its rows stands for.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from bootfit.core import leverage
from bootfit.core.data import Sample
from bootfit.core.objective import Objective
from bootfit.models.objective import RegressionObjective


def residuals(objective: RegressionObjective, theta: Array, sample: Sample, _: Array) -> Array:
    return jax.vmap(objective.user_residual, (None, 0))(theta, objective.plain(sample).rows)


def standard_residuals(objective: Objective, theta: Array, sample: Sample, _: Array) -> Array:
    """r/√V for each row; a limit has none."""
    found, limit = leverage.standard_residuals(objective, theta, sample), sample.rows.limit
    return found if limit is None else jnp.where(limit == 0, found, jnp.nan)


def squared_residuals(
    objective: RegressionObjective, theta: Array, sample: Sample, _: Array
) -> Array:
    """r²/V for each row; a limit has none."""
    squares, limit = (
        jax.vmap(objective.outcome, (None, 0))(theta, sample.rows).z ** 2,
        sample.rows.limit,
    )
    return squares if limit is None else jnp.where(limit == 0, squares, jnp.nan)


def sum_of_squares(
    objective: RegressionObjective, theta: Array, sample: Sample, counts: Array
) -> Array:
    return sample.weights @ squared_residuals(objective, theta, sample, counts)


def outlier_weights(
    objective: RegressionObjective, theta: Array, sample: Sample, counts: Array
) -> Array:
    """Each row's weight beside that of a row on the fit."""
    outcomes = jax.vmap(objective.outcome, (None, 0))(theta, sample.rows)
    weight = jax.vmap(objective.law.weight)
    on_fit = weight(outcomes.with_residual(0 * outcomes.residual))
    return weight(outcomes) / on_fit + 0 * squared_residuals(objective, theta, sample, counts)


def robust_scale(
    objective: RegressionObjective, theta: Array, sample: Sample, counts: Array
) -> Array:
    """The factor on the errors that the noise's own likelihood favours, allowing for the mean."""
    sizes = jnp.sqrt(squared_residuals(objective, theta, sample, counts))
    weights, sizes = jnp.where(jnp.isnan(sizes), 0, sample.weights), jnp.nan_to_num(sizes)
    dof = objective.dof(weights.sum())

    def improve(_: Array, variance: Array) -> Array:
        pulls = jax.vmap(objective.law.pull, (0, None))(sizes, variance)
        return variance * (weights * sizes) @ pulls / dof

    return jnp.sqrt(lax.fori_loop(0, 50, improve, weights @ sizes**2 / dof))


def goodness(
    objective: RegressionObjective, theta: Array, sample: Sample, counts: Array
) -> dict[str, Array]:
    """The rows' χ², the rest of −2 log p(y | x), and the priors' χ²."""
    squared, rest = jax.vmap(objective.misfit, (None, 0))(theta, sample.rows)
    if (marginal := objective.as_likelihood(theta, sample)) is not objective:
        rest = sum(jax.vmap(marginal.misfit, (None, 0))(theta, sample.rows)) - squared
    # A relative weight w makes the variance V / w.
    weights = sample.weights
    logs = jnp.log(jnp.where(weights > 0, weights, 1) / jnp.where(weights > 0, counts, 1))
    sums = {
        "chi2": weights @ squared,
        "rest": weights @ rest - counts @ logs * objective.law.additive,
    }
    return sums | {"priors": prior_chi2(objective, theta, sample, counts)}


def prior_chi2(objective: Objective, theta: Array, sample: Sample, _: Array) -> Array:
    if sample.centres is None:
        return jnp.zeros((), theta.dtype)
    return jnp.sum(objective.prior_scores(theta, sample.centres) ** 2)


def error_variance(objective: RegressionObjective, theta: Array, sample: Sample, _: Array) -> Array:
    """The typical variance that the errors add to the scatter's, in the user's units."""
    assert objective.scatter is not None
    variances = jax.vmap(objective.outcome, (None, 0))(theta, sample.rows).variance
    added = variances - objective.scatter.at(theta[objective.n_mean])
    weights = jnp.where(added > 1e-6 * variances.max(), sample.weights, 0)
    typical = jnp.exp(weights @ jnp.log(jnp.where(weights > 0, added, 1)) / weights.sum())
    return jnp.nan_to_num(typical) * objective.y_scale**2


def linearised(
    objective: Objective, theta: Array, sample: Sample, counts: Array
) -> tuple[leverage.Hat, Array]:
    """The hat matrix's factors, and the weights that they go with."""
    return leverage.hat(objective, theta, sample, counts), sample.weights


def influence(objective: Objective, theta: Array, sample: Sample, _: Array) -> Array:
    """What each row adds to θ."""
    return leverage.influence(objective, theta, sample) * sample.weights[:, None]


def from_priors(objective: Objective, theta: Array, sample: Sample, _: Array) -> Array:
    return leverage.from_priors(objective, theta, sample)


def jacobian(objective: Objective, theta: Array, *_: object) -> Array:
    """The derivatives of the parameters in θ."""
    return jax.jacfwd(objective.params)(theta)
