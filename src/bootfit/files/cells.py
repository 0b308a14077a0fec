"""What every format's reader is asked, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np

from bootfit.files.names import Key
from bootfit.files.notation import Notation


@dataclass(frozen=True)
class Request:
    keys: tuple[Key, ...]  # every column that the user mentions
    whole: bool  # whether the others are wanted too
    text_keys: tuple[Key, ...]  # those whose spelling matters
    missing: tuple[str, ...]
    encoding: str | None
    delimiter: str | None
    decimal: str | None
    sheet: Key | None
    date_order: str | None

    def notation(self, decimal: str = ".") -> Notation:
        """``decimal`` is the mark to assume if the user stated none."""
        stated = self.decimal is not None
        return Notation(self.missing, self.decimal or decimal, stated, self.date_order)


@dataclass(frozen=True)
class Cells:
    """A table before any filter or check.

    ``column(index, rows)`` is an array of stripped strings, or of numbers where the reader has
    them already. ``loaded`` is for the formats in which people add totals: the columns that were
    read, and in which to look for one.
    """

    names: Sequence[str]
    units: Sequence[str]
    n_rows: int
    column: Callable[[int, slice], np.ndarray]
    locate: Callable[[int], str]
    notation: Notation
    loaded: Sequence[int] = ()


def as_text(column: np.ndarray) -> np.ndarray:
    """A column as strings, with the empty string for a gap."""
    if column.dtype.kind == "U":
        # An accent may be part of its letter or follow it, and both must make one label.
        texts = column.tolist()
        composed = "".join(texts).isascii()
        return column if composed else np.array([normalize("NFC", text) for text in texts])
    values = np.ma.getdata(column)
    return np.where(np.ma.getmaskarray(column) | (values != values), "", values.astype(str))
