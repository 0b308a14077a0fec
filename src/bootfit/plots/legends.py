"""A legend that names the groups and hides no data."""

from typing import Any

import numpy as np
from matplotlib.patches import Patch

from bootfit.plots.canvas import INK, LEGEND, thinned
from bootfit.plots.frame import Frame
from bootfit.plots.groups import COLOURS, Group

#: In order of preference: whether each corner is on the right, and whether it is at the top.
CORNERS = {
    "upper left": (False, True),
    "upper right": (True, True),
    "lower right": (True, False),
    "lower left": (False, False),
}
MOST_MARKS = 20_000


def draw_legend(frame: Frame, groups: list[Group], x: np.ndarray, y: np.ndarray) -> None:
    """In the corner with the fewest of the places ``x`` and ``y``, or beside many groups."""
    ax = frame.ax
    names = [_add_key(ax, group) for group in groups if group.name]
    handles, labels = ax.get_legend_handles_labels()
    # Groups come first, and what they all have is listed once.
    if names:
        keys = dict.fromkeys(names) | dict(zip(labels, handles, strict=True))
        handles, labels = list(keys.values()), list(keys)
    beside = {"bbox_to_anchor": (1, 1), "labelspacing": 0.2} if needs_a_margin(groups) else {}
    legend = ax.legend(handles, labels, loc="upper left", **LEGEND, **beside)
    for name, text, handle in zip(labels, legend.texts, legend.legend_handles, strict=True):
        if name in names:
            text.set(usetex=False, parse_math=True)
        elif names and name not in frame.earlier:
            handle.set_color("0.75" if isinstance(handle, Patch) else INK)
    if not beside:
        _place(ax, legend, np.stack([x, y], 1)[thinned(len(x), MOST_MARKS)])


def needs_a_margin(groups: list[Group]) -> bool:
    return len(groups) > len(COLOURS)


def _add_key(ax: Any, group: Group) -> str:
    name = group.name + f" ({group.fit.status})" * (not group.fit.ok)
    # matplotlib would read dollar signs as mathematics, and skip a name with a leading underscore.
    name = " " * name.startswith("_") + name.replace("$", r"\$")
    style = {"ls": "-" if group.fit.ok else "", "lw": 1.4, "ms": 8, "mew": 0}
    ax.plot([], [], marker=group.marker, color=group.colour, label=name, **style)
    return name


def _place(ax: Any, legend: Any, marks: np.ndarray) -> None:
    """matplotlib's own search is slow, blind to a density, and cannot make room."""
    width, height = legend.get_window_extent().size / ax.bbox.size + 0.04
    across, up = (ax.transScale + ax.transLimits).transform(marks).T
    inside = (across >= 0) & (across <= 1) & (up >= 0) & (up <= 1)

    def clearance(corner: str) -> float:
        """The share of the axes' height that is free there."""
        right, top = CORNERS[corner]
        beneath = inside & (abs(across - right) < width)
        return min(abs(up[beneath] - top).min(initial=1), height)

    corner = max(CORNERS, key=clearance)
    legend.set_loc(corner)
    if (free := clearance(corner)) < height < 0.6 and ax.get_autoscaley_on():
        top, growth = CORNERS[corner][1], (1 - free) / (1 - height)
        to_data = (ax.transScale + ax.transLimits).inverted()
        ax.update_datalim(to_data.transform([(0.5, growth if top else 1 - growth)]), updatex=False)
        ax.autoscale_view()
