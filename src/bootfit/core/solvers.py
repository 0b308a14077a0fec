"""The safeguarded Newton method."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bootfit.core import kinks, newton
from bootfit.core.compiler import stored
from bootfit.core.data import choose
from bootfit.core.linalg import diagonal
from bootfit.core.objective import Expansion, Objective
from bootfit.core.sums import zero_expansion

#: A jaxopt solver class, a ``functools.partial`` of one with options, or the name of one.
StockSolver = str | Callable[..., Any]

MOST_REJECTIONS, TRIES_AT_A_KINK = 12, 5


class NewtonState(NamedTuple):
    iter_num: Array
    #: Whether there is nothing more to gain.
    done: Array
    converged: Array
    at: Expansion
    decrement: Array
    definite: Array
    #: Whether the deviance can no longer tell better from worse, so the decrement must.
    close: Array
    trial: Array
    predicted_gain: Array
    damping: Array
    damping_scale: Array
    rejections: Array
    #: The last one that a step ran into from here, for an objective that has any.
    kink: kinks.Kink | None


@dataclass(frozen=True)
class Newton:
    """Newton's method with Levenberg–Marquardt damping, within bounds.

    Each update makes exactly one pass over the rows, at the trial point, so batched solves
    never wait for one another's line search; the state may carry a last axis of lanes.
    """

    #: The distance from the optimum, in standard errors, at which to stop. Steps that no longer
    #: shrink stop it too.
    goal: ArrayLike = newton.FIT_TOLERANCE

    def init_state(self, init_params: Array, objective: Objective) -> NewtonState:
        lanes = init_params.shape[1:]
        number = partial(jnp.full, lanes, dtype=init_params.dtype)
        no, zero = jnp.zeros(lanes, bool), jnp.zeros(lanes, jnp.int32)
        return NewtonState(
            iter_num=zero,
            done=no,
            converged=no,
            at=zero_expansion(init_params)._replace(value=number(jnp.inf)),
            decrement=number(jnp.inf),
            definite=no,
            close=no,
            trial=init_params,
            predicted_gain=number(1),
            damping=number(1e-12 if objective.form.quadratic else 1e-3),
            damping_scale=jnp.zeros_like(init_params),
            rejections=zero,
            kink=kinks.Kink(jnp.zeros_like(init_params), number(0))
            if objective.has_kinks
            else None,
        )

    def update(
        self,
        params: Array,
        state: NewtonState,
        objective: Objective,
        evaluate: Callable[[Array], Expansion],
        n: Array,
        attempt: ArrayLike,
        value_from: Callable[[Array, Array], Array],
    ) -> tuple[Array, NewtonState]:
        tried = evaluate(state.trial)
        onward = newton.direction(objective, state.trial, tried)
        finite = jnp.isfinite(tried.value + jnp.sum(diagonal(tried.curvature) + tried.gradient, 0))
        quality = (state.at.value - tried.value) / state.predicted_gain
        if objective.form.has_reference:
            # Values compare only about one reference, and a step towards the root may raise them.
            fall = state.at.value - value_from(params, state.trial)
            nearer = (onward.decrement < state.decrement / 2) & (fall > -4 * state.decrement)
            nearer &= state.definite & onward.definite
            quality = jnp.where(nearer, 1, fall / state.predicted_gain)
        quality = jnp.where(
            state.close, (onward.decrement < state.decrement) & onward.definite, quality
        )
        accept = stored(finite & (quality > 1e-4))
        theta, at, decrement, definite = choose(
            accept,
            (state.trial, tried, onward.decrement, onward.definite),
            (params, state.at, state.decrement, state.definite),
        )
        rejections = jnp.where(accept, 0, state.rejections + 1)

        # Nielsen's rule: relax smoothly after a good step, tighten ever faster after bad ones.
        relax = jnp.maximum(0.1, 1 - (2 * jnp.minimum(quality, 1) - 1) ** 3)
        relax = jnp.where(state.iter_num == 0, 1, relax)
        growth, kink, smooth = (2 << rejections).astype(n.dtype), state.kink, jnp.asarray(True)
        if kink is not None:
            met = kinks.Kink.between(at, tried, state.trial - theta)
            stop = kinks.direction(objective, theta, at, met)
            blocked = finite & ~accept & stop.on_kink
            kink = choose(accept, jax.tree.map(jnp.zeros_like, kink), choose(blocked, met, kink))
            decrement = jnp.where(blocked, jnp.minimum(stop.decrement, decrement), decrement)
            # A kink explains a few failures; damping would only slow the steps along it.
            growth = jnp.where(blocked & (rejections <= TRIES_AT_A_KINK), 1, growth)
            smooth = ~jnp.any(kink.jump, 0)
        damping = state.damping * jnp.where(accept, relax, growth)
        damping = jnp.maximum(damping, jnp.finfo(theta.dtype).eps ** 1.5)
        scale = jnp.maximum(abs(diagonal(at.curvature)), 0.5 * state.damping_scale)
        weights = objective.damping_weights(theta, scale, attempt)
        if kink is None:
            step = newton.direction(objective, theta, at, damping * weights).step
        else:
            step = kinks.direction(objective, theta, at, kink, damping * weights).step
        trial = newton.advance(objective, theta, step)
        step = trial - theta
        gain = -jnp.sum(step * (at.gradient + 0.5 * jnp.sum(at.curvature * step[:, None], 0)), 0)
        gain = gain if kink is None else gain - kink.rise(step)

        dispersion = objective.dispersion(at.value, n)
        floor = newton.rounding_floor(objective, theta, at)
        summing = jnp.finfo(theta.dtype).eps * (16 + jnp.sqrt(n)) * (abs(at.value) + n * dispersion)
        near = newton.decrement_at(newton.REPLICATE_TOLERANCE, dispersion) + floor
        tight = stored(decrement <= newton.decrement_at(newton.FIT_TOLERANCE, dispersion) + floor)
        done = (
            (decrement <= newton.decrement_at(self.goal, dispersion))
            | (tight & ~(accept & definite))
            | (rejections >= MOST_REJECTIONS)
            | ~jnp.isfinite(at.value)
        )
        return (
            theta,
            NewtonState(
                iter_num=state.iter_num + 1,
                done=done,
                converged=stored(jnp.isfinite(at.value) & (tight | (done & (decrement <= near)))),
                at=at,
                decrement=decrement,
                definite=definite,
                close=definite
                & smooth
                & (decrement <= near + summing + jnp.sqrt(floor * dispersion)),
                trial=trial,
                predicted_gain=jnp.maximum(gain, jnp.finfo(theta.dtype).tiny),
                damping=damping,
                damping_scale=scale,
                rejections=rejections,
                kink=kink,
            ),
        )
