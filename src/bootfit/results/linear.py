"""What a line or plane has beyond any fit."""

from typing import Any

import numpy as np

from bootfit.engine import programs
from bootfit.errors import InputError
from bootfit.models.densities import outlier_weight
from bootfit.results import fit_intervals, goodness, predictions
from bootfit.results.fit import Fit


class LinearFit(Fit):
    """``params["scatter"]`` is the maximum-likelihood scatter along y."""

    @property
    def likelihood(self) -> str:
        return self._solved.job.model.likelihood

    @property
    def scatter_corrected(self) -> Any:
        """The scatter that maximises the restricted likelihood, with less small-sample bias."""
        if not self._solved.fits_scatter:
            return self.params["scatter"]
        return self._solved.shaped(fit_intervals.restricted_minimum(self._solved)[0].copy())

    @property
    def scatter_perpendicular(self) -> Any:
        """The scatter at right angles to the line or plane, in the data's units."""
        params = self._solved.fits["params"]
        return self._solved.shaped(params[:, -1] / np.sqrt(1 + np.sum(params[:, 1:-1] ** 2, 1)))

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
        if solved.robust:
            squares = (
                solved.at_optima(programs.sum_of_squares) * solved.fits.get("error_scale", 1) ** 2
            )
        return solved.shaped(
            np.where(solved.ok, squares, np.nan) / np.maximum(rows - solved.n_mean, 1)
        )

    @property
    def outlier_weights(self) -> np.ndarray:
        """Each point's weight in a robust fit, from 1 on the line down to 0 far from it.

        It is NaN for limits and points left out, and 1 for the rest if the fit is not robust.
        """
        job = self._solved.job
        squared = predictions.squared_residuals(self._solved)
        return np.asarray(outlier_weight(squared * job.model.robust))  # type: ignore[arg-type]
