"""The scales, ranges and names of a panel's axes."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
from matplotlib import rcParams
from matplotlib.ticker import AutoLocator, LogLocator, NullFormatter, SymmetricalLogLocator

from bootfit.errors import InputError
from bootfit.plots.canvas import label, typed

#: How far beyond the points an axis goes, as a share of their range, to show the whole of these.
ROOM = {"errors": 0.25, "band": 0.5, "fit": 2.0}
#: On a log axis, a curve that falls towards 0 would take all the room that it is given.
ROOM_IN_LOG = 0.15


class AxesOptions(TypedDict, total=False):
    r"""The keywords that every plot but ``corner`` takes. None leaves the default.

    Attributes
    ----------
    xlabel, ylabel, zlabel, title
        Text, with any mathematics between dollar signs, as in ``r"$\log M$"``.
    xscale, yscale
        ``"linear"`` or ``"log"``. A log axis is linear about 0 if the data reach it.
    xlim, ylim
        ``(low, high)``, in place of the data's range.
    """

    xlabel: str | None
    ylabel: str | None
    zlabel: str | None
    title: str | None
    xscale: str | None
    yscale: str | None
    xlim: Any
    ylim: Any


class Frame:
    """Made before anything is drawn on ``ax``, from the points that set its range."""

    def __init__(self, ax: Any, options: Mapping[str, Any], x: np.ndarray, y: np.ndarray) -> None:
        known = [name for name in AxesOptions.__annotations__ if hasattr(ax, f"set_{name}")]
        self.options = {name: value for name, value in options.items() if value is not None}
        for name in self.options.keys() - set(known):
            raise InputError(f"this plot has no option {name}; its axes take {', '.join(known)}")
        for axis, values in zip("xy", (x, y), strict=True):
            if scale := self.options.get(f"{axis}scale"):
                _set_scale(ax, axis, scale, values)
        self.ax, self._before, self._points = ax, ax.dataLim.frozen(), np.stack([x, y], 1)
        self._shown = [self._points]
        #: The legend's entries for what was on the axes already.
        self.earlier = ax.get_legend_handles_labels()[1]

    def include(self, kind: str, x: Any, y: Any, typical: Any = 0.0) -> None:
        """Widen the range to those of these places that are within ``ROOM[kind]`` of the points.

        ``typical`` is a distance along each axis, after its scale, that there is always room for.
        """
        places = np.stack(np.broadcast_arrays(x, y), -1).reshape(-1, 2)
        points, scaled = self.scaled(self._points), self.scaled(places)
        points = np.ma.masked_invalid(points)
        low, high = points.min(0).filled(np.nan), points.max(0).filled(np.nan)
        linear = np.array([self.ax.get_xscale(), self.ax.get_yscale()]) == "linear"
        room = np.where(linear, ROOM[kind], ROOM_IN_LOG) * (high - low)
        room = np.where(high > low, np.fmax(room, typical), np.finfo(float).max)
        self._shown.append(places[((scaled >= low - room) & (scaled <= high + room)).all(1)])

    def scaled(self, places: np.ndarray) -> np.ndarray:
        """Places of shape (n, 2) in the axes' scales; NaN where a log axis cannot show them."""
        log = np.array([self.ax.get_xscale(), self.ax.get_yscale()]) == "log"
        return np.where(log & (places <= 0), np.nan, self.ax.transScale.transform(places))

    def centre(self) -> None:
        """Put y = 0 in the middle of all that is included so far."""
        self._shown += [places * (1, -1) for places in self._shown]

    def set_range(self) -> None:
        """Let all that was drawn but not included run off the axes."""
        self.ax.dataLim = self._before
        self.ax.update_datalim(np.concatenate(self._shown))
        self.ax.autoscale_view()

    def finish(self, **names: str) -> Any:
        """Give the axes ``x``, ``y`` and ``z`` these names, and then what the user asked for."""
        label(self.ax, **names)
        for name, value in self.options.items():
            if name.endswith("lim"):
                self.ax.set(**{name: value})
            elif not name.endswith("scale"):
                style = {"parse_math": True, "usetex": rcParams["text.usetex"]}
                getattr(self.ax, f"set_{name}")(typed(value), **style)
        return self.ax


def _set_scale(ax: Any, name: str, scale: str, values: np.ndarray) -> None:
    if scale not in ("linear", "log"):
        raise InputError(f'{name}scale must be "linear" or "log"; got {scale!r}')
    if scale == "log" and ax.name == "3d":
        raise InputError("axes in 3-D cannot be logarithmic; use contours")
    if scale == "log" and values.max() <= 0:
        raise InputError(f'{name}scale="log" needs some positive values')
    set_scale, axis, low = getattr(ax, f"set_{name}scale"), getattr(ax, f"{name}axis"), values.min()
    if scale == "linear" or low > 0:
        set_scale(scale)
        if scale == "log" and low > 1e-4 and values.max() < min(1e5, 100 * low):
            _plain_log_ticks(axis, values.max() / low)
    else:
        # A zero-dose control, or noise below 0, must not vanish from the figure. This scale turns
        # linear smoothly, so that it puts no kink in the curve.
        width = -low or values[values > 0].min() / 3
        set_scale("asinh", linear_width=width)
        ticks: dict[str, Any] = {"base": 10, "linthresh": 10 ** np.ceil(np.log10(1.2 * width))}
        axis.set_major_locator(SymmetricalLogLocator(**ticks))
        axis.set_minor_locator(SymmetricalLogLocator(subs=range(2, 10), **ticks))


def _plain_log_ticks(axis: Any, ratio: float) -> None:
    """Over a short range, matplotlib's labels such as 4 × 10¹ run into each other."""
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if ratio > 6 else AutoLocator())
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
