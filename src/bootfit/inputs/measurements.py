"""Cells that hold an error or a limit with their value: 1.2 ± 0.1, 1.23(4) and <0.5."""

import math
import re
from typing import NamedTuple

from bootfit.inputs.date_text import is_time

_DIGITS = r"(?:\d+\.?\d*|\.\d+)"
_POWER = r"(?:(?:[ed]| ?[x×*] ?10\^?)(?P<{}>[+-]?\d+))?"
_VALUE = rf"(?P<value>[+-]?{_DIGITS}){_POWER.format('own')}"
_PAIR = rf"{_VALUE} ?(?:±|\+/?-) ?(?P<error>{_DIGITS}){_POWER.format('error_power')}"
_COMMON = _POWER.format("common")
LIMIT = re.compile(rf"(?P<sign>[<>]=?|[≤≥⩽⩾]) ?{_VALUE}")
PAIR, BRACKETED_PAIR = re.compile(_PAIR), re.compile(rf"\({_PAIR}\){_COMMON}")
# With a space, 45 (12) is more often a count and its percentage.
CONCISE = re.compile(rf"(?![+-]?\d+ ){_VALUE} ?\((?P<error>{_DIGITS})\){_COMMON}")
TYPOGRAPHY = str.maketrans("−–⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹", "---+0123456789")


class Measurement(NamedTuple):
    value: float
    error: float = math.nan
    upper: bool = False
    lower: bool = False


def parse_measurement(cell: str) -> Measurement | None:
    """A value with its error, or a limit; None for a plain number or any other text."""
    text = " ".join(cell.lower().translate(TYPOGRAPHY).split())
    if parts := LIMIT.fullmatch(text):
        upper = parts["sign"][0] in "<≤⩽"
        return Measurement(_scaled(parts["value"], parts["own"]), upper=upper, lower=not upper)
    if parts := CONCISE.fullmatch(text):
        powers = parts["own"], parts["common"]
        # Digits with no point count in the value's last place.
        place = 0 if "." in parts["error"] else -_decimals(parts["value"])
        return Measurement(
            _scaled(parts["value"], *powers), _scaled(parts["error"], place, *powers)
        )
    if (parts := PAIR.fullmatch(text) or BRACKETED_PAIR.fullmatch(text)) and not _in_doubt(parts):
        common = parts.groupdict().get("common")
        return Measurement(
            _scaled(parts["value"], parts["own"], common),
            _scaled(parts["error"], parts["error_power"], common),
        )
    return None


def doubt_about(cell: str) -> str:
    """Why a cell that resembles a measurement or a time is not read, or the empty string."""
    if (parts := PAIR.fullmatch(cell.lower().translate(TYPOGRAPHY))) and _in_doubt(parts):
        return (
            "is ambiguous, as its power of ten may belong to the error or to both numbers; "
            "write it as in (1.2 ± 0.1)e-5, or give each number its own"
        )
    if re.fullmatch(r"\d+:\d\d(\.\d+)?", cell):
        return "is ambiguous, as it may be hours or minutes; write it as h:mm:ss"
    if re.match(r"\d{1,4}([-/.])\d\d?\1\d\d", cell) and not is_time(cell):
        return "is not a date as it stands; write it as in 2021-03-25 or 2021-03-25T14:30+01:00"
    return ""


def _in_doubt(pair: re.Match[str]) -> bool:
    """Whether the error's power of ten may be meant for the value too, as in 1.2 ± 0.1e-5."""
    if pair["own"] or not pair["error_power"]:
        return False
    return float(pair["error"]) < 1 or _decimals(pair["error"]) == _decimals(pair["value"])


def _decimals(digits: str) -> int:
    return len(digits.partition(".")[2])


def _scaled(digits: str, *powers: str | int | None) -> float:
    """The nearest double, which multiplying by a power of ten would miss."""
    return float(f"{digits}e{sum(int(power or 0) for power in powers)}")
