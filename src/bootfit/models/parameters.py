"""Values given by parameter name."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from bootfit.errors import InputError


def check_names(argument: str, given: Mapping[str, Any] | None, names: Sequence[str]) -> None:
    for name in given or ():
        if name not in names:
            raise InputError(
                f"{argument} names {name!r}, which is not a parameter; "
                f"the parameters are {', '.join(names)}"
            )


def in_order(
    values: Mapping[str, Any] | None, names: Sequence[str], default: float, like: Array
) -> Array:
    """The values as a vector in the order of ``names``, with ``default`` for those not given."""
    return jnp.stack([jnp.asarray((values or {}).get(name, default), like.dtype) for name in names])


def bounds_in_order(
    bounds: Mapping[str, tuple[Any, Any]] | None, names: Sequence[str], like: Array
) -> tuple[Array, Array]:
    """Lower and upper bounds as vectors; a bound of None is no bound."""
    low, high = (
        {name: pair[side] for name, pair in (bounds or {}).items() if pair[side] is not None}
        for side in (0, 1)
    )
    return in_order(low, names, -jnp.inf, like), in_order(high, names, jnp.inf, like)
