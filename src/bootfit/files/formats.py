"""Formats that a library parses: ECSV, journal tables, IPAC, VOTable, Parquet and xlsx."""

import importlib
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy from astropy.io import votable
lazy from astropy.table import Table

from bootfit.errors import InputError
from bootfit.files.cells import Cells, Request
from bootfit.files.names import ColumnError, Key, find_column
from bootfit.files.notation import typed_number
from bootfit.files.rows import COMMENT
from bootfit.files.source import Source, decode_lines, reading
from bootfit.files.text import read_lines

# In a journal table's description of a column, as in "1- 5 F5.1 mag Vmag [0/30]?=-99 Magnitude".
DECLARED_NULL = re.compile(r"[\d\s-]+[AIFE][\d.]+\s+\S+\s+(\S+)\s+\*?(?:[\[\]]\S*[\[\]])?\?=(\S+)")
# Keywords, a header between bars, and rows with no bars, which those of a Markdown table have.
IPAC_START = re.compile(r"(\\.*\n|[ \t]*\n)*(\|.*\|[ \t]*\n+){1,4} [^|\n]*(\n|$)")
VOTABLE_START = re.compile(rb"(?is)\W*<([?!].*<)?(\w+:)?VOTABLE\b")


def astropy_format(source: Source) -> str | None:
    """astropy's name for a text format that describes its own columns."""
    head = source.head.replace(b"\0", b"").replace(b"\r", b"\n").decode("ascii", "ignore")
    if head.startswith("# %ECSV"):
        return "ascii.ecsv"
    if IPAC_START.match(head):
        return "ascii.ipac"
    return "ascii.cds" if "\nbyte-by-byte description" in f"\n{head.lower()}" else None


def read_astropy(content: Any, kind: str) -> Any:
    name = f"the {kind.removeprefix('ascii.').upper()} table"
    with reading(name), warnings.catch_warnings(action="ignore"):  # about units it does not know
        return Table.read(content, format=kind)


def read_described(source: Source, kind: str, request: Request) -> Cells:
    lines, journal = decode_lines(source.read(), request.encoding), kind == "ascii.cds"
    filled = [(n, line) for n, line in enumerate(lines, 1) if line.strip()]
    table = read_astropy([line for _, line in filled], kind)
    # astropy matches a null by its spelling, so it takes -99.0 for data where the null is -99.
    for declared in map(DECLARED_NULL.match, lines[: -len(table)] if journal else ()):
        if declared and declared[1] in table.colnames and table[declared[1]].dtype.kind in "fi":
            column = table[declared[1]]
            mask_cells(table, column.name, np.asarray(column) == typed_number(declared[2]))
    numbers = [n for n, line in filled if journal or not line.lstrip().startswith("#")]
    return cells_from_astropy(table, request, lambda row: f"line {numbers[row - len(table)]}")


def read_votable(source: Source, request: Request) -> Cells:
    with reading("the VOTable"), source.open() as stream, warnings.catch_warnings(action="ignore"):
        tables = list(votable.parse(stream).iter_tables())
        if not tables:
            raise InputError(f"{source.name} holds no table")
        names = [table.name or table.ID or "" for table in tables]
        chosen = tables[choose_sheet(names, range(len(tables)), request.sheet)]
        return cells_from_astropy(chosen.to_table(use_names_over_ids=True), request)


def mask_cells(table: Any, name: str, nulls: np.ndarray) -> None:
    """Add to the gaps of a column of an astropy table."""
    if nulls.any():
        column = table[name]
        mask = nulls | np.asarray(getattr(column, "mask", False))
        table[name] = table.MaskedColumn(np.asarray(column), mask=mask, unit=column.unit)


def row_number(row: int) -> str:
    return f"row {row + 1}"


def cells_from_astropy(
    table: Any, request: Request, locate: Callable[[int], str] = row_number
) -> Cells:
    units = [str(getattr(column, "unit", None) or "") for column in table.itercols()]
    return Cells(
        names=table.colnames,
        units=units,
        n_rows=len(table),
        column=lambda index, part: _plain_array(table.columns[index][part]),
        locate=locate,
        notation=request.notation(),
    )


def read_parquet(source: Source, request: Request) -> Cells:
    parquet = _import_extra("pyarrow.parquet", "parquet")
    with reading("the Parquet file"), source.open() as stream:
        table = parquet.ParquetFile(stream).read()
        # astropy keeps its units, and which columns are the masks of others, in the metadata.
        if b"table_meta_yaml" in (table.schema.metadata or {}):
            return cells_from_astropy(read_astropy(stream, "parquet"), request)

    def column(index: int, part: slice) -> np.ndarray:
        cells = table.column(index)[part]
        if hasattr(cells.type, "index_type"):  # categories
            cells = cells.cast(cells.type.value_type)
        # Nulls would turn integers into floats, and so spoil labels.
        whole = "int" in str(cells.type)[:4]
        values = (cells.fill_null(0) if whole else cells).to_numpy()
        if getattr(cells.type, "tz", None):
            values = np.datetime_as_string(values, timezone="UTC")
        return _plain_array(np.ma.array(values, mask=cells.is_null().to_numpy()))

    units = [""] * table.num_columns
    return Cells(table.column_names, units, len(table), column, row_number, request.notation())


def read_xlsx(source: Source, request: Request) -> Cells:
    openpyxl = _import_extra("openpyxl", "xlsx")
    with reading("the workbook"), source.open() as stream, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(stream, data_only=True)
        sheets = book.worksheets
        filled = [i for i, sheet in enumerate(sheets) if sheet.max_row > 1]
        sheet = sheets[choose_sheet([sheet.title for sheet in sheets], filled, request.sheet)]
        # A formula that was never calculated has no value; its text keeps it from being a gap.
        formulas = openpyxl.load_workbook(stream)[sheet.title]
        lines = [
            "\t".join(_cell_text(*pair) for pair in zip(values, typed, strict=True))
            for values, typed in zip(sheet, formulas, strict=True)
        ]
    return read_lines(lines, replace(request, delimiter="\t"), "row")


def choose_sheet(names: Sequence[str], with_data: Sequence[int], key: Key | None) -> int:
    """The position of the sheet or FITS table to read, which is never one of several by guess."""
    listing = ", ".join(f"{i} {name!r}" for i, name in enumerate(names, 1))
    if key is not None:
        try:
            return find_column(names, key)
        except ColumnError:
            raise InputError(f"no single sheet is called {key!r}; there are {listing}") from None
    if len(with_data) > 1:
        raise InputError(f"the file holds several tables: {listing}; choose one with --sheet")
    return with_data[0] if with_data else 0


def _cell_text(calculated: Any, typed: Any) -> str:
    # A formula whose result is the empty string has the type "str".
    uncalculated = calculated.value is None and calculated.data_type == "n"
    value = typed.value if uncalculated else calculated.value
    text = "" if value is None else str(value).strip()
    if COMMENT.match(text) and typed.column == 1:
        return text
    return '"' + text.replace('"', '""') + '"'


def _plain_array(column: Any) -> np.ndarray:
    values, mask = np.asarray(column), np.asarray(getattr(column, "mask", False))
    if values.dtype.kind in "fiub":
        return np.ma.array(values, mask=mask)
    if values.dtype.kind == "m":
        values = values.astype("m8[us]").astype(object)  # Python spells these as h:mm:ss
    if values.dtype.kind == "S":
        values = np.strings.decode(values, errors="replace")
    elif values.dtype.kind in "OV":
        values = np.array([str(value) for value in values], str)
    return np.where(mask, "", np.strings.strip(values.astype(str)))


def _import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f'{extra} files need an optional extra: run pip install ".[{extra}]" in the bootfit '
            "folder, or save the table as CSV"
        ) from None
