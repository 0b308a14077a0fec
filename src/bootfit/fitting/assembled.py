"""Fitting a model that was assembled from ``bootfit.models``."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import jax

from bootfit.core.data import Data
from bootfit.errors import InputError
from bootfit.fitting.jobs import solve
from bootfit.fitting.options import Options, Reader
from bootfit.inputs.dates import epoch_of
from bootfit.inputs.variables import about
from bootfit.models.base import Model
from bootfit.models.mean import Mean
from bootfit.results.fit import Fit


def fit(model: Model, data: Data, /, **options: Unpack[Options]) -> Fit:
    """Fit a model that you assembled from ``bootfit.models``.

    Parameters
    ----------
    model : Model
        A ``Regression``, one of its presets, or a ``Likelihood``.
    data : core.Data
        Arrays of shape (…, N), whose leading axes are a batch. Several variables of x are a dict
        or a tuple.
    **options
        ``data``, ``by``, ``weights`` and the other options that are no part of the model.

    Returns
    -------
    Fit
        A ``LinearFit`` or ``PolynomialFit`` where the mean is of that kind.

    Examples
    --------
    >>> model = bootfit.models.Regression(bootfit.models.PolynomialMean(1))
    >>> bootfit.fit(model, bootfit.core.Data([0, 1, 2, 3], [1, 3, 4, 8], yerr=0.5)).names
    ('1', 'x')
    """
    if not isinstance(model, Model) or not isinstance(data, Data):
        raise InputError("bootfit.fit takes a model from bootfit.models, and then a core.Data")
    if any((entry is None) != (model.mean is None) for entry in (data.x, data.y)):
        raise InputError("a regression needs Data(x, y), and a likelihood Data(rows=...)")
    read = Reader(options, Options)
    whole = {"cov": read("cov", data.cov, inner=2), "xerr": None, "yerr": None}
    whole |= {"ycov": data.ycov, "truncated": data.truncated}
    columns = Data(**{r: read.tree(r, e) for r, e in vars(data).items() if r not in whole} | whole)
    model, columns = _from_its_date(model, columns)
    if model.mean is not None:
        xerr, yerr = read.x_errors(data.xerr, columns.x), read.error("yerr", data.yerr, columns.y)
        columns = replace(columns, xerr=xerr, yerr=yerr)
        columns = _named(columns, model.mean.settle(columns, model.held, columns.y.shape[:-1]))
    return solve(model, read.completed(columns), options)


def _from_its_date(model: Any, columns: Data) -> tuple[Any, Data]:
    """With one variable of dates, the mean's pivot or origin may be a date."""
    for name in ("pivot", "origin") if epoch_of(getattr(columns.x, "unit", "")) else ():
        if not isinstance(given := getattr(model.mean, name, None), Mapping | tuple | None):
            x, zero = about(columns.x, name, given)
            return replace(model, mean=replace(model.mean, **{name: zero})), replace(columns, x=x)
    return model, columns


def _named(columns: Data, mean: Mean) -> Data:
    """The columns under the names by which the mean knows its variables."""
    given = jax.tree.leaves(columns.x)
    wanted = mean.keys or mean.letters[:-1]
    if wanted and len(given) != len(wanted):
        raise InputError(
            f"the model has {len(wanted)} variables, and x has {len(given)}; give several as a "
            "dict or a tuple"
        )
    if mean.letters:
        *x, y = (
            replace(column, argument=letter)
            for column, letter in zip([*given, columns.y], mean.letters, strict=True)
        )
        return replace(columns, x=tuple(x) if len(x) > 1 else x[0], y=y)
    if not mean.keys or not isinstance(columns.x, Mapping | tuple):
        return columns

    def by_key(entry: Any) -> Any:
        return dict(zip(wanted, entry, strict=True)) if isinstance(entry, tuple) else entry

    variables, xerr = by_key(columns.x), by_key(columns.xerr)
    if set(variables) != set(wanted):
        raise InputError(
            f"the model's predictors are {', '.join(wanted)}; x has {', '.join(variables)}"
        )
    named = {key: replace(variables[key], name=variables[key].name or key) for key in wanted}
    return replace(columns, x=named, xerr=xerr)
