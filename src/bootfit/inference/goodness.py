"""How well a fit describes its data: χ², its probability, and the whole likelihood."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy

from bootfit.batch import statistics
from bootfit.errors import InputError
from bootfit.inference.solved import Solved
from bootfit.models.noise import Gaussian


def chi2(solved: Solved) -> np.ndarray:
    """NaN unless the given errors are all the noise."""
    if "chi2" in solved.fits:
        return solved.fits["chi2"]
    if solved.knows_noise and solved.form.least_squares:
        return solved.fits["deviance"]
    if solved.knows_noise and solved.job.has_code:
        sums = _sums(solved, statistics.goodness)
        return sums["chi2"] + sums["priors"]
    return np.full(len(solved.ok), np.nan)


def p_value(solved: Solved) -> np.ndarray:
    # Unequal weights make χ² vary as if it had fewer degrees of freedom.
    effect = solved.job.dataset.design_effect
    return scipy.special.chdtrc(solved.fits["dof"] / effect, chi2(solved) / effect)


def log_likelihood(solved: Solved) -> np.ndarray:
    """log p(y | x) at the estimate, in the units of y, with every constant."""
    fits = solved.fits
    if "log_likelihood" in fits:
        return fits["log_likelihood"]
    if not solved.form.n_mean:
        priors = _sums(solved, statistics.prior_chi2) if solved.job.model.priors else 0
        return (priors - fits["deviance"]) / 2
    sums = _sums(solved, statistics.goodness)
    return from_sums(solved, sums["chi2"], sums["rest"])


def _sums(solved: Solved, statistic: Callable[..., Any]) -> Any:
    """A statistic of each fit or, in a joint fit, its total; NaN for one that failed."""

    def of_fit(values: np.ndarray) -> np.ndarray:
        return np.where(solved.ok, values[solved.ok].sum() if solved.job.shared else values, np.nan)

    return jax.tree.map(of_fit, solved.at_optima(statistic))


def from_sums(solved: Solved, squares: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """The log-likelihood from χ² and the rest of −2 log L."""
    if _fits_noise_level(solved):
        n = solved.n
        with np.errstate(divide="ignore", invalid="ignore"):
            squares = n * np.log(squares / n) + n
    return -(squares + rest) / 2


def criterion(solved: Solved, penalty: np.ndarray | float) -> np.ndarray:
    """−2 log L, plus ``penalty`` for each free parameter."""
    if solved.job.model.likelihood == "orthogonal":
        raise InputError(
            "an orthogonal fit has no aic or bic: its likelihood is of distances that change with "
            "the units of x, not of y given x; compare fits made with the default likelihood"
        )
    count = solved.fits.get("n_parameters", len(solved.job.names) - len(solved.fixed))
    return (count + _fits_noise_level(solved)) * penalty - 2 * log_likelihood(solved)


def _fits_noise_level(solved: Solved) -> bool:
    """Whether a common factor on the errors is a parameter of the likelihood, solved exactly."""
    columns = solved.job.dataset.columns
    normal = (
        solved.job.model.noise == Gaussian() and columns.upper is None and columns.lower is None
    )
    return solved.form.estimates_noise or (solved.job.scale_errors is True and normal)
