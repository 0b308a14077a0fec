"""Conversion between units, of values and of their errors."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
lazy from astropy import units

from bootfit.errors import InputError
from bootfit.inputs.dates import DAYS, days_between, epoch_of
lazy from bootfit.inputs.columns import Column

#: What pint and people call units that astropy spells in another way.
SPELLINGS = {
    r"(delta_)?degree_Celsius|\bdegC\b": "deg_C",
    r"(delta_)?degree_Fahrenheit|\bdegF\b|°F": "deg_F",
    r"kelvin\b": "Kelvin",
    r"\bdays\b": "d",
    r"\bdecade\b": "dex",
    r"\bdBm\b|\bdecibelmilliwatt\b": "dB(mW)",
    r"\bABmag\b": "mag(AB)",
}
#: The size in kelvins of one degree, on the scales whose zero is arbitrary.
DEGREES = {"deg_C": 1.0, "deg_F": 5 / 9}


def in_unit(column: Column, unit: str, of: str) -> Column:
    """``column`` converted to ``unit``, the unit of ``of``. Bare numbers are taken to be in it.

    This is for values. An error is a difference, and takes ``error_in_unit``.
    """
    if column.unit in ("", unit):
        return column
    if epoch_of(column.unit) or epoch_of(unit):
        return _on_calendar(column, unit, of)
    try:
        values = _parse(column.unit).to(_parse(unit), np.asarray(column.values, float))
    except ValueError, TypeError:
        raise _mismatch(column, unit, of) from None
    return replace(column, values=np.asarray(values), unit=unit)


def error_in_unit(error: Column, value: Column) -> Column:
    """``error`` as a difference in the unit of ``value``. Bare numbers are taken to be in it.

    A percentage of the value, an error in dex or mag on a linear value, and a linear error on a
    logarithmic value are propagated to first order, so the result has a number for each value.
    """
    if error.unit in ("", value.unit):
        return error
    if epoch_of(value.unit):
        return _on_calendar(error, value.unit, value.title)
    try:
        with np.errstate(all="ignore"):  # a value that is not finite is reported by the fit
            factor = _factor(error, value)
    except InputError:
        raise
    except ValueError, TypeError:
        raise _mismatch(error, value.unit, value.title) from None
    try:
        values = np.asarray(np.asarray(error.values, float) * factor)
    except ValueError:
        raise InputError(
            f"{error.title} has shape {error.shape}, but {value.title} has shape {value.shape}"
        ) from None
    mask = None if error.mask is None else np.broadcast_to(error.mask, values.shape)
    return replace(error, values=values, mask=mask, unit=value.unit)


def is_logarithmic(unit: str) -> bool:
    """Whether ``unit`` is one such as dex, mag or dB."""
    try:
        return bool(unit) and _step_in_dex(_parse(unit)) is not None
    except ValueError:
        return False


def _on_calendar(column: Column, unit: str, of: str) -> Column:
    """Dates as days since another date. A duration is taken to be from that date."""
    old, new = epoch_of(column.unit), epoch_of(unit)
    if new is None:
        raise InputError(f"{column.title} holds dates, but {of} does not; give numbers")
    if old is None:
        return replace(in_unit(column, DAYS, of), unit=unit)
    if old.clock != new.clock:
        own, wanted = (f"in {e.clock}" if e.clock else "in no time zone" for e in (old, new))
        raise InputError(
            f"{column.title} is {own}, but {of} is {wanted}; give both a zone, as in "
            "2021-03-25T12:00+01:00 or 2021-03-25 UTC, or neither (for astropy, one scale)"
        )
    values = np.asarray(column.values + days_between(new.instant, old.instant))
    return replace(column, values=values, unit=unit)


def _factor(error: Column, value: Column) -> Any:
    """The size of one unit of ``error`` in the unit of ``value``."""
    given, wanted = _parse(error.unit), _parse(value.unit)
    given_step, wanted_step = _step_in_dex(given), _step_in_dex(wanted)
    numbers = np.asarray(value.values, float)
    share: Any
    if given_step:
        if not _physical(given).is_equivalent((units.one, _physical(wanted))):
            raise ValueError("they are logarithms of different things")
        share = given_step * np.log(10)
    elif given == units.percent != wanted:
        share = 0.01
    elif wanted_step:
        share = given.to(_physical(wanted)) / wanted.to(_physical(wanted), numbers)
    else:
        return _as_difference(given).to(_as_difference(wanted))

    # From here the error is a share of the physical quantity q, and d log10 q = dq / (q ln 10).
    if wanted_step:
        return share / (wanted_step * np.log(10))
    if str(wanted) in DEGREES or (not given_step and wanted.is_equivalent(units.one)):
        raise InputError(
            f"{error.title} is in {error.unit}, which has more than one meaning for "
            f"{value.title}, in {value.unit}; give the error in {value.unit}"
        )
    if given_step and np.any(numbers <= 0, where=True if value.mask is None else ~value.mask):
        raise InputError(
            f"{error.title} is in {error.unit}, but {value.title} is not always positive, so it "
            f"has no logarithm; give the error in {value.unit}"
        )
    return share * abs(numbers)


def _parse(name: str) -> Any:
    if not name:
        raise ValueError("a bare number may be in any unit")
    for pattern, spelling in SPELLINGS.items():
        name = re.sub(pattern, spelling, name)
    with units.imperial.enable():
        return units.Unit(name)


def _step_in_dex(unit: Any) -> float | None:
    """How many dex one step of a logarithmic unit spans; None for a linear unit."""
    step = getattr(unit, "function_unit", unit)
    return abs(step.to(units.dex)) if step.is_equivalent(units.dex) else None


def _physical(unit: Any) -> Any:
    """The unit whose logarithm ``unit`` is, or a linear unit itself."""
    return getattr(unit, "physical_unit", units.one if _step_in_dex(unit) else unit)


def _as_difference(unit: Any) -> Any:
    """``unit`` with each degree of temperature in it replaced by its size in kelvins."""
    for base, power in zip(unit.bases, unit.powers, strict=True):
        if base.name in DEGREES:
            unit = unit * units.Unit(DEGREES[base.name] * units.K / base) ** power
    return unit


def _mismatch(column: Column, unit: str, of: str) -> InputError:
    return InputError(
        f"{column.title} is in {column.unit}, but {of} is in {unit or 'no unit'}; "
        "give both in units that convert to each other"
    )
