"""Figures of fits and bootstraps. None changes matplotlib's global settings.

``ax`` is the axes to draw on, a figure to add them to, or None for a new figure. A plot of one
panel returns its axes, and one of several returns their figure. ``options`` are ``AxesOptions``.
"""

from typing import Any

from bootfit.plots.frame import AxesOptions
from bootfit.plots.parameters import corner, profile
from bootfit.plots.relations import curve, observed_vs_predicted, residuals
from bootfit.plots.surfaces import contours, residual_map, surface, surface_maps

__all__ = [
    "AxesOptions",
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
    r"""The plot that suits the result, which is what ``result.plot()`` draws.

    That is ``corner`` for a bootstrap, ``curve`` for one variable, ``observed_vs_predicted`` for
    several, ``surface`` (on flat axes, ``contours``) for a surface and ``profile`` for a
    likelihood. ``options`` go to that function.

    Returns
    -------
    matplotlib.axes.Axes or matplotlib.figure.Figure

    Examples
    --------
    >>> fit.plot(xlabel=r"$\log \sigma$").figure.savefig("fit.pdf")
    """
    fit = getattr(result, "fit", result)
    if result is not fit:
        return corner(result, ax, **options)
    if fit.model.mean is None:
        return profile(fit, ax=ax, **options)
    if fit.model.mean.over_grid:
        flat = getattr(ax, "name", "3d") != "3d"
        return (contours if flat else surface)(fit, ax, **options)
    return (curve if len(fit.labels) == 2 else observed_vs_predicted)(fit, ax, **options)
