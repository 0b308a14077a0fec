"""Any log-likelihood of one row."""

from dataclasses import dataclass
from typing import Any, Self

import jax
from jax import Array

from bootfit.core.data import Data, Sample, float_type
from bootfit.core.problem import Coordinates
from bootfit.models.tracing import one_row
from bootfit.models.user import UserModel, UserProblem


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class LikelihoodProblem(UserProblem):
    def deviance(self, theta: Coordinates, row: Any) -> Array:
        return -2 * self.function(tuple(theta), row).astype(self.lower.dtype)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Likelihood(UserModel):
    """Maximise Σ ``function(params, row)`` over the rows of ``Data(rows=...)``.

    ``start`` and ``fixed`` map parameter names to values, and ``bounds`` to (low, high).
    """

    def bind(self, data: Data) -> Self:
        if self.is_bound:
            return self

        def log_prob(values: tuple[Array, ...], row: Any) -> Array:
            return self.function(dict(zip(self.order, values, strict=True)), row)

        return self._bound(data, log_prob, one_row(data.rows, float_type(data)))

    def standardise(self, data: Data) -> tuple[LikelihoodProblem, Sample]:
        return LikelihoodProblem(**self._fields(data.weights)), Sample(data.rows, data.weights)
