"""One argument as a NumPy array with its mask, its unit and the name to report it by."""

import mmap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bootfit.errors import InputError
from bootfit.inputs.date_text import Times, is_time
from bootfit.inputs.dates import epoch_of, in_days, native_times, times_in
from bootfit.inputs.measurements import Measurement, doubt_about, parse_measurement
from bootfit.inputs.units import in_unit


@dataclass(frozen=True)
class Column:
    #: The argument, as in ``xerr`` or ``x['u']``.
    argument: str
    values: np.ndarray
    mask: np.ndarray | None = None
    unit: str = ""
    #: The table column that it came from, if any.
    name: str = ""
    #: How many trailing axes belong to each point, as a covariance matrix's two do.
    inner: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape over fits and points."""
        return self.values.shape[: self.values.ndim - self.inner]

    @property
    def masked(self) -> np.ma.MaskedArray:
        return np.ma.array(self.values, mask=self.mask is not None and self.mask)

    @property
    def filled(self) -> np.ndarray:
        """As floats, with NaN in the gaps."""
        return np.where(self.mask is not None and self.mask, np.nan, self.values.astype(float))

    @property
    def title(self) -> str:
        named = self.name and self.name != self.argument and repr(self.name) not in self.argument
        return f"{self.argument} (column {self.name!r})" if named else self.argument


@dataclass(frozen=True, kw_only=True)
class MeasuredColumn(Column):
    """Values whose cells also held errors, which are NaN where there was none, or limits."""

    errors: np.ndarray = field(repr=False)
    upper: np.ndarray = field(repr=False)
    lower: np.ndarray = field(repr=False)


def without_extras(column: Column) -> Column:
    return Column(
        column.argument, column.values, column.mask, column.unit, column.name, column.inner
    )


def place_of(table: Any, row: int) -> str:
    """A row as a message names it: by its line, if the table came from a file."""
    return table.locate(row) if hasattr(table, "locate") else f"row {row}"


def names_columns(value: Any) -> bool:
    """Whether ``value`` is a list of column names, and not of cells such as dates."""
    if not (isinstance(value, list) and value and all(isinstance(v, str) for v in value)):
        return False
    return not any(is_time(text) or parse_measurement(text) for text in value)


def look_up(argument: str, value: Any, data: Any) -> tuple[Any, str]:
    """The array that ``value`` stands for, and its column name if it has one."""
    if not isinstance(value, str):
        name = getattr(value, "name", "")
        return value, name if isinstance(name, str) else ""
    if data is None:
        if is_time(value):
            return value, ""
        raise InputError(f"{argument}={value!r} is a column name, so pass the table as data=")
    if hasattr(data, "locate"):
        return data[value], data.name(value)
    names = column_names(data)
    matches = [name for name in names if name == value] or [
        name for name in names if str(name).casefold() == value.casefold()
    ]
    if len(matches) != 1:
        complaint = "matches several columns" if matches else "is not a column"
        listed = ", ".join(map(str, matches or names))
        raise InputError(f"{argument}={value!r} {complaint} of data; choose among {listed}")
    return data[matches[0]], str(matches[0])


def column_names(table: Any) -> list[Any]:
    if isinstance(table, np.ndarray):
        return list(table.dtype.names or ())
    for attribute in ("colnames", "column_names", "columns"):
        if hasattr(table, attribute):
            return list(getattr(table, attribute))
    return list(table.keys()) if hasattr(table, "keys") else []


def read_column(argument: str, value: Any, data: Any = None, inner: int = 0) -> Column:
    """Plain numbers, or durations in days."""
    column = read_variable(argument, value, data, inner)
    if isinstance(column, MeasuredColumn):
        raise InputError(
            f"{column.title} holds errors or limits, as in 1.2 ± 0.1 or <0.5, which only the x and "
            "y of a fit may; give plain numbers"
        )
    if epoch_of(column.unit):
        raise InputError(
            f"{column.title} holds dates, which only the x and y of a fit may; give numbers, such "
            "as the time since a reference"
        )
    return column


def read_variable(argument: str, value: Any, data: Any = None, inner: int = 0) -> Column:
    """Like ``read_column``, but the cells may be dates, or hold errors and limits."""
    value, name = look_up(argument, value, data)
    if hasattr(value, "iloc") and hasattr(getattr(value, "dtype", None), "units"):  # pint-pandas
        value = value.array.quantity
    unit = data.units.get(name, "") if name and hasattr(data, "locate") else ""
    if isinstance(value, list | tuple) and any(_has_extras(entry) for entry in value):
        return _stack(argument, value, inner)
    column = Column(argument, np.empty(0), mask_of(value), _unit_of(value) or unit, name, inner)
    if times := native_times(value):
        return _from_times(column, times)
    column = _filled(column, getattr(value, "magnitude", value) if column.unit else value, data)
    if column.values.ndim < inner:
        raise InputError(f"{column.title} has shape {column.values.shape}, which is too few axes")
    return column


def mask_of(value: Any) -> np.ndarray | None:
    is_array = isinstance(value, np.ndarray) or hasattr(value, "jd1")  # or an astropy Time
    mask = getattr(value, "mask", None) if is_array else None
    return np.array(mask, bool) if mask is not None and np.any(mask) else None


def is_null(cell: Any) -> bool:
    try:
        return bool(cell is None or cell is np.ma.masked or cell != cell)
    except TypeError:  # pandas' NA refuses to be true or false
        return True


def _unit_of(value: Any) -> str:
    # A pandas Series would answer to `.unit` with an element of that name, and pandas' times
    # with their resolution.
    if hasattr(value, "iloc") or hasattr(value, "as_unit"):
        return ""
    return str(getattr(value, "unit", None) or getattr(value, "units", None) or "")


def _has_extras(entry: Any) -> bool:
    if isinstance(entry, float | int | str):
        return False
    return bool(_unit_of(entry) or hasattr(entry, "mask"))


def _stack(argument: str, entries: Any, inner: int) -> Column:
    """A list of masked arrays or quantities, whose masks and units NumPy would drop."""
    parts = [read_variable(argument, entry) for entry in entries]
    if any(isinstance(part, MeasuredColumn) for part in parts):
        raise InputError(f"{argument} lists columns with errors or limits; stack them in one array")
    earliest = [part.unit for part in parts if epoch_of(part.unit)]
    unit = min(earliest, default=parts[0].unit)
    parts = [in_unit(part, unit, "its first entry") for part in parts]
    stacked = np.ma.stack([part.masked for part in parts])
    return Column(argument, stacked.data, mask_of(stacked), parts[0].unit, inner=inner)


def _filled(column: Column, value: Any, table: Any) -> Column:
    """With a private copy, so later edits do not reach the fit; files on disk stay mapped."""
    if hasattr(value, "iloc") and np.asarray(value).dtype == object:
        value = value.to_numpy(object, na_value=np.nan)
    try:
        values = np.asarray(value)
    except ValueError:
        raise InputError(
            f"{column.title} has rows of unequal length; for groups of unequal size use by="
        ) from None
    if values.dtype.kind in "biuf":
        own = values if _is_mapped(values) else values.astype(values.dtype.newbyteorder("="))
        return replace(column, values=own)
    if values.dtype.kind in "Mm":  # a file's dates have their clock as their unit
        return _from_times(column, Times(values, "UTC" * (column.unit == "UTC")))
    if values.dtype.kind not in "OUST":
        raise InputError(f"{column.title} has type {values.dtype}; convert it to real numbers")
    cells = (values.astype(str) if values.dtype.kind == "S" else values).astype(object)
    cells[np.vectorize(is_null, [bool])(cells) | (column.mask is not None and column.mask)] = None
    times = times_in(cells, lambda row: f"{column.title}, {place_of(table, row)}")
    return _from_times(column, times) if times else _from_cells(column, cells, table)


def _from_times(column: Column, times: Times) -> Column:
    values, unit = in_days(times, column.mask, column.title)
    return replace(column, values=values, unit=unit)


def _from_cells(column: Column, cells: np.ndarray, table: Any) -> Column:
    values, measured = np.empty(cells.shape), {}
    for row, cell in enumerate(cells.flat):
        try:
            values.flat[row] = float(np.nan if cell is None else cell)
        except TypeError, ValueError:
            if (found := parse_measurement(str(cell))) is None:
                why = doubt_about(str(cell)) or "is not a number; correct it or mask it"
                raise InputError(
                    f"{column.title} holds {cell!r} at {place_of(table, row)}, which {why}"
                ) from None
            values.flat[row], measured[row] = found.value, found
    column = replace(column, values=values)
    if not measured:
        return column
    rows = (measured.get(row, Measurement(np.nan)) for row in range(cells.size))
    _, errors, upper, lower = (np.reshape(part, cells.shape) for part in zip(*rows, strict=True))
    return MeasuredColumn(**vars(column), errors=errors, upper=upper, lower=lower)


def _is_mapped(values: Any) -> bool:
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(getattr(values, "obj", values), mmap.mmap)


def map_in_order(function: Callable[[Any], Any], tree: Any) -> Any:
    """Like ``jax.tree.map``, which would sort the keys of a dict."""
    if isinstance(tree, Mapping):
        return {key: map_in_order(function, entry) for key, entry in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_in_order(function, entry) for entry in tree)
    return None if tree is None else function(tree)
