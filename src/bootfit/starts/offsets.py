"""Coordinates for a curve whose parameters are nearly redundant, as a + b x is at Unix times."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bootfit.batch.job import Job
from bootfit.core.data import Sample
from bootfit.models.objective import RegressionObjective
from bootfit.starts.projection import orthonormalise

#: A parameter needs them if no more than this share of its effect is its own.
NEARLY_REDUNDANT = 1e-5
#: Their matrix is applied entry by entry, in every row.
MOST_PARAMETERS = 12


def sheared(job: Job, failed: np.ndarray) -> tuple[Job, np.ndarray]:
    """The job with new coordinates for those of the ``failed`` members that they can help."""
    size = job.model.form.n_mean
    if not (0 < size <= MOST_PARAMETERS and failed.any()) or job.model.whole:
        return job, failed & False
    shears, helps = job.map(lambda *chunk: job.at(_shear, np.zeros((len(failed), 1)), *chunk))
    helped = failed & helps
    if not helped.any():
        return job, helped
    mean = replace(job.model.mean, shear=np.where(helped[:, None, None], shears, np.eye(size)))  # type: ignore[type-var]
    return replace(job, model=replace(job.model, mean=mean)), helped  # type: ignore[type-var]


def _shear(
    objective: RegressionObjective, _: Array, sample: Sample, __: Array
) -> tuple[Array, Array]:
    """The unit triangular matrix that takes from each parameter's effect that of earlier ones."""
    mean, (rows, weights) = objective.mean, objective.plain(sample)[:2]
    size = objective.n_mean
    slopes = jax.vmap(jax.jacfwd(mean.value), (None, 0), 1)(mean.start, rows.x) * jnp.sqrt(weights)  # type: ignore[attr-defined]
    # Only a parameter with no bounds can be made to depend on the others.
    loose = jnp.isinf(objective.lower[:size]) & jnp.isinf(objective.upper[:size])
    basis, inverse = orthonormalise(jnp.where(loose[:, None], slopes, 0))
    overlaps = jnp.tril(slopes @ basis.T, -1) * objective.free[:size, None]
    own = jnp.linalg.norm(slopes - overlaps @ basis, axis=1) / jnp.linalg.norm(slopes, axis=1)
    own = jnp.where(objective.free[:size], own, 1).min()
    return jnp.eye(size) - (overlaps @ inverse).T, (own < NEARLY_REDUNDANT) & (own > 1e-12)
