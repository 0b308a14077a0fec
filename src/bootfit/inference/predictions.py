"""The fitted mean and its variance at any points."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np

from bootfit.batch import programs
from bootfit.batch.chunks import pad_lanes, select
from bootfit.batch.devices import to_host
from bootfit.errors import InputError
from bootfit.inference.solved import Solved
from bootfit.inputs.columns import Column, MeasuredColumn, column_names, in_unit, read_variable
from bootfit.inputs.shapes import padded_size


class Piece(NamedTuple):
    """The mean of some members at some points."""

    #: Runs one of ``programs``' predictions at these points, given θ for each lane.
    launch: Callable[[Callable[..., Any], np.ndarray], Any]
    #: Shape (members, points), and with a last axis for θ.
    mean: np.ndarray
    gradient: np.ndarray

    def variance(self, theta_cov: np.ndarray) -> np.ndarray:
        return np.maximum(np.sum(self.gradient @ theta_cov * self.gradient, 2), 0)


#: Given some members and their width, the function that turns a piece into the wanted arrays.
Summariser = Callable[[np.ndarray, int], Callable[[Piece], Any]]


def variables(solved: Solved, x: Any) -> list[Any]:
    """The entries of an ``x`` like the data's, in the order that the model's mean takes them."""
    if isinstance(x, Mapping):
        mean = solved.job.model.mean
        return [x[name] for name in (mean and mean.keys) or sorted(x)]
    return jax.tree.leaves(x)


def read_points(solved: Solved, given: tuple[Any, ...]) -> list[np.ndarray]:
    """One array for each variable, in the data's units, from separate arguments or one table."""
    layout, mean = solved.job.dataset.columns.x, solved.job.model.mean
    if mean is None:
        raise InputError("a fit_likelihood result has no mean to predict")
    columns: list[Column] = variables(solved, layout)
    if len(given) == 1 and (available := column_names(given[0])) and not hasattr(given[0], "name"):
        keys = variables(solved, {k: k for k in layout}) if isinstance(layout, Mapping) else None
        names = (
            keys
            if keys and set(keys) <= set(available)
            else [c.name or c.argument for c in columns]
        )
        read = [_read(c.argument, name, given[0]) for c, name in zip(columns, names, strict=True)]
    else:
        if len(given) == 1 and len(columns) > 1:
            records = mean.by_records and not isinstance(given[0], tuple)
            given = tuple(np.moveaxis(np.asanyarray(given[0]), -1, 0) if records else given[0])
        elif isinstance(layout, Mapping) and len(given) == len(layout):
            given = tuple(variables(solved, dict(zip(layout, given, strict=True))))
        if len(given) != len(columns):
            raise InputError(f"the model has {len(columns)} variables, but {len(given)} were given")
        read = [_read(c.argument, value) for c, value in zip(columns, given, strict=True)]
    converted = [in_unit(new, old.unit, "the data") for new, old in zip(read, columns, strict=True)]
    try:
        return list(np.broadcast_arrays(*(column.filled for column in converted)))
    except ValueError:
        raise InputError(f"the variables' shapes differ: {[c.shape for c in converted]}") from None


def _read(argument: str, value: Any, table: Any = None) -> Column:
    column = read_variable(argument, value, table)
    if isinstance(column, MeasuredColumn) and (column.upper | column.lower).any():
        raise InputError(f"{column.title} holds a limit; a prediction needs a value")
    return column


def predict(solved: Solved, x: list[np.ndarray]) -> np.ndarray:
    """The mean and its variance, of shape (2, members, *points)."""

    def summariser(members: np.ndarray, _: int) -> Callable[[Piece], Any]:
        return lambda piece: (piece.mean, piece.variance(solved.fits["theta_cov"][members]))

    return over_points(solved, x, summariser, 2)


def over_points(
    solved: Solved, x: list[np.ndarray], summariser: Summariser, count: int, cost: int = 1
) -> np.ndarray:
    """The ``count`` arrays that ``summariser`` makes, each of shape (members, *points).

    ``cost`` is how many numbers it works with for each point.
    In a batch of curves, leading axes of x broadcast against the batch, as in the fit.
    """
    dataset, points, mean = solved.job.dataset, x[0].shape, solved.job.model.mean
    if dataset.shape and len(points) > 1 and not (mean and mean.over_grid):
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

    def work(members: np.ndarray, width: int) -> np.ndarray:
        own, summarise = [v[members] for v in x], summariser(members, width)
        found = np.empty((len(members), count, prod(points)))
        for part, piece in _pieces(solved, functions, members, width, own, cost):
            found[..., part] = np.stack(summarise(piece), 1)
        return found

    functions = solved.job.functions_at(prod(points))
    return np.moveaxis(solved.job.map(work), 1, 0).reshape(count, len(dataset), *points)


def for_each_row(solved: Solved, statistic: Callable[..., Any]) -> np.ndarray:
    """A statistic of the rows, in the shape of the input; NaN where a point was left out."""
    job = solved.job
    if not solved.form.n_mean:
        raise InputError("a fit_likelihood result has no residuals")
    placed = job.dataset.blank()

    def work(members: np.ndarray, width: int) -> np.ndarray:
        job.dataset.place(members, job.at(statistic, solved.fits["theta"], members, width), placed)
        return members

    job.map(work)
    return placed


def _pieces(
    solved: Solved,
    functions: programs.Functions,
    members: np.ndarray,
    width: int,
    x: list[np.ndarray],
    cost: int,
) -> Iterator[tuple[slice, Piece]]:
    job, n_points = solved.job, x[0].shape[1]
    objective = job.standardise(members, width)[0]
    size = min(padded_size(n_points), max(2**16 // width, 32), max(2**23 // (width * cost), 1))
    size = max(n_points, 1) if job.model.whole else size

    def launch(at: Any, length: int, program: Callable[..., Any], theta: np.ndarray) -> Any:
        found = to_host(job.placement.launch(program, functions, (objective, theta, at)))
        return select(found, np.s_[: len(members), :length])

    for first in range(0, n_points, size):
        part, length = slice(first, first + size), min(size, n_points - first)
        padding = ((0, 0), (0, size - length))
        at = tuple(pad_lanes(np.pad(v[:, part], padding, "edge"), width) for v in x)
        here = partial(launch, at, length)
        yield (
            part,
            Piece(here, *here(programs.predict, solved.fits["theta"][pad_lanes(members, width)])),
        )
