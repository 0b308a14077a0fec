"""What a polynomial or surface has beyond any fit."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bootfit.results.fit import Fit
from bootfit.results.peaks import Peak, find_peaks
from bootfit.runner.run import Results


class LocalForm(NamedTuple):
    """The polynomial in (x − centre) / scale, which survives rounding at any offset."""

    #: One value for each axis, on the last axis.
    centre: np.ndarray
    scale: np.ndarray
    coefficients: dict[str, Any]


class PolynomialFit(Fit):
    """``params`` are about the origin. Far from it, copy ``local`` instead."""

    @cached_property
    def local(self) -> LocalForm:
        solved = self._solved
        count, axes = len(solved.ok), len(solved.job.model.axes)

        def work(members: np.ndarray, width: int) -> Results:
            problem: Any = solved.job.standardise(members, width)[0]
            centre, scale, to_local = (
                np.asarray(part)[: len(members)]
                for part in (problem.centre, problem.scale, problem.to_local)
            )
            local = np.einsum("mij,mj->mi", to_local, solved.fits["theta"][members])
            return {"centre": centre, "scale": scale, "local": local}

        sizes = {"centre": axes, "scale": axes, "local": len(self.names)}
        results = {name: np.empty((count, size)) for name, size in sizes.items()}
        solved.job.for_each_chunk(results, work)
        centre, scale, local = results.values()
        return LocalForm(solved.shaped(centre), solved.shaped(scale), solved.named(local))

    @property
    def noise(self) -> Any:
        """The standard deviation of the residuals on N − P degrees of freedom.

        With errors it is in units of them: the square root of the reduced χ².
        """
        return np.sqrt((self.chi2 if self._solved.knows_noise else self.deviance) / self.dof)

    def peak(self, kind: str | None = None) -> Peak:
        """The stationary point, with its covariance and what kind of point it is.

        Of several, one inside the data is preferred: the highest maximum, else the lowest
        minimum, else a saddle. ``kind="minimum"`` or ``"saddle"`` puts that kind first.
        """
        return find_peaks(self._solved, kind)
