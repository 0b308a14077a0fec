"""From the columns that the options name to the arguments of a fit."""

import re
import warnings
from argparse import Namespace
from collections.abc import Callable

import numpy as np

from bootfit.command.arguments import ERROR_FORMS
from bootfit.command.axes import Axis, add_axis, flag_of, logged_roles, named_axes, without_cells
from bootfit.command.columns import FLAGS, LABELS, Columns, constant_in, numbers_in
from bootfit.core.data import Relative
from bootfit.errors import InputError
from bootfit.files import Table, holds_image, read_image, read_table
from bootfit.inputs.columns import column_names
from bootfit.inputs.sentinels import find_sentinel

NUMBERS = ("weights", "counts", "rho")
#: The ends of a truncation, and the words for one that is open.
ENDS, OPEN_ENDS = ("low", "high"), ("none", "inf")
#: What ``--missing`` takes to say that every other number in the file is meant.
NO_SENTINEL = "nothing"
_YES = {"1", "true", "t", "yes", "y"}
_NO = {"0", "false", "f", "no", "n", "=", "", "nan", "na", "n/a", "-", "--", "..."}
_SIGNS = {"upper": {"<", "<=", "≤"}, "lower": {">", ">=", "≥"}}


def read(args: Namespace) -> Columns:
    if args.command == "surface" and holds_image(args.file):
        return _from_image(args)
    axes = list(named_axes(args))
    keys = {role: key for role in LABELS + FLAGS + NUMBERS if (key := getattr(args, role, None))}
    by = args.by or []
    groups = {"by" if len(by) == 1 else f"by{k + 1}": key for k, key in enumerate(by)}
    ends = zip(ENDS, args.truncated or (), strict=False)
    keys |= {role: key for role, key in ends if key.lower().lstrip("+-") not in OPEN_ENDS}
    # These options take a column or a constant.
    either = [(flag_of(axis, form), key) for axis in axes for form, key in axis.errors.items()]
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
            column = numbers_in(table, key)
            columns.add(role, column.name, column.masked)
        elif role in FLAGS:
            columns.add(role, table.name(key), _flags(table, key, role))
        else:
            columns.add(role, table.name(key), table[key])
    logged = logged_roles(args, table, axes)
    # A row that is left out for one gap must not be refused for what else it holds.
    gaps = np.any([np.ma.getmaskarray(table[axis.key]) for axis in axes], 0)
    for axis in axes:
        value, own = without_cells(columns, table, axis, axis is axes[-1], gaps, args.ycov)
        flags = [columns[side] for side in FLAGS if side in columns and axis is axes[-1]]
        limits = np.any([gaps & False, *flags], 0)
        # A limit has no two-sided range, whatever those cells hold.
        unused = gaps if set(axis.errors) <= {"error", "percent"} else gaps | limits
        errors = {form: numbers_in(table, key, unused) for form, key in axis.errors.items()}
        # A limit may be any number, and its error any placeholder.
        for column in () if NO_SENTINEL in args.missing else (value, *errors.values()):
            measured = np.ma.masked_where(limits, column.masked)
            _refuse_sentinel(measured, f"column {column.name!r}", table.locate)
        add_axis(columns, axis, value, errors or own, axis.role in logged, args.sigmas)
    if args.sigmas != 1 and not any(role.endswith("err") for role in columns) and not args.invert:
        raise InputError("--sigmas says what the errors mean, but none is given")
    return columns


def read_matrix(path: str) -> np.ma.MaskedArray:
    table = read_table(path)
    return np.ma.column_stack([table[name] for name in column_names(table)])


def _read_table(
    args: Namespace, axes: list[Axis], either: list[tuple[str, str]], labels: list[str]
) -> Table:
    numbers = [axis.key for axis in axes] + [key for _, key in either if constant_in(key) is None]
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
    chosen += [(flag, key) for flag, key in either if constant_in(key) is None]
    by_name = not any(axis.key.isdecimal() for axis in axes)
    first_value = min(table.number(axis.key) for axis in axes)
    for flag, key in either:
        if not key.isdecimal() or constant_in(key) is not None or (name := table.name(key)) == key:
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
