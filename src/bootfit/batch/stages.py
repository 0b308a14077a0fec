"""One block of replicates: the fast path first, the safeguarded search for what it leaves."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bootfit.batch import programs
from bootfit.batch.devices import to_host
from bootfit.batch.job import Job, concatenate, pad_lanes, select
from bootfit.batch.programs import Members, Replicates, Searches
from bootfit.batch.searches import LEAVE, search_all
from bootfit.core.optimum import Optimum
from bootfit.core.refine import Refined
from bootfit.core.resample import Change
from bootfit.core.status import Status
from bootfit.inputs.dataset import split

#: Distance from a searched replicate's optimum at which to stop, in standard errors.
GOAL = 1e-4
#: More searches than this in a run earn back the compilation of a wide program.
MANY_SEARCHES = 1500


class Outcome(NamedTuple):
    theta: np.ndarray
    params: np.ndarray
    status: np.ndarray
    rival_gap: np.ndarray


@dataclass(frozen=True)
class Stages:
    job: Job
    #: The members on the host, and the same on the devices.
    table: Members
    resident: Members
    #: The status of each member's own fit.
    status: np.ndarray
    #: Replicates in a chunk of the fast path.
    lanes: int
    indices: np.ndarray | None

    def solve(
        self, member: np.ndarray, number: np.ndarray, thorough: np.ndarray, run_size: float
    ) -> Outcome:
        """Solve replicates, from every start if ``thorough``, in a run of ``run_size`` in all."""
        count, fitted = len(member), self.status[member]
        status = np.where(fitted == Status.OK, Status.UNFINISHED, fitted).astype(np.int32)
        theta, params = self.table.theta[member], np.empty((count, len(self.job.names)))
        state = Refined(theta, np.zeros(count, np.int32), np.full(count, np.inf), status)
        replicates = Replicates(member.astype(np.int32), number.astype(np.uint32), None, state)
        searched = thorough | (self.job.solver is not None)

        if count > self.lanes:
            quick = np.flatnonzero((status == Status.UNFINISHED) & ~searched)
            for _ in self._refine(replicates, params, quick, LEAVE):
                pass
        rest, stragglers, resamples = np.flatnonzero(status == Status.UNFINISHED), [], []
        for part, changes in self._refine(replicates, params, rest, 0):
            unconfirmed = status[part] == Status.UNFINISHED
            left = np.flatnonzero(unconfirmed | (searched[part] & (status[part] == Status.OK)))
            if len(left):
                stragglers.append(part[left])
                resamples.append(select(to_host(changes), left))

        rival_gap = np.full(count, np.inf)
        if stragglers:
            left = np.concatenate(stragglers)
            trusted = (status[left] == Status.OK) & (self.job.solver is None)
            warm = np.where(trusted[:, None], theta[left], self.table.theta[member[left]])
            expected = int(run_size * len(left) / count)
            found = self._search(
                member[left], concatenate(resamples), warm, thorough[left], expected
            )
            theta[left], params[left] = found.theta, found.params
            status[left], rival_gap[left] = found.status, found.rival_gap
        return Outcome(theta, params, status, rival_gap)

    def _refine(
        self, replicates: Replicates, params: np.ndarray, items: np.ndarray, leave: float
    ) -> Iterator[tuple[np.ndarray, Change]]:
        """Update these items' state and ``params`` in place; yield each chunk's resamples."""
        job, size = self.job, self.table.sample.weights.shape[1]
        shared = (job.require_function(), self.resident, np.float64(leave))
        for part in split(items, self.lanes):
            chunk = select(replicates, pad_lanes(part, self.lanes))
            if self.indices is not None:
                padding = ((0, 0), (0, size - self.indices.shape[1]))
                picks = np.pad(self.indices[chunk.number], padding, constant_values=size)
                chunk = chunk._replace(picks=picks)
            refined, values, changes = job.placement.launch(
                programs.refine_replicates, shared, chunk, single=job.single
            )
            targets: list[Any] = [*replicates.state, params]
            for target, new in zip(targets, (*refined, values), strict=True):
                target[part] = np.asarray(new)[: len(part)]
            yield part, changes

    def _search(
        self,
        member: np.ndarray,
        changes: Change,
        warm: np.ndarray,
        thorough: np.ndarray,
        expected: int,
    ) -> Optimum:
        job, (width, size) = self.job, self.table.sample.weights.shape

        def lanes_of(items: np.ndarray) -> Searches:
            objective, sample = select((self.table.objective, self.table.sample), member[items])
            free = np.full((len(items), len(job.names)), np.nan)
            sample = select(changes, items).applied_to(sample)
            return Searches(
                objective, sample, warm[items], free, thorough[items], np.nan * warm[items]
            )

        # The width that the fits themselves used is compiled already.
        many = expected > MANY_SEARCHES and len(member) > 8
        if width == 1 and (many or not job.placement.on_cpu):
            width = job.width(size, expected)
        return search_all(job, lanes_of, len(member), width, GOAL)
