"""Maximum-likelihood fits with batched bootstraps in JAX."""

from bootfit.errors import FitError, FitWarning, InputError

# Loaded on first use, so that `bootfit --help` and reading a file do not wait for JAX.
lazy from bootfit import core, files, functions, models, plots, reports
lazy from bootfit.batch.cluster import join_cluster
lazy from bootfit.files import read_image, read_table
lazy from bootfit.fitting.assembled import fit
lazy from bootfit.fitting.linear import fit_line, fit_plane
lazy from bootfit.fitting.polynomial import fit_polynomial, fit_surface
lazy from bootfit.fitting.user import fit_curve, fit_likelihood
lazy from bootfit.inputs.logs import log10, symmetric_error
lazy from bootfit.inputs.relative import relative
lazy from bootfit.results.bootstrap import Bootstrap
lazy from bootfit.results.comparison import Comparison, compare
lazy from bootfit.results.derived import Derived
lazy from bootfit.results.fit import Fit
lazy from bootfit.results.loading import load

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
