"""Turning asymmetric errors, bounds and linear values into what the fits take."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bootfit.errors import InputError
from bootfit.inputs.columns import Column, MeasuredColumn, read_variable
from bootfit.inputs.dates import epoch_of
from bootfit.inputs.units import error_in_unit, in_unit, is_logarithmic


def symmetric_error(
    value: ArrayLike,
    *,
    minus: ArrayLike | None = None,
    plus: ArrayLike | None = None,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
) -> Any:
    """One error for each value: half the width of its 1σ range, in the value's unit.

    Parameters
    ----------
    value : array
        Of any shape, against which the others broadcast.
    minus, plus : array
        The distances to the ends of the range. The sign of ``minus`` is ignored.
    low, high : array
        The ends themselves, in place of ``minus`` and ``plus``.

    Returns
    -------
    array
        The errors, in the broadcast shape. NaN and masks carry over.

    Examples
    --------
    >>> bootfit.symmetric_error([10, 20], minus=[1, 2], plus=3)
    array([2. , 2.5])
    """
    bottom, top = _range(value, minus, plus, low, high)
    return _plain(0.5 * (top - bottom))


def log10(
    value: ArrayLike,
    error: ArrayLike | None = None,
    *,
    minus: ArrayLike | None = None,
    plus: ArrayLike | None = None,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
) -> tuple[Any, Any]:
    """log₁₀ of the values, and its error.

    Parameters
    ----------
    value : array
        Positive numbers of any shape, or cells such as ``"1.2 ± 0.1"``.
    error : array
        A symmetric error, which is propagated to first order: error / (value ln 10).
    minus, plus, low, high : array
        Or a range, as for ``symmetric_error``, which becomes half its width in the log.

    Returns
    -------
    logs : array
        In the shape of ``value``. NaN and masks carry over.
    errors : array or None
        In the broadcast shape; None if there were none.

    Examples
    --------
    >>> logs, errors = bootfit.log10(100, minus=50, plus=100)
    >>> print(f"{logs} ± {errors:.3f}")
    2.0 ± 0.301
    """
    value = column = _column("value", value)  # type: ignore[assignment]
    if epoch_of(column.unit):
        raise InputError("value holds dates, which have no logarithm; give the time since an event")
    numbers = _read("value", value, value)
    _refuse(numbers <= 0, numbers, "value", "a logarithm needs a positive number")
    logs = _log(numbers)
    if all(side is None for side in (minus, plus, low, high)):
        error = getattr(column, "errors", None) if error is None else error
        if error is None:
            return _plain(logs), None
        spread = _read("error", error, value)
        _refuse(spread < 0, spread, "error", "errors cannot be negative")
        return _plain(logs), _plain(_apply(lambda e, v: e / v / np.log(10), spread, numbers))
    if error is not None:
        raise InputError("give either error, or minus and plus, or low and high")
    bottom, top = _range(value, minus, plus, low, high)
    # A distance in dex or mag is one in the log already, which the linear range only approximates.
    if _is_a_factor(minus, value):
        bottom = _apply(lambda end, v: v * np.exp(end / v - 1), bottom, numbers)
    if _is_a_factor(plus, value):
        top = _apply(lambda end, v: v * np.exp(end / v - 1), top, numbers)
    remedy = "it has no logarithm; treat that point as an upper limit"
    _refuse(bottom <= 0, bottom, "the lower end of the range", remedy)
    return _plain(logs), _plain(0.5 * (_log(top) - _log(bottom)))


def _range(value: Any, minus: Any, plus: Any, low: Any, high: Any) -> tuple[Any, Any]:
    given = tuple(side is not None for side in (minus, plus, low, high))
    centre = _read("value", value, value)
    if given == (True, True, False, False):
        low, high = centre - abs(_read("minus", minus, value)), centre + _read("plus", plus, value)
    elif given == (False, False, True, True):
        low, high = _read("low", low, value), _read("high", high, value)
    else:
        raise InputError("give both minus and plus, or both low and high")
    _refuse(low > centre, low, "the lower end of the range", "it lies above the value")
    _refuse(high < centre, high, "the upper end of the range", "it lies below the value")
    return low, high


def _read(argument: str, entry: Any, value: Any) -> np.ma.MaskedArray:
    column, reference = _column(argument, entry), _column("value", value)
    if argument in ("error", "minus", "plus"):
        column = error_in_unit(column, reference)
    else:
        column = in_unit(column, reference.unit, reference.title)
    try:
        np.broadcast_shapes(column.shape, reference.shape)
    except ValueError:
        raise InputError(
            f"{argument} has shape {column.shape}, but value has shape {reference.shape}"
        ) from None
    return np.ma.array(column.values, float, mask=False if column.mask is None else column.mask)


def _column(argument: str, entry: Any) -> Column:
    """The command hands over columns that it has read, with the units that its file gave."""
    column = entry if isinstance(entry, Column) else read_variable(argument, entry)
    if isinstance(column, MeasuredColumn) and (
        argument != "value" or (column.upper | column.lower).any()
    ):
        raise InputError(
            f"{argument} holds limits or errors that would be lost; give plain numbers, as from "
            "Table.measurements, and mark limits with upper= and lower="
        )
    return replace(column, argument=argument)


def _is_a_factor(distance: Any, value: Any) -> bool:
    """Whether ``distance`` is logarithmic and ``value`` is not."""
    if distance is None:
        return False
    own, wanted = _column("error", distance).unit, _column("value", value).unit
    return own != wanted and is_logarithmic(own) and not is_logarithmic(wanted)


def _refuse(bad: Any, values: Any, what: str, why: str) -> None:
    bad = np.ma.filled(bad, False)
    if bad.any():
        row = int(np.flatnonzero(bad)[0])
        shown = np.broadcast_to(values, bad.shape).flat[row]
        raise InputError(f"{what} is {shown:g} at row {row}: {why}")


def _apply(function: Any, *arrays: Any) -> np.ma.MaskedArray:
    """Masked arithmetic would turn NaN into a mask, and so hide it from ``nan_policy``."""
    result = function(*(np.ma.filled(array, 1.0) for array in arrays))
    masks = np.broadcast_arrays(*map(np.ma.getmaskarray, arrays))
    return np.ma.array(result, mask=np.any(masks, 0))


def _log(numbers: Any) -> np.ma.MaskedArray:
    return _apply(np.log10, numbers)


def _plain(numbers: Any) -> Any:
    return numbers if np.ma.is_masked(numbers) else np.asarray(numbers)[()]
