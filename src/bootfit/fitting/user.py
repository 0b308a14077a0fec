"""Fitting a user's own curve or likelihood."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import jax
import numpy as np

from bootfit import models
from bootfit.core.data import Data
from bootfit.engine.job import Job
from bootfit.errors import InputError
from bootfit.fitting.common import Options, Reader, make_job, run_job
from bootfit.inputs.columns import Column, column_names, map_in_order
from bootfit.inputs.dataset import row_type
from bootfit.models.parameters import check_names
from bootfit.models.tracing import WRONG_SHAPE
from bootfit.results.fit import Fit
from bootfit.runner.devices import double_precision

#: A longer first axis of x is a batch, whatever the function.
MOST_VARIABLES = 1000


def fit_curve(
    f: Callable[..., Any],
    x: Any,
    y: Any,
    start: Mapping[str, Any] | Sequence[float] | None = None,
    *,
    xerr: Any = None,
    yerr: Any = None,
    scatter: bool = False,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    fixed: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Fit y = f(x, **params) by least squares.

    Parameters
    ----------
    f
        Written with ``jax.numpy``. Each y may depend only on its own x.
    x
        An array or, for several variables, a tuple or dict of arrays.
    start
        Start values by name, or in the order of ``f``'s arguments; 1 by default.
        Arrays give each fit of a batch its own.
    xerr, yerr
        1σ errors; those in x count to first order, as (∂f/∂x × xerr)². Without either,
        the noise is estimated from the residuals.
    scatter
        Also fit an intrinsic scatter along y, as the parameter ``scatter``.
    bounds, fixed
        By name: ``(low, high)``, where None is no bound; and values to hold.
    """
    read = Reader(options)
    y = read("y", y)
    start = start if isinstance(start, Mapping) else _named_start(f, start)
    if scatter and "scatter" in inspect.signature(f).parameters:
        raise InputError("f has a parameter named scatter, so scatter=True cannot add one")
    model = models.Curve(f, *_checked(start, bounds, fixed), scatter=bool(scatter))
    if scatter and np.any(np.asarray((fixed or {}).get("scatter", 0)) < 0):
        raise InputError("a fixed scatter cannot be negative")

    def job_for(x: Any, xerr: Any) -> Job:
        variables = _read_tree(read, "x", x)
        errors = _x_errors(read, xerr, variables)
        columns = Data(variables, y, errors, read.error("yerr", yerr, y))
        return make_job(model, columns, options, None, not scatter).traced()

    # As in curve_fit, a function that indexes or sums x takes the first axis as its variables.
    matrix = not isinstance(x, tuple | str | Mapping) and not column_names(x) and np.ndim(x) == 2

    def takes_vector(extra: int) -> bool:
        vector = (np.zeros(2),) * (len(x) + extra)
        return len(x) <= MOST_VARIABLES and _binds(model, Data(x=vector, y=np.zeros(2)))

    job = _by_numbers(lambda: job_for(x, xerr), takes_vector) if matrix else job_for(x, xerr)
    return run_job(job or job_for(tuple(x), tuple(xerr) if np.ndim(xerr) else xerr), options)


def fit_likelihood(
    log_prob: Callable[[dict[str, Any], Any], Any],
    rows: Any,
    start: Mapping[str, Any],
    *,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    fixed: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Maximise Σ ``log_prob(params, row)`` over the rows.

    Parameters
    ----------
    log_prob
        The log-likelihood of one row, written with ``jax.numpy``; ``params`` is a dict.
    rows
        An array, or a dict, tuple or table of arrays, with the points on the last axis.
        ``row`` has the same structure.
    start, bounds, fixed
        As for ``fit_curve``.
    """
    if not isinstance(start, Mapping):
        raise InputError('start must give the parameters by name, as in {"rate": 1.0}')
    model = models.Likelihood(log_prob, *_checked(start, bounds, fixed))
    columns = _read_tree(Reader(options), "rows", rows)

    def job_for(columns: Any) -> Job:
        return make_job(model, Data(rows=columns), options, None, False).traced()

    def takes_vector(extra: int) -> bool:
        def example(column: Column) -> np.ndarray:
            inner = column.shape[1:]
            return np.zeros((2, *inner[:-1], *(n + extra for n in inner[-1:])), row_type(column))

        return _binds(model, Data(rows=map_in_order(example, columns)))

    # A log_prob that needs a vector from each row takes the first axis as the points.
    shapes = [column.shape for column in jax.tree.leaves(columns)]
    matrix = max(map(len, shapes)) > 1 and len({shape[:1] for shape in shapes}) == 1
    job = _by_numbers(lambda: job_for(columns), takes_vector) if matrix else job_for(columns)
    vectors = map_in_order(lambda c: replace(c, inner=c.values.ndim - 1), columns)
    return run_job(job or job_for(vectors), options)


def _by_numbers(job_for: Callable[[], Job], takes_vector: Callable[[int], bool]) -> Job | None:
    """The batch in which the function gets single numbers; None if it is written for vectors.

    ``takes_vector(extra)`` says whether it makes one number of a vector that much longer.
    """
    try:
        job = job_for()
    except WRONG_SHAPE:
        if takes_vector(0):
            return None
        raise
    if not takes_vector(0):
        return job
    # It works both ways. A mixture sums terms of its own, and so fits a vector of any length.
    own_sums = any(
        equation.primitive.name.startswith("reduce_") and equation.invars[0].aval.size > 1
        for equation in job.functions.double.equations
    )
    return job if own_sums and takes_vector(1) else None


def _binds(model: Any, example: Data) -> bool:
    try:
        with double_precision():
            model.bind(example)
    except WRONG_SHAPE:
        return False
    return True


def _checked(start: Mapping[str, Any], bounds: Any, fixed: Any) -> tuple[Any, Any, Any]:
    if not start:
        raise InputError("start is empty; give a value for each parameter to fit")
    if bounds is not None and not isinstance(bounds, Mapping):
        raise InputError('give bounds by name, as in {"tau": (0, None)}')
    values, ranges = {**start, **(fixed or {})}, {}
    check_names("bounds", bounds, list(values))
    for name, pair in (bounds or {}).items():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"bounds[{name!r}] must be a pair (low, high); got {pair!r}")
        low, high = -np.inf if pair[0] is None else pair[0], np.inf if pair[1] is None else pair[1]
        if np.any(np.greater_equal(low, high)):
            raise InputError(f"bounds[{name!r}] needs low < high; to hold a value use fixed=")
        if np.any(np.less(values[name], low) | np.greater(values[name], high)):
            raise InputError(f"the start or fixed value of {name!r} lies outside its bounds")
        ranges[name] = (low, high)
    return start, ranges, fixed


def _named_start(f: Callable[..., Any], values: Sequence[float] | None) -> dict[str, Any]:
    parameters = list(inspect.signature(f).parameters.values())[1:]
    names = [p.name for p in parameters if p.kind != p.VAR_POSITIONAL]
    values = [1.0] * len(names) if values is None else values
    if len(names) < len(parameters):
        names += [f"p{k}" for k in range(len(names), len(values))]
    if len(values) > len(names):
        raise InputError(f"start has {len(values)} values, but f has {len(names)} parameters")
    return dict(zip(names, values, strict=False))


def _read_tree(read: Reader, argument: str, value: Any) -> Any:
    """A column or, from a table, a dict or a tuple of arrays, a dict or tuple of them."""
    if not hasattr(value, "name") and (names := column_names(value)):
        return {str(name): _read_tree(read, f"{argument}[{name!r}]", value[name]) for name in names}
    if isinstance(value, list) and value and all(isinstance(entry, str) for entry in value):
        return {name: read(f"{argument}[{name!r}]", name) for name in value}
    if isinstance(value, tuple) and any(isinstance(v, str) or np.ndim(v) for v in value):
        return tuple(read(f"{argument}[{k}]", entry) for k, entry in enumerate(value))
    return read(argument, value)


def _x_errors(read: Reader, xerr: Any, x: Any) -> Any:
    if xerr is None or isinstance(x, Column):
        return read.error("xerr", xerr, x)
    keys = list(x) if isinstance(x, dict) else list(range(len(x)))
    if isinstance(xerr, Mapping) and set(xerr) <= set(keys):
        entries = [xerr.get(key) for key in keys]
    elif isinstance(xerr, tuple | list) and len(xerr) == len(keys):
        entries = list(xerr)
    elif isinstance(xerr, int | float):
        entries = [xerr] * len(keys)
    else:
        raise InputError(f"x has the variables {keys}; give xerr as a dict or tuple to match")
    errors = [read.error(f"xerr[{k!r}]", e, x[k]) for k, e in zip(keys, entries, strict=True)]
    return dict(zip(keys, errors, strict=True)) if isinstance(x, dict) else tuple(errors)
