"""From the text of cells to numbers."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np

from bootfit.inputs.measurements import doubt_about, parse_measurement

BLANK_MARKERS = frozenset(
    {"", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "indef", "?"}
    | {"-", "--", "---", "–", "—", ".", "...", "…", r"\nodata"}
)
TRUTH_VALUES = {"true": "1", "false": "0"}
TWO_READINGS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
PLAIN_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([ed][+-]?\d+)?|inf|infinity)")
# A plain space is left out, because "1 234" may be two cells.
GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([,'’])\d{3}(\1\d{3})*(\.\d*)?")
#: From here up, a double cannot tell one whole number from the next.
LONG = 2**53
#: A 64-bit identifier that has been through a float, as in 5.85349871319053E+18.
ROUNDED_ID = re.compile(r"[+-]?\d[.,]\d{12,}[eE]\+?1[5-9]")
MARKED = re.compile(r"[±(<>≤≥⩽⩾]|\+/?[-−]")
#: One of the numbers in a cell such as 1,2 ± 0,1.
DIGITS = re.compile(r"[.,]?\d(?:[\d.,'’]*\d)?")
SWAP_MARKS = str.maketrans(".,", ",.")
TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "\xa0": "'", "\u202f": "'", "\u2009": "'"})


@dataclass(frozen=True)
class Notation:
    """How one table writes its numbers and its gaps."""

    missing: tuple[str, ...] = ()
    decimal: str = "."
    # Only the user's word for the decimal mark makes the other mark in 1,234 a thousands mark.
    stated: bool = False
    date_order: str | None = None

    def number(self, cell: str) -> float | None:
        """The cell's value: NaN for a gap, and None if it is not a number."""
        text = self.plain(cell)
        return None if text is None else float(text)

    def exact(self, cell: str) -> Decimal:
        """The value of a cell that is a number, with all its digits."""
        return Decimal(self.plain(cell) or "nan")

    def measurement(self, cell: str) -> str | None:
        """A cell that holds an error or a limit, with decimal points; None for any other."""
        text = DIGITS.sub(lambda digits: self.plain(digits[0], gaps=False) or "?", cell)
        return text if parse_measurement(text) else None

    def is_gap(self, cell: str) -> bool:
        return cell.lower() in BLANK_MARKERS or cell in self.missing

    def plain(self, cell: str, gaps: bool = True) -> str | None:
        """The cell as Python spells numbers, if it is one."""
        text = cell.lower()
        if gaps and self.is_gap(cell):
            return "nan"
        if not text.isascii():
            text = text.translate(TYPOGRAPHY)
        if self.decimal == ",":
            text = text.translate(SWAP_MARKS)
        if PLAIN_NUMBER.fullmatch(text):
            return text.replace("d", "e")
        grouped = GROUPED_NUMBER.fullmatch(text)
        if grouped and (self.stated or not TWO_READINGS.fullmatch(text)):
            return text.replace(grouped[1], "")
        return TRUTH_VALUES.get(text)

    def numbers(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A column's values, NaN where there is none, and which of its cells are not numbers."""
        bad = np.zeros(len(cells), bool)
        if cells.dtype.kind == "U":
            parsed = [self.number(text) for text in cells.tolist()]
            values, bad[:] = np.array(parsed, float), [value is None for value in parsed]
        else:
            # float32 stays so for now, or its -99.9 would not equal the -99.9 that the user typed.
            values = np.ma.filled(cells if cells.dtype.kind == "f" else cells.astype(float), np.nan)
        for marker in self.missing_numbers:
            with np.errstate(over="ignore"):
                values = np.where(values == marker, np.nan, values)
        return values, bad

    @cached_property
    def missing_numbers(self) -> list[float]:
        return [value for value in map(typed_number, self.missing) if value is not None]

    def complaint(self, cell: str) -> str:
        """Why a cell is not a number, and the remedy."""
        if doubt := doubt_about(cell.translate(SWAP_MARKS) if self.decimal == "," else cell):
            return f"{cell!r} {doubt}"
        if self.measurement(cell):
            return f"{cell!r} is a limit that may or may not pass the filter; change the filter"
        if any(TWO_READINGS.fullmatch(part.translate(TYPOGRAPHY)) for part in _numbers_in(cell)):
            return (
                f"{cell!r} is ambiguous, as its mark may be a decimal or a thousands mark; "
                "state the decimal mark with --decimal , or --decimal ."
            )
        if ROUNDED_ID.fullmatch(cell) and self.number(cell) is not None:
            return (
                f"{cell!r} has lost its last digits, so it may stand for several identifiers; "
                "save that column as integers or as text"
            )
        if typed_number(cell) is not None or is_measurement(cell):
            return (
                f"{cell!r} is not a number where the decimal mark is {self.decimal!r}; "
                "use one mark throughout, and state it with --decimal"
            )
        return (
            f"{cell!r} is not a number; correct it, declare it a gap with --missing, "
            "or drop the row with --where"
        )


POINT, COMMA = Notation(), Notation(decimal=",")


def typed_number(text: str) -> float | None:
    """The value of a number with either decimal mark; None for a gap or for other text."""
    value = POINT.number(text)
    if value is None:
        value = COMMA.number(text)
    return None if value is None or math.isnan(value) else value


def is_measurement(cell: str) -> bool:
    """Whether a cell holds an error or a limit, with either decimal mark."""
    return bool(
        MARKED.search(cell, 0, 100) and (POINT.measurement(cell) or COMMA.measurement(cell))
    )


def _numbers_in(cell: str) -> list[str]:
    return DIGITS.findall(cell) if is_measurement(cell) else [cell]


def infer_decimal(cells: Iterable[str]) -> str:
    """The decimal mark of most of the cells that can be read in only one way."""
    votes = sum(
        (POINT.number(part) is None) - (COMMA.number(part) is None)
        for cell in cells
        for part in _numbers_in(cell)
        if not TWO_READINGS.fullmatch(part.translate(TYPOGRAPHY))
    )
    return "," if votes > 0 else "."
