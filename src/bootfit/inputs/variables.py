"""What x and y may bring with them: a date to count from, and errors and limits of their own."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bootfit.core.data import Data
from bootfit.errors import InputError
from bootfit.inputs.columns import (
    Column,
    MeasuredColumn,
    map_in_order,
    place_of,
    read_variable,
    without_extras,
)
from bootfit.inputs.dates import epoch_of
from bootfit.inputs.units import in_unit


def about(x: Column, argument: str, value: Any) -> tuple[Column, np.ndarray]:
    """``x``, and a pivot or origin in its unit. A date becomes the zero of x's days."""
    zero = read_variable(argument, value)
    if isinstance(zero, MeasuredColumn):
        raise InputError(f"{argument} has an error or a limit; give a plain number")
    if epoch_of(zero.unit) and epoch_of(x.unit):
        in_unit(zero, x.unit, x.title)  # so that a mismatch is blamed on the pivot
        x = in_unit(x, zero.unit, argument)
    return x, in_unit(zero, x.unit, x.title).values


def from_one_date(x: Any, origin: Any) -> Any:
    """The variables of a function, which may subtract one date from another, with one zero."""
    epochs = [(epoch, c) for c in jax.tree.leaves(x) if (epoch := epoch_of(c.unit))]
    if origin is not None and not (epochs and epoch_of(read_variable("origin", origin).unit)):
        raise InputError("origin is a date, for an x of dates; shift a number in the model itself")
    if not epochs:
        return x
    first = min(epochs, key=lambda pair: pair[0].instant)[1]
    unit = first.unit if origin is None else about(first, "origin", origin)[0].unit
    return map_in_order(lambda c: in_unit(c, unit, first.title) if epoch_of(c.unit) else c, x)


def with_cells_used(columns: Data, table: Any) -> Data:
    """Plain columns, with the limits in y's cells and the errors in any that were given none."""
    x, y, xerr, yerr = columns.x, columns.y, columns.xerr, columns.yerr
    if isinstance(y, MeasuredColumn):
        upper, lower = _marked(columns.upper, y, "upper"), _marked(columns.lower, y, "lower")
        columns = replace(columns, upper=upper, lower=lower)
        if yerr is None and columns.cov is None and columns.ycov is None:
            limits = sum(limit.values for limit in (upper, lower) if limit is not None)
            yerr = _own_errors(y, table, limits != 0)

    def errors_of(variable: Column, given: Any) -> Any:
        if not isinstance(variable, MeasuredColumn):
            return given
        if (limits := variable.upper | variable.lower).any():
            raise InputError(
                f"{variable.title} holds a limit at {place_of(table, int(limits.argmax()))}, but "
                f"only {y.argument} may have limits; leave that row out, or swap the axes"
            )
        return _own_errors(variable, table) if given is None and columns.cov is None else given

    if any(isinstance(variable, MeasuredColumn) for variable in jax.tree.leaves(x)):
        if isinstance(x, dict):
            xerr = {key: errors_of(x[key], (xerr or {}).get(key)) for key in x}
        elif isinstance(x, tuple):
            xerr = tuple(map(errors_of, x, xerr or [None] * len(x), strict=True))
        else:
            xerr = errors_of(x, xerr)
        xerr = xerr if jax.tree.leaves(xerr) else None
    x, y = map_in_order(without_extras, (x, y))
    return replace(columns, x=x, y=y, xerr=xerr, yerr=yerr)


def _marked(given: Column | None, y: MeasuredColumn, side: str) -> Column | None:
    """The user's mask of limits, joined by those in the cells."""
    own = getattr(y, side)
    if not own.any():
        return given
    if given is None:
        return Column(side, own)
    if given.shape not in ((), y.shape, y.shape[-1:]):
        raise InputError(f"{given.title} has shape {given.shape}, but {y.title} has {y.shape}")
    mask = None if given.mask is None else given.mask & ~own
    return replace(given, values=np.where(own, 1, given.values), mask=mask)


def _own_errors(column: MeasuredColumn, table: Any, limits: Any = False) -> Column | None:
    blank = np.isnan(column.errors)
    if blank.all():
        return None
    if (bare := blank & np.isfinite(column.values) & np.logical_not(limits)).any():
        row = int(bare.argmax())
        raise InputError(
            f"{column.title} is {column.values.flat[row]:g} with no error at "
            f"{place_of(table, row)}, where other cells have one; write its error (± 0 if it is "
            "exact), leave the row out, or give errors for the whole column"
        )
    return Column(f"the error in {column.argument}", column.errors, None, column.unit, column.name)
