"""Newton's step beside a kink, where the objective is the larger of two smooth pieces.

A step that fails there has crossed to the other piece, and shows where it lies. Everything may
carry a last axis of lanes.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bootfit.core import newton
from bootfit.core.linalg import add_to_diagonal, solve_free
from bootfit.core.objective import Expansion, Objective


class Kink(NamedTuple):
    """After a step s, the other piece lies jump · s − gap above this one."""

    jump: Array
    gap: Array

    @classmethod
    def between(cls, here: Expansion, there: Expansion, step: Array) -> Kink:
        bent = jnp.sum(here.curvature * step, 1)
        back = there.value - jnp.sum((there.gradient - bent / 2) * step, 0)
        return cls(there.gradient - here.gradient - bent, abs(here.value - back))

    def rise(self, step: Array) -> Array:
        return jnp.maximum(jnp.sum(self.jump * step, 0) - self.gap, 0)


class Stop(NamedTuple):
    step: Array
    decrement: Array
    #: Whether the kink cut the step short.
    on_kink: Array


def direction(
    objective: Objective, theta: Array, at: Expansion, kink: Kink, damping: Array | None = None
) -> Stop:
    """The step to the minimum of the larger piece."""
    curvature = at.curvature if damping is None else add_to_diagonal(at.curvature, damping)
    free = ~newton.held(theta, at.gradient, objective.lower, objective.upper)
    solved = solve_free(curvature, jnp.stack([at.gradient, kink.jump], 1), free)[0]
    own, other = solved[:, 0], solved[:, 1]
    stiffness = jnp.sum(kink.jump * other, 0)
    share = jnp.minimum(kink.rise(-own) / jnp.where(stiffness > 0, stiffness, 1), 1)
    step = -own - share * other
    decrement = 2 * share * kink.gap - jnp.sum((at.gradient + share * kink.jump) * step, 0)
    return Stop(step, decrement, share > 0)
