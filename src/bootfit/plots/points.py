"""Measurements as markers with errors and limit arrows, or as a density when they are many."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm, to_rgba
from matplotlib.path import Path

from bootfit.errors import InputError
from bootfit.plots.canvas import ACCENT, DENSITY, INK, even_edges, thinned
from bootfit.plots.frame import Frame

MOST_WITH_ERRORS = 1000
MOST_MARKERS = 10_000
MOST_ARROWS = 300

#: A marker whose origin is the bar at the limit, with an arrow below it.
_ARROW = Path(
    [(-0.25, 0), (0.25, 0), (0, 0), (0, -1), (-0.22, -0.65), (0, -1), (0.22, -0.65)],
    [Path.MOVETO, Path.LINETO] * 2 + [Path.MOVETO, Path.LINETO, Path.LINETO],
)


class Points(NamedTuple):
    """Arrays of one length. An error that was not given is 0."""

    x: np.ndarray
    y: np.ndarray
    xerr: np.ndarray
    yerr: np.ndarray
    rho: np.ndarray
    #: 1 for an upper limit, −1 for a lower limit and 0 for a measurement.
    limit: np.ndarray

    def take(self, rows: np.ndarray) -> Points:
        return Points(*(column[rows] for column in self))


def joined(parts: list[Points]) -> Points:
    return Points(*map(np.concatenate, zip(*parts, strict=True)))


def kind_of_errors(points: Points, errors: str | None) -> str | None:
    if errors not in ("auto", "bars", "ellipses", None):
        raise InputError(f'errors must be "auto", "bars", "ellipses" or None; got {errors!r}')
    if errors != "auto":
        return errors
    if np.sum(points.limit == 0) > MOST_WITH_ERRORS:
        return None
    return "ellipses" if points.rho.any() else "bars"


def draw_points(
    ax: Any,
    points: Points,
    errors: str | None = "auto",
    colour: Any = INK,
    limit_colour: Any = ACCENT,
    marker: str = "o",
    crowd: int = 0,
) -> None:
    """``crowd`` is how many points the panel has in all, if these are only one group's."""
    errors, measured = kind_of_errors(points, errors), points.take(points.limit == 0)
    count = max(crowd, len(measured.x), 1)
    # One group's density would hide the others.
    if count > MOST_MARKERS and not crowd:
        draw_density(ax, measured.x, measured.y)
    else:
        size, many = np.clip(30 / count**0.42, 1.5, 4.5), count > MOST_WITH_ERRORS
        style = {"ms": size, "mew": 0, "alpha": 0.45 if many else 0.9, "rasterized": many}
        if errors == "bars":
            _draw_bars(ax, measured, to_rgba(colour, np.clip(2.5 / count**0.4, 0.22, 0.55)))
        elif errors == "ellipses":
            _draw_ellipses(ax, measured, colour)
            style["alpha"] = 0.4  # so that an ellipse smaller than its marker shows against it
        ax.plot(measured.x, measured.y, marker, color=colour, zorder=2.2, **style)
    for sign, name in ((1, "upper limit"), (-1, "lower limit")):
        if len(rows := np.flatnonzero(points.limit == sign)):
            shown = points.take(rows[thinned(len(rows), MOST_ARROWS)])
            name += f" ({MOST_ARROWS} of {len(rows):,})" * (len(rows) > MOST_ARROWS)
            arrow = Path(np.asarray(_ARROW.vertices) * (1, sign), _ARROW.codes)
            style = {"ls": "", "ms": 18, "mew": 0.8, "mfc": "none", "zorder": 2.3}
            ax.plot(shown.x, shown.y, marker=arrow, color=limit_colour, label=name, **style)


def include_errors(frame: Frame, points: Points) -> None:
    """Make room for ordinary errors; a huge one runs off the axes."""
    x, y, xerr, yerr = points.take(points.limit == 0)[:4]
    if len(x):
        centres, ends = np.stack([x, y], 1), np.stack([x + xerr, y + yerr], 1)
        typical = 2 * np.median(np.nan_to_num(frame.scaled(ends) - frame.scaled(centres)), 0)
        frame.include("errors", [x - xerr, x + xerr, x, x], [y, y, y - yerr, y + yerr], typical)


def draw_density(ax: Any, x: np.ndarray, y: np.ndarray, span: Any = None, bins: int = 150) -> None:
    """Counts in cells on a log scale, so that a lone outlier stays visible."""
    edges = [even_edges(ax.xaxis, x, bins), even_edges(ax.yaxis, y, bins)]
    counts, x_edges, y_edges = np.histogram2d(x, y, bins if span else edges, span)
    shade = {"cmap": DENSITY, "norm": LogNorm(0.5, max(counts.max(), 2)), "rasterized": True}
    mesh = ax.pcolormesh(x_edges, y_edges, np.ma.masked_equal(counts.T, 0), zorder=0.5, **shade)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()


def ellipse(x: Any, y: Any, xerr: Any, yerr: Any, rho: Any) -> np.ndarray:
    """Outlines at a Mahalanobis distance of 1, of shape (…, vertices, 2)."""
    angle = np.linspace(0, 2 * np.pi, 97)
    x, y, xerr, yerr, rho = (np.asarray(v)[..., None] for v in (x, y, xerr, yerr, rho))
    lag = np.arccos(np.clip(rho, -1, 1))
    return np.stack([x + xerr * np.cos(angle), y + yerr * np.cos(angle - lag)], -1)


def _draw_bars(ax: Any, points: Points, colour: Any) -> None:
    xerr, yerr = (error if error.any() else None for error in (points.xerr, points.yerr))
    if xerr is not None or yerr is not None:
        ax.errorbar(
            points.x, points.y, yerr, xerr, fmt="none", ecolor=colour, elinewidth=0.6, zorder=2
        )


def _draw_ellipses(ax: Any, points: Points, colour: Any) -> None:
    """Over the markers and the fit, along which an isochron's thin ellipses lie."""
    outlines: Any = ellipse(*points[:5])
    style: dict[str, Any] = {"facecolor": to_rgba(colour, 0.05), "edgecolor": colour}
    width = np.clip(3 / max(len(outlines), 1) ** 0.45, 0.25, 0.8)
    ax.add_collection(PolyCollection(outlines, zorder=3.5, linewidth=width, **style))
