"""The fitted mean and its variance at any points."""

from collections.abc import Mapping
from math import prod
from typing import Any

import jax
import numpy as np

from bootfit import models
from bootfit.engine import programs
from bootfit.engine.job import pad_lanes
from bootfit.errors import InputError
from bootfit.inputs.columns import Column, column_names, in_unit, read_column
from bootfit.inputs.shapes import padded_size
from bootfit.results.solved import Solved
from bootfit.runner.run import Results


def variables(solved: Solved, x: Any) -> list[Any]:
    """The entries of an ``x`` like the data's, in the order that the model's mean takes them."""
    if isinstance(x, Mapping):
        return [x[name] for name in getattr(solved.job.model, "predictors", None) or sorted(x)]
    return jax.tree.leaves(x)


def read_points(solved: Solved, given: tuple[Any, ...]) -> list[np.ndarray]:
    """One array for each variable, in the data's units, from separate arguments or one table."""
    layout = solved.job.dataset.columns.x
    if layout is None:
        raise InputError("a fit_likelihood result has no mean to predict")
    columns: list[Column] = variables(solved, layout)
    if len(given) == 1 and (available := column_names(given[0])) and not hasattr(given[0], "name"):
        keys = variables(solved, {k: k for k in layout}) if isinstance(layout, Mapping) else None
        names = (
            keys
            if keys and set(keys) <= set(available)
            else [c.name or c.argument for c in columns]
        )
        read = [
            read_column(c.argument, name, given[0]) for c, name in zip(columns, names, strict=True)
        ]
    else:
        if len(given) == 1 and len(columns) > 1:
            records = isinstance(solved.job.model, models.Plane) and not isinstance(given[0], tuple)
            given = tuple(np.moveaxis(np.asanyarray(given[0]), -1, 0) if records else given[0])
        elif isinstance(layout, Mapping) and len(given) == len(layout):
            given = tuple(variables(solved, dict(zip(layout, given, strict=True))))
        if len(given) != len(columns):
            raise InputError(f"the model has {len(columns)} variables, but {len(given)} were given")
        read = [read_column(c.argument, value) for c, value in zip(columns, given, strict=True)]
    converted = [in_unit(new, old.unit, "the data") for new, old in zip(read, columns, strict=True)]
    try:
        return list(
            np.broadcast_arrays(
                *(
                    np.where(False if c.mask is None else c.mask, np.nan, c.values.astype(float))
                    for c in converted
                )
            )
        )
    except ValueError:
        raise InputError(f"the variables' shapes differ: {[c.shape for c in converted]}") from None


def predict(solved: Solved, x: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and its variance, of shape (members, *points).

    In a batch of curves, leading axes of x broadcast against the batch, as in the fit.
    """
    dataset, points = solved.job.dataset, x[0].shape
    if dataset.shape and len(points) > 1 and not isinstance(solved.job.model, models.Surface):
        try:
            x = [np.broadcast_to(v, dataset.shape + points[-1:]) for v in x]
        except ValueError:
            raise InputError(
                f"x has shape {points}; all but its last axis must broadcast against the "
                f"batch's shape, {dataset.shape}"
            ) from None
        points = points[-1:]
    x = [v.reshape(-1 if v.size else 1, prod(points)) for v in x]
    x = [np.broadcast_to(v, (len(dataset), prod(points))) for v in x]

    def work(members: np.ndarray, width: int) -> Results:
        return _evaluate(solved, members, width, [v[members] for v in x])

    results = {name: np.empty(x[0].shape) for name in ("mean", "variance")}
    solved.job.for_each_chunk(results, work)
    mean, variance = (values.reshape(len(dataset), *points) for values in results.values())
    return mean, np.maximum(variance, 0)


def residuals(solved: Solved) -> np.ndarray:
    def at_rows(members: np.ndarray, width: int) -> np.ndarray:
        data = solved.job.dataset.take(members)
        return data.y - _evaluate(solved, members, width, variables(solved, data.x))["mean"]

    if solved.job.dataset.columns.y is None:
        raise InputError("a fit_likelihood result has no residuals")
    return _for_each_row(solved, at_rows)


def squared_residuals(solved: Solved) -> np.ndarray:
    def at_rows(members: np.ndarray, width: int) -> np.ndarray:
        theta = solved.fits["theta"][pad_lanes(members, width)]
        lanes = (*solved.job.standardise(members, width), theta)
        return solved.job.launch(programs.squared_residuals, lanes)

    return _for_each_row(solved, at_rows)


def _for_each_row(solved: Solved, at_rows: Any) -> np.ndarray:
    dataset = solved.job.dataset
    placed = dataset.blank()

    def work(members: np.ndarray, width: int) -> Results:
        dataset.place(members, at_rows(members, width), placed)
        return {}

    solved.job.for_each_chunk({"members": np.empty((len(dataset), 0))}, work)
    return placed


def _evaluate(solved: Solved, members: np.ndarray, width: int, x: list[np.ndarray]) -> Results:
    job, padded, count = solved.job, pad_lanes(members, width), x[0].shape[1]
    fitted = (
        job.standardise(members, width)[0],
        solved.fits["theta"][padded],
        solved.fits["theta_cov"][padded],
    )
    size = min(padded_size(count), max(2**16 // width, 32))
    mean, variance = np.empty((2, len(members), count))
    for first in range(0, count, size):
        piece = np.s_[:, first : first + size]
        length = min(size, count - first)
        at = tuple(
            pad_lanes(np.pad(v[piece], ((0, 0), (0, size - length)), "edge"), width) for v in x
        )
        values = job.launch(programs.predict, (*fitted, at))
        mean[piece], variance[piece] = (value[: len(members), :length] for value in values)
    return {"mean": mean, "variance": variance}
