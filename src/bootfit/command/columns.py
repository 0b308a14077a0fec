"""From the columns that the options name to the arguments of a fit."""

import re
from argparse import Namespace
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bootfit.command.arguments import ERROR_FORMS
from bootfit.errors import InputError
from bootfit.files import Table, holds_image, read_image, read_table
from bootfit.inputs.columns import in_unit, read_column
from bootfit.inputs.logs import log10, symmetric_error

LABELS, FLAGS, NUMBERS = ("by", "strata", "clusters"), ("upper", "lower"), ("weights", "rho")
_YES = {"1", "1.0", "1,0", "true", "t", "yes", "y"}
_NO = {"0", "0.0", "0,0", "false", "f", "no", "n", "=", "", "nan", "na", "n/a", "-", "--", "..."}
_SIGNS = {"upper": {"<", "<=", "≤"}, "lower": {">", ">=", "≥"}}


class Columns(dict[str, Any]):
    """Arrays by their role in the fit, which still know their names and lines in the file."""

    def __init__(self, table: Table | None = None) -> None:
        self.table = table
        self.names: dict[str, str] = {}
        self.units: dict[str, str] = {}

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
        return {role: role for role in roles if role in self}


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
    errors = [key for axis in axes for key in axis.errors.values()]
    errors += [keys[role] for role in NUMBERS if role in keys]
    table = read_table(
        args.file,
        [axis.key for axis in axes] + [key for key in errors if _constant(key) is None],
        labels=[keys[role] for role in LABELS + FLAGS if role in keys],
        **{name: getattr(args, name) for name in ("where", "missing", "encoding", "sheet")},
        delimiter=args.delimiter,
        decimal=args.decimal,
    )
    columns, limits = Columns(table), np.zeros(table.n_rows, bool)
    for role, key in keys.items():
        if role in NUMBERS:
            columns.add(role, *_numbers(table, key))
        elif role in FLAGS:
            columns.add(role, table.name(key), _flags(table, key, role))
            limits |= columns[role]
        else:
            columns.add(role, table.name(key), table[key])
    logged = _logged(args, table, axes)
    # A row that is left out for one gap must not be refused for what else it holds.
    gaps = np.any([np.ma.getmaskarray(table[axis.key]) for axis in axes], 0)
    for axis in axes:
        _add_axis(columns, table, axis, axis.role in logged, gaps, limits & (axis.role == "y"))
    return columns


def _axes(args: Namespace) -> Iterator[Axis]:
    for letter in "xyz" if args.command == "surface" else "xy":
        if not (keys := getattr(args, letter)):
            raise InputError(f"--{letter} is missing; only a FITS image needs no columns")
        forms = {f: given for f in ERROR_FORMS if (given := getattr(args, f"{letter}_{f}", None))}
        flags = {form: flag.format(letter) for form, (flag, _) in ERROR_FORMS.items()}
        if list(forms) not in ([], ["error"], ["minus", "plus"], ["low", "high"]):
            raise InputError(
                "give {error}, or {minus} and {plus}, or {low} and {high}".format(**flags)
            )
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
    is_number = re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", key)
    return float(key) if is_number and not (key.isdecimal() and int(key)) else None


def _numbers(table: Table, key: str, of: str | None = None) -> tuple[str, np.ma.MaskedArray]:
    """The name and values of a column or a constant, in the unit of column ``of``."""
    if (constant := _constant(key)) is not None:
        return f"constant {key}", np.ma.array(np.full(table.n_rows, constant))
    column = read_column(f"column {table.name(key)!r}", key, table)
    if of is not None:
        column = in_unit(column, table.units.get(of, ""), f"column {of!r}")
    return column.name, np.ma.array(column.values, mask=np.ma.getmaskarray(table[key]))


def _add_axis(
    columns: Columns, table: Table, axis: Axis, log: bool, gaps: np.ndarray, limits: np.ndarray
) -> None:
    name = table.name(axis.key)
    unit = table.units.get(name, "")
    values = np.ma.masked_where(gaps, read_column(axis.role, axis.key, table).values)
    read = {form: _numbers(table, key, name) for form, key in axis.errors.items()}
    error_name = " and ".join(title for title, _ in read.values())
    # A limit has no two-sided range, whatever those cells hold.
    unused = gaps if "error" in read else gaps | limits
    errors = {form: np.ma.masked_where(unused, column) for form, (_, column) in read.items()}
    try:
        with np.errstate(invalid="ignore"):
            if log:
                values, error = log10(values, **errors)
            else:
                error = (
                    symmetric_error(values, **errors) if len(errors) > 1 else errors.get("error")
                )
    except InputError as refusal:
        message = re.sub(r"(?<= at )row (\d+)", lambda m: table.locate(int(m[1])), str(refusal))
        source = f"column {name!r}" + f" with {error_name}" * bool(errors)
        raise InputError(f"{source}: {message}") from None
    if log:
        name = f"log10({name} [{unit}])" if unit else f"log10({name})"
    elif unit:
        columns.units[name] = unit
    columns.add(axis.role, name, values)
    # A predictor with no errors at all gets a simpler model than one whose errors are 0.
    if errors and not (axis.role[0] == "x" and set(map(_constant, axis.errors.values())) == {0}):
        columns.add(f"{axis.role}err", error_name, error)


def _flags(table: Table, key: str, side: str) -> np.ndarray:
    spellings, place = np.unique(table[key].filled(""), return_inverse=True)
    words = [str(spelling).strip().lower() for spelling in spellings]
    known = _YES.union(_NO, *_SIGNS.values())
    if (unknown := np.array([word not in known for word in words])[place]).any():
        row = int(unknown.argmax())
        raise InputError(
            f"{table.locate(row)}, column {table.name(key)!r}: {str(table[key][row])!r} is not a "
            "flag; use 1, true, < or > for a limit, and 0, false or a blank otherwise"
        )
    return np.array([word in _YES | _SIGNS[side] for word in words])[place]


def _from_image(args: Namespace) -> Columns:
    for_tables = ["x", "y", "z", "log_x", "log_y", "log_z", "weights", "where", *LABELS]
    for_tables += [f"z_{form}" for form in ERROR_FORMS if form != "error"]
    if any(getattr(args, name) is not None for name in for_tables if name != "where") or args.where:
        raise InputError(f"{args.file} is an image, which has no columns to choose, filter or log")
    pixels, columns = read_image(args.file, args.sheet), Columns()
    try:
        gaps = np.isin(pixels.data, [float(mark) for mark in args.missing])
        errors = [float(error) for error in args.z_error or ()]
    except ValueError:
        raise InputError("for an image, --zerr and --missing must be numbers") from None
    columns.add("x", "x", np.arange(pixels.shape[1]))
    columns.add("y", "y", np.arange(pixels.shape[0])[:, None])
    columns.add("z", "pixel value", np.ma.masked_where(gaps, pixels))
    if errors:
        columns.add("zerr", f"constant {errors[-1]}", errors[-1])
    return columns
