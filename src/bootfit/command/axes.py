"""One axis of a fit: its values, and its errors from any of the forms that options give."""

import re
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bootfit.command.arguments import ERROR_FORMS
from bootfit.command.columns import FLAGS, Columns, constant_in
from bootfit.core.data import Data, Relative
from bootfit.errors import InputError
from bootfit.files import Table
from bootfit.inputs.columns import Column, read_variable
from bootfit.inputs.dates import epoch_of
from bootfit.inputs.logs import log10, symmetric_error
from bootfit.inputs.units import error_in_unit
from bootfit.inputs.variables import with_cells_used


class Axis(NamedTuple):
    role: str
    key: str
    #: Columns or constants, by the names in ``ERROR_FORMS``.
    errors: dict[str, str]


def flag_of(axis: Axis, form: str) -> str:
    return ERROR_FORMS[form][0].format(axis.role[0])


def named_axes(args: Namespace) -> Iterator[Axis]:
    for letter in "xyz" if args.command == "surface" else "xy":
        if not (keys := getattr(args, letter)):
            raise InputError(f"--{letter} is missing; only a FITS image needs no columns")
        forms = {f: given for f in ERROR_FORMS if (given := getattr(args, f"{letter}_{f}", None))}
        flags = {form: flag.format(letter) for form, (flag, _) in ERROR_FORMS.items()}
        if list(forms) not in ([], ["error"], ["percent"], ["minus", "plus"], ["low", "high"]):
            choices = "give {error}, or {percent}, or {minus} and {plus}, or {low} and {high}"
            raise InputError(choices.format(**flags))
        for form, given in forms.items():
            if len(given) != len(keys):
                raise InputError(
                    f"there are {len(keys)} --{letter} and {len(given)} {flags[form]}; give one "
                    "for each, in order, with 0 for a column that has no errors"
                )
        for k, key in enumerate(keys):
            role = f"x{k + 1}" if (args.command, letter) == ("plane", "x") else letter
            yield Axis(role, key, {form: given[k] for form, given in forms.items()})


def logged_roles(args: Namespace, table: Table, axes: list[Axis]) -> set[str]:
    roles = set()
    for letter in "xyz":
        if (chosen := getattr(args, f"log_{letter}", None)) is not None:
            named = {table.name(axis.key): axis.role for axis in axes if axis.role[0] == letter}
            for name in map(table.name, chosen or named):
                if name not in named:
                    raise InputError(f"--log-x names {name!r}, which is not among --x")
                roles.add(named[name])
    return roles


def without_cells(
    columns: Columns, table: Table, axis: Axis, is_y: bool, gaps: np.ndarray, ycov: Any
) -> tuple[Column, dict[str, Column]]:
    """An axis's plain values, and any errors in its cells. Their limits join the flags."""
    value = replace(read_variable(axis.role, axis.key, table), mask=gaps)
    if gaps.any():
        value = replace(value, values=np.where(gaps, np.nan, value.values))
    given = value if axis.errors else None
    if is_y:
        flags = {side: Column(side, columns[side]) for side in FLAGS if side in columns}
        found = with_cells_used(Data(y=value, yerr=given, ycov=ycov, **flags), table)
        value, errors = found.y, found.yerr
        for side in FLAGS:
            if (limits := getattr(found, side)) is not None:
                columns.add(side, columns.names.get(side, value.name), limits.values != 0)
    else:
        found = with_cells_used(Data(x=value, xerr=given, y=Column("y", gaps)), table)
        value, errors = found.x, found.xerr
    if errors is None or axis.errors:
        return value, {}
    return value, {"error": replace(errors, mask=gaps | np.isnan(errors.values))}


def add_axis(
    columns: Columns, axis: Axis, value: Column, errors: dict[str, Any], log: bool, sigmas: float
) -> None:
    name, unit, values = value.name, value.unit, value.masked
    error_name = " and ".join(column.name for column in errors.values())
    shares = [
        key for key in axis.errors.values() if key.endswith("%") and constant_in(key) is not None
    ]
    if shares and "error" not in errors:
        raise InputError(f"give a share such as {shares[0]} as --{axis.role[0]}err")
    if epoch_of(unit) and (shares or "percent" in errors):
        raise InputError(f"column {name!r} holds dates, so its errors cannot be in percent")
    if percent := errors.pop("percent", None):
        if percent.unit not in ("", "%", "percent"):
            raise InputError(f"column {percent.name!r} is in {percent.unit}, and not in percent")
        errors["error"] = replace(percent, values=percent.values * abs(value.values) / 100, unit="")
        error_name += " (%)"
    if shares and log:
        errors["error"] = replace(errors["error"], values=errors["error"].values * value.values)
    column: Any = value
    try:
        with np.errstate(invalid="ignore"):
            if log:
                values, error = log10(column, **errors)
            elif shares:
                error = Relative(constant_in(shares[0]) / sigmas)  # type: ignore[operator]
            elif "error" in errors:
                error = error_in_unit(errors["error"], value).masked
            else:
                error = symmetric_error(column, **errors) if errors else None
    except InputError as refusal:
        message = re.sub(r"(?<= at )row (\d+)", lambda m: columns.locate(int(m[1])), str(refusal))
        source = f"column {name!r}" + f" with {error_name}" * bool(errors)
        raise InputError(f"{source}: {message}") from None
    if log:
        name = f"log10({name} [{unit}])" if unit else f"log10({name})"
    elif unit:
        columns.units[name] = unit
    columns.add(axis.role, name, values)
    # A predictor with no errors at all gets a simpler model than one whose errors are 0.
    if errors and not (axis.role[0] == "x" and set(map(constant_in, axis.errors.values())) == {0}):
        if not isinstance(error, Relative):
            # Masked division would hide an infinite error as a gap.
            error = np.ma.array(np.ma.getdata(error) / sigmas, mask=np.ma.getmaskarray(error))
        columns.add(f"{axis.role}err", error_name, error)
