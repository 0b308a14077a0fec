"""Whether a curve's minimum is in doubt, so that a better one is worth looking for."""

from collections.abc import Iterable, Mapping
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
#: Parameters this correlated have usually run off together, or belong to components that merged.
CONFOUNDED = 0.9999
#: With this leverage, a pole or a narrow peak may have been spent on one row.
ONE_ROW = 0.99
#: Two components that blend take this many nonlinear parameters.
FEWEST_TO_BLEND = 4
#: A wrong blend leaves quick ripples, which fewer residuals than this take for noise.
FEWEST_FOR_A_RIPPLE = 64


class Doubts(NamedTuple):
    #: By χ² if the errors are known, and otherwise by the look of the residuals.
    rejected: np.ndarray
    #: Of the kind that false minima are, though the data raise no objection.
    frail: np.ndarray


class Misfit(NamedTuple):
    pattern: Array
    unexplained: Array
    leverage: Array


def examine(job: Job, fits: Mapping[str, np.ndarray], nonlinear: tuple[int, ...] = ()) -> Doubts:
    solved = Solved(job, fits)
    sound = solved.ok & ~solved.flagged(Flag.EXACT)
    if not solved.form.n_mean or not sound.any():
        return Doubts(sound & False, sound & False)
    may_blend, size = len(nonlinear) >= FEWEST_TO_BLEND, solved.form.n_mean
    # Two linear parameters that are confounded are otherwise only a baseline's.
    frail = _confounded(fits["cov"][:, :size, :size], range(size) if may_blend else nonlinear)
    if solved.knows_noise:  # of many fits, some are bound to be unlucky
        rejected = goodness.p_value(solved) < REJECTED_BELOW / len(sound)
    else:
        found, few = solved.at_optima(misfit), solved.n < FEWEST_FOR_A_PATTERN
        rejected = found.unexplained > MOSTLY_UNEXPLAINED / np.where(few, 2.5, 1)
        rejected |= found.pattern > PATTERN + np.log10(len(sound)) / 2
        frail |= (found.leverage > ONE_ROW) | (may_blend & (solved.n < FEWEST_FOR_A_RIPPLE))
    return Doubts(sound & rejected, sound & frail)


def _confounded(cov: np.ndarray, places: Iterable[int]) -> np.ndarray:
    """Whether a parameter at one of these places can hardly be told from another."""
    found = np.zeros(len(cov), bool)
    with np.errstate(invalid="ignore"):
        errors = np.sqrt(cov.diagonal(0, 1, 2))
        for place in places:
            close = abs(cov[:, place]) > CONFOUNDED * errors * errors[:, place, None]
            found |= close.sum(1) > 1  # it is always close to itself
    return found


def fits_well(job: Job, fits: Mapping[str, np.ndarray]) -> np.ndarray:
    """Whether the curve accounts for the data, though the errors may be too small."""
    solved = Solved(job, fits)
    accepted = solved.flagged(Flag.EXACT) | (goodness.p_value(solved) > REJECTED_BELOW)
    return solved.ok & (accepted | ~(solved.at_optima(misfit).pattern > PATTERN))


def misfit(objective: RegressionObjective, theta: Array, sample: Sample, _: Array) -> Misfit:
    rows, weights = objective.plain(sample)[:2]
    used, order = weights > 0, jnp.lexsort((rows.x[0], weights == 0))
    hat = leverage.hat(objective, theta, Sample(rows, weights), jnp.ones_like(weights))
    residuals = jnp.where(used, hat.residuals, 0)[order]
    gaps = jax.vmap(objective.user_residual, (None, 0))(theta, rows)
    unexplained = average(gaps**2, weights) / average(
        (rows.y - average(rows.y, weights)) ** 2, weights
    )
    pattern = serial_correlation(residuals) * jnp.sqrt(used.sum())
    return Misfit(pattern, unexplained[0], jnp.where(used, hat.leverage, 0).max())
