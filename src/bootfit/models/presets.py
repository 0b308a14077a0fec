"""The usual regressions, by name. ``noise`` and ``robust`` are as for the fit functions."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict, Unpack

from bootfit.models.function import FunctionMean
from bootfit.models.linear import LinearMean
from bootfit.models.mean import Mean
from bootfit.models.noise import Noise, choose_noise
from bootfit.models.polynomial import PolynomialMean
from bootfit.models.regression import Regression

Values = Mapping[str, Any] | None


class Choices(TypedDict, total=False):
    """What every preset takes by keyword, unless it has a place of its own for it."""

    noise: str | Noise
    robust: bool
    likelihood: str | None
    scatter: bool
    fixed: Values
    priors: Values
    errors: str | None


def Plane(
    likelihood: str | None = None,
    pivot: Any = 0.0,
    fixed: Values = None,
    robust: bool = False,
    *,
    predictors: tuple[str, ...] = (),
    noise: str | Noise = "gaussian",
    scatter: bool | None = None,
    priors: Values = None,
    errors: str | None = None,
) -> Regression:
    """y = intercept + Σ slope × (x − pivot) ± scatter; counts have no scatter."""
    law = choose_noise(noise, robust)
    if not law.additive and likelihood == "marginal":
        likelihood = None
    if scatter is False and law.additive:  # the scatter's coordinate is kept, and held at 0
        scatter, fixed = True, {**(fixed or {}), "scatter": 0.0}
    scatter = law.additive if scatter is None else bool(scatter)
    return Regression(
        LinearMean(pivot, predictors), law, likelihood, scatter, fixed, priors, errors=errors
    )


def Line(*arguments: Any, predictors: tuple[str, ...] = ("slope",), **options: Any) -> Regression:
    """y = intercept + slope × (x − pivot) ± scatter: a ``Plane`` with one predictor."""
    return Plane(*arguments, predictors=predictors, **options)


def Polynomial(degree: Any, origin: Any = 0.0, **choices: Unpack[Choices]) -> Regression:
    """y = Σ cᵢ (x − origin)ⁱ up to ``degree``, with the terms named 1, x, x^2, …."""
    return _regression(PolynomialMean(degree, origin), **choices)


def Surface(degree: Any, origin: Any = 0.0, **choices: Unpack[Choices]) -> Regression:
    """z = Σ cᵢⱼ xⁱ yʲ about ``origin``, for ``Data(x=(x, y), y=z)``."""
    return _regression(PolynomialMean(degree, origin, "xy"), **choices)


def Curve(
    function: Callable[..., Any] | None,
    start: Mapping[str, Any],
    bounds: Values = None,
    fixed: Values = None,
    scatter: bool = False,
    *,
    order: tuple[str, ...] = (),
    shapes: tuple[tuple[int, ...], ...] | None = None,
    whole: bool = False,
    shear: Any = None,
    **choices: Any,
) -> Regression:
    """y = ``function(x, **params)``. A name in ``fixed`` is a parameter, even without a start."""
    named = dict.fromkeys([*start, *(fixed or ())])
    order = order or tuple(name for name in named if not (scatter and name == "scatter"))
    mean = FunctionMean(
        function, start, bounds, order=order, shapes=shapes, whole=whole, shear=shear
    )
    return _regression(mean, fixed=fixed, scatter=scatter, **choices)


def _regression(
    mean: Mean,
    noise: str | Noise = "gaussian",
    robust: bool = False,
    likelihood: str | None = None,
    scatter: bool = False,
    fixed: Values = None,
    priors: Values = None,
    errors: str | None = None,
) -> Regression:
    return Regression(
        mean, choose_noise(noise, robust), likelihood, bool(scatter), fixed, priors, errors=errors
    )
