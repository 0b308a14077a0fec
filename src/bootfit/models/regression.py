"""Any mean with any noise."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bootfit.core.data import Data, Grid, Sample
from bootfit.core.objective import STATIC, Form, Objective
from bootfit.core.parameters import Parameters
from bootfit.core.status import Status, first_failure
from bootfit.errors import InputError
from bootfit.models.base import Model
from bootfit.models.mean import Mean
from bootfit.models.noise import Gaussian, Noise, StudentT
from bootfit.models.objective import RegressionObjective
from bootfit.models.population import NormalPopulation
from bootfit.models.rows import read_rows

LIKELIHOODS = ("marginal", "vertical", "orthogonal", "york")
NO_UNCERTAINTY = (
    "with no scatter and no errors the points have no uncertainty; give yerr, "
    "or leave the scatter free for an ordinary least-squares fit"
)


class Given(NamedTuple):
    """Which columns the data have."""

    errors: bool
    limits: bool


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Regression(Model):
    """y = mean(x) + noise, with errors on any axis.

    Parameters
    ----------
    mean
        A ``LinearMean``, ``PolynomialMean`` or ``FunctionMean``.
    noise
        ``Gaussian()``, ``StudentT()``, ``Poisson()``, or your own ``Noise``.
    population
        What is assumed of the true x, by the name of the likelihood that results. It is normal in
        ``"marginal"``, uniform in ``"vertical"``, uniform along the line in ``"orthogonal"``, and
        fitted for each row in ``"york"``. By default a ``LinearMean`` takes the first; other means
        take the second with a scatter or limits, and otherwise the last.
    scatter
        Whether to fit an intrinsic scatter along y, as the parameter ``scatter``. Where no errors
        are given, limits, priors and any noise but ``Gaussian`` or ``Poisson`` imply one.
    fixed, priors
        By name: values to hold, and the ``(centre, width)`` of Gaussian constraints.

    Examples
    --------
    >>> model = Regression(PolynomialMean(2), StudentT(), scatter=True)
    """

    mean: Mean
    noise: Noise = field(default=Gaussian(), metadata=STATIC)
    population: str | None = field(default=None, metadata=STATIC)
    scatter: bool = field(default=False, metadata=STATIC)
    fixed: Mapping[str, Any] | None = None
    priors: Mapping[str, tuple[Any, Any]] | None = None
    given: Given | None = field(default=None, kw_only=True, metadata=STATIC)

    # What it is

    @property
    def parameters(self) -> Parameters:  # type: ignore[override]
        return self.mean.parameters + Parameters.scalars(["scatter"] * self.scatter)

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.mean.kind

    @property
    def likelihood(self) -> str:  # type: ignore[override]
        if self.population is not None:
            return self.population
        if self.mean.straight and self.noise.additive:
            return "marginal"
        normalised = self.scatter or (self.given and self.given.limits) or not self.noise.additive
        return "vertical" if normalised else "york"

    @property
    def form(self) -> Form:  # type: ignore[override]
        assert self.given is not None
        least_squares = self.likelihood == "york" and self.noise == Gaussian()
        return self.mean.form(least_squares)._replace(
            n_mean=self.mean.parameters.size,
            has_scatter=self.scatter,
            least_squares=least_squares,
            estimates_noise=least_squares and not self.given.errors,
        )

    @property
    def held(self) -> Mapping[str, Any]:
        no_scatter = {"scatter": 0.0} if self.scatter and self.likelihood == "york" else {}
        return {**(self.fixed or {}), **no_scatter}

    @property
    def function(self) -> Any:  # type: ignore[override]
        return self.mean.function

    @property
    def bounds(self) -> Mapping[str, tuple[Any, Any]]:  # type: ignore[override]
        return {**(self.mean.bounds or {}), **({"scatter": (0.0, np.inf)} if self.scatter else {})}

    @property
    def takes_function(self) -> bool:  # type: ignore[override]
        return self.mean.takes_function

    @property
    def whole(self) -> bool:  # type: ignore[override]
        return self.mean.whole

    def with_function(self, function: Any) -> Self:
        return replace(self, mean=self.mean.with_function(function))

    def as_whole(self) -> Self:
        return replace(self, mean=self.mean.as_whole())

    def options(self) -> dict[str, Any]:
        """Each preset's first keywords are always there, and the rest only where they are used."""
        options = {
            "likelihood": self.population,
            "fixed": self.fixed,
            "robust": self.noise == StudentT(),
            "scatter": self.scatter,
            "noise": None if self.noise in (Gaussian(), StudentT()) else self.noise.name,
            "priors": self.priors,
        }
        defaults = dict.fromkeys(options) | {"robust": False, "scatter": self.mean.straight}
        always = self.mean.always_stored
        used = {k: v for k, v in options.items() if k in always or v is not defaults[k]}
        return used | self.mean.options()

    # Meeting the data

    def settle(self, data: Data, batch: tuple[int, ...] = ()) -> Self:
        if self.given is not None:
            return self
        errors = bool(jax.tree.leaves((data.xerr, data.yerr, data.cov)))
        given = Given(errors, data.upper is not None or data.lower is not None)
        # Without errors, only plain least squares can do without a scale for its noise.
        unusual = self.noise != Gaussian() or given.limits or bool(self.priors)
        scatter = self.scatter or (unusual and self.noise.additive and not errors)
        mean = self.mean.settle(data, self.fixed or {}, batch)
        model = replace(self, mean=mean, scatter=bool(scatter), given=given)
        model._check(data, given)
        return model

    def _check(self, data: Data, given: Given) -> None:
        if self.likelihood not in LIKELIHOODS:
            raise InputError(
                f"likelihood must be one of {', '.join(LIKELIHOODS)}; got {self.likelihood!r}"
            )
        if self.likelihood in ("marginal", "orthogonal") and not self.mean.straight:
            raise InputError(f"the {self.likelihood} likelihood is for lines and planes")
        if self.scatter and "scatter" in self.mean.parameters.names:
            raise InputError("the mean has a parameter named scatter, so another cannot be added")
        if not self.noise.additive and (
            given.errors or self.scatter or self.likelihood != "vertical"
        ):
            raise InputError(
                f"{self.noise.name} noise follows from the mean, so it takes no errors, scatter or "
                "other likelihood; counts that vary more are flagged, and their errors scaled"
            )
        if self.likelihood == "york" and given.limits:
            raise InputError("york is a χ², which has no place for limits; use another likelihood")
        if self.likelihood == "york" and self.scatter and not given.errors:
            raise InputError(NO_UNCERTAINTY)
        if data.cov is not None and jax.tree.leaves((data.xerr, data.yerr, data.rho)):
            raise InputError("cov holds all the errors; give it without xerr, yerr and rho")
        self._check_names()

    def bind(self, data: Data) -> Self:
        model = self.settle(data)
        return replace(model, mean=model.mean.bind(data))

    def with_grid(self, data: Data) -> Data:
        if not self.whole or data.grid is not None:
            return data
        return replace(data, grid=Grid(data.x, jnp.arange(len(data.y))))

    def check_resampling(self, method: str, data: Data) -> None:
        Model.check_resampling(self, method, data)
        if method in ("residual", "wild") and not self.noise.additive:
            raise InputError(
                f"the {method} bootstrap adds residuals to the mean, which would not give counts; "
                'use method="pairs" or "parametric"'
            )

    def standardise(self, data: Data) -> tuple[Objective, Sample]:
        form, raw = self.form, read_rows(data, self.mean.keys)
        mean = self.mean.scaled(raw, data, self.held, self.noise.additive)
        rows = mean.scaled_rows(raw, data)
        known, weights = lax.stop_gradient((rows, data.weights))
        scatter = mean.scatter_coordinate(known, weights) if self.scatter else None
        population = NormalPopulation()
        if self.likelihood == "marginal" and rows.has_x_errors:
            population = NormalPopulation.beside(known, weights, mean.grain(known))

        y_variance = jnp.ones_like(weights) if known.y_variance is None else known.y_variance
        impossible = jnp.any(raw.y < 0) & self.noise.counts
        rounding = jnp.zeros((), weights.dtype)
        if scatter is None:
            squares = known.y**2 / jnp.where(y_variance > 0, y_variance, jnp.inf)
            rounding += (8 * jnp.finfo(weights.dtype).eps) ** 2 * (weights @ squares)
            impossible |= jnp.any((y_variance == 0) & (not rows.has_x_errors))
        elif "scatter" in self.held:
            impossible |= (self.held["scatter"] == 0) & scatter.without_errors

        variances = np.r_[[True] * self.scatter, population.is_variance]
        objective = RegressionObjective(
            parameters=self.parameters,
            form=form,
            lower=jnp.append(mean.lower, np.where(variances, 0, -np.inf).astype(weights.dtype)),
            upper=jnp.append(mean.upper, np.full(len(variances), np.inf, weights.dtype)),
            status=first_failure((impossible, Status.BAD_INPUT), (True, mean.status)),
            rounding=rounding,
            mean=mean,
            law=self.noise,
            likelihood=self.likelihood,
            scatter=scatter,
            population=population,
        )
        return self._constrained(objective, Sample(rows, data.weights))
