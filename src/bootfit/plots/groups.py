"""The fits that share a panel, each with its name, colour and marker."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps

from bootfit.errors import InputError
from bootfit.plots.canvas import ACCENT, FIT, INK, single_fit
from bootfit.reports.escapes import printable

MOST_GROUPS = 20
#: Colour-blind readers can tell these apart, and in greyscale the markers differ.
COLOURS = (FIT, ACCENT, "#009e73", "#b5569a", "#c99700", "#56b4e9", "#555555")
MARKERS = "os^Dv<>"


class Group(NamedTuple):
    #: One fit, or its bootstrap.
    result: Any
    #: Empty for a fit that is alone.
    name: str
    colour: Any
    marker: str = "o"

    @property
    def fit(self) -> Any:
        return getattr(self.result, "fit", self.result)

    @property
    def style(self) -> dict[str, Any]:
        """Of its points."""
        colours = (self.colour, self.colour) if self.name else (INK, ACCENT)
        return {"colour": colours[0], "limit_colour": colours[1], "marker": self.marker}


def groups_of(result: Any, colour: Any = None) -> list[Group]:
    """A single fit, or each member of a batch. ``colour`` is one for each."""
    if not result.shape:
        single_fit(result)
        return [Group(result, "", FIT if colour is None else colour)]
    if (count := len(result)) > MOST_GROUPS:
        raise InputError(
            f"a panel has room for {MOST_GROUPS} fits, not {count:,}; "
            "pick one of the batch, as in result[key].plot()"
        )
    if not np.any(getattr(result, "fit", result).ok):
        raise InputError("no fit of this batch has an answer to draw")
    ramp = colormaps["viridis"](np.linspace(0, 0.88, count))
    colours = list(COLOURS[:count] if count <= len(COLOURS) else map(tuple, ramp))
    if colour is not None:
        if isinstance(colour, str) or len(colour) != count:
            raise InputError(f"color needs a list with one for each of the {count} fits")
        colours = colour
    keys = np.ndindex(result.shape) if result.groups is None else result.groups
    return [
        Group(member, _name(key), colours[i], MARKERS[i % len(MARKERS)])
        for i, (member, key) in enumerate(zip(result, keys, strict=True))
    ]


def _name(key: Any) -> str:
    if isinstance(key, tuple):
        return ", ".join(map(_name, key))
    if isinstance(key, np.datetime64):  # which would print to the nanosecond
        key = str(np.datetime_as_string(key, "auto")).replace("T", " ")
    return printable(key)
