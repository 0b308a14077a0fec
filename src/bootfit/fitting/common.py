"""The steps that every fit function shares, from columns to a result."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import prod
from os import PathLike
from typing import Any, TypedDict

import jax
import numpy as np

from bootfit.core.data import Data
from bootfit.core.solvers import StockSolver
from bootfit.engine.job import SETTINGS, Job
from bootfit.engine.searches import solve_all
from bootfit.errors import InputError
from bootfit.inputs.columns import Column, in_unit, map_in_order, read_column
from bootfit.inputs.dataset import Dataset
from bootfit.inputs.labels import encode_labels
from bootfit.inputs.rules import require_resolution
from bootfit.inputs.shapes import batch_shape, flatten_points
from bootfit.inputs.snapshot import snapshot
from bootfit.inputs.units import error_in_unit
from bootfit.results.corrections import corrected
from bootfit.results.solved import Solved
from bootfit.results.storage import result_of
from bootfit.runner.devices import Devices, Placement
from bootfit.runner.run import Run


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
    #: A label for each point: one fit for each label.
    by: Any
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


class Reader:
    """Reads arguments as columns, with ``options``' table behind any names."""

    def __init__(self, options: Options) -> None:
        for keyword in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {keyword!r}")
        self._data = options.get("data")

    def __call__(self, argument: str, value: Any, inner: int = 0) -> Any:
        return None if value is None else read_column(argument, value, self._data, inner)

    def error(self, argument: str, value: Any, of: Column) -> Any:
        """An error, in the unit of the value that it belongs to."""
        return None if value is None else error_in_unit(self(argument, value), of)


def in_unit_of(column: Column, argument: str, value: Any) -> np.ndarray:
    return in_unit(read_column(argument, value), column.unit, column.title).values


def solve(
    model: Any,
    columns: Data,
    options: Options,
    *,
    points: tuple[int, ...] | None = None,
    needs_errors: bool = False,
) -> Any:
    """Fit ``model``, whose settings are still as the user gave them.

    ``points`` is the shape of one fit's points, by default that of y's last axis.
    """
    job = make_job(model, columns, options, points, needs_errors)
    return run_job(job.traced(), options)


def make_job(
    model: Any, columns: Data, options: Options, points: tuple[int, ...] | None, needs_errors: bool
) -> Job:
    policy, by, table = options.get("nan_policy", "raise"), options.get("by"), options.get("data")
    if policy not in ("raise", "omit"):
        raise InputError(f'nan_policy must be "raise" or "omit"; got {policy!r}')
    scale_errors, read = options.get("scale_errors", "auto"), Reader(options)
    if isinstance(scale_errors, bool | np.bool_):
        scale_errors = bool(scale_errors)
    elif not isinstance(scale_errors, str) or scale_errors != "auto":
        raise InputError(f'scale_errors must be "auto", True or False; got {scale_errors!r}')
    columns = replace(
        columns, **{role: read(role, options.get(role)) for role in ("weights", "counts")}
    )
    reference: Column = max(jax.tree.leaves((columns.y, columns.rows)), key=lambda c: c.shape[-1:])
    title = "the grid of x and y" if points else reference.title
    points = points or reference.shape[-1:]
    if not points or not prod(points):
        raise InputError(f"{reference.title} holds too few points; it has shape {reference.shape}")
    axes = batch_shape(columns, points, title)
    for column in jax.tree.leaves(columns.x):
        require_resolution(column)
        if len(points) == 1 and column.shape[-1:] == (1,) and column.shape[-2:-1] == points != (1,):
            raise InputError(
                f"{column.title} has shape {column.shape}; its last axis must hold the points"
            )

    groups = codes = None
    settings = _read_settings(model)
    if by is not None:
        if axes:
            raise InputError(
                f"by= needs one value for each row, but the arrays have leading axes {axes}"
            )
        groups, codes = encode_labels("by", by, table, prod(points))
    flat = Data(
        **{
            role: map_in_order(partial(flatten_points, points=points), entry)
            for role, entry in vars(columns).items()
        }
    )
    dataset = Dataset(
        flat,
        axes,
        points,
        policy == "omit",
        groups,
        codes,
        needs_errors=needs_errors,
        table=snapshot(table),
    )
    if not len(dataset):
        raise InputError("there is nothing to fit: the batch is empty, or no row has a label")
    for column in jax.tree.leaves(settings):
        _require_within(dataset.shape, column)
    settings = jax.tree.map(
        lambda c: np.broadcast_to(c.values, dataset.shape).reshape(-1), settings
    )
    placement = Placement.choose(options.get("devices"))
    model, solver = replace(model, **settings), options.get("solver")
    return Job(model, dataset, placement, solver=solver, scale_errors=scale_errors)


def run_job(job: Job, options: Options) -> Any:
    _require_errors_to_scale(job)
    job = job.in_precision(options.get("dtype") or "float64")
    # A single fit is not worth sharing, and one process may want one that the others do not.
    placement = job.placement if job.dataset.shape else replace(job.placement, across_hosts=False)
    fits = solve_all(job, Run(placement, options.get("checkpoint"), options.get("progress")))
    return result_of(corrected(job, fits)).raise_for_status()


def _read_settings(model: Any) -> dict[str, Any]:
    """The model's start, bounds, fixed values and pivot as columns of float64."""

    def read(argument: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: read(f"{argument}[{key!r}]", entry) for key, entry in value.items()}
        if isinstance(value, tuple):
            return tuple(read(argument, entry) for entry in value)
        column = read_column(argument, value)
        values = column.values.astype(float)
        if column.unit:
            raise InputError(
                f"{argument} is in {column.unit}; give a plain number in the data's units"
            )
        if np.isnan(values).any() or (np.isinf(values).any() and not argument.startswith("bounds")):
            raise InputError(f"{argument} is not finite; give a number")
        return replace(column, values=values)

    given = {name: getattr(model, name, None) for name in SETTINGS}
    return {name: read(name, value) for name, value in given.items() if value is not None}


def _require_within(batch: tuple[int, ...], setting: Column) -> None:
    """Only x and y make a batch, so a setting has one value, or one for each fit."""
    if not batch and setting.shape:
        raise InputError(
            f"{setting.title} has shape {setting.shape}, but there is one data set; give one "
            "number, or repeat y to fit it once for each"
        )
    sizes = zip(setting.shape[::-1], batch[::-1], strict=False)
    if len(setting.shape) > len(batch) or any(have not in (1, want) for have, want in sizes):
        raise InputError(
            f"{setting.title} has shape {setting.shape}, which does not broadcast against the "
            f"batch's shape, {batch}; give it once, or once for each fit"
        )


def _require_errors_to_scale(job: Job) -> None:
    if job.scale_errors is not True:
        return
    columns, facts = job.dataset.columns, Solved(job, {})
    if columns.y is None:
        raise InputError("scale_errors=True needs a χ², which fit_likelihood does not have")
    if facts.fits_scatter and jax.tree.leaves((columns.xerr, columns.yerr, columns.cov)):
        raise InputError(
            "scale_errors=True and a fitted scatter would both explain the same excess; leave "
            'out one of them, as with fixed={"scatter": 0}'
        )
