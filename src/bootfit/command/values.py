"""Readers for the values of the command's options."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any

lazy from bootfit.inputs.date_text import is_time, parse_times
lazy from bootfit.inputs.dates import Epoch

#: What may stand between a value and its error.
_BESIDE = r",|±|\+/?-"


def _checked(convert: Callable[[str], Any], holds: Callable[[Any], bool], wanted: str) -> Any:
    def read(text: str) -> Any:
        try:
            if holds(value := convert(text)):
                return value
        except ValueError, OverflowError:
            pass
        raise ArgumentTypeError(f"{text!r} is not {wanted}")

    return read


def whole(least: int) -> Any:
    def convert(text: str) -> float:
        """Also takes 1e6."""
        return int(text) if text.isdecimal() or float(text) % 1 else int(float(text))

    return _checked(convert, lambda n: n >= least, f"a whole number from {least} up")


number = _checked(float, math.isfinite, "a number")
positive = _checked(float, lambda number: 0 < number < math.inf, "a number above 0")
level = _checked(float, lambda level: 0 < level < 1, "between 0 and 1, as 0.95 is")
setting = _checked(
    lambda text: (text.rpartition("=")[0].strip(), float(text.rpartition("=")[2])),
    lambda pair: bool(pair[0]),
    "NAME=VALUE",
)


def _read_prior(text: str) -> tuple[str, tuple[float, ...]]:
    name, _, numbers = text.rpartition("=")
    return name.strip(), tuple(map(float, re.split(_BESIDE, numbers)))


prior = _checked(_read_prior, lambda pair: pair[0] and len(pair[1]) == 2, "NAME=VALUE,ERROR")


def _read_reading(text: str) -> tuple[float, float | None, bool]:
    """The value, its error, and whether that is in percent."""
    value, *errors = re.split(_BESIDE, text.strip(), maxsplit=1)
    error = float(errors[0].removesuffix("%")) if errors else None
    return float(value), error, bool(errors) and errors[0].endswith("%")


reading = _checked(
    _read_reading,
    lambda found: math.isfinite(found[0]) and 0 <= (found[1] or 0) < math.inf,
    "Y or Y,ERROR",
)


def point(text: str) -> tuple[Any, ...]:
    return (text,) if is_time(text) else tuple(map(number_or_date, text.split(",")))


def number_or_date(text: str) -> float | str:
    return text if is_time(text) else number(text)


def in_iso(given: Any, flag: str, order: str | None) -> Any:
    """With each date, in any lists or tuples, spelled so that it needs no ``order``."""
    if isinstance(given, list | tuple):
        return type(given)(in_iso(entry, flag, order) for entry in given)
    if not isinstance(given, str):
        return given
    (time,), clock = parse_times([given], lambda _: flag, order)
    return Epoch(time, clock).unit.removeprefix("days since ") if time.dtype.kind == "M" else given


def _read_range(text: str) -> tuple[str, tuple[float | None, ...]]:
    name, _, ends = text.rpartition("=")
    return name.strip(), tuple(
        float(end) if end.strip() else None for end in re.split("[,:]", ends)
    )


bounds = _checked(_read_range, lambda pair: pair[0] and len(pair[1]) == 2, "NAME=LOW,HIGH")


def devices(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
