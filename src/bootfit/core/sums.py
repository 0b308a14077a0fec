"""Weighted sums over rows: of any function, and of the deviance with its derivatives."""

from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bootfit.core import compiler
from bootfit.core.data import Sample
from bootfit.core.lanes import Lanes
from bootfit.core.objective import Coordinates, Expansion, Objective

#: Up to this many coordinates, all derivatives are written out as scalars in one loop.
MOST_UNROLLED = 9
#: With many more sums than this, XLA stores every term of the loop and takes five times as long.
MOST_SUMS = 36
#: Rows × columns that a matrix product holds at once: in a CPU's cache, or on an accelerator.
CPU_TILE, ACCELERATOR_TILE = 2**18, 2**25


def total(function: Callable[[Any], Any], sample: Sample) -> Any:
    """Σ weight × function(row), for a function that returns a pytree of scalars.

    A reduction with many outputs compiles to a single loop that shares their common terms
    and stores nothing per row, which is several times faster than a sum for each.
    """
    if len(sample.weights) > _tile_entries():
        # The few terms that the compiler does store for each row then stay in cache.
        def add(so_far: Any, tile: Sample) -> Any:
            return jax.tree.map(lax.add, so_far, total(function, tile))

        first = Sample(*jax.tree.map(lambda a: a[:1], sample[:2]))
        shapes = jax.eval_shape(lambda: total(function, first))
        return fold_tiles(add, jax.tree.map(jnp.zeros_like, shapes), sample, 16)
    terms, structure = jax.tree.flatten(jax.vmap(function)(sample.rows))
    weighted = [lax.mul(sample.weights, term.astype(sample.weights.dtype)) for term in terms]
    loops = -(-len(terms) // MOST_SUMS)
    groups = batched(weighted, -(-len(terms) // loops), strict=False)
    return jax.tree.unflatten(structure, [*_sum_each(group) for group in groups])


def _sum_each(terms: Sequence[Array]) -> Any:
    return lax.reduce(
        list(terms),
        [np.zeros((), terms[0].dtype)] * len(terms),
        lambda left, right: [lax.add(a, b) for a, b in zip(left, right, strict=True)],
        (0,),
    )


def fold_tiles[Carry](
    step: Callable[[Carry, Sample], Carry], start: Carry, sample: Sample, columns: int
) -> Carry:
    """Fold over tiles of rows, so that memory does not grow as rows × columns."""
    n, size = len(sample.weights), max(_tile_entries() // columns, 256)
    if n <= size:
        return step(start, Sample(*sample[:2]))

    def visit(k: Array, carry: Carry) -> Carry:
        # The last tile overlaps the one before it; the overlap gets no weight.
        first = jnp.minimum(k * size, n - size)
        rows, weights = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, first, size), sample[:2])
        return step(carry, Sample(rows, jnp.where(first + jnp.arange(size) < k * size, 0, weights)))

    return lax.fori_loop(0, -(-n // size), visit, start)


def total_deviance(objective: Objective, theta: Array, sample: Sample) -> Array:
    deviances = jax.vmap(lambda row: objective.deviance(theta, row))(sample.rows)
    total = jnp.sum(sample.weights * deviances)
    if sample.centres is None:
        return total
    return total + jnp.sum(objective.prior_scores(theta, sample.centres) ** 2)


def value_from(objective: Objective, sample: Sample, reference: Array, theta: Array) -> Array:
    """The objective at ``theta``, built about ``reference``."""
    return total_deviance(objective.about(reference), theta, sample)


def with_priors(
    rows: Expansion, objective: Objective, theta: Array, sample: Sample, lanes: Lanes
) -> Expansion:
    """The expansion of the rows' sum, with that of any priors added."""

    def of_priors(objective: Objective, sample: Sample, theta: Array) -> Expansion:
        def penalty(theta: Array) -> Array:
            return jnp.sum(objective.prior_scores(theta, sample.centres) ** 2)

        return Expansion(*jax.value_and_grad(penalty)(theta), jax.hessian(penalty)(theta))

    if sample.centres is None:
        return rows
    return jax.tree.map(jnp.add, rows, lanes.each(of_priors, -1)(objective, sample, theta))


def expand(
    objective: Objective,
    theta: Array,
    sample: Sample,
    lanes: Lanes = Lanes(),  # noqa: B008
    *,
    gauss_newton: bool,
    value: bool = True,
    known_curvature: Array | None = None,
) -> Expansion:
    """The objective with its gradient and curvature, by autodiff, in one pass over the rows.

    Without ``value`` the objective may come back as 0: its logarithm costs more than the rest.
    """
    size = len(theta)
    if objective.form.dense or (size > MOST_UNROLLED and known_curvature is None):
        dense = lanes.each(lambda p, s, at: expand_densely(p, at, s, gauss_newton=gauss_newton), -1)
        at = dense(objective, sample, theta)
        return at if known_curvature is None else at._replace(curvature=known_curvature)

    def sums(objective: Objective, sample: Sample, scalars: tuple[Array, ...]) -> Any:
        wanted = (gauss_newton, value, known_curvature is None)
        return total(lambda row: _row_terms(objective, scalars, row, *wanted), sample)

    deviance, gradient, entries = lanes.each(sums, -1)(objective, sample, tuple(theta))
    curvature = known_curvature
    if curvature is None:
        places = triangle(size, len(entries) < size**2)[1].flat
        curvature = jnp.stack([entries[place] for place in places]).reshape(size, *theta.shape)
    deviance = jnp.zeros_like(gradient[0]) if deviance is None else deviance
    at = with_priors(
        Expansion(deviance, jnp.stack(gradient), curvature), objective, theta, sample, lanes
    )
    return at if known_curvature is None else at._replace(curvature=known_curvature)


def _row_terms(
    objective: Objective,
    theta: tuple[Array, ...],
    row: Any,
    gauss_newton: bool,
    value: bool,
    bends: bool,
) -> tuple[Any, ...]:
    """One row's deviance, gradient and curvature (if symmetric, its upper triangle), as scalars."""
    upper, axes = [], range(len(theta))
    if gauss_newton:
        slopes = [_along(lambda at: objective.scores(at, row), theta, i) for i in axes]
        upper = [2 * _dot(a, b) for i, a in enumerate(slopes) for b in slopes[i:]]
        if objective.form.least_squares:
            scores = objective.scores(theta, row)
            return _dot(scores, scores), [2 * _dot(scores, slope) for slope in slopes], upper
    # Tracing the gradient once, not once for each of its derivatives, shortens compilation.
    gradient = jax.jit(lambda at: jax.grad(objective.about(at).deviance)(at, row), inline=True)
    if bends and not gauss_newton:
        columns = [_along(gradient, theta, i) for i in axes]
        upper = [*columns[i][i:] for i in axes]
        if objective.form.has_reference:
            upper = [column[i] for i in axes for column in columns]
    return objective.deviance(theta, row) if value else None, gradient(theta), upper


def expand_densely(
    objective: Objective, theta: Array, sample: Sample, *, gauss_newton: bool
) -> Expansion:
    """``expand`` by matrix products: for many coordinates, and for differentiating further."""

    def add(so_far: Expansion, tile: Sample) -> Expansion:
        def first_order(at: Array) -> tuple[Array, Array]:
            return jax.value_and_grad(total_deviance, 1)(objective.about(at), at, tile)

        def scores(at: Coordinates, row: Any) -> tuple[Array, ...]:
            return objective.about(theta).scores(at, row)

        if not gauss_newton:
            value, gradient = first_order(theta)
            curvature = jax.jacfwd(lambda at: first_order(at)[1])(theta)
        else:
            slopes = by_row(objective, scores, theta, tile.rows)
            curvature = 2 * sum((tile.weights * each) @ each.T for each in slopes)
            if objective.form.least_squares:
                (z,) = jax.vmap(scores, (None, 0))(theta, tile.rows)
                value, gradient = tile.weights @ z**2, 2 * slopes[0] @ (tile.weights * z)
            else:
                value, gradient = first_order(theta)
        return jax.tree.map(jnp.add, so_far, Expansion(value, gradient, curvature))

    # A function of the whole array would be evaluated again for every tile.
    columns = 1 if objective.form.costly_hessian else len(theta)
    rows = fold_tiles(add, zero_expansion(theta), sample, columns)
    return with_priors(rows, objective, theta, sample, Lanes())


def by_row(
    objective: Objective, function: Callable[..., tuple[Array, ...]], theta: Array, rows: Any
) -> list[Array]:
    """Each row's derivatives of the numbers ``function(θ, row)``, with shapes (P, N)."""
    if objective.form.dense:
        # Rows that share their work can share its derivatives only in forward mode.
        jacobian = jax.jacfwd if objective.form.costly_hessian else jax.jacrev
        return list(jax.vmap(jacobian(function), (None, 0), 1)(theta, rows))

    def of_row(row: Any) -> list[Any]:
        values, pull = jax.vjp(lambda at: function(at, row), tuple(theta))
        return [pull(tuple(unit))[0] for unit in np.eye(len(values), dtype=theta.dtype)]

    # Stacked within each row, they would compile to code that is some tens of times slower.
    return [jnp.stack(slopes) for slopes in jax.vmap(of_row)(rows)]


def zero_expansion(theta: Array) -> Expansion:
    return Expansion(
        *(jnp.zeros(theta.shape[:1] * rank + theta.shape[1:], theta.dtype) for rank in range(3))
    )


def _tile_entries() -> int:
    return CPU_TILE if compiler.for_cpu() else ACCELERATOR_TILE


def _along(function: Callable[[Coordinates], Any], at: tuple[Array, ...], i: int) -> Any:
    """The derivative along coordinate i; the others stay constants, so no zeros are multiplied."""
    return jax.jvp(
        lambda moved: function((*at[:i], moved, *at[i + 1 :])), (at[i],), (jnp.ones_like(at[i]),)
    )[1]


def _dot(left: Any, right: Any) -> Array:
    first, *rest = (a * b for a, b in zip(left, right, strict=True))
    return sum(rest, first)


def triangle(size: int, symmetric: bool) -> tuple[np.ndarray, np.ndarray]:
    """A flattened matrix's distinct entries, and where each entry stands in a list of those."""
    every = np.arange(size**2).reshape(size, size)
    distinct, places = np.unique(np.minimum(every, every.T) if symmetric else every, False, True)
    return distinct, places.reshape(size, size)
