"""Finding where profiles cross their thresholds, when some of their points cannot be trusted."""

import numpy as np

#: How close to 0 a value must be to count as a root.
PRECISION = 1e-6


class Walk:
    """Searches for the first roots of functions that start from −1 at 0.

    A value below 0 is always true, since a better minimum would only be lower. One above 0 may
    come from a poor start, so a root must be a confirmed 0 or be reached from both sides.
    """

    def __init__(self, limit: np.ndarray) -> None:
        self.limit, self.root = limit, np.full(len(limit), np.nan)
        #: The farthest point below 0, and the nearest one above.
        self.near, self._far = np.zeros(len(limit)), np.full(len(limit), np.inf)
        self._running = limit > 0
        #: The last two points, and the values there.
        self._places = np.stack([self.near - 1, self.near])
        self._values = self._places - 1
        self._successes = np.zeros(len(limit), int)

    def propose(self) -> tuple[np.ndarray, np.ndarray]:
        lane = np.flatnonzero(self._running)
        near, far, places, values = (
            a[..., lane] for a in (self.near, self._far, self._places, self._values)
        )
        with np.errstate(all="ignore"):
            secant = places[1] - values[1] * (places[1] - places[0]) / (values[1] - values[0])
        growth = np.clip(near / 4, 2, 8)
        longest = np.clip(near * growth, 1, self.limit[lane])
        onward = np.minimum(np.where(secant > near, secant, np.inf), longest)
        converging = (near < secant) & (secant < far) & (abs(values[1]) < 0.7 * abs(values[0]))
        between = np.where(converging, secant, (near + far) / 2)
        # After some progress towards it, the far point is tried again from the better start.
        doubted = (self._successes[lane] >= 2) & ~converging
        return lane, np.where(np.isinf(far), onward, np.where(doubted, far, between))

    def record(
        self, lane: np.ndarray, steps: np.ndarray, excess: np.ndarray, confirmed: np.ndarray
    ) -> None:
        inside, was_far = excess < 0, steps == self._far[lane]
        self.near[lane[inside]], self._far[lane[~inside]] = steps[inside], steps[~inside]
        self._far[lane[inside & was_far]] = np.inf
        self._successes[lane] = np.where(inside & ~was_far, self._successes[lane] + 1, 0)
        self._places[:, lane] = self._places[1, lane], steps
        self._values[:, lane] = self._values[1, lane], np.where(inside | confirmed, excess, np.nan)

        closed = ~inside & (steps - self.near[lane] < 10 * PRECISION * steps)
        found = confirmed & (closed | (abs(excess) < PRECISION))
        self.root[lane[found]] = steps[found]
        self._running[lane] = ~(found | closed) & (self.near[lane] < self.limit[lane])
