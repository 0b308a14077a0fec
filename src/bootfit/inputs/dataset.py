"""The checked rows of a fit or batch of fits, handed out a few members at a time."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from bootfit.core.data import Data, Grid
from bootfit.errors import InputError
from bootfit.inputs.census import SLAB, CheckedRows
from bootfit.inputs.columns import Column
from bootfit.inputs.labels import encode_groups, lists_names
from bootfit.inputs.shapes import padded_size, split


@dataclass(frozen=True)
class Dataset(CheckedRows):
    """Hands out the rows in use as padded arrays."""

    @property
    def layout(self) -> Data:
        """All that was given, for a model to settle on."""
        return replace(self.columns, ycov=self.ycov)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The padded size of each member."""
        if self.groups is None:
            longest = self.census.counts.max() if self.repeat else self.n_points
            return np.broadcast_to(padded_size(int(longest)), (len(self),))
        distinct, back = np.unique(self.census.counts, return_inverse=True)
        return np.array([padded_size(int(n), coarse=True) for n in distinct])[back]

    @cached_property
    def repeats(self) -> np.ndarray | None:
        """Each member's total count, if whole counts stand for rows not written out."""
        if self.columns.counts is None or self.repeat:
            return None
        counts = np.nan_to_num(self.columns.counts.values, posinf=0)
        if np.any(counts != np.round(counts)) or counts.max() <= 1:
            return None
        return self.for_each_member(lambda data: data.counts.sum(1))

    @cached_property
    def design_effect(self) -> np.ndarray:
        """Kish's mean w² / (mean w)² of each member's relative weights; 1 if they are equal."""

        def effect(data: Data) -> np.ndarray:
            counts = data.weights > 0 if data.counts is None else data.counts
            with np.errstate(invalid="ignore"):
                weights = data.weights / data.weights.max(1, keepdims=True)
                n, first, second = (np.sum(counts * weights**k, 1) for k in range(3))
                return np.where(n * second > (1 + 1e-10) * first**2, n * second / first**2, 1)

        return np.ones(len(self)) if self.columns.weights is None else self.for_each_member(effect)

    @cached_property
    def blank_errors(self) -> int:
        """How many limits in use have no error of their own."""
        if self.columns.upper is None and self.columns.lower is None:
            return 0

        def count(data: Data) -> np.ndarray:
            errors = jax.tree.leaves((data.xerr, data.yerr, data.cov))
            blank = [np.isnan(e).reshape(*data.y.shape, -1).any(2) for e in errors]
            return np.sum(np.any(blank, 0) & (data.weights > 0), 1)

        return int(self.for_each_member(count).sum())

    def for_each_member(self, summarise: Callable[[Data], np.ndarray]) -> np.ndarray:
        """One number for each member, from ``take``'s arrays for some of them at a time."""
        found = np.empty(len(self))
        for members, data in self._walk():
            found[members] = summarise(data)
        return found

    def batches(self) -> Iterator[Data]:
        """``take``'s arrays for every member, some at a time."""
        return (data for _, data in self._walk())

    def ycov_of(self, member: int) -> np.ndarray:
        assert self.ycov is not None
        return self.ycov[np.unravel_index(member, self.axes)] if self.ycov.ndim > 2 else self.ycov

    def labels(self, argument: str, value: Any) -> np.ndarray:
        """An integer code for each point, or −1, from labels or the names of columns."""
        if self.table is None and isinstance(value, str):
            raise InputError(
                f"{argument}={value!r} is a column name, but this fit holds no table (a saved fit "
                "keeps only the columns that it used); pass the labels themselves"
            )
        if self.table_rows is None or not lists_names(value, self.n_points):
            return encode_groups(argument, value, self.table, self.n_points)[1]
        return encode_groups(argument, value, self.table, len(self.table_rows))[1][self.table_rows]

    def positions(self, members: np.ndarray) -> np.ndarray:
        """Which point stands in each padded row of these members, which share a size; −1 pads."""
        slots = np.arange(self.sizes[members[0]])
        filled = slots < self.census.counts[members, None]
        if self._uses_every_point:
            return np.where(filled, slots, -1)
        positions = np.full(filled.shape, -1)
        if self.groups is None:
            uses = np.broadcast_to(self._uses(members), (len(members), self.n_points))
            positions[filled] = np.repeat(
                np.tile(np.arange(self.n_points), len(members)), uses.ravel()
            )
        else:
            order, starts = self._group_order
            positions[filled] = order[(starts[members, None] + slots)[filled]]
        return positions

    def take(self, members: np.ndarray) -> Data:
        """Arrays of shape (members, padded size, …), with the rows in use first.

        The error that a limit leaves blank is NaN.
        """
        size = self.sizes[members[0]]
        filled = np.arange(size) < self.census.counts[members, None]
        positions = None if self._uses_every_point else np.maximum(self.positions(members), 0)

        def pad(column: Column, dtype: Any = float) -> np.ndarray:
            values = column.values
            padded = np.zeros((len(members), size, *values.shape[2:]), dtype)
            if positions is None or values.shape[1] == 1:
                padded[:, : self.n_points if positions is None else size] = values
            else:
                lane = np.arange(len(values))[:, None]
                padded[:] = values[lane, positions]
            return padded

        selected = self._select(members)
        data = jax.tree.map(pad, replace(selected, rows=None))
        weights = np.where(filled, 1.0 if data.weights is None else data.weights, 0)
        counts = None if data.counts is None or self.repeat else np.where(filled, data.counts, 0)
        rows = jax.tree.map(lambda column: pad(column, row_type(column)), selected.rows)
        return replace(data, weights=weights, rows=rows, counts=counts)

    @cached_property
    def grid_lengths(self) -> np.ndarray:
        """How many points each member has, in use or not."""
        if self.group_codes is None:
            return np.full(len(self), self.n_points)
        return np.bincount(self.group_codes[self.group_codes >= 0], minlength=len(self))

    def grid(self, members: np.ndarray) -> Grid:
        """All of x for members of one grid length, with the places of ``take``'s rows in it."""
        places, length = np.maximum(self.positions(members), 0), self.grid_lengths[members[0]]
        points = np.broadcast_to(np.arange(length), (len(members), length))
        if self.group_codes is not None:
            order, starts = self._grid_order
            points = order[starts[members, None] + points]
            places = np.minimum([*map(np.searchsorted, points, places, strict=True)], length - 1)

        def spread(column: Column) -> np.ndarray:
            values = np.broadcast_to(column.values, (len(members), self.n_points))
            return np.take_along_axis(values, points, 1).astype(float)

        return Grid(jax.tree.map(spread, self._select(members).x), places.astype(np.int32))

    def counts(self, members: np.ndarray) -> np.ndarray:
        """How many rows each of ``take``'s rows stands for."""
        if self.columns.counts is not None and not self.repeat:
            return self.take(members).counts
        return 1.0 * (np.arange(self.sizes[members[0]]) < self.census.counts[members, None])

    def place(self, members: np.ndarray, values: np.ndarray, into: np.ndarray) -> None:
        """Write values laid out like ``take``'s into an array from ``blank``."""
        positions = self.positions(members)
        lane, slot = np.nonzero(positions >= 0)
        flat = into.reshape(-1, self.n_points)
        flat[members[lane] if self.groups is None else 0, positions[lane, slot]] = values[
            lane, slot
        ]

    def blank(self) -> np.ndarray:
        """NaN for every point, in the shape of the input."""
        return np.full(self.axes + self.points, np.nan)

    def member(self, index: int) -> Dataset:
        """One member as a data set of its own."""
        selected = self._select(np.array([index]))
        rows: Any = slice(None) if self.group_codes is None else self.group_codes == index

        def cut(array: np.ndarray | None) -> Any:
            return array if array is None else array[0] if array.shape[1] == 1 else array[0][rows]

        columns = jax.tree.map(
            lambda c: replace(c, values=cut(c.values), mask=cut(c.mask)), selected
        )
        points = self.points if self.groups is None else (int(rows.sum()),)
        table_rows = None if self.groups is None else rows
        ycov = None if self.ycov is None else self.ycov_of(index)[rows][:, rows]
        kept = {"ycov": ycov, "table": self.table, "table_rows": table_rows}
        return Dataset(columns, (), points, self.omit_nan, **kept)

    def digest(self) -> str:
        """Equal for equal data, however it was typed or laid out in memory."""
        digest = hashlib.sha256(repr((self.shape, self.repeat)).encode())
        if self.ycov is not None:
            digest.update(self.ycov.tobytes())
        for members, data in self._walk():
            used = data.weights > 0
            # Counts are digested as the weights, and any relative weights beside them.
            counts = 1.0 * used if data.counts is None else data.counts
            relative = data.weights if np.any(data.weights != used) else None
            data = replace(data, weights=counts, counts=relative)
            for path, leaf in jax.tree.leaves_with_path(data):
                digest.update(jax.tree_util.keystr(path).encode())
                digest.update(leaf[used].tobytes())
            digest.update(self.census.counts[members].astype("<i8").tobytes())
        return digest.hexdigest()

    @property
    def _uses_every_point(self) -> bool:
        return self.groups is None and not self.repeat and not self.census.left_out

    @cached_property
    def _group_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The points in use, sorted by group, and where each group begins."""
        assert self.group_codes is not None
        used = np.repeat(np.arange(self.n_points), self._uses(np.zeros(1, int))[0])
        counts = self.census.counts
        return used[np.argsort(self.group_codes[used], kind="stable")], np.cumsum(counts) - counts

    @cached_property
    def _grid_order(self) -> tuple[np.ndarray, np.ndarray]:
        """Every point, sorted by group, and where each group begins."""
        assert self.group_codes is not None
        order = np.argsort(self.group_codes, kind="stable")
        return order, np.searchsorted(self.group_codes[order], np.arange(len(self)))

    def _walk(self) -> Iterator[tuple[np.ndarray, Data]]:
        """Members of one size, some at a time, with ``take``'s arrays for them."""
        for size in np.unique(self.sizes):
            for members in split(np.flatnonzero(self.sizes == size), max(SLAB // size, 1)):
                yield members, self.take(members)


def row_type(column: Column) -> Any:
    """Whole numbers stay whole for a user's likelihood, which may index with them."""
    return {"b": bool, "f": float}.get(column.values.dtype.kind, np.int64)


def measured_rows(data: Data) -> np.ndarray:
    """Among ``take``'s rows, those that are in use and are no limits."""
    return (data.weights > 0) & ~np.any(jax.tree.leaves((data.upper, data.lower)), 0)
