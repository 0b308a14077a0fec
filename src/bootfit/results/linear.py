"""What a line or plane has beyond any fit."""

from typing import Any

import numpy as np

from bootfit.batch import statistics
from bootfit.errors import InputError
from bootfit.inference import goodness
from bootfit.results.fit import Fit


class LinearFit(Fit):
    """A fitted line or plane. ``params["scatter"]`` is the maximum-likelihood scatter along y.

    Examples
    --------
    >>> fit = bootfit.fit_line(x, y, dx, dy, rho=rho, likelihood="york")
    >>> fit.mswd, fit.p_value
    """

    @property
    def likelihood(self) -> str:
        """The name of the one that was used, such as ``"conditional"``."""
        return self._solved.job.model.likelihood

    @property
    def scatter_perpendicular(self) -> Any:
        """The scatter at right angles to the line or plane, in the data's units; shape (…)."""
        slopes = self._solved.fits["params"][:, 1 : self._solved.form.n_mean]
        return self.params.get("scatter", 0) / self._solved.shaped(
            np.sqrt(1 + np.sum(slopes**2, 1))
        )

    @property
    def mswd(self) -> Any:
        """York's mean square weighted deviation: χ² for each degree of freedom.

        Whole counts are repeated rows; with fractional ones, each row counts once.
        """
        if self.likelihood != "york":
            raise InputError(
                'mswd belongs to likelihood="york"; the others fit the scatter instead'
            )
        solved, dataset = self._solved, self._solved.job.dataset
        rows = dataset.census.counts if dataset.repeats is None else dataset.repeats
        squares = goodness.chi2(solved)
        if solved.job.others is not None:
            return solved.shaped(squares / solved.fits["dof"])
        if solved.robust:
            squares = (
                solved.at_optima(statistics.sum_of_squares) * solved.fits.get("error_scale", 1) ** 2
            )
        return solved.shaped(
            np.where(solved.ok, squares, np.nan) / np.maximum(rows - solved.n_mean, 1)
        )
