"""The fast path for replicates: bare Newton steps from the full-sample optimum.

Nothing here is trusted unless an exact pass over the replicate's rows shows a positive
definite curvature and a small decrement. Whatever fails that goes to the safeguarded search.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from bootfit.core import newton
from bootfit.core.data import Sample, choose
from bootfit.core.lanes import Lanes
from bootfit.core.objective import Expansion, Objective
from bootfit.core.search import Effort, Minimum, search
from bootfit.core.status import Status
from bootfit.core.sums import TILE_ENTRIES, expand, expand_shared, with_priors

MOST_PASSES = 12
#: From this many rows on, the curvature changes so little along the way that it is computed
#: only once in a ``ROUND`` of passes; the others need just the gradient, at a third of the cost.
STEADY_ROWS, ROUND = 3000, 4
#: The step after the confirming pass is taken too, so the answer lies much closer than this.
CONFIRMED_WITHIN = newton.REPLICATE_TOLERANCE


class Refined(NamedTuple):
    theta: Any
    passes: Any
    decrement: Any
    #: ``UNFINISHED`` until confirmed, or the reason why the replicate has no answer.
    status: Any


def unsettled(refined: Refined) -> Any:
    """Which replicates more passes could still confirm."""
    return (refined.status == Status.UNFINISHED) & (refined.passes < MOST_PASSES)


def refine(
    objective: Objective,
    sample: Sample,
    optimum: Array,
    start: Refined,
    lanes: Lanes,
    leave: ArrayLike,
) -> Refined:
    """Step a chunk of replicates together until no more than the share ``leave`` is unsettled.

    A replicate's steps do not depend on its neighbours, nor on being left and resumed.
    """
    screened, n = lanes.each(lambda objective, sample: objective.screen(sample))(objective, sample)
    status = jnp.where(screened == Status.OK, start.status, screened)
    start = start._replace(theta=start.theta.T, status=status)
    step = partial(_step, lanes.last(objective, sample), n)
    size = sample.weights.shape[-1]

    def evaluate(theta: Array, curvature: Array | None = None) -> Expansion:
        options = {
            "gauss_newton": objective.form.quadratic or objective.form.costly_hessian,
            "value": objective.form.estimates_noise,
        }
        return expand(objective, theta, sample, lanes, known_curvature=curvature, **options)

    def one_round(now: Refined) -> Refined:
        at = evaluate(now.theta)
        if size < STEADY_ROWS or objective.form.dense:
            return step(at, now)
        return lax.while_loop(
            lambda now: jnp.any(unsettled(now) & (now.passes % ROUND != 0)),
            lambda now: step(evaluate(now.theta, at.curvature), now, fresh=False),
            step(at, now),
        )

    same_rows = lanes.sample_axes.rows is None
    if objective.form.quadratic and same_rows and size * optimum.size**2 <= 16 * TILE_ENTRIES:
        at = expand_shared(objective, optimum, sample.rows, sample.weights)
        end = step(with_priors(at, objective, start.theta, sample, lanes), start)
    else:
        end = lax.while_loop(lambda now: unsettled(now).mean() > leave, one_round, start)
    return lanes.first(end)


def solve_replicates(
    objective: Objective, sample: Sample, optimum: Array, thorough: ArrayLike, lanes: Lanes
) -> Minimum:
    """Refine a chunk, and search if any of it is unconfirmed or ``thorough`` asks for every start.

    This is all one program. The top layer instead gathers the stragglers of many chunks.
    """
    each = partial(jnp.full, lanes.size)
    theta = jnp.broadcast_to(optimum, (*each(0).shape, len(optimum)))
    start = Refined(
        theta, each(0, jnp.int32), each(jnp.inf, theta.dtype), each(Status.UNFINISHED, jnp.int32)
    )
    refined = refine(objective, sample, optimum, start, lanes, 0)
    confirmed = refined.status == Status.OK
    doubtful = (refined.status == Status.UNFINISHED) | (confirmed & thorough)
    theta = jnp.where(confirmed[:, None], refined.theta, optimum)
    at = expand(objective, theta.T, sample, lanes, gauss_newton=objective.form.gauss_newton_search)
    quick = Minimum(theta, lanes.first(at), refined.status, each(False), start.decrement)

    def searched() -> Minimum:
        found = search(objective, sample, theta, Effort(thorough=each(thorough)), None, lanes)
        return jax.vmap(choose)(doubtful, found, quick)

    return lax.cond(doubtful.any(), searched, lambda: quick)


def _step(
    objective: Objective, n: Array, at: Expansion, now: Refined, fresh: bool = True
) -> Refined:
    onward = newton.direction(objective, now.theta, at)
    theta = newton.advance(objective, now.theta, onward.step)
    verdict, spike = objective.judge(theta, at.curvature)
    # A sum of squares has half the decrement still to fall.
    dispersion = objective.dispersion(at.value - onward.decrement / 2, n)
    near = onward.decrement <= newton.decrement_at(CONFIRMED_WITHIN, dispersion)
    if not fresh:
        # A tenfold shrinking of the step shows that the old curvature still holds.
        near &= onward.decrement < 0.01 * now.decrement
    sound = onward.definite & jnp.equal(verdict, Status.OK) & jnp.logical_not(spike)
    confirmed = sound & (near | objective.form.quadratic)
    gave_up = ~jnp.isfinite(onward.decrement) | (objective.form.quadratic & ~confirmed)
    # With nothing to limit its steps, a lost descent could land in any far minimum.
    unlimited = jnp.isinf(objective.reach(theta)).any(0)
    gave_up |= unlimited & ~confirmed & (~onward.definite | (onward.decrement > now.decrement))
    active = unsettled(now)
    return Refined(
        jnp.where(active & ~gave_up, theta, now.theta),
        jnp.where(active & gave_up, MOST_PASSES, now.passes + active),
        jnp.where(active, onward.decrement, now.decrement),
        jnp.where(active & confirmed, jnp.int32(Status.OK), now.status),
    )
