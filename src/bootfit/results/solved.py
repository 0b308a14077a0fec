"""A solved job as flat arrays over its members, and the small-sample facts that follow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bootfit import models
from bootfit.core.status import Flag, Status
from bootfit.engine import programs
from bootfit.engine.designs import Scheme
from bootfit.engine.job import Job
from bootfit.engine.units import Units
from bootfit.errors import InputError
from bootfit.results.intervals import normal_quantile, student_quantile


@dataclass(frozen=True, eq=False)
class Solved:
    job: Job
    #: Each with the members on its first axis.
    fits: Mapping[str, np.ndarray]
    #: Results that are slow to compute, by what they depend on.
    remembered: dict[Any, Any] = field(default_factory=dict)

    def shaped(self, values: np.ndarray) -> Any:
        """From one axis of members to the batch's shape; a single fit gets a scalar."""
        return values.reshape(self.job.dataset.shape + values.shape[1:])[()]

    def named(self, values: np.ndarray) -> dict[str, Any]:
        """From shape (members, parameters) to a dict."""
        return {name: self.shaped(values[:, i]) for i, name in enumerate(self.job.names)}

    def index(self, name: str) -> int:
        if name not in self.job.names:
            raise InputError(f"{name!r} is not among the parameters: {', '.join(self.job.names)}")
        return self.job.names.index(name)

    @property
    def ok(self) -> np.ndarray:
        return self.fits["status"] == Status.OK

    @property
    def stderr(self) -> np.ndarray:
        return np.sqrt(np.diagonal(self.fits["cov"], axis1=1, axis2=2))

    def flagged(self, flag: Flag) -> np.ndarray:
        return self.fits["flags"] & np.uint8(flag) != 0

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter's range, of shape (members, parameters); a fixed one's is a point."""
        model = self.job.model
        low, high = (np.full(self.fits["params"].shape, side) for side in (-np.inf, np.inf))
        if self.has_scatter:
            low[:, -1] = 0
        for name, (least, most) in (getattr(model, "bounds", None) or {}).items():
            low[:, self.index(name)], high[:, self.index(name)] = least, most
        for index in map(self.index, self.fixed):
            low[:, index] = high[:, index] = self.fits["params"][:, index]
        return low, high

    @property
    def fixed(self) -> tuple[str, ...]:
        model = self.job.model
        york = getattr(model, "likelihood", "") == "york"
        given = {*(getattr(model, "fixed", None) or ()), *["scatter"] * york}
        return tuple(name for name in self.job.names if name in given)

    @property
    def has_scatter(self) -> bool:
        """Whether the last parameter is the intrinsic scatter."""
        return isinstance(self.job.model, models.Plane) or getattr(self.job.model, "scatter", False)

    @property
    def fits_scatter(self) -> bool:
        return self.has_scatter and "scatter" not in self.fixed

    @property
    def estimates_noise(self) -> bool:
        columns = self.job.dataset.columns
        no_errors = columns.xerr is None and columns.yerr is None
        return no_errors and columns.y is not None and not self.has_scatter

    @property
    def knows_noise(self) -> bool:
        """Whether the given errors, and any fixed scatter, are all the noise there is."""
        has_mean = self.job.dataset.columns.y is not None
        return has_mean and not (self.estimates_noise or self.fits_scatter)

    @property
    def robust(self) -> bool:
        return getattr(self.job.model, "robust", False)

    @property
    def least_squares(self) -> bool:
        """Whether the deviance is χ², or a sum of squared residuals."""
        if getattr(self.job.model, "likelihood", "") == "york":
            return not self.robust
        return self.job.dataset.columns.y is not None and not self.has_scatter

    @property
    def has_function(self) -> bool:
        """False for a user's model that was loaded without its code."""
        return not hasattr(self.job.model, "function") or self.job.functions.double is not None

    @property
    def n_mean(self) -> int:
        """How many free parameters the mean has."""
        return len(self.job.names) - len(self.fixed) - self.fits_scatter

    @property
    def shrinkage(self) -> np.ndarray:
        """N / (N − P): by this much a fitted variance falls short of the true one."""
        dof = np.where(self.fits["dof"] > 0, self.fits["dof"], np.nan)
        return (dof + self.n_mean) / dof

    def at_optima(self, function: Callable[..., Any]) -> Any:
        """One of ``programs``' functions of a fit, for every member."""
        if function not in self.remembered:
            self.remembered[function] = self.job.at_all(function, self.fits["theta"])
        return self.remembered[function]

    @property
    def jacobian(self) -> np.ndarray:
        """The derivatives of the parameters in θ."""
        return self.at_optima(programs.jacobian)

    def units(self, members: np.ndarray, width: int, scheme: Scheme = Scheme()) -> Units:  # noqa: B008
        return Units.of(self.job, scheme, self.fits["theta"], members, width)

    def unit_dof(self, contrasts: np.ndarray, scheme: Scheme = Scheme()) -> np.ndarray:  # noqa: B008
        """Degrees of freedom for the sandwich errors of each member's linear functions of θ."""
        dof = np.empty(contrasts.shape[:2])

        def work(members: np.ndarray, width: int) -> dict[str, np.ndarray]:
            units = self.units(members, width, scheme)
            return {"dof": units.dof(contrasts[members], self.fits["dof"][members])}

        self.job.for_each_chunk({"dof": dof}, work)
        return dof

    def standard_errors_at(self, level: float, sandwich_dof: np.ndarray | None = None) -> Any:
        """The half-width of an interval in standard errors, exact for ordinary least squares.

        It has shape (members, 1), or that of ``sandwich_dof``, which serves the sandwich errors.
        """
        fits, reach = self.fits, np.full(len(self.ok), normal_quantile(level))
        estimated = fits["scaled"] | self.fits_scatter | self.estimates_noise
        reach[estimated] = student_quantile(level, fits["dof"][estimated])
        if self.fits_scatter:
            reach *= np.sqrt(self.shrinkage / fits["inflation"])
        if sandwich_dof is None:
            return reach[:, None]
        by_sandwich = student_quantile(level, sandwich_dof)
        return np.where(fits["by_sandwich"][:, None], by_sandwich, reach[:, None])

    def reach_at(self, level: float) -> np.ndarray:
        """The half-width of each parameter's symmetric interval."""
        return self.standard_errors_at(level, self.fits.get("sandwich_dof")) * self.stderr

    def rise_at(self, level: float) -> np.ndarray:
        """The rise of each profile at its interval's ends, exact for ordinary least squares."""
        hessian = self.fits["hessian_stderr"]
        plain = self.standard_errors_at(level) + 0 * hessian
        squared = np.divide(self.reach_at(level), hessian, out=plain, where=hessian > 0) ** 2
        if not self.fits_scatter:
            return squared
        n = (self.fits["dof"] + self.n_mean)[:, None]
        return n * np.log1p(squared / n)
