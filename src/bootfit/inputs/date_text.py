"""Dates, times and durations as people spell them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from typing import NamedTuple

import numpy as np

from bootfit.errors import InputError

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MONTHS = "january february march april may june july august september october november december"
MONTHS = {name[:n]: k for k, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, 9)}
_MONTH, _DAY = f"({'|'.join(MONTHS)})", r"(\d\d?)(?:st|nd|rd|th)?"
#: Each spelling of a day, and the orders that its fields may have.
CALENDARS = {
    re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)"): ("ymd",),
    re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})"): ("dmy", "mdy"),
    re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d\d)"): ("dmy", "mdy", "ymd"),
    re.compile(rf"{_DAY}[-/. ]*{_MONTH}[-/., ]*(\d{{4}}|\d\d)"): ("dmy",),
    re.compile(rf"{_MONTH}[-/. ]*{_DAY}[-/, ]+(\d{{4}})"): ("mdy",),
    re.compile(rf"(\d{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}"): ("ymd",),
    re.compile(r"(\d{4})(\d\d)(\d\d)(?=t)"): ("ymd",),
    re.compile(r"(\d{4})-(0[1-9]|1[0-2])()$"): ("ymd",),
    re.compile(rf"{_MONTH}()[-. ]+(\d{{4}})$"): ("mdy",),
}
WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[,. ]+")
TIME = re.compile(
    r"(?:(?:t|,? (?:at )?|[_:])(?P<h>\d\d?)(?::|(?<=t\d\d))(?P<m>[0-5]\d)"
    r"(?::?(?P<s>[0-5]\d(?:[.,]\d+)?))?(?: ?(?P<half>[ap])\.?m\.?)?)?"
    r"(?P<zone> ?(?:z|utc|gmt)|(?(h) ?(?:utc|gmt)?(?P<zh>[+-]\d\d)(?::?(?P<zm>\d\d))?|(?!)))?"
)
#: Minutes and seconds are both required, since 12:30 may be hours or minutes.
DURATION = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")


class Stamp(NamedTuple):
    """A date whose fields have not yet been told apart."""

    fields: tuple[str, ...]
    orders: tuple[str, ...]
    #: From the start of that day, less any offset from UTC.
    seconds: float
    zoned: bool


class Times(NamedTuple):
    #: datetime64 or timedelta64, with NaT for a gap.
    values: np.ndarray
    #: ``"UTC"`` if the dates had a time zone, or astropy's name for their scale.
    clock: str = ""


def is_time(text: str) -> bool:
    """Whether ``text`` has the shape of a date or a duration."""
    return _stamp(text) is not None or DURATION.fullmatch(text.strip()) is not None


def parse_times(texts: Sequence[str], where: Callable[[int], str], order: str | None) -> Times:
    """A column of dates or of durations, in which the empty string is a gap.

    ``where(row)`` names a cell in a message. Without ``order``, the column must allow only one.
    """
    rows = [row for row, text in enumerate(texts) if text]
    filled = [texts[row] for row in rows]

    def refusal(index: int, complaint: str) -> InputError:
        return InputError(f"{where(rows[index])}: {filled[index]!r} {complaint}")

    is_duration = DURATION.fullmatch(filled[0].strip())
    found = _durations(filled, refusal) if is_duration else _dates(filled, refusal, order)
    values = np.full(len(texts), "NaT", found.values.dtype)
    values[rows] = found.values
    return Times(values, found.clock)


Refusal = Callable[[int, str], InputError]


def _durations(texts: list[str], refusal: Refusal) -> Times:
    seconds = np.empty(len(texts))
    for k, text in enumerate(texts):
        if not (parts := DURATION.fullmatch(text.strip())):
            raise refusal(k, "is not a time like those above it; correct it, or leave it blank")
        seconds[k] = np.dot([_number(part) for part in parts.groups()], [86400, 3600, 60, 1])
    steps = np.diff(seconds)
    back = steps < -43200
    if seconds.max() < 86400 and back.any() and np.all(back | (steps >= 0)):
        complaint = "may belong to the next day; give the dates with the times, or sort the rows"
        raise refusal(int(back.argmax()) + 1, complaint)
    return Times(_microseconds(seconds))


def _dates(texts: list[str], refusal: Refusal, order: str | None) -> Times:
    stamps: list[Stamp] = []
    for k, text in enumerate(texts):
        if (stamp := _stamp(text)) is None:
            raise refusal(k, "is not a date like those above it; correct it, or leave it blank")
        if stamps and stamp.zoned != stamps[0].zoned:
            raise refusal(k, f"and {texts[0]!r} must both have a time zone, or both have none")
        stamps.append(stamp)
    days = _only_reading(stamps, refusal, order)
    short = np.array([max(map(len, filter(str.isdecimal, s.fields))) < 4 for s in stamps])
    if short.any() and np.ptp(days) > np.timedelta64(50 * 365, "D"):
        raise refusal(int(short.argmax()), "leaves the century in doubt; write years in full")
    if len(set(texts)) > 1 and all(_is_season(stamp.fields) for stamp in stamps):
        raise refusal(0, "may be a month or a pair of years; add the day, or give one year")
    seconds = np.array([stamp.seconds for stamp in stamps])
    return Times(days + _microseconds(seconds), "UTC" * stamps[0].zoned)


def _only_reading(stamps: list[Stamp], refusal: Refusal, stated: str | None) -> np.ndarray:
    """The days, in the one order of day, month and year that suits every cell."""
    distinct = {stamp[:2] for stamp in stamps}
    readings = {}
    for order in [stated] if stated else ORDERS:
        if stated or any(order in orders for _, orders in distinct):
            known = {key: _day(*key, order) for key in distinct}
            readings[order] = np.array([known[stamp[:2]] for stamp in stamps], "M8[D]")
    sound = {order: days for order, days in readings.items() if not np.isnat(days).any()}
    if not sound:
        best = min(readings, key=lambda order: np.isnat(readings[order]).sum())
        row = int(np.isnat(readings[best]).argmax())
        how = f" with the {ORDERS[best]}" * (len(stamps[row].orders) > 1)
        raise refusal(row, f"is not a day of the calendar{how}; correct it, or leave it blank")
    (first, days), *rivals = sound.items()
    for order, other in rivals:
        if (differ := days != other).any():
            row = int(differ.argmax())
            raise refusal(
                row,
                f"is ambiguous: it is {days[row]} with the {ORDERS[first]} and {other[row]} with "
                f"the {ORDERS[order]}, and no other date settles which is the day and which the "
                f"month; write dates as YYYY-MM-DD, or read the file with --date-order {first} or "
                f'{order} (in read_table, date_order="{first}")',
            )
    return days


def _day(fields: tuple[str, ...], orders: tuple[str, ...], order: str) -> str:
    """The ISO spelling, or NaT if there is no such day."""
    order = order if order in orders or len(orders) > 1 else orders[0]
    year, month, day = (fields[order.index(letter)] for letter in "ymd")
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
    with suppress(ValueError):
        return date(century + int(year), MONTHS.get(month) or int(month), int(day or 1)).isoformat()
    return "NaT"


def _stamp(text: str) -> Stamp | None:
    text = WEEKDAY.sub("", " ".join(text.lower().split()))
    for calendar, orders in CALENDARS.items():
        if (day := calendar.match(text)) and (time := TIME.fullmatch(text, day.end())):
            hour, zone = _number(time["h"]), time["zh"] or ""
            if hour > (12 if time["half"] else 24):
                return None
            if time["half"]:
                hour = hour % 12 + 12 * (time["half"] == "p")
            offset = 60 * _number(zone) + _number(time["zm"]) * (-1 if "-" in zone else 1)
            seconds = 60 * (60 * hour + _number(time["m"]) - offset) + _number(time["s"])
            return Stamp(day.groups(), orders, seconds, bool(time["zone"]))
    return None


def _is_season(fields: tuple[str, ...]) -> bool:
    """Whether these are the fields of a label such as 2010-11."""
    return not fields[2] and int(fields[1]) == (int(fields[0]) + 1) % 100


def _number(text: str | None) -> float:
    return float(text.replace(",", ".")) if text else 0.0


def _microseconds(seconds: np.ndarray) -> np.ndarray:
    return np.round(seconds * 1e6).astype("m8[us]")
