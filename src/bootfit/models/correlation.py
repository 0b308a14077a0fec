"""Rows whose errors in y are correlated, as independent modes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bootfit.core.data import Modes, Sample
from bootfit.core.linalg import solve_free
from bootfit.core.objective import Coordinates
from bootfit.models.mean import ScaledMean
from bootfit.models.rows import Row, average, dot


class Correlation(NamedTuple):
    basis: Array
    #: The rows themselves.
    plain: Sample

    def mean_of(self, mean: ScaledMean, theta: Coordinates, row: Row) -> Array:
        """A mode's mean. Mapped over the modes, only the indexing is repeated."""
        value = (self.basis @ jax.vmap(mean.value, (None, 0))(theta, self.plain.rows.x))[row.mode]
        return value + dot(mean.slopes(theta, row.x), row.x) if row.has_x_errors else value


def find_modes(ycov: Any, used: Any, with_scatter: bool, from_x: Any = None) -> Modes:
    """In NumPy or JAX. ``from_x`` is the variance that each row's x errors add, about.

    A scatter is alike in every direction, so it needs an orthogonal basis. Without one, any slope
    leaves the modes independent.
    """
    xp, n = ycov.__array_namespace__(), len(used)
    both, identity = used[:, None] & used, xp.eye(n, dtype=ycov.dtype)

    def axes_of(matrix: Any) -> tuple[Any, Any]:
        # The rows that are not in use come last, and apart from one another.
        matrix = xp.where(both, matrix, 0)
        spare = (xp.trace(matrix) + (xp.trace(matrix) == 0)) * (2 + xp.arange(n) / n) * ~used
        values, vectors = xp.linalg.eigh(matrix + identity * spare.astype(ycov.dtype))
        return values, vectors.T

    first = (xp.arange(n) < used.sum()).astype(ycov.dtype)
    if with_scatter:
        variances, basis = axes_of(ycov if from_x is None else ycov + identity * from_x)
        return Modes(basis, variances if from_x is None else variances - basis**2 @ from_x, first)
    factor = xp.linalg.cholesky(xp.where(both, ycov, identity))
    sizes = xp.diagonal(factor)
    basis = xp.linalg.inv(factor / sizes)
    if from_x is None:
        return Modes(basis, sizes**2, used.astype(ycov.dtype))
    typical = xp.exp(xp.log(sizes).sum() / used.sum())
    basis *= (typical / sizes)[:, None]
    return Modes(axes_of(basis * from_x @ basis.T)[1] @ basis, typical**2 + 0 * sizes, first)


def decorrelate(
    ycov: Any, plain: Sample, y_scale: Array, with_scatter: bool
) -> tuple[Correlation, Sample]:
    """The sample of the modes of ``ycov``: a matrix in the user's units, or its ``Modes``."""
    rows, d = plain.rows, len(plain.rows.x)
    modes = ycov
    if not isinstance(ycov, Modes):
        from_x = _variance_from_x(plain) * y_scale**2 if rows.has_x_errors else None
        modes = find_modes(ycov, plain.weights > 0, with_scatter, from_x)
    cov = {place: modes.basis**2 @ entry for place, entry in rows.cov.items()}
    cov[d, d] = modes.variances / y_scale**2
    zero = jnp.zeros_like(rows.y)
    modal = Row((zero,) * d, modes.basis @ rows.y, cov, None, mode=jnp.arange(len(zero)))
    return Correlation(modes.basis, plain), Sample(modal, modes.weights)


def _variance_from_x(sample: Sample) -> Array:
    """At the least-squares slopes, which are near enough to choose a basis by."""
    rows, weights = sample.rows, sample.weights
    x = jnp.stack(rows.x) - average(jnp.stack(rows.x), weights)
    slopes = solve_free(weights * x @ x.T, (weights * x @ rows.y)[:, None])[0][:, 0]
    return jnp.einsum("i,ijn,j->n", slopes, rows.x_cov(), slopes)
