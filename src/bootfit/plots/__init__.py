"""Figures of fits and bootstraps. None changes matplotlib's global settings.

``ax`` is the axes to draw on, a figure to add them to, or None for a new figure. A plot of one
panel returns its axes, and one of several returns their figure.
"""

from typing import Any

from bootfit.plots.canvas import single_fit
from bootfit.plots.parameters import corner, profile
from bootfit.plots.relations import curve, observed_vs_predicted, residuals
from bootfit.plots.surfaces import contours, residual_map, surface, surface_maps

__all__ = [
    "contours",
    "corner",
    "curve",
    "observed_vs_predicted",
    "plot",
    "profile",
    "residual_map",
    "residuals",
    "surface",
    "surface_maps",
]


def plot(result: Any, ax: Any = None, **options: Any) -> Any:
    """The plot that suits the result; ``options`` go to that plot's function."""
    fit = single_fit(result)
    if result is not fit:
        return corner(result, ax, **options)
    if fit.model.mean is None:
        return profile(fit, ax=ax, **options)
    if fit.model.kind == "surface":
        flat = getattr(ax, "name", "3d") != "3d"
        return (contours if flat else surface)(fit, ax, **options)
    return (curve if len(fit.labels) == 2 else observed_vs_predicted)(fit, ax, **options)
