"""What means and likelihoods written by users have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from bootfit.core.objective import STATIC, Coordinates
from bootfit.core.parameters import Parameters
from bootfit.models.structure import KINKS
from bootfit.models.tracing import Traced, traces_in

#: Descents from the user's start, each damped in its own way, before a fit has failed.
ATTEMPTS = 3
#: How far inside a bound a function is evaluated, as a share of the way to the start.
HAIR = 1e-11


@jax.tree_util.register_static
@dataclass(frozen=True)
class Untraced:
    """Lets a model that holds a plain function pass through ``jit``."""

    function: Callable[..., Any]


@dataclass(frozen=True)
class UserCode:
    """A function with its parameters, each of which is a number or an array like its start."""

    function: Any
    start: Mapping[str, Any]
    bounds: Mapping[str, tuple[Any, Any]] | None = None
    #: The parameters in order, since ``jit`` sorts the keys of a dict; and then their shapes.
    order: tuple[str, ...] = field(default=(), kw_only=True, metadata=STATIC)
    shapes: tuple[tuple[int, ...], ...] | None = field(default=None, kw_only=True, metadata=STATIC)

    takes_function = True

    def __post_init__(self) -> None:
        if not self.order:
            object.__setattr__(self, "order", tuple(self.start))
        if callable(self.function) and not isinstance(self.function, Traced):
            object.__setattr__(self, "function", Untraced(self.function))

    @property
    def parameters(self) -> Parameters:
        return Parameters(self.order, self.shapes or ((),) * len(self.order))

    def with_function(self, function: Any) -> Self:
        return replace(self, function=function)

    def with_start(self, start: Mapping[str, Any]) -> Self:
        return replace(self, start=start)

    def options(self) -> dict[str, Any]:
        arrays = {"shapes": self.shapes} if any(self.parameters.shapes) else {}
        return {"start": self.start, "bounds": self.bounds, "order": self.order, **arrays}

    def _with_shapes(self, fixed: Mapping[str, Any], batch: tuple[int, ...]) -> Self:
        if self.shapes is not None:
            return self
        values = {**fixed, **self.start}
        return replace(
            self, shapes=tuple(_own_shape(np.shape(values[n]), batch) for n in self.order)
        )

    def _example(self, dtype: Any) -> tuple[jax.ShapeDtypeStruct, ...]:
        return (jax.ShapeDtypeStruct((), dtype),) * self.parameters.size

    def _start_and_bounds(self, fixed: Mapping[str, Any], dtype: Any) -> dict[str, Array]:
        lower, upper = self.parameters.pairs(self.bounds, (-jnp.inf, jnp.inf), dtype)
        start = self.parameters.vector({**self.start, **fixed}, jnp.nan, dtype)
        return {"start": start, "lower": lower, "upper": upper}


def has_kinks(function: Any) -> bool:
    return any(trace.depends_through(KINKS) for trace in traces_in(function))


def just_inside(theta: Coordinates, start: Array, lower: Array, upper: Array) -> tuple[Array, ...]:
    """θ, but a hair inside any bound that it is on.

    The gradient in σ of σ² vanishes at 0, and would hold σ there whatever the data said.
    """
    low, high = (
        jnp.where(jnp.isinf(bound), bound, bound + HAIR * (start - bound))
        for bound in (lower, upper)
    )
    shifts = (jnp.clip(at, low[k], high[k]) - at for k, at in enumerate(lax.stop_gradient(theta)))
    return tuple(at + lax.stop_gradient(shift) for at, shift in zip(theta, shifts, strict=True))


def relative_damping(
    start: Array, theta: Array, bends: Array, free: Array, attempt: ArrayLike
) -> Array:
    """Marquardt's scaling is quickest, but lets a parameter that hardly matters run off.

    Later attempts resist relative change alike in all: from the start, then from θ.
    """
    start = jnp.concatenate([start, jnp.zeros_like(theta[len(start) :])])
    size = jnp.where(attempt == 1, abs(start), abs(theta) + 1e-3 * abs(start))
    sized = (size > 0) & free
    size = jnp.where(sized, size, 1)
    alike = jnp.max(jnp.where(sized, bends * size**2, 0), 0) / size**2
    return jnp.where(sized & jnp.greater(attempt, 0), alike, bends)


def _own_shape(shape: tuple[int, ...], batch: tuple[int, ...]) -> tuple[int, ...]:
    """What is left of a start's shape once it has given each fit of a batch its own value."""
    sizes = zip(shape[::-1], batch[::-1], strict=False)
    if len(shape) <= len(batch) and all(have in (1, want) for have, want in sizes):
        return ()
    leading = zip(shape, batch, strict=False)
    per_fit = len(shape) > len(batch) and all(have in (1, want) for have, want in leading)
    return shape[len(batch) :] if per_fit else shape
