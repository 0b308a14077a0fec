"""Fitting a user's own curve or likelihood."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import jax
import numpy as np

from bootfit import models
from bootfit.batch.devices import double_precision
from bootfit.batch.job import Job
from bootfit.core.data import Data, Relative
from bootfit.errors import InputError
from bootfit.fitting.common import Options, Reader, RegressionOptions, make_job, run_job
from bootfit.fitting.settings import pairs
from bootfit.inputs.columns import Column, column_names, map_in_order
from bootfit.inputs.dataset import row_type
from bootfit.models.tracing import WRONG_SHAPE
from bootfit.results.fit import Fit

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
    likelihood: str | None = None,
    **options: Unpack[RegressionOptions],
) -> Fit:
    """Fit y = f(x, **params) by maximum likelihood, which by default is least squares.

    Parameters
    ----------
    f
        Written with ``jax.numpy``. It may use the whole of x, as a convolution or an ODE does.
    x
        An array or, for several variables, a tuple or dict of arrays.
    start
        Start values by name, or in the order of ``f``'s arguments; 1 by default.
        An array makes an array parameter, unless it has a value for each fit of a batch.
    xerr, yerr
        1σ errors, or ``bootfit.relative``. Without either, the noise is estimated from the
        residuals. With ``xerr`` and no scatter, the fit is orthogonal distance regression.
    scatter
        Also fit an intrinsic scatter along y, as the parameter ``scatter``.
    bounds, fixed
        By name: ``(low, high)``, where None is no bound; and values to hold.
    likelihood
        ``"york"`` or, with a scatter, ``"vertical"`` takes ``xerr`` only to first order.
    """
    read = Reader(options)
    y = read("y", y)
    start = start if isinstance(start, Mapping) else _named_start(f, start)
    if scatter and "scatter" in inspect.signature(f).parameters:
        raise InputError("f has a parameter named scatter, so scatter=True cannot add one")
    choices = {"likelihood": likelihood, **read.choices()}
    model = models.Curve(f, start, _bounds(start, bounds), fixed, bool(scatter), **choices)

    def job_for(x: Any, xerr: Any) -> Job:
        variables = read.tree("x", x)
        columns = Data(variables, y, read.x_errors(xerr, variables), read.error("yerr", yerr, y))
        return make_job(model, read.completed(columns), options)

    def takes_vector(extra: int) -> bool:
        vector = (np.arange(np.shape(x)[1] * 1.0),) * (len(x) + extra)
        return len(x) <= MOST_VARIABLES and _binds(model, Data(x=vector, y=vector[0]))

    # As in curve_fit, a function that indexes or sums x takes the first axis as its variables.
    matrix = not isinstance(x, tuple | str | Mapping) and not column_names(x) and np.ndim(x) == 2
    if not matrix:
        return run_job(job_for(x, xerr), options)
    job = _by_numbers(lambda: job_for(x, xerr), takes_vector, y.shape == np.shape(x))
    each = not isinstance(xerr, Relative) and np.ndim(xerr) > 0
    return run_job(
        job or job_for(tuple(x), tuple(xerr) if each else xerr),
        options,
    )


def fit_likelihood(
    log_prob: Callable[[dict[str, Any], Any], Any],
    rows: Any,
    start: Mapping[str, Any],
    *,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    fixed: Mapping[str, Any] | None = None,
    priors: Mapping[str, tuple[Any, Any]] | None = None,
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
    start, bounds, fixed, priors
        As for ``fit_curve``.
    """
    if not isinstance(start, Mapping):
        raise InputError('start must give the parameters by name, as in {"rate": 1.0}')
    priors, read = pairs("priors", priors, "(1.5, 0.03)"), Reader(options, Options)
    model = models.Likelihood(log_prob, start, _bounds(start, bounds), fixed, priors=priors)
    columns = read.tree("rows", rows)

    def job_for(columns: Any) -> Job:
        return make_job(model, read.completed(Data(rows=columns)), options)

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


def _by_numbers(
    job_for: Callable[[], Job], takes_vector: Callable[[int], bool], y_agrees: bool = False
) -> Job | None:
    """The batch in which the function gets single numbers; None if it is written for vectors.

    ``takes_vector(extra)`` says whether it makes one number of a vector that much longer.
    ``y_agrees`` says that y has the same leading axis, as in a batch.
    """
    try:
        job = job_for()
    except WRONG_SHAPE:
        if takes_vector(0):
            return None
        raise
    if y_agrees or not takes_vector(0):
        return job
    # It works both ways. A mixture sums terms of its own, and so fits a vector of any length.
    own_sums = any(
        equation.primitive.name.startswith("reduce_") and equation.invars[0].aval.size > 1
        for trace in job.traces
        for equation in trace.equations
    )
    return job if own_sums and not job.model.whole and takes_vector(1) else None


def _binds(model: models.Model, example: Data) -> bool:
    try:
        with double_precision():
            model.bind(example)
    except WRONG_SHAPE:
        return False
    return True


def _bounds(start: Mapping[str, Any], bounds: Any) -> dict[str, tuple[Any, Any]]:
    if not start:
        raise InputError("start is empty; give a value for each parameter to fit")
    given = pairs("bounds", bounds, "(0, None)") or {}
    return {
        name: (-np.inf if low is None else low, np.inf if high is None else high)
        for name, (low, high) in given.items()
    }


def _named_start(f: Callable[..., Any], values: Sequence[float] | None) -> dict[str, Any]:
    parameters = list(inspect.signature(f).parameters.values())[1:]
    names = [p.name for p in parameters if p.kind != p.VAR_POSITIONAL]
    values = [1.0] * len(names) if values is None else values
    if len(names) < len(parameters):
        names += [f"p{k}" for k in range(len(names), len(values))]
    if len(values) > len(names):
        raise InputError(f"start has {len(values)} values, but f has {len(names)} parameters")
    return dict(zip(names, values, strict=False))
