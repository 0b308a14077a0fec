"""The global search of one data set: generations of guesses, the best of which descend."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from bootfit.batch.chunks import concatenate, pad_lanes, select
from bootfit.batch.devices import to_host
from bootfit.batch.job import Job
from bootfit.inputs.shapes import split
from bootfit.models.rows import serial_correlation
from bootfit.models.structure import WAVES, linear_inputs
from bootfit.starts import menus, projection, symmetry
from bootfit.starts.doubts import FEWEST_FOR_A_PATTERN, FEWEST_TO_BLEND, MOSTLY_UNEXPLAINED, PATTERN
from bootfit.starts.projection import Guess, Points

#: In each generation: the guesses, those of them that descend, and the steps that they take.
GUESSES, DESCENTS, STEPS = 1024, 32, 10
SURVIVORS, LAST_STEPS = 8, 50
MOST_GENERATIONS, MOST_RESTARTS = 30, 5
#: Terms that are this much larger than their sum are more likely a trap than the answer.
CANCELLING = 30.0
#: Terms whose sizes add up to this share of those in a trap are outside it.
LESS_BULK = 0.75
#: A longer data set is explored on a sample of its rows.
MOST_ROWS = 1024
#: More linear parameters than this are searched like any other.
MOST_LINEAR = 16
MOST_REARRANGEMENTS, MOST_ALTERNATIVES = 12, 8 * DESCENTS


def roles(job: Job) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The places of the function's free parameters in which it is linear, and of the others."""
    model = job.model
    held = model.parameters.labels_of(model.held)
    free = [k for k in range(model.form.n_mean or len(job.names)) if job.names[k] not in held]
    linear = linear_inputs(job.traces[0].computation.jaxpr, free) if model.mean else ()
    return linear, tuple(k for k in free if k not in linear)


@dataclass
class Explorer:
    """``job`` has one member. ``given`` holds the user's starts, and NaN where there is none."""

    job: Job
    given: np.ndarray

    def __post_init__(self) -> None:
        linear, others = roles(self.job)
        self.linear, self.others = (
            linear[:MOST_LINEAR],
            tuple(sorted(others + linear[MOST_LINEAR:])),
        )
        self._random, self._function = np.random.default_rng(0), self.job.functions.double
        self._objective, self._sample = select(
            to_host(self.job.standardise(np.zeros(1, int), 1)), 0
        )
        self._data = select(self.job.dataset.take(np.zeros(1, int)), 0)
        size = len(self.given)
        self._limits = menus.Limits(
            self._objective.lower[:size], self._objective.upper[:size], self.given
        )
        self._is_curve = self.job.model.mean is not None
        self._waves = self.job.traces[0].depends_through(WAVES)

    def best_guesses(self, known: np.ndarray) -> Guess:
        """Distinct minima or points near them, the best first. ``known`` points compete too."""
        y = self._data.y[self._rows] if self._is_curve else None
        scales = menus.from_scales(self._random, self._x, y)
        best = self._evolve(scales, known)
        # One trap can take over a whole population, so a doubtful end is met by starting afresh.
        for _ in range(min(len(self.others), MOST_RESTARTS)):
            if not self._looks_wrong(best):
                break
            best = _distinct(concatenate([best, self._evolve(scales, known[:0])]))
        for _ in range(MOST_RESTARTS if len(self.others) >= FEWEST_TO_BLEND and self.linear else 0):
            before, best = best.cost[0], self._outside_blend(best, scales)
            if not best.cost[0] < before - self._unit(before) / 2:
                break
        return _distinct(self._descend(best.theta, LAST_STEPS)[0])

    def _outside_blend(self, best: Guess, scales: np.ndarray) -> Guess:
        """Two blended peaks are mimicked well by a broad one less a narrower one.

        Guesses in that trap look the best at first, so here only those outside it descend.
        """
        fresh = menus.draw(self._random, scales, self._limits, GUESSES)
        guesses = self._score(self._mutated(best.theta[:1], fresh))
        negative, before = (g.theta[:, self.linear] < 0 for g in (guesses, best))
        outside = negative.sum(1) != before[0].sum(), guesses.bulk < LESS_BULK * best.bulk[0]
        ranked = (np.argsort(np.where(kind, guesses.cost, np.inf)) for kind in outside)
        chosen = guesses.theta[np.concatenate([order[:DESCENTS] for order in ranked])]
        return _distinct(concatenate([best, self._descend(chosen, LAST_STEPS)[0]]))

    def _evolve(self, scales: np.ndarray, known: np.ndarray) -> Guess:
        best, misfit, idle = Guess(known, np.full(len(known), np.inf)), np.zeros(0), 0
        if self._is_curve:
            y = self._data.y[self._rows]
            misfit = self._points.roots[: len(y)] * (y - np.median(y))
        for generation in range(MOST_GENERATIONS if self.others else 1):
            menu = np.r_[scales, menus.from_misfit(self._random, self._x, misfit, self._waves)]
            thetas = menus.draw(self._random, menu, self._limits, GUESSES)
            if generation:
                thetas[GUESSES // 2 :] = self._mutated(best.theta, thetas[GUESSES // 2 :])
            guesses = self._score(thetas)
            # Mutants of good guesses would crowd out the fresh ones, so each kind has its places.
            chosen = np.argsort(guesses.cost.reshape(2, -1), 1) + np.array([[0], [GUESSES // 2]])
            thetas = np.r_[best.theta, guesses.theta[chosen.T.ravel()[:DESCENTS]]][:DESCENTS]
            before, best = best.cost.min(initial=np.inf), _distinct(self._descend(thetas, STEPS)[0])
            gained = best.cost[0] < before - self._unit(best.cost[0]) / 2
            idle = 0 if gained else idle + 1
            if self._is_curve and np.isfinite(best.cost[0]):
                misfit = best.residuals[0, : len(misfit)]
            if idle >= self._patience(best):
                break
        return best

    def is_near(self, costs: np.ndarray) -> np.ndarray:
        """Which of these could be the best, or its rival, in the real objective."""
        same = self.job.model.form.least_squares and not jax.tree.leaves(self._data.xerr)
        same &= (
            self._data.ycov is None
            and not self.job.model.priors
            and len(self._data.weights) <= MOST_ROWS
        )
        return np.isfinite(costs) & ((costs <= costs[0] + 10 * self._unit(costs[0])) | (not same))

    def natural(self, theta: np.ndarray) -> np.ndarray:
        """The most natural parameters that draw the same curve as this minimum's."""
        if not self._is_curve or not self.others:
            return theta
        steps = (
            [np.diff(np.unique(x)).min(initial=np.inf) for x in self._x] if self._waves else None
        )
        here, pulls = select(self._descend(theta[None], 1), 0)
        rounding = 1e-7 * here.cost + 1e-22 * np.sum((self._points.roots * self._points.y) ** 2)
        for _ in range(MOST_REARRANGEMENTS):
            negative = any(here.theta[k] < 0 and not self.given[k] < 0 for k in self.linear)
            tries = symmetry.alternatives(
                here.theta, self.others, pulls, self.given, steps, negative
            )
            lower, upper, _ = self._limits
            tries = [at for at in tries if np.all((lower <= at) & (at <= upper))][
                :MOST_ALTERNATIVES
            ]
            if not tries:
                break
            # An alias has another phase, which takes a few steps to find.
            found, sizes = self._descend(np.array(tries), STEPS if self._waves else 1)
            change = (tries - here.theta)[:, self.others]
            stayed = abs((found.theta - tries)[:, self.others]) <= 0.01 * abs(change)
            same = (abs(found.cost - here.cost) <= rounding) & np.all(stayed | (change == 0), 1)
            fewer = np.sum(found.theta[:, self.linear] < 0, 1) < np.sum(
                here.theta[[*self.linear]] < 0
            )
            same &= fewer | ~np.isclose(abs(change), np.pi).any(1)
            if not same.any():
                break
            here, pulls = select((found, sizes), same.argmax())
        return here.theta

    def _patience(self, best: Guess) -> int:
        """For how many generations to go on without a gain: few, once the curve looks right."""
        count = len(self.others)
        if self._looks_wrong(best):
            return count + 1
        return max(count - 2, 0) + (len(self._rows) < FEWEST_FOR_A_PATTERN or self._waves)

    def _looks_wrong(self, best: Guess) -> bool:
        """A likelihood gives no sign of being right."""
        if not self._is_curve or np.isinf(cost := best.cost[0]):
            return True
        ordered = best.residuals[0, np.argsort(self._x[0])]
        y = (self._points.roots * self._points.y)[: len(ordered)]
        pattern = cost > 1e-20 * y @ y and serial_correlation(ordered) * len(y) ** 0.5 > PATTERN
        weak = cost > MOSTLY_UNEXPLAINED * len(y) * np.var(y)
        return bool(pattern or weak or best.bulk[0] > CANCELLING * np.linalg.norm(y))

    def _unit(self, cost: float) -> float:
        """The change in cost at one standard error."""
        if not self._is_curve or np.isinf(cost):
            return 1.0
        return cost / len(self._rows) + 1e-24 * np.sum((self._points.roots * self._points.y) ** 2)

    def _mutated(self, parents: np.ndarray, fresh: np.ndarray) -> np.ndarray:
        """The best so far, with a few entries drawn again, copied, rescaled or shifted."""
        random, (count, size) = self._random, fresh.shape
        parents = parents[np.asarray(len(parents) * random.random(count) ** 2, int)]
        donors = np.take_along_axis(parents, random.choice(self.others, (count, size)), 1)
        rescaled = parents * np.exp(
            random.normal(size=fresh.shape) * random.choice([0.1, 1], (count, 1))
        )
        shifted = parents + random.normal(size=fresh.shape) * np.roll(donors, 1, 1)
        new = np.choose(
            random.integers(5, size=fresh.shape), [fresh, fresh, donors, rescaled, shifted]
        )
        changed = random.random(fresh.shape) < random.uniform(0, 3, (count, 1)) / len(self.others)
        changed[np.arange(count), random.choice(self.others, count)] = True
        return np.clip(np.where(changed, new, parents), *self._limits[:2])

    def _score(self, thetas: np.ndarray) -> Guess:
        launch = self.job.placement.launch
        if self._is_curve:
            return to_host(
                launch(projection.score, (self._function, self._points), thetas, linear=self.linear)
            )
        sample = self._sample._replace(
            **select(
                {"rows": self._sample.rows, "weights": self._sample.weights}, self._padded_rows
            )
        )
        return to_host(
            launch(projection.score_likelihood, (self._function, self._objective, sample), thetas)
        )

    def _descend(self, thetas: np.ndarray, steps: int) -> tuple[Guess, Any]:
        if not self._is_curve:
            return select(self._score(pad_lanes(thetas, GUESSES)), slice(len(thetas))), None
        shared, static = (
            (self._function, self._points, np.int32(steps)),
            {"linear": self.linear, "others": self.others},
        )
        parts = [
            to_host(
                self.job.placement.launch(
                    projection.descend, shared, pad_lanes(part, DESCENTS), **static
                )
            )
            for part in split(thetas, DESCENTS)
        ]
        return select(concatenate(parts), slice(len(thetas)))

    @cached_property
    def _rows(self) -> np.ndarray:
        n = int(self.job.dataset.census.counts[0])
        return np.arange(n) if n <= MOST_ROWS else np.sort(self._random.choice(n, MOST_ROWS, False))

    @cached_property
    def _padded_rows(self) -> np.ndarray:
        size = len(self._data.weights)
        return (
            np.arange(size)
            if size <= MOST_ROWS
            else np.r_[self._rows, np.full(MOST_ROWS - len(self._rows), size - 1)]
        )

    @cached_property
    def _x(self) -> list[np.ndarray]:
        columns = jax.tree.leaves((self._data.x, self._data.rows))
        return [column[self._rows].ravel() * 1.0 for column in columns]

    @cached_property
    def _points(self) -> Points:
        rows, weights = select(self._objective.plain(self._sample)[:2], self._padded_rows)
        variances = np.ones_like(weights) if rows.y_variance is None else rows.y_variance
        if self._objective.law.counts:
            variances = rows.y + 1
        elif not self.job.model.form.least_squares or rows.has_x_errors:
            # Other noise stands beside these errors, so none may count for too much.
            variances = variances + (np.median(variances) or 1.0)
        weights = weights * (1 if rows.limit is None else np.where(rows.limit, 0.1, 1))
        lower, upper, _ = self._limits
        mean = replace(self._objective.mean, lower=lower, upper=upper, shear=None)
        return Points(mean, rows.x, rows.y, np.sqrt(weights / variances))


def _distinct(found: Guess) -> Guess:
    order = np.argsort(found.cost, kind="stable")
    costs = found.cost[order]
    with np.errstate(invalid="ignore"):
        new = np.r_[True, np.diff(costs) > 1e-5 * abs(costs[1:])]
    return select(found, order[new][:SURVIVORS])
