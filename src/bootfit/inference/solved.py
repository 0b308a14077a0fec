"""A solved job as flat arrays over its members, and the small-sample facts that follow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from bootfit.batch import statistics
from bootfit.batch.designs import Scheme
from bootfit.batch.job import Job
from bootfit.batch.units import Units
from bootfit.core.objective import Form
from bootfit.core.status import Flag, Status
from bootfit.errors import InputError
from bootfit.inference.intervals import Interval, normal_quantile, student_quantile


class ByName(dict[str, Any]):
    """Values by parameter. An entry of an array answers to its label too, as in ``"c[2]"``."""

    by_label: Mapping[str, Any]

    def __missing__(self, label: str) -> Any:
        return self.by_label[label]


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

    def by_label(self, values: np.ndarray) -> dict[str, Any]:
        """From shape (members, entries, …) to a dict with an item for each entry."""
        return {label: self.shaped(values[:, i]) for i, label in enumerate(self.job.names)}

    def named(self, values: np.ndarray) -> dict[str, Any]:
        """From shape (members, entries, …) to a dict, with the shapes of the parameters."""
        parameters, lead = self.job.model.parameters, len(values)

        def array(name: str, shape: tuple[int, ...]) -> np.ndarray:
            return self.shaped(
                values[:, parameters.places[name]].reshape(lead, *shape, *values.shape[2:])
            )

        return self._gathered(self.by_label(values), array)

    def gathered(self, intervals: dict[str, Interval]) -> dict[str, Interval]:
        """From an interval for each entry to one for each parameter."""
        parameters, batch = self.job.model.parameters, self.job.dataset.shape

        def array(name: str, shape: tuple[int, ...]) -> Interval:
            parts = [intervals[label] for label in parameters.labels_of([name])]
            low, high = (
                np.stack(end, -1).reshape(batch + shape) for end in zip(*parts, strict=True)
            )
            note = " ".join(dict.fromkeys(part.note for part in parts if part.note))
            return Interval(low, high, parts[0].method, note)

        return self._gathered(intervals, array)

    def _gathered(self, by_label: dict[str, Any], array: Callable[..., Any]) -> dict[str, Any]:
        parameters = self.job.model.parameters
        if not any(parameters.shapes):
            return by_label
        shapes = zip(parameters.names, parameters.shapes, strict=True)
        found = ByName(
            {name: array(name, shape) if shape else by_label[name] for name, shape in shapes}
        )
        found.by_label = by_label
        return found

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
        bounds = self.job.bounds
        for index in map(self.index, self.fixed):
            bounds[..., index] = self.fits["params"][:, index]
        return bounds[0], bounds[1]

    @cached_property
    def form(self) -> Form:
        return self.job.model.form

    @cached_property
    def fixed(self) -> tuple[str, ...]:
        return self.job.model.parameters.labels_of(self.job.model.held)

    @property
    def fits_scatter(self) -> bool:
        return self.form.has_scatter and "scatter" not in self.fixed

    @property
    def knows_noise(self) -> bool:
        """Whether the given errors, and any fixed scatter, are all the noise there is."""
        return self.form.n_mean > 0 and not (self.form.estimates_noise or self.fits_scatter)

    @property
    def robust(self) -> bool:
        return self.job.model.noise is not None and self.job.model.noise.robust

    @property
    def n_mean(self) -> int:
        """How many free parameters the mean has."""
        return len(self.job.names) - len(self.fixed) - self.fits_scatter

    @property
    def n(self) -> np.ndarray:
        """How many measurements each answer rests on: in a joint fit, those of every group."""
        return self.fits["n"] if "n" in self.fits else self.fits["dof"] + self.n_mean

    @property
    def shrinkage(self) -> np.ndarray:
        """N / (N − P): by this much a fitted variance falls short of the true one."""
        return self.n / np.where(self.fits["dof"] > 0, self.fits["dof"], np.nan)

    @property
    def noise_dof(self) -> np.ndarray:
        """Those of an estimated noise. Beside uneven errors, few rows bear on a scatter."""
        dof = self.fits["dof"]
        if not (self.fits_scatter and "evenness" in self.fits):
            return dof
        # Whole numbers keep a batch's quantiles few.
        return np.minimum(dof, np.ceil(dof * np.maximum(self.fits["evenness"], 0.5)))

    def at_optima(self, function: Callable[..., Any]) -> Any:
        """One of ``statistics``' functions of a fit, for every member."""
        if function not in self.remembered:
            self.remembered[function] = self.job.map(
                partial(self.job.at, function, self.fits["theta"])
            )
        return self.remembered[function]

    @property
    def jacobian(self) -> np.ndarray:
        """The derivatives of the parameters in θ."""
        return self.at_optima(statistics.jacobian)

    def units(self, members: np.ndarray, width: int, scheme: Scheme = Scheme()) -> Units:  # noqa: B008
        return Units.of(self.job, scheme, self.fits["theta"], members, width)

    def unit_dof(self, contrasts: np.ndarray, scheme: Scheme = Scheme()) -> np.ndarray:  # noqa: B008
        """Degrees of freedom for the sandwich errors of each member's linear functions of θ."""

        def work(members: np.ndarray, width: int) -> np.ndarray:
            return self.units(members, width, scheme).dof(
                contrasts[members], self.fits["dof"][members]
            )

        return self.job.map(work)

    def standard_errors_at(self, level: float, sandwich_dof: np.ndarray | None = None) -> Any:
        """The half-width of an interval in standard errors, exact for ordinary least squares.

        It has shape (members, 1), or that of ``sandwich_dof``, which serves the sandwich errors.
        """
        fits, reach = self.fits, np.full(len(self.ok), normal_quantile(level))
        estimated = fits["scaled"] | self.fits_scatter | self.form.estimates_noise
        dof = self.noise_dof
        reach[estimated] = student_quantile(level, dof[estimated])
        if self.fits_scatter:
            reach *= np.sqrt(
                (1 + (self.n - fits["dof"]) / np.where(dof > 0, dof, np.nan)) / fits["inflation"]
            )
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
        n = (self.n - self.fits["dof"] + self.noise_dof)[:, None]
        return n * np.log1p(squared / n)
