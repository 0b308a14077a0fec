"""The arrays that a command fits, each a column of the file or a constant."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from bootfit.core.data import Relative
from bootfit.files import Table
from bootfit.inputs.columns import Column, read_column

LABELS, FLAGS = ("strata", "clusters"), ("upper", "lower")


class Columns(dict[str, Any]):
    """Arrays by their role in the fit, which still know their names and lines in the file."""

    def __init__(self, table: Table | None = None) -> None:
        self.table = table
        self.names: dict[str, str] = {}
        self.units: dict[str, str] = {}
        #: The roles of the columns that make the groups.
        self.by: list[str] = []

    def add(self, role: str, name: str, values: Any) -> None:
        self[role], self.names[role] = values, name

    def name(self, role: str) -> str:
        return self.names[role]

    def locate(self, row: int) -> str:
        if self.table is None:
            y, x = np.unravel_index(row, self["z"].shape)
            return f"pixel x = {x}, y = {y}"
        return self.table.locate(row)

    def given(self, *roles: str) -> dict[str, Any]:
        """Keyword arguments for those of ``roles`` that are present."""
        return {
            role: self[role] if isinstance(self[role], Relative) else role
            for role in roles
            if role in self
        }


def constant_in(key: str) -> float | None:
    """The number that ``key`` spells, unless it could be the number of a column."""
    is_number = re.fullmatch(r"([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)( ?%)?", key)
    if is_number and is_number[4]:
        return float(is_number[1]) / 100
    return float(key) if is_number and not (key.isdecimal() and int(key)) else None


def numbers_in(table: Table, key: str, unused: Any = False) -> Column:
    """A column or a constant, masked in its gaps and in the ``unused`` rows."""
    if (constant := constant_in(key)) is not None:
        column = Column(key, np.full(table.n_rows, constant), name=f"constant {key}")
    else:
        column = read_column(f"column {table.name(key)!r}", key, table)
    return replace(column, mask=np.ma.getmaskarray(column.masked) | unused)
