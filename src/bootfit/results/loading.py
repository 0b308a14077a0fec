"""Making the result that suits a solved job, and opening saved ones."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from bootfit.batch.archive import read_archive
from bootfit.batch.designs import Scheme
from bootfit.inference import migration, storage
from bootfit.inference.solved import Solved
from bootfit.models.noise import Noise
from bootfit.results.bootstrap import Bootstrap
from bootfit.results.fit import Fit
from bootfit.results.linear import LinearFit
from bootfit.results.polynomial import PolynomialFit


def result_of(solved: Solved) -> Any:
    if (mean := solved.job.model.mean) is None:
        return Fit(solved)
    return (LinearFit if mean.straight else PolynomialFit if mean.in_powers else Fit)(solved)


def load(
    path: str | PathLike[str],
    function: Callable[..., Any] | None = None,
    noise: Noise | None = None,
) -> Any:
    """Open a saved fit or bootstrap. No code is stored, and none is run.

    For a model of your own, pass its ``function`` or ``noise`` again to predict, profile or
    resample.

    Returns
    -------
    Fit or Bootstrap
        Whichever was saved, with its data.

    Examples
    --------
    >>> fit.save("fit.npz")
    >>> bootfit.load("fit.npz").interval()
    """
    _, version, content = read_archive(Path(path), storage.FIT, storage.BOOTSTRAP)
    job = storage.job_of(
        migration.content_from_1(content) if version == 1 else content, function, noise
    )
    if version == 1:
        job, content = migration.complete_1(job, content)
    storage.require_same_code(job, content["fits"])
    fit = result_of(Solved(job, content["fits"]))
    if "scheme" not in content:
        return fit
    return Bootstrap(fit, Scheme(**content["scheme"]), content["replicates"])
