"""One argument as a NumPy array with its mask, its unit and the name to report it by."""

import mmap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bootfit.errors import InputError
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
    def title(self) -> str:
        named = self.name and self.name != self.argument and repr(self.name) not in self.argument
        return f"{self.argument} (column {self.name!r})" if named else self.argument


def look_up(argument: str, value: Any, data: Any) -> tuple[Any, str]:
    """The array that ``value`` stands for, and its column name if it has one."""
    if not isinstance(value, str):
        name = getattr(value, "name", "")
        return value, name if isinstance(name, str) else ""
    if data is None:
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
    value, name = look_up(argument, value, data)
    if hasattr(value, "iloc") and hasattr(getattr(value, "dtype", None), "units"):  # pint-pandas
        value = value.array.quantity
    unit = data.units.get(name, "") if name and hasattr(data, "locate") else ""
    if isinstance(value, list | tuple) and any(_has_extras(entry) for entry in value):
        return _stack(argument, value, inner)
    unit = _unit_of(value) or unit
    column = Column(argument, np.empty(0), mask_of(value), unit, name, inner)
    values = _numbers(column, getattr(value, "magnitude", value) if unit else value)
    if values.ndim < inner:
        raise InputError(f"{column.title} has shape {values.shape}, which is too few axes")
    return replace(column, values=values)


def mask_of(value: Any) -> np.ndarray | None:
    mask = getattr(value, "mask", None) if isinstance(value, np.ndarray) else None
    return np.array(mask, bool) if mask is not None and np.any(mask) else None


def _unit_of(value: Any) -> str:
    # A pandas Series would answer to `.unit` with an element of that name.
    if hasattr(value, "iloc"):
        return ""
    return str(getattr(value, "unit", None) or getattr(value, "units", None) or "")


def _has_extras(entry: Any) -> bool:
    return not isinstance(entry, float | int) and bool(_unit_of(entry) or hasattr(entry, "mask"))


def _stack(argument: str, entries: Any, inner: int) -> Column:
    """A list of masked arrays or quantities, whose masks and units NumPy would drop."""
    parts = [read_column(argument, entry) for entry in entries]
    parts = [in_unit(part, parts[0].unit, "its first entry") for part in parts]
    stacked = np.ma.stack(
        [np.ma.array(part.values, mask=part.mask is not None and part.mask) for part in parts]
    )
    return Column(argument, stacked.data, mask_of(stacked), parts[0].unit, inner=inner)


def _numbers(column: Column, value: Any) -> np.ndarray:
    """A private numeric copy, so later edits do not reach the fit; files on disk stay mapped."""
    if hasattr(value, "iloc") and np.asarray(value).dtype == object:
        value = value.to_numpy(object, na_value=np.nan)
    try:
        values = np.asarray(value)
    except ValueError:
        raise InputError(
            f"{column.title} has rows of unequal length; for groups of unequal size use by="
        ) from None
    if values.dtype.kind in "biuf":
        return values if _is_mapped(values) else values.astype(values.dtype.newbyteorder("="))
    if values.dtype.kind not in "OUST":
        raise InputError(
            f"{column.title} has type {values.dtype}; convert it to real numbers "
            "(for dates, the time since a reference)"
        )
    cells = np.where(False if column.mask is None else column.mask, np.nan, values.astype(object))
    for row, cell in enumerate(cells.flat):
        try:
            float(np.nan if cell is None else cell)
        except (TypeError, ValueError):
            raise InputError(
                f"{column.title} holds {cell!r} at row {row}, which is not a number; "
                "correct it or mask it"
            ) from None
    return cells.astype(float)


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
