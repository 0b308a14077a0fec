"""What a polynomial or surface has beyond any fit."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bootfit.batch.chunks import select
from bootfit.batch.devices import to_host
from bootfit.inference.peaks import Peak, find_peaks
from bootfit.results.fit import Fit


class LocalForm(NamedTuple):
    """The polynomial in (x − centre) / scale, which survives rounding at any offset."""

    #: One value for each axis, on the last axis.
    centre: np.ndarray
    scale: np.ndarray
    coefficients: dict[str, Any]


class PolynomialFit(Fit):
    """A fitted polynomial or surface.

    ``params`` are about the origin. Far from it, copy ``local`` instead.

    Examples
    --------
    >>> fit = bootfit.fit_surface(east, north, height, degree=2)
    >>> fit.local.coefficients, fit.noise
    """

    @cached_property
    def local(self) -> LocalForm:
        """The polynomial in (x − centre) / scale, which survives rounding at any offset.

        ``centre`` and ``scale`` have the shape (…, D), and each of ``coefficients`` (…).
        """
        solved = self._solved

        def work(members: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
            objective: Any = solved.job.standardise(members, width)[0]
            mean = select(to_host(objective.mean), slice(len(members)))
            theta = solved.fits["theta"][members, : solved.form.n_mean]
            local = np.einsum("mij,mj->mi", mean.to_local, theta)
            return mean.centre[:, :-1], mean.scale[:, :-1], local

        centre, scale, local = solved.job.map(work)
        named = dict(zip(self.names, map(solved.shaped, local.T), strict=False))
        return LocalForm(solved.shaped(centre), solved.shaped(scale), named)

    @property
    def noise(self) -> Any:
        """The standard deviation of the residuals on N − P degrees of freedom.

        With errors it is in units of them: the square root of the reduced χ². It is NaN
        where a scatter is fitted in its place.
        """
        return np.sqrt(
            (self.deviance if self._solved.form.estimates_noise else self.chi2) / self.dof
        )

    def peak(self, kind: str | None = None) -> Peak:
        """The stationary point, with its covariance and what kind of point it is.

        Of several, one inside the data is preferred: the highest maximum, else the lowest
        minimum, else a saddle. ``kind="minimum"`` or ``"saddle"`` puts that kind first.

        Returns
        -------
        Peak
            Its ``kind``; ``position`` and ``stderr`` by axis, of shape (…), with the height last;
            and their ``cov``, of shape (…, D + 1, D + 1).

        Examples
        --------
        >>> fit.peak().position["x"]
        """
        return find_peaks(self._solved, kind)
