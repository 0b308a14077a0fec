"""Compiled programs that judge and improve many guesses at once, with linear parameters exact.

They use plain weighted least squares, whatever the noise is; the real objective has the last word.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bootfit.core.data import Sample, choose
from bootfit.core.linalg import add_to_diagonal, solve_free
from bootfit.core.objective import Objective
from bootfit.core.sums import total_deviance
from bootfit.models.function import ScaledFunction

#: A column that keeps less than this share of its length beside the earlier ones is redundant.
REDUNDANT = 1e-12
#: A descent ends once a step changes its cost by less than this share.
SETTLED = 1e-10


class Points(NamedTuple):
    """A curve with the rows that it is tried on."""

    mean: ScaledFunction
    x: tuple[Array, ...]
    y: Array
    #: The square root of each row's weight.
    roots: Array

    def values(self, theta: Array, places: tuple[int, ...], own: Array) -> Array:
        """The weighted curve with ``own`` in these places. The others carry no derivative."""
        entries = [own[places.index(k)] if k in places else at for k, at in enumerate(theta)]
        return self.roots * jax.vmap(self.mean.value, (None, 0))(tuple(entries), self.x)


class Guess(NamedTuple):
    theta: Any
    cost: Any
    #: Weighted, as are the orthonormal curves that the linear parameters can add.
    residuals: Any = None
    basis: Any = None
    #: The sum of the linear terms' sizes.
    bulk: Any = None


class _Descent(NamedTuple):
    guess: Guess
    damping: Array
    pulls: Array
    left: Array


def score(shared: tuple[Any, Points], thetas: Array, *, linear: tuple[int, ...]) -> Guess:
    points = _with_function(*shared)
    guesses = jax.vmap(lambda theta: _project(points, linear, theta))(thetas)
    return guesses._replace(residuals=None, basis=None)


def score_likelihood(shared: tuple[Any, Objective, Sample], thetas: Array) -> Guess:
    function, objective, sample = shared
    cost = jax.vmap(total_deviance, (None, 0, None))(
        objective.with_function(function), thetas, sample
    )
    return Guess(thetas, jnp.where(jnp.isfinite(cost), cost, jnp.inf))


def descend(
    shared: tuple[Any, Points, Array],
    thetas: Array,
    *,
    linear: tuple[int, ...],
    others: tuple[int, ...],
) -> tuple[Guess, Array]:
    """Levenberg–Marquardt steps in the ``others`` (Kaufman 1975), and the pull of each."""
    points, steps, places = _with_function(*shared[:2]), shared[2], np.array(others, int)

    def step(state: _Descent) -> _Descent:
        now, damping = state.guess, state.damping
        slopes = jax.jacfwd(lambda own: points.values(now.theta, others, own))(now.theta[places]).T
        sizes = jnp.linalg.norm(slopes, axis=1)
        slopes -= slopes @ now.basis.T @ now.basis
        bends = slopes @ slopes.T
        bends = add_to_diagonal(bends, damping * jnp.diag(bends))
        change = solve_free(bends, (slopes @ now.residuals)[:, None])[0][:, 0]
        theta = jnp.clip(now.theta.at[places].add(change), points.mean.lower, points.mean.upper)
        tried = _project(points, linear, theta)
        better = tried.cost < now.cost
        settled = (abs(tried.cost - now.cost) < SETTLED * now.cost) | jnp.isinf(now.cost)
        damping *= jnp.where(better, 0.1, 10)
        return _Descent(
            choose(better, tried, now), damping, sizes, jnp.where(settled, 0, state.left - 1)
        )

    def from_guess(theta: Array) -> tuple[Guess, Array]:
        state = _Descent(
            _project(points, linear, theta), jnp.asarray(0.01), 0 * theta[places], steps
        )
        if others:
            state = lax.while_loop(lambda state: state.left > 0, step, state)
        return state.guess._replace(basis=None), state.pulls

    return jax.vmap(from_guess)(thetas)


def _with_function(function: Any, points: Points) -> Points:
    return points._replace(mean=points.mean.with_function(function))


def _project(points: Points, linear: tuple[int, ...], theta: Array) -> Guess:
    places, zeros = np.array(linear, int), jnp.zeros(len(linear))
    unbounded = points._replace(mean=points.mean.unbounded()) if linear else points
    base, along = jax.linearize(lambda own: unbounded.values(theta, linear, own), zeros)
    residuals = points.roots * points.y - base
    columns = jax.vmap(along)(jnp.eye(len(linear))) if linear else jnp.zeros((0, len(base)))
    basis, inverse = orthonormalise(columns)
    own = jnp.clip(
        basis @ residuals @ inverse, points.mean.lower[places], points.mean.upper[places]
    )
    residuals -= own @ columns
    cost = residuals @ residuals
    return Guess(
        theta.at[places].set(own),
        jnp.where(jnp.isnan(cost), jnp.inf, cost),
        residuals,
        basis,
        abs(own) @ jnp.linalg.norm(columns, axis=1),
    )


def orthonormalise(columns: Array) -> tuple[Array, Array]:
    """Orthonormal rows, 0 for a redundant one, and the matrix that makes them of these."""
    basis: list[Array] = []
    inverse: list[Array] = []
    sizes = jnp.linalg.norm(columns, axis=1)
    for column, recipe, size in zip(columns, jnp.eye(len(columns)), sizes, strict=True):
        for _ in range(2 * bool(basis)):  # the second pass removes the first one's rounding
            overlaps = jnp.sum(jnp.stack(basis) * column, 1)[:, None]
            column -= jnp.sum(overlaps * jnp.stack(basis), 0)
            recipe -= jnp.sum(overlaps * jnp.stack(inverse), 0)
        left = jnp.linalg.norm(column)
        factor = jnp.where(left > REDUNDANT * size + 1e-150, 1 / left, 0)
        basis.append(factor * column)
        inverse.append(factor * recipe)
    return (jnp.stack(basis), jnp.stack(inverse)) if basis else (columns, jnp.zeros((0, 0)))
