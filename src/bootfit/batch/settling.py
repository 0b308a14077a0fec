"""Fitting again the members whose errors follow their fitted values."""

from dataclasses import replace

import numpy as np

from bootfit.batch.devices import to_host
from bootfit.batch.job import Job
from bootfit.batch.run import Run
from bootfit.batch.searches import Fits, solve_all
from bootfit.core.settling import MOST_ROUNDS
from bootfit.core.status import Flag, Status

#: The change in standard errors at which the errors have settled, for one fit and in a batch.
SETTLED, SETTLED_IN_A_BATCH = 1e-7, 1e-3


def with_settled_errors(job: Job, fits: Fits) -> tuple[Job, Fits]:
    """The job with the errors of its answers, which ``fits`` gave with the errors as they came."""
    if not job.model.may_move_errors:
        return job, fits
    trial = replace(job, moved_at=fits["theta"])
    moving = _extents(trial).any(1) & (fits["status"] == Status.OK)
    if not moving.any():
        return job, fits

    run, rivals = Run(replace(job.placement, across_hosts=False)), fits["flags"] & Flag.RIVAL_MINIMA
    moved_at = np.full_like(fits["theta"], np.nan)
    tolerance = SETTLED_IN_A_BATCH if job.dataset.shape else SETTLED
    candidates = moving
    for _ in range(MOST_ROUNDS):
        moved_at = np.where(moving[:, None], fits["theta"], moved_at)
        job, before = replace(job, moved_at=moved_at), fits["params"].copy()
        fits = solve_all(job, run, fits, moving)
        errors = np.sqrt(np.diagonal(fits["cov"], axis1=1, axis2=2))
        moving = np.any(abs(fits["params"] - before) > tolerance * errors + 1e-14 * abs(before), 1)
        if not moving.any():
            break
        if job.shared:  # the others move with it
            moving = candidates & (fits["status"] == Status.OK)
    fits["flags"] |= (rivals * (fits["status"] == Status.OK)).astype(np.uint8)
    return job, fits | {"moved_at": moved_at, "moved_by": _extents(job)}


def _extents(job: Job) -> np.ndarray:
    def work(members: np.ndarray, width: int) -> np.ndarray:
        return to_host(job.standardise(members, width)[0].moved_by)[: len(members)]  # type: ignore[attr-defined]

    return job.map(work)
