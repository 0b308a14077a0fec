"""Forward and reverse derivatives for a user's function that has only one of the two."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero


def in_both_modes(
    function: Callable[..., Array], jacobian: Callable[..., Any]
) -> Callable[..., Array]:
    """``function(*arguments)[place]`` as a function of ``(place, *arguments)``.

    Its derivatives of every order, in either mode, are read from those that ``jacobian`` gives.
    """

    @jax.custom_jvp
    def entry(place: Any, *arguments: Array) -> Array:
        # Empty sums tie the value to every argument. JAX mixes up the axes if it maps the rule's
        # result and not the value, as it would for the constant Jacobian of a linear function.
        values = function(*arguments)
        return sum((jnp.ravel(a)[:0].sum(dtype=values.dtype) for a in arguments), values)[place]

    def derivative(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        value = entry(*primals)
        changes = [
            jnp.tensordot(
                in_both_modes(jacobian(function, k), jacobian)(*primals), tangent, tangent.ndim
            )
            for k, tangent in enumerate(tangents[1:])
            if not isinstance(tangent, SymbolicZero)
        ]
        return value, sum(changes, jnp.zeros_like(value))

    entry.defjvp(derivative, symbolic_zeros=True)
    return entry
