"""What the core needs from a model: the deviance of one row, and its parameters."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bootfit.core.data import Data, Sample
from bootfit.core.status import Status, first_failure

#: The solver's coordinates: an array, or a tuple of scalars where rows are summed in one loop.
Coordinates = Array | Sequence[Array]
#: Marks a dataclass field as part of a pytree's structure, and so of the compiled program.
STATIC = {"static": True}


class Expansion(NamedTuple):
    """The objective to second order about a point."""

    value: Array
    gradient: Array
    curvature: Array


class Misfit(NamedTuple):
    """One row's share of χ², and the rest of −2 log p(y | x) in the user's units."""

    squared: Array
    rest: Array


@dataclass(frozen=True, kw_only=True)
class Problem(ABC):
    """A model centred and scaled to one data set.

    The solver works in coordinates θ within ``lower`` and ``upper``; equal bounds pin one.
    The first ``len(names)`` coordinates give the parameters, and any others are nuisances.
    ``reach``, ``damping_weights``, ``judge``, ``why_stalled`` and ``dispersion`` run inside the
    solver's loop, where their arrays and the problem's own may carry a last axis of lanes.
    """

    names: tuple[str, ...] = field(metadata=STATIC)
    lower: Array
    upper: Array
    #: What is already known to be wrong with the data.
    status: Array
    #: The deviance that rounding in the data can account for.
    rounding: Array
    has_errors: bool = field(default=True, metadata=STATIC)

    @abstractmethod
    def deviance(self, theta: Coordinates, row: Any) -> Array:
        """−2 log L of one row, less constants."""

    @abstractmethod
    def starts(self, sample: Sample) -> Array:
        """Start coordinates of shape (S, P), the most promising first."""

    # Parameters

    def params(self, theta: Array) -> Array:
        return theta

    def coordinates(self, params: Array) -> Array:
        """The inverse of ``params``."""
        return params

    def all_coordinates(self, params: Mapping[str, Array]) -> Array:
        """θ, nuisances included, from values by name."""
        return self.coordinates(jnp.stack([params[name] for name in self.names]))

    def pin(self, values: Array) -> Self:
        """Hold each parameter at its value, or leave it free where that is NaN."""
        free = jnp.isnan(values)
        at = self.coordinates(jnp.where(free, 0, values))
        n = len(self.names)
        return replace(
            self,
            lower=self.lower.at[:n].set(jnp.where(free, self.lower[:n], at)),
            upper=self.upper.at[:n].set(jnp.where(free, self.upper[:n], at)),
        )

    @property
    def free(self) -> Array:
        return self.lower < self.upper

    @property
    def n_mean(self) -> int:
        """How many of the leading coordinates belong to the mean."""
        return 0

    @property
    def has_scatter(self) -> bool:
        """Whether the parameter after the mean's is an intrinsic scatter."""
        return 0 < self.n_mean < len(self.names)

    # The mean, for the models that have one

    @property
    def y_scale(self) -> ArrayLike:
        """The size of a unit of ``residual`` in the user's units, for a model with scatter."""
        return 1.0

    def mean(self, theta: Coordinates, x: Any) -> Array:
        """The fitted y at one x, both in the user's units."""
        raise NotImplementedError("this model has no mean")

    def residual(self, theta: Coordinates, row: Any) -> tuple[Array, Array]:
        """One row's residual and its variance."""
        raise NotImplementedError("this model has no residuals")

    def misfit(self, theta: Coordinates, row: Any) -> Misfit:
        residual, variance = self.residual(theta, row)
        return Misfit(residual**2 / variance, jnp.log(2 * jnp.pi * variance))

    def noise(self, theta: Coordinates, row: Any) -> tuple[Array, Array]:
        """The residual that a bootstrap redraws, and its variance."""
        return self.residual(theta, row)

    def move(self, theta: Coordinates, row: Any, change: Array) -> Any:
        """The row with ``change`` added to its ``noise``."""
        return row._replace(y=row.y + change)

    def scores(self, theta: Coordinates, row: Any) -> tuple[Array, ...]:
        """Terms e whose 2 Σ ∇e ∇eᵀ is the row's Gauss–Newton curvature."""
        residual, variance = self.residual(theta, row)
        return (residual / jnp.sqrt(variance),)

    # Steering the solver

    @property
    def gauss_newton_search(self) -> bool:
        return False

    @property
    def gauss_newton_errors(self) -> bool:
        """Whether the covariance is (JᵀWJ)⁻¹ and the deviance a sum of squared ``scores``."""
        return False

    @property
    def quadratic(self) -> bool:
        """Whether one Newton step is exact."""
        return False

    @property
    def estimates_noise(self) -> bool:
        """Whether the deviance is a bare sum of squares, with no errors to give it a scale."""
        return self.gauss_newton_errors and not self.has_errors

    @property
    def scatter_is_all_noise(self) -> ArrayLike:
        """Whether a free scatter stands alone, as the residual variance of least squares does."""
        return False

    @property
    def heavy_tailed(self) -> bool:
        return False

    @property
    def least_magnitude(self) -> float:
        """The size below which a coordinate is no longer resolved more finely."""
        return 0.0

    def starts_needed(self, n: Array) -> ArrayLike:
        """How many starts to try on ``n`` rows even if the first converges."""
        return 1

    def reach(self, theta: Array) -> Array:
        """The longest step allowed in each coordinate."""
        return jnp.full_like(theta, jnp.inf)

    def damping_weights(self, theta: Array, bends: Array, attempt: ArrayLike) -> Array:
        """How hard to damp each coordinate on the way from start ``attempt``.

        ``bends`` is the diagonal of the curvature.
        """
        return bends

    def may_have_rivals(self, theta: Array, sample: Sample) -> ArrayLike:
        """Whether resamples of these data could plausibly have several minima."""
        return False

    # Judging data and answers

    def failing_with(self, status: ArrayLike) -> Self:
        """The problem with ``status`` in place of its own, unless that is ``OK``."""
        return replace(self, status=jnp.where(status, jnp.int32(status), self.status))

    def screen(self, sample: Sample) -> tuple[Array, Array]:
        """The status that the sample earns before any solving, and its total weight."""
        n = sample.weights.sum()
        too_few = n <= self.free[: self.n_mean].sum()
        return self.screened(too_few), n

    def screened(self, too_few: Array, *checks: tuple[Array, Status]) -> Array:
        return first_failure(
            (self.status == Status.BAD_INPUT, Status.BAD_INPUT),
            (too_few, Status.TOO_FEW_POINTS),
            *checks,
            (True, self.status),
        )

    def judge(self, theta: Array, curvature: Array) -> tuple[ArrayLike, ArrayLike]:
        """The model's own status for a stationary point, and whether it is a spike.

        A spike is a point of unbounded likelihood, returned only when nothing else is found.
        """
        return Status.OK, False

    def why_stalled(self, theta: Array) -> ArrayLike:
        """The status of a descent that ended at ``theta`` without converging."""
        return Status.NOT_CONVERGED

    def flags(self, theta: Array, covariance: Array, sample: Sample) -> ArrayLike:
        return 0

    def dispersion(self, value: Array, n: Array) -> Array:
        """The rise in deviance at one standard error."""
        if self.estimates_noise:
            return value / (n - self.free.sum(0))
        return jnp.ones_like(n)

    def offset(self, sample: Sample) -> ArrayLike:
        """What the deviance in the user's units has over the solver's."""
        return 0.0

    @property
    def one_sided(self) -> ArrayLike:
        """The coordinates that, on a bound, take their error from ``edge_variance``."""
        return True

    def edge_variance(self, at: Expansion) -> Array:
        """Each parameter's squared distance from its bound at which the deviance rises by 1."""
        slope, bend = abs(at.gradient), jnp.maximum(jnp.diag(at.curvature), 0)
        return (2 / (slope + jnp.sqrt(slope**2 + 2 * bend)))[: len(self.names)] ** 2


class Model(Protocol):
    """A description of what to fit, as a pytree."""

    def bind(self, data: Data) -> "Model":
        """The model with whatever depends on the layout of ``data`` settled, ready for ``jit``."""

    def standardise(self, data: Data) -> tuple[Problem, Sample]:
        """Centre and scale. The centres and scales carry no derivatives."""
