"""From a model and its columns to a job, and from that to a result."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import jax
import numpy as np

from bootfit.batch.devices import Placement
from bootfit.batch.job import Job
from bootfit.batch.run import Run
from bootfit.batch.searches import solve_all
from bootfit.batch.settling import with_settled_errors
from bootfit.core.data import Data
from bootfit.core.solution import YCOV_ALONE
from bootfit.errors import InputError
from bootfit.fitting import settings
from bootfit.fitting.options import Options
from bootfit.inference.corrections import corrected
from bootfit.inference.solved import Solved
from bootfit.inputs.columns import (
    Column,
    map_in_order,
)
from bootfit.inputs.covariance import read_ycov
from bootfit.inputs.dataset import Dataset
from bootfit.inputs.labels import encode_groups
from bootfit.inputs.rules import require_resolution
from bootfit.inputs.shapes import batch_shape, flatten_points
from bootfit.inputs.snapshot import snapshot
from bootfit.models.base import Model
from bootfit.models.combinations import NO_UNCERTAINTY
from bootfit.results.loading import result_of
from bootfit.starts.search import solve_from_best_starts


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
