"""Saving and loading results. docs/formats.md describes what is stored."""

import copy
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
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
from bootfit.results import goodness, migration
from bootfit.results.bootstrap import Bootstrap
from bootfit.results.fit import Fit
from bootfit.results.linear import LinearFit
from bootfit.results.polynomial import PolynomialFit
from bootfit.results.solved import Solved
from bootfit.runner.archive import read_archive, write_archive
from bootfit.runner.devices import Placement, double_precision

FIT, BOOTSTRAP = "bootfit fit", "bootfit bootstrap"


def save(result: Any, path: str | PathLike[str]) -> None:
    write_archive(Path(path), BOOTSTRAP if isinstance(result, Bootstrap) else FIT, _content(result))


def load(path: str | PathLike[str], function: Callable[..., Any] | None = None) -> Any:
    """Open a saved fit or bootstrap. No code is stored, and none is run.

    For a model of your own, pass its ``function`` again to predict, profile or resample.
    """
    _, version, content = read_archive(Path(path), FIT, BOOTSTRAP)
    if content["model"] not in models.__all__:
        raise InputError(f"{path} holds an unknown model, {content['model']!r}; upgrade bootfit")
    job = _job(migration.content_from_1(content) if version == 1 else content, function)
    if job.functions.double is not None:
        _require_same_function(job, content["fits"])
    if version == 1:
        job, content = migration.complete_1(job, content)
    return _result(job, content)


def pickled(result: Any) -> tuple[Any, ...]:
    """What ``pickle`` stores: a saved file's content, and what a file leaves out."""
    import cloudpickle

    job, live = result._solved.job, {}
    function = job.model.function.function if job.functions.double is not None else None
    for name, value in (
        ("function", function),
        ("solver", job.solver),
        ("table", job.dataset.table),
    ):
        # Whatever cannot be pickled is asked for by name when it is needed.
        with suppress(TypeError, AttributeError, pickle.PicklingError):
            live[name] = cloudpickle.dumps(value)
    trace = job.model_identity() if function is not None else None
    return _unpickled, (_content(result, for_file=False), live, job.dataset.table_rows, trace)


def _unpickled(content: Any, live: dict[str, bytes], table_rows: Any, trace: Any) -> Any:
    function, solver, table = (
        pickle.loads(live[name]) if name in live else None
        for name in ("function", "solver", "table")
    )
    job = _job(content, function)
    if function is not None and job.model_identity() != trace:
        try:
            _require_same_function(job, content["fits"])
        except InputError:  # a global that it reads has changed
            job = _job(content, None)
    dataset = replace(job.dataset, table=table, table_rows=table_rows)
    return _result(replace(job, dataset=dataset, solver=solver), content)


def copied(result: Any) -> Any:
    """A result with numbers of its own. The data and model never change, so they are shared."""
    numbers = {"fits": dict(result._solved.fits)}
    if isinstance(result, Bootstrap):
        numbers |= {"scheme": vars(result._scheme), "replicates": dict(result._replicates)}
    return _result(result._solved.job, copy.deepcopy(numbers))


def _content(result: Any, for_file: bool = True) -> dict[str, Any]:
    solved = result._solved
    job, dataset, fits = solved.job, solved.job.dataset, dict(solved.fits)
    if for_file and job.functions.double is not None:
        # These take the user's function, which a file does not hold.
        fits |= {"chi2": goodness.chi2(solved), "log_likelihood": goodness.log_likelihood(solved)}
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
        "scale_errors": job.scale_errors,
        "fits": fits,
    }
    if isinstance(result, Bootstrap):
        content |= {"scheme": vars(result._scheme), "replicates": result._replicates}
    return content


def _job(content: Mapping[str, Any], function: Callable[..., Any] | None) -> Job:
    make, options = getattr(models, content["model"]), content["options"]
    own_model = make in (models.Curve, models.Likelihood)
    model = make(function, **options) if own_model else make(**options)
    columns = [Column(**column) for column in content["columns"]]
    layout = Data(**map_in_order(columns.__getitem__, content["layout"]))
    dataset = Dataset(layout, **content["dataset"])
    scaling = {
        "scale_errors": content["scale_errors"],
        "error_scale": content["fits"].get("error_scale"),
    }
    job = Job(model, dataset, Placement.choose(), **scaling)
    return job.traced() if own_model and function is not None else job


def _result(job: Job, content: Mapping[str, Any]) -> Any:
    fit = result_of(Solved(job, content["fits"]))
    if "scheme" not in content:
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
