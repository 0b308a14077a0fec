"""Row filters such as ``z < 0.1``."""

import operator
import re
from dataclasses import dataclass

import numpy as np

from bootfit.errors import InputError
from bootfit.files.cells import as_text
from bootfit.files.notation import BLANK_MARKERS, LONG, POINT, ROUNDED_ID, Notation, typed_number

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
FILTER = re.compile(
    rf"""\s*("[^"]+"|'[^']+'|[^<>=!]+?)\s*({"|".join(COMPARISONS)})"""
    r"""\s*("[^"]*"|'[^']*'|[^<>=]*?)\s*"""
)


@dataclass(frozen=True)
class Filter:
    column: str
    symbol: str
    text: str
    number: float | None  # None where cells are compared as text

    @classmethod
    def parse(cls, expression: str) -> "Filter":
        parts = FILTER.fullmatch(expression)
        if not parts or not (parts[3] or parts[2] in ("==", "=", "!=")):
            raise InputError(
                f"cannot understand the filter {expression!r}; write one COLUMN OP VALUE for each "
                "--where, with OP one of == != < <= > >="
            )
        column, symbol, value = parts.groups()
        return cls(_unquoted(column), symbol, _unquoted(value), typed_number(value))

    @property
    def needs_spelling(self) -> bool:
        """Whether the cells' values as doubles are not enough to judge them."""
        return self.number is None or self._is_long

    @property
    def _is_long(self) -> bool:
        return abs(self.number or 0) >= LONG and POINT.number(self.text) is not None

    def apply(self, cells: np.ndarray, notation: Notation) -> tuple[np.ndarray, np.ndarray]:
        """Which rows pass, and which cannot be judged because their cell is not a number."""
        compare = COMPARISONS[self.symbol]
        ordering = compare not in (operator.eq, operator.ne)
        if self.number is not None:
            values, bad = notation.numbers(cells)
            with np.errstate(over="ignore"):
                passes = compare(values, self.number)
            if not ordering:  # a word is simply unequal, but 1,234 might be equal
                bad[bad] = [typed_number(cell) is not None for cell in cells[bad].tolist()]
            if self._is_long:  # catalogue numbers that differ may be equal as doubles
                tied = values == self.number
                texts, wanted = as_text(cells[tied]).tolist(), POINT.exact(self.text)
                own = notation if cells.dtype.kind == "U" else POINT
                passes[tied] = [compare(own.exact(text), wanted) for text in texts]
                if self.text.lstrip("+-").isdecimal():
                    bad[tied] = [ROUNDED_ID.fullmatch(text) is not None for text in texts]
            return passes, bad
        texts = as_text(cells)
        none = np.zeros(len(cells), bool)
        # NaN and NA ask for the gaps of a numeric column, but are plain words in a text column.
        if not self.text or self.text.lower() in BLANK_MARKERS or ordering:
            values, words = notation.numbers(cells)
            if ordering and not words.any():
                raise InputError(
                    f"column {self.column!r} holds numbers, but the filter compares it with "
                    f"{self.text!r}, which is not one"
                )
            if not self.text or not words.any():
                return compare(np.isnan(values) & ~words, True), none
        passes = compare(texts, self.text)
        return passes & (texts != "") if ordering else passes, none


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
