"""Small symmetric systems. Every array may carry further, trailing axes of lanes."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

MOST_WRITTEN_OUT = 6


def solve_free(matrix: Array, right: Array, free: ArrayLike = True) -> tuple[Array, Array]:
    """Solve the ``free`` block of a symmetric system for (P, K) right-hand sides.

    Returns the solution, 0 outside the block, and the pivots as fractions of the diagonal.
    A pivot that is not positive is replaced by its size, so a Newton step always leads downhill.
    """
    size, lanes = len(matrix), (1,) * (matrix.ndim - 2)
    free = jnp.broadcast_to(free, matrix.shape[1:])
    if 0 < size <= MOST_WRITTEN_OUT:
        return _solve_written_out(matrix, right, free)
    matrix = jnp.where(free[:, None] & free, matrix, _identity(matrix))
    scales = abs(diagonal(matrix))
    scales = jnp.where(scales > 0, scales, 1)
    table = jnp.concatenate([matrix, jnp.where(free[:, None], right, 0)], axis=1)
    rows = np.arange(size, dtype=np.int32).reshape(-1, 1, *lanes)
    columns = np.arange(table.shape[1], dtype=np.int32).reshape(1, -1, *lanes)

    def eliminate(k: Array, table: Array) -> Array:
        def kth(array: Array, axis: int) -> Array:
            return lax.dynamic_index_in_dim(array, k, axis, allow_negative_indices=False)

        row, column, scale = kth(table, 0), kth(table, 1), kth(scales, 0)
        pivot = kth(row, 1)
        row = row * (1 / jnp.maximum(abs(pivot), _least_pivot(matrix) * scale))
        reduced = jnp.where(rows == k, row, table - column * row)
        # Column k is finished with, so from here on it keeps the pivot.
        return jnp.where(columns > k, reduced, jnp.where(columns == k, pivot / scale, table))

    table = lax.fori_loop(np.int32(0), np.int32(size), eliminate, table)
    return table[:, size:], table[0, :size]


@partial(jax.jit, inline=True)
def _solve_written_out(matrix: Array, right: Array, free: Array) -> tuple[Array, Array]:
    """The same, entry by entry, which compiles to a few kernels in place of a loop of them."""
    axes, is_free = range(len(matrix)), tuple(free)
    rows = [list(row) for row in jnp.where(free[:, None] & free, matrix, _identity(matrix))]
    sides = [jnp.where(is_free[i], side, 0) for i, side in enumerate(right)]
    scales = [jnp.where(rows[k][k] == 0, 1, abs(rows[k][k])) for k in axes]
    pivots, inverses = [], []
    for k in axes:
        pivots.append(rows[k][k] / scales[k])
        inverses.append(1 / lax.max(abs(rows[k][k]), _least_pivot(matrix) * scales[k]))
        for i in axes[k + 1 :]:
            factor = lax.mul(rows[i][k], inverses[k])
            sides[i] -= factor * sides[k]
            for j in axes[k + 1 :]:
                rows[i][j] = lax.sub(rows[i][j], lax.mul(factor, rows[k][j]))
    for k in reversed(axes):
        for j in axes[k + 1 :]:
            sides[k] -= rows[k][j] * sides[j]
        sides[k] *= inverses[k]
    return jnp.stack(sides), jnp.stack(pivots)


def invert_free(matrix: Array, free: ArrayLike = True) -> tuple[Array, Array]:
    """The inverse of the ``free`` block, and whether that block is safely positive definite."""
    inverse, pivots = solve_free(matrix, jnp.asarray(_identity(matrix)), free)
    # Rounding can leave a singular matrix with fair pivots, but not with a fair inverse.
    inflation = diagonal(inverse) * diagonal(matrix)
    return inverse, is_definite(pivots) & (inflation.max(0) * _least_pivot(matrix) < 1)


def is_definite(pivots: Array) -> Array:
    return pivots.min(0) > _least_pivot(pivots)


def diagonal(matrix: Array) -> Array:
    return lax.slice_in_dim(matrix.reshape(-1, *matrix.shape[2:]), 0, None, len(matrix) + 1)


def add_to_diagonal(matrix: Array, vector: Array) -> Array:
    return jnp.where(_identity(matrix) > 0, matrix + vector, matrix)


def _identity(like: Array) -> np.ndarray:
    return np.eye(len(like), dtype=like.dtype).reshape(like.shape[:2] + (1,) * (like.ndim - 2))


def _least_pivot(like: Array) -> float:
    return 32 * float(jnp.finfo(like.dtype).eps)
