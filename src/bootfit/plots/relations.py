"""A fitted line, curve or plane among its data, and its residuals."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from bootfit.errors import InputError
from bootfit.plots.canvas import FIT, LEGEND, axes_for, label, single_fit
from bootfit.plots.grids import resolved, spanning
from bootfit.plots.points import Points, draw_points


def curve(
    result: Any,
    ax: Any = None,
    *,
    level: float = 0.95,
    method: str | None = None,
    errors: str | None = "auto",
    scatter: bool = True,
    legend: bool = True,
    color: Any = FIT,
) -> Any:
    """The data with a fit of one variable, its confidence band and its ±1σ scatter band.

    The band is ``result.band`` at this ``level`` and ``method``, so a bootstrap gets its own.
    ``errors`` is ``"bars"``, ``"ellipses"`` or None. By default correlated errors are ellipses,
    and the errors of over 1,000 points are left out. Both show 1σ.
    """
    fit = single_fit(result)
    variables = _variables(fit)
    if len(variables) != 1:
        raise InputError("this fit has several variables; use observed_vs_predicted")
    ax, (x,) = axes_for(ax), variables
    draw_points(ax, _points(fit, x, fit.data.y), errors)
    # A user's function may not be defined beyond the data, and a polynomial runs away there.
    margin = 0.04 * fit.model.mean.straight
    # A narrow peak is at some of the points, or at one of the parameters.
    hints = np.concatenate([x, *map(np.ravel, fit.params.values())])
    if fit.model.whole:  # another grid would change what the function computes
        (grid,) = jax.tree.leaves(fit._solved.job.dataset.grid(np.zeros(1, int)).x)[0]
        mean = fit.predict(grid)
    else:
        grid, mean = resolved(fit.predict, spanning(x, 256, margin), hints)
    band = result.band(grid, level=level, method=method)
    grid, mean, *ends = np.array([grid, mean, *band])[:, np.argsort(grid)]
    ax.plot(grid, mean, color=color, lw=1.6, zorder=3, label="fit")
    _draw_band(ax, grid, ends, f"{100 * level:.6g}% {band.method.removesuffix(' band')}", color)
    if scatter:
        _draw_scatter(ax, fit, grid, mean, color)
    label(ax, x=next(iter(fit.labels.values())), y=_response(fit))
    if legend:
        ax.legend(loc=_emptiest_corner(ax, x, fit.data.y), **LEGEND)
    return ax


def observed_vs_predicted(
    result: Any, ax: Any = None, *, errors: str | None = "auto", legend: bool = True
) -> Any:
    """A fit of several variables seen edge on. A plane's x errors are projected on its axis."""
    fit = single_fit(result)
    predicted = predicted_at_data(fit)
    ax = axes_for(ax, (4.6, 4.4))
    points = _points(fit, predicted, fit.data.y, projected=True)
    draw_points(ax, points, errors)
    grid = spanning(predicted, 128, 0.04)
    ax.plot(grid, grid, color=FIT, lw=1.6, zorder=3, label="fit")
    _draw_scatter(ax, fit, grid, grid, FIT)
    label(ax, x=f"predicted {_response(fit)}", y=f"observed {_response(fit)}")
    if legend:
        ax.legend(loc="upper left", **LEGEND)
    return ax


def residuals(result: Any, ax: Any = None, *, errors: str | None = "auto") -> Any:
    """Observed minus fitted, against x or, with several variables, against the prediction.

    For a line or plane, the bars include the x errors carried along the slopes.
    """
    fit = single_fit(result)
    predicted, variables = predicted_at_data(fit), _variables(fit)
    along, name = variables[0], next(iter(fit.labels.values()))
    if len(variables) > 1:
        along, name = predicted, f"predicted {_response(fit)}"
    ax = axes_for(ax, (5.2, 2.8))
    p = _points(fit, along, fit.data.y - predicted, projected=True)
    variance = np.maximum(p.xerr**2 + p.yerr**2 - 2 * p.rho * p.xerr * p.yerr, 0)
    draw_points(ax, p._replace(xerr=0 * along, yerr=np.sqrt(variance), rho=0 * along), errors)
    ax.axhline(0, color=FIT, lw=1.2, zorder=3)
    _draw_scatter(ax, fit, np.array([along.min(), along.max()]), np.zeros(2), FIT)
    label(ax, x=name, y="observed − fitted")
    return ax


def predicted_at_data(fit: Any) -> np.ndarray:
    _variables(fit)
    residuals = fit.residuals.ravel()
    return fit.data.y - residuals[~np.isnan(residuals)]


def _variables(fit: Any) -> list[np.ndarray]:
    if not (variables := jax.tree.leaves(fit.data.x)):
        raise InputError("a fit_likelihood result has no mean to draw; use profile")
    return variables


def _response(fit: Any) -> str:
    return [*fit.labels.values()][-1]


def _points(fit: Any, x: np.ndarray, y: np.ndarray, projected: bool = False) -> Points:
    """With ``projected``, the x errors become those of the prediction, where slopes are known."""
    data, zero = fit.data, np.zeros(len(x))

    def given(column: Any) -> np.ndarray:
        return zero if column is None else column

    names = fit.model.mean.keys or ()
    slopes = np.array([fit.params[name] if projected else 1.0 for name in names])
    if data.cov is not None:
        x_variance = np.einsum("i,nij,j->n", slopes, data.cov[:, :-1, :-1], slopes)
        xerr, yerr = np.sqrt(np.maximum(x_variance, 0)), np.sqrt(data.cov[:, -1, -1])
        rho = data.cov[:, :-1, -1] @ slopes / np.where(xerr * yerr > 0, xerr * yerr, 1)
    elif names:
        by_name = data.xerr if isinstance(data.xerr, Mapping) else {names[0]: data.xerr}
        parts = [b * given(by_name.get(name)) for b, name in zip(slopes, names, strict=True)]
        xerr, yerr = np.linalg.norm(parts, axis=0), given(data.yerr)
        rho = given(data.rho) * np.sign(slopes[0])
    else:
        own = [] if projected else jax.tree.leaves(data.xerr)
        xerr, yerr, rho = own[0] if own else zero, given(data.yerr), zero
    if fit.model.noise.counts:
        yerr = np.sqrt(np.maximum(predicted_at_data(fit), 0))
    return Points(x, y, xerr, yerr, rho, given(data.upper) - given(data.lower))


def _draw_band(ax: Any, x: np.ndarray, band: Any, name: str, color: Any) -> None:
    """An end that is infinite, or nearly, runs off the axes without stretching them."""
    limits, ends = ax.dataLim.frozen(), np.array(band)
    height = limits.height or abs(limits.y1) or 1.0
    name += ", unbounded" * bool(np.isinf(ends).any())
    shown = np.clip(ends, limits.y0 - 1e3 * height, limits.y1 + 1e3 * height)
    ax.fill_between(x, *shown, color=color, alpha=0.28, lw=0, zorder=1.5, label=name)
    ax.dataLim = limits
    near = (ends > limits.y0 - 2 * height) & (ends < limits.y1 + 2 * height)
    ax.update_datalim(np.stack([np.broadcast_to(x, ends.shape)[near], ends[near]], 1))


def _draw_scatter(ax: Any, fit: Any, x: np.ndarray, mean: np.ndarray, color: Any) -> None:
    if fit.model.form.has_scatter and (scatter := fit.params["scatter"]) > 0:
        ax.fill_between(x, mean - scatter, mean + scatter, color=color, alpha=0.07, lw=0, zorder=1)
        for side, name in ((-1, "intrinsic scatter"), (1, None)):
            ax.plot(x, mean + side * scatter, "--", color=color, lw=0.8, zorder=3, label=name)


def _emptiest_corner(ax: Any, x: np.ndarray, y: np.ndarray) -> str:
    """matplotlib's own search for a legend's place is slow, and blind to a density."""
    ax.autoscale_view()
    shares = (ax.transScale + ax.transLimits).transform(np.stack([x, y], 1))
    counts = np.histogram2d(shares[:, 0], shares[:, 1], 3, [(0, 1), (0, 1)])[0]
    corners = {"upper left": (0, 2), "upper right": (2, 2), "lower right": (2, 0)}
    corners["lower left"] = (0, 0)
    return min(corners, key=lambda name: counts[corners[name]])
