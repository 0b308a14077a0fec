"""Fitting lines and planes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from bootfit import models
from bootfit.core.data import Data, Relative
from bootfit.errors import InputError
from bootfit.fitting.jobs import solve
from bootfit.fitting.options import Reader, RegressionOptions
from bootfit.inputs.columns import column_names
from bootfit.inputs.variables import about
from bootfit.models.base import Model
from bootfit.results.linear import LinearFit


def fit_line(
    x: Any,
    y: Any,
    xerr: Any = None,
    yerr: Any = None,
    *,
    rho: Any = None,
    cov: Any = None,
    likelihood: str | None = None,
    pivot: Any = 0.0,
    fixed: Mapping[str, Any] | None = None,
    scatter: bool | None = None,
    **options: Unpack[RegressionOptions],
) -> LinearFit:
    """Fit y = intercept + slope × (x − pivot) ± scatter, with errors on either axis.

    Parameters
    ----------
    x, y : array of shape (…, N), or column name
        The points; leading axes are a batch. Dates become days from the earliest. Cells such as
        ``"1.2 ± 0.1"`` bring their errors, and in y, ``"<0.5"`` is a limit.
    xerr, yerr : number, array of shape (…, N) or ``bootfit.relative``
        1σ errors, in place of any in the cells. That of a date may be a duration.
    rho : number or array of shape (…, N)
        Each point's correlation of x and y errors.
    cov : array of shape (…, N, 2, 2)
        Each point's error covariance, in place of ``xerr``, ``yerr`` and ``rho``.
    likelihood : str
        In place of the default, which assumes nothing of how the errors arose: ``"conditional"``,
        ``"mixture"``, ``"marginal"``, ``"vertical"``, ``"orthogonal"`` or ``"york"``.
    pivot : number, array of shape (…) or date
        The x at which the intercept is measured. A date is also the zero of x's days.
    fixed : dict
        Values to hold, as in ``{"scatter": 0}``.
    scatter : bool
        False holds the scatter at 0.
    **options
        ``data``, ``by``, ``weights``, ``robust``, ``upper`` and the other options of every fit.

    Returns
    -------
    LinearFit
        With the parameters ``intercept``, ``slope`` and ``scatter``, each of shape (…).

    Examples
    --------
    >>> fit = bootfit.fit_line([0, 1, 2, 3, 4], [1, 3, 4, 8, 9], yerr=0.5)
    >>> print(f"{fit.params['slope']:.2f}")
    2.10
    """
    read = Reader(options)
    x, pivot = about(read.variable("x", x), "pivot", pivot)
    model = models.Line(likelihood, pivot, fixed, scatter=scatter, **read.choices())
    columns = Data(x=x, xerr=read.error("xerr", xerr, x))
    return _fit(model, columns, options, y=y, yerr=yerr, rho=rho, cov=cov)


def fit_plane(
    x: Any,
    y: Any,
    xerr: Any = None,
    yerr: Any = None,
    *,
    rho: Any = None,
    cov: Any = None,
    likelihood: str | None = None,
    pivot: Any = 0.0,
    fixed: Mapping[str, Any] | None = None,
    scatter: bool | None = None,
    **options: Unpack[RegressionOptions],
) -> LinearFit:
    """Fit y = intercept + Σ slope × (x − pivot) ± scatter; each slope is named for its predictor.

    Parameters
    ----------
    x : dict, table, list of column names, or array of shape (…, N, D)
        The predictors, each of shape (…, N). Those of an array are named x1, x2, ….
    y : array of shape (…, N), or column name
        Leading axes are a batch.
    xerr, pivot : dict, sequence of length D, or one value
        For any of the predictors by name, for each in order, or for all.
    cov : array of shape (…, N, D+1, D+1)
        Each point's error covariance, with y last.
    yerr, rho, likelihood, fixed, scatter
        As for ``fit_line``.
    **options
        ``data``, ``by``, ``weights``, ``robust``, ``upper`` and the other options of every fit.

    Returns
    -------
    LinearFit
        With the parameters ``intercept``, a slope for each predictor, and ``scatter``.

    Examples
    --------
    >>> x = {"u": [0, 1, 2, 3, 4], "v": [1, 0, 2, 0, 1]}
    >>> bootfit.fit_plane(x, [1, 3, 4, 8, 9], yerr=0.5).names
    ('intercept', 'u', 'v', 'scatter')
    """
    read = Reader(options)
    predictors = {n: read.variable(f"x[{n!r}]", value) for n, value in _name_predictors(x).items()}
    predictors = {n: replace(column, name=column.name or n) for n, column in predictors.items()}
    names = tuple(predictors)
    if not names or {"intercept", "scatter"} & set(names):
        raise InputError("x needs at least one predictor, and none named intercept or scatter")
    given, pivots = _by_predictor("pivot", pivot, names), {}
    for name in names:
        predictors[name], pivots[name] = about(predictors[name], "pivot", given.get(name, 0.0))
    errors = {
        name: read.error(f"xerr[{name!r}]", value, predictors[name])
        for name, value in _by_predictor("xerr", xerr, names).items()
        if value is not None
    }
    model = models.Plane(
        likelihood, pivots, fixed, predictors=names, scatter=scatter, **read.choices()
    )
    columns = Data(x=predictors, xerr=errors or None)
    return _fit(model, columns, options, y=y, yerr=yerr, rho=rho, cov=cov)


def _fit(model: Model, columns: Data, options: RegressionOptions, **given: Any) -> LinearFit:
    read = Reader(options)
    y, rho, cov = (
        read.variable("y", given["y"]),
        read("rho", given["rho"]),
        read("cov", given["cov"], inner=2),
    )
    columns = replace(columns, y=y, yerr=read.error("yerr", given["yerr"], y), rho=rho, cov=cov)
    return solve(model, read.completed(columns), options)


def _name_predictors(x: Any) -> dict[str, Any]:
    if names := column_names(x) if not hasattr(x, "name") else []:
        return {str(name): x[name] for name in names}
    x = [x] if isinstance(x, str) else x
    if isinstance(x, list | tuple) and all(isinstance(entry, str) for entry in x):
        if len(set(x)) < len(x):
            raise InputError(f"x names a column twice: {', '.join(x)}")
        return {name: name for name in x}
    return {f"x{k + 1}": entry for k, entry in enumerate(_entries(x))}


def _by_predictor(argument: str, given: Any, names: tuple[str, ...]) -> dict[str, Any]:
    if keys := column_names(given) if not hasattr(given, "name") else []:
        for key in set(map(str, keys)) - set(names):
            raise InputError(f"{argument} names {key!r}; the predictors are {', '.join(names)}")
        return {str(key): given[key] for key in keys}
    if (
        given is None
        or isinstance(given, str | Relative)
        or (not isinstance(given, list | tuple) and np.ndim(given) == 0)
    ):
        return {} if given is None else dict.fromkeys(names, given)
    entries = (
        _entries(given)
        if len(names) == 1 or isinstance(given, list | tuple) or np.ndim(given) > 1
        else list(given)
    )
    if len(entries) != len(names):
        raise InputError(
            f"{argument} has {len(entries)} entries for {len(names)} predictors; "
            f"give a dict with keys from {', '.join(names)}"
        )
    return dict(zip(names, entries, strict=True))


def _entries(x: Any) -> list[Any]:
    """A list or tuple holds one entry for each predictor; an array has them on its last axis."""
    if isinstance(x, list | tuple):
        return list(x)
    return [x] if np.ndim(x) < 2 else [x[..., k] for k in range(np.shape(x)[-1])]
