"""Where to evaluate a fit, so that it is drawn true on linear and on logarithmic axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bootfit.plots.canvas import thinned

#: How far a drawn curve may stray from the fit, as a share of the axes' height.
TOLERANCE = 5e-4
MOST_POINTS = 4000
MOST_PROBES = 200_000
MOST_ROUNDS = 30
#: Evaluating this many points at a time needs only one compiled program.
BLOCK = 2048


def spanning(x: np.ndarray, count: int, margin: float = 0.0) -> np.ndarray:
    """``count`` even steps across ``x``, and even steps in the log too where x spans a decade.

    The user may change an axis's scale after plotting, so the grid must suit both.
    """
    low, high = x.min() - margin * np.ptp(x), x.max() + margin * np.ptp(x)
    if x.min() > 0:  # a margin must not cross 0, which a log axis cannot show
        low = max(low, x.min() * (x.min() / x.max()) ** margin)
    parts = [np.linspace(low, high, count)]
    for sign, end in ((1, high), (-1, -low)):
        sizes = sign * x[sign * x > 0]
        if sizes.size and end > 10 * sizes.min():
            start = low if sign * low > 0 < sign else sizes.min()
            parts.append(sign * np.geomspace(start, end, count))
    return np.unique(np.concatenate(parts))


def along(axis: Any, x: np.ndarray, count: int, margin: float = 0.0) -> np.ndarray:
    """Like ``spanning``, but even on ``axis`` if that has been given a scale."""
    if axis.get_scale() == "linear" or (axis.get_scale() == "log" and x.min() <= 0):
        return spanning(x, count, margin)
    scale = axis.get_transform()
    low, high = scale.transform(np.array([x.min(), x.max()]))
    ends = low - margin * (high - low) * (x.min() != 0), high + margin * (high - low)
    return np.union1d(scale.inverted().transform(np.linspace(*ends, count)), [x.min(), x.max()])


def resolved(
    function: Callable[[np.ndarray], np.ndarray], grid: np.ndarray, hints: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """``grid`` with points added until straight segments follow ``function``, and its values.

    A feature far narrower than a step is found if one of ``hints``, such as the data's x, is on it.
    """

    def evaluate(x: np.ndarray) -> np.ndarray:
        return function(np.resize(x, -(-len(x) // BLOCK) * BLOCK))[: len(x)]

    hints = np.unique(hints[(hints > grid[0]) & (hints < grid[-1])])
    hints = hints[thinned(len(hints), MOST_PROBES)]
    values, at_hints = np.split(evaluate(np.r_[grid, hints]), [len(grid)])
    for _ in range(MOST_ROUNDS if len(grid) > 1 else 0):
        # Off the middle, where a wave or an odd function could cross its own chord.
        between = grid[:-1] + 0.45 * np.diff(grid)
        probes, found = np.r_[between, hints], np.r_[evaluate(between), at_hints]
        miss = _miss(found, np.interp(probes, grid, values))
        # Each step gets the one probe that it misses most.
        order = np.argsort(-miss)[: np.count_nonzero(miss > TOLERANCE)]
        first = np.unique(np.searchsorted(grid, probes[order]), return_index=True)[1]
        worst = order[np.sort(first)][: MOST_POINTS - len(grid)]
        if not len(worst):
            break
        grid, places = np.unique(np.r_[grid, probes[worst]], return_index=True)
        values = np.r_[values, found[worst]][places]
    return grid, values


def _miss(true: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """The distance as a share of the height, on a linear axis or one of six decades."""
    both = np.r_[true, drawn]
    if not (finite := both[np.isfinite(both)]).size:
        return np.zeros(len(true))
    height = np.ptp(finite)
    decades = np.where(true > 1e-6 * height, true * np.log(1e6), np.inf)
    # Rounding alone must not ask for more points.
    scale = np.maximum(np.minimum(height, decades), 1e-9 * abs(true))
    with np.errstate(all="ignore"):
        return np.nan_to_num(abs(true - drawn) / scale, posinf=0)
