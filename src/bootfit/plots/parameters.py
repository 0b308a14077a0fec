"""What is known about the parameters: the bootstrap's corner plot and the profile likelihood."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from bootfit.errors import InputError
from bootfit.plots.canvas import (
    ACCENT,
    FIT,
    INK,
    LEGEND,
    axes_for,
    literal,
    panels_for,
    single_fit,
    typed,
)
from bootfit.plots.frame import AxesOptions, Frame
from bootfit.plots.points import draw_density, ellipse
from bootfit.reports.escapes import printable
from bootfit.reports.rounding import Precision

MOST_DOTS = 5000
MOST_PARAMETERS = 12
#: What to write, and its style.
Text = tuple[str, dict[str, Any]]
SIGMAS = {1: "-", 2: "--", 3: ":"}


def corner(
    boot: Any,
    ax: Any = None,
    *,
    names: Sequence[str] | None = None,
    truths: Mapping[str, float] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Any:
    r"""The replicates of each free parameter and each pair, and optional true values.

    The ellipses lie 1, 2 and 3 σ from the replicates' mean, by their covariance. They enclose
    39%, 86% and 99% of a normal distribution in two dimensions.

    Parameters
    ----------
    boot
        The bootstrap of one fit.
    ax
        May also be axes of shape (P, P), for P parameters.
    names
        Up to 12 parameters to show; by default the free ones.
    truths, labels
        By parameter: a value to mark, and a label, which may hold mathematics.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> plots.corner(fit.bootstrap(), truths={"slope": 1}, labels={"slope": r"$\beta$"})
    """
    fit, truths, labels = single_fit(boot), truths or {}, labels or {}
    if boot is fit:
        raise InputError("a corner plot shows replicates; pass the result of fit.bootstrap()")
    names = _free_names(fit) if names is None else list(names)
    for name in {*names, *truths, *labels} - set(fit.names):
        raise InputError(f"{name!r} is not among the parameters: {', '.join(fit.names)}")
    if not 0 < (count := len(names)) <= MOST_PARAMETERS:
        raise InputError(f"a corner plot has room for 1 to {MOST_PARAMETERS} parameters")
    if boot.ok.sum() < 2:
        raise InputError("a corner plot needs at least two replicates that succeeded")
    samples = {name: boot.samples[name][boot.ok] for name in names}
    spans = {n: _span(samples[n], fit.params[n], truths.get(n, fit.params[n])) for n in names}
    texts = {name: (printable(name), literal(name)) for name in ["", *names]}
    texts |= {name: (typed(text), {}) for name, text in labels.items()}
    side = max(1.9 * count + 0.7, 4.0)
    panels = panels_for(ax, (count, count), (side, side))
    for (row, column), panel in np.ndenumerate(panels):
        x, y = names[column], names[row]
        if column > row:
            panel.set_axis_off()
            continue
        if column == row:
            _draw_histogram(panel, boot, x, samples[x], spans[x], texts[x])
        else:
            _draw_pair(panel, samples[x], samples[y], [spans[x], spans[y]])
            panel.plot(fit.params[x], fit.params[y], "+", color=INK, ms=8, zorder=4)
            panel.set_ylim(spans[y])
            if y in truths:
                panel.axhline(truths[y], color=ACCENT, lw=1)
        if x in truths:
            panel.axvline(truths[x], color=ACCENT, lw=1)
        panel.set_xlim(spans[x])
        _label_edges(panel, texts[x * (row == count - 1)], texts[y * (row > column == 0)])
    _draw_key(panels[0, -1], count > 1, bool(truths))
    figure = panels[0, 0].figure
    # Each aligned axis measures the ticks of all its fellows, so only those with labels are.
    figure.align_xlabels(panels[-1])
    figure.align_ylabels(panels[:, 0])
    return figure


def profile(
    result: Any,
    name: str | None = None,
    ax: Any = None,
    *,
    level: float = 0.95,
    values: Any = None,
    **options: Unpack[AxesOptions],
) -> Any:
    """The profile likelihood of a parameter, with its interval.

    Parameters
    ----------
    name
        The parameter; by default the first free one.
    level
        That of the interval.
    values
        Shape (n,): where to evaluate it; by default around the interval.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> plots.profile(fit, "scatter", level=0.68)
    """
    fit = single_fit(result)
    name = next(iter(_free_names(fit)), fit.names[0]) if name is None else name
    if name in fit.fixed:
        raise InputError(f"{name!r} is fixed, so it has no profile")
    found = fit.profile(name, values, level)
    interval = fit.interval(level)[name]
    if values is None and (finer := _finer(found.values, fit.params[name], interval)) is not None:
        found = fit.profile(name, finer, level)
    ax = axes_for(ax, (4.6, 3.4))
    frame = Frame(ax, options, found.values, np.nan_to_num(found.rise))
    ax.plot(found.values, found.rise, color=FIT, lw=1.6, label=found.method)
    ends = np.clip(interval, found.values.min(), found.values.max())
    sides = [side for side, end in zip(("below", "above"), interval, strict=True) if np.isinf(end)]
    title = f"{100 * level:.6g}% interval" + f", unbounded {' and '.join(sides)}" * bool(sides)
    if not np.isnan(ends).any():
        ax.axvspan(*ends, color=FIT, alpha=0.12, lw=0, label=title)
    ax.axhline(found.threshold, color="0.4", lw=0.8, ls="--")
    ax.axvline(fit.params[name], ymax=0.12, color=INK, lw=1, label="estimate")
    ax.set_ylim(0, 2.5 * found.threshold if values is None else None)
    ax.margins(x=0)
    ax.legend(loc="upper center", **LEGEND)
    return frame.finish(x=name, y="Δ(−2 ln L)")


def _finer(values: np.ndarray, estimate: float, interval: Any) -> np.ndarray | None:
    """More values, where even steps pass over the short side of a lopsided interval."""
    low, high = values.min(), values.max()
    reach = [abs(end - estimate) for end in interval if np.isfinite(end) and end != estimate]
    if not reach or min(reach) > (high - low) / 8:
        return None
    near = np.linspace(0, 2 * min(reach), 21)
    steps = np.r_[near, np.geomspace(near[-1], high - low, 30)]
    return np.unique(np.clip(np.r_[values, estimate - steps, estimate + steps], low, high))


def _free_names(fit: Any) -> list[str]:
    return [name for name in fit.names if name not in fit.fixed]


def _span(samples: np.ndarray, *marks: float) -> tuple[float, float]:
    """Nearly all the replicates and the marks; a few wild ones must not squash the rest."""
    low, high = np.quantile(samples, [0.002, 0.998])
    reach = min(3.3 * samples.std(), high - low)
    centre = np.clip(samples.mean(), low, high)
    low, high = min(low, centre - reach, *marks), max(high, centre + reach, *marks)
    margin = max(0.05 * (high - low), 1e-11 * abs(centre)) or 1.0
    return low - margin, high + margin


def _draw_histogram(
    ax: Any, boot: Any, name: str, samples: np.ndarray, span: Any, text: Text
) -> None:
    counts, edges = np.histogram(samples, int(np.clip(2 * len(samples) ** (1 / 3), 10, 60)), span)
    ax.stairs(counts, edges, fill=True, color=FIT, alpha=0.25)
    ax.stairs(counts, edges, color=FIT)
    value, error = boot.params[name], boot.stderr[name]
    ax.axvline(value, color=INK, lw=1)
    show = Precision.of(value, [error])
    title = f"{text[0]}\n" + f"{show(value)} ± {show(error)}".replace("-", "−")
    ax.set_title(title, fontsize="medium", **text[1])
    ax.tick_params(which="both", left=False, right=False)


def _draw_pair(ax: Any, x: np.ndarray, y: np.ndarray, span: Any) -> None:
    if len(x) > MOST_DOTS:
        draw_density(ax, x, y, span, bins=70)
    else:
        alpha = np.clip(500 / len(x), 0.15, 0.7)
        ax.plot(x, y, "o", color="0.4", ms=1.8, mew=0, alpha=alpha, rasterized=True)
    sx, sy = x.std(ddof=1), y.std(ddof=1)
    if sx > 0 and sy > 0:
        rho = np.corrcoef(x / sx, y / sy)[0, 1]
        for sigma, dashes in SIGMAS.items():
            outline = ellipse(x.mean(), y.mean(), sigma * sx, sigma * sy, rho)
            ax.plot(*outline.T, dashes, color=FIT, lw=1.2, zorder=3, gid=f"{sigma} sigma")


def _label_edges(ax: Any, x: Text, y: Text) -> None:
    for axis, (name, style) in ((ax.xaxis, x), (ax.yaxis, y)):
        axis.set_label_text(name, **style)
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axis.get_offset_text().set_visible(bool(name))
    ax.tick_params(labelbottom=bool(x[0]), labelleft=bool(y[0]), labelsize="small")
    ax.tick_params("x", labelrotation=45)


def _draw_key(ax: Any, ellipses: bool, truths: bool) -> None:
    keys = [Line2D([], [], color=INK, lw=1, label="estimate")]
    keys += [Line2D([], [], color=ACCENT, lw=1, label="true value")] * truths
    for sigma, dashes in SIGMAS.items() if ellipses else ():
        name = f"{sigma}σ: {-np.expm1(-(sigma**2) / 2):.0%} if normal"
        keys.append(Line2D([], [], color=FIT, lw=1.2, ls=dashes, label=name))  # type: ignore[arg-type]
    ax.legend(handles=keys, loc="upper right", **LEGEND)
