"""What can be fitted: a ``Regression`` of any mean with any noise, or a ``Likelihood``."""

from bootfit.models.base import Model
from bootfit.models.function import FunctionMean
from bootfit.models.likelihood import Likelihood
from bootfit.models.linear import LinearMean
from bootfit.models.noise import Gaussian, Noise, Poisson, StudentT
from bootfit.models.polynomial import PolynomialMean
from bootfit.models.presets import Curve, Line, Plane, Polynomial, Surface
from bootfit.models.regression import Regression

__all__ = [
    "Curve",
    "FunctionMean",
    "Gaussian",
    "Likelihood",
    "Line",
    "LinearMean",
    "Model",
    "Noise",
    "Plane",
    "Poisson",
    "Polynomial",
    "PolynomialMean",
    "Regression",
    "StudentT",
    "Surface",
]
