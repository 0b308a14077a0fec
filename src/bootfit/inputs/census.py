"""All the data of a fit or batch of fits: which rows are used, and whether they are sound."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np

from bootfit.core.data import Data
from bootfit.errors import InputError
from bootfit.inputs import rules
from bootfit.inputs.columns import Column, place_of
from bootfit.inputs.labels import as_tuples
from bootfit.inputs.shapes import select_members, split

#: Values scanned at a time, so that a mapped file is never read into memory whole.
SLAB = 2**20


class Census(NamedTuple):
    #: The rows that each member uses.
    counts: np.ndarray
    #: How many points were left out, by reason.
    left_out: dict[str, int]


@dataclass(frozen=True)
class CheckedRows:
    """Columns whose last axis holds the points. The members are leading axes, or groups."""

    columns: Data
    #: The leading axes.
    axes: tuple[int, ...]
    #: The shape of the points as the user gave them.
    points: tuple[int, ...]
    omit_nan: bool = False
    #: The groups' labels or, if several columns made them, an array for each column by name.
    group_labels: np.ndarray | dict[str, np.ndarray] | None = None
    #: Each point's place in ``groups``, or −1.
    group_codes: np.ndarray | None = None
    #: Whether whole-number counts are handed out as repeated rows.
    repeat: bool = False
    #: Whether a point with no error at all is a mistake.
    needs_errors: bool = False
    #: Whether y must be a count.
    counted: bool = False
    #: The covariance between the points, once or with the leading axes.
    ycov: np.ndarray | None = field(default=None, repr=False)
    #: The ``data=`` table as it was, for later column names and for naming lines of a file.
    table: Any = field(default=None, repr=False)
    #: Which of the table's rows these points are; None for all.
    table_rows: np.ndarray | None = field(default=None, repr=False)

    @cached_property
    def groups(self) -> np.ndarray | None:
        """Each group's label, which is a tuple if several columns made it."""
        labels = self.group_labels
        return as_tuples(labels) if isinstance(labels, dict) else labels

    @property
    def group_columns(self) -> dict[str, np.ndarray]:
        """The labels as columns of a table."""
        labels = self.group_labels
        return labels if isinstance(labels, dict) else {} if labels is None else {"group": labels}

    def find_group(self, label: Any) -> np.ndarray:
        """True for the group with this label, if there is one."""
        columns = self.group_columns.values()
        parts = label if isinstance(label, tuple) else (label,)
        if len(parts) != len(columns):
            return np.zeros(len(self), bool)
        return np.all([c == part for c, part in zip(columns, parts, strict=True)], 0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.axes if self.groups is None else (len(self.groups),)

    def __len__(self) -> int:
        return prod(self.shape)

    @property
    def n_points(self) -> int:
        return prod(self.points)

    @cached_property
    def census(self) -> Census:
        """Check every value, and count the rows that each member uses."""
        left_out: Counter[str] = Counter()
        counts = []
        for members in self._slabs():
            uses = self._uses(members, left_out)
            counts.append(np.broadcast_to(uses.sum(1), members.shape))
        if self.groups is not None and self.group_codes is not None:
            codes = np.repeat(self.group_codes, uses[0])
            counts = [np.bincount(codes, minlength=len(self.groups))]
        return Census(np.concatenate(counts), dict(+left_out))

    def _slabs(self) -> Iterator[np.ndarray]:
        return split(np.arange(prod(self.axes)), max(SLAB // max(self.n_points, 1), 1))

    def _select(self, members: np.ndarray, blank: float = np.nan) -> Data:
        selected = jax.tree.map(lambda c: select_members(c, self.axes, members), self.columns)
        return rules.fill_errors_of_limits(selected, blank)

    def _uses(self, members: np.ndarray, left_out: Counter[str] | None = None) -> np.ndarray:
        """How often each point is used: shape (members or 1, points).

        With ``left_out``, also count the reasons and raise for a value that breaks a rule.
        """
        data = self._select(members, blank=0)
        columns: list[Column] = jax.tree.leaves(data)
        unsound = [rules.unsound(c, data) for c in columns]
        reasons = {
            "masked": [rules.over_point(np.any, c, c.mask) for c in columns if c.mask is not None],
            "unlabelled": [] if self.group_codes is None else [self.group_codes < 0],
            "of weight 0": [c.values == 0 for c in jax.tree.leaves((data.weights, data.counts))],
            "not finite": unsound if self.omit_nan else [],
        }
        used = np.ones((1, self.n_points), bool)
        for reason, masks in reasons.items():
            if masks:
                dropped = used & reduce(np.logical_or, masks)
                used = used & ~dropped
                if left_out is not None:
                    left_out[reason] += int(dropped.sum()) * len(members) // len(dropped)
        if left_out is not None:
            remedy = 'mend it, mask it, or pass nan_policy="omit" to leave such rows out'
            found = [rules.Breach(c, bad, remedy) for c, bad in zip(columns, unsound, strict=True)]
            for breach in (*found, *rules.breaches(data, self.needs_errors, self.counted)):
                if breach.where.any() and (where := breach.where & used).any():
                    raise self._complaint(breach, members, *np.argwhere(where)[0])
        if self.repeat:
            return np.where(used, data.counts.values, 0).astype(int)
        return used

    def _complaint(
        self, breach: rules.Breach, members: np.ndarray, lane: int, point: int
    ) -> InputError:
        values = breach.column.values
        value = values[lane % len(values), point % values.shape[1]]
        shown = "invalid" if value.ndim else "NaN" if value != value else f"{value:g}"
        place = place_of(self.table, int(point))
        if len(self.points) > 1 and not hasattr(self.table, "locate"):
            place = f"index {_index(point, self.points)}"
        if self.axes:
            place += f" of set {_index(members[lane], self.axes)}"
        return InputError(f"{breach.column.title} is {shown} at {place}: {breach.complaint}")


def _index(flat: int, shape: tuple[int, ...]) -> Any:
    index = tuple(int(i) for i in np.unravel_index(flat, shape))
    return index if len(index) > 1 else index[0]
