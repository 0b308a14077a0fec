"""Running many safeguarded searches, and with them the fits themselves."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from bootfit.batch import identity, programs
from bootfit.batch.chunks import concatenate, pad_lanes, select
from bootfit.batch.devices import double_precision, to_host
from bootfit.batch.job import Job
from bootfit.batch.joint import solve_together
from bootfit.batch.memory import require_memory
from bootfit.batch.programs import Searches
from bootfit.batch.run import Block, Results, Run
from bootfit.core.newton import FIT_TOLERANCE, REPLICATE_TOLERANCE
from bootfit.core.optimum import Optimum
from bootfit.core.search import POLISHED, Effort
from bootfit.core.status import Status
from bootfit.inputs.shapes import split

#: A chunk stops once this share of it is left, and the rest are gathered from several chunks.
LEAVE = 0.1
#: After so many passes, a chunk of which only this share still runs is finished one by one.
MOST_PASSES_TOGETHER, CROWD = 600, 0.1
CHUNKS_PER_BLOCK = 16
UNLIMITED = 2**30
Fits = dict[str, np.ndarray]


def search_all(
    job: Job, lanes_of: Callable[[np.ndarray], Searches], count: int, width: int, goal: float
) -> Optimum:
    """The optima of ``count`` searches; ``lanes_of`` gives the inputs for any ``width`` of them.

    A search that is set aside starts afresh later, so no result depends on its neighbours.
    """

    size = int(job.dataset.sizes.max())

    def attempt(items: np.ndarray, lanes: int, leave: float, passes: int, single: bool) -> Optimum:
        aim = np.float64(max(goal, REPLICATE_TOLERANCE) if single else goal)

        def launch(part: np.ndarray) -> Any:
            # The lanes that pad a chunk repeat one search, and are no crowd.
            shares = np.float32(leave), np.float32(1 + CROWD - len(part) / lanes)
            shared = job.require_function(), Effort(None, aim, np.int32(passes), *shares)  # type: ignore[arg-type]
            inputs = lanes_of(pad_lanes(part, lanes))
            static = {"solver": job.solver, "single": single}
            return job.placement.launch(programs.find_optima, shared, inputs, **static)

        parts = list(map(launch, split(items, lanes)))
        return select(concatenate(to_host(parts)), slice(len(items)))

    def stage(items: np.ndarray, single: bool) -> Optimum:
        if width == 1:
            return attempt(items, 1, 0, UNLIMITED, single)
        several = len(items) > width
        found = attempt(items, width, LEAVE * several, MOST_PASSES_TOGETHER, single)
        left = np.flatnonzero(found.status == Status.UNFINISHED)
        if len(left) and several and len(left) < len(items) / 2:
            _overwrite(found, left, stage(items[left], single))
        elif len(left) and not single:
            narrow = job.narrow_width(size, len(left))
            _overwrite(found, left, attempt(items[left], narrow, 0, UNLIMITED, single))
        return found

    found = stage(np.arange(count), job.single)
    left = np.flatnonzero(found.status != Status.OK)
    if job.single and len(left):
        _overwrite(found, left, stage(left, False))
    return found


def solve_all(
    job: Job, run: Run, earlier: Results | None = None, again: np.ndarray | None = None
) -> Fits:
    """Every member's fit, with NaN where it failed; or ``earlier``, with some fitted ``again``."""
    count, n_params = len(job.dataset), len(job.names)
    require_memory(
        count * 8 * (2 * n_params * (n_params + 1) + 6) + job.working_memory,
        f"{count:,} fits of up to {job.dataset.census.counts.max():,} points",
        "fit a part of the data at a time",
    )
    n_theta = earlier["theta"].shape[1] if earlier else _coordinates(job)
    results: dict[str, np.ndarray] = {
        "theta": np.empty((count, n_theta)),
        "theta_cov": np.empty((count, n_theta, n_theta)),
        "params": np.empty((count, n_params)),
        "cov": np.empty((count, n_params, n_params)),
        **{name: np.empty(count) for name in ("deviance", "dispersion", "dof")},
        **{name: np.empty(count, np.uint8) for name in ("status", "flags")},
        "may_have_rivals": np.empty(count, bool),
        **({"evenness": np.empty(count)} if job.model.form.has_reference else {}),
    }
    for name, values in results.items() if earlier else ():
        values[:] = earlier[name]  # type: ignore[index]
    if earlier and job.shared:
        return solve_together(job, results)
    goal = POLISHED if count == 1 else FIT_TOLERANCE

    def work(members: np.ndarray, width: int) -> Results:
        def lanes_of(items: np.ndarray) -> Searches:
            lanes = len(items)
            cold, free = np.full((lanes, n_theta), np.nan), np.full((lanes, n_params), np.nan)
            warm = earlier["theta"][members[items]] if earlier else cold
            thorough = np.full(lanes, not earlier)
            return Searches(*job.standardise(members[items], lanes), warm, free, thorough, cold)

        found = search_all(job, lanes_of, len(members), width, goal)
        failed = found.status != Status.OK
        kept = {name: getattr(found, name) for name in results}
        for name, values in kept.items():
            if name != "status":
                values[failed] = np.nan if values.dtype.kind == "f" else 0
        return kept

    def blocks() -> Iterator[Block]:
        chunks = job.chunks(CHUNKS_PER_BLOCK, again)
        return ((members, partial(work, width=width)) for members, width in chunks)

    run.fill(results, blocks, "fits", lambda: {"kind of work": "fits", **identity.of_job(job)})
    return solve_together(job, results) if job.shared else results


def _coordinates(job: Job) -> int:
    with double_precision():
        objective, _ = job.placement.within_memory(lambda: job.standardise(*next(job.chunks())))
    return objective.lower.shape[1]


def _overwrite(tree: Any, index: np.ndarray, values: Any) -> None:
    for leaf, new in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        leaf[index] = new
