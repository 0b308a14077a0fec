"""The pure layer: pytrees in and out, in the caller's dtype, under any JAX transform."""

from bootfit.core.data import Data, Relative
from bootfit.core.solution import Solution, bootstrap, covariance, deviance, solve
from bootfit.core.status import Flag, Status

__all__ = [
    "Data",
    "Flag",
    "Relative",
    "Solution",
    "Status",
    "bootstrap",
    "covariance",
    "deviance",
    "solve",
]
