"""Solving bootstrap replicates: the fast path first, the safeguarded search for what it leaves."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bootfit.core.refine import Refined
from bootfit.core.resample import Change
from bootfit.core.status import Flag, Status
from bootfit.engine import programs
from bootfit.engine.designs import Scheme
from bootfit.engine.job import Job, concatenate, pad_lanes, select
from bootfit.engine.programs import Members, Replicates, Searches
from bootfit.engine.searches import LEAVE, search_all
from bootfit.errors import InputError
from bootfit.inputs.dataset import split
from bootfit.inputs.shapes import padded_size
from bootfit.runner.devices import to_host
from bootfit.runner.memory import require_memory
from bootfit.runner.run import Block, Results, Run

MOST_REPLICATES = 2**31
CHUNKS_PER_BLOCK = 24
#: Distance from a searched replicate's optimum at which to stop, in standard errors.
GOAL = 1e-4
#: More searches than this in a run earn back the compilation of a wide program.
MANY_SEARCHES = 1500

#: Where rival minima are plausible, this many resamples are searched from every start. If any
#: has a rival within ``PILOT_GAP`` in deviance, then so is every replicate.
PILOT_REPLICATES = 48
PILOT_GAP = 6.0
#: The pilot has a seed of its own, so that its verdict belongs to the data alone.
PILOT_SEED = 2**64


class Solved(NamedTuple):
    theta: np.ndarray
    params: np.ndarray
    status: np.ndarray
    rival_gap: np.ndarray


def solve_replicates(
    job: Job,
    fits: Mapping[str, np.ndarray],
    scheme: Scheme,
    n: Any,
    run: Run,
    rugged: dict[int, bool],
) -> dict[str, np.ndarray]:
    """Results of shape (n, members, …). ``rugged`` remembers the pilot's verdicts."""
    if not isinstance(n, int | np.integer) or not 1 <= n <= MOST_REPLICATES:
        raise InputError(
            f"the number of replicates must be a whole number from 1 to {MOST_REPLICATES:,}; "
            f"got {n!r}"
        )
    dataset = scheme.rows_of(job.dataset)
    if dataset is not job.dataset or run.placement != job.placement:
        job = replace(job, dataset=dataset, placement=run.placement)
    count, n_params = len(dataset), len(job.names)
    total = int(n) * count
    require_memory(
        total * (16 * n_params + 3) + int(dataset.sizes.max()) * 200,
        f"{total:,} replicates of {dataset.census.counts.max():,} rows",
        "ask for fewer replicates",
    )
    results = {
        "theta": np.empty((total, n_params)),
        "params": np.empty((total, n_params)),
        "status": np.empty(total, np.uint8),
    }

    def blocks() -> Iterator[Block]:
        # Item numbers run replicate by replicate, so a longer run extends a shorter one.
        for members, width in job.chunks():
            source = ReplicateSource(job, fits, scheme, members, width, total, rugged)
            lanes = len(members) * n
            chunks = min(CHUNKS_PER_BLOCK, -(-lanes // (source.lanes * run.placement.threads)))
            for first in range(0, lanes, chunks * source.lanes):
                lane = np.arange(first, min(first + chunks * source.lanes, lanes))
                yield lane // len(members) * count + members[lane % len(members)], source.solve

    run.fill(results, blocks(), "replicates", lambda: {**scheme.identity(), **job.identity()})
    return {name: column.reshape(n, count, *column.shape[1:]) for name, column in results.items()}


class ReplicateSource:
    """Some members of one padded size, kept on the device while their replicates are solved."""

    def __init__(
        self,
        job: Job,
        fits: Mapping[str, np.ndarray],
        scheme: Scheme,
        members: np.ndarray,
        width: int,
        total: int,
        rugged: dict[int, bool],
    ) -> None:
        self.job, self.fits, self.scheme, self.members = job, fits, scheme, members
        self.width, self.total, self.rugged = width, total, rugged
        self.size = int(job.dataset.sizes[members[0]])
        self.lanes = job.placement.lanes(max(self.size, fits["theta"].shape[1] ** 2))
        if not job.placement.on_cpu:
            enough = padded_size(max(total, 2**12), coarse=True) * len(job.placement.devices)
            self.lanes = min(self.lanes, enough)
        self._lock = threading.Lock()
        self._thorough: np.ndarray | None = None

    def solve(self, items: np.ndarray) -> Results:
        with self._lock:
            if self._thorough is None:
                self._load()
                self._thorough = self._run_pilot()
        number, member = np.divmod(items, len(self.job.dataset))
        local = np.searchsorted(self.members, member)
        searches_per_lane = self.total / len(items)
        solved = self._solve(self.resident, local, number, self._thorough[local], searches_per_lane)
        n_params = solved.params.shape[1]
        ok = (solved.status == Status.OK)[:, None]
        return {
            "theta": np.where(ok, solved.theta[:, :n_params], np.nan),
            "params": np.where(ok, solved.params, np.nan),
            "status": solved.status,
        }

    def _load(self) -> None:
        job, padded = self.job, pad_lanes(self.members, self.width)
        self.table = Members(
            *to_host(job.standardise(self.members, self.width)),
            self.fits["theta"][padded],
            self.scheme.design(job.dataset, padded),
            self.scheme.keys(padded),
        )
        self.resident = job.placement.keep(self.table)

    def _run_pilot(self) -> np.ndarray:
        """Which members' replicates need every start."""
        members, fits = self.members, self.fits
        known = fits["flags"][members] & Flag.RIVAL_MINIMA != 0
        unknown = np.array([member not in self.rugged for member in members])
        doubtful = np.flatnonzero(fits["may_have_rivals"][members] & ~known & unknown)
        keys = Scheme(seed=PILOT_SEED).keys(pad_lanes(members, self.width))
        table = self.resident._replace(key=keys)
        if len(doubtful):
            local, number = (
                np.repeat(doubtful, PILOT_REPLICATES),
                np.tile(np.arange(PILOT_REPLICATES), len(doubtful)),
            )
            scale = len(self.job.dataset) / len(members)
            pilot = self._solve(table, local, number, np.ones(len(local), bool), scale, pilot=True)
            close = (pilot.rival_gap < PILOT_GAP).reshape(len(doubtful), -1).any(1)
            self.rugged.update(zip(members[doubtful].tolist(), close.tolist(), strict=True))
        return known | np.array([self.rugged.get(member, False) for member in members])

    def _solve(
        self,
        table: Members,
        local: np.ndarray,
        number: np.ndarray,
        thorough: np.ndarray,
        scale: float,
        pilot: bool = False,
    ) -> Solved:
        """``scale`` is the size of the whole run over that of this call."""
        count = len(local)
        status = self.fits["status"][self.members[local]].astype(np.int32)
        status[status == Status.OK] = Status.UNFINISHED
        state = Refined(
            self.table.theta[local], np.zeros(count, np.int32), np.full(count, np.inf), status
        )
        params = np.empty((count, len(self.job.names)))
        lanes = Replicates(local.astype(np.int32), number.astype(np.uint32), None, state)
        searched = thorough | (self.job.solver is not None)
        open_ = status == Status.UNFINISHED

        def refine(items: np.ndarray, leave: float) -> Iterator[tuple[np.ndarray, Change]]:
            shared = (self.job.require_function(), table, np.float64(leave))
            for part in split(items, self.lanes):
                chunk = select(lanes, pad_lanes(part, self.lanes))
                if self.scheme.indices is not None and not pilot:
                    picks = self.scheme.indices[chunk.number]
                    padding = ((0, 0), (0, self.size - picks.shape[1]))
                    chunk = chunk._replace(picks=np.pad(picks, padding, constant_values=self.size))
                refined, values, changes = self.job.placement.launch(
                    programs.refine_replicates, shared, chunk, single=self.job.single
                )
                for leaf, new in zip((*state, params), (*refined, values), strict=True):
                    leaf[part] = np.asarray(new)[: len(part)]
                yield part, changes

        if count > self.lanes:
            for _ in refine(np.flatnonzero(open_ & ~searched), LEAVE):
                pass
        stragglers, their_changes = [], []
        for part, changes in refine(np.flatnonzero(status == Status.UNFINISHED), 0):
            outcome = status[part]
            left = np.flatnonzero(
                (outcome == Status.UNFINISHED) | (searched[part] & (outcome == Status.OK))
            )
            if len(left):
                stragglers.append(part[left])
                their_changes.append(select(to_host(changes), left))

        rival_gap = np.full(count, np.inf)
        if stragglers:
            left, changes = np.concatenate(stragglers), concatenate(their_changes)
            trusted = (status[left] == Status.OK) & (self.job.solver is None)
            warm = np.where(trusted[:, None], state.theta[left], self.table.theta[local[left]])
            found = self._search(local[left], changes, warm, thorough[left], scale)
            state.theta[left], params[left] = found.theta, found.params
            status[left], rival_gap[left] = found.status, found.rival_gap
        return Solved(state.theta, params, status, rival_gap)

    def _search(
        self,
        local: np.ndarray,
        changes: Change,
        warm: np.ndarray,
        thorough: np.ndarray,
        scale: float,
    ) -> Any:
        def lanes_of(items: np.ndarray) -> Searches:
            problem, sample = select((self.table.problem, self.table.sample), local[items])
            free = np.full((len(items), len(self.job.names)), np.nan)
            sample = select(changes, items).applied_to(sample)
            return Searches(problem, sample, warm[items], free, thorough[items])

        expected = int(len(local) * scale)
        wide = self.width > 1 or expected > MANY_SEARCHES or not self.job.placement.on_cpu
        width = self.job.width(self.size, expected) if wide and len(local) > 8 else 1
        return search_all(self.job, lanes_of, len(local), width, GOAL)
