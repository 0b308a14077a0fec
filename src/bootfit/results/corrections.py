"""From the errors that the curvature gives to the errors that a fit reports."""

from collections.abc import Mapping

import jax
import numpy as np
from scipy import special

from bootfit.core import leverage
from bootfit.core.status import Flag
from bootfit.engine.job import Job
from bootfit.results import goodness
from bootfit.results.solved import Solved

#: Errors under which the residuals are less probable than this are rejected.
REJECTED_BELOW = 0.01


def uncorrected(fits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The fits, with the records that say that their errors are the curvature's own."""
    count = len(fits["status"])
    return {
        **fits,
        "hessian_stderr": np.sqrt(np.diagonal(fits["cov"], axis1=1, axis2=2)),
        "inflation": np.ones(count),
        "scaled": np.zeros(count, bool),
        "by_sandwich": np.zeros(count, bool),
    }


def corrected(job: Job, raw: Mapping[str, np.ndarray]) -> Solved:
    """The solved job, with the arrays of ``raw`` corrected in place."""
    fits = uncorrected(raw)
    solved = Solved(job, fits)
    if solved.knows_noise:
        _test_the_errors(solved, fits)
    elif solved.fits_scatter and not _has_errors(job):
        fits["inflation"] = np.where(solved.ok, solved.shrinkage, 1)

    # A fitted scatter's own error is not short by N / (N − P), as the mean's is.
    n_mean, where = len(job.names) - solved.has_scatter, np.flatnonzero(fits["inflation"] != 1)
    for cov in (fits["cov"], fits["theta_cov"]):
        affected = np.arange(cov.shape[1]) < (n_mean if solved.fits_scatter else np.inf)
        factors = np.where(affected, np.sqrt(fits["inflation"][where, None]), 1)
        cov[where] *= factors[:, :, None] * factors[:, None]

    # Neither weights nor Student's t turn a misjudged error into a simple factor.
    untrusted = (job.dataset.design_effect > 1) | (fits["scaled"] & solved.robust)
    fits["by_sandwich"] = chosen = untrusted & solved.ok & ~solved.flagged(Flag.EXACT)
    if chosen.any():
        theta_cov = solved.at_optima(leverage.sandwich)
        fits["cov"][chosen] = in_parameters(solved, theta_cov)[chosen]
        fits["theta_cov"][chosen] = theta_cov[chosen]
        fits["sandwich_dof"] = solved.unit_dof(solved.jacobian)
    return solved


def in_parameters(solved: Solved, theta_cov: np.ndarray) -> np.ndarray:
    """A sandwich covariance of θ as one of the parameters."""
    cov = solved.jacobian @ theta_cov @ np.swapaxes(solved.jacobian, 1, 2)
    # No row can move a parameter off its bound, so there the Hessian's error stands.
    params, (low, high) = solved.fits["params"], solved.bounds
    member, index = np.nonzero((params <= low) | (params >= high))
    cov[member, index, index] = solved.fits["cov"][member, index, index]
    cov[solved.flagged(Flag.EXACT)] = 0
    return np.where(solved.ok[:, None, None], (cov + np.swapaxes(cov, 1, 2)) / 2, np.nan)


def _test_the_errors(solved: Solved, fits: dict[str, np.ndarray]) -> None:
    chi2, choice = goodness.chi2(solved), solved.job.scale_errors
    effect = solved.job.dataset.design_effect
    # One quantile for each distinct size is far quicker than a probability for each fit.
    distinct, back = np.unique(fits["dof"] / effect, return_inverse=True)
    rejected = chi2 / effect > special.chdtri(distinct, REJECTED_BELOW)[back]
    fits["flags"][rejected] |= np.uint8(Flag.OVERDISPERSED)
    fits["scaled"] = scaled = rejected if choice == "auto" else solved.ok & bool(choice)
    # A least-squares solver that was told to scale has done so already.
    if not (choice is True and solved.least_squares):
        fits["inflation"][scaled] = chi2[scaled] / fits["dof"][scaled]


def _has_errors(job: Job) -> bool:
    columns = job.dataset.columns
    errors = jax.tree.leaves((columns.xerr, columns.yerr, columns.cov))
    return any(np.any(abs(column.values) > 0) for column in errors)
