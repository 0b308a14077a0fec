"""A fitted surface in three dimensions, as contours, and as a map of its residuals."""

from typing import Any, Unpack

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from bootfit.errors import InputError
from bootfit.plots.canvas import (
    INK,
    axes_for,
    even_edges,
    literal,
    panels_for,
    single_fit,
    thinned,
    typed,
)
from bootfit.plots.frame import AxesOptions, Frame
from bootfit.plots.grids import spanning
from bootfit.plots.relations import predicted_at_data
from bootfit.reports.escapes import printable

GRID = 64
MOST_MARKERS = 1500
MOST_CELLS = 200


def surface(
    result: Any, ax: Any = None, *, cmap: Any = "viridis", **options: Unpack[AxesOptions]
) -> Any:
    """The surface in 3-D with its points, of which at most 1,500 are drawn.

    ``result`` is one fit from ``fit_surface``, and ``cmap`` a matplotlib colour map.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> plots.surface(fit, zlabel="height [m]").view_init(30, 120)
    """
    fit = _surface_fit(result)
    ax = axes_for(ax, (5.8, 4.8), projection="3d")
    if ax.name != "3d":
        raise InputError('surface needs axes made with projection="3d"; or use contours')
    frame = Frame(ax, options, *fit.data.x)
    ax.computed_zorder = False
    style = {"cmap": cmap, "alpha": 0.75, "lw": 0, "zorder": 2, "rasterized": True}
    ax.plot_surface(*_on_grid(fit), rstride=1, cstride=1, **style)
    rows, data = thinned(fit.n, MOST_MARKERS), fit.data
    x, y, z = data.x[0][rows], data.x[1][rows], data.y[rows]
    above = z >= fit.predict(x, y)
    # matplotlib orders whole artists, so the points on each side of the surface go separately.
    for side, order in ((~above, 1), (above, 3)):
        size = np.clip(30 / len(rows) ** 0.42, 1.5, 4)
        ax.plot(x[side], y[side], z[side], "o", color=INK, ms=size, mew=0, zorder=order)
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.set_pane_color((1, 1, 1, 0))
        axis.labelpad = 10
    _plain_ticks(ax)
    ax.set_box_aspect(None, zoom=0.88)
    return frame.finish(**fit.labels)


def contours(
    result: Any,
    ax: Any = None,
    *,
    levels: Any = 12,
    cmap: Any = "viridis",
    **options: Unpack[AxesOptions],
) -> Any:
    """The surface as filled contours, with the points coloured on the same scale.

    ``levels`` is about how many contours to draw, or their heights. ``zlabel`` names the colours.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> plots.contours(fit, levels=[700, 800, 900, 1000]).set_aspect("equal")
    """
    fit = _surface_fit(result)
    zlabel = options.pop("zlabel", None)
    ax, grid = axes_for(ax), _on_grid(fit)
    frame = Frame(ax, options, *fit.data.x)
    filled = ax.contourf(*grid, levels=levels, cmap=cmap)
    ax.contour(*grid, levels=filled.levels, colors="white", linewidths=0.4, linestyles="-")
    if fit.n <= MOST_MARKERS:
        _draw_markers(ax, fit.data.x[0], fit.data.x[1], fit.data.y, cmap=cmap, norm=filled.norm)
    return _finish_map(frame, fit, filled, f"fitted {fit.labels['z']}", zlabel)


def residual_map(
    result: Any, ax: Any = None, *, cmap: Any = "RdBu_r", **options: Unpack[AxesOptions]
) -> Any:
    """Observed minus fitted at each point or, where they are many, its mean in each cell.

    The colours are centred on 0, and ``zlabel`` names them.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> plots.residual_map(bootfit.fit_surface(columns, rows, image, degree=2))
    """
    fit = _surface_fit(result)
    zlabel = options.pop("zlabel", None)
    ax, (x, y) = axes_for(ax), fit.data.x
    frame = Frame(ax, options, x, y)
    values, name = fit.data.y - predicted_at_data(fit), "residual"
    if fit.n <= MOST_MARKERS:
        drawn = _draw_markers(ax, x, y, values, cmap=cmap)
    else:
        edges = [_cell_edges(ax.xaxis, x), _cell_edges(ax.yaxis, y)]
        counts, sums = (np.histogram2d(x, y, edges, weights=w)[0].T for w in (None, values))
        means = np.ma.masked_array(sums / np.maximum(counts, 1), counts == 0)
        drawn = ax.pcolormesh(*edges, means, cmap=cmap, rasterized=True)
        values, name = means.compressed(), "mean residual" if counts.max() > 1 else name
    reach = np.quantile(abs(values), 0.995, method="higher") or 1.0
    drawn.set_norm(Normalize(-reach, reach))
    return _finish_map(frame, fit, drawn, f"{name} of {fit.labels['z']}", zlabel)


def surface_maps(result: Any, ax: Any = None, **options: Unpack[AxesOptions]) -> Any:
    """``contours`` beside ``residual_map``. ``ax`` may also be a pair of axes.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> plots.surface_maps(fit, zlabel="height [m]").savefig("maps.png")
    """
    fit = _surface_fit(result)
    left, right = panels_for(ax, (1, 2), (10.0, 3.9)).flat
    contours(fit, left, **options)
    if zlabel := options.get("zlabel"):
        options["zlabel"] = f"residual of {zlabel}"
    residual_map(fit, right, **options).set(xlim=left.get_xlim(), ylim=left.get_ylim())
    return left.figure


def _surface_fit(result: Any) -> Any:
    fit = single_fit(result)
    if not (fit.model.mean and fit.model.mean.over_grid):
        raise InputError("this plot needs the result of fit_surface")
    return fit


def _on_grid(fit: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # Only a variable that is never negative is likely to get a log axis.
    steps = (
        spanning(v, GRID) if v.min() >= 0 else np.linspace(v.min(), v.max(), GRID)
        for v in fit.data.x
    )
    x, y = np.meshgrid(*steps)
    return x, y, fit.predict(x, y)


def _cell_edges(axis: Any, values: np.ndarray) -> np.ndarray:
    """Whole pixels where the values lie on a grid, since other cells would show stripes."""
    distinct = np.unique(values)
    if not 1 < len(distinct) <= len(values) / 8:
        cells = int(min(len(values) ** 0.5 / 2, MOST_CELLS))
        return even_edges(axis, values, cells)
    middles = (distinct[1:] + distinct[:-1]) / 2
    step = -(-len(distinct) // MOST_CELLS)
    first, last = 2 * distinct[0] - middles[0], 2 * distinct[-1] - middles[-1]
    return np.r_[first, middles[step - 1 :: step], last]


def _draw_markers(ax: Any, x: np.ndarray, y: np.ndarray, values: np.ndarray, **colours: Any) -> Any:
    area = np.clip(4000 / len(x), 7, 36)
    style = {"edgecolors": INK, "linewidths": 0.5, "zorder": 3, "clip_on": False}
    return ax.scatter(x, y, area, values, **style, **colours)


def _finish_map(frame: Frame, fit: Any, drawn: Any, name: str, zlabel: str | None) -> Any:
    text, style = (printable(name), literal(name)) if zlabel is None else (typed(zlabel), {})
    frame.ax.figure.colorbar(drawn, ax=frame.ax).set_label(text, **style)
    _plain_ticks(frame.ax)
    return frame.finish(x=fit.labels["x"], y=fit.labels["y"])


def _plain_ticks(ax: Any) -> None:
    """Map coordinates read best in full, which leaves room for only a few."""
    ax.tick_params(labelsize="small")
    for name in "xyz" if ax.name == "3d" else "xy":
        axis = getattr(ax, f"{name}axis")
        if axis.get_scale() == "linear":
            ax.ticklabel_format(axis=name, useOffset=False, scilimits=(-4, 8))
            if name != "z":
                axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
