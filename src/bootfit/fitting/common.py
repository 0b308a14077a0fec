"""The steps that every fit function shares, from columns to a result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from os import PathLike
from typing import Any, TypedDict

import jax
import numpy as np

from bootfit.batch.devices import Devices, Placement
from bootfit.batch.job import Job
from bootfit.batch.run import Run
from bootfit.batch.searches import solve_all
from bootfit.batch.settling import with_settled_errors
from bootfit.core.data import Data, Relative
from bootfit.core.solution import YCOV_ALONE
from bootfit.core.solvers import StockSolver
from bootfit.errors import InputError
from bootfit.fitting import settings
from bootfit.inference.corrections import corrected
from bootfit.inference.solved import Solved
from bootfit.inputs.columns import (
    Column,
    column_names,
    in_unit,
    map_in_order,
    names_columns,
    read_column,
    read_variable,
)
from bootfit.inputs.covariance import read_ycov
from bootfit.inputs.dataset import Dataset
from bootfit.inputs.labels import encode_groups
from bootfit.inputs.relative import read_relative, split_shares
from bootfit.inputs.rules import require_resolution
from bootfit.inputs.shapes import batch_shape, flatten_points
from bootfit.inputs.snapshot import snapshot
from bootfit.inputs.units import error_in_unit
from bootfit.inputs.variables import with_cells_used
from bootfit.models.base import Model
from bootfit.models.combinations import NO_UNCERTAINTY
from bootfit.models.noise import Noise
from bootfit.results.loading import result_of
from bootfit.starts.search import solve_from_best_starts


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


def solve(
    model: Model, columns: Data, options: Options, points: tuple[int, ...] | None = None
) -> Any:
    """Fit ``model``, whose settings are still as the user gave them.

    ``points`` is the shape of one fit's points, by default that of y's last axis.
    """
    return run_job(make_job(model, columns, options, points), options)


def make_job(
    model: Model, columns: Data, options: Options, points: tuple[int, ...] | None = None
) -> Job:
    dataset = _dataset(columns, options, points)
    function = getattr(model.function, "function", None)
    columns = dataset.layout
    model = model.with_function(None).settle(columns, dataset.shape)
    model = settings.for_each_member(model, dataset.shape)

    has_errors = bool(jax.tree.leaves((columns.xerr, columns.yerr, columns.cov)))
    scatter = model.held.get("scatter", np.nan) if model.form.has_scatter else 0
    if model.form.has_scatter and np.any(scatter == 0) and not has_errors:
        raise InputError(NO_UNCERTAINTY)
    counted = model.noise is not None and model.noise.counts
    dataset = replace(dataset, needs_errors=bool(np.any(scatter == 0)), counted=counted)

    scale_errors = options.get("scale_errors", "auto")
    if isinstance(scale_errors, bool | np.bool_):
        scale_errors = bool(scale_errors)
    elif not isinstance(scale_errors, str) or scale_errors != "auto":
        raise InputError(f'scale_errors must be "auto", True or False; got {scale_errors!r}')
    if scale_errors is True and model.mean is None:
        raise InputError("scale_errors=True needs a χ², which fit_likelihood does not have")
    if scale_errors is True and has_errors and np.isnan(scatter).any():
        raise InputError(
            "scale_errors=True and a fitted scatter would both explain the same excess; leave "
            'out one of them, as with fixed={"scatter": 0}'
        )
    model = model.suited_to(dataset.batches)
    model, shared = settings.sharing(model, options.get("shared"), dataset)
    placement = Placement.choose(options.get("devices"))
    chosen = {"solver": options.get("solver"), "scale_errors": scale_errors, "shared": shared}
    return Job(model, dataset, placement, function, **chosen).traced()  # type: ignore[arg-type]


def run_job(job: Job, options: Options, unknown: tuple[str, ...] = (), search: str = "auto") -> Any:
    """For a user's model, ``unknown`` names the parameters that have no start."""
    if search not in ("auto", "local", "global"):
        raise InputError(f'search must be "auto", "local" or "global"; got {search!r}')
    job = job.in_precision(options.get("dtype") or "float64")
    # A single fit is not worth sharing, and one process may want one that the others do not.
    placement = job.placement if job.dataset.shape else replace(job.placement, across_hosts=False)
    run, shared = Run(placement, options.get("checkpoint"), options.get("progress")), job.shared
    if not job.traces:
        fits = solve_all(job, run)
    else:
        job, fits = solve_from_best_starts(replace(job, shared=()), run, unknown, search)
        job = replace(job, shared=shared) if shared else job
        fits = solve_all(job, run, fits) if shared else fits
    notes = {name: fits[name] for name in ("start_replaced",) if name in fits}
    solved = corrected(*with_settled_errors(job, fits))
    return result_of(
        Solved(solved.job, {**solved.fits, **notes}, solved.remembered)
    ).raise_for_status()


def _dataset(columns: Data, options: Options, points: tuple[int, ...] | None) -> Dataset:
    policy, by, table = options.get("nan_policy", "raise"), options.get("by"), options.get("data")
    if policy not in ("raise", "omit"):
        raise InputError(f'nan_policy must be "raise" or "omit"; got {policy!r}')
    reference: Column = max(jax.tree.leaves((columns.y, columns.rows)), key=lambda c: c.shape[-1:])
    title = "the grid of x and y" if points else reference.title
    points = points or reference.shape[-1:]
    if not points or not prod(points):
        raise InputError(f"{reference.title} holds too few points; it has shape {reference.shape}")
    ycov = None
    if columns.ycov is not None:
        if columns.yerr is not None:
            raise InputError(YCOV_ALONE)
        ycov, yerr = read_ycov(columns.ycov, columns.y, points)
        columns = replace(columns, yerr=yerr, ycov=None)
    axes = batch_shape(columns, points, title)
    for column in jax.tree.leaves(columns.x):
        require_resolution(column)
        if len(points) == 1 and column.shape[-1:] == (1,) and column.shape[-2:-1] == points != (1,):
            raise InputError(
                f"{column.title} has shape {column.shape}; its last axis must hold the points"
            )
    if columns.cov is not None:
        _check_cov(columns.cov, len(jax.tree.leaves(columns.x)) + 1)

    groups = codes = None
    if by is not None:
        if axes:
            raise InputError(
                f"by= needs one value for each row, but the arrays have leading axes {axes}"
            )
        groups, codes = encode_groups("by", by, table, prod(points))
    flatten = partial(map_in_order, partial(flatten_points, points=points))
    flat = Data(**{role: flatten(entry) for role, entry in vars(columns).items()})
    dataset = Dataset(
        flat, axes, points, policy == "omit", groups, codes, ycov=ycov, table=snapshot(table)
    )
    if not len(dataset):
        raise InputError("there is nothing to fit: the batch is empty, or no row has a label")
    if ycov is not None and (columns.counts is not None or np.any(dataset.design_effect > 1)):
        raise InputError("ycov gives every row its weight, so it takes no weights or counts")
    return dataset


def _check_cov(cov: Column, size: int) -> None:
    if cov.values.shape[-2:] != (size, size):
        raise InputError(
            f"cov has shape {cov.values.shape}; give a ({size}, {size}) matrix for each point, "
            "with y last"
        )
    if cov.unit:
        raise InputError("cov has a unit; give plain numbers in the units of x and y")
