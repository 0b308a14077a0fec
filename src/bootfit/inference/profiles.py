"""Profile likelihoods: the deviance with one parameter pinned and the others refitted."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import elementwise

from bootfit.batch import programs
from bootfit.batch.chunks import pad_lanes, select
from bootfit.batch.devices import to_host
from bootfit.batch.job import Job
from bootfit.batch.programs import Searches
from bootfit.batch.run import Block, Results, Run
from bootfit.batch.searches import search_all
from bootfit.core.optimum import Optimum
from bootfit.core.profile_ends import End
from bootfit.core.status import Flag, Status
from bootfit.core.sums import MOST_UNROLLED
from bootfit.inference.walk import Walk
from bootfit.inputs.shapes import split

#: An end that lies more than this many first guesses away is at infinity. Any farther, and
#: rounding in the deviance of a steep line would pass for a rise.
FARTHEST = 7e4
#: An error-free point makes the first guess for a scatter tiny.
FARTHEST_SCATTER = 1e9
MOST_ROUNDS = 100
#: A point that lies this much above the last is approached again, leaving these shares to go.
STEEP_RISE, SHORT_STEPS = 3.0, 1 - np.linspace(0.1, 1, 10) ** 2


class Points(NamedTuple):
    """Points of profiles."""

    rise: np.ndarray
    theta: np.ndarray
    #: Whether the other parameters reached a minimum. Otherwise the profile may lie lower.
    confirmed: np.ndarray


class Path(NamedTuple):
    """Where some profiles stand: the pinned value, θ there, and how θ is changing with it."""

    value: np.ndarray
    theta: np.ndarray
    slope: np.ndarray


class Profiler:
    """The profiles of some members of one padded size."""

    def __init__(
        self, job: Job, fits: Mapping[str, np.ndarray], members: np.ndarray, width: int
    ) -> None:
        self._job, self._width = replace(job, solver=None, single=False), width
        self._inputs = to_host(job.standardise(members, width))
        self._fits = select(dict(fits), members)
        #: The restricted likelihood's correction is worth under 1 for each parameter of the mean.
        self._most_corrected: float = len(job.names)
        self._design_effect = job.dataset.design_effect[members]
        everyone = np.arange(len(members))
        free = np.full_like(self._fits["params"], np.nan)
        self.optima = self._search(everyone, self._fits["theta"], free, everyone < 0)

    def _search(
        self, member: np.ndarray, warm: np.ndarray, pins: np.ndarray, thorough: np.ndarray
    ) -> Optimum:
        def lanes_of(items: np.ndarray) -> Searches:
            objective, sample = select(self._inputs, member[items])
            reference = self._fits["theta"][member[items]]
            return Searches(objective, sample, warm[items], pins[items], thorough[items], reference)

        # The last few ends to be found are the slowest, and would keep a whole chunk waiting.
        width, size = self._width, self._inputs[1].weights.shape[1]
        if width == 1 or 16 * len(member) <= width:
            width = self._job.narrow_width(size, len(member))
        return search_all(self._job, lanes_of, len(member), width, 1e-3)

    def direction(self, member: np.ndarray, index: np.ndarray) -> np.ndarray:
        """How θ moves with a pinned parameter, were the deviance quadratic."""
        variance = self.optima.cov[member, index, index][:, None]
        return np.divide(
            self.optima.cross_cov[member, index], np.where(variance > 0, variance, np.inf)
        )

    def points(
        self,
        value: np.ndarray,
        member: np.ndarray,
        index: np.ndarray,
        warm: np.ndarray | None = None,
        restricted: np.ndarray | bool = False,
    ) -> Points:
        """How far the deviance lies above its minimum with parameter ``index`` at ``value``."""
        fits = self._fits
        if not len(value):
            return Points(value, fits["theta"][member], value > 0)
        pins = np.where(index[:, None] == np.arange(len(self._job.names)), value[:, None], np.nan)
        # With several minima nearby, the one that a warm start follows may not stay the lowest.
        thorough = fits["flags"][member] & (Flag.RIVAL_MINIMA | Flag.BARELY_CONSTRAINED) != 0
        if warm is None:
            reach = 8 * np.sqrt(self.optima.cov[member, index, index])
            shift = np.clip(value - fits["params"][member, index], -reach, reach)
            warm = fits["theta"][member] + shift[:, None] * self.direction(member, index)
        found = self._search(member, warm, pins, thorough)
        rise = (found.deviance - self.optima.deviance[member]) / fits["dispersion"][member]
        if self._job.model.form.has_reference:
            # The reference's own doubt is not in the profile, which is widened to make up for it.
            held, whole = (
                self.optima.cov[member, index, index],
                fits["hessian_stderr"][member, index],
            )
            in_mean = (index < self._job.model.form.n_mean) & (held > 0) & (whole > 0)
            rise *= np.divide(held, whole**2, out=np.ones_like(rise), where=in_mean)
        # Unequal weights add to the deviance's noise, but not to its information.
        rise = np.where(restricted, rise / self._design_effect[member] + found.restriction, rise)
        # A slope on the solver's own bound was still falling; other unidentified ones are minima.
        flat = (found.status == Status.SLOPE_NOT_IDENTIFIED) & (found.flags & Flag.AT_BOUND == 0)
        confirmed = np.isin(found.status, (Status.OK, Status.SINGULAR)) | flat
        finite = (found.status != Status.NOT_FINITE) & np.isfinite(rise)
        return Points(np.where(finite, rise, np.inf), np.asarray(found.theta), confirmed & finite)

    def trace(
        self, values: np.ndarray, member: np.ndarray, index: int, restricted: np.ndarray
    ) -> np.ndarray:
        """The rise at each member's row of ``values``, or NaN where no minimum was reached."""
        rise, centre = np.full(values.shape, np.nan), self._fits["params"][member, index]
        indices = np.full(len(member), index)

        def move(lane: np.ndarray, value: np.ndarray, path: Path) -> Points:
            """Go on to ``value`` from the last two points, and note it if it is confirmed."""
            moved = (value - path.value[lane])[:, None]
            warm = path.theta[lane] + moved * path.slope[lane]
            found = self.points(value, member[lane], indices[lane], warm, restricted[lane])
            onward = found.confirmed & (moved[:, 0] != 0)
            lane, reached = lane[onward], found.theta[onward]
            path.slope[lane] = (reached - path.theta[lane]) / moved[onward]
            path.theta[lane], path.value[lane] = reached, value[onward]
            return found

        for side in (-1, 1):
            path = Path(centre.copy(), self._fits["theta"][member], self.direction(member, indices))
            last = np.where(restricted, self.optima.restriction[member], 0)
            for place in np.argsort(side * values, 1).T:
                value = values[np.arange(len(member)), place]
                lane = np.flatnonzero(side * (value - centre) >= 0)
                before = Path(*map(np.copy, path))
                found = move(lane, value[lane], path)
                best = np.where(found.confirmed, found.rise, np.nan)
                # A long step can land in another valley, so a steep rise is tried in short ones.
                doubted = ~(best < last[lane] + STEEP_RISE)
                if doubted.any():
                    again, start = lane[doubted], before.value[lane[doubted]]
                    for share in SHORT_STEPS:
                        found = move(again, value[again] + share * (start - value[again]), before)
                    better = found.confirmed & ~(best[doubted] < found.rise)
                    best[np.flatnonzero(doubted)[better]] = found.rise[better]
                    for ours, theirs in zip(path, before, strict=True):
                        ours[again[better]] = theirs[again[better]]
                rise[lane, place[lane]], last[lane] = (
                    best,
                    np.where(np.isnan(best), last[lane], best),
                )
        return rise

    def restricted_minimum(self, member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scatter at which the restricted deviance is least, and that least value.

        Both are NaN where there is none: beside a line that may be vertical, it falls for ever.
        """
        scatter, step = self._fits["params"][member, -1], self.scatter_step(member)

        def rise(steps: np.ndarray, member: np.ndarray, step: np.ndarray) -> np.ndarray:
            # As an even function of σ, a minimum at 0 is bracketed like any other.
            value, lanes = (a.ravel() for a in np.broadcast_arrays(abs(steps * step), member))
            index = np.full(len(lanes), len(self._job.names) - 1)
            found = self.points(value, lanes.astype(int), index, restricted=True)
            return np.minimum(found.rise, 1e12).reshape(steps.shape)

        middle = scatter / step
        bracket = elementwise.bracket_minimum(
            rise, middle + 0.3, xl0=middle - 0.2, xr0=middle + 0.9, args=(member, step), maxiter=40
        )
        tolerances = {"xatol": 1e-3, "xrtol": 0, "fatol": 1e-8, "frtol": 0}
        least = elementwise.find_minimum(
            rise, bracket.bracket, args=(member, step), tolerances=tolerances
        )
        sound = self.optima.restriction[member] - least.f_x < self._most_corrected
        best = np.where(abs(least.x) < 0.02, 0, abs(least.x) * step)
        return np.where(sound, best, np.nan), np.where(sound, least.f_x, np.nan)

    def scatter_step(self, member: np.ndarray) -> np.ndarray:
        """About one standard error of the scatter, which unlike 2 H⁻¹ stays finite near 0."""
        scatter, error = self._fits["params"][member, -1], np.sqrt(self.optima.cov[member, -1, -1])
        return np.where(scatter > 0, np.sqrt(scatter**2 + 2 * scatter * error) - scatter, error)

    def end(
        self,
        member: np.ndarray,
        index: np.ndarray,
        centre: np.ndarray,
        step: np.ndarray,
        bound: np.ndarray,
        threshold: np.ndarray,
        floor: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where the profile has risen by ``threshold``, going from ``centre`` towards ``bound``.

        ``step`` is a signed first guess at the distance. ``floor`` is for a scatter: the least
        value of its restricted deviance, or NaN to use the ordinary one. An end that is not
        found is ``bound``; the second result says where that is because the solver failed.
        """
        base = np.full(len(centre), np.nan) if floor is None else floor
        to_bound = (bound - centre) / step
        limit = np.minimum(to_bound, FARTHEST if floor is None else FARTHEST_SCATTER)
        quick = np.full(len(centre), np.nan)
        if floor is None and self._has_fast_path:
            quick = self._quick_ends(member, index, np.copysign(np.sqrt(threshold), step))
        walk = Walk(np.where(np.isnan(quick), limit, 0))
        slope = step[:, None] * self.direction(member, index)
        from_fit = (centre - self._fits["params"][member, index]) / step
        theta = self._fits["theta"][member] + from_fit[:, None] * slope

        for _ in range(MOST_ROUNDS):
            lane, steps = walk.propose()
            if not len(lane):
                break
            value = np.where(steps < to_bound[lane], centre[lane] + steps * step[lane], bound[lane])
            moved = (steps - walk.near[lane])[:, None]
            warm = theta[lane] + moved * slope[lane]
            found = self.points(value, member[lane], index[lane], warm, ~np.isnan(base[lane]))
            rise = np.maximum(found.rise - np.nan_to_num(base[lane]), 0)
            # The root of the rise is nearly linear in the parameter, so few steps are needed.
            excess = np.sqrt(rise / threshold[lane]) - 1
            inside = lane[excess < 0]
            slope[inside] = (found.theta - theta[lane])[excess < 0] / moved[excess < 0]
            theta[inside] = found.theta[excess < 0]
            walk.record(lane, steps, excess, found.confirmed)

        ends = np.where(np.isnan(walk.root), bound, centre + walk.root * step)
        return np.where(np.isnan(quick), ends, quick), np.isnan(walk.root) & (
            walk.near < walk.limit
        )

    @property
    def _has_fast_path(self) -> bool:
        job = self._job
        return len(job.names) > MOST_UNROLLED and not (job.model.form.has_reference or job.shared)

    def _quick_ends(self, member: np.ndarray, index: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """NaN for those that must be walked to, such as any of a fit with a flag."""
        job, optima, ends = self._job, self.optima, np.full(len(member), np.nan)
        size = self._inputs[1].weights.shape[1]

        def work(items: np.ndarray, width: int) -> Results:
            fit, k = member[padded := pad_lanes(items, width)], index[padded]
            direction = optima.cross_cov[fit, k] / np.sqrt(optima.cov[fit, k, k])[:, None]
            known = select((optima.theta, optima.theta_cov, optima.dispersion), fit)
            lanes = (
                *select(self._inputs, fit),
                End(*known, index=k, direction=direction, reach=reach[padded]),
            )  # type: ignore[misc]
            return {"ends": job.launch(programs.profile_ends, lanes)[: len(items)]}

        def blocks() -> Iterator[Block]:
            width, flags = job.narrow_width(size, len(member)), self._fits["flags"][member]
            plain = np.flatnonzero(flags & ~np.uint8(Flag.OVERDISPERSED) == 0)
            return ((items, partial(work, width=width)) for items in split(plain, width))

        Run(replace(job.placement, across_hosts=False)).fill({"ends": ends}, blocks, "ends")
        return ends
