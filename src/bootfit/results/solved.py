"""A solved job as flat arrays over its members, and the small-sample facts that follow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bootfit import models
from bootfit.core.status import Flag, Status
from bootfit.engine import programs
from bootfit.engine.designs import Scheme
from bootfit.engine.job import Job, pad_lanes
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
    def n_mean(self) -> int:
        """How many free parameters the mean has."""
        return len(self.job.names) - len(self.fixed) - self.fits_scatter

    @property
    def shrinkage(self) -> np.ndarray:
        """N / (N − P): by this much a fitted variance falls short of the true one."""
        dof = np.where(self.fits["dof"] > 0, self.fits["dof"], np.nan)
        return (dof + self.n_mean) / dof

    def standard_errors_at(self, level: float) -> np.ndarray:
        """The half-width of an interval in standard errors, exact for ordinary least squares."""
        if not (self.fits_scatter or self.estimates_noise):
            return np.full(len(self.ok), normal_quantile(level))
        t = student_quantile(level, self.fits["dof"])
        return t * np.sqrt(self.shrinkage) if self.fits_scatter else t

    def rise_at(self, level: float) -> np.ndarray:
        """The rise of the profile at the ends of an interval, exact for ordinary least squares."""
        squared = self.standard_errors_at(level) ** 2
        if not self.fits_scatter:
            return squared
        n = self.fits["dof"] + self.n_mean
        return n * np.log1p(squared / n)

    def unit_influence(
        self, job: Job, scheme: Scheme, members: np.ndarray, width: int
    ) -> tuple[Any, ...]:
        """What each row or cluster adds to each parameter, centred within its stratum.

        Returns shape (members, padded size, parameters) and the weights of the rows.
        """
        problem, sample = job.standardise(members, width)
        theta = self.fits["theta"][pad_lanes(members, width)]
        pulls = job.launch(programs.influence, (problem, sample, theta))[: len(members)]
        weights = np.asarray(sample.weights)[: len(members)]
        pulls = pulls * weights[..., None]
        design = scheme.design(job.dataset, members)
        if design.unit_of_row is None:
            return pulls, weights, design.n_units
        lane = np.arange(len(members))[:, None]
        by_unit, by_stratum = np.zeros((2, *pulls.shape))
        np.add.at(by_unit, (lane, design.unit_of_row), pulls)
        np.add.at(by_stratum, (lane, design.stratum_start), by_unit)
        means = (
            by_stratum[lane, design.stratum_start] / np.maximum(design.stratum_size, 1)[..., None]
        )
        present = (design.stratum_size > 0).astype(float)
        return (by_unit - means) * present[..., None], present, design.n_units
