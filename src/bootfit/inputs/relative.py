"""Errors that are a share of the true value."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bootfit.core.data import Relative
from bootfit.errors import InputError
from bootfit.inputs.columns import Column, read_column
from bootfit.inputs.dates import epoch_of
from bootfit.inputs.units import error_in_unit


def relative(share: Any, floor: Any = 0.0) -> Relative:
    """An error of √(floor² + (share × true value)²), to pass as ``xerr``, ``yerr`` or ``zerr``.

    It is evaluated at the fitted value: at the observed one, low points would weigh too much.

    Parameters
    ----------
    share : number, array of shape (…, N), or column name
        0.05 for 5%.
    floor : number, array of shape (…, N), or column name
        The error at a true value of 0.

    Returns
    -------
    Relative
        The two, for a fit function to read.

    Examples
    --------
    Deming regression with a constant coefficient of variation:

    >>> x, y = [1.0, 2.1, 3.9, 8.2], [1.1, 2.0, 4.3, 8.6]
    >>> fit = bootfit.fit_line(x, y, bootfit.relative(0.03), bootfit.relative(0.05), scatter=False)
    """
    return Relative(share, floor)


@dataclass(frozen=True)
class RelativeColumn(Column):
    """A relative error at the observed values."""

    share: Column | None = None


def read_relative(argument: str, error: Relative, of: Column, table: Any) -> RelativeColumn:
    if epoch_of(of.unit):
        raise InputError(f"{argument} is a share, but {of.title} holds dates; give a duration")
    share = read_column(f"the share in {argument}", error.share, table)
    floor = error_in_unit(read_column(f"the floor in {argument}", error.floor, table), of)
    if share.unit not in ("", "%", "percent"):
        raise InputError(f"{share.title} is in {share.unit}; give a plain number, as 0.05 for 5%")
    share = replace(share, values=share.values / (100 if share.unit else 1), unit="")
    for part in (share, floor):
        if np.any(part.masked < 0):
            raise InputError(f"{part.title} is negative; give its size")
    try:
        values = np.hypot(floor.values, share.values * of.values)
    except ValueError:
        raise InputError(
            f"{argument} has a share of shape {share.shape} and a floor of shape {floor.shape}, "
            f"but {of.title} has shape {of.shape}"
        ) from None
    mask = None if floor.mask is None else np.broadcast_to(floor.mask, values.shape)
    return RelativeColumn(argument, values, mask, of.unit, share=share)


def split_shares(errors: Any) -> tuple[Any, Any]:
    """From columns of errors, laid out like x or y: plain columns, and the shares or None."""
    if isinstance(errors, dict):
        return tuple(
            dict(zip(errors, part, strict=True)) for part in split_shares((*errors.values(),))
        )  # type: ignore[return-value]
    if isinstance(errors, tuple):
        return tuple(zip(*map(split_shares, errors), strict=True))  # type: ignore[return-value]
    if not isinstance(errors, RelativeColumn):
        return errors, None
    return Column(errors.argument, errors.values, errors.mask, errors.unit), errors.share
