"""From a file in any format to the rows and columns that the user asked for."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bootfit.errors import InputError
from bootfit.files.cells import Cells, Request, as_text
from bootfit.files.filters import Filter
from bootfit.files.fits import FITS_SIGNATURE, read_fits_table
from bootfit.files.footer import check_footer
from bootfit.files.foreign import refuse_foreign
from bootfit.files.formats import (
    VOTABLE_START,
    astropy_format,
    read_described,
    read_parquet,
    read_votable,
    read_xlsx,
)
from bootfit.files.names import Key, find_column
from bootfit.files.notation import LONG, ROUNDED_ID
from bootfit.files.source import Source
from bootfit.files.spelled import as_labels, read_spelled, refuse_bad_cells
from bootfit.files.table import Table
from bootfit.files.text import read_text
from bootfit.inputs.date_text import ORDERS

BINARY_READERS = {FITS_SIGNATURE: read_fits_table, b"PAR1\x15": read_parquet, b"PK\3\4": read_xlsx}
SPELLED_MARKS = {"tab": "\t", r"\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
SPELLED_MARKS |= {"pipe": "|", "point": "."}


def read_table(
    source: str | os.PathLike[str],
    columns: Iterable[Key] | None = None,
    *,
    labels: Iterable[Key] = (),
    where: Iterable[str] = (),
    missing: Iterable[str | float] = (),
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    sheet: Key | None = None,
    date_order: str | None = None,
) -> Table:
    """Read a table from text, ECSV, a journal's table, IPAC, VOTable, FITS, Parquet or xlsx.

    Parameters
    ----------
    source : path
        Or ``"-"`` for standard input. The content decides the format.
    columns : list of str or int
        Names or 1-based numbers of the columns to fit: numbers, dates, or cells such as
        ``1.2 ± 0.1`` and ``<0.5``. None loads every column: as numbers where all its cells are
        numbers or gaps, and otherwise as text. Whole numbers too long for float64 then stay
        integers.
    labels : list of str or int
        Columns wanted as text, spelled as in the file.
    where : list of str
        Filters such as ``"z < 0.1"``, all of which a row must pass. A gap passes only
        ``COLUMN != VALUE`` and ``COLUMN ==``.
    missing : list of str or float
        Markers of a gap, such as -999, besides blank cells, NaN, NA and the like.
    encoding, delimiter, decimal : str
        Overrides for what is otherwise inferred from a text file.
    sheet : str or int
        The name or 1-based number of a workbook's sheet, or of a FITS file's or VOTable's table.
    date_order : str
        ``"dmy"``, ``"mdy"`` or ``"ymd"``, for dates such as 01/02/2021.

    Returns
    -------
    Table
        A masked array of shape (N,) for each column, to pass to a fit as ``data``.

    Raises
    ------
    InputError
        If the file is unreadable or ambiguous; the message names the cause and the remedy.

    Examples
    --------
    >>> table = bootfit.read_table("run.csv", ["date", "flux"], where=["flag != 1"])
    >>> fit = bootfit.fit_line("date", "flux", data=table)
    """
    number_keys, label_keys = _several(columns), _several(labels)
    filters = [Filter.parse(expression) for expression in _several(where)]
    request = Request(
        keys=(*number_keys, *label_keys, *(rule.column for rule in filters)),
        whole=columns is None,
        text_keys=(*label_keys, *(rule.column for rule in filters if rule.needs_spelling)),
        missing=tuple(str(marker).strip() for marker in _several(missing)),
        encoding=encoding,
        delimiter=SPELLED_MARKS.get(delimiter or "", delimiter),
        decimal=SPELLED_MARKS.get(decimal or "", decimal),
        sheet=sheet,
        date_order=date_order,
    )
    if request.delimiter and (len(request.delimiter) != 1 or request.delimiter in '"\r\n'):
        raise InputError(f"--delimiter takes one character, tab or space, not {delimiter!r}")
    if request.decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes . or , and not {decimal!r}")
    if date_order not in (None, *ORDERS):
        raise InputError(f"--date-order takes one of {', '.join(ORDERS)}, and not {date_order!r}")

    cells = _read_cells(Source(source), request)
    required = [find_column(cells.names, key) for key in number_keys]
    spelled = [find_column(cells.names, key) for key in label_keys]
    if not cells.n_rows:
        raise InputError("the table has no rows")
    if columns is None:
        flat = [i for i in range(len(cells.names)) if cells.column(i, slice(1)).ndim == 1]
        return _select(cells, [], [i for i in flat if i not in spelled], spelled, filters)
    return _select(cells, required, [], spelled, filters)


def _several(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _read_cells(source: Source, request: Request) -> Cells:
    if VOTABLE_START.match(source.head):
        return read_votable(source, request)
    refuse_foreign(source)
    for signature, read in BINARY_READERS.items():
        if source.head.startswith(signature):
            return read(source, request)
    kind = astropy_format(source)
    return read_described(source, kind, request) if kind else read_text(source, request)


def _select(
    cells: Cells, required: list[int], optional: list[int], labels: list[int], filters: list[Filter]
) -> Table:
    """Filter the rows; ``required`` columns must hold numbers, and ``optional`` ones may."""
    kept = np.ones(cells.n_rows, bool)
    unjudged = []
    for rule in filters:
        index = find_column(cells.names, rule.column)
        passes, bad = rule.apply(_column(cells, index), cells.notation)
        kept &= passes | bad  # an unjudged row stays, to be reported unless another rule drops it
        unjudged.append((index, bad))
    hopeful = [i for i in optional if not _starts_with_text(cells, i, kept)]
    parsed = {i: cells.notation.numbers(_column(cells, i)) for i in required + hopeful}
    if cells.loaded:
        check_footer(cells, [values for values, _ in parsed.values()], kept)
    for index, bad in unjudged:
        refuse_bad_cells(cells, index, bad & kept)
    if not kept.any():
        raise InputError(f"none of the {cells.n_rows} rows passes the filters (--where)")

    rows = slice(None) if kept.all() else kept
    columns, units = {}, list(cells.units)
    for index in required + sorted(optional + labels):
        if index in parsed and not parsed[index][1][rows].any():
            values = np.require(parsed[index][0][rows], np.float64, "W")
            gaps = np.isnan(values)
            if (
                index in optional
                and _column(cells, index).dtype.kind != "f"
                and np.any(abs(values) >= LONG)
            ):
                values = _as_integers(as_text(_column(cells, index))[rows], gaps, values)
            columns[index] = np.ma.array(values, mask=gaps)
        elif index in required or index not in labels:
            columns[index], units[index] = read_spelled(cells, index, kept, index in required)
        else:
            texts = as_text(_column(cells, index))
            refuse_bad_cells(cells, index, _are_rounded(texts) & kept)
            columns[index] = as_labels(texts[rows], cells.notation)
    return Table(replace(cells, units=units), columns, kept)


def _as_integers(texts: np.ndarray, gaps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Identifiers with all their digits, or ``values`` if the cells are not 64-bit integers."""
    for kind in (np.int64, np.uint64):
        with suppress(ValueError, OverflowError):
            return np.where(gaps, "0", texts).astype(kind)
    return values


def _are_rounded(labels: np.ndarray) -> np.ndarray:
    rounded = np.strings.find(labels, "+1") > 0
    rounded[rounded] = [ROUNDED_ID.fullmatch(label) is not None for label in labels[rounded]]
    return rounded


def _starts_with_text(cells: Cells, index: int, kept: np.ndarray) -> bool:
    """A quick look that saves trying to parse a million names."""
    first = slice(100)
    return bool((cells.notation.numbers(cells.column(index, first))[1] & kept[first]).any())


def _column(cells: Cells, index: int) -> np.ndarray:
    column = cells.column(index, slice(None))
    if column.ndim != 1:
        raise InputError(f"column {cells.names[index]!r} holds an array in each row, not one value")
    return column
