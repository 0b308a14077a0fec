"""How far the simple model lies from the full fit, measured by that fit's covariance.

This serves where the estimate maximises no one likelihood, and to share a test among groups.
"""

from typing import NamedTuple

import numpy as np

from bootfit.batch import statistics
from bootfit.core.status import Flag
from bootfit.inference.nesting import Pair, free_names, free_places, held_scatter, rows
from bootfit.inference.solved import Solved

#: How often the groups are weighed again, as their noises would be in a joint fit.
REWEIGHTINGS = 8


class NoiseSize(NamedTuple):
    """What each member's noise was estimated from."""

    #: Infinite where the noise is known.
    dof: np.ndarray
    #: By this much the maximum-likelihood variance falls short: N / (N − P).
    shrinkage: np.ndarray
    #: Whether the members of one test each have their own.
    separate: bool


class Distances(NamedTuple):
    #: Each member's squared distance, in standard errors.
    squares: np.ndarray
    #: With M the member's block of the test's projection: tr M, its share of the dof, and tr M².
    share: np.ndarray
    square_share: np.ndarray


def noise_size(pair: Pair) -> NoiseSize:
    full = pair.full
    fits, shared = full.fits, full.job.shared
    own_scatter = full.fits_scatter and "scatter" not in shared
    dof, used = full.noise_dof, full.n - fits["dof"]
    if shared and own_scatter:
        used = pair.size(full, free_names(full)) / pair.ok.sum() + 0 * used
        dof = (full.job.dataset.census.counts - used) * np.maximum(fits.get("evenness", 1), 0.5)
    shrinkage = 1 + used / dof if full.fits_scatter else np.ones(len(dof))
    dof = np.where(fits["scaled"] | full.fits_scatter | full.form.estimates_noise, dof, np.inf)
    if "sandwich_dof" in fits:
        added = [name for name in free_names(full) if name not in free_names(pair.simple)]
        least = fits["sandwich_dof"][:, list(map(full.index, added or free_names(full)))].min(1)
        dof, shrinkage = (np.where(fits["by_sandwich"], *a) for a in ((least, dof), (1, shrinkage)))
    return NoiseSize(dof, shrinkage, pair.joint and (own_scatter or not shared))


def shortfall(solved: Solved) -> np.ndarray:
    """χ² / N where a fitted scatter is 0, and otherwise 1.

    Student's t allows for a variance that may come out too small, which the bound prevents.
    Without this factor a test of few rows would reject far too rarely.
    """
    columns, at_zero = solved.job.dataset.columns, solved.flagged(Flag.SCATTER_AT_ZERO)
    if columns.is_censored or solved.robust or not (solved.fits_scatter and at_zero.any()):
        return np.ones(len(at_zero))
    squares, n = solved.at_optima(statistics.sum_of_squares), solved.n
    if "scatter" in solved.job.shared:
        squares = squares[solved.ok].sum()
    elif solved.job.shared:
        n = solved.job.dataset.census.counts
    return np.where(at_zero & (squares > 0), np.minimum(squares / n, 1), 1)


def distances(pair: Pair, noise: NoiseSize) -> Distances:
    ok = pair.ok
    offset, tangent, counted = _whitened(pair, noise)
    common = np.isin(free_names(pair.simple), pair.common)
    own = tangent[..., ~common]
    projection = np.eye(own.shape[1]) - own @ _inverse(own)
    offset, tangent = projection @ offset, projection @ tangent[..., common]
    projection = counted[:, None] * projection * counted
    misfit, weights = offset, np.ones((len(offset), 1, 1))
    if common.any():
        stacked = tangent.reshape(-1, common.sum())
        inverse = _inverse(stacked).T.reshape(tangent.shape)
        projection -= tangent @ np.swapaxes(inverse, 1, 2)
        for _ in range(REWEIGHTINGS if noise.separate else 1):
            design = (weights * tangent).reshape(stacked.shape)
            misfit = offset - tangent @ (_inverse(design) @ (weights * offset).reshape(-1, 1))
            weights = (1 + np.sum(misfit**2, 1, keepdims=True) / noise.dof[ok, None, None]) ** -0.5
    found = np.full((3, len(ok)), np.nan)
    found[:, ok] = [
        np.sum(misfit**2, (1, 2)),
        np.trace(projection, axis1=1, axis2=2),
        np.sum(projection**2, (1, 2)),
    ]
    return Distances(*found)


def _whitened(pair: Pair, noise: NoiseSize) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The way to the simple fit and the ways that it can move, in independent standard errors.

    The third result is each coordinate's weight: every member repeats the shared ones.
    """
    (simple, full), ok = pair, pair.ok

    def work(members: np.ndarray, width: int) -> np.ndarray:
        (ours, design), (theirs, tangent) = (
            rows(full, members, width),
            pair.simple_rows(members, width),
        )
        wanted = np.concatenate([(ours - theirs)[..., None], tangent], 2)
        return _inverse(np.nan_to_num(design)) @ np.nan_to_num(wanted)

    def block(matrices: np.ndarray, places: list[int]) -> np.ndarray:
        return matrices[ok][:, places][:, :, places]

    moves, places = full.job.map(work)[ok], free_places(full)
    cov = block(full.fits["cov" if full.job.shared else "theta_cov"], places)
    # Parameters are shared by name, and each member's θ is its own.
    if simple.job.shared:
        moves[..., 1:] = moves[..., 1:] @ np.linalg.inv(block(simple.jacobian, free_places(simple)))
    if full.job.shared:
        moves = block(full.jacobian, places) @ moves
    if full.fits_scatter:
        unbiased = shortfall(full) * noise.shrinkage / full.fits["inflation"]
        if (
            pair.holds_scatter
        ):  # the variance that it knows keeps this apart from the scatter's test
            errors = full.at_optima(statistics.error_variance)
            known, fitted = (held_scatter(solved) ** 2 + errors for solved in pair)
            unbiased = known / fitted / full.fits["inflation"]
        cov = cov * np.where(full.fits["by_sandwich"], 1, unbiased)[ok, None, None]

    # With the shared parameters first, the rest are whitened given those, and so independent.
    shared = np.isin(free_names(full), full.job.shared)
    order, counted = np.argsort(~shared), np.where(np.sort(~shared), 1, ok.sum() ** -0.5)
    exact = ~np.all(np.diagonal(cov, axis1=1, axis2=2) > 0, 1)[:, None, None]
    factor = np.linalg.cholesky(np.where(exact, np.eye(len(order)), cov[:, order][:, :, order]))
    moves = counted[:, None] * np.linalg.solve(factor, moves[:, order])
    return np.where(exact, np.nan, moves[..., :1]), moves[..., 1:], counted


def _inverse(matrices: np.ndarray) -> np.ndarray:
    """The pseudo-inverse, whatever the columns' units."""
    sizes = np.linalg.norm(matrices, axis=-2, keepdims=True)
    sizes = np.where(sizes > 0, sizes, 1)
    return np.linalg.pinv(matrices / sizes) / np.swapaxes(sizes, -1, -2)
