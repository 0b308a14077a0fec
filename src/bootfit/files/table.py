"""The table that :func:`read_table` returns."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bootfit.files.cells import Cells
from bootfit.files.names import ColumnError, Key, find_column
from bootfit.inputs.columns import read_variable


class Measurements(NamedTuple):
    """A column's numbers, each of shape (N,)."""

    values: np.ma.MaskedArray
    #: Masked where a cell has none.
    errors: np.ma.MaskedArray
    #: True where a cell is such a limit.
    upper: np.ndarray
    lower: np.ndarray


class Table(Mapping[str, np.ma.MaskedArray]):
    """Masked columns by name; a case-blind name or a 1-based number in the file works too.

    Each has shape (N,), and holds float64, datetime64, timedelta64, long integers or text. A
    column with errors or limits in its cells is text, which a fit and ``measurements`` read.

    Attributes
    ----------
    units : dict
        The unit of each column for which the file gives one.
    n_rows, n_filtered : int
        How many rows the filters kept, and how many they dropped.

    Examples
    --------
    >>> table = bootfit.read_table("run.csv")
    >>> table.name(2), table.number("FLUX"), table.locate(0)
    ('flux', 2, 'line 2')
    """

    def __init__(
        self, cells: Cells, columns: Mapping[int, np.ma.MaskedArray], kept: np.ndarray
    ) -> None:
        self._file_names, self._locate, self._kept = list(cells.names), cells.locate, kept
        # A mapping needs distinct keys, so columns that share a name carry their number.
        counts = Counter(self._file_names)
        self._names = [
            f"{name} (column {i})" if counts[name] > 1 else name
            for i, name in enumerate(self._file_names, 1)
        ]
        self._numbers = {name: i for i, name in enumerate(self._names, 1)}
        self._columns = {self._names[i]: column for i, column in columns.items()}
        self.units = {self._names[i]: cells.units[i] for i in columns if cells.units[i]}
        self.n_rows = int(np.count_nonzero(kept))
        self.n_filtered = len(kept) - self.n_rows

    def name(self, key: Key) -> str:
        """The name that the file gives a column, or ``col1``, ``col2``, ... if it gives none."""
        return str(key) if key in self._numbers else self._names[find_column(self._file_names, key)]

    def number(self, key: Key) -> int:
        """A column's place in the file, from 1."""
        return self._numbers[self.name(key)]

    def locate(self, row: int) -> str:
        """Where a 0-based row of this table is in the file, such as ``"line 17"``."""
        return self._locate(int(np.flatnonzero(self._kept)[row]))

    def measurements(self, key: Key) -> Measurements:
        """The values, errors and limits in a column of cells such as ``1.2 ± 0.1`` and ``<0.5``.

        Parameters
        ----------
        key : str or int
            The column's name or 1-based number.

        Returns
        -------
        values, errors : masked arrays of shape (N,)
            An error is masked where its cell has none.
        upper, lower : boolean arrays of shape (N,)
            True where a cell is such a limit.

        Examples
        --------
        >>> values, errors, upper, lower = bootfit.read_table("run.csv").measurements("flux")
        """
        column = read_variable(f"column {self.name(key)!r}", self.name(key), self)
        errors = getattr(column, "errors", np.full(self.n_rows, np.nan))
        limits = (getattr(column, side, np.zeros(self.n_rows, bool)) for side in ("upper", "lower"))
        values = np.ma.array(column.values, mask=np.ma.getmaskarray(self[key]))
        return Measurements(values, np.ma.masked_invalid(errors), *limits)

    def clone(self) -> Table:
        """A table with columns of its own."""
        table = copy.copy(self)
        table._columns = {name: column.copy() for name, column in self._columns.items()}
        return table

    def __getitem__(self, key: Key) -> np.ma.MaskedArray:
        name = self.name(key)
        if name not in self._columns:
            raise ColumnError(f"column {name!r} was not loaded; the table has {', '.join(self)}")
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"<Table of {self.n_rows} rows: {', '.join(self)}>"
