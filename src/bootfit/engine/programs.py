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

from bootfit.core import leverage
from bootfit.core.data import Sample, cast
from bootfit.core.lanes import Lanes
from bootfit.core.newton import REPLICATE_TOLERANCE
from bootfit.core.optimum import Optimum, describe, prepare, single_precision_error
from bootfit.core.problem import Problem
from bootfit.core.refine import Refined, refine
from bootfit.core.resample import Change, Design, count, draw
from bootfit.core.search import Effort, Minimum, search
from bootfit.core.solvers import StockSolver
from bootfit.core.status import Status
from bootfit.core.sums import expand_densely
from bootfit.models.densities import student_score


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
    working = cast(working, jnp.float32 if single else jnp.float64)

    def find(lanes: Lanes, problem: Problem, sample: Sample, warm: Array, thorough: Array) -> Any:
        own = cast(effort._replace(thorough=thorough), warm.dtype)
        return search(with_function(problem, functions[single]), sample, warm, own, solver, lanes)

    def finish(problem: Problem, sample: Sample, found: Minimum) -> Optimum:
        found = cast(found, jnp.float64)._replace(theta=_widen(found.theta, problem))
        optimum = describe(with_function(problem, functions.double), sample, found)
        if not single:
            return optimum
        doubtful = (optimum.status == Status.OK) & ~_suits_single(
            functions, problem, sample, optimum
        )
        return optimum._replace(status=jnp.where(doubtful, Status.NOT_CONVERGED, optimum.status))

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
    problem, sample, optimum, state = cast(working, jnp.float32 if single else jnp.float64)
    refined = refine(
        with_function(problem, functions[single]), sample, optimum, state, lanes, leave
    )
    theta = _widen(refined.theta, members.problem)
    params = jax.vmap(lambda problem, at: problem.params(at), (axis, 0))(members.problem, theta)
    return cast(refined, jnp.float64)._replace(theta=theta), params, changes


def suits_single(functions: Functions, lanes: Any) -> Array:
    """Whether float32 can resolve each fit's optimum, and so those of its replicates."""
    return jax.vmap(partial(_suits_single, functions))(*lanes)


def _suits_single(functions: Functions, problem: Problem, sample: Sample, found: Optimum) -> Array:
    wide, narrow = map(with_function, (problem, cast(problem, jnp.float32)), functions)
    return single_precision_error(wide, narrow, sample, found) < 2 * REPLICATE_TOLERANCE


def predict(functions: Functions, lanes: Any) -> tuple[Array, Array]:
    """The mean at each x, and its gradient in θ."""

    def one(problem: Problem, theta: Array, x: Any) -> tuple[Array, Array]:
        mean = with_function(problem, functions.double).mean
        return jax.vmap(jax.value_and_grad(mean), (None, 0))(theta, x)

    return jax.vmap(one)(*lanes)


def predict_each(functions: Functions, lanes: Any) -> Array:
    """The mean at each x for each of several θ, of shape (lanes, points, θs)."""

    def one(problem: Problem, thetas: Array, x: Any) -> Array:
        mean = with_function(problem, functions.double).mean
        return jax.vmap(jax.vmap(mean, (0, None)), (None, 0))(thetas, x)

    return jax.vmap(one)(*lanes)


def at_optima(functions: Functions, lanes: Any, *, of: Callable[..., Any]) -> Any:
    """``of(problem, theta, sample, counts)`` for each lane."""

    def one(problem: Problem, *rest: Any) -> Any:
        return of(with_function(problem, functions.double), *rest)

    return _over_lanes(one, *lanes)


def squared_residuals(problem: Problem, theta: Array, sample: Sample, _: Array) -> Array:
    """r²/V for each row; a limit has none."""

    def of_row(row: Any) -> Array:
        residual, variance = problem.residual(theta, row)
        limit = getattr(row, "limit", None)
        return jnp.where(False if limit is None else limit != 0, jnp.nan, residual**2 / variance)

    return jax.vmap(of_row)(sample.rows)


def sum_of_squares(problem: Problem, theta: Array, sample: Sample, counts: Array) -> Array:
    return sample.weights @ squared_residuals(problem, theta, sample, counts)


def student_scale(problem: Problem, theta: Array, sample: Sample, counts: Array) -> Array:
    """The factor on the errors that Student-t residuals favour, allowing for the fitted mean."""
    squares = squared_residuals(problem, theta, sample, counts)
    weights, squares = jnp.where(jnp.isnan(squares), 0, sample.weights), jnp.nan_to_num(squares)
    dof = weights.sum() - problem.free[: problem.n_mean].sum()

    def improve(_: Array, variance: Array) -> Array:
        return variance * (weights * squares**0.5) @ student_score(squares**0.5, variance) / dof

    return jnp.sqrt(lax.fori_loop(0, 50, improve, weights @ squares / dof))


def goodness(problem: Problem, theta: Array, sample: Sample, counts: Array) -> dict[str, Array]:
    """χ², and the rest of −2 log p(y | x)."""
    squared, rest = jax.vmap(lambda row: problem.misfit(theta, row))(sample.rows)
    # A relative weight w makes the variance V / w.
    weights = sample.weights
    logs = jnp.log(jnp.where(weights > 0, weights, 1) / jnp.where(weights > 0, counts, 1))
    return {"chi2": weights @ squared, "rest": weights @ rest - counts @ logs}


def error_variance(problem: Any, theta: Array, sample: Sample, _: Array) -> Array:
    """The typical variance that the errors add to the scatter's, in the user's units."""
    variances = jax.vmap(lambda row: problem.residual(theta, row)[1])(sample.rows)
    added = variances - problem.scatter.at(theta[problem.n_mean])
    weights = jnp.where(added > 1e-6 * variances.max(), sample.weights, 0)
    typical = jnp.exp(weights @ jnp.log(jnp.where(weights > 0, added, 1)) / weights.sum())
    return jnp.nan_to_num(typical) * problem.y_scale**2


def linearised(problem: Problem, theta: Array, sample: Sample, counts: Array) -> Any:
    """The hat matrix's factors, and the weights that they go with."""
    return leverage.hat(problem, theta, sample, counts), sample.weights


def influence(problem: Problem, theta: Array, sample: Sample, _: Array) -> Array:
    """What each row adds to θ."""
    return leverage.influence(problem, theta, sample) * sample.weights[:, None]


def jacobian(problem: Problem, theta: Array, *_: Any) -> Array:
    """The derivatives of the parameters in θ."""
    return jax.jacfwd(problem.params)(theta)


def behaviour(problem: Problem, _: Array, sample: Sample, __: Array) -> Any:
    """Numbers that tell two functions apart where their traces cannot."""
    near_start = jnp.clip(1.01 * problem.starts(sample)[0] + 0.01, problem.lower, problem.upper)
    return expand_densely(problem, near_start, sample, gauss_newton=problem.gauss_newton_search)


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


def _widen(theta: Array, problem: Problem) -> Array:
    """To float64, keeping on its bound a coordinate that was on the rounded bound."""
    if theta.dtype == jnp.float64:
        return theta
    wide = jnp.where(theta <= problem.lower.astype(theta.dtype), problem.lower, theta)
    return jnp.where(theta >= problem.upper.astype(theta.dtype), problem.upper, wide)
