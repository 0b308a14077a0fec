"""Saving and loading results. docs/formats.md describes what is stored."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bootfit import models
from bootfit.core.data import Data
from bootfit.engine.designs import Scheme
from bootfit.engine.job import Job
from bootfit.engine.profiles import Profiler
from bootfit.errors import InputError
from bootfit.inputs.columns import Column, map_in_order
from bootfit.inputs.dataset import Dataset
from bootfit.results.bootstrap import Bootstrap
from bootfit.results.fit import Fit
from bootfit.results.linear import LinearFit
from bootfit.results.polynomial import PolynomialFit
from bootfit.results.solved import Solved
from bootfit.runner.archive import read_archive, write_archive
from bootfit.runner.devices import Placement, double_precision

FIT, BOOTSTRAP = "bootfit fit", "bootfit bootstrap"


def save(result: Any, path: str | PathLike[str]) -> None:
    job, fits = result._solved.job, result._solved.fits
    dataset = job.dataset
    columns: list[Column] = []

    def refer(column: Column) -> int:
        columns.append(column)
        return len(columns) - 1

    content = {
        "model": type(job.model).__name__,
        "options": {name: value for name, value in vars(job.model).items() if name != "function"},
        "layout": {
            role: map_in_order(refer, entry) for role, entry in vars(dataset.columns).items()
        },
        "columns": [vars(column) for column in columns],
        "dataset": {
            name: getattr(dataset, name)
            for name in ("axes", "points", "omit_nan", "groups", "group_codes")
        },
        "fits": fits,
    }
    if isinstance(result, Bootstrap):
        content |= {"scheme": vars(result._scheme), "replicates": result._replicates}
    write_archive(Path(path), BOOTSTRAP if isinstance(result, Bootstrap) else FIT, content)


def load(path: str | PathLike[str], function: Callable[..., Any] | None = None) -> Any:
    """Open a saved fit or bootstrap. No code is stored, and none is run.

    For a model of your own, pass its ``function`` again to predict, profile or resample.
    """
    kind, content = read_archive(Path(path), FIT, BOOTSTRAP)
    if content["model"] not in models.__all__:
        raise InputError(f"{path} holds an unknown model, {content['model']!r}; upgrade bootfit")
    make, options = getattr(models, content["model"]), content["options"]
    own_model = make in (models.Curve, models.Likelihood)
    model = make(function, **options) if own_model else make(**options)
    columns = [Column(**column) for column in content["columns"]]
    layout = Data(**map_in_order(columns.__getitem__, content["layout"]))
    job = Job(model, Dataset(layout, **content["dataset"]), Placement.choose())
    if own_model and function is not None:
        job = job.traced()
        _require_same_function(job, content["fits"])
    fit = result_of(Solved(job, content["fits"]))
    if kind == FIT:
        return fit
    return Bootstrap(fit, Scheme(**content["scheme"]), content["replicates"])


def result_of(solved: Solved) -> Any:
    if isinstance(solved.job.model, models.Plane):
        return LinearFit(solved)
    return PolynomialFit(solved) if isinstance(solved.job.model, models.Polynomial) else Fit(solved)


def _require_same_function(job: Job, fits: Mapping[str, np.ndarray]) -> None:
    member = np.flatnonzero(fits["status"] == 0)[:1]
    if not len(member):
        return
    with double_precision():
        again = Profiler(job, fits, member, 1).optima
    moved = abs(again.params - fits["params"][member])
    errors = np.sqrt(np.diagonal(fits["cov"][member], axis1=1, axis2=2))
    if not np.all(moved <= 1e-2 * errors + 1e-9 * abs(again.params)) or again.status.any():
        raise InputError("function is not the one that was fitted: it has another optimum")
