"""Any log-likelihood of one row."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bootfit.core.data import Data, Sample, float_type
from bootfit.core.objective import STATIC, Coordinates, Form, Objective
from bootfit.core.status import Status
from bootfit.errors import InputError
from bootfit.models.base import Model
from bootfit.models.tracing import NEEDS_SECOND_DERIVATIVES, one_row, trace
from bootfit.models.user import (
    ATTEMPTS,
    Untraced,
    UserCode,
    has_kinks,
    just_inside,
    relative_damping,
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Likelihood(UserCode, Model):  # type: ignore[override, misc]
    """Maximise Σ ``function(params, row)`` over the rows of ``Data(rows=...)``.

    ``start`` and ``fixed`` map parameter names to values, ``bounds`` to (low, high), and
    ``priors`` to (centre, width).
    """

    fixed: Mapping[str, Any] | None = None
    priors: Mapping[str, tuple[Any, Any]] | None = field(default=None, kw_only=True)

    kind, form, noise, mean, likelihood = "likelihood", Form(), None, None, ""

    def __post_init__(self) -> None:
        if not self.order:
            object.__setattr__(self, "order", tuple(dict.fromkeys([*self.start, *self.held])))
        super().__post_init__()

    def options(self) -> dict[str, Any]:
        priors = {"priors": self.priors} if self.priors else {}
        return {**UserCode.options(self), "fixed": self.fixed, **priors}

    def settle(self, data: Data, batch: tuple[int, ...] = ()) -> Self:
        self._check_names()
        return self._with_shapes(self.held, batch)

    def bind(self, data: Data) -> Self:
        model, dtype = self.settle(data), float_type(data)
        if not isinstance(self.function, Untraced):
            return model

        def log_prob(values: tuple[Array, ...], row: Any) -> Array:
            return self.function.function(model.parameters.named(values), row)

        traced = trace(log_prob, model._example(dtype), one_row(data.rows, dtype))
        if traced.shape != ():
            raise InputError(
                f"the function must return one number for one row, but returns shape "
                f"{traced.shape}; pass arrays with a value for each row as data"
            )
        if traced.computation.first_order:
            raise InputError(NEEDS_SECOND_DERIVATIVES)
        return model.with_function(traced)

    def standardise(self, data: Data) -> tuple[Objective, Sample]:
        objective = LikelihoodObjective(
            parameters=self.parameters,
            form=self.form,
            status=jnp.int32(Status.OK),
            rounding=jnp.zeros((), data.weights.dtype),
            function=self.function,
            bounded=bool(self.bounds),
            **self._start_and_bounds(self.held, data.weights.dtype),
        )
        return self._constrained(objective, Sample(data.rows, data.weights))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class LikelihoodObjective(Objective):
    """θ are the user's own parameters; the solver does not depend on their scales."""

    function: Any
    start: Array
    bounded: bool = field(metadata=STATIC)

    def deviance(self, theta: Coordinates, row: Any) -> Array:
        if self.bounded:
            theta = just_inside(theta, self.start, self.lower, self.upper)
        return -2 * self.function(tuple(theta), row).astype(self.lower.dtype)

    @property
    def has_kinks(self) -> bool:
        return has_kinks(self.function)

    def starts(self, sample: Sample) -> Array:
        return jnp.tile(self.start, (ATTEMPTS, 1))

    def with_function(self, function: Any) -> Self:
        return replace(self, function=function)

    def damping_weights(self, theta: Array, bends: Array, attempt: ArrayLike) -> Array:
        return relative_damping(self.start, theta, bends, self.free, attempt)
