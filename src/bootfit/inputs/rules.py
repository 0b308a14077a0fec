"""What each kind of value must satisfy."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from bootfit.core.data import Data, is_covariance
from bootfit.core.optimum import is_too_coarse
from bootfit.errors import InputError
from bootfit.inputs.columns import Column


class Breach(NamedTuple):
    column: Column
    #: True for each offending point.
    where: np.ndarray
    complaint: str


def unsound(column: Column, data: Data) -> np.ndarray:
    """The points that hold NaN or infinity, which only an open end of a truncation may be."""
    is_end = any(column is end for end in data.truncated or ())
    bad = np.isnan(column.values) if is_end else ~np.isfinite(column.values)
    return over_point(np.any, column, bad)


def breaches(data: Data, needs_errors: bool, counted: bool) -> Iterator[Breach]:
    """Test the columns of ``data`` against every rule but finiteness."""
    for column in jax.tree.leaves((data.xerr, data.yerr)):
        yield Breach(column, column.values < 0, "errors cannot be negative; give their size")
    for column in jax.tree.leaves((data.weights, data.counts)):
        yield Breach(column, column.values < 0, "it cannot be negative; 0 leaves a row out")
    if counted:
        with np.errstate(invalid="ignore"):
            fractional = (data.y.values < 0) | (data.y.values % 1 != 0)
        complaint = "Poisson noise needs raw counts; put any background or exposure in the mean"
        yield Breach(data.y, fractional, complaint)
    for end, beyond in zip(data.truncated or (), (np.less, np.greater), strict=False):
        if end is not None:
            complaint = f"it lies beyond {end.title}, so it could not have entered the sample"
            yield Breach(data.y, beyond(data.y.values, end.values), complaint)
    for column in jax.tree.leaves(data.rho):
        yield Breach(column, abs(column.values) > 1, "a correlation lies between -1 and 1")
    for column in jax.tree.leaves((data.upper, data.lower)):
        not_boolean = (column.values != 0) & (column.values != 1)
        yield Breach(column, not_boolean, "this must be a mask, true where y is a limit")
    if data.upper is not None and data.lower is not None:
        both = (data.upper.values != 0) & (data.lower.values != 0)
        yield Breach(data.upper, both, "lower marks this row too; a limit is one or the other")
    if data.cov is not None:
        complaint = "a covariance matrix must be symmetric, with no negative eigenvalue"
        yield Breach(data.cov, ~is_covariance(data.cov.values.astype(float)), complaint)
    errors = jax.tree.leaves((data.yerr, data.xerr, data.cov))
    if needs_errors and errors:
        zero = [over_point(np.all, column, column.values == 0) for column in errors]
        zero += [column.values == 0 for column in jax.tree.leaves((data.upper, data.lower))]
        complaint = (
            "without scatter, a point with no error has infinite weight; give its real error"
        )
        if data.yshare is not None:
            complaint = "a relative error vanishes at 0; give it a floor"
        yield Breach(errors[0], reduce(np.logical_and, zero), complaint)


def fill_errors_of_limits(data: Data, value: float) -> Data:
    """The columns with ``value`` for each error that a limit leaves blank."""
    limits = [column.values == 1 for column in jax.tree.leaves((data.upper, data.lower))]
    if not limits:
        return data
    limit = reduce(np.logical_or, limits)

    def fill(column: Column) -> Column:
        here = limit.reshape(limit.shape + (1,) * column.inner)
        masked = False if column.mask is None else column.mask
        values = np.where(here & (np.isnan(column.values) | masked), value, column.values)
        return replace(column, values=values, mask=None if column.mask is None else masked & ~here)

    errors = {role: getattr(data, role) for role in ("xerr", "yerr", "rho", "cov")}
    return replace(data, **jax.tree.map(fill, errors))


def over_point(reduction: Any, column: Column, entries: np.ndarray) -> np.ndarray:
    """Reduce over the axes that belong to one point."""
    return reduction(entries, tuple(range(-column.inner, 0))) if column.inner else entries


def require_resolution(column: Column) -> None:
    """Refuse coordinates that a narrow float has already rounded onto a coarse grid."""
    values = column.values
    if values.dtype.kind != "f" or values.dtype.itemsize >= 8 or values.size < 2:
        return
    sound = np.isfinite(values) if column.mask is None else np.isfinite(values) & ~column.mask
    if not sound.any():
        return
    low, high = values[sound].min(), values[sound].max()
    spacing = float(np.spacing(max(abs(low), abs(high))))
    span = float(high) - float(low)
    if is_too_coarse(np.asarray(low), np.asarray(high)):
        raise InputError(
            f"{column.title} is {values.dtype.name}, which cannot resolve these points: near "
            f"{float(high):.9g} its steps are {spacing:.3g}, and the values span {span:.3g}; read "
            "them as float64, or subtract an origin before they are narrowed"
        )
