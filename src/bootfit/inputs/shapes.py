"""Broadcasting columns into fits × points, and padding the points to a few sizes."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import jax
import numpy as np

from bootfit.core.data import Data
from bootfit.errors import InputError
from bootfit.inputs.columns import Column

#: Rows are counted in 32-bit integers.
MOST_POINTS = 2**30


def batch_shape(columns: Data, points: tuple[int, ...], reference: str) -> tuple[int, ...]:
    """The leading axes of x and y, or of the rows. The other columns must fit within them."""
    if prod(points) > MOST_POINTS:
        raise InputError(
            f"{prod(points):,} points in one fit are over the limit of {MOST_POINTS:,}"
        )
    batch: tuple[int, ...] = ()
    values = jax.tree.leaves((columns.y, columns.x, columns.rows))
    others = jax.tree.leaves(replace(columns, x=None, y=None, rows=None))
    for column in values + others:
        tail = column.shape[-len(points) :]
        if any(have not in (1, want) for have, want in zip(tail[::-1], points[::-1], strict=False)):
            raise InputError(
                f"{column.title} has {_size(tail)}, but {reference} has {_size(points)}; "
                "give one value for each point, on the last axis"
            )
        try:
            joint = np.broadcast_shapes(batch, column.shape[: -len(points)])
        except ValueError:
            raise InputError(
                f"{column.title} has shape {column.shape}, which does not broadcast against "
                f"the other arrays' {batch + points}"
            ) from None
        if any(column is value for value in values):
            batch = joint
        elif joint != batch:
            raise InputError(
                f"{column.title} has shape {column.shape}, but the data have shape "
                f"{batch + points}; {_remedy(column, points)}"
            )
    return batch


def _remedy(column: Column, points: tuple[int, ...]) -> str:
    remedy = "give one value for each point, or repeat y to fit it once for each set of values"
    if "err" not in column.argument:
        return remedy
    if column.shape[-len(points) - 1] == 2:
        return f"for asymmetric errors use bootfit.symmetric_error; otherwise {remedy}"
    if column.shape[-2:] == points * 2:
        return f"give a covariance between rows as ycov; otherwise {remedy}"
    return remedy


def flatten_points(column: Column, points: tuple[int, ...]) -> Column:
    """The column with one axis of points, of full length unless one value stands for all."""
    lead, inner = column.shape[: -len(points)], column.values.shape[len(column.shape) :]
    tail = points if prod(column.shape[-len(points) :]) != 1 else (1,) * len(points)

    def flat(array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array, lead + tail + inner).reshape(*lead, prod(tail), *inner)

    mask = None if column.mask is None else flat(column.mask)
    return replace(column, values=flat(column.values), mask=mask)


def select_members(column: Column, batch: tuple[int, ...], members: np.ndarray) -> Column:
    """Shape (members, points, …), or (1, points, …) if every member has the same values."""
    own = column.values.shape[len(column.shape) - 1 :]

    def select(array: np.ndarray) -> np.ndarray:
        if prod(column.shape[:-1]) == 1:
            return array.reshape(1, *own)
        spread = np.broadcast_to(array, batch + own)
        if len(batch) > 1:
            return spread[np.unravel_index(members, batch)]
        in_a_row = np.all(np.diff(members) == 1)
        return spread[members[0] : members[-1] + 1] if in_a_row else spread[members]

    mask = None if column.mask is None else select(column.mask)
    return replace(column, values=select(column.values), mask=mask)


def split(items: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (items[first : first + size] for first in range(0, len(items), size))


def padded_size(n: int, *, coarse: bool = False) -> int:
    """The compiled size for ``n`` rows. Steps get finer as padding starts to cost real time.

    ``coarse`` is for groups, where every size that occurs has to be compiled.
    """
    if coarse:
        size = 32
        while size < n:
            size *= 4 if size < 2048 else 2
        return size
    octave = max(int(n - 1).bit_length(), 5)
    step = 2 ** (octave - (0 if octave <= 8 else 2 if octave <= 11 else 3))
    return max(-(-n // step), 1) * step


def _size(shape: tuple[int, ...]) -> str:
    return f"length {shape[0]}" if len(shape) == 1 else f"shape {shape}"
