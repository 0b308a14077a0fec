"""The fast path for replicates: bare Newton steps from the full-sample optimum.

Nothing here is trusted unless an exact pass over the replicate's rows shows a small decrement,
with a positive definite curvature. Whatever fails that goes to the safeguarded search.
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
from bootfit.core.linalg import diagonal
from bootfit.core.objective import Expansion, Objective
from bootfit.core.search import Effort, Minimum, search
from bootfit.core.status import Status
from bootfit.core.sums import MOST_UNROLLED, expand, with_priors
from bootfit.core.taylor import Taylor

#: The first passes are over a replicate's Taylor polynomial, if it has one, and not over its rows.
MOST_PASSES, TAYLOR_PASSES = 14, 2
#: From this many rows on, the curvature changes so little along the way that it is computed
#: only once in a ``ROUND`` of passes; the others need just the gradient, at a third of the cost.
STEADY_ROWS, ROUND = 3000, 4
#: The step after the confirming pass is taken too, so the answer lies much closer than this.
CONFIRMED_WITHIN = newton.REPLICATE_TOLERANCE
#: A step goes this share of the way to a lower bound, until the squared errors left are this few.
TOWARDS_BOUND, NEAR_BOUND = 0.5, 0.05
#: Where a model sets no reach: the longest step, in the standard error plus the way gone so far;
#: and the standard errors beyond which a descent that is astray is given up.
USUAL_STEP, ASTRAY_WITHIN = 1.5, 6.0


class Neighbourhood(NamedTuple):
    """The full-sample optimum and its standard errors, with a last axis for the lanes."""

    optimum: Array
    errors: Array


class Refined(NamedTuple):
    """The lanes are on the last axis."""

    theta: Any
    passes: Any
    decrement: Any
    #: ``UNFINISHED`` until confirmed, or the reason why the replicate has no answer.
    status: Any
    #: The last one computed, where it serves for several passes.
    curvature: Any

    @classmethod
    def at(cls, objective: Objective, n_rows: int, theta: Array, status: Array) -> Refined:
        """Before any pass."""
        form, size = objective.form, len(theta)
        costly = size > MOST_UNROLLED or (n_rows >= STEADY_ROWS and not form.dense)
        steady = costly and not (form.quadratic or form.costly_hessian)
        curvature = jnp.zeros((size, *theta.shape), theta.dtype) if steady else None
        return cls(
            theta, jnp.zeros_like(status), jnp.full_like(theta[0], jnp.inf), status, curvature
        )

    @property
    def unsettled(self) -> Array:
        """Which replicates more passes could still confirm."""
        return (self.status == Status.UNFINISHED) & (self.passes < MOST_PASSES)


def refine(
    objective: Objective,
    sample: Sample,
    start: Refined,
    lanes: Lanes,
    taylor: Taylor | None,
    around: Neighbourhood,
    leave: ArrayLike,
) -> Refined:
    """Step a chunk of replicates together until no more than the share ``leave`` is unsettled.

    A replicate's steps do not depend on its neighbours, nor on being left and resumed.
    """
    screened, n = lanes.each(lambda objective, sample: objective.screen(sample))(objective, sample)
    sound = (screened == Status.OK) | (start.status != Status.UNFINISHED)
    start = start._replace(status=jnp.where(sound, start.status, screened))
    step, form = partial(_step, lanes.last(objective, sample), around, n), objective.form
    wide = len(start.theta) > MOST_UNROLLED and form.gauss_newton_search
    gauss_newton = form.quadratic or form.costly_hessian or wide

    def of_rows(now: Refined, reuse: bool = False) -> Expansion:
        options = {"gauss_newton": gauss_newton and not reuse, "value": form.estimates_noise}
        known = now.curvature if reuse else None
        return expand(objective, now.theta, sample, lanes, known_curvature=known, **options)

    def exact_pass(now: Refined) -> Refined:
        if now.curvature is None:
            return choose(now.unsettled, step(of_rows(now), now), now)
        # A polynomial's curvature serves for the rest of the first round.
        coasting = (now.passes - (TAYLOR_PASSES - 1) * bool(taylor)) % ROUND != 0
        # Each lane keeps to its own schedule, and waits if most are due for the other kind.
        reuse = (now.unsettled & coasting).sum() > (now.unsettled & ~coasting).sum()
        at = lax.cond(reuse, partial(of_rows, reuse=True), of_rows, now)
        return choose(now.unsettled & (coasting == reuse), step(at, now, reused=reuse), now)

    def taylor_pass(_: Any, now: Refined) -> Refined:
        assert taylor
        at = with_priors(taylor.moved(at_optimum, now.theta), objective, now.theta, sample, lanes)
        early = now.unsettled & (now.passes < TAYLOR_PASSES)
        return choose(early, step(at, now, rough=not form.quadratic), now)

    if taylor:
        at_optimum = taylor.summed(objective, sample.weights)
        if form.quadratic:
            return taylor_pass(0, start)
        start = lax.fori_loop(0, TAYLOR_PASSES, taylor_pass, start)
    return lax.while_loop(lambda now: now.unsettled.mean() > leave, exact_pass, start)


def solve_replicates(
    objective: Objective,
    sample: Sample,
    optimum: Array,
    errors: Array,
    taylor: Taylor | None,
    thorough: ArrayLike,
    lanes: Lanes,
) -> Minimum:
    """Refine a chunk, and search if any of it is unconfirmed or ``thorough`` asks for every start.

    This is all one program. The top layer instead gathers the stragglers of many chunks.
    """
    each = partial(jnp.full, lanes.size)
    theta = optimum[:, None] + each(0, optimum.dtype)
    start = Refined.at(objective, sample.weights.shape[-1], theta, each(Status.UNFINISHED, "int32"))
    around = Neighbourhood(optimum[:, None], errors[:, None])
    refined = refine(objective, sample, start, lanes, taylor, around, 0)
    confirmed = refined.status == Status.OK
    doubtful = (refined.status == Status.UNFINISHED) | (confirmed & thorough)
    theta = jnp.where(confirmed, refined.theta, theta)
    at = expand(objective, theta, sample, lanes, gauss_newton=objective.form.gauss_newton_search)
    quick = Minimum(theta.T, lanes.first(at), refined.status, each(False), start.decrement)

    def searched() -> Minimum:
        found = search(objective, sample, theta.T, Effort(thorough=each(thorough)), None, lanes)
        return jax.vmap(choose)(doubtful, found, quick)

    return lax.cond(doubtful.any(), searched, lambda: quick)


def _step(
    objective: Objective,
    around: Neighbourhood,
    n: Array,
    at: Expansion,
    now: Refined,
    reused: ArrayLike = False,
    rough: bool = False,
) -> Refined:
    """``at`` may have a ``reused`` curvature, or be a ``rough`` one from the polynomial."""
    onward = newton.direction(objective, now.theta, at)
    # A sum of squares has half the decrement still to fall.
    dispersion = objective.dispersion(at.value - onward.decrement / 2, n)
    astray = ~onward.definite | (onward.decrement > now.decrement)
    # With nothing to limit its steps, a descent could land in any far minimum.
    unlimited, gone = jnp.isinf(objective.reach(now.theta)), abs(now.theta - around.optimum)
    most = jnp.where(astray, around.errors, USUAL_STEP * (around.errors + gone))
    most = jnp.where(unlimited & (around.errors > 0), most, jnp.inf)
    far = unlimited & (gone > ASTRAY_WITHIN * around.errors)
    theta = _cautiously(objective, now.theta, at, onward, dispersion, most)
    confirmed = jnp.asarray(False)
    if not rough:
        verdict, spike = objective.judge(theta, at.curvature)
        near = onward.decrement <= newton.decrement_at(CONFIRMED_WITHIN, dispersion)
        # A tenfold shrinking of the step shows that the old curvature still holds.
        near &= jnp.logical_not(reused) | (onward.decrement < 0.01 * now.decrement)
        sound = onward.definite & jnp.equal(verdict, Status.OK) & jnp.logical_not(spike)
        confirmed = sound & (near | objective.form.quadratic)
    lost = ~confirmed & (objective.form.quadratic | (astray & far.any(0)))
    # A polynomial that misleads is only left early.
    guessed = rough & (now.passes > 0)
    stays = ~jnp.isfinite(onward.decrement) | jnp.where(guessed, astray, lost)
    return Refined(
        jnp.where(stays, now.theta, theta),
        jnp.where(stays & ~guessed, MOST_PASSES, now.passes + 1),
        jnp.where(guessed, now.decrement, onward.decrement),
        jnp.where(confirmed, jnp.int32(Status.OK), now.status),
        None if now.curvature is None else at.curvature,
    )


def _cautiously(
    objective: Objective,
    theta: Array,
    at: Expansion,
    onward: newton.Direction,
    dispersion: Array,
    most: Array,
) -> Array:
    """No value is checked along the way, so a step that is likely to overshoot is shortened."""
    if objective.form.quadratic:
        return newton.advance(objective, theta, onward.step)
    # A scatter that is sent to 0 from afar takes many passes to grow again.
    room = theta - objective.lower
    afar = (onward.step < 0) & (room**2 * abs(diagonal(at.curvature)) > 2 * NEAR_BOUND * dispersion)
    # Without a positive curvature it says little of the distance, so go one standard error.
    share = jnp.minimum(jnp.sqrt(2 * dispersion / onward.decrement), 1)
    step = jnp.where(onward.definite, 1, share) * onward.step
    most = jnp.where(afar, jnp.minimum(TOWARDS_BOUND * room, most), most)
    return newton.advance(objective, theta, step, most)
