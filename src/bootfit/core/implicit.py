"""Derivatives of an optimum, by the implicit function theorem."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bootfit.core import uncertainty
from bootfit.core.data import Sample, choose
from bootfit.core.objective import Objective
from bootfit.core.sums import total_deviance


@jax.custom_jvp
def following(objective: Objective, sample: Sample, optimum: Array) -> Array:
    """``optimum``, moving as the objective and the sample do. It is free until differentiated."""
    return optimum


@following.defjvp
def _following_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    objective, sample, optimum = primals
    root = partial(_as_root, optimum=lax.stop_gradient(optimum))
    return jax.jvp(root, (objective, sample), tangents[:2])


def cut_unless[Tree](ok: Array, inputs: Tree) -> Tree:
    """Block derivatives of a failed solve by selection, which unlike 0 × NaN leaves no NaN."""
    return choose(ok, inputs, lax.stop_gradient(inputs))


def _as_root(objective: Objective, sample: Sample, optimum: Array) -> Array:
    held = ~objective.free | uncertainty.on_bound(objective, optimum)
    bound = jnp.where(optimum <= objective.lower, objective.lower, objective.upper)

    def stationarity(theta: Array) -> Array:
        settled, rows = objective.with_errors_at(theta, sample)
        gradient = jax.grad(total_deviance, 1)(settled.about(theta), theta, rows)
        return jnp.where(held, theta - jnp.where(held, bound, 0), gradient)

    # Traced and differentiated once, for all the places that call it.
    return lax.custom_root(jax.jit(stationarity), optimum, _at_root, _solve_linear)


def _at_root(function: Callable[[Array], Array], root: Array) -> Array:
    """``root`` itself, written as a Newton step of length 0 that has the right derivative.

    Reverse mode through ``lax.scan`` discards ``custom_root``'s rule once it has been used, so
    a second derivative would otherwise see a constant here.
    """
    value, slopes = function(root), lax.stop_gradient(jax.jacfwd(function)(root))
    return root - jnp.linalg.solve(slopes, value - lax.stop_gradient(value))


def _solve_linear(apply: Callable[[Array], Array], right: Array) -> Array:
    return jnp.linalg.solve(jax.jacfwd(apply)(jnp.zeros_like(right)), right)
