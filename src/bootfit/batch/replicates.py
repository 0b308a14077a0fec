"""A whole bootstrap: its blocks, and the choice of how hard to search each fit's replicates."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, groupby, zip_longest
from typing import Any

import numpy as np

from bootfit.batch import programs
from bootfit.batch.checkpoint import REVISED
from bootfit.batch.chunks import pad_lanes, select
from bootfit.batch.designs import Scheme
from bootfit.batch.devices import double_precision
from bootfit.batch.identity import of_job
from bootfit.batch.job import Job
from bootfit.batch.joint import JointProblem, JointReplicates
from bootfit.batch.memory import require_memory
from bootfit.batch.resampling import Members
from bootfit.batch.run import Block, Items, Results, Run, as_array
from bootfit.batch.stages import Stages
from bootfit.batch.units import Units
from bootfit.core.optimum import Optimum
from bootfit.core.resample import OF_ROWS, Design
from bootfit.core.status import Flag, Status
from bootfit.errors import InputError
from bootfit.inputs.shapes import padded_size, split

MOST_REPLICATES = 2**31
CHUNKS_PER_BLOCK = 32
#: Any job up to this size shares one program on an accelerator.
FEWEST_LANES = 2048
#: A function of the whole array costs so much that a large chunk only wastes its padding.
WHOLE_LANES = 128

#: Where rival minima are plausible, this many resamples are searched from every start. If any
#: has a rival within ``PILOT_GAP`` in deviance, then so is every replicate.
PILOT_REPLICATES = 64
PILOT_GAP = 8.0
#: The pilot has a seed of its own, so that its verdict belongs to the data alone.
PILOT_SEED = 2**64


def solve_replicates(
    job: Job,
    fits: Mapping[str, np.ndarray],
    scheme: Scheme,
    n: Any,
    run: Run,
    verdicts: dict[int, bool],
) -> dict[str, np.ndarray]:
    """Results of shape (n, members, …). ``verdicts`` keeps the pilot's for later runs."""
    if not isinstance(n, int | np.integer) or not 1 <= n <= MOST_REPLICATES:
        raise InputError(
            f"the number of replicates must be a whole number from 1 to {MOST_REPLICATES:,}; "
            f"got {n!r}"
        )
    dataset = scheme.rows_of(job.dataset)
    if dataset is not job.dataset or run.placement != replace(job.placement, strict=False):
        job = replace(job, dataset=dataset, placement=run.placement)
    total, n_params = int(n) * len(dataset), len(job.names)
    require_memory(
        total * (16 * n_params + 3) + job.working_memory,
        f"{total:,} replicates of {dataset.census.counts.max():,} rows",
        "ask for fewer replicates" if total > dataset.sizes.max() else "use fewer rows",
    )
    results: dict[str, np.ndarray] = {
        "theta": np.empty((total, n_params)),
        "params": np.empty((total, n_params)),
        "status": np.empty(total, np.uint8),
    }

    def blocks_of(chunks: list[tuple[np.ndarray, int]]) -> Iterator[Block]:
        for members, width in chunks:
            yield from ReplicateSource(job, fits, scheme, int(n), members, width, verdicts).blocks()

    def blocks() -> Iterator[Block]:
        if job.shared:
            problem = JointProblem(job)
            draws = tuple(
                (_design(job, fits, scheme, m, len(m)), scheme.keys(m)) for m in problem.groups
            )
            return JointReplicates(problem, fits, draws).blocks(int(n))
        # Taking the padded sizes in turn lets different threads compile different programs.
        by_size = groupby(job.chunks(), lambda chunk: dataset.sizes[chunk[0][0]])
        turns = zip_longest(*(blocks_of(list(chunks)) for _, chunks in by_size))
        return filter(None, chain.from_iterable(turns))

    run = replace(run, placement=job.placement)
    run.fill(results, blocks, "replicates", partial(_identity, job, fits, scheme))
    return {name: column.reshape(n, -1, *column.shape[1:]) for name, column in results.items()}


def _identity(job: Job, fits: Mapping[str, np.ndarray], scheme: Scheme) -> dict[str, str]:
    identity, columns = {**scheme.identity(), **of_job(job)}, job.dataset.columns
    revised = scheme.method in ("wild", "residual") or scheme.draws_counts(job.dataset)
    if scheme.method == "pairs":
        revised |= scheme.has_units
    if scheme.method == "parametric":
        revised |= columns.xerr is not None or columns.cov is not None or bool(fits["scaled"].any())
        identity["scaling of the errors"] = str(fits["scaled"].sum())
    if job.error_scale is not None:
        revised, identity["scaling of the errors"] = True, str(fits["scaled"].sum())
    return identity | ({REVISED: "2"} if revised else {})


def _design(
    job: Job, fits: Mapping[str, np.ndarray], scheme: Scheme, members: np.ndarray, width: int
) -> Design:
    padded = pad_lanes(members, width)
    noise = np.sqrt(fits["dispersion"] * np.where(fits["scaled"], fits["inflation"], 1))[padded]
    design = replace(scheme.design(job.dataset, padded), prior_scale=noise)
    if scheme.method == "parametric":
        return replace(design, residuals=noise)
    if scheme.method in OF_ROWS:
        return design
    with double_precision():
        residuals = Units.of(job, scheme, fits["theta"], members, width).residuals(scheme.method)
    return replace(design, residuals=pad_lanes(residuals, width))


@dataclass
class ReplicateSource:
    """Some members of one padded size, kept on the device while their replicates are solved."""

    job: Job
    fits: Mapping[str, np.ndarray]
    scheme: Scheme
    n: int
    members: np.ndarray
    width: int
    verdicts: dict[int, bool]
    _lock: Any = field(default_factory=threading.Lock)
    _loaded: tuple[Stages, np.ndarray] | None = None

    @cached_property
    def lanes(self) -> int:
        """How many replicates each device refines together."""
        job, size = self.job, int(self.job.dataset.sizes[self.members[0]])
        lanes = job.placement.lanes(size, size / job.footprint(size)) // len(job.placement.devices)
        lanes = min(lanes, WHOLE_LANES) if job.model.whole else lanes
        # The compiler rewrites an axis of length 1 in a way that breaks up the rows' loop.
        return max(min(lanes, self._enough), 2)

    @property
    def most(self) -> int:
        """How many it takes in one launch."""
        chunks = 2 if self.scheme.indices is not None else CHUNKS_PER_BLOCK
        return max(min(self.lanes * chunks, self._enough), self.lanes)

    @property
    def _enough(self) -> int:
        """An accelerator's chunk can be far larger than the whole job."""
        placement, total = self.job.placement, self.n * len(self.members)
        share = max(-(-total // len(placement.devices)), FEWEST_LANES)
        return MOST_REPLICATES if placement.on_cpu else padded_size(share, coarse=True)

    def blocks(self) -> Iterator[Block]:
        """Items are numbered replicate by replicate, so a longer run extends a shorter one."""
        placement, count, everyone = self.job.placement, len(self.members), len(self.job.dataset)
        total, devices = count * self.n, len(placement.devices)
        # Equal blocks keep every thread busy to the end, and none is much under a chunk.
        turns = -(-total // (self.most * devices * placement.threads))
        blocks = min(turns * placement.threads, -(-total // (self.lanes * devices)))
        for k in range(blocks):
            items = range(total * k // blocks, total * (k + 1) // blocks)
            if count < everyone:
                number, member = np.divmod(as_array(items), count)
                items = number * everyone + self.members[member]
            yield items, self.solve

    def solve(self, items: Items) -> Results:
        with self._lock:
            if self._loaded is None:
                stages = self._load()
                self._loaded = stages, self._multimodal(stages)
        stages, multimodal = self._loaded
        span, wanted = items, slice(None)
        if not isinstance(items, range):
            number, member = np.divmod(items, len(self.job.dataset))
            own = number * len(self.members) + np.searchsorted(self.members, member)
            span, wanted = range(own[0], own[-1] + 1), own - own[0]
        outcome = stages.solve(span, multimodal, self.n * len(self.job.dataset))
        outcome = outcome._replace(theta=outcome.theta[:, : len(self.job.names)])
        return select(outcome._asdict(), wanted)

    def _load(self) -> Stages:
        job, scheme, padded = self.job, self.scheme, pad_lanes(self.members, self.width)
        objective, sample = job.standardise(self.members, self.width)
        design = _design(job, self.fits, scheme, self.members, self.width)
        theta, status = self.fits["theta"][padded], self.fits["status"][padded]
        errors = np.sqrt(abs(np.diagonal(self.fits["theta_cov"][padded], axis1=1, axis2=2)))
        if job.single and not self._suits_single(objective, sample, padded):
            job = job.in_precision("float64")
        table = Members(objective, sample, theta, errors, status, design, scheme.keys(padded))
        sizes = len(self.members), self.lanes, self.most
        return Stages(job, job.placement.keep(table), theta, *sizes, scheme.indices)

    def _suits_single(self, objective: Any, sample: Any, members: np.ndarray) -> bool:
        known: Any = {
            name: self.fits[name][members] for name in Optimum._fields if name in self.fits
        }
        known["theta_cov"] = known["theta_cov"] / self.fits["inflation"][members, None, None]
        found = Optimum(*map(known.get, Optimum._fields))
        suited = self.job.launch(programs.suits_single, (objective, sample, found))
        return bool(np.all(suited | (found.status != Status.OK)))

    def _multimodal(self, stages: Stages) -> np.ndarray:
        """Which members' replicates need every start."""
        members = self.members.tolist()
        known = self.fits["flags"][members] & Flag.RIVAL_MINIMA != 0
        untried = np.array([member not in self.verdicts for member in members])
        doubtful = np.flatnonzero(self.fits["may_have_rivals"][members] & ~known & untried)
        if len(doubtful):
            rivals = self._rival_gaps(stages, doubtful) < PILOT_GAP
            self.verdicts.update(zip(self.members[doubtful].tolist(), rivals, strict=True))
        return known | np.array([self.verdicts.get(member, False) for member in members])

    def _rival_gaps(self, stages: Stages, doubtful: np.ndarray) -> np.ndarray:
        """For each of these members, how near a rival comes in any of the pilot's resamples."""
        keys = Scheme(seed=PILOT_SEED).keys(pad_lanes(self.members, self.width))
        pilot = replace(stages, table=stages.table._replace(key=keys), indices=None)
        total, step = PILOT_REPLICATES * len(self.members), self.most
        runs = (range(first, min(first + step, total)) for first in range(0, total, step))
        refined = np.concatenate([pilot.refine(run).theta for run in runs])

        def least_gaps(chosen: np.ndarray) -> Results:
            items = (
                doubtful[chosen, None] + len(self.members) * np.arange(PILOT_REPLICATES)
            ).ravel()
            found = pilot.search(items, refined[items], items >= 0, total)
            return {"gap": np.reshape(found.rival_gap, (len(chosen), -1)).min(1)}

        placement, gaps = replace(self.job.placement, across_hosts=False), np.empty(len(doubtful))
        share = max(-(-len(doubtful) // placement.threads), self.width // PILOT_REPLICATES)
        blocks = [(part, least_gaps) for part in split(np.arange(len(doubtful)), share)]
        Run(placement, progress=False).fill({"gap": gaps}, lambda: blocks, "pilots")
        return gaps
