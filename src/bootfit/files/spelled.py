"""Columns that are not plain numbers: dates, values with errors or limits, and text."""

from contextlib import suppress

import numpy as np

from bootfit.errors import InputError
from bootfit.files.cells import Cells, as_text
from bootfit.files.notation import Notation
from bootfit.inputs.date_text import Times, is_time, parse_times
from bootfit.inputs.measurements import parse_measurement


def read_spelled(
    cells: Cells, index: int, kept: np.ndarray, required: bool
) -> tuple[np.ma.MaskedArray, str]:
    """The kept rows of a column, and its unit. Unless it is ``required``, it may be any text."""
    notation, unit = cells.notation, cells.units[index]
    texts = as_text(cells.column(index, slice(None)))
    first = next((text for text in map(str, texts[kept]) if not _is_gap(text, notation)), "")
    if is_time(first):
        filled = np.array(["" if _is_gap(text, notation) else text for text in texts.tolist()])
        if required or (notation.date_order and all(map(is_time, filter(None, filled[kept])))):
            values, clock = _times(cells, index, filled, kept)
            return np.ma.array(values, mask=np.isnat(values)), clock
        return np.ma.array(texts[kept], mask=filled[kept] == ""), unit
    if required or _respelled(first, notation) is not None:
        spelled = np.array([_respelled(text, notation) for text in texts.tolist()], object)
        bad = np.equal(spelled, None) & kept  # type: ignore[call-overload]
        if required:
            refuse_bad_cells(cells, index, bad)
        if not bad.any():
            return np.ma.array(spelled[kept].astype(str), mask=spelled[kept] == ""), unit
    return as_labels(texts[kept], notation), unit


def as_labels(texts: np.ndarray, notation: Notation) -> np.ma.MaskedArray:
    return np.ma.array(texts, mask=np.isin(texts, ["", *notation.missing]))


def refuse_bad_cells(cells: Cells, index: int, bad: np.ndarray) -> None:
    if bad.any():
        row, others = int(bad.argmax()), np.count_nonzero(bad) - 1
        cell = str(cells.column(index, slice(row, row + 1))[0])
        raise InputError(
            f"{_place(cells, index, row)}: {cells.notation.complaint(cell)}"
            + (f" ({others} more in this column)" if others else "")
        )


def _times(cells: Cells, index: int, texts: np.ndarray, kept: np.ndarray) -> Times:
    def parse(filled: np.ndarray) -> Times:
        order = cells.notation.date_order
        values, clock = parse_times(filled.tolist(), lambda row: _place(cells, index, row), order)
        return Times(values[kept], clock)

    # Dropped rows need not be dates, but may show which number is the month.
    if not kept.all():
        with suppress(InputError):
            return parse(np.where(kept | np.vectorize(is_time)(texts), texts, ""))
    return parse(np.where(kept, texts, ""))


def _is_gap(cell: str, notation: Notation) -> bool:
    return cell == "NaT" or notation.is_gap(cell) or _is_code(notation.number(cell), notation)


def _is_code(value: float | None, notation: Notation) -> bool:
    return value in notation.missing_numbers


def _respelled(cell: str, notation: Notation) -> str | None:
    """A number or measurement as a fit reads it, the empty string for a gap, or else None."""
    if _is_gap(cell, notation):
        return ""
    if (text := notation.measurement(cell)) and (found := parse_measurement(text)):
        return "" if _is_code(found.value, notation) else text
    return notation.plain(cell)


def _place(cells: Cells, index: int, row: int) -> str:
    return f"{cells.locate(row)}, column {cells.names[index]!r}"
