"""Any mean with any noise."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bootfit.core.data import Data, Grid, Sample, unequally_weighted
from bootfit.core.objective import STATIC, Form, Objective
from bootfit.core.parameters import Parameters
from bootfit.core.resample import OF_ROWS
from bootfit.core.status import Status, first_failure
from bootfit.errors import InputError
from bootfit.models.base import Model
from bootfit.models.combinations import Given, check_combination
from bootfit.models.correlation import decorrelate
from bootfit.models.error_laws import ErrorLaws, errors_vary_with_values
from bootfit.models.mean import Mean, ScaledMean
from bootfit.models.mixture import fit_mixture, shape_matters
from bootfit.models.noise import Gaussian, Noise, StudentT
from bootfit.models.objective import RegressionObjective
from bootfit.models.population import WIDTH_GRAIN, Population
from bootfit.models.rows import Row, by_axis, multipliers, read_batch, read_rows
from bootfit.models.tracing import NEEDS_SECOND_DERIVATIVES

#: With more predictors, a mixture is not fitted again beside the plane.
MOST_FITTED_AXES = 2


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
        What is assumed of the true x, by the name of the likelihood that results: nothing in
        ``"conditional"``; a mixture of normals in ``"mixture"``, and one in ``"marginal"``. It is
        uniform in ``"vertical"``, uniform along the line in ``"orthogonal"``, and fitted for each
        row in ``"york"``. With x errors the default is the first, or with limits the second.
    scatter
        Whether to fit an intrinsic scatter along y, as the parameter ``scatter``. Where no errors
        are given, limits, priors and any noise but ``Gaussian`` or ``Poisson`` imply one.
    fixed, priors
        By name: values to hold, and the ``(centre, width)`` of Gaussian constraints.
    errors
        ``"auto"`` moves errors that follow the observed value to the fitted one, and ``"given"``
        does not. The default is the first, unless a ``population`` is named.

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
    errors: str | None = field(default=None, kw_only=True, metadata=STATIC)
    given: Given | None = field(default=None, kw_only=True, metadata=STATIC)

    # What it is

    @cached_property
    def parameters(self) -> Parameters:  # type: ignore[override]
        return self.mean.parameters + Parameters.scalars(["scatter"] * self.scatter)

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.mean.kind

    @property
    def likelihood(self) -> str:  # type: ignore[override]
        if self.population is not None:
            return self.population
        given = self.given or Given()
        if given.x_errors and given.censored:
            return "mixture"
        if given.x_errors and (self.mean.straight or self.scatter or self.noise.robust):
            return "conditional"
        if self.mean.straight and self.noise.additive:
            return "marginal"
        return "vertical" if self.scatter or given.censored or not self.noise.additive else "york"

    @property
    def adjusts(self) -> bool:
        """Whether each row is referred to its most probable place on a curve."""
        wanted = self.population in (None, "conditional") and not self.mean.straight
        return wanted and self._given.x_errors and not self._given.censored

    @property
    def is_revised(self) -> bool:
        return self.population is None and self._given.x_errors

    @property
    def seeks_error_laws(self) -> bool:  # type: ignore[override]
        choice = self.errors or ("auto" if self.population is None else "given")
        return choice == "auto" and self._given.uneven_errors and not self._given.correlated

    @property
    def may_move_errors(self) -> bool:  # type: ignore[override]
        return self.seeks_error_laws or self._given.relative

    @property
    def _given(self) -> Given:
        assert self.given is not None
        return self.given

    @cached_property
    def form(self) -> Form:  # type: ignore[override]
        given = self._given
        least_squares = self.likelihood == "york" and self.noise == Gaussian()
        form = self.mean.form(least_squares, given.x_errors)._replace(
            n_mean=self.mean.parameters.size,
            has_scatter=self.scatter,
            least_squares=least_squares,
            estimates_noise=least_squares and not given.errors,
            has_reference=self.likelihood == "conditional" and given.x_errors,
        )
        return form._replace(dense=True, costly_hessian=True) if given.correlated else form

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

    def with_start(self, start: Mapping[str, Any]) -> Self:
        return replace(self, mean=self.mean.with_start(start))

    def informed_by(self, bound: Self) -> Self:
        return replace(self, mean=self.mean.informed_by(bound.mean))

    def as_likelihood(self) -> Self:
        default = "marginal" if self.mean.straight and self.noise.additive else None
        population = default if self.population in (None, "conditional") else self.population
        return replace(self, population=population, errors="given")

    def options(self) -> dict[str, Any]:
        """Each preset's first keywords are always there, and the rest only where they are used."""
        options = {
            "likelihood": self.population,
            "fixed": self.fixed,
            "robust": self.noise == StudentT(),
            "scatter": self.scatter,
            "noise": None if self.noise in (Gaussian(), StudentT()) else self.noise.name,
            "priors": self.priors,
            "errors": self.errors,
        }
        defaults = dict.fromkeys(options) | {"robust": False, "scatter": self.mean.straight}
        always = self.mean.always_stored
        used = {k: v for k, v in options.items() if k in always or v is not defaults[k]}
        return used | self.mean.options()

    # Meeting the data

    def settle(self, data: Data, batch: tuple[int, ...] = ()) -> Self:
        if self.given is not None:
            return self
        given = Given.of(data)
        # Without errors, only plain least squares can do without a scale for its noise.
        unusual = self.noise != Gaussian() or given.censored or bool(self.priors)
        scatter = self.scatter or (unusual and self.noise.additive and not given.errors)
        mean = self.mean.settle(data, self.fixed or {}, batch)
        model = replace(self, mean=mean, scatter=bool(scatter), given=given)
        check_combination(model, data, given)
        model._check_names()
        return model

    def suited_to(self, batches: Callable[[], Iterator[Data]]) -> Self:
        def in_any(test: Callable[[Row, np.ndarray], Any]) -> bool:
            with np.errstate(all="ignore"):
                return any(
                    np.any(test(read_batch(data, self.mean.keys), multipliers(data)))
                    for data in batches()
                )

        model = self
        if self.seeks_error_laws and not in_any(errors_vary_with_values):
            model = replace(model, given=self._given._replace(uneven_errors=False))
        optional = self.population is None and self.likelihood == "mixture" and self.mean.straight
        if optional and len(self.mean.keys or ()) <= MOST_FITTED_AXES and not in_any(shape_matters):
            model = replace(model, population="marginal", errors=self.errors or "auto")
        return model

    def bind(self, data: Data) -> Self:
        model = self.settle(data)
        bound = replace(model, mean=model.mean.bind(data))
        if bound.form.first_order and not bound.form.least_squares:
            raise InputError(NEEDS_SECOND_DERIVATIVES)
        return bound

    def with_grid(self, data: Data) -> Data:
        if not self.whole or data.grid is not None:
            return data
        return replace(data, grid=Grid(data.x, jnp.arange(len(data.y))))

    def check_resampling(self, method: str, data: Data) -> None:
        Model.check_resampling(self, method, data)
        if method not in OF_ROWS and data.truncated is not None:
            raise InputError(f'the {method} bootstrap would ignore the truncation; use "pairs"')
        if method not in ("residual", "parametric") and data.ycov is not None:
            raise InputError(
                f'the {method} bootstrap cannot keep to ycov; use "residual" or "parametric"'
            )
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
        population = self._population(Sample(rows, data.weights), mean)

        y_variance = jnp.ones_like(weights) if known.y_variance is None else known.y_variance
        impossible = jnp.any(raw.y < 0) & self.noise.counts
        rounding = jnp.zeros((), weights.dtype)
        if scatter is None:
            squares = known.y**2 / jnp.where(y_variance > 0, y_variance, jnp.inf)
            rounding += (8 * jnp.finfo(weights.dtype).eps) ** 2 * (weights @ squares)
            impossible |= jnp.any((y_variance == 0) & (not rows.has_x_errors))
        elif "scatter" in self.held:
            impossible |= (self.held["scatter"] == 0) & scatter.without_errors

        sample, correlation = Sample(rows, data.weights), None
        if data.ycov is not None:
            correlation, sample = decorrelate(data.ycov, sample, mean.scale[-1], self.rotates)
            impossible |= ~jnp.all(sample.rows.y_variance > 0) | unequally_weighted(data)
            impossible |= jnp.any(data.counts * (data.counts - 1) != 0)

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
            adjusts=self.adjusts,
            correlation=correlation,
            laws=self._error_laws(data, rows),
            moved_by=jnp.zeros_like(mean.scale),
        )
        return self._constrained(objective, sample)

    @property
    def rotates(self) -> bool:
        """Whether the modes of correlated rows must allow for a scatter."""
        return self.scatter and self.likelihood != "york"

    def _population(self, sample: Sample, mean: ScaledMean) -> Population:
        if self.likelihood not in ("marginal", "mixture") or not sample.rows.has_x_errors:
            return Population()
        (rows, weights), known = sample[:2], lax.stop_gradient(sample[:2])
        if self.likelihood == "marginal":
            return Population.fitted(*known, mean.grain(known[0]), WIDTH_GRAIN)
        mixture = fit_mixture(rows, weights)
        if not self.mean.straight or len(rows.x) > MOST_FITTED_AXES:
            return Population(held=mixture.moments(), mixture=mixture)
        apart = shape_matters(*known) | (self.population is not None)
        population = Population.fitted(rows, weights, mean.grain(known[0]), 1.0)
        return population.as_mixture(mixture, apart, rows, weights)

    def _error_laws(self, data: Data, rows: Row) -> ErrorLaws | None:
        if not self.may_move_errors:
            return None
        each = enumerate(by_axis(data, self.mean.keys, data.xshare, data.yshare))
        shares = {k: share for k, share in each if share is not None}
        uncertain = (i for i, j in rows.cov if i == j and i not in shares)
        return ErrorLaws(shares, tuple(uncertain) if self.seeks_error_laws else ())
