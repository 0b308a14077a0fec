"""How well a fit describes its data: χ², its probability, and the whole likelihood."""

import numpy as np
from scipy import special

from bootfit.engine import programs
from bootfit.errors import InputError
from bootfit.results.solved import Solved


def chi2(solved: Solved) -> np.ndarray:
    """NaN unless the given errors are all the noise."""
    if "chi2" in solved.fits:
        return solved.fits["chi2"]
    if solved.knows_noise and solved.least_squares:
        return solved.fits["deviance"]
    if solved.knows_noise and solved.has_function:
        return np.where(solved.ok, solved.at_optima(programs.goodness)["chi2"], np.nan)
    return np.full(len(solved.ok), np.nan)


def p_value(solved: Solved) -> np.ndarray:
    # Unequal weights make χ² vary as if it had fewer degrees of freedom.
    effect = solved.job.dataset.design_effect
    return special.chdtrc(solved.fits["dof"] / effect, chi2(solved) / effect)


def log_likelihood(solved: Solved) -> np.ndarray:
    """log p(y | x) at the estimate, in the units of y, with every constant."""
    fits = solved.fits
    if "log_likelihood" in fits:
        return fits["log_likelihood"]
    if solved.job.dataset.columns.y is None:
        return -fits["deviance"] / 2
    sums = solved.at_optima(programs.goodness)
    return np.where(solved.ok, from_sums(solved, sums["chi2"], sums["rest"]), np.nan)


def from_sums(solved: Solved, squares: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """The log-likelihood from χ² and the rest of −2 log L."""
    if _fits_noise_level(solved):
        n = solved.fits["dof"] + solved.n_mean
        with np.errstate(divide="ignore", invalid="ignore"):
            squares = n * np.log(squares / n) + n
    return -(squares + rest) / 2


def criterion(solved: Solved, penalty: np.ndarray | float) -> np.ndarray:
    """−2 log L, plus ``penalty`` for each free parameter."""
    if getattr(solved.job.model, "likelihood", "") == "orthogonal":
        raise InputError(
            "an orthogonal fit has no aic or bic: its likelihood is of distances that change with "
            "the units of x, not of y given x; compare fits made with the default likelihood"
        )
    count = len(solved.job.names) - len(solved.fixed) + _fits_noise_level(solved)
    return count * penalty - 2 * log_likelihood(solved)


def _fits_noise_level(solved: Solved) -> bool:
    """Whether a common factor on the errors is a parameter of the likelihood, solved exactly."""
    columns = solved.job.dataset.columns
    normal = not solved.robust and columns.upper is None and columns.lower is None
    return solved.estimates_noise or (solved.job.scale_errors is True and normal)
