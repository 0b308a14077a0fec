"""A polynomial for each replicate's objective, almost free to minimise, from which it starts.

Every row is expanded once about the full-sample optimum, and a matrix product with a replicate's
weights gives its gradient and curvature there. The third derivatives are the full sample's.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bootfit.core.data import Sample
from bootfit.core.objective import Expansion, Objective
from bootfit.core.sums import MOST_UNROLLED, triangle

#: The most rows × coordinates² that are expanded; more where that leaves no pass to make.
MOST_ENTRIES, MOST_EXACT_ENTRIES = 2**22, 2**24
#: Third derivatives are differences of the curvature over this many standard errors.
DIFFERENCE = 0.05


class Taylor(NamedTuple):
    optimum: Array
    #: Each row's deviance, gradient and distinct entries of curvature, of shape (N, terms).
    terms: Array
    #: The change in the curvature along each coordinate, which is on the last axis.
    third: Array | None

    def summed(self, objective: Objective, weights: Array) -> Expansion:
        """At the optimum, for weights of shape (lanes, N). The lanes come out last."""
        size = len(self.optimum)
        value, gradient, entries = jnp.split((weights @ self.terms).T, [1, 1 + size])
        return Expansion(value[0], gradient, entries[_layout(objective)[1]])

    def moved(self, at: Expansion, theta: Array) -> Expansion:
        """From the optimum to ``theta``. Only a first step needs the value, so it stays."""
        if self.third is None:
            return at
        shift = theta - self.optimum[:, None]
        turn = sum(self.third[..., k, None] * entry for k, entry in enumerate(shift))
        mean = at.curvature + turn / 2
        gradient = sum((mean[:, k] * entry for k, entry in enumerate(shift)), at.gradient)
        return Expansion(at.value, gradient, at.curvature + turn)


def pays(objective: Objective, n_rows: int) -> bool:
    form, size = objective.form, len(objective.lower)
    smooth = size <= MOST_UNROLLED and not (form.costly_hessian or objective.has_kinks)
    return n_rows * size**2 <= (MOST_EXACT_ENTRIES if form.quadratic else MOST_ENTRIES * smooth)


def expand_rows(objective: Objective, sample: Sample, optimum: Array, errors: Array) -> Taylor:
    """For resamples that differ only in their weights."""
    form, size = objective.form, len(optimum)
    distinct, places = _layout(objective)

    def of_row(theta: Array, row: Any) -> Array:
        def first_order(at: Array) -> tuple[Array, Any]:
            found = jax.value_and_grad(objective.about(at).deviance)(at, row)
            return found[1], found

        curvature, (value, gradient) = jax.jacfwd(first_order, has_aux=True)(theta)
        return jnp.concatenate([value[None], gradient, curvature.ravel()[distinct]])

    def visit(_: Array, theta: Array) -> tuple[Array, Array]:
        terms = jax.vmap(of_row, (None, 0))(theta, sample.rows)
        return terms, sample.weights @ terms

    if form.quadratic:
        return Taylor(optimum, visit(optimum, optimum)[0], None)
    steps = DIFFERENCE * errors
    points = optimum + np.eye(size + 1, size, dtype=optimum.dtype) * steps
    nothing = jnp.zeros((len(sample.weights), 1 + size + len(distinct)), optimum.dtype)
    terms, sums = lax.scan(visit, nothing, points)
    third = ((sums[:-1] - sums[-1]).T / steps)[1 + size + places]
    return Taylor(optimum, terms, jnp.where(jnp.isfinite(third), third, 0))


def _layout(objective: Objective) -> tuple[np.ndarray, np.ndarray]:
    return triangle(len(objective.lower), not objective.form.has_reference)
