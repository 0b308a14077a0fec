"""Percentile, expanded, basic and BCa intervals."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from bootfit.engine.designs import Scheme
from bootfit.results.intervals import normal_quantile, student_quantile
from bootfit.results.solved import Solved
from bootfit.runner.run import Results

METHODS = ("expanded", "percentile", "basic", "bca")


def ends(
    solved: Solved,
    scheme: Scheme,
    samples: np.ndarray,
    estimates: np.ndarray,
    gradients: Any,
    level: float,
    method: str,
) -> np.ndarray:
    """Shape (2, members, quantities), from samples of shape (members, quantities, replicates).

    ``gradients`` are those of each quantity in the parameters; only BCa needs them.
    """
    z = np.array([-1, 1])[:, None, None] * np.full(estimates.shape, normal_quantile(level))
    if method == "expanded":
        z = np.sign(z) * _expanded_quantile(solved, scheme, level)[:, None]
    if method == "bca":
        count = np.maximum(np.isfinite(samples).sum(2), 1)
        below = (
            (samples < estimates[..., None]).sum(2) + (samples <= estimates[..., None]).sum(2)
        ) / 2
        bias = special.ndtri(np.clip(below, 0.5, count - 0.5) / count)
        z = bias + (bias + z) / np.maximum(
            1 - _acceleration(solved, scheme, gradients) * (bias + z), 1e-9
        )
    found = np.stack(
        [_quantiles(samples[:, k], special.ndtr(z[:, :, k])) for k in range(z.shape[2])], 2
    )
    return 2 * estimates - found[::-1] if method == "basic" else found


def _expanded_quantile(solved: Solved, scheme: Scheme, level: float) -> np.ndarray:
    """t √(N / (N − P)): the spread of replicates is itself estimated, and is too small."""
    dof, shrinkage = solved.fits["dof"], solved.shrinkage
    if scheme.method == "parametric" and not (solved.fits_scatter or solved.estimates_noise):
        return np.full(len(dof), normal_quantile(level))
    if scheme.strata is not None or scheme.clusters is not None:
        dataset = solved.job.dataset

        def work(members: np.ndarray, _: int) -> Results:
            design = scheme.design(dataset, members)
            strata = (design.stratum_start == np.arange(design.stratum_start.shape[1])).sum(1)
            return {"units": design.n_units, "strata": strata}

        counts = {name: np.empty(len(dof)) for name in ("units", "strata")}
        solved.job.for_each_chunk(counts, work)
        units, strata = counts.values()
        if scheme.method in ("pairs", "residual") or scheme.clusters is not None:
            free = np.where(units > strata, units - strata, np.nan)
            dof, shrinkage = np.minimum(dof, free), np.maximum(shrinkage, units / free)
    # Redrawn residuals have been scaled up already; so has a noise estimated on N − P.
    scaled_up = scheme.method != "pairs" and not (
        scheme.method == "parametric" and solved.fits_scatter
    )
    return student_quantile(level, dof) * np.sqrt(shrinkage / solved.shrinkage**scaled_up)


def _acceleration(solved: Solved, scheme: Scheme, gradients: np.ndarray) -> np.ndarray:
    """From the skewness of the rows' influence, which needs no refit for each row."""
    job = replace(solved.job, dataset=scheme.rows_of(solved.job.dataset))

    def work(members: np.ndarray, width: int) -> Results:
        pulls = solved.unit_influence(job, scheme, members, width)[0]
        pulls = pulls @ np.swapaxes(gradients[members], 1, 2)
        spread = np.sqrt(np.sum(pulls**2, 1, keepdims=True))
        return {"acceleration": np.sum((pulls / np.where(spread > 0, spread, 1)) ** 3, 1) / 6}

    acceleration = np.zeros(gradients.shape[:2])
    # Symmetric noise has no skewness.
    if scheme.method in ("pairs", "residual"):
        job.for_each_chunk({"acceleration": acceleration}, work)
    return acceleration


def _quantiles(samples: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Linear quantiles of each row's finite samples, at ``shares`` of shape (2, rows)."""
    ordered, last = np.sort(samples, 1), np.maximum(np.sum(~np.isnan(samples), 1) - 1, 0)
    place = np.nan_to_num(shares) * last
    rows, below = np.arange(len(samples)), place.astype(int)
    low, high = ordered[rows, below], ordered[rows, np.minimum(below + 1, last)]
    return np.where(np.isnan(shares), np.nan, low + (place - below) * (high - low))
