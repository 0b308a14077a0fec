"""The models that ``bootfit.core`` solves."""

from bootfit.models.curve import Curve
from bootfit.models.likelihood import Likelihood
from bootfit.models.linear import Line, Plane
from bootfit.models.polynomial import Polynomial, Surface

__all__ = ["Curve", "Likelihood", "Line", "Plane", "Polynomial", "Surface"]
