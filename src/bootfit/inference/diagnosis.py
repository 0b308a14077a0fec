"""Why a single fit of a user's model failed, in terms of its rows and parameters."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bootfit.core.data import Sample
from bootfit.core.objective import Objective
from bootfit.core.status import Status
from bootfit.inference.solved import Solved
from bootfit.inputs.columns import place_of


def cause(solved: Solved, status: Status) -> str:
    job = solved.job
    if not job.traces or status not in (Status.NOT_FINITE, Status.SINGULAR):
        return status.message
    n = int(job.dataset.census.counts[0])
    values, slopes = (part[0, :n] for part in solved.at_optima(_at_start))
    for bad, what in (
        (~np.isfinite(values), "is"),
        (~np.isfinite(slopes).all(1), "has a derivative that is"),
    ):
        if status == Status.NOT_FINITE and bad.any() and not bad.all():
            point = int(job.dataset.positions(np.zeros(1, int))[0, bad.argmax()])
            more = f" and {bad.sum() - 1:,} more" * int(bad.sum() > 1)
            place = place_of(job.dataset.table, point)
            return (
                f"the model {what} NaN or infinite at {place}{more}; mask such rows, or choose a "
                "start or bounds that keep them in its domain"
            )
    flat = [
        name
        for name, used in zip(job.names, slopes.any(0), strict=False)
        if not used and name not in solved.fixed
    ]
    if status == Status.SINGULAR and flat:
        return (
            f"the model has no gradient in {' or '.join(flat)} here, as at a sharp edge or where "
            "a factor is 0; smooth the edge, start elsewhere, or fix the value"
        )
    return status.message


def _at_start(objective: Objective, _: Array, sample: Sample, __: Array) -> tuple[Array, Array]:
    """Each row's mean or, without one, its deviance; and the derivatives."""
    mean = getattr(objective, "mean", None)
    if mean is None:
        function, start, rows = objective.deviance, objective.starts(sample)[0], sample.rows
    else:
        function, start = mean.value, mean.coordinates(mean.start)
        rows = objective.plain(sample).rows.x  # type: ignore[attr-defined]
    each = jax.vmap(function, (None, 0))
    return each(start, rows), jnp.asarray(jax.jacfwd(each)(start, rows))
