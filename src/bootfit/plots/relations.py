"""A fitted line, curve or plane among its data, and its residuals."""

from collections.abc import Mapping
from typing import Any, Unpack

import jax
import numpy as np

from bootfit.errors import InputError
from bootfit.plots.canvas import FIT, INK, axes_for
from bootfit.plots.dates import Abscissa, abscissa_of
from bootfit.plots.frame import AxesOptions, Frame
from bootfit.plots.grids import along, resolved
from bootfit.plots.groups import Group, groups_of
from bootfit.plots.legends import draw_legend, needs_a_margin
from bootfit.plots.points import Points, draw_points, include_errors, joined, kind_of_errors


def curve(
    result: Any,
    ax: Any = None,
    *,
    level: float = 0.95,
    method: str | None = None,
    errors: str | None = "auto",
    scatter: bool = True,
    legend: bool = True,
    color: Any = None,
    **options: Unpack[AxesOptions],
) -> Any:
    r"""The data with a fit of one variable, its confidence band and its ±1σ scatter.

    Parameters
    ----------
    result
        A fit or bootstrap, or a batch of up to 20, which share the panel.
    level, method
        Those of ``result.band``, so a bootstrap gets its own band.
    errors
        ``"bars"``, ``"ellipses"`` or None; both show 1σ. By default correlated errors are
        ellipses, and the errors of over 1,000 points are left out.
    scatter, legend
        Whether to draw the intrinsic scatter, and the legend.
    color
        The fit's colour, or for a batch a list with one for each fit.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> plots.curve(fit.bootstrap(), level=0.68, xscale="log", ylabel=r"$\Delta F/F$")
    """
    groups = groups_of(result, color)
    if len(_variables(fit := groups[0].fit)) != 1:
        raise InputError("this fit has several variables; use observed_vs_predicted")
    axis = abscissa_of(fit, options)
    parts = [_points(g.fit, axis.place(_variables(g.fit)[0]), g.fit.data.y) for g in groups]
    frame = _draw_data(ax, (5.2, 4.0), groups, parts, errors, options)
    marks = [_marks(parts)]
    for group in groups:
        if group.fit.ok:
            grid, mean = _trace(frame.ax, group.fit)
            band = group.result.band(grid, level=level, method=method)
            grid, mean, *ends = np.array([axis.place(grid), mean, *band])[:, np.argsort(grid)]
            _draw_mean(frame, grid, mean, group.colour, None if group.name else "fit")
            name = f"{100 * level:.6g}% {band.method.removesuffix(' band')}"
            _draw_band(frame, grid, np.array(ends), name, group.colour)
            sides = _draw_scatter(frame, group, grid, mean) if scatter else []
            marks += [np.array([grid, edge]) for edge in (mean, *ends, *sides)]
    return _finish(frame, axis, _response(fit), groups, marks if legend else None)


def observed_vs_predicted(
    result: Any,
    ax: Any = None,
    *,
    errors: str | None = "auto",
    legend: bool = True,
    **options: Unpack[AxesOptions],
) -> Any:
    """A fit of several variables seen edge on. A plane's x errors are projected on its axis.

    ``result``, ``errors`` and ``legend`` are as for ``curve``.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> plots.observed_vs_predicted(bootfit.fit_plane({"u": u, "v": v}, y))
    """
    groups = [group for group in groups_of(result) if group.fit.ok]
    parts = [_points(g.fit, predicted_at_data(g.fit), g.fit.data.y, True) for g in groups]
    frame = _draw_data(ax, (4.6, 4.4), groups, parts, errors, options)
    grid = along(frame.ax.xaxis, joined(parts).x, 128, 0.04)
    _draw_mean(frame, grid, grid, INK if result.shape else FIT, "fit")
    sides = [] if result.shape else _draw_scatter(frame, groups[0], grid, grid)
    marks = [_marks(parts), *(np.array([grid, edge]) for edge in (grid, *sides))]
    name = _response(groups[0].fit)
    axis = Abscissa(f"predicted {name}")
    return _finish(frame, axis, f"observed {name}", groups, marks if legend else None)


def residuals(
    result: Any,
    ax: Any = None,
    *,
    errors: str | None = "auto",
    legend: bool = True,
    **options: Unpack[AxesOptions],
) -> Any:
    """Observed minus fitted, against x or, with several variables, against the prediction.

    For a line or plane, the bars include the x errors carried along the slopes. ``result`` and
    ``errors`` are as for ``curve``. Only a batch has a ``legend``.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> figure, (top, bottom) = pyplot.subplots(2, sharex=True)
    >>> fit.plot(top, xlabel=""), plots.residuals(fit, bottom)
    """
    groups = [group for group in groups_of(result) if group.fit.ok]
    several = len(_variables(fit := groups[0].fit)) > 1
    axis = Abscissa(f"predicted {_response(fit)}") if several else abscissa_of(fit, options)
    parts = [_residual_points(group.fit, axis) for group in groups]
    frame = _draw_data(ax, (5.2, 2.8), groups, parts, errors, options)
    frame.ax.axhline(0, color=INK if result.shape else FIT, lw=1.2, zorder=3)
    frame.centre()
    if not result.shape:
        ends = np.array([parts[0].x.min(), parts[0].x.max()])
        _draw_scatter(frame, groups[0], ends, np.zeros(2))
    marks = [_marks(parts)] if legend and result.shape else None
    return _finish(frame, axis, "observed − fitted", groups, marks)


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
    if fit.model.noise.counts and fit.ok:
        yerr = np.sqrt(np.maximum(predicted_at_data(fit), 0))
    return Points(x, y, xerr, yerr, rho, given(data.upper) - given(data.lower))


def _residual_points(fit: Any, axis: Abscissa) -> Points:
    predicted, variables = predicted_at_data(fit), _variables(fit)
    x = axis.place(variables[0]) if len(variables) == 1 else predicted
    p = _points(fit, x, fit.data.y - predicted, projected=True)
    variance = np.maximum(p.xerr**2 + p.yerr**2 - 2 * p.rho * p.xerr * p.yerr, 0)
    return p._replace(xerr=0 * x, yerr=np.sqrt(variance), rho=0 * x)


def _marks(parts: list[Points]) -> np.ndarray:
    """The places that a legend must not cover, of shape (2, n)."""
    return np.array(joined(parts)[:2])


def _trace(ax: Any, fit: Any) -> tuple[np.ndarray, np.ndarray]:
    """Places along x, and the fit there."""
    if fit.model.whole:  # another grid would change what the function computes
        (grid,) = jax.tree.leaves(fit._solved.job.dataset.grid(np.zeros(1, int)).x)[0]
        return grid, fit.predict(grid)
    # A user's function may not be defined beyond the data, and a polynomial runs away there.
    margin = 0.04 * fit.model.mean.straight
    # A narrow peak is at some of the points, or at one of the parameters.
    (x,) = _variables(fit)
    hints = np.concatenate([x, *map(np.ravel, fit.params.values())])
    return resolved(fit.predict, along(ax.xaxis, x, 256, margin), hints)


def _draw_data(
    ax: Any,
    size: tuple[float, float],
    groups: list[Group],
    parts: list[Points],
    errors: str | None,
    options: AxesOptions,
) -> Frame:
    every = joined(parts)
    ax = axes_for(ax, (size[0] + 1.5, max(size[1], 4.0)) if needs_a_margin(groups) else size)
    frame, errors = Frame(ax, options, every.x, every.y), kind_of_errors(every, errors)
    for group, points in zip(groups, parts, strict=True):
        draw_points(ax, points, errors, crowd=len(every.x) * bool(group.name), **group.style)
    if errors:
        include_errors(frame, every)
    return frame


def _draw_mean(frame: Frame, x: np.ndarray, y: np.ndarray, color: Any, name: str | None) -> None:
    frame.ax.plot(x, y, color=color, lw=1.4, zorder=3, label=name)
    frame.include("fit", x, y)


def _draw_band(frame: Frame, x: np.ndarray, ends: np.ndarray, name: str, color: Any) -> None:
    name += ", unbounded" * bool(np.isinf(ends).any())
    # An infinite end cannot be drawn, so it goes far off the axes.
    limits = frame.ax.dataLim
    far = 1e3 * (limits.height or abs(limits.y1) or 1.0)
    shown = np.clip(ends, limits.y0 - far, limits.y1 + far)
    frame.ax.fill_between(x, *shown, color=color, alpha=0.25, lw=0, zorder=1.5, label=name)
    frame.include("band", x, ends)


def _draw_scatter(frame: Frame, group: Group, x: np.ndarray, mean: np.ndarray) -> list[np.ndarray]:
    """Returns the edges that it drew."""
    ax, fit, color = frame.ax, group.fit, group.colour
    if not (fit.model.form.has_scatter and (scatter := fit.params["scatter"]) > 0):
        return []
    sides = [mean - scatter, mean + scatter]
    if not group.name:  # several would blend into colours that are no group's
        ax.fill_between(x, *sides, color=color, alpha=0.07, lw=0, zorder=1)
    for side, name in zip(sides, ("intrinsic scatter", None), strict=True):
        ax.plot(x, side, "--", color=color, lw=0.8, zorder=3, label=name)
    frame.include("band", x, sides)
    return sides


def _finish(
    frame: Frame, x: Abscissa, y: str, groups: list[Group], marks: list[np.ndarray] | None
) -> Any:
    """There is a legend if there are ``marks`` for it to avoid."""
    x.set_ticks(frame.ax)
    frame.set_range()
    frame.finish(x=x.name, y=y)
    if marks is not None:
        draw_legend(frame, groups, *np.concatenate(marks, 1))
    return frame.ax
