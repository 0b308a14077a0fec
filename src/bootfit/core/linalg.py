"""Small symmetric systems, solved with array operations that batch well on any device."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


def solve_free(matrix: Array, right: Array, free: ArrayLike = True) -> tuple[Array, Array]:
    """Solve the ``free`` block of a symmetric system for (P, K) right-hand sides.

    Returns the solution, 0 outside the block, and the pivots as fractions of the diagonal.
    A pivot that is not positive is replaced by its size, so a Newton step always leads downhill.
    """
    size = len(matrix)
    index = jnp.arange(size)
    free = jnp.broadcast_to(free, (size,))
    matrix = jnp.where(free[:, None] & free, matrix, jnp.eye(size, dtype=matrix.dtype))
    diagonal = abs(jnp.where(index[:, None] == index, matrix, 0).sum(1))
    diagonal = jnp.where(diagonal > 0, diagonal, 1)
    least = _least_pivot(matrix)

    def eliminate(k: Array, table: Array) -> Array:
        row = lax.dynamic_index_in_dim(table, k, 0, allow_negative_indices=False)
        column = lax.dynamic_index_in_dim(table, k, 1, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(row, k, 1, allow_negative_indices=False)
        scale = lax.dynamic_index_in_dim(diagonal, k, keepdims=False, allow_negative_indices=False)
        row = row * (1 / jnp.maximum(abs(pivot), least * scale))
        reduced = jnp.where((index == k)[:, None], row, table - column * row)
        # Column k is finished with, so from here on it keeps the pivot.
        place = jnp.arange(table.shape[1])
        return jnp.where(place > k, reduced, jnp.where(place == k, pivot / scale, table))

    table = jnp.concatenate([matrix, jnp.where(free[:, None], right, 0)], axis=1)
    table = lax.fori_loop(0, size, eliminate, table)
    return table[:, size:], table[0, :size]


def invert_free(matrix: Array, free: ArrayLike = True) -> tuple[Array, Array]:
    """The inverse of the ``free`` block, and whether that block is safely positive definite."""
    inverse, pivots = solve_free(matrix, jnp.eye(len(matrix), dtype=matrix.dtype), free)
    # Rounding can leave a singular matrix with fair pivots, but not with a fair inverse.
    inflation = jnp.diag(inverse) * jnp.diag(matrix)
    return inverse, is_definite(pivots) & jnp.all(inflation * _least_pivot(matrix) < 1)


def is_definite(pivots: Array) -> Array:
    return jnp.all(pivots > _least_pivot(pivots))


def _least_pivot(like: Array) -> float:
    return 32 * float(jnp.finfo(like.dtype).eps)
