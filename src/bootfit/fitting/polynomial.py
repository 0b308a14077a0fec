"""Fitting polynomials and polynomial surfaces."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from bootfit import models
from bootfit.core.data import Data
from bootfit.errors import InputError
from bootfit.fitting.common import Reader, RegressionOptions, solve
from bootfit.inputs.variables import about
from bootfit.results.polynomial import PolynomialFit


def fit_polynomial(
    x: Any,
    y: Any,
    degree: int,
    yerr: Any = None,
    *,
    xerr: Any = None,
    origin: Any = 0.0,
    scatter: bool = False,
    fixed: Mapping[str, Any] | None = None,
    **options: Unpack[RegressionOptions],
) -> PolynomialFit:
    """Fit y = Σ cᵢ (x − origin)ⁱ by least squares. The terms are named 1, x, x^2, ….

    Without errors the noise is estimated from the residuals; ``xerr`` is as for ``fit_curve``.
    ``scatter`` adds an intrinsic scatter, which is the one parameter that can be ``fixed``.
    The points are on the last axis, and ``options`` are those of every fit function.
    """
    read = Reader(options)
    (x, origin), y = about(read.variable("x", x), "origin", origin), read.variable("y", y)
    model = models.Polynomial(degree, origin, scatter=scatter, fixed=fixed, **read.choices())
    columns = Data(x, y, read.error("xerr", xerr, x), read.error("yerr", yerr, y))
    return solve(model, read.completed(columns), options)


def fit_surface(
    x: Any,
    y: Any,
    z: Any,
    degree: int | tuple[int, int] = 2,
    zerr: Any = None,
    *,
    xerr: Any = None,
    yerr: Any = None,
    origin: tuple[Any, Any] = (0.0, 0.0),
    scatter: bool = False,
    fixed: Mapping[str, Any] | None = None,
    **options: Unpack[RegressionOptions],
) -> PolynomialFit:
    """Fit z = Σ cᵢⱼ xⁱ yʲ about ``origin`` by least squares: terms 1, x, y, x^2, x*y, y^2, ….

    Parameters
    ----------
    x, y
        The points have their broadcast shape, so an image is one fit.
    z, zerr
        Values, which may be masked, and their errors. Further leading axes are a batch.
        Without ``zerr`` the noise is estimated from the residuals.
    xerr, yerr
        Errors in the points' places.
    degree
        The largest i + j, or a pair: the largest i and the largest j.
    """
    read = Reader(options)
    x, y, z = read.variable("x", x), read.variable("y", y), read.variable("z", z)
    try:
        points = np.broadcast_shapes(x.shape, y.shape)
    except ValueError:
        raise InputError(
            f"x has shape {x.shape} and y has shape {y.shape}; give both for every point or, "
            "for an image's axes, x and y[:, None]"
        ) from None
    if z.shape[-len(points) :] != points:
        raise InputError(f"z has shape {z.shape}, but x and y give points of shape {points}")
    if len(origin) != 2:
        raise InputError(f"origin must be a pair (x, y); got {origin!r}")
    (x, x_origin), (y, y_origin) = about(x, "origin", origin[0]), about(y, "origin", origin[1])
    model = models.Surface(
        tuple(degree) if isinstance(degree, list) else degree,
        (x_origin, y_origin),
        scatter=scatter,
        fixed=fixed,
        **read.choices(),
    )
    places = read.error("xerr", xerr, x), read.error("yerr", yerr, y)
    columns = Data((x, y), z, places if any(places) else None, read.error("zerr", zerr, z))
    return solve(model, read.completed(columns), options, points)
