"""What curves and likelihoods written by users have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bootfit.core.data import Data, Sample, float_type
from bootfit.core.problem import STATIC, Problem
from bootfit.core.status import Status, first_failure
from bootfit.errors import InputError
from bootfit.models.parameters import bounds_in_order, check_names, in_order
from bootfit.models.tracing import Traced, trace

#: Descents from the user's start, each damped in its own way, before a fit has failed.
ATTEMPTS = 3


@dataclass(frozen=True, kw_only=True)
class UserProblem(Problem):
    """θ are the user's own parameters; the solver does not depend on their scales."""

    function: Any
    start: Array

    def starts(self, sample: Sample) -> Array:
        return jnp.tile(self.start, (ATTEMPTS, 1))

    def damping_weights(self, theta: Array, bends: Array, attempt: ArrayLike) -> Array:
        """Marquardt's scaling is quickest, but lets a parameter that hardly matters run off.

        Later attempts resist relative change alike in all: from the start, then from θ.
        """
        size = jnp.where(attempt == 1, abs(self.start), abs(theta) + 1e-3 * abs(self.start))
        sized = (size > 0) & self.free
        size = jnp.where(sized, size, 1)
        alike = jnp.max(jnp.where(sized, bends * size**2, 0), 0) / size**2
        return jnp.where(sized & jnp.greater(attempt, 0), alike, bends)


@dataclass(frozen=True)
class UserModel:
    function: Callable[..., Any]
    start: Mapping[str, Any]
    bounds: Mapping[str, tuple[Any, Any]] | None = None
    fixed: Mapping[str, Any] | None = None
    #: The function's parameters in order; set by ``bind``, since ``jit`` sorts the keys of a dict.
    order: tuple[str, ...] = field(default=(), kw_only=True, metadata=STATIC)

    def __post_init__(self) -> None:
        if not self.order:
            order = tuple(dict.fromkeys([*self.start, *(self.fixed or ())]))
            object.__setattr__(self, "order", self._own(order))
        if callable(self.function) and not isinstance(self.function, Traced | _Untraced):
            object.__setattr__(self, "function", _Untraced(self.function))

    def _own(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return names

    @property
    def names(self) -> tuple[str, ...]:
        return self.order

    def _bound(self, data: Data, of_row: Callable[..., Any], row: Any) -> Self:
        """The model with ``of_row(parameters, row)`` traced in place of the user's function."""
        check_names("bounds", self.bounds, self.order)
        parameters = (jax.ShapeDtypeStruct((), float_type(data)),) * len(self.order)
        traced = trace(of_row, parameters, row)
        if traced.shape != ():
            raise InputError(
                f"the function must return one number for one row, but returns shape "
                f"{traced.shape}; pass arrays with a value for each row as data"
            )
        return replace(self, function=traced)

    def _fields(self, like: Array) -> dict[str, Any]:
        """The entries of a ``UserProblem``, with fixed parameters pinned."""
        lower, upper = bounds_in_order(self.bounds, self.order, like)
        fixed = in_order(self.fixed, self.order, jnp.nan, like)
        impossible = jnp.any((lower > upper) | (fixed < lower) | (fixed > upper))
        lower, upper = (jnp.where(jnp.isnan(fixed), bound, fixed) for bound in (lower, upper))
        start = in_order({**self.start, **(self.fixed or {})}, self.order, jnp.nan, like)
        return {
            "names": self.names,
            "lower": lower,
            "upper": upper,
            "status": first_failure((impossible, Status.BAD_INPUT)),
            "rounding": jnp.zeros((), like.dtype),
            "function": self.function,
            "start": start,
        }

    @property
    def is_bound(self) -> bool:
        return isinstance(self.function, Traced)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Untraced:
    """Lets a model that holds a plain function pass through ``jit``."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)
