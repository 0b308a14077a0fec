"""Fitting a user's own curve or likelihood."""

import re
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
from bootfit.fitting.jobs import make_job, run_job
from bootfit.fitting.options import Options, Reader, RegressionOptions
from bootfit.fitting.settings import pairs
from bootfit.fitting.start_values import completed, named_start
from bootfit.inputs.columns import Column, column_names, map_in_order, names_columns
from bootfit.inputs.dataset import row_type
from bootfit.inputs.variables import from_one_date
from bootfit.models.formula import Formula
from bootfit.models.tracing import WRONG_SHAPE
from bootfit.results.fit import Fit

#: A longer first axis of x is a batch, whatever the function.
MOST_VARIABLES = 1000


def fit_curve(
    f: Callable[..., Any] | str,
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
    origin: Any = None,
    search: str = "auto",
    **options: Unpack[RegressionOptions],
) -> Fit:
    """Fit ``y = f(x, **params)`` by maximum likelihood, which by default is least squares.

    Parameters
    ----------
    f : str or callable
        A formula such as ``"a*exp(-x/tau) + c"``, or a function written with ``jax.numpy``. That
        may use the whole of x, as a convolution or an ODE does.
    x, y : array of shape (…, N), or column name
        The points, as for ``fit_line``; leading axes are a batch. For several variables, x is a
        tuple or dict of them, or a list of column names.
    start : dict or sequence
        Start values by name, or in the order of ``f``'s arguments. Any that are missing or None
        are found by a global search.
        An array makes an array parameter, unless it has a value for each fit of a batch.
    xerr, yerr : number, array of shape (…, N) or ``bootfit.relative``
        1σ errors. Without either, the noise is estimated from the residuals. With ``xerr`` and no
        scatter, the fit is orthogonal distance regression.
    scatter : bool
        Also fit an intrinsic scatter along y, as the parameter ``scatter``.
    bounds, fixed : dict
        By name: ``(low, high)``, where None is no bound; and values to hold.
    likelihood : str
        ``"york"`` or, with a scatter, ``"vertical"`` takes ``xerr`` only to first order.
    origin : date
        Where x holds dates, ``f`` gets the days since this one; by default, since the earliest.
    search : str
        ``"auto"`` searches globally if the start fails, or the data reject its minimum while
        another fits. ``"local"`` never does, and ``"global"`` always.
    **options
        ``data``, ``by``, ``weights``, ``robust``, ``upper`` and the other options of every fit.

    Returns
    -------
    Fit
        With ``f``'s parameters, each of shape (…) followed by any shape of its own.

    Examples
    --------
    >>> fit = bootfit.fit_curve("a*exp(-x/tau)", [0, 1, 2, 3], [8.1, 3.9, 2.0, 1.1], yerr=0.1)
    >>> print(f"{fit.params['tau']:.1f}")
    1.4
    """
    read = Reader(options)
    y = read.variable("y", y)
    f = _function(f, x)
    start, bounds, unknown = completed(named_start(f, start, fixed), bounds)
    if scatter and "scatter" in start:
        raise InputError("f has a parameter named scatter, so scatter=True cannot add one")
    choices = {"likelihood": likelihood, **read.choices()}
    model = models.Curve(f, start, bounds, fixed, bool(scatter), **choices)

    def job_for(x: Any, xerr: Any) -> Job:
        variables = from_one_date(read.tree("x", x), origin)
        columns = Data(variables, y, read.x_errors(xerr, variables), read.error("yerr", yerr, y))
        return make_job(model, read.completed(columns), options)

    def takes_vector(extra: int) -> bool:
        vector = (np.arange(np.shape(x)[1] * 1.0),) * (len(x) + extra)
        return len(x) <= MOST_VARIABLES and _binds(model, Data(x=vector, y=vector[0]))

    # As in curve_fit, a function that indexes or sums x takes the first axis as its variables.
    matrix = not isinstance(x, tuple | str | Mapping) and not column_names(x) and np.ndim(x) == 2
    if not matrix:
        return run_job(job_for(x, xerr), options, unknown, search)
    job = _by_numbers(lambda: job_for(x, xerr), takes_vector, y.shape == np.shape(x))
    each = not isinstance(xerr, Relative) and np.ndim(xerr) > 0
    job = job or job_for(tuple(x), tuple(xerr) if each else xerr)
    return run_job(job, options, unknown, search)


def fit_likelihood(
    log_prob: Callable[[dict[str, Any], Any], Any],
    rows: Any,
    start: Mapping[str, Any] | Sequence[str],
    *,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    fixed: Mapping[str, Any] | None = None,
    priors: Mapping[str, tuple[Any, Any]] | None = None,
    search: str = "auto",
    **options: Unpack[Options],
) -> Fit:
    """Maximise Σ ``log_prob(params, row)`` over the rows.

    Parameters
    ----------
    log_prob : callable
        The log-likelihood of one row, written with ``jax.numpy``; ``params`` is a dict.
    rows : array of shape (…, N), or a dict, tuple or table of them
        Leading axes are a batch. ``row`` has the same structure. Durations become days.
    start : dict or list of str
        A value or None for each parameter, by name; or just their names.
    bounds, fixed, search
        As for ``fit_curve``.
    priors : dict
        By name, the ``(centre, width)`` of Gaussian constraints.
    **options
        ``data``, ``by``, ``weights`` and the other options that need no mean.

    Returns
    -------
    Fit
        With the parameters of ``start``. It has no mean to predict, and no residuals.

    Examples
    --------
    >>> def log_prob(params, wait):
    ...     return jnp.log(params["rate"]) - params["rate"] * wait
    >>> fit = bootfit.fit_likelihood(log_prob, [0.5, 1.0, 4.5], {"rate": 1.0})
    >>> print(f"{fit.params['rate']:.2f}")
    0.50
    """
    if isinstance(start, list | tuple) and all(isinstance(name, str) for name in start):
        start = dict.fromkeys(start)
    if not isinstance(start, Mapping):
        raise InputError('start must give the parameters by name, as in {"rate": 1.0}')
    start, bounds, unknown = completed(start, bounds)
    priors, read = pairs("priors", priors, "(1.5, 0.03)"), Reader(options, Options)
    model = models.Likelihood(log_prob, start, bounds, fixed, priors=priors)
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
    return run_job(job or job_for(vectors), options, unknown, search)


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


def _function(f: Any, x: Any) -> Callable[..., Any]:
    if isinstance(f, str):
        if names := x if names_columns(x) else [] if hasattr(x, "name") else column_names(x):
            return Formula(f, tuple(map(str, names)))
        if isinstance(x, tuple) and any(isinstance(v, str) or np.ndim(v) for v in x):
            return Formula(f, tuple(f"x{k + 1}" for k in range(len(x))))
        # A column may go by its own name, unless the formula says x.
        return Formula(f, ("x", x) if isinstance(x, str) and not re.search(r"\bx\b", f) else ("x",))
    if not callable(f) or hasattr(f, "param_names"):
        raise InputError(
            "f must be a formula, or a function written with jax.numpy; an astropy or lmfit model "
            'computes with NumPy, so write it out, as in "amp*exp(-(x - mean)^2/(2*sd^2))"'
        )
    return f
