"""Fitting polynomials and polynomial surfaces."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from bootfit import models
from bootfit.core.data import Data
from bootfit.errors import InputError
from bootfit.fitting.jobs import solve
from bootfit.fitting.options import Reader, RegressionOptions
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

    Parameters
    ----------
    x, y : array of shape (…, N), or column name
        The points, as for ``fit_line``; leading axes are a batch.
    degree : int
        The largest power.
    yerr, xerr : number, array of shape (…, N) or ``bootfit.relative``
        1σ errors. Without either, the noise is estimated from the residuals.
    origin : number, array of shape (…) or date
        The x about which the terms are taken. A date is also the zero of x's days.
    scatter : bool
        Also fit an intrinsic scatter along y.
    fixed : dict
        The scatter is the one parameter that can be held, as in ``{"scatter": 0.1}``.
    **options
        ``data``, ``by``, ``weights``, ``robust``, ``upper`` and the other options of every fit.

    Returns
    -------
    PolynomialFit
        With a parameter of shape (…) for each term.

    Examples
    --------
    >>> fit = bootfit.fit_polynomial([0, 1, 2, 3, 4], [0, 3, 4, 3, 0.1], degree=2)
    >>> print(f"{fit.peak().position['x']:.1f}")
    2.0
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
    """Fit z = Σ cᵢⱼ xⁱ yʲ about ``origin`` by least squares: terms ``1, x, y, x^2, x*y, …``.

    Parameters
    ----------
    x, y : arrays, or column names
        The points have their broadcast shape, such as (N,) or an image's, and are one fit.
    z : array of shape (…, points), or column name
        The values, which may be masked. Further leading axes are a batch.
    degree : int or (int, int)
        The largest i + j, or a pair: the largest i and the largest j.
    zerr : number, array like z, or ``bootfit.relative``
        1σ errors. Without any, the noise is estimated from the residuals.
    xerr, yerr : number or array like z
        Errors in the points' places.
    origin : pair of numbers or dates
        The x and y about which the terms are taken.
    scatter, fixed
        As for ``fit_polynomial``.
    **options
        ``data``, ``by``, ``weights``, ``robust``, ``upper`` and the other options of every fit.

    Returns
    -------
    PolynomialFit
        With a parameter of shape (…) for each term.

    Examples
    --------
    >>> x, y = np.arange(5), np.arange(4)[:, None]
    >>> fit = bootfit.fit_surface(x, y, 10 - (x - 1.5) ** 2 - (y - 2) ** 2, zerr=0.1)
    >>> print(f"{fit.peak().position['x']:.1f}")
    1.5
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
