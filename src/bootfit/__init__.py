"""Maximum-likelihood fits with batched bootstraps in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bootfit.errors import FitError, FitWarning, InputError

if TYPE_CHECKING:
    from bootfit import core, files, functions, models, plots, reports
    from bootfit.batch.cluster import join_cluster
    from bootfit.files import read_image, read_table
    from bootfit.fitting.assembled import fit
    from bootfit.fitting.linear import fit_line, fit_plane
    from bootfit.fitting.polynomial import fit_polynomial, fit_surface
    from bootfit.fitting.user import fit_curve, fit_likelihood
    from bootfit.inputs.logs import log10, symmetric_error
    from bootfit.inputs.relative import relative
    from bootfit.results.bootstrap import Bootstrap
    from bootfit.results.comparison import Comparison, compare
    from bootfit.results.derived import Derived
    from bootfit.results.fit import Fit
    from bootfit.results.loading import load

__version__ = "0.2.0"

__all__ = [
    "Bootstrap",
    "Comparison",
    "Derived",
    "Fit",
    "FitError",
    "FitWarning",
    "InputError",
    "compare",
    "core",
    "files",
    "fit",
    "fit_curve",
    "fit_likelihood",
    "fit_line",
    "fit_plane",
    "fit_polynomial",
    "fit_surface",
    "functions",
    "join_cluster",
    "load",
    "log10",
    "models",
    "plots",
    "read_image",
    "read_table",
    "relative",
    "reports",
    "symmetric_error",
]

# Loaded on first use, so that `bootfit --help` and reading a file do not wait for JAX.
_HOMES = {
    "batch.cluster": ("join_cluster",),
    "files": ("read_image", "read_table"),
    "fitting.assembled": ("fit",),
    "fitting.linear": ("fit_line", "fit_plane"),
    "fitting.polynomial": ("fit_polynomial", "fit_surface"),
    "fitting.user": ("fit_curve", "fit_likelihood"),
    "inputs.logs": ("log10", "symmetric_error"),
    "inputs.relative": ("relative",),
    "results.bootstrap": ("Bootstrap",),
    "results.comparison": ("Comparison", "compare"),
    "results.derived": ("Derived",),
    "results.fit": ("Fit",),
    "results.loading": ("load",),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'bootfit' has no attribute {name!r}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"bootfit.{home}"), name)
    return import_module(f"bootfit.{name}")


def __dir__() -> list[str]:
    return __all__
