"""Finding the best minimum from several starts."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from bootfit.core.compiler import stored
from bootfit.core.data import Sample, choose
from bootfit.core.lanes import Lanes
from bootfit.core.newton import FIT_TOLERANCE
from bootfit.core.objective import Expansion, Objective
from bootfit.core.solvers import Newton, NewtonState, StockSolver
from bootfit.core.status import Status, first_failure
from bootfit.core.sums import expand, value_from
lazy from bootfit.core.with_jaxopt import Loop, run_stock

#: A goal that only rounding can stop short of.
POLISHED = 1e-13
#: Passes allowed from one start. A user's curve may have a long valley to follow.
PASSES_PER_START, PASSES_PER_CURVE_START = 150, 1000


class Effort(NamedTuple):
    """How hard to search. These are data, so changing them compiles nothing."""

    #: Try all the starts that the objective asks for; otherwise stop at the first sound minimum.
    thorough: ArrayLike = True
    #: Distance from the optimum at which to stop, in standard errors.
    goal: ArrayLike = FIT_TOLERANCE
    #: Passes over the rows in all, after which the search is ``UNFINISHED``.
    passes: ArrayLike = 2**30
    #: Leave the search ``UNFINISHED`` once no more than this share of the lanes still runs.
    leave: ArrayLike = 0.0
    #: While more than this share runs, ``passes`` sets no limit.
    crowd: ArrayLike = 1.0


class Minimum(NamedTuple):
    theta: Array
    at: Expansion
    status: Array
    spike: Array
    #: How much higher the next best minimum lies; 0 if a sound warm start was beaten.
    rival_gap: Array


class _Progress(NamedTuple):
    attempt: Array
    passes_left: Array
    crowd: Array
    searching: Array
    theta: Array
    descent: NewtonState
    best: Minimum
    best_attempt: Array

    @property
    def error(self) -> Array:
        """The share of the lanes that still searches, and may."""
        share = self.searching.mean(dtype=jnp.float32)
        return jnp.where((self.passes_left > 0) | (share > self.crowd), share, 0)


def search(
    objective: Objective,
    sample: Sample,
    warm: Array,
    effort: Effort,
    solver: StockSolver | None = None,
    lanes: Lanes = Lanes(),  # noqa: B008
) -> Minimum:
    """Descend from ``warm``, unless it is NaN, and from the objective's starts.

    All descents share one flat loop, so in a batch a slow start in one member does not hold
    back the others' next starts.
    """

    def prelude(objective: Objective, sample: Sample, warm: Array, thorough: Array) -> Any:
        screened, n = objective.screen(sample)
        starts = jnp.concatenate([warm[None], objective.starts(sample)])
        starts = jnp.clip(starts, objective.lower, objective.upper)
        if solver is not None:
            starts = lax.map(partial(run_stock, solver, objective, sample), starts)
        first = jnp.isnan(warm).any().astype(jnp.int32)
        return screened, n, starts, first, jnp.where(thorough, objective.starts_needed(n), 0)

    def evaluate(theta: Array) -> Expansion:
        return expand(
            objective, theta, sample, lanes, gauss_newton=objective.form.gauss_newton_search
        )

    screened, n, starts, first, needed = lanes.each(prelude, 0, 0)(
        objective, sample, warm, effort.thorough
    )
    compare = partial(lanes.each(value_from, -1, -1), objective, sample)
    guide, newton = lanes.last(objective, sample), Newton(effort.goal)
    most_passes = PASSES_PER_CURVE_START if objective.form.gauss_newton_search else PASSES_PER_START
    # An equation's root is no minimum, so a failure that lies lower says nothing against it.
    margin = 1e30 if objective.form.has_reference else 1e-6

    def descent_from(attempt: Array) -> tuple[Array, NewtonState]:
        start = lax.select_n(
            jnp.broadcast_to(jnp.minimum(attempt, len(starts) - 1), starts.shape[1:]), *starts
        )
        return start, newton.init_state(start, guide)

    def step(now: _Progress) -> _Progress:
        theta, descent = newton.update(
            now.theta, now.descent, guide, evaluate, n, now.attempt - 1, compare
        )
        dispersion = guide.dispersion(descent.at.value, n)
        hopeless = _cannot_win(descent, now.best, dispersion)
        ended = descent.done | hopeless | (descent.iter_num >= most_passes)
        if solver is not None:
            # Newton may polish a stock solver's answer, but not do its work.
            ended |= ~(descent.decrement <= 1e-2 * dispersion) & ~descent.close
        # A finished lane goes on computing, but nothing that it finds is kept.
        ended = stored(ended & now.searching)

        found = _describe(guide, theta, descent, hopeless)
        wins = stored(_wins(found, now.best, margin * dispersion) & ~hopeless)
        gap = _rival_gap(found, now.best, dispersion, wins & (now.best_attempt == 0))
        best = choose(ended & wins, found, now.best)
        best = best._replace(rival_gap=jnp.where(ended, gap, now.best.rival_gap))

        attempt = now.attempt + ended
        unsatisfied = (attempt <= needed) | (best.status != Status.OK) | best.spike
        return _Progress(
            attempt,
            now.passes_left - 1,
            now.crowd,
            now.searching & (attempt < len(starts)) & unsatisfied,
            *choose(ended, descent_from(attempt), (theta, descent)),
            best,
            jnp.where(ended & wins, now.attempt, now.best_attempt),
        )

    theta, descent = descent_from(first)
    unsolved = jnp.full_like(first, Status.NOT_FINITE)
    nothing = Minimum(starts[1], descent.at, unsolved, descent.converged, descent.at.value)
    limits = jnp.int32(effort.passes), jnp.float32(effort.crowd)
    begin = _Progress(first, *limits, screened == Status.OK, theta, descent, nothing, first - 2)
    end = Loop(begin, step, effort.leave).run(None).state
    status = first_failure(
        (screened != Status.OK, screened),
        (end.searching, Status.UNFINISHED),
        (True, end.best.status),
    )
    return lanes.first(end.best._replace(status=status))


def _describe(
    objective: Objective, theta: Array, descent: NewtonState, abandoned: Array
) -> Minimum:
    verdict, spike = objective.judge(theta, descent.at.curvature)
    status = first_failure(
        (~jnp.isfinite(descent.at.value), Status.NOT_FINITE),
        (jnp.not_equal(verdict, Status.OK), verdict),
        (~descent.converged & ~abandoned, objective.why_stalled(theta)),
        (~descent.definite, Status.SINGULAR),
    )
    return Minimum(
        theta, descent.at, status, jnp.broadcast_to(spike, status.shape), descent.at.value
    )


def _regular(minimum: Minimum) -> Array:
    return (minimum.status == Status.OK) & ~minimum.spike


def _cannot_win(descent: NewtonState, best: Minimum, dispersion: Array) -> Array:
    """Whether this descent is settling into the best minimum so far, or into a worse one."""
    settling = descent.definite & (descent.decrement < 1e-2 * dispersion)
    lowest = descent.at.value - 10 * descent.decrement
    return _regular(best) & settling & (lowest > best.at.value - 1e-5 * dispersion)


def _wins(found: Minimum, best: Minimum, margin: Array) -> Array:
    """Lower wins, except that a failure must be clearly lower and a spike is the last resort."""
    handicap = jnp.int32(found.status != Status.OK) - jnp.int32(best.status != Status.OK)
    lower = found.at.value + margin * handicap < best.at.value
    nothing_yet = best.status == Status.NOT_FINITE
    usable = found.status != Status.NOT_FINITE
    return usable & (nothing_yet | jnp.where(found.spike == best.spike, lower, best.spike))


def _rival_gap(found: Minimum, best: Minimum, dispersion: Array, warm_beaten: Array) -> Array:
    apart = found.theta - best.theta
    bend = jnp.sum(jnp.sum(apart[:, None] * best.at.curvature, 0) * apart, 0)
    distinct = abs(bend) + abs(jnp.sum(best.at.gradient * apart, 0)) > 0.2 * dispersion
    rivals = _regular(found) & _regular(best) & distinct
    gap = jnp.where(warm_beaten, 0, abs(found.at.value - best.at.value) / dispersion)
    # A new best leaves the earlier rivals behind by more than it does the old best.
    displaced = (found.at.value < best.at.value) & (best.rival_gap > 0)
    return jnp.where(
        rivals, jnp.where(displaced, gap, jnp.minimum(gap, best.rival_gap)), best.rival_gap
    )
