"""Finding the best minimum from several starts."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from bootfit.core.data import Sample, choose
from bootfit.core.newton import FIT_TOLERANCE
from bootfit.core.problem import Expansion, Problem
from bootfit.core.solvers import Newton, NewtonState, StockSolver, run_stock
from bootfit.core.status import Status, first_failure
from bootfit.core.sums import zero_expansion

LANES = "lanes"
#: A goal that only rounding can stop short of.
POLISHED = 1e-13
#: Passes allowed from one start. A user's curve may have a long valley to follow.
PASSES_PER_START, PASSES_PER_CURVE_START = 150, 1000


class Effort(NamedTuple):
    """How hard to search. These are data, so changing them compiles nothing."""

    #: Try all the starts that the problem asks for; otherwise stop at the first sound minimum.
    thorough: ArrayLike = True
    #: Distance from the optimum at which to stop, in standard errors.
    goal: ArrayLike = FIT_TOLERANCE
    #: Passes over the rows in all, after which the search is ``UNFINISHED``.
    passes: ArrayLike = 2**30
    #: Leave the search ``UNFINISHED`` once no more than this share of its batch still runs.
    #: For callers that ``vmap`` with the axis name ``LANES``.
    leave: ArrayLike | None = None


class Minimum(NamedTuple):
    theta: Array
    at: Expansion
    status: Array
    spike: Array
    #: How much higher the next best minimum lies; 0 if a sound warm start was beaten.
    rival_gap: Array


class _Progress(NamedTuple):
    attempt: Array
    passes: Array
    searching: Array
    theta: Array
    descent: NewtonState
    best: Minimum
    best_attempt: Array


def search(
    problem: Problem,
    sample: Sample,
    warm: Array,
    effort: Effort,
    solver: StockSolver | None = None,
) -> Minimum:
    """Descend from ``warm``, unless it is NaN, and from the problem's starts.

    All descents share one flat loop, so in a batch a slow start in one member does not hold
    back the others' next starts.
    """
    screened, n = problem.screen(sample)
    starts = jnp.concatenate([warm[None], problem.starts(sample)])
    starts = jnp.clip(starts, problem.lower, problem.upper)
    if solver is not None:
        starts = lax.map(partial(run_stock, solver, problem, sample), starts)
    needed = jnp.where(effort.thorough, problem.starts_needed(n), 0)
    most_passes = PASSES_PER_CURVE_START if problem.gauss_newton_search else PASSES_PER_START
    newton = Newton(effort.goal)

    def step(now: _Progress) -> _Progress:
        theta, descent = newton.update(now.theta, now.descent, problem, sample, n, now.attempt - 1)
        dispersion = problem.dispersion(descent.at.value, n)
        hopeless = _cannot_win(descent, now.best, dispersion)
        ended = (descent.error == 0) | hopeless | (descent.iter_num >= most_passes)
        if solver is not None:
            # Newton may polish a stock solver's answer, but not do its work.
            ended |= ~(descent.decrement <= 1e-2 * dispersion) & ~descent.close

        found = _describe(problem, theta, descent, hopeless)
        wins = _wins(found, now.best, dispersion) & ~hopeless
        gap = _rival_gap(found, now.best, dispersion, wins & (now.best_attempt == 0))
        best = choose(ended & wins, found, now.best)
        best = best._replace(rival_gap=jnp.where(ended, gap, now.best.rival_gap))

        attempt = now.attempt + ended
        unsatisfied = (attempt <= needed) | (best.status != Status.OK) | best.spike
        start = starts[jnp.minimum(attempt, len(starts) - 1)]
        return _Progress(
            attempt,
            now.passes + 1,
            (attempt < len(starts)) & unsatisfied,
            *choose(ended, (start, newton.init_state(start, problem)), (theta, descent)),
            best,
            jnp.where(ended & wins, now.attempt, now.best_attempt),
        )

    first = jnp.isnan(warm).any().astype(jnp.int32)
    infinity = jnp.full((), jnp.inf, warm.dtype)
    nothing = Minimum(
        starts[1],
        zero_expansion(warm)._replace(value=infinity),
        jnp.int32(Status.NOT_FINITE),
        jnp.asarray(False),
        infinity,
    )
    begin = _Progress(
        first,
        jnp.int32(0),
        screened == Status.OK,
        starts[first],
        newton.init_state(starts[first], problem),
        nothing,
        jnp.int32(-1),
    )

    def go_on(now: _Progress) -> Array:
        within_budget = now.searching & (now.passes < effort.passes)
        if effort.leave is None:
            return within_budget
        return within_budget & (lax.pmean(jnp.float32(within_budget), LANES) > effort.leave)

    end = lax.while_loop(go_on, step, begin)
    status = first_failure(
        (screened != Status.OK, screened),
        (end.searching, Status.UNFINISHED),
        (True, end.best.status),
    )
    return end.best._replace(status=status)


def _describe(problem: Problem, theta: Array, descent: NewtonState, abandoned: Array) -> Minimum:
    verdict, spike = problem.judge(theta, descent.at.curvature)
    status = first_failure(
        (~jnp.isfinite(descent.at.value), Status.NOT_FINITE),
        (jnp.not_equal(verdict, Status.OK), verdict),
        (~descent.converged & ~abandoned, Status.NOT_CONVERGED),
        (~descent.definite, Status.SINGULAR),
    )
    return Minimum(theta, descent.at, status, jnp.asarray(spike), descent.at.value)


def _regular(minimum: Minimum) -> Array:
    return (minimum.status == Status.OK) & ~minimum.spike


def _cannot_win(descent: NewtonState, best: Minimum, dispersion: Array) -> Array:
    """Whether this descent is settling into the best minimum so far, or into a worse one."""
    settling = descent.definite & (descent.decrement < 1e-2 * dispersion)
    lowest = descent.at.value - 10 * descent.decrement
    return _regular(best) & settling & (lowest > best.at.value - 1e-5 * dispersion)


def _wins(found: Minimum, best: Minimum, dispersion: Array) -> Array:
    """Lower wins, except that a failure must be clearly lower and a spike is the last resort."""
    handicap = jnp.int32(found.status != Status.OK) - jnp.int32(best.status != Status.OK)
    lower = found.at.value + 1e-6 * dispersion * handicap < best.at.value
    nothing_yet = best.status == Status.NOT_FINITE
    usable = found.status != Status.NOT_FINITE
    return usable & (nothing_yet | jnp.where(found.spike == best.spike, lower, best.spike))


def _rival_gap(found: Minimum, best: Minimum, dispersion: Array, warm_beaten: Array) -> Array:
    apart = found.theta - best.theta
    bend = jnp.sum(apart[:, None] * best.at.curvature * apart)
    distinct = abs(bend) + abs(jnp.sum(best.at.gradient * apart)) > 0.2 * dispersion
    rivals = _regular(found) & _regular(best) & distinct
    gap = jnp.where(warm_beaten, 0, abs(found.at.value - best.at.value) / dispersion)
    # A new best leaves the earlier rivals behind by more than it does the old best.
    displaced = (found.at.value < best.at.value) & (best.rival_gap > 0)
    return jnp.where(
        rivals, jnp.where(displaced, gap, jnp.minimum(gap, best.rival_gap)), best.rival_gap
    )
