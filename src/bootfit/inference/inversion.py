"""The x of a new reading: every x whose prediction band holds it, as in Fieller's theorem."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bootfit.core.data import Data
from bootfit.errors import InputError
from bootfit.inference import bands, predictions
from bootfit.inference.derived import Derived
from bootfit.inference.intervals import Interval
from bootfit.inference.readings import Readings
from bootfit.inference.solved import Solved

#: Trial x within the data: this many evenly spaced, and as many at the quantiles of x.
WITHIN = 65
#: Those beyond each end, in spans of the data. An end that lies farther still is open.
BEYOND = np.r_[np.geomspace(0.01, 10, 28), np.geomspace(20, 1e8, 12)]
#: And these shares of an end that faces 0, where a logarithm or a power does much in little room.
TOWARDS_ZERO = np.geomspace(1e-12, 0.5, 12)
INSIDE = slice(len(BEYOND) + len(TOWARDS_ZERO), -len(BEYOND) - len(TOWARDS_ZERO))
BISECTIONS = 44


def invert(solved: Solved, y: Any, yerr: Any, level: float, repeats: int) -> Derived:
    _require_one_variable(solved)
    readings, grid = Readings.read(solved, y, yerr, repeats), _trial_x(solved)

    def at(x: np.ndarray, of: Callable[..., np.ndarray], *options: Any) -> np.ndarray:
        """``of``'s arrays at x, which has the shape (members, readings or 1, trials)."""
        points = x.reshape(*solved.job.dataset.shape, -1)
        return of(solved, [points], *options).reshape(2, *x.shape)

    def misfit(x: np.ndarray) -> np.ndarray:
        return at(x, predictions.predict)[0] - readings.y

    def holds(x: np.ndarray) -> np.ndarray:
        mean, reach = at(x, bands.of_mean, level)
        return abs(mean - readings.y) <= readings.reach(mean, reach, level)

    with np.errstate(all="ignore"):
        misfits = misfit(grid)
        grid = np.broadcast_to(grid, misfits.shape)
        reachable = _reachable(misfits)
        cell, count = _crossings(misfits, reachable)
        below = _take(misfits, cell) < 0
        start, stop = _take(grid, cell), _take(grid, cell + 1)
        value = _bisect(lambda x: np.where(below, -1, 1) * misfit(x) > 0, start, stop)
        value = np.where(count == 1, value, np.nan)

        ends = _ends(holds, grid, holds(grid[:, :1]), value, count, reachable)
        if solved.job.model.mean.straight:  # type: ignore[union-attr]
            # If the slope may be 0, the band holds the reading far out on both sides.
            ends = np.where(np.isinf(ends).any(2, keepdims=True), [-np.inf, np.inf], ends)

        step = 1e-4 * (stop - start)
        mean, variance = at(value + step * [0, -1, 1], predictions.predict)
        slope = np.ma.masked_invalid((mean[..., 1:] - mean[..., :1]) * [-1, 1]).mean(2)
        total = (variance[..., :1] + readings.variance(mean[..., :1]))[..., 0]
        error = np.sqrt(total) * step[..., 0] / abs(slope.filled(np.nan))

    first, last = grid[..., INSIDE][..., :1], grid[..., INSIDE][..., -1:]
    asked = np.isfinite(readings.y) & solved.ok[:, None, None]
    note = _note(asked, count, (value < first) | (value > last))
    value, error, low, high = (
        solved.shaped(a.reshape(len(a), *readings.shape))
        for a in (value, error, ends[..., 0], ends[..., 1])
    )
    return Derived(value, error, Interval(low, high, "inverted prediction band", note))


def _require_one_variable(solved: Solved) -> None:
    count = len(jax.tree.leaves(solved.job.dataset.columns.x))
    if count != 1:
        raise InputError(f"invert needs a mean of one variable, but this fit has {count or 'none'}")
    if solved.job.model.whole:
        raise InputError("f's value at one x depends on the other points, so it has no inverse")


def _trial_x(solved: Solved) -> np.ndarray:
    """Of shape (members, 1, trials), in rising order."""

    def work(members: np.ndarray, _: int) -> np.ndarray:
        data: Data = solved.job.dataset.take(members)
        x, shares = jax.tree.leaves(data.x)[0], np.linspace(0, 1, WITHIN)
        x = np.sort(np.where(data.weights > 0, x, np.inf), 1)
        places = shares * np.maximum(np.sum(data.weights > 0, 1, keepdims=True) - 1, 0)
        low, high = (np.take_along_axis(x, f(places).astype(int), 1) for f in (np.floor, np.ceil))
        first, last = low[:, :1], high[:, -1:]
        with np.errstate(invalid="ignore"):
            span = np.where(last > first, last - first, abs(last) + (last == 0))
            within = np.c_[low + (high - low) * (places % 1), first + (last - first) * shares]
            below = np.where(first > 0, first * TOWARDS_ZERO, first - span * BEYOND[0])
            above = np.where(last < 0, last * TOWARDS_ZERO, last + span * BEYOND[0])
            outside = np.c_[below, above, first - span * BEYOND, last + span * BEYOND]
        return np.sort(np.c_[within, outside], 1)

    return solved.job.map(work)[:, None]


def _take(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, places.clip(0, values.shape[2] - 1), 2)


def _reachable(misfits: np.ndarray) -> np.ndarray:
    """The trial x within the data, and those beyond until the curve turns, jumps or stops."""
    reachable = np.ones(misfits.shape, bool)
    for side in (np.s_[:], np.s_[::-1]):
        outward = misfits[..., side][..., INSIDE.stop - 1 :]
        nears = np.diff(outward) * np.sign(outward[..., :1]) <= 0
        reachable[..., side][..., INSIDE.stop :] = np.logical_and.accumulate(nears, 2)
    return reachable


def _crossings(misfits: np.ndarray, reachable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first cell in which the mean passes the reading, and in how many it does.

    Those beyond the data count only if there is none within.
    """
    usable, below = reachable & ~np.isnan(misfits), misfits < 0
    crosses = (below[..., 1:] != below[..., :-1]) & usable[..., 1:] & usable[..., :-1]
    within = np.zeros(crosses.shape[2], bool)
    within[INSIDE] = True
    crosses &= within | ~(crosses & within).any(2, keepdims=True)
    return crosses.argmax(2, keepdims=True), crosses.sum(2, keepdims=True)


def _ends(
    holds: Callable[[np.ndarray], np.ndarray],
    grid: np.ndarray,
    held: np.ndarray,
    value: np.ndarray,
    count: np.ndarray,
    reachable: np.ndarray,
) -> np.ndarray:
    """Go out from the value, or from any farther x in the data that fits, until none does."""
    places = np.arange(grid.shape[2])
    within = np.zeros(len(places), bool)
    within[INSIDE] = True
    # A reading just past a plateau has no value, yet still bounds x on one side.
    lost = (count == 0) & ~(held & within).any(2, keepdims=True)
    seeds = np.concatenate([np.where(held & (within | lost & reachable), grid, np.nan), value], 2)
    least, most = (f.reduce(seeds, 2, keepdims=True) for f in (np.fmin, np.fmax))
    before = np.where(~held & (grid < least), places, -1).max(2, keepdims=True)
    after = np.where(~held & (grid > most), places, len(places)).min(2, keepdims=True)
    inner = np.minimum(_take(grid, before + 1), least), np.maximum(_take(grid, after - 1), most)
    outer = np.concatenate([before, after], 2)
    ends = _bisect(holds, np.concatenate(inner, 2), _take(grid, outer))
    ends = np.where((outer < 0) | (outer == len(places)), [-np.inf, np.inf], ends)
    return np.where(np.isnan(least) | (count > 1), np.nan, ends)


def _bisect(
    test: Callable[[np.ndarray], np.ndarray], passes: np.ndarray, fails: np.ndarray
) -> np.ndarray:
    """The last x that passes the test, on the way to one that fails it."""
    for _ in range(BISECTIONS):
        middle = (passes + fails) / 2
        passed = test(middle)
        passes, fails = np.where(passed, middle, passes), np.where(passed, fails, middle)
    return passes


def _note(asked: np.ndarray, count: np.ndarray, beyond: np.ndarray) -> str:
    remarks = {
        "The curve does not reach the reading, so it has no x.": count == 0,
        "The curve meets the reading at several x; fit a range where it only rises or falls.": (
            count > 1
        ),
        "The x lies beyond the data, so it is extrapolated.": beyond,
    }
    return " ".join(
        f"{np.sum(where & asked):,} of {where.size:,} readings: " * (where.size > 1) + remark
        for remark, where in remarks.items()
        if np.any(where & asked)
    )
