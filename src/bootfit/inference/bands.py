"""Bands that hold the true mean, or a new point."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
lazy from scipy.optimize import elementwise

from bootfit.batch import programs, statistics
from bootfit.batch.chunks import pad_lanes
from bootfit.batch.designs import Scheme
from bootfit.batch.devices import double_precision
from bootfit.errors import InputError
from bootfit.inference import fit_intervals
from bootfit.inference.bootstrap_intervals import Rule, failure_note
from bootfit.inference.intervals import (
    Interval,
    normal_quantile,
    student_quantile,
    tail_probability,
)
from bootfit.inference.predictions import Piece, over_points
from bootfit.inference.solved import Solved
from bootfit.inputs.columns import Column, read_column
from bootfit.inputs.units import error_in_unit
from bootfit.models.noise import Noise

#: A prediction band averages over this many values of the scatter, in its interval at this level.
SCATTER_NODES, SCATTER_RANGE = 32, 0.9999
#: The most standard errors by which the data are believed to favour a negative σ².
DEEPEST_BELOW_ZERO = 0.5
#: A bootstrap's band rests on no more replicates than this.
MOST_REPLICATES = 50_000
POINTS_AT_ONCE = 2**15


def of_mean(
    solved: Solved,
    x: list[np.ndarray],
    level: float,
    method: str | None = None,
    clusters: Any = None,
) -> np.ndarray:
    """The mean and the half-width of its confidence band, of shape (2, members, *points)."""
    scheme, fits = fit_intervals.sandwich_scheme(solved, method, clusters), solved.fits
    by_sandwich = fits["by_sandwich"] | (method == "sandwich")
    cov = fit_intervals.sandwich(solved, scheme) if method == "sandwich" else fits["theta_cov"]
    usual = solved.standard_errors_at(level)

    def summariser(members: np.ndarray, width: int) -> Callable[[Piece], Any]:
        units = solved.units(members, width, scheme) if by_sandwich[members].any() else None

        def summarise(piece: Piece) -> Any:
            reach = usual[members]
            if units is not None:
                t = student_quantile(level, units.dof(piece.gradient, fits["dof"][members]))
                reach = np.where(by_sandwich[members, None], t, reach)
            return piece.mean, reach * np.sqrt(piece.variance(cov[members]))

        return summarise

    return over_points(solved, x, summariser, 2)


def from_fit(
    solved: Solved,
    x: list[np.ndarray],
    level: float,
    kind: str,
    yerr: Any,
    method: str | None,
    clusters: Any,
) -> Interval:
    if kind not in ("confidence", "prediction"):
        raise InputError(f'kind must be "confidence" or "prediction"; got {kind!r}')
    mean, reach = of_mean(solved, x, level, method, clusters)
    noise = solved.job.model.noise
    if kind == "prediction" and noise is not None and not noise.additive:
        return _for_new_counts(solved, level, mean, reach, yerr)
    if kind == "prediction":
        y = solved.job.dataset.columns.y
        new = error_in_unit(
            read_column("yerr", yerr), Column("y", solved.shaped(mean), unit=y.unit)
        )
        try:
            error = np.broadcast_to(new.values, np.shape(solved.shaped(mean)))
        except ValueError:
            raise InputError(f"yerr has shape {new.shape}, but x has {x[0].shape}") from None
        flat = (np.reshape(a, (len(mean), -1)) for a in (reach, error))
        reach = with_new_point(solved, level, *flat).reshape(mean.shape)
    source = "sandwich " * (method == "sandwich")
    return Interval(
        solved.shaped(mean - reach), solved.shaped(mean + reach), f"{source}{kind} band"
    )


def from_replicates(
    solved: Solved,
    scheme: Scheme,
    thetas: np.ndarray,
    x: list[np.ndarray],
    level: float,
    method: str | None,
) -> Interval:
    """``thetas`` has shape (replicates, members, P), with NaN for a replicate that failed."""
    thetas = np.moveaxis(thetas[:MOST_REPLICATES], 0, 1)

    def summariser(members: np.ndarray, width: int) -> Callable[[Piece], Any]:
        rule = Rule(solved, scheme, members, width, level, method)

        def summarise(piece: Piece) -> Any:
            samples = piece.launch(programs.predict_each, thetas[pad_lanes(members, width)])
            return *rule.ends(samples, piece.mean, lambda: piece.gradient), np.isnan(samples).sum(2)

        return summarise

    low, high, failed = over_points(solved, x, summariser, 3, thetas.shape[1])
    most = failed.reshape(len(failed), -1).max(1, initial=0).astype(int)
    note = failure_note(most, thetas.shape[1], low, high)
    return Interval(
        solved.shaped(low), solved.shaped(high), f"{method or 'expanded'} bootstrap band", note
    )


def spread_of_replicates(solved: Solved, thetas: np.ndarray, x: list[np.ndarray]) -> np.ndarray:
    """The standard deviation of the replicates' means, of shape (members, *points)."""
    thetas = np.moveaxis(thetas[:MOST_REPLICATES], 0, 1)

    def summariser(members: np.ndarray, width: int) -> Callable[[Piece], Any]:
        def summarise(piece: Piece) -> Any:
            samples = piece.launch(programs.predict_each, thetas[pad_lanes(members, width)])
            return [np.ma.masked_invalid(samples).std(2, ddof=1).filled(np.nan)]

        return summarise

    return over_points(solved, x, summariser, 1, thetas.shape[1])[0]


def _for_new_counts(
    solved: Solved, level: float, mean: np.ndarray, reach: np.ndarray, yerr: Any
) -> Interval:
    """Quantiles of the negative binomial whose variance is a count's plus that of its mean."""
    if np.any(yerr):
        raise InputError("a count's noise follows from its mean, so it takes no yerr")
    each = np.s_[:, *[None] * (mean.ndim - 1)]
    mean, error = np.maximum(mean, 1e-300), reach / solved.standard_errors_at(level)[:, 0][each]
    share = np.clip(mean / (solved.fits["inflation"][each] * mean + error**2), 1e-12, 1 - 1e-9)
    ends = scipy.stats.nbinom.interval(level, np.maximum(mean * share / (1 - share), 1e-12), share)
    return Interval(solved.shaped(ends[0]), solved.shaped(ends[1]), "prediction band")


def with_new_point(solved: Solved, level: float, reach: np.ndarray, yerr: np.ndarray) -> np.ndarray:
    """The half-width of a prediction band, from that of the confidence band."""
    fits, usual = solved.fits, solved.standard_errors_at(level)
    scatter = fits["params"][:, -1:] if solved.form.has_scatter else 0.0
    factor, dispersion = fits["inflation"][:, None], fits["dispersion"][:, None]
    yerr, noise = yerr * np.reshape(fits.get("error_scale", 1), (-1, 1)), solved.job.model.noise
    assert noise is not None
    with double_precision():
        tails = float(noise.tail_quantile(jnp.asarray(tail_probability(level)))) / normal_quantile(
            level
        )
    if solved.form.estimates_noise:
        return np.hypot(reach, usual * np.sqrt(dispersion + yerr**2))
    if not solved.fits_scatter:
        return np.hypot(
            reach, tails * usual * np.sqrt(dispersion * factor * (scatter**2 + yerr**2))
        )

    errors = solved.at_optima(statistics.error_variance)[:, None]
    # With no errors beside it, Student's t allows for the doubt in the scatter exactly.
    half = np.hypot(reach, tails * usual * np.sqrt(factor * scatter**2 + yerr**2))
    doubtful = np.flatnonzero(
        (errors > 1e-6 * scatter**2) & (reach.max(1, keepdims=True, initial=0) > 0)
    )
    if len(doubtful):
        if "scatter distribution" not in solved.remembered:
            solved.remembered["scatter distribution"] = _scatter_distribution(solved, errors)
        variances, shares = solved.remembered["scatter distribution"]
        # The mean's variance grows with the rows' total variance.
        growth = (variances + errors) / (scatter**2 + errors)
        for first in range(0, len(doubtful) * half.shape[1], POINTS_AT_ONCE):
            places = np.arange(first, min(first + POINTS_AT_ONCE, len(doubtful) * half.shape[1]))
            member, point = doubtful[places // half.shape[1]], places % half.shape[1]
            of_fit = (reach[member, point, None] / (usual[member] * tails)) ** 2 * growth[member]
            sd = np.sqrt(of_fit + variances[member] + yerr[member, point, None] ** 2)
            half[member, point] = _mixture_reach(sd, shares[member], level, noise)
    return half


def _scatter_distribution(solved: Solved, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values of σ², and the share of each in the distribution whose quantiles are its intervals.

    That is Φ(±√rise) along the restricted profile, with all that lies below 0 placed at 0.
    """
    ends = fit_intervals.profile_intervals(solved, SCATTER_RANGE, ["scatter"])["scatter"]
    errors = np.maximum(errors, np.finfo(float).tiny)
    low, high = (np.log(np.reshape(end, (-1, 1)) ** 2 + errors) for end in ends)
    places = low + np.minimum(high - low, 20) * np.linspace(0, 1, 2 * SCATTER_NODES + 1)
    variances = np.maximum(np.exp(places) - errors, 0)
    edges, middles = variances[:, ::2], variances[:, 1::2]
    rise = np.nan_to_num(fit_intervals.rise_of(solved, "scatter", np.sqrt(edges)), nan=np.inf)
    best = fit_intervals.restricted_minimum(solved)[0][:, None] ** 2

    # A minimum at 0 is the foot of a parabola, whose own minimum lies ``depth`` lower.
    with np.errstate(invalid="ignore", divide="ignore"):
        first, second = rise[:, 4:5], rise[:, 8:9]
        depth = (4 * first - second) ** 2 / (8 * np.maximum(second - 2 * first, 0))
    rise += np.where(best == 0, np.fmin(depth, DEEPEST_BELOW_ZERO**2), 0)
    below = np.maximum.accumulate(
        scipy.special.ndtr(np.where(edges < best, -1, 1) * np.sqrt(rise)), 1
    )
    return np.c_[edges[:, 0], middles, edges[:, -1]], np.diff(below, prepend=0, append=1)


@lru_cache(8)
def _tabulated_tails(noise: Noise) -> tuple[np.ndarray, np.ndarray]:
    z = np.r_[0, np.geomspace(1e-3, 1e6, 4000)]
    with double_precision():
        return z, np.maximum(noise.log_cdf(jnp.asarray(-z)), -700)


def _mixture_reach(sd: np.ndarray, shares: np.ndarray, level: float, noise: Noise) -> np.ndarray:
    """The central half-width of a mixture of the noise at each row of widths ``sd``."""
    z, log_tails = _tabulated_tails(noise)

    def excess(reach: np.ndarray, row: np.ndarray) -> np.ndarray:
        tails = np.exp(np.interp(reach[..., None] / sd[row.astype(int)], z, log_tails))
        return np.sum(tails * shares[row.astype(int)], -1) / tail_probability(level) - 1

    widest = z[np.argmax(log_tails < np.log(tail_probability(level)))] * sd.max(1)
    rows = np.arange(len(sd))
    return elementwise.find_root(excess, (0, widest), args=(rows,), tolerances={"xrtol": 1e-7}).x
