"""What a mean gives a regression."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bootfit.core.data import Data, Sample
from bootfit.core.objective import Coordinates, Form
from bootfit.core.parameters import Parameters
from bootfit.core.status import Status
from bootfit.models.base import Part
from bootfit.models.rows import Row
from bootfit.models.variance import Variance
lazy from bootfit.models.objective import RegressionObjective


class Mean(Part, ABC):
    """The expected y as a function of x and some parameters."""

    parameters: Parameters
    kind: str
    #: The order of the variables, if x is a dict; None sorts them.
    keys: tuple[str, ...] | None = None
    #: What it calls each variable and then y, if it has names of its own for them.
    letters: tuple[str, ...] = ()
    #: Whether it is linear in x, so that errors in x can be treated exactly.
    straight: ClassVar[bool] = False
    #: Whether it is a sum of ``powers`` of its ``axes``, which has a peak and a local form.
    in_powers: ClassVar[bool] = False
    #: Whether an array of new x holds the variables on its last axis, and not on its first.
    by_records: bool = False
    #: Whether it is a surface over two axes, whose points may form a grid.
    over_grid: bool = False
    #: The regression's options that format version 1 stored, and digested, for this mean.
    always_stored: ClassVar[tuple[str, ...]] = ()

    def settle(self, data: Data, fixed: Mapping[str, Any], batch: tuple[int, ...]) -> Self:
        return self

    def bind(self, data: Data) -> Self:
        return self

    @abstractmethod
    def form(self, least_squares: bool, x_errors: bool) -> Form:
        """How it is best solved."""

    @abstractmethod
    def options(self) -> dict[str, Any]:
        """Its own share of ``Model.options``."""

    @abstractmethod
    def scaled(self, rows: Row, data: Data, fixed: Mapping[str, Any], shift_y: bool) -> ScaledMean:
        """The mean in coordinates that suit these rows. y may be moved only if ``shift_y``."""


@dataclass(frozen=True, kw_only=True)
class ScaledMean(ABC):
    """A mean in the solver's coordinates. The methods after ``coordinates`` steer the solver."""

    #: Of each x, then of y.
    centre: Array
    scale: Array
    lower: Array
    upper: Array
    status: Array

    @abstractmethod
    def value(self, theta: Coordinates, x: tuple[Array, ...]) -> Array:
        """The mean at one x, both scaled."""

    def slopes(self, theta: Coordinates, x: tuple[Array, ...]) -> Coordinates:
        return jax.jacfwd(self.value, 1)(theta, x)

    def values(self, theta: Coordinates, x: tuple[Array, ...]) -> Array:
        """The mean at many x, in the user's units."""
        scaled = tuple((v - self.centre[k]) / self.scale[k] for k, v in enumerate(x))
        return self.centre[-1] + self.scale[-1] * jax.vmap(self.value, (None, 0))(theta, scaled)

    def scaled_rows(self, rows: Row, data: Data) -> Row:
        *x, y = ((v - self.centre[k]) / self.scale[k] for k, v in enumerate((*rows.x, rows.y)))
        cov = {
            (i, j): entry / (self.scale[i] * self.scale[j]) for (i, j), entry in rows.cov.items()
        }
        window = jax.tree.map(lambda end: (end - self.centre[-1]) / self.scale[-1], rows.window)
        return rows._replace(x=tuple(x), y=y, cov=cov, window=window)

    def params(self, theta: Array) -> Array:
        return theta

    def coordinates(self, params: Array) -> Array:
        return params

    def pin(self, values: Array) -> tuple[Self, Array]:
        """The mean ready to hold the values that are not NaN, and the coordinates to hold."""
        return self, values

    @property
    def has_kinks(self) -> bool:
        return False

    def with_function(self, function: Callable[..., Any] | None) -> Self:
        return self

    @abstractmethod
    def starts(self, objective: RegressionObjective, sample: Sample) -> Array:
        """Start values for all of the objective's coordinates."""

    def scatter_coordinate(self, rows: Row, weights: Array) -> Variance:
        errors = jnp.zeros_like(weights) if rows.y_variance is None else rows.y_variance
        if rows.has_x_errors:
            # Without y errors the scatter's coordinate still needs a scale.
            errors = jnp.where(errors > 0, errors, 1e-4 * jnp.var(rows.y))
        return Variance.beside(errors, errors == 0, weights, self.grain(rows))

    def grain(self, rows: Row) -> Array:
        """The rounding in a residual."""
        return 4 * jnp.finfo(rows.y.dtype).eps * abs(rows.y).max()

    def starts_needed(self, objective: RegressionObjective, n: Array) -> ArrayLike:
        return jnp.where(objective.may_be_multimodal, 2, 1)

    def may_have_rivals(
        self, objective: RegressionObjective, theta: Array, sample: Sample
    ) -> ArrayLike:
        return objective.may_be_multimodal & (sample.weights.sum() < 200)

    def reach(self, theta: Array) -> Array:
        return jnp.full_like(theta, jnp.inf)

    def damping_weights(self, theta: Array, bends: Array, free: Array, attempt: ArrayLike) -> Array:
        return bends

    def census(self, sample: Sample, free: Array) -> tuple[Array, Array, ArrayLike]:
        """The total weight, that of the rows which are not limits, and whether x varies enough."""
        n, limit = sample.weights.sum(), sample.rows.limit
        return n, n if limit is None else jnp.where(limit == 0, sample.weights, 0).sum(), True

    def judge(
        self, objective: RegressionObjective, theta: Array, curvature: Array
    ) -> tuple[ArrayLike, ArrayLike]:
        return Status.OK, False

    def why_stalled(self, theta: Array, free: Array) -> ArrayLike:
        return Status.NOT_CONVERGED

    def flags(self, objective: RegressionObjective, covariance: Array, sample: Sample) -> ArrayLike:
        return 0
