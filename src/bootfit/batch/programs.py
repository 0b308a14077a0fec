"""Everything that the top layer compiles. Each program maps (shared, lanes) to lanes.

A user's traced function travels as a shared value, so the arrays that it closes over are not
copied to every lane; objectives cross the boundary without it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bootfit.core.data import Data, Sample, cast
from bootfit.core.lanes import Lanes
from bootfit.core.newton import REPLICATE_TOLERANCE
from bootfit.core.objective import Model, Objective
from bootfit.core.optimum import Optimum, describe, prepare, single_precision_error
from bootfit.core.profile_ends import End, find_end
from bootfit.core.search import Effort, Minimum, search
from bootfit.core.solvers import StockSolver
from bootfit.core.status import Status
from bootfit.core.sums import expand_densely
from bootfit.models.objective import RegressionObjective


class Functions(NamedTuple):
    """A user's function traced in float64 and, for the float32 mode, in that."""

    double: Any = None
    single: Any = None


class Searches(NamedTuple):
    objective: Objective
    sample: Sample
    #: Coordinates to try first, or NaN.
    warm: Any
    #: Parameter values to hold, or NaN.
    pins: Any
    thorough: Any
    #: Coordinates at which to hold any reference point, or NaN.
    reference: Any


def standardise(function: Any, lanes: Any) -> tuple[Objective, Sample]:
    def one(model: Model, data: Data, moved_at: Array | None) -> tuple[Objective, Sample]:
        objective, sample = prepare(model, data)
        objective, sample = objective.with_function(function).with_errors_at(moved_at, sample)
        return objective.with_function(None), sample

    return _over_lanes(one, *lanes)


def find_optima(
    shared: tuple[Functions, Effort], inputs: Searches, *, solver: StockSolver | None, single: bool
) -> Optimum:
    functions, effort = shared

    def constrained(objective: Objective, reference: Array, pins: Array) -> Objective:
        return objective.referred_to(reference).pin(pins)

    objective = _over_lanes(constrained, inputs.objective, inputs.reference, inputs.pins)
    working = (objective, inputs.sample, inputs.warm, inputs.thorough)
    working = cast(working, jnp.float32 if single else jnp.float64)

    def find(
        lanes: Lanes, objective: Objective, sample: Sample, warm: Array, thorough: Array
    ) -> Any:
        own = cast(effort._replace(thorough=thorough), warm.dtype)
        return search(objective.with_function(functions[single]), sample, warm, own, solver, lanes)

    def finish(objective: Objective, sample: Sample, found: Minimum) -> Optimum:
        found = cast(found, jnp.float64)._replace(theta=widen(found.theta, objective))
        optimum = describe(objective.with_function(functions.double), sample, found)
        if not single:
            return optimum
        doubtful = (optimum.status == Status.OK) & ~_suits_single(
            functions, objective, sample, optimum
        )
        return optimum._replace(status=jnp.where(doubtful, Status.NOT_CONVERGED, optimum.status))

    if len(inputs.warm) == 1:
        found = _over_lanes(partial(find, Lanes()), *working)
    else:
        found = find(Lanes(len(inputs.warm), lane_axes(objective)), *working)
    return _over_lanes(finish, objective, inputs.sample, found)


def profile_ends(functions: Functions, lanes: Any) -> Array:
    def one(objective: Objective, sample: Sample, end: End) -> Array:
        return find_end(objective.with_function(functions.double), sample, end)

    return _over_lanes(one, *lanes)


def suits_single(functions: Functions, lanes: Any) -> Array:
    """Whether float32 can resolve each fit's optimum, and so those of its replicates."""
    return jax.vmap(partial(_suits_single, functions))(*lanes)


def _suits_single(
    functions: Functions, objective: Objective, sample: Sample, found: Optimum
) -> Array:
    wide = objective.with_function(functions.double)
    narrow = cast(objective, jnp.float32).with_function(functions.single)
    return single_precision_error(wide, narrow, sample, found) < 2 * REPLICATE_TOLERANCE


def predict(functions: Functions, lanes: Any) -> tuple[Array, Array]:
    """The mean at each x, and its gradient in θ."""

    def one(objective: RegressionObjective, theta: Array, x: Any) -> tuple[Array, Array]:
        mean = objective.with_function(functions.double).predict
        return mean(theta, x), jax.jacfwd(mean)(theta, x)

    return jax.vmap(one)(*lanes)


def predict_each(functions: Functions, lanes: Any) -> Array:
    """The mean at each x for each of several θ, of shape (lanes, points, θs)."""

    def one(objective: RegressionObjective, thetas: Array, x: Any) -> Array:
        return jax.vmap(objective.with_function(functions.double).predict, (0, None), 1)(thetas, x)

    return jax.vmap(one)(*lanes)


def at_optima(functions: Functions, lanes: Any, *, of: Callable[..., Any]) -> Any:
    """``of(objective, theta, sample, counts)`` for each lane."""

    def one(objective: Objective, *rest: Any) -> Any:
        return of(objective.with_function(functions.double), *rest)

    return _over_lanes(one, *lanes)


def behaviour(objective: Objective, _: Array, sample: Sample, __: Array) -> Any:
    """Numbers that tell two functions apart where their traces cannot."""
    near_start = jnp.clip(
        1.01 * objective.starts(sample)[0] + 0.01, objective.lower, objective.upper
    )
    return expand_densely(
        objective, near_start, sample, gauss_newton=objective.form.gauss_newton_search
    )


def lane_axes(objective: Objective) -> Any:
    """``vmap``'s axes for lanes of objectives, once the shared function has joined them."""
    return jax.tree.map(lambda _: 0, objective)


def _over_lanes(function: Callable[..., Any], *lanes: Any) -> Any:
    """``vmap``, except on a single lane: that would only lengthen the tracing."""
    if len(jax.tree.leaves(lanes)[0]) > 1:
        return jax.vmap(function)(*lanes)
    alone = function(*jax.tree.map(lambda leaf: lax.squeeze(leaf, [0]), lanes))
    return jax.tree.map(lambda leaf: lax.expand_dims(leaf, [0]), alone)


def widen(theta: Array, objective: Objective) -> Array:
    """To float64, keeping on its bound a coordinate that was on the rounded bound."""
    if theta.dtype == jnp.float64:
        return theta
    wide = jnp.where(theta <= objective.lower.astype(theta.dtype), objective.lower, theta)
    return jnp.where(theta >= objective.upper.astype(theta.dtype), objective.upper, wide)
