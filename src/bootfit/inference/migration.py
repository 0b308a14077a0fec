"""Opening results of format version 1 with the numbers and the meaning that they had."""

from dataclasses import replace
from typing import Any

import numpy as np

from bootfit.batch.job import Job
from bootfit.core.data import Data
from bootfit.inference import goodness
from bootfit.inference.corrections import uncorrected
from bootfit.inference.solved import Solved
from bootfit.inputs.rules import fill_errors_of_limits


def content_from_1(content: dict[str, Any]) -> dict[str, Any]:
    """Its weights were counts, and its errors were never scaled."""
    layout, options = content["layout"], dict(content["options"])
    if "degree" in options:  # a NumPy integer was written as an array
        degree = options["degree"]
        options["degree"] = tuple(map(int, degree)) if isinstance(degree, tuple) else int(degree)
    if content["model"] == "Curve" and layout["xerr"] is not None:  # taken to first order
        options["likelihood"] = "vertical" if options["scatter"] else "york"
    layout = layout | {"weights": None, "counts": layout["weights"]}
    return content | {"layout": layout, "options": options, "scale_errors": False}


def complete_1(job: Job, content: dict[str, Any]) -> tuple[Job, dict[str, Any]]:
    """A limit's blank error was 0, and the errors and intervals had no corrections."""
    dataset = replace(job.dataset, columns=fill_errors_of_limits(job.dataset.columns, 0.0))
    job, fits = replace(job, dataset=dataset), uncorrected(content["fits"])
    solved = Solved(job, fits)
    if not solved.job.has_code and dataset.columns.y is not None:
        fits |= _likelihood_of_curve(solved)
    scheme = {"scheme": content["scheme"] | {"version": 1}} if "scheme" in content else {}
    return job, content | {"fits": fits} | scheme


def _likelihood_of_curve(solved: Solved) -> dict[str, np.ndarray]:
    """From the deviance, since the function is absent. With x errors, χ² alone cannot give it."""
    dataset = solved.job.dataset
    if solved.form.least_squares and dataset.columns.xerr is not None:
        return {}

    def constants(data: Data) -> np.ndarray:
        counts = data.weights if data.counts is None else data.counts
        given = solved.form.least_squares and data.yerr is not None
        errors = np.where(counts > 0, data.yerr, 1) if given else 1
        return np.sum(counts * np.log(2 * np.pi * errors**2), 1)

    rest = dataset.for_each_member(constants)
    return {"log_likelihood": goodness.from_sums(solved, solved.fits["deviance"], rest)}
