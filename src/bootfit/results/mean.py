"""What a fit's mean gives: predictions, bands, inverses and residuals."""

from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from bootfit.batch import statistics
from bootfit.inference import bands, inversion, predictions
from bootfit.inference.intervals import Interval
from bootfit.inference.solved import Solved
from bootfit.inputs.dates import epoch_of
from bootfit.results.derived import Derived


class FittedMean:
    """The part of ``Fit`` that evaluates its mean."""

    _solved: Solved

    @property
    def labels(self) -> dict[str, str]:
        """For each variable and then y, by argument: its column name and unit, for an axis."""
        columns = self._solved.job.dataset.columns
        shown = [*predictions.variables(self._solved, columns.x), *jax.tree.leaves(columns.y)]
        return {c.argument: (c.name or c.argument) + f" [{c.unit}]" * bool(c.unit) for c in shown}

    def predict(self, *x: Any) -> np.ndarray:
        """The fitted mean at ``x``.

        Parameters
        ----------
        x
            An array for each variable, or a dict or table of them. In a batch the points lie on the
            last axis, and other axes broadcast against the batch.

        Returns
        -------
        ndarray
            Of shape (…) followed by that of the points.

        Examples
        --------
        >>> fit.predict(np.linspace(0, 10, 50))
        """
        return self._solved.shaped(self._predict(x)[0])

    def predict_stderr(self, *x: Any) -> np.ndarray:
        """The standard error of ``predict``, in its shape, from the full covariance.

        Examples
        --------
        >>> fit.predict(5.0), fit.predict_stderr(5.0)
        """
        return self._solved.shaped(np.sqrt(self._predict(x)[1]))

    def band(
        self,
        *x: Any,
        level: float = 0.95,
        kind: str = "confidence",
        yerr: ArrayLike = 0.0,
        method: str | None = None,
        clusters: Any = None,
    ) -> Interval:
        """A band around ``predict``, which holds point by point.

        Parameters
        ----------
        x
            As for ``predict``.
        kind
            A ``"confidence"`` band holds the true mean. A ``"prediction"`` band holds a new point,
            with the fitted scatter or noise.
        yerr
            That point's measurement error.
        level, method, clusters
            As for ``interval``.

        Returns
        -------
        Interval
            ``(low, high)``, each in the shape of ``predict``.

        Examples
        --------
        >>> low, high = fit.band(xs, kind="prediction", yerr=0.5)
        """
        points, level = self._points_and_level(x, level)
        return bands.from_fit(self._solved, points, level, kind, yerr, method, clusters)

    def invert(self, y: Any, yerr: Any = None, level: float = 0.95, *, repeats: int = 1) -> Derived:
        """The x at which the mean is ``y``: a new reading, taken through a calibration curve.

        The interval holds every x whose prediction band holds the reading, which for a line is
        Fieller's. An end is infinite where the curve is too flat to bound it.

        Parameters
        ----------
        y
            Readings, of any shape. In a batch they lie on the last axis, and any other axes
            broadcast against the batch, as x does in ``predict``.
        yerr
            A reading's 1σ error, or ``bootfit.relative``. By default it is the rows' own, if
            that is constant or relative; or, if they had none, the noise that the fit found.
            A scatter that was fitted beside the errors is always added.
        level
            Of the interval.
        repeats
            How many readings each y is the mean of.

        Returns
        -------
        Derived
            ``value``, ``stderr`` and ``interval``, of shape ``(…, *readings)``. The value is NaN if
            the curve does not reach the reading, or meets it at several x within the data;
            ``interval.note`` says which. An x of dates is in days, and ``dates`` converts it.

        Examples
        --------
        >>> sample = bootfit.fit_line(concentration, absorbance).invert(0.42)
        >>> sample.value, sample.stderr, sample.interval
        """
        found = inversion.invert(self._solved, y, yerr, level, repeats)
        (x,) = jax.tree.leaves(self._solved.job.dataset.columns.x)
        return Derived.of(found, next(iter(self.labels.values())), level, epoch_of(x.unit))

    def _points_and_level(self, x: tuple[Any, ...], level: float) -> tuple[list[np.ndarray], float]:
        if x and len(x) == len(self.labels) and np.ndim(x[-1]) == 0:
            # One more argument than there are variables is the level.
            x, level = x[:-1], x[-1]
        return predictions.read_points(self._solved, x), level

    @cached_property
    def residuals(self) -> np.ndarray:
        """Observed minus fitted, in the shape of the input; NaN where a point was left out."""
        return predictions.for_each_row(self._solved, statistics.residuals)

    @property
    def outlier_weights(self) -> np.ndarray:
        """Each point's weight in a robust fit, from 1 on the fit down to 0 far from it.

        It is NaN for limits and points left out, and 1 for the rest if the fit is not robust.
        """
        return predictions.for_each_row(self._solved, statistics.outlier_weights)

    def _predict(self, x: tuple[Any, ...]) -> np.ndarray:
        return predictions.predict(self._solved, predictions.read_points(self._solved, x))
