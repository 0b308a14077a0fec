"""Whether the data reject a curve's minimum, so that a better one is worth looking for."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bootfit.batch.job import Job
from bootfit.core import leverage
from bootfit.core.data import Sample
from bootfit.core.status import Flag
from bootfit.inference import goodness
from bootfit.inference.corrections import REJECTED_BELOW
from bootfit.inference.solved import Solved
from bootfit.models.objective import RegressionObjective
from bootfit.models.rows import average, serial_correlation

#: Residuals follow a pattern if their correlation along x is this many of its standard errors.
PATTERN = 3.0
#: A curve that leaves this share of y's variance has missed whatever there is to find.
MOSTLY_UNEXPLAINED = 0.5
#: Fewer residuals than this can show no pattern, however wrong the curve is.
FEWEST_FOR_A_PATTERN = 16


class Misfit(NamedTuple):
    pattern: Array
    unexplained: Array


def rejected(job: Job, fits: Mapping[str, np.ndarray]) -> np.ndarray:
    """By χ² if the errors are known, and otherwise by the look of the residuals."""
    solved = Solved(job, fits)
    sound = solved.ok & ~solved.flagged(Flag.EXACT)
    if not solved.form.n_mean or not sound.any():
        return sound & False
    if solved.knows_noise:  # of many fits, some are bound to be unlucky
        return sound & (goodness.p_value(solved) < REJECTED_BELOW / len(sound))
    found, few = solved.at_optima(misfit), solved.n < FEWEST_FOR_A_PATTERN
    unexplained = found.unexplained > MOSTLY_UNEXPLAINED / np.where(few, 2.5, 1)
    return sound & (unexplained | (found.pattern > PATTERN + np.log10(len(sound)) / 2))


def fits_well(job: Job, fits: Mapping[str, np.ndarray]) -> np.ndarray:
    """Whether the curve accounts for the data, though the errors may be too small."""
    solved = Solved(job, fits)
    accepted = solved.flagged(Flag.EXACT) | (goodness.p_value(solved) > REJECTED_BELOW)
    return solved.ok & (accepted | ~(solved.at_optima(misfit).pattern > PATTERN))


def misfit(objective: RegressionObjective, theta: Array, sample: Sample, _: Array) -> Misfit:
    rows, weights = objective.plain(sample)[:2]
    used, order = weights > 0, jnp.lexsort((rows.x[0], weights == 0))
    residuals = leverage.standard_residuals(objective, theta, Sample(rows, weights))
    residuals = jnp.where(used, residuals, 0)[order]
    gaps = jax.vmap(objective.user_residual, (None, 0))(theta, rows)
    unexplained = average(gaps**2, weights) / average(
        (rows.y - average(rows.y, weights)) ** 2, weights
    )
    return Misfit(serial_correlation(residuals) * jnp.sqrt(used.sum()), unexplained[0])
