"""Profiles in a joint fit: a shared parameter's refits every group."""

import threading
from collections.abc import Mapping

import numpy as np

from bootfit.batch.job import Job
from bootfit.batch.joint import JointProblem
from bootfit.core.status import Status
from bootfit.inference.profiles import Points, Profiler


class SharedProfiles:
    """Every group asks for the same points, so each is solved once, from the nearest before it."""

    def __init__(self, job: Job, fits: Mapping[str, np.ndarray]) -> None:
        self.problem, self._fits = JointProblem(job, fits["theta"]), fits
        self._lock = threading.Lock()
        self._used = fits["status"] == Status.OK
        self._shared = self.problem.shared(fits["params"])
        self.best = self.problem.solve(fits["theta"], self._shared)
        #: By parameter, the factor on the rise that makes up for a held reference.
        self._widening = dict.fromkeys(self.problem.places, 1.0)
        if job.model.form.has_reference:
            held = 2 * np.diag(np.linalg.pinv(self.best.curvature.sum(0)))
            for index, variance in zip(self.problem.places, held, strict=True):
                error = fits["hessian_stderr"][self._used.argmax(), index]
                if index < job.model.form.n_mean and error > 0:
                    self._widening[index] = variance / error**2
        self._known: dict[int, dict[float, tuple[float, float, bool]]] = {}
        self._starts = {
            index: {
                float(fits["params"][self._used.argmax(), index]): (
                    self.best.theta,
                    self.best.shared,
                )
            }
            for index in self.problem.places
        }

    def at(self, index: int, value: float) -> tuple[float, float, bool]:
        """The rise in deviance, the restricted likelihood's term, and whether it converged."""
        with self._lock:
            known, starts = self._known.setdefault(index, {}), self._starts[index]
            if value not in known:
                theta, values = starts[min(starts, key=lambda earlier: abs(earlier - value))]
                pinned = self.problem.pinned(self._shared._replace(values=values), index, value)
                found = self.problem.solve(theta, pinned)
                confirmed = bool(
                    np.isin(found.status[self._used], (Status.OK, Status.SINGULAR)).all()
                )
                finite = not np.any(found.status[self._used] == Status.NOT_FINITE)
                rise = found.deviance - self.best.deviance if finite else np.inf
                known[value] = rise * self._widening[index], found.restriction, confirmed
                if confirmed:
                    starts[value] = found.theta, found.shared
            return known[value]


class JointProfiler(Profiler):
    """A group's own parameters are profiled as in any fit, with the others as its prior."""

    def __init__(
        self,
        job: Job,
        fits: Mapping[str, np.ndarray],
        members: np.ndarray,
        width: int,
        shared: SharedProfiles,
    ) -> None:
        super().__init__(job, fits, members, width)
        self._shared, places = shared, list(shared.problem.places)
        # Equal first guesses keep the groups' searches in step.
        cov = np.array(self.optima.cov)
        cov[:, places, places] = self._fits["hessian_stderr"][:, places] ** 2
        self.optima = self.optima._replace(cov=cov)  # type: ignore[arg-type]
        if job.model.form.has_scatter and "scatter" in job.shared:
            self.optima = self.optima._replace(
                restriction=shared.best.restriction + 0 * cov[:, 0, 0]
            )
            self._most_corrected = np.nanmax(fits["n_parameters"], initial=0)

    def points(
        self,
        value: np.ndarray,
        member: np.ndarray,
        index: np.ndarray,
        warm: np.ndarray | None = None,
        restricted: np.ndarray | bool = False,
    ) -> Points:
        common = np.isin(index, self._shared.problem.places)
        restricted, own = np.broadcast_to(restricted, common.shape), ~common
        found = Points(
            np.empty(len(value)), self._fits["theta"][member], np.empty(len(value), bool)
        )
        apart = super().points(
            value[own],
            member[own],
            index[own],
            None if warm is None else warm[own],
            restricted[own],
        )
        for whole, part in zip(found, apart, strict=True):
            whole[own] = part
        for lane in np.flatnonzero(common):
            rise, term, found.confirmed[lane] = self._shared.at(
                int(index[lane]), float(value[lane])
            )
            found.rise[lane] = (
                rise / self._fits["dispersion"][member[lane]] + term * restricted[lane]
            )
        return found
