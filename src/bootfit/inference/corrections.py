"""From the errors that the curvature gives to the errors that a fit reports."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np
import scipy

from bootfit.batch import statistics
from bootfit.batch.job import Job
from bootfit.batch.run import Run
from bootfit.batch.searches import solve_all
from bootfit.core import leverage
from bootfit.core.data import Data
from bootfit.core.status import Flag
from bootfit.inference import goodness
from bootfit.inference.solved import Solved

#: Errors under which the residuals are less probable than this are rejected.
REJECTED_BELOW = 0.01
#: With errors over 30 times too large, a fit is not precise enough to be scaled down.
LEAST_INFLATION = 1e-3
#: How often a fit and the scale of its errors are fitted in turn.
REFITS = 3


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
        if _need_refit(solved).any():
            solved, fits = _refitted_with_scaled_errors(solved, fits)
    elif solved.fits_scatter and not has_errors(job):
        fits["inflation"] = np.where(solved.ok, solved.shrinkage, 1)

    # A fitted scatter's own error is not short by N / (N − P), as the mean's is.
    n_mean, where = len(job.names) - solved.form.has_scatter, np.flatnonzero(fits["inflation"] != 1)
    for cov in (fits["cov"], fits["theta_cov"]):
        affected = np.arange(cov.shape[1]) < (n_mean if solved.fits_scatter else np.inf)
        factors = np.where(affected, np.sqrt(fits["inflation"][where, None]), 1)
        cov[where] *= factors[:, :, None] * factors[:, None]

    untrusted = job.dataset.design_effect > 1
    fits["by_sandwich"] = chosen = untrusted & solved.ok & ~solved.flagged(Flag.EXACT)
    if chosen.any():
        theta_cov = solved.at_optima(leverage.sandwich)
        fits["cov"][chosen] = in_parameters(solved, theta_cov)[chosen]
        fits["theta_cov"][chosen] = theta_cov[chosen]
        fits["sandwich_dof"] = solved.unit_dof(solved.jacobian)
    if not job.shared:
        return solved
    # Once the other groups are each group's prior, they would count in its χ² again.
    fits["chi2"] = goodness.chi2(solved)
    return Solved(replace(solved.job, others=(fits["others_design"], fits["others_centres"])), fits)


def in_parameters(solved: Solved, theta_cov: np.ndarray) -> np.ndarray:
    """A sandwich covariance of θ as one of the parameters."""
    cov = solved.jacobian @ theta_cov @ np.swapaxes(solved.jacobian, 1, 2)
    # No row can move a parameter off its bound, so there the Hessian's error stands.
    member, index = np.nonzero(np.diagonal(cov, axis1=1, axis2=2) == 0)
    cov[member, index, index] = solved.fits["cov"][member, index, index]
    cov[solved.flagged(Flag.EXACT)] = 0
    return np.where(solved.ok[:, None, None], (cov + np.swapaxes(cov, 1, 2)) / 2, np.nan)


def _test_the_errors(solved: Solved, fits: dict[str, np.ndarray]) -> None:
    chi2, choice = goodness.chi2(solved), solved.job.scale_errors
    effect = solved.job.dataset.design_effect
    # One quantile for each distinct size is far quicker than a probability for each fit.
    distinct, back = np.unique(fits["dof"] / effect, return_inverse=True)
    rejected = chi2 / effect > scipy.special.chdtri(distinct, REJECTED_BELOW)[back]
    fits["flags"][rejected] |= np.uint8(Flag.OVERDISPERSED)
    fits["scaled"] = scaled = rejected if choice == "auto" else solved.ok & bool(choice)
    fits["inflation"][scaled] = chi2[scaled] / fits["dof"][scaled]
    if np.any(fits["inflation"] < LEAST_INFLATION):
        exact = fits["inflation"] <= solved.job.dataset.for_each_member(_rounding)
        fits["flags"][exact] |= np.uint8(Flag.EXACT)
        fits["inflation"][exact] = 0


def _rounding(data: Data) -> np.ndarray:
    """The χ² for each row that rounding alone can account for."""
    errors = 1.0 if data.yerr is None else np.where(data.yerr > 0, data.yerr, np.inf)
    return np.max((1e-14 * data.y / errors) ** 2, 1, where=data.weights > 0, initial=0)


def _need_refit(solved: Solved) -> np.ndarray:
    """Where no factor applied afterwards can mend the errors.

    A robust estimate depends on their size, and so does the balance with a prior. The solver's
    tolerance is a share of them.
    """
    too_large = solved.fits["inflation"] < LEAST_INFLATION
    return (
        solved.fits["scaled"]
        & ((solved.robust or bool(solved.job.model.priors)) | too_large)
        & ~solved.flagged(Flag.EXACT)
    )


def _refitted_with_scaled_errors(
    first: Solved, fits: dict[str, np.ndarray]
) -> tuple[Solved, dict[str, np.ndarray]]:
    solved, scale, again = first, np.ones(len(first.ok)), _need_refit(first)
    for _ in range(REFITS):
        factor = np.sqrt(goodness.chi2(solved) / fits["dof"])
        if first.robust:
            factor = solved.at_optima(statistics.robust_scale)
            factor = np.nanmedian(factor) if first.job.shared else factor
        scale = scale * np.where(again & solved.ok & (factor > 0), factor, 1)
        job = replace(first.job, error_scale=scale)
        refits = uncorrected(solve_all(job, Run(replace(job.placement, across_hosts=False))))
        solved = Solved(job, refits)
    chi2, refits["chi2"] = goodness.chi2(solved), goodness.chi2(first)
    if first.robust or first.job.scale_errors is not True:
        refits["log_likelihood"] = goodness.log_likelihood(first)
    if not first.robust:
        refits["inflation"] = np.where(again, chi2 / fits["dof"], fits["inflation"])
        refits["chi2"] = np.where(
            fits["inflation"] < LEAST_INFLATION, chi2 * scale**2, refits["chi2"]
        )
    refits["flags"] |= fits["flags"] & np.uint8(Flag.OVERDISPERSED | Flag.EXACT) * solved.ok
    refits |= {name: fits[name] for name in ("moved_at", "moved_by") if name in fits}
    refits |= {"scaled": fits["scaled"], "error_scale": scale}
    return solved, refits


def has_errors(job: Job) -> bool:
    columns = job.dataset.columns
    errors = jax.tree.leaves((columns.xerr, columns.yerr, columns.cov))
    return any(np.any(abs(column.values) > 0) for column in errors)
