"""Results as the plain values that a file or a pickle holds. docs/formats.md describes them."""

import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
lazy import cloudpickle

from bootfit import models
from bootfit.batch import identity
from bootfit.batch.devices import Placement, double_precision
from bootfit.batch.job import Job
from bootfit.core.data import Data
from bootfit.errors import InputError
from bootfit.inference import goodness
from bootfit.inference.profiles import Profiler
from bootfit.inference.solved import Solved
from bootfit.inputs.columns import Column, map_in_order
from bootfit.inputs.dataset import Dataset
from bootfit.models.formula import Formula
from bootfit.models.noise import BUILT_IN, Noise, Unavailable, is_users

FIT, BOOTSTRAP = "bootfit fit", "bootfit bootstrap"
PRESETS = ("Line", "Plane", "Polynomial", "Surface", "Curve", "Likelihood")


def content_of(solved: Solved, for_file: bool = True) -> dict[str, Any]:
    job, dataset, fits = solved.job, solved.job.dataset, dict(solved.fits)
    if for_file and job.has_code and (job.model.takes_function or is_users(job.model.noise)):
        # These take the user's code, which a file does not hold.
        fits |= {"chi2": goodness.chi2(solved), "log_likelihood": goodness.log_likelihood(solved)}
    columns: list[Column] = []

    def refer(column: Column) -> int:
        columns.append(column)
        return len(columns) - 1

    layout = ("axes", "points", "omit_nan", "group_codes", "ycov")
    return {
        "model": job.model.kind.capitalize(),
        "options": job.model.options(),
        "layout": {
            role: map_in_order(refer, entry) for role, entry in vars(dataset.columns).items()
        },
        "columns": [vars(column) for column in columns],
        "dataset": {name: getattr(dataset, name) for name in layout}
        | {"groups": dataset.group_labels},
        "scale_errors": job.scale_errors,
        "shared": job.shared,
        "given_start": job.given_start,
        "formula": job.function.arguments if isinstance(job.function, Formula) else None,
        "fits": fits,
    }


def job_of(
    content: Mapping[str, Any], function: Callable[..., Any] | None, noise: Noise | None
) -> Job:
    if content["model"] not in PRESETS:
        raise InputError(f"the file holds an unknown model, {content['model']!r}; upgrade bootfit")
    fits = content["fits"]
    if function is None and content.get("formula"):
        function = Formula(*content["formula"])
    make, options = getattr(models, content["model"]), dict(content["options"])
    if "noise" in options and options["noise"].lower() not in BUILT_IN:
        options["noise"] = noise or Unavailable(options["noise"])
    columns = [Column(**column) for column in content["columns"]]
    fields = dict(content["dataset"])
    fields["group_labels"] = fields.pop("groups")
    dataset = Dataset(Data(**map_in_order(columns.__getitem__, content["layout"])), **fields)
    model = make(None, **options) if "start" in options else make(**options)
    return Job(
        model.settle(dataset.layout, (len(dataset),)),
        dataset,
        Placement.choose(),
        function if model.takes_function else None,
        scale_errors=content["scale_errors"],
        error_scale=fits.get("error_scale"),
        moved_at=fits.get("moved_at"),
        given_start=content.get("given_start"),
        shared=content.get("shared", ()),
        others=(fits["others_design"], fits["others_centres"]) if "others_design" in fits else None,
    ).traced()


def require_same_code(job: Job, fits: Mapping[str, np.ndarray]) -> None:
    """Refuse a function or noise with which the stored answer is not the optimum."""
    member = np.flatnonzero(fits["status"] == 0)[:1]
    if not (len(member) and job.has_code and (job.traces or is_users(job.model.noise))):
        return
    with double_precision():
        again = Profiler(job, fits, member, 1).optima
    moved = abs(again.params - fits["params"][member])
    errors = np.sqrt(np.diagonal(fits["cov"][member], axis1=1, axis2=2))
    if not np.all(moved <= 1e-2 * errors + 1e-9 * abs(again.params)) or again.status.any():
        given = "function" if job.traces else "noise"
        raise InputError(f"{given} is not the one that was fitted: it has another optimum")


def pickled(solved: Solved) -> tuple[Any, ...]:
    """The arguments of ``unpickled``: a saved file's content, and what a file leaves out."""
    job, live = solved.job, []
    for value in (job.function, job.model.noise, job.solver, job.dataset.table):
        live.append(pickle.dumps(None))
        # Whatever cannot be pickled is asked for by name when it is needed.
        with suppress(TypeError, AttributeError, pickle.PicklingError):
            live[-1] = cloudpickle.dumps(value)
    trace = identity.of_model(job) if job.traces else None
    return content_of(solved, for_file=False), live, job.dataset.table_rows, trace


def unpickled(content: Mapping[str, Any], live: list[bytes], table_rows: Any, trace: Any) -> Solved:
    function, noise, solver, table = map(pickle.loads, live)
    job = job_of(content, function, noise)
    if job.traces and job.has_code and identity.of_model(job) != trace:
        try:
            require_same_code(job, content["fits"])
        except InputError:  # a global that it reads has changed
            job = job_of(content, None, noise)
    dataset = replace(job.dataset, table=table, table_rows=table_rows)
    return Solved(replace(job, dataset=dataset, solver=solver), content["fits"])
