"""What the core minimises: a weighted sum of each row's deviance, and any priors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, cast

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bootfit.core.data import Data, Sample
from bootfit.core.parameters import Parameters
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


class Form(NamedTuple):
    """The facts about an objective that decide how it is solved."""

    #: How many of the leading coordinates belong to a mean; 0 if there is none.
    n_mean: int = 0
    #: Whether the coordinate after those is an intrinsic scatter.
    has_scatter: bool = False
    #: Whether the deviance is a sum of squared ``scores``, so that the covariance is (JᵀWJ)⁻¹.
    least_squares: bool = False
    #: Whether that sum has no errors to give it a scale.
    estimates_noise: bool = False
    #: Whether one Newton step is exact.
    quadratic: bool = False
    #: Whether a search takes its curvature from ``scores``, which is safer far from the optimum.
    gauss_newton_search: bool = False
    #: Whether the rows share so much work that derivatives are best taken by matrix products.
    dense: bool = False
    #: Whether second derivatives cost so much that replicates do without them.
    costly_hessian: bool = False
    #: Whether there are none to be had, so that the sandwich does without them too.
    first_order: bool = False
    #: Whether the deviance is built about a reference point, which the answer must coincide with.
    #: Its gradient is then an estimating equation, whose Jacobian is not symmetric.
    has_reference: bool = False
    #: The size below which a coordinate is no longer resolved more finely.
    least_magnitude: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Objective(ABC):
    """A model centred and scaled to one data set.

    The solver works in coordinates θ within ``lower`` and ``upper``; equal bounds pin one.
    The first ``parameters.size`` coordinates give the parameters, and any others are nuisances.
    ``reach``, ``damping_weights``, ``judge``, ``why_stalled`` and ``dispersion`` run inside the
    solver's loop, where their arrays and the objective's own may carry a last axis of lanes.
    """

    parameters: Parameters = field(metadata=STATIC)
    form: Form = field(metadata=STATIC)
    lower: Array
    upper: Array
    #: What is already known to be wrong with the data.
    status: Array
    #: The deviance that rounding in the data can account for.
    rounding: Array
    #: Each row is a combination of the parameters that a prior measures with an error of 1, or 0.
    #: The measured values are the ``Sample``'s centres.
    prior_design: Array | None = None

    @abstractmethod
    def deviance(self, theta: Coordinates, row: Any) -> Array:
        """−2 log L of one row, less constants."""

    @abstractmethod
    def starts(self, sample: Sample) -> Array:
        """Start coordinates of shape (S, P), the most promising first."""

    @abstractmethod
    def with_function(self, function: Any) -> Self:
        """The objective with a user's traced function in place, if it takes one."""

    def prior_scores(self, theta: Array, centres: Array | None) -> Array:
        """How far the parameters lie from each prior's centre, in its width."""
        assert self.prior_design is not None and centres is not None
        return self.prior_design @ self.params(theta) - centres

    # Reference points

    def about(self, theta: Coordinates) -> Self:
        """With its reference at ``theta``, unless one is held. Derivatives reach ``theta``."""
        return self

    def fully_differentiable(self) -> Self:
        """The same, at more cost, for results whose own first two derivatives may be taken."""
        return self

    def referred_to(self, reference: Array) -> Self:
        """With its reference held, which makes it an ordinary objective; NaN holds none."""
        return self

    def excess_curvature(self, theta: Array, sample: Sample) -> Array:
        """What half the variance of an estimating equation has over its Jacobian."""
        raise NotImplementedError("this objective has no reference point")

    @property
    def moves_errors(self) -> bool:
        """Whether the rows' errors may depend on the answer."""
        return False

    def search_errors(self, theta: Array, sample: Sample) -> Any:
        """Which laws the errors follow: a verdict that holds for any θ nearby."""
        return None

    def with_error_laws(self, verdict: Any, sample: Sample) -> Self:
        """With those laws fitted, so that ``with_errors_at`` need not look for them."""
        return self

    def with_errors_at(self, theta: Array | None, sample: Sample) -> tuple[Self, Sample]:
        """With the errors that belong to the fit ``theta``, for good; None or NaN keeps them."""
        return self, sample

    # Parameters

    def params(self, theta: Array) -> Array:
        return theta

    def all_coordinates(self, params: Mapping[str, Array]) -> Array:
        """θ, nuisances included, from values by name."""
        return self.parameters.vector(params, jnp.nan, self.lower.dtype)

    def pin(self, values: Array) -> Self:
        """Hold each parameter at its value, or leave it free where that is NaN."""
        return self.holding(values)

    def holding(self, theta: Array) -> Self:
        """Hold each of the leading coordinates at its value, unless that is NaN."""
        free, n = jnp.isnan(theta), len(theta)
        return replace(
            self,
            lower=self.lower.at[:n].set(jnp.where(free, self.lower[:n], theta)),
            upper=self.upper.at[:n].set(jnp.where(free, self.upper[:n], theta)),
        )

    @property
    def free(self) -> Array:
        return self.lower < self.upper

    @property
    def n_mean(self) -> int:
        return self.form.n_mean

    def dof(self, n: Array) -> Array:
        """``n`` rows, and priors as measurements too, less the mean's free parameters."""
        mean = slice(self.n_mean or None)
        priors = 0 if self.prior_design is None else (self.prior_design[:, mean] != 0).any(1).sum(0)
        return n + priors - self.free[mean].sum(0)

    # Steering the solver

    def scores(self, theta: Coordinates, row: Any) -> tuple[Array, ...]:
        """Terms e whose 2 Σ ∇e ∇eᵀ is the row's Gauss–Newton curvature."""
        raise NotImplementedError("this objective is searched by its Hessian")

    @property
    def has_kinks(self) -> bool:
        """Whether its gradient may jump."""
        return False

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
        """The objective with ``status`` in place of its own, unless that is ``OK``."""
        return replace(self, status=jnp.where(status, jnp.int32(status), self.status))

    def screen(self, sample: Sample) -> tuple[Array, Array]:
        """The status that the sample earns before any solving, and its total weight."""
        n = sample.weights.sum()
        return self.screened(n <= 0), n

    def screened(self, too_few: Array, *checks: tuple[ArrayLike, Status]) -> Array:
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

    def is_identified(self, theta: Array, sample: Sample) -> ArrayLike:
        """Whether a root of an estimating equation says anything of the slopes."""
        return True

    def why_stalled(self, theta: Array) -> ArrayLike:
        """The status of a descent that ended at ``theta`` without converging."""
        return Status.NOT_CONVERGED

    def flags(self, theta: Array, covariance: Array, sample: Sample) -> ArrayLike:
        return 0

    def dispersion(self, value: Array, n: Array) -> Array:
        """The rise in deviance at one standard error."""
        return value / self.dof(n) if self.form.estimates_noise else jnp.ones_like(n)

    def offset(self, sample: Sample) -> ArrayLike:
        """What the deviance in the user's units has over the solver's."""
        return 0.0

    def user_deviance(self, theta: Array, sample: Sample, value: Array) -> Array:
        """The deviance to report, where the solver's is ``value``."""
        return value + self.offset(sample)

    @property
    def one_sided(self) -> ArrayLike:
        """The coordinates that, on a bound, take their error from ``edge_variance``."""
        return True

    def edge_variance(self, at: Expansion) -> Array:
        """Each parameter's squared distance from its bound at which the deviance rises by 1."""
        slope, bend = abs(at.gradient), jnp.maximum(jnp.diag(at.curvature), 0)
        return (2 / (slope + jnp.sqrt(slope**2 + 2 * bend))) ** 2


class WithMean(Protocol):
    """What an objective has besides when ``form.n_mean`` is not 0. All are for one row."""

    def residual(self, theta: Coordinates, row: Any) -> tuple[Array, Array]:
        """y less its expectation, and its variance."""

    def noise(self, theta: Coordinates, row: Any) -> tuple[Array, Array]:
        """The residual that a bootstrap redraws, and its variance."""

    def draw(self, theta: Coordinates, row: Any, tail: Array, above: Array) -> Array:
        """A new ``noise`` in standard deviations, from a tail probability under ½ and its side."""

    def move(self, theta: Coordinates, row: Any, change: Array) -> Any:
        """The row with ``change`` added to its ``noise``."""


def with_mean(objective: Objective) -> WithMean:
    assert objective.n_mean
    return cast(WithMean, objective)


class Model(Protocol):
    """A description of what to fit, as a pytree."""

    @property
    def takes_function(self) -> bool:
        """Whether a user wrote its function."""

    def bind(self, data: Data) -> Model:
        """The model with whatever depends on the layout of ``data`` settled, ready for ``jit``."""

    def as_likelihood(self) -> Model:
        """The model, with a likelihood in place of any estimating equation."""

    def with_grid(self, data: Data) -> Data:
        """The data, with all of x as its ``grid`` if the model is a function of the whole array."""

    def check_resampling(self, method: str, data: Data) -> None:
        """Refuse a bootstrap method that this model or these data rule out."""

    def standardise(self, data: Data) -> tuple[Objective, Sample]:
        """Centre and scale. The centres and scales carry no derivatives."""
