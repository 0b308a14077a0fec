"""Lines that look like a header or a comment but may be data, and the reverse."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from bootfit.errors import InputError
from bootfit.files.names import all_loose, loose
from bootfit.files.notation import typed_number
from bootfit.files.rows import Row

# Such as 1.0(1), 3 ± 1, $20 and 1.5 kg; but 2MASS, 1/T and 450 nm are names.
DRESSED_NUMBER = re.compile(r"\W*\d+[.,]\d.*|[\W\d_ex]*\d[\W\d_]*")


def check_header(header: Row, numeric: Sequence[int]) -> None:
    """Refuse a header, found by its shape alone, that may be the first row of data."""
    cells = [cell for i in numeric if (cell := header.cells[i])]
    if cells and all(map(DRESSED_NUMBER.fullmatch, cells)):
        raise InputError(
            f"line {header.line} may be a header or data, as {cells[0]!r} is not a plain number; "
            "correct it, or if it is a header choose columns by name or put # before it"
        )


def check_first_row(rows: Sequence[Row], numeric: Sequence[int]) -> None:
    """Refuse, in a table with no header, a first row that may name its columns by numbers."""
    whole = [row.cells for row in rows if len(row.cells) == len(rows[0].cells)]
    if len(numeric) < 2 or len(whole) < 2 or len(whole[0]) <= max(numeric):
        return
    numbers = np.array([[typed_number(cells[i]) for i in numeric] for cells in whole], float)
    with np.errstate(invalid="ignore", over="ignore"):
        suspect = _are_names(numbers[0], numbers[1:], labelled=numeric[0] > 0)
    if suspect:
        raise InputError(
            f"line {rows[0].line} may be a header or data, as its numbers are unlike those below "
            "them; if it is a header choose columns by name or put # before it, and if it is "
            "data put a header above it"
        )


def _are_names(first: np.ndarray, below: np.ndarray, labelled: bool) -> bool:
    """Whether ``first`` is a series of years, doses or column numbers, unlike the rows below."""
    steps = np.diff(first)
    if not (np.all(steps > 0) or np.all(steps < 0)):
        return False
    if np.all((first >= 1800) & (first <= 2200) & (first % 1 == 0)):
        return not np.any(np.all(abs(below - first) <= 100, 1) & np.all(below % 1 == 0, 1))
    if len(below) < 3:
        return False
    counting = first[0] in (0, 1) and np.all(steps == 1)
    if (labelled or counting) and np.all(first % 1 == 0) and np.all(below % 1 != 0):
        return True
    low, high = np.fmin.reduce(below), np.fmax.reduce(below)
    apart = np.maximum(low - first, first - high) > 3 * (high - low)
    if not labelled:  # a control or a blank may stand apart too, but its reading is seldom whole
        return bool(apart.all() and np.all(first % 1 == 0))
    return bool(apart.mean() > 0.5)


def check_comments(
    comments: Iterable[Row], header: Row | None, width: int, numeric: Sequence[int], rows: range
) -> None:
    """Refuse a comment that may be a row, or that heads a block with its columns in another order.

    ``rows`` spans the lines of the data.
    """
    names = all_loose(header.cells[:width]) if header else []
    plain_marks = {"#"}  # % opens a comment only where the file plainly uses it so
    commented_header = False
    for row in comments:
        fits = row.filled_width <= width <= len(row.cells)
        has_numbers = fits and any(typed_number(row.cells[i]) is not None for i in numeric)
        commented_header |= header is not None and row.line == header.line
        if row.line < (header.line + 1 if header else rows.start - 1) or not has_numbers:
            plain_marks.add(row.mark[0])
        elif 0 not in numeric and not (row.mark.endswith(" ") and row.mark[0] in plain_marks):
            raise InputError(
                f"line {row.line} may be a comment or a row named {row.mark + row.cells[0]!r}; "
                "put the name in quotes, or start a comment with # and a space"
            )
        if row.line in rows and names:
            _check_block(row, names, commented_header)


def _check_block(row: Row, names: list[str], commented_header: bool) -> None:
    words = [loose(cell) for cell in row.cells if cell]
    renamed = commented_header and len(words) == len(names) and bool({*words} & {*names})
    if words != names and (sorted(words) == sorted(names) or renamed):
        raise InputError(
            f"line {row.line} seems to head a second block with the columns {', '.join(words)}, "
            f"where the first has {', '.join(names)}; put the blocks in separate files or in one "
            "order, or delete the line if it is only a comment"
        )
