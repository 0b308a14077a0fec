"""Dates and durations as days. The unit of a date names its zero: ``days since 2021-03-25``."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from bootfit.errors import InputError
from bootfit.inputs.date_text import Times, is_time, parse_times

#: The unit of a duration.
DAYS = "d"
SINCE = re.compile(r"days since (\d{4}-\d\d-\d\d(?: \d\d:[\d:.]+)?)(?: ([A-Z]\w+))?")
_DAY = np.timedelta64(1, "D")


class Epoch(NamedTuple):
    """The date from which days are counted."""

    instant: np.datetime64
    #: As in ``Times``.
    clock: str

    @property
    def unit(self) -> str:
        text = str(np.datetime_as_string(self.instant, "auto")).replace("T", " ")
        return f"days since {text} {self.clock}".rstrip()


def epoch_of(unit: str) -> Epoch | None:
    """The zero of a unit of dates; None for any other unit."""
    parts = SINCE.fullmatch(unit)
    return Epoch(np.datetime64(parts[1]), parts[2] or "") if parts else None


def days_between(start: Any, end: Any) -> Any:
    # Whole days are taken apart, since nanoseconds overflow in 292 years.
    start_day, end_day = start.astype("M8[D]"), end.astype("M8[D]")
    return (end_day - start_day) / _DAY + ((end - end_day) - (start - start_day)) / _DAY


def in_days(times: Times, mask: np.ndarray | None, title: str) -> tuple[np.ndarray, str]:
    """Durations, or dates from the earliest that is not masked, and their unit. NaT is NaN."""
    values = times.values
    if values.dtype.kind == "m":
        if np.datetime_data(values.dtype)[0] in ("Y", "M", "generic"):
            raise InputError(f"{title} is {values.dtype}, which has no fixed length; give days")
        return np.asarray(values / _DAY), DAYS
    values = values.astype(np.promote_types(values.dtype, "M8[D]"))
    known = values[~np.isnat(values) & (True if mask is None else ~mask)]
    epoch = Epoch(known.min() if known.size else np.datetime64("1970-01-01"), times.clock)
    return np.asarray(days_between(epoch.instant, values)), epoch.unit


def disguised_date(values: np.ndarray, name: str) -> str:
    """What these plain numbers would be as dates, if they look like some; else the empty string."""
    values = values[np.isfinite(values)].astype(float)
    if values.size < 3:
        return ""
    month, day = values // 100 % 100, values % 100
    in_calendar = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (day % 1 == 0)
    if np.all(in_calendar & (values > 1800e4) & (values < 2200e4)):
        return "written as YYYYMMDD, which jump at the end of each month"
    # Such numbers are also modified Julian dates, so only the name can raise the doubt.
    if re.fullmatch(r"(?i)(.*[_ ])?(date|datum|datetime|timestamp)", name) and np.all(
        (values > 2e4) & (values < 5.5e4)
    ):
        return "that a spreadsheet saved as days since 1899-12-30"
    return ""


def native_times(value: Any) -> Times | None:
    """The times in a container that NumPy would strip of its zone or read one by one."""
    if hasattr(value, "jd1"):  # astropy's Time and TimeDelta
        bare = getattr(value, "unmasked", value)
        if hasattr(value, "sec"):
            return Times(np.asarray(np.round(bare.sec * 1e9)).astype("m8[ns]"))
        copy = bare.copy()
        copy.precision = 6
        text = np.asarray(copy.to_value("isot", "date_hms"))
        return Times(text.astype("M8[us]"), value.scale.upper())
    kind = getattr(value, "dtype", None) or getattr(value, "type", None)  # the latter is pyarrow's
    if getattr(kind, "tz", None) or getattr(kind, "time_zone", None):
        return Times(np.asarray(value, f"M8[{getattr(kind, 'unit', 'us')}]"), "UTC")
    return None


def times_in(cells: np.ndarray, where: Callable[[int], str]) -> Times | None:
    """The times in an array of objects or text with None for a gap, if it starts with one."""
    first = next((cell for cell in cells.flat if cell is not None and cell != ""), None)
    if isinstance(first, timedelta | np.timedelta64):
        for row, cell in enumerate(cells.flat):
            if not isinstance(cell, timedelta | np.timedelta64 | None):
                raise InputError(f"{where(row)}: {cell!r} is not a duration like those above it")
        return Times(cells.astype("m8[us]"))
    if first is None or not is_time(_spelled(first)):
        return None
    texts = ["" if cell is None else _spelled(cell) for cell in cells.flat]
    values, clock = parse_times(texts, where, None)
    return Times(values.reshape(cells.shape), clock)


def _spelled(cell: Any) -> str:
    if isinstance(cell, datetime) and cell.tzinfo:
        cell = cell.astimezone(UTC)
    if hasattr(cell, "to_timestamp"):  # a pandas Period stands for its start
        cell = cell.to_timestamp()
    return cell.isoformat() if isinstance(cell, date) else str(cell)
