"""What two runs must share for their results to be interchangeable."""

import hashlib
import re

import jax
import numpy as np

from bootfit.batch import programs
from bootfit.batch.checkpoint import REVISED
from bootfit.batch.devices import double_precision
from bootfit.batch.job import Job
from bootfit.models.noise import is_users


def of_job(job: Job) -> dict[str, str]:
    precision = "float32" if job.single else "float64"
    revised = {REVISED: "2"} if job.model.is_revised or job.moved_at is not None else {}
    return {"data": job.dataset.digest(), **of_model(job), "precision": precision, **revised}


def of_model(job: Job) -> dict[str, str]:
    job.require_function()
    options, computations = job.model.options(), [trace.computation for trace in job.traces]
    if "likelihood" in options:
        options["likelihood"] = job.model.likelihood + " by default" * job.model.is_revised
    options["errors"] = None if job.moved_at is None else "moved"
    if job.given_start is not None:
        options |= {"start": job.given_start, "shear": None}
    if job.shared:
        options["shared"] = job.shared
    if job.others is not None:
        options["others"] = jax.tree.map(lambda a: a.astype(np.float32), job.others)
    if job.model.whole:  # its rows' neighbours count too, even those that were left out
        grids = (job.dataset.grid(members) for members, _ in job.chunks())
        options["grids"] = [
            hashlib.sha256(a.tobytes()).hexdigest() for a in jax.tree.leaves(list(grids))
        ]
    if job.traces:
        parts = (
            (_text(t.computation.text), t.computation.constants, t.closed_over) for t in job.traces
        )
        options["function"] = sum(parts, ())
    digest = hashlib.sha256(job.model.kind.capitalize().encode())
    for path, leaf in jax.tree.leaves_with_path(options):
        digest.update(jax.tree_util.keystr(path).encode() + np.asarray(leaf).tobytes())

    # A trace leaves out derivative rules and callbacks, and a user's noise is not traced at all.
    hidden = {}
    if rules := [computation.rules for computation in computations if computation.rules]:
        hidden["model's derivative rule"] = _text(repr(rules))
    if is_users(job.model.noise) or any(computation.callbacks for computation in computations):
        with double_precision():
            numbers = job.at(
                programs.behaviour, np.zeros((len(job.dataset), 1)), *next(job.chunks())
            )
        first = np.concatenate([part[0].ravel() for part in numbers])
        hidden["model's noise or callback"] = " ".join(f"{number:.8e}" for number in first)
    digests = {key: hashlib.sha256(text.encode()).hexdigest() for key, text in hidden.items()}
    return {"model": digest.hexdigest(), **digests}


def _text(trace: str) -> str:
    """Without the addresses, which change from one process to the next."""
    return re.sub(r"0x[0-9a-f]+", "", trace)
