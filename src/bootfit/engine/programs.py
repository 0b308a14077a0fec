"""Everything that the top layer compiles. Each program maps (shared, lanes) to lanes.

A user's traced function travels as a shared value, so the arrays that it closes over are not
copied to every lane; problems cross the boundary without it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bootfit.core import uncertainty
from bootfit.core.data import Sample
from bootfit.core.lanes import Lanes
from bootfit.core.optimum import Optimum, describe, prepare
from bootfit.core.problem import Problem
from bootfit.core.refine import Refined, refine
from bootfit.core.resample import Change, Design, count, draw
from bootfit.core.search import Effort, Minimum, search
from bootfit.core.solvers import StockSolver


class Functions(NamedTuple):
    """A user's function traced in float64 and, for the float32 mode, in that."""

    double: Any = None
    single: Any = None


class Searches(NamedTuple):
    problem: Problem
    sample: Sample
    #: Coordinates to try first, or NaN.
    warm: Any
    #: Parameter values to hold, or NaN.
    pins: Any
    thorough: Any


class Members(NamedTuple):
    """What the replicates of some fits are drawn from."""

    problem: Problem
    sample: Sample
    theta: Any
    design: Design
    key: Any


class Replicates(NamedTuple):
    #: Its place in ``Members``.
    member: Any
    number: Any
    #: The user's own picks, or None to draw them.
    picks: Any
    state: Refined


def standardise(model: Any, lanes: Any) -> tuple[Problem, Sample]:
    def one(settings: dict[str, Any], data: Any) -> tuple[Problem, Sample]:
        problem, sample = prepare(replace(model, **settings), data)
        return with_function(problem, None), sample

    return _over_lanes(one, *lanes)


def find_optima(
    shared: tuple[Functions, Effort], inputs: Searches, *, solver: StockSolver | None, single: bool
) -> Optimum:
    functions, effort = shared
    problem = _over_lanes(lambda problem, pins: problem.pin(pins), inputs.problem, inputs.pins)
    working = (problem, inputs.sample, inputs.warm, inputs.thorough)
    working = _cast(working, jnp.float32 if single else jnp.float64)

    def find(lanes: Lanes, problem: Problem, sample: Sample, warm: Array, thorough: Array) -> Any:
        own = _cast(effort._replace(thorough=thorough), warm.dtype)
        return search(with_function(problem, functions[single]), sample, warm, own, solver, lanes)

    def finish(problem: Problem, sample: Sample, found: Minimum) -> Optimum:
        found = _cast(found, jnp.float64)._replace(theta=_widen(found.theta, problem))
        return describe(with_function(problem, functions.double), sample, found)

    if len(inputs.warm) == 1:
        found = _over_lanes(partial(find, Lanes()), *working)
    else:
        found = find(Lanes(len(inputs.warm), _axes(problem)), *working)
    return _over_lanes(finish, problem, inputs.sample, found)


def refine_replicates(
    shared: tuple[Functions, Members, Array], inputs: Replicates, *, single: bool
) -> tuple[Refined, Array, Change]:
    """Draw and refine replicates, leaving a share unsettled. Also returns their parameters."""
    functions, members, leave = shared
    alone = len(members.theta) == 1
    axis = None if alone else 0
    members = jax.tree.map(lambda leaf: leaf[0 if alone else inputs.member], members)

    def resample(member: Members, number: Array, picks: Array | None) -> Change:
        if picks is not None:
            return count(picks, member.design, member.sample)
        problem = with_function(member.problem, functions.double)
        return draw(member.key, number, member.design, problem, member.theta, member.sample)

    changes = jax.vmap(resample, (axis, 0, 0))(members, inputs.number, inputs.picks)
    axes: list[Any] = [axis if part is None else 0 for part in changes]
    lanes = Lanes(len(inputs.number), None if alone else _axes(members.problem), Sample(*axes))
    working = (members.problem, changes.applied_to(members.sample), members.theta, inputs.state)
    problem, sample, optimum, state = _cast(working, jnp.float32 if single else jnp.float64)
    refined = refine(
        with_function(problem, functions[single]), sample, optimum, state, lanes, leave
    )
    theta = _widen(refined.theta, members.problem)
    params = jax.vmap(lambda problem, at: problem.params(at), (axis, 0))(members.problem, theta)
    return _cast(refined, jnp.float64)._replace(theta=theta), params, changes


def predict(functions: Functions, lanes: Any) -> tuple[Array, Array]:
    """The mean at each x, and its variance."""

    def one(problem: Problem, theta: Array, theta_cov: Array, x: Any) -> tuple[Array, Array]:
        mean = with_function(problem, functions.double).mean
        value, slopes = jax.vmap(jax.value_and_grad(mean), (None, 0))(theta, x)
        return value, jnp.sum(slopes @ theta_cov * slopes, 1)

    return jax.vmap(one)(*lanes)


def squared_residuals(functions: Functions, lanes: Any) -> Array:
    """r²/V for each row; a limit has none."""

    def one(problem: Problem, theta: Array, row: Any) -> Array:
        residual, variance = with_function(problem, functions.double).residual(theta, row)
        limit = getattr(row, "limit", None)
        return jnp.where(False if limit is None else limit != 0, jnp.nan, residual**2 / variance)

    problem, sample, theta = lanes
    return jax.vmap(jax.vmap(one, (None, None, 0)))(problem, theta, sample.rows)


def influence(functions: Functions, lanes: Any) -> Array:
    """The derivative of each parameter with respect to each row's weight."""

    def one(problem: Problem, sample: Sample, theta: Array) -> Array:
        problem = with_function(problem, functions.double)
        return uncertainty.influence(problem, theta, sample) @ jax.jacfwd(problem.params)(theta).T

    return jax.vmap(one)(*lanes)


def with_function(problem: Any, function: Any) -> Problem:
    return replace(problem, function=function) if hasattr(problem, "function") else problem


def _axes(problem: Problem) -> Any:
    """``vmap``'s axes for lanes of problems, once the shared function has joined them."""
    return jax.tree.map(lambda _: 0, problem)


def _over_lanes(function: Callable[..., Any], *lanes: Any) -> Any:
    """``vmap``, except on a single lane: that would only lengthen the tracing."""
    if len(jax.tree.leaves(lanes)[0]) > 1:
        return jax.vmap(function)(*lanes)
    alone = function(*jax.tree.map(lambda leaf: lax.squeeze(leaf, [0]), lanes))
    return jax.tree.map(lambda leaf: lax.expand_dims(leaf, [0]), alone)


def _cast(tree: Any, dtype: Any) -> Any:
    def cast(leaf: Array) -> Array:
        return leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(cast, tree)


def _widen(theta: Array, problem: Problem) -> Array:
    """To float64, keeping on its bound a coordinate that was on the rounded bound."""
    if theta.dtype == jnp.float64:
        return theta
    wide = jnp.where(theta <= problem.lower.astype(theta.dtype), problem.lower, theta)
    return jnp.where(theta >= problem.upper.astype(theta.dtype), problem.upper, wide)
