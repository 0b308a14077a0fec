"""From the columns that the options name to the arguments of a fit."""

import re
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bootfit.command.arguments import ERROR_FORMS
from bootfit.core.data import Data, Relative
from bootfit.errors import InputError
from bootfit.files import Table, holds_image, read_image, read_table
from bootfit.inputs.columns import Column, column_names, read_column, read_variable
from bootfit.inputs.dates import epoch_of
from bootfit.inputs.logs import log10, symmetric_error
from bootfit.inputs.sentinels import find_sentinel
from bootfit.inputs.units import error_in_unit
from bootfit.inputs.variables import with_cells_used

LABELS, FLAGS = ("strata", "clusters"), ("upper", "lower")
NUMBERS = ("weights", "counts", "rho")
#: The ends of a truncation, and the words for one that is open.
ENDS, OPEN_ENDS = ("low", "high"), ("none", "inf")
#: What ``--missing`` takes to say that every other number in the file is meant.
NO_SENTINEL = "nothing"
_YES = {"1", "true", "t", "yes", "y"}
_NO = {"0", "false", "f", "no", "n", "=", "", "nan", "na", "n/a", "-", "--", "..."}
_SIGNS = {"upper": {"<", "<=", "≤"}, "lower": {">", ">=", "≥"}}


class Columns(dict[str, Any]):
    """Arrays by their role in the fit, which still know their names and lines in the file."""

    def __init__(self, table: Table | None = None) -> None:
        self.table = table
        self.names: dict[str, str] = {}
        self.units: dict[str, str] = {}
        #: The roles of the columns that make the groups.
        self.by: list[str] = []

    def add(self, role: str, name: str, values: Any) -> None:
        self[role], self.names[role] = values, name

    def name(self, role: str) -> str:
        return self.names[role]

    def locate(self, row: int) -> str:
        if self.table is None:
            y, x = np.unravel_index(row, self["z"].shape)
            return f"pixel x = {x}, y = {y}"
        return self.table.locate(row)

    def given(self, *roles: str) -> dict[str, Any]:
        """Keyword arguments for those of ``roles`` that are present."""
        return {
            role: self[role] if isinstance(self[role], Relative) else role
            for role in roles
            if role in self
        }


class Axis(NamedTuple):
    role: str
    key: str
    #: Columns or constants, by the names in ``ERROR_FORMS``.
    errors: dict[str, str]


def read(args: Namespace) -> Columns:
    if args.command == "surface" and holds_image(args.file):
        return _from_image(args)
    axes = list(_axes(args))
    keys = {role: key for role in LABELS + FLAGS + NUMBERS if (key := getattr(args, role, None))}
    by = args.by or []
    groups = {"by" if len(by) == 1 else f"by{k + 1}": key for k, key in enumerate(by)}
    ends = zip(ENDS, args.truncated or (), strict=False)
    keys |= {role: key for role, key in ends if key.lower().lstrip("+-") not in OPEN_ENDS}
    # These options take a column or a constant.
    either = [(_flag(axis, form), key) for axis in axes for form, key in axis.errors.items()]
    either += [(f"--{role}", keys[role]) for role in NUMBERS if role in keys]
    either += [("--truncated", keys[role]) for role in ENDS if role in keys]
    labels = [(f"--{role}", keys[role]) for role in LABELS + FLAGS if role in keys]
    labels += [("--by", key) for key in by]
    table = _read_table(args, axes, either, [key for _, key in labels])
    _check_numbered(table, axes, either, labels)
    if len(set(map(table.name, by))) < len(by):
        raise InputError("--by names a column twice")
    columns = Columns(table)
    columns.by = list(groups)
    for role, key in (keys | groups).items():
        if role in NUMBERS + ENDS:
            column = _numbers(table, key)
            columns.add(role, column.name, _masked(column))
        elif role in FLAGS:
            columns.add(role, table.name(key), _flags(table, key, role))
        else:
            columns.add(role, table.name(key), table[key])
    logged = _logged(args, table, axes)
    # A row that is left out for one gap must not be refused for what else it holds.
    gaps = np.any([np.ma.getmaskarray(table[axis.key]) for axis in axes], 0)
    for axis in axes:
        value, own = _without_cells(columns, table, axis, axis is axes[-1], gaps, args.ycov)
        flags = [columns[side] for side in FLAGS if side in columns and axis is axes[-1]]
        limits = np.any([gaps & False, *flags], 0)
        # A limit has no two-sided range, whatever those cells hold.
        unused = gaps if set(axis.errors) <= {"error", "percent"} else gaps | limits
        errors = {form: _numbers(table, key, unused) for form, key in axis.errors.items()}
        # A limit may be any number, and its error any placeholder.
        for column in () if NO_SENTINEL in args.missing else (value, *errors.values()):
            measured = np.ma.masked_where(limits, _masked(column))
            _refuse_sentinel(measured, f"column {column.name!r}", table.locate)
        _add_axis(columns, axis, value, errors or own, axis.role in logged, args.sigmas)
    if args.sigmas != 1 and not any(role.endswith("err") for role in columns) and not args.invert:
        raise InputError("--sigmas says what the errors mean, but none is given")
    return columns


def read_matrix(path: str) -> np.ma.MaskedArray:
    table = read_table(path)
    return np.ma.column_stack([table[name] for name in column_names(table)])


def _flag(axis: Axis, form: str) -> str:
    return ERROR_FORMS[form][0].format(axis.role[0])


def _read_table(
    args: Namespace, axes: list[Axis], either: list[tuple[str, str]], labels: list[str]
) -> Table:
    numbers = [axis.key for axis in axes] + [key for _, key in either if _constant(key) is None]
    options = ("where", "missing", "encoding", "sheet", "delimiter", "decimal", "date_order")
    try:
        return read_table(
            args.file, numbers, labels=labels, **{name: getattr(args, name) for name in options}
        )
    except InputError as error:
        for flag, key in either:
            if key.isdecimal() and f"no column {key!r}" in str(error):
                raise InputError(f"{error}; for a constant, write {flag} {key}.0") from None
        raise


def _check_numbered(
    table: Table, axes: list[Axis], either: list[tuple[str, str]], labels: list[tuple[str, str]]
) -> None:
    """Refuse a whole number that chooses an unlikely column, since it may mean a constant."""
    chosen = [(f"--{axis.role[0]}", axis.key) for axis in axes] + labels
    chosen += [(flag, key) for flag, key in either if _constant(key) is None]
    by_name = not any(axis.key.isdecimal() for axis in axes)
    first_value = min(table.number(axis.key) for axis in axes)
    for flag, key in either:
        if not key.isdecimal() or _constant(key) is not None or (name := table.name(key)) == key:
            continue
        remedy = f"write {flag} {key}.0 for the constant, or {flag} {name!r} for the column"
        rivals = [
            other
            for other, its_key in chosen
            if table.name(its_key) == name
            and other != flag
            and not ("err" in flag and "err" in other and its_key == key)  # errors may be shared
        ]
        # What stands before the values is more often a row number than an error.
        if rivals or (by_name and int(key) < first_value):
            taken = f", which is already {rivals[0]}" if rivals else ""
            raise InputError(
                f"{flag} {key} is ambiguous: it may be the constant {key}, or column {key}, "
                f"{name!r}{taken}; {remedy}"
            )
        if by_name:
            warnings.warn(f"{flag} {key} is column {key}, {name!r}; {remedy}", stacklevel=1)


def _refuse_sentinel(values: np.ma.MaskedArray, source: str, locate: Callable[[int], str]) -> None:
    present = values.compressed()
    if (code := find_sentinel(present[np.isfinite(present)])) is None:
        return
    rows, shown = np.flatnonzero((values == code).filled(False)), repr(code).removesuffix(".0")
    others = f" and {len(rows) - 1:,} more times" * (len(rows) > 1)
    raise InputError(
        f"{source} holds {shown} at {locate(int(rows[0]))}{others}, far from its other values, so "
        f"it looks like a code for a gap; give --missing={shown} to leave it out, or "
        f"--missing={NO_SENTINEL} if it is a measurement"
    )


def _axes(args: Namespace) -> Iterator[Axis]:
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


def _logged(args: Namespace, table: Table, axes: list[Axis]) -> set[str]:
    roles = set()
    for letter in "xyz":
        if (chosen := getattr(args, f"log_{letter}", None)) is not None:
            named = {table.name(axis.key): axis.role for axis in axes if axis.role[0] == letter}
            for name in map(table.name, chosen or named):
                if name not in named:
                    raise InputError(f"--log-x names {name!r}, which is not among --x")
                roles.add(named[name])
    return roles


def _constant(key: str) -> float | None:
    """The number that ``key`` spells, unless it could be the number of a column."""
    is_number = re.fullmatch(r"([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)( ?%)?", key)
    if is_number and is_number[4]:
        return float(is_number[1]) / 100
    return float(key) if is_number and not (key.isdecimal() and int(key)) else None


def _numbers(table: Table, key: str, unused: Any = False) -> Column:
    """A column or a constant, masked in its gaps and in the ``unused`` rows."""
    if (constant := _constant(key)) is not None:
        column = Column(key, np.full(table.n_rows, constant), name=f"constant {key}")
    else:
        column = read_column(f"column {table.name(key)!r}", key, table)
    return replace(column, mask=np.ma.getmaskarray(_masked(column)) | unused)


def _masked(column: Column) -> np.ma.MaskedArray:
    return np.ma.array(column.values, mask=column.mask is not None and column.mask)


def _without_cells(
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


def _add_axis(
    columns: Columns, axis: Axis, value: Column, errors: dict[str, Any], log: bool, sigmas: float
) -> None:
    name, unit, values = value.name, value.unit, _masked(value)
    error_name = " and ".join(column.name for column in errors.values())
    shares = [
        key for key in axis.errors.values() if key.endswith("%") and _constant(key) is not None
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
                error = Relative(_constant(shares[0]) / sigmas)  # type: ignore[operator]
            elif "error" in errors:
                error = _masked(error_in_unit(errors["error"], value))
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
    if errors and not (axis.role[0] == "x" and set(map(_constant, axis.errors.values())) == {0}):
        if not isinstance(error, Relative):
            # Masked division would hide an infinite error as a gap.
            error = np.ma.array(np.ma.getdata(error) / sigmas, mask=np.ma.getmaskarray(error))
        columns.add(f"{axis.role}err", error_name, error)


def _flags(table: Table, key: str, side: str) -> np.ndarray:
    spellings, place = np.unique(table[key].filled(""), return_inverse=True)
    # A program may write a flag as it does any number: 1.0, or 1.000e+00.
    words = [re.sub(r"(?<=\d)[.,]0*(e\+0+)?$", "", str(word).strip().lower()) for word in spellings]
    known = _YES.union(_NO, *_SIGNS.values())
    if (unknown := np.array([word not in known for word in words])[place]).any():
        row = int(unknown.argmax())
        raise InputError(
            f"{table.locate(row)}, column {table.name(key)!r}: {str(table[key][row])!r} is not a "
            "flag; use 1, true, < or > for a limit, and 0, false or a blank otherwise"
        )
    return np.array([word in _YES | _SIGNS[side] for word in words])[place]


def _from_image(args: Namespace) -> Columns:
    for_tables = [
        "x",
        "y",
        "z",
        "log_x",
        "log_y",
        "log_z",
        "weights",
        "counts",
        "by",
        *LABELS,
        *FLAGS,
    ]
    for_tables += ["truncated", *(f"{axis}_{form}" for axis in "xyz" for form in ERROR_FORMS)]
    for_tables.remove("z_error")
    if any(getattr(args, name, None) is not None for name in for_tables) or args.where:
        raise InputError(f"{args.file} is an image, which has no columns to choose, filter or log")
    pixels, columns = read_image(args.file, args.sheet), Columns()
    try:
        marks = np.array([float(mark) for mark in args.missing if mark != NO_SENTINEL])
        errors = [
            Relative(float(error[:-1]) / 100 / args.sigmas)
            if error.endswith("%")
            else float(error) / args.sigmas
            for error in args.z_error or ()
        ]
    except ValueError:
        raise InputError("for an image, --zerr and --missing must be numbers") from None
    columns.add("x", "x", np.arange(pixels.shape[1]))
    columns.add("y", "y", np.arange(pixels.shape[0])[:, None])
    with np.errstate(over="ignore"):  # a float32 image holds -99.9 only to its own precision
        gaps = np.isin(pixels.data, [*marks, *marks.astype(np.float32)])
    columns.add("z", "pixel value", np.ma.masked_where(gaps, pixels))
    if NO_SENTINEL not in args.missing:
        _refuse_sentinel(columns["z"], "the image", columns.locate)
    if errors:
        columns.add("zerr", f"constant {args.z_error[-1]}", errors[-1])
    return columns
