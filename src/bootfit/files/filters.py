"""Row filters such as ``z < 0.1``."""

import operator
import re
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np

from bootfit.errors import InputError
from bootfit.files.cells import as_text
from bootfit.files.notation import BLANK_MARKERS, LONG, POINT, ROUNDED_ID, Notation, typed_number
from bootfit.inputs.date_text import is_time, parse_times
from bootfit.inputs.measurements import Measurement, parse_measurement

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
    def parse(cls, expression: str) -> Filter:
        parts = FILTER.fullmatch(normalize("NFC", expression))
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
            for row in np.flatnonzero(bad):
                if found := parse_measurement(notation.measurement(str(cells[row])) or ""):
                    passes[row], bad[row] = self._judge(found)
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
        if (ordering or self.text not in texts) and is_time(self.text):
            return self._by_date(texts, notation)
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

    def _judge(self, cell: Measurement) -> tuple[bool, bool]:
        """Whether a cell passes, and whether that depends on where beyond its limit it lies."""
        assert self.number is not None
        compare, beyond = COMPARISONS[self.symbol], np.inf * (-1 if cell.upper else 1)
        if not (cell.upper or cell.lower):
            return compare(cell.value, self.number), False
        near, far = (
            compare(end, self.number) for end in (np.nextafter(cell.value, beyond), beyond)
        )
        return near, near != far

    def _by_date(self, texts: np.ndarray, notation: Notation) -> tuple[np.ndarray, np.ndarray]:
        compare, title = COMPARISONS[self.symbol], f"the filter on {self.column!r}"
        dated = np.array([is_time(text) for text in texts.tolist()])
        if not dated.any():
            return compare(texts, self.text) & (compare is operator.ne), dated
        # The value joins the column, so that both are read in one order and on one clock.
        cells = [*np.where(dated, texts, "").tolist(), self.text]
        times = parse_times(cells, lambda _: title, notation.date_order).values
        words = ~dated & ~np.array([notation.is_gap(text) for text in texts.tolist()])
        return compare(times[:-1], times[-1]), words & (compare not in (operator.eq, operator.ne))


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
