"""One block of replicates: the fast path first, the safeguarded search for what it leaves."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bootfit.batch import resampling
from bootfit.batch.devices import to_host
from bootfit.batch.job import Job
from bootfit.batch.programs import Searches
from bootfit.batch.resampling import Members, Outcome, Span
from bootfit.batch.searches import search_all
from bootfit.core.optimum import Optimum
from bootfit.core.status import Status

#: Distance from a searched replicate's optimum at which to stop, in standard errors.
GOAL = 1e-4
#: More searches than this in a run earn back the compilation of a wide program.
MANY_SEARCHES = 500


@dataclass(frozen=True)
class Stages:
    """Item k is replicate k // ``n_members`` of member k % ``n_members``."""

    job: Job
    #: The members, padded. All of that is on the devices, and their θ is on the host too.
    table: Members
    theta: np.ndarray
    n_members: int
    #: On each device: the replicates that are refined together, and those of one launch.
    lanes: int
    most: int
    indices: np.ndarray | None

    def solve(self, items: range, thorough: np.ndarray, run_size: int) -> Outcome:
        """In a run of ``run_size`` in all, from every start for the ``thorough`` members."""
        outcome = self.refine(items)
        doubtful = outcome.status == np.uint8(Status.UNFINISHED)
        if (searched := thorough | (self.job.solver is not None)).any():
            member = np.arange(items.start, items.stop) % self.n_members
            doubtful |= searched[member] & (outcome.status == Status.OK)
        if not len(left := np.flatnonzero(doubtful)):
            return outcome
        outcome, chosen = Outcome(*map(np.array, outcome)), items.start + left
        expected = run_size * len(left) // len(items)
        found = self.search(
            chosen, outcome.theta[left], thorough[chosen % self.n_members], expected
        )
        ok = (found.status == Status.OK)[:, None]
        outcome.theta[left], outcome.params[left] = (
            np.where(ok, values, np.nan) for values in (found.theta, found.params)
        )
        outcome.status[left] = found.status
        return outcome

    def refine(self, items: range) -> Outcome:
        """Every device takes an equal share."""
        job, devices = self.job, len(self.job.placement.devices)
        edges = items.start + len(items) * np.arange(devices + 1) // devices
        counts, picks = np.diff(edges).astype(np.int32), None
        if self.indices is not None:
            picks = self._picks((edges[:-1, None] + np.arange(self.most)) // self.n_members)
        span = Span(edges[:-1], counts, np.full(devices, self.n_members), picks)
        sizes = {"width": self.lanes, "most": self.most, "single": job.single}
        found = to_host(job.placement.launch(resampling.refine_span, self._shared, span, **sizes))
        if devices == 1:
            return Outcome(*(column[0, : len(items)] for column in found))
        shares = ([own[:n] for own, n in zip(column, counts, strict=True)] for column in found)
        return Outcome(*map(np.concatenate, shares))

    def search(
        self, items: np.ndarray, refined: np.ndarray, thorough: np.ndarray, expected: int
    ) -> Optimum:
        """From the θ that the fast path ``refined``, unless that is NaN."""
        job, (width, size) = self.job, self.table.sample.weights.shape
        number, member = np.divmod(items, self.n_members)
        warm = np.where(np.isnan(refined) | (job.solver is not None), self.theta[member], refined)

        def lanes_of(chosen: np.ndarray) -> Searches:
            picks = None if self.indices is None else self._picks(number[chosen])
            lanes = member[chosen], number[chosen], picks
            objective, sample = job.placement.launch(resampling.resample, self._shared, lanes)
            free, start = np.full((len(chosen), len(job.names)), np.nan), warm[chosen]
            return Searches(objective, sample, start, free, thorough[chosen], np.nan * start)

        # The width that the fits themselves used is compiled already.
        if width == 1:
            many = expected > MANY_SEARCHES and len(items) > 8
            width = job.width(size, expected) if many else job.narrow_width(size, len(items))
        return search_all(job, lanes_of, len(items), width, GOAL)

    @cached_property
    def _shared(self) -> tuple[object, Members]:
        return self.job.require_function(), self.table

    def _picks(self, numbers: np.ndarray) -> np.ndarray:
        assert self.indices is not None
        size, chosen = (
            self.table.sample.weights.shape[1],
            self.indices.take(numbers, 0, mode="clip"),
        )
        padding = [*[(0, 0)] * numbers.ndim, (0, size - chosen.shape[-1])]
        return np.pad(chosen, padding, constant_values=size)
