"""Profile likelihoods: the deviance with one parameter pinned and the others refitted."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.optimize import elementwise

from bootfit.core.optimum import Optimum
from bootfit.core.status import Flag, Status
from bootfit.engine.job import Job, select
from bootfit.engine.programs import Searches
from bootfit.engine.searches import search_all
from bootfit.runner.devices import to_host

#: An end that these successive widenings of the first guess do not reach is at infinity.
#: Any farther, and rounding in the deviance of a steep line would pass for a rise.
WIDENINGS = (2, 2, 2, 4, 4, 8, 8, 8, 1)
#: A scatter's upper end is always finite, but an error-free point makes the first guess tiny.
SCATTER_WIDENINGS = (*WIDENINGS[:-1], 64, 256, 1)


class Profiler:
    """The profiles of some members of one padded size."""

    def __init__(
        self, job: Job, fits: Mapping[str, np.ndarray], members: np.ndarray, width: int
    ) -> None:
        self._job, self._width = replace(job, solver=None, single=False), width
        self._inputs = to_host(job.standardise(members, width))
        self._fits = select(dict(fits), members)
        everyone = np.arange(len(members))
        free = np.full_like(self._fits["params"], np.nan)
        self.optima = self._search(everyone, self._fits["theta"], free, everyone < 0)

    def _search(
        self, member: np.ndarray, warm: np.ndarray, pins: np.ndarray, thorough: np.ndarray
    ) -> Optimum:
        def lanes_of(items: np.ndarray) -> Searches:
            problem, sample = select(self._inputs, member[items])
            return Searches(problem, sample, warm[items], pins[items], thorough[items])

        # The last few ends to be found are the slowest, and would keep a whole chunk waiting.
        width = self._width if 16 * len(member) > self._width else 1
        return search_all(self._job, lanes_of, len(member), width, 1e-3)

    def rise(
        self, value: np.ndarray, member: np.ndarray, index: np.ndarray, restricted: bool = False
    ) -> np.ndarray:
        """How far the deviance lies above its minimum with parameter ``index`` at ``value``."""
        shape = value.shape
        value, member, index = (np.broadcast_to(a, shape).ravel() for a in (value, member, index))
        member, index = member.astype(int), index.astype(int)
        if not len(value):
            return value.reshape(shape)
        fits = self._fits
        pins = np.where(index[:, None] == np.arange(len(self._job.names)), value[:, None], np.nan)
        # With several minima nearby, the one that a warm start follows may not stay the lowest.
        thorough = fits["flags"][member] & (Flag.RIVAL_MINIMA | Flag.BARELY_CONSTRAINED) != 0
        # Start where a quadratic deviance would have its minimum, unless that is far away.
        error = np.sqrt(fits["cov"][member, index, index])
        shift = np.clip((value - fits["params"][member, index]) / error, -8, 8) / error
        warm = fits["theta"][member] + shift[:, None] * self.optima.cross_cov[member, index]
        found = self._search(member, warm, pins, thorough)
        rise = (found.deviance - fits["deviance"][member]) / fits["dispersion"][member]
        if restricted:
            rise += found.restriction
        impossible = (found.status == Status.NOT_FINITE) | ~np.isfinite(rise)
        return np.where(impossible, 1e12, rise).reshape(shape)

    def restricted_minimum(self, member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scatter at which the restricted deviance is least, and that least value."""
        index = np.array(len(self._job.names) - 1)
        scatter, step = self._fits["params"][member, -1], self.scatter_step(member)

        def rise(steps: np.ndarray, member: np.ndarray, step: np.ndarray) -> np.ndarray:
            # As an even function of σ, a minimum at 0 is bracketed like any other.
            return self.rise(abs(steps * step), member, index, restricted=True)

        middle = scatter / step
        bracket = elementwise.bracket_minimum(
            rise, middle + 0.3, xl0=middle - 0.2, xr0=middle + 0.9, args=(member, step), maxiter=40
        )
        tolerances = {"xatol": 1e-3, "xrtol": 0, "fatol": 1e-8, "frtol": 0}
        least = elementwise.find_minimum(
            rise, bracket.bracket, args=(member, step), tolerances=tolerances
        )
        return np.where(abs(least.x) < 0.02, 0, abs(least.x) * step), least.f_x

    def scatter_step(self, member: np.ndarray) -> np.ndarray:
        """About one standard error of the scatter, which unlike 2 H⁻¹ stays finite near 0."""
        scatter, error = (
            self._fits["params"][member, -1],
            np.sqrt(self._fits["cov"][member, -1, -1]),
        )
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
    ) -> np.ndarray:
        """Where the profile has risen by ``threshold``, going from ``centre`` towards ``bound``.

        ``step`` is a signed first guess at the distance. With ``floor``, the least value of the
        restricted deviance, the profile is that of the restricted likelihood.
        """
        base = np.zeros_like(centre) if floor is None else floor
        farthest = (bound - centre) / step

        def excess(steps: np.ndarray, lane: np.ndarray) -> np.ndarray:
            # The root of the rise is nearly linear in the parameter, so few steps are needed.
            lane = lane.astype(int)
            rise, away = np.zeros_like(steps), steps > 0
            at = lane[away]
            value = np.where(
                steps[away] < farthest[at], centre[at] + steps[away] * step[at], bound[at]
            )
            rise[away] = self.rise(value, member[at], index[at], floor is not None) - base[at]
            return np.sqrt(np.maximum(rise, 0) / threshold[lane]) - 1

        near, far = np.zeros_like(centre), np.minimum(1.1, farthest)
        crossed = np.zeros(len(centre), bool)
        widening = np.flatnonzero(far > 0)
        for factor in WIDENINGS if floor is None else SCATTER_WIDENINGS:
            crossed[widening] = excess(far[widening], widening) >= 0
            widening = widening[~crossed[widening] & (far[widening] < farthest[widening])]
            near[widening] = far[widening]
            far[widening] = np.minimum(far[widening] * factor, farthest[widening])

        ends, lane = bound.copy(), np.flatnonzero(crossed)
        if len(lane):
            tolerances = {"xatol": 1e-7, "fatol": 1e-6}
            root = elementwise.find_root(
                excess, (near[lane], far[lane]), args=(lane,), tolerances=tolerances
            )
            ends[lane] = centre[lane] + np.where(np.isnan(root.x), far[lane], root.x) * step[lane]
        return ends
