"""The keywords that the fit functions share, and the reading of arguments as columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, TypedDict

import jax
import numpy as np

from bootfit.batch.devices import Devices
from bootfit.core.data import Data, Relative
from bootfit.core.solvers import StockSolver
from bootfit.errors import InputError
from bootfit.fitting import settings
from bootfit.inputs.columns import (
    Column,
    column_names,
    in_unit,
    names_columns,
    read_column,
    read_variable,
)
from bootfit.inputs.relative import read_relative, split_shares
from bootfit.inputs.units import error_in_unit
from bootfit.inputs.variables import with_cells_used
from bootfit.models.noise import Noise


class Options(TypedDict, total=False):
    """The keywords that every fit function takes."""

    #: A data frame, table or dict; any array argument may then be a column name.
    data: Any
    #: Relative weights, whose scale changes nothing: inverse variances, or sampling weights.
    weights: Any
    #: How many times each row was observed.
    counts: Any
    #: ``"auto"`` scales the errors by √(χ²/dof) if the data reject them; True always; False never.
    scale_errors: bool | str
    #: A label for each point, or a list of columns of them: one fit for each label or tuple.
    by: Any
    #: Parameters that all the fits of a batch share, which makes it one joint fit.
    shared: Sequence[str] | str | None
    #: ``"raise"``, or ``"omit"`` to leave out rows that hold NaN or infinity.
    nan_policy: str
    #: One of jaxopt's solvers, in place of the default Newton method.
    solver: StockSolver | None
    #: A count, a platform or a list of devices; all of them by default.
    devices: Devices
    #: ``"float32"`` tries every solve in single precision first.
    dtype: Any
    #: A folder in which finished fits are kept, and from which the same call resumes.
    checkpoint: str | PathLike[str] | None
    progress: bool | None


class RegressionOptions(Options, total=False):
    """The keywords that every fit function with a mean takes besides."""

    #: Boolean masks of the points whose y is a limit.
    upper: Any
    lower: Any
    #: Use Student-t residuals, which discount outliers.
    robust: bool
    #: ``"gaussian"``, ``"poisson"`` for counts, or a ``models.Noise``.
    noise: str | Noise
    #: By name, the ``(centre, width)`` of Gaussian constraints.
    priors: Mapping[str, tuple[Any, Any]] | None
    #: ``(low, high)``: rows with y outside never entered the sample. None is an open end.
    truncated: tuple[Any, Any] | None
    #: The (N, N) covariance between the rows' y, in place of their errors.
    ycov: Any
    #: ``"given"`` never moves errors from the observed value to the fitted one.
    errors: str | None


class Reader:
    """Reads arguments as columns, with ``options``' table behind any names."""

    def __init__(self, options: Mapping[str, Any], allowed: type = RegressionOptions) -> None:
        for keyword in options.keys() - allowed.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {keyword!r}")
        self._options = options

    def __call__(self, argument: str, value: Any, inner: int = 0) -> Any:
        data = self._options.get("data")
        return None if value is None else read_column(argument, value, data, inner)

    def variable(self, argument: str, value: Any) -> Any:
        """An x or a y, which may be dates or hold errors and limits."""
        return None if value is None else read_variable(argument, value, self._options.get("data"))

    def error(self, argument: str, value: Any, of: Column) -> Any:
        """An error, in the unit of the value that it belongs to."""
        if isinstance(value, Relative):
            return read_relative(argument, value, of, self._options.get("data"))
        return None if value is None else error_in_unit(self(argument, value), of)

    def tree(self, argument: str, value: Any) -> Any:
        """A column or, from a table, a dict or a tuple of arrays, a dict or tuple of them."""
        read = self.variable if argument.partition("[")[0] in ("x", "y") else self.__call__
        if not hasattr(value, "name") and (names := column_names(value)):
            return {str(name): self.tree(f"{argument}[{name!r}]", value[name]) for name in names}
        if names_columns(value):
            return {name: read(f"{argument}[{name!r}]", name) for name in value}
        if isinstance(value, tuple) and any(isinstance(v, str) or np.ndim(v) for v in value):
            return tuple(read(f"{argument}[{k}]", entry) for k, entry in enumerate(value))
        return read(argument, value)

    def x_errors(self, xerr: Any, x: Any) -> Any:
        """Laid out like ``x``, a result of ``tree``."""
        if xerr is None or isinstance(x, Column):
            return self.error("xerr", xerr, x)
        keys = list(x) if isinstance(x, dict) else list(range(len(x)))
        if isinstance(xerr, int | float | Relative):
            entries: list[Any] = [xerr] * len(keys)
        elif isinstance(xerr, Mapping) and set(xerr) <= set(keys):
            entries = [xerr.get(key) for key in keys]
        elif isinstance(xerr, tuple | list) and len(xerr) == len(keys):
            entries = list(xerr)
        else:
            raise InputError(f"x has the variables {keys}; give xerr as a dict or tuple to match")
        errors = [self.error(f"xerr[{k!r}]", e, x[k]) for k, e in zip(keys, entries, strict=True)]
        return dict(zip(keys, errors, strict=True)) if isinstance(x, dict) else tuple(errors)

    def choices(self) -> dict[str, Any]:
        """The options that belong to the model."""
        names = ("robust", "noise", "errors")
        chosen = {name: self._options[name] for name in names if name in self._options}
        return chosen | {
            "priors": settings.pairs("priors", self._options.get("priors"), "(1.5, 0.03)")
        }

    def completed(self, columns: Data) -> Data:
        """With the options that are columns. A mask of no limits would only rule out methods."""
        for role in ("weights", "counts", "upper", "lower"):
            column = getattr(columns, role) or self(role, self._options.get(role))
            if role in ("upper", "lower") and column is not None and column.mask is None:
                idle = column.shape in ((), columns.y.shape) and not column.values.any()
                column = None if idle else column
            columns = replace(columns, **{role: column})
        columns = replace(columns, ycov=self._options.get("ycov", columns.ycov))
        columns = with_cells_used(columns, self._options.get("data"))
        for axis in "xy":
            errors, shares = split_shares(getattr(columns, f"{axis}err"))
            shares = shares if jax.tree.leaves(shares) else None
            columns = replace(columns, **{f"{axis}err": errors, f"{axis}share": shares})
        window = self._window(self._options.get("truncated", columns.truncated), columns.y)
        return replace(columns, truncated=window)

    def _window(self, ends: Any, y: Column) -> Any:
        if ends is None:
            return None
        if not isinstance(ends, tuple | list) or len(ends) != 2:
            raise InputError("truncated must be a pair (low, high), with None for an open end")
        columns = (self(f"truncated[{k}]", end) for k, end in enumerate(ends))
        window = tuple(c and in_unit(c, y.unit, y.title) for c in columns)
        return window if any(window) else None
