"""Axes, labels and colours that all the plots share."""

from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure, FigureBase
lazy from matplotlib import pyplot

from bootfit.errors import InputError
from bootfit.reports.escapes import printable

# Blue and vermilion stay distinct in greyscale and to colour-blind readers.
FIT, ACCENT, INK = "#0b62a4", "#d55e00", "#262626"
DENSITY = LinearSegmentedColormap.from_list("density", ["#e6e6e6", "#858585"])
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small", "markerscale": 0.6}


def single_fit(result: Any) -> Any:
    """The fit of a fit or bootstrap, if there is exactly one and it has an answer."""
    fit = getattr(result, "fit", result)
    if fit.shape:
        raise InputError("this plot shows one fit; pick one of the batch, as in result[key].plot()")
    return fit.raise_for_status()


def figure_for(given: Any, size: tuple[float, float]) -> Any:
    """A new figure, or the given one. An empty figure with no layout gets ours."""
    if given is None:
        return pyplot.figure(figsize=size, layout="constrained")
    if given.figure is given and not given.axes and given.get_layout_engine() is None:
        given.set_layout_engine("constrained")
        given.set_size_inches(size)
    return given


def axes_for(ax: Any, size: tuple[float, float] = (5.2, 4.0), **options: Any) -> Any:
    """The user's axes as they are, or new ones in our style."""
    if ax is not None and not isinstance(ax, FigureBase):
        return ax
    ax = figure_for(ax, size).add_subplot(**options)
    return ax if options else styled(ax)


def panels_for(axes: Any, shape: tuple[int, int], size: tuple[float, float]) -> np.ndarray:
    """A grid of axes: the user's, or new ones in a figure or in the place of one axes."""
    if axes is None or isinstance(axes, FigureBase):
        panels = figure_for(axes, size).subplots(*shape, squeeze=False)
    elif np.size(axes) == shape[0] * shape[1]:
        return np.reshape(axes, shape)
    elif np.ndim(axes) == 0 and axes.get_subplotspec():
        panels = axes.get_subplotspec().subgridspec(*shape).subplots(squeeze=False)
        axes.remove()
    else:
        raise InputError(f"this plot needs {shape[0]} × {shape[1]} axes; got {np.size(axes)}")
    for panel in panels.flat:
        styled(panel)
    return panels


def styled(ax: Any) -> Any:
    ax.minorticks_on()
    ax.tick_params(which="both", direction="in", top=True, right=True)
    return ax


def label(ax: Any, **names: str) -> None:
    """Name the axes ``x``, ``y`` and ``z``."""
    for axis, name in names.items():
        getattr(ax, f"set_{axis}label")(printable(name), **literal(name))


def literal(name: str) -> dict[str, bool]:
    """The style of a text that may hold a name from a user's file.

    The style outlives the text, so mathematics stays on, for ``ax.set_xlabel``, wherever it can.
    """
    return {"parse_math": name.count("$") < 2 and "\\$" not in name, "usetex": False}


def typed(text: str) -> str:
    """A label that the user wrote, checked now: bad mathematics would fail only in ``savefig``."""
    if "$" in text and not rcParams["text.usetex"]:
        try:
            Figure().text(0, 0, text, parse_math=True).get_window_extent()
        except ValueError as error:
            reason = str(error).strip().splitlines()[-1]
            raise InputError(
                f"the label {text!r} has mathematics that cannot be drawn ({reason}); "
                "write a plain dollar sign as \\$"
            ) from None
    return text


def even_edges(axis: Any, values: np.ndarray, cells: int) -> np.ndarray:
    """The edges of cells that look equal on ``axis``, in the scale that it has now."""
    positive = values[values > 0]
    if axis.get_scale() == "log" and positive.size and np.ptp(positive):
        return np.geomspace(positive.min(), positive.max(), cells + 1)
    return np.histogram_bin_edges(values, cells)


def thinned(count: int, most: int) -> np.ndarray:
    """At most ``most`` rows, at random because a stride would make stripes in a grid."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
