"""Errors that were worked out from the observed value, such as 10% of y, moved to the fitted one.

A point that fell low would otherwise get a smaller error, and so a greater weight.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bootfit.core.data import Sample
from bootfit.core.linalg import solve_free
from bootfit.core.objective import STATIC
from bootfit.models.mean import ScaledMean
from bootfit.models.rows import Row, average, dot

#: A law may bend at these values, in standard deviations from their mean.
KNOTS = (-1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.5)
#: The χ² on one degree of freedom that admits each of a law's terms in turn, and then its move.
FOR_TERMS, FOR_MOVE = (11.0, 5.0, 5.0, 5.0, 5.0), 9.0
#: A later term must also explain this share of what is left. Slighter ones come from the noise in
#: a law, since the farthest values are those with the largest errors.
LEAST_GAIN = 0.1
#: A move's extent is known no better than in these steps, which leave it no derivative.
EXTENT_STEPS, LARGEST_FACTOR = 10, 10.0
#: The adjusted x depends on the errors that are moved to it.
ROUNDS = 6


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ErrorLaws:
    #: By axis, each row's error as a share of its true value, where that was given.
    shares: dict[int, Array]
    #: The axes on which a law is looked for.
    sought: tuple[int, ...] = field(metadata=STATIC)
    found: Found | None = None


class TruePoint(NamedTuple):
    """The x and y on the mean from which a row most probably came."""

    values: tuple[Array, ...]
    #: For each x, the error of its value here, and its share in the residual's variance; 0 for y.
    doubts: tuple[Array, ...]
    x_shares: tuple[Array, ...]


class Moved(NamedTuple):
    rows: Row
    #: For each x and then y: 0 if its errors stay, up to 1 if they follow the fitted value fully.
    extent: Array
    crosses_zero: Array


class _Axis(NamedTuple):
    """One axis's values in the user's units, with the rows last; in NumPy or JAX."""

    values: Any
    log_errors: Any
    weights: Any
    #: Of the values: their mean, standard deviation, range, and least size that is not 0.
    centre: Any
    spread: Any
    low: Any
    high: Any
    smallest: Any

    @classmethod
    def of(cls, values: Any, variances: Any, rows: Row, weights: Any) -> _Axis:
        xp = weights.__array_namespace__()
        known = (variances > 0) & (True if rows.limit is None else rows.limit == 0)
        logs, weights = xp.log(xp.where(known, variances, 1)) / 2, xp.where(known, weights, 0)

        def least(entries: Any, allowed: Any = True) -> Any:
            entries = xp.where(allowed & (weights > 0), entries, xp.inf)
            found = xp.take_along_axis(entries, xp.argmin(entries, -1, keepdims=True), -1)
            return xp.where(xp.isinf(found), 1, found)

        centre = average(values, weights)
        variance = average((values - centre) ** 2, weights)
        low, high, smallest = least(values), -least(-values), least(abs(values), values != 0)
        # No value may lie on an edge: two kernels that round it differently would then count its
        # derivative twice, or not at all.
        hair = 8 * xp.finfo(values.dtype).eps * (abs(low) + abs(high))
        edges = low - hair, high + hair, xp.maximum(smallest - hair, smallest / 2)
        return cls(values, logs, weights, centre, xp.sqrt(variance + (variance == 0)), *edges)

    def terms(self, at: Any) -> list[Any]:
        """The functions of which the log of the error may be a sum."""
        xp = self.weights.__array_namespace__()
        at = xp.where(at < self.low, self.low, xp.where(at > self.high, self.high, at))
        size = xp.where(abs(at) < self.smallest, self.smallest, abs(at)) / self.smallest
        place = (at - self.centre) / self.spread
        return [xp.log(size), place, *(abs(place - knot) for knot in KNOTS)]

    def centred(self, columns: Any) -> Any:
        return columns - average(columns, self.weights)

    def covariance(self, columns: Array) -> Array:
        return self.weights * self.centred(columns) @ self.centred(columns).T


class Verdict(NamedTuple):
    """For each axis that was searched: its law's terms, and how fully the errors follow it."""

    chosen: Array
    extent: Array


class Found(NamedTuple):
    """For each axis that was searched, with those on the last axis but for ``axes``."""

    axes: _Axis
    #: Of the terms by which the log of the error moves.
    coefficients: Array
    extent: Array


def errors_vary_with_values(rows: Row, weights: np.ndarray) -> bool:
    """Whether ``move`` could find a law in any of a batch of unscaled data sets."""
    for k, values in enumerate((*rows.x, rows.y)):
        if (k, k) in rows.cov:
            axis = _Axis.of(values, rows.cov[k, k], rows, weights)
            errors, w = axis.centred(axis.log_errors), axis.weights
            if np.any((variance := average(errors**2, w)) > 1e-20):
                terms = axis.centred(np.stack(axis.terms(values)))
                explained = average(terms * errors, w) ** 2 / (average(terms**2, w) + 1e-300)
                evidence = _evidence(explained, variance, w.sum(-1, keepdims=True) - 2)
                if np.any((evidence > FOR_TERMS[0]) & (variance > 1e-20)):
                    return True
    return False


def search(
    laws: ErrorLaws, mean: ScaledMean, sample: Sample, fitted: Callable[[Row], TruePoint]
) -> Verdict | None:
    if not laws.sought or laws.found is not None:
        return None
    values = mean.centre[:, None] + mean.scale[:, None] * jnp.stack(fitted(sample.rows).values)
    given = _axes(laws, mean, sample), values[np.array(laws.sought)]
    return jax.vmap(_verdict)(*lax.stop_gradient(given))


def fit(laws: ErrorLaws, mean: ScaledMean, sample: Sample, verdict: Verdict | None) -> ErrorLaws:
    if verdict is None:
        return laws
    axes, (chosen, extent) = _axes(laws, mean, sample), verdict

    def coefficients() -> Array:
        return extent * jax.vmap(lambda axis, own: _law(_moments(axis), own), 0, 1)(axes, chosen)

    # Most errors follow no law, and a law's derivatives cost more than the whole fit does.
    none = jnp.zeros(chosen.T.shape, extent.dtype)
    found = lax.cond(extent.any(), jax.checkpoint(coefficients, prevent_cse=False), lambda: none)
    return replace(laws, found=Found(axes, found, extent))


def _axes(laws: ErrorLaws, mean: ScaledMean, sample: Sample) -> _Axis:
    sought, (observed, variances) = np.array(laws.sought), _unscaled(mean, sample.rows)
    return _Axis.of(observed[sought], variances[sought], sample.rows, sample.weights)


def _unscaled(mean: ScaledMean, rows: Row) -> tuple[Array, Array]:
    """The values on each axis, and their errors' variances."""
    centre, scale, axes = mean.centre[:, None], mean.scale[:, None], range(len(rows.x) + 1)
    variances = jnp.stack([rows.cov.get((k, k), 0 * rows.y) for k in axes])
    return centre + scale * jnp.stack([*rows.x, rows.y]), scale**2 * variances


def move(
    laws: ErrorLaws, mean: ScaledMean, sample: Sample, fitted: Callable[[Row], TruePoint]
) -> Moved:
    given, d = sample.rows, len(sample.rows.x)
    centre, scale, sought = mean.centre[:, None], mean.scale[:, None], np.array(laws.sought, int)

    def unscaled(rows: Row) -> tuple[Array, Array, Array]:
        values, doubts, x_shares = map(jnp.stack, fitted(rows))
        return centre + scale * values, scale * doubts, x_shares

    (observed, variances), first = _unscaled(mean, given), unscaled(given)
    floors = {
        k: jnp.maximum(variances[k] - (s * observed[k]) ** 2, 0) for k, s in laws.shares.items()
    }
    extent = jnp.array([k in laws.shares for k in range(d + 1)], given.y.dtype)
    if laws.found:
        axes, coefficients, found = laws.found
        extent = extent.at[sought].set(found)

        def log_error(at: Array) -> Array:
            return dot(coefficients[..., None], axes.terms(at))

        as_given = log_error(axes.values)

    def moved_to(values: Array, doubts: Array, x_shares: Array) -> Row:
        ratios = jnp.ones_like(variances)
        for k, share in laws.shares.items():
            known, wanted = variances[k] > 0, floors[k] + (share * values[k]) ** 2
            ratios = ratios.at[k].set(
                jnp.where(known, wanted, 1) / jnp.where(known, variances[k], 1)
            )
        if laws.found:
            # The true x is uncertain, so the variance is averaged over it. Where it changes
            # quickly, the weights' own noise would still flatten the slope; the second term, whose
            # factor was found by simulation, makes up for that.
            sides = values[sought] + jnp.stack([-doubts[sought], doubts[sought]])
            below, above = jnp.exp(2 * (log_error(sides) - as_given) * (axes.weights > 0))
            ratio = (below + above) / 2 + x_shares[sought] * (above - below) ** 2 / (below + above)
            ratios = ratios.at[sought].set(ratio.clip(LARGEST_FACTOR**-2, LARGEST_FACTOR**2))
        factors = jnp.sqrt(ratios)
        cov = {(i, j): entry * factors[i] * factors[j] for (i, j), entry in given.cov.items()}
        return given._replace(cov=cov)

    last = first
    if given.has_x_errors:
        last = lax.fori_loop(0, ROUNDS, lambda _, at: unscaled(moved_to(*at)), first)
    crosses = jnp.asarray(False)
    if d in laws.shares:
        bare = (sample.weights > 0) & (floors[d] <= 1e-5 * variances[d])
        crosses = jnp.any(bare & (last[0][d] <= 0)) & jnp.any(bare & (last[0][d] >= 0))
    return Moved(moved_to(*last), extent, crosses)


def _verdict(axis: _Axis, fitted: Array) -> Verdict:
    moments = _moments(axis)
    chosen = _choose_terms(moments, axis.weights.sum())
    return Verdict(chosen, _extent(axis, fitted, _law(moments, chosen), chosen))


def _moments(axis: _Axis) -> Array:
    return axis.covariance(jnp.stack([*axis.terms(axis.values), axis.log_errors]))


def _law(moments: Array, chosen: Array) -> Array:
    """The coefficients of the terms by which the log error moves."""
    return solve_free(moments[:-1, :-1], moments[:-1, -1:], chosen)[0][:, 0]


def _extent(axis: _Axis, fitted: Array, law: Array, chosen: Array) -> Array:
    """1 if the errors follow the observed value, and 0 if they follow the true one.

    Those are the same for a residual of either sign, so the part of the law's change that is odd
    in the residual tells the two apart.
    """
    n, size = axis.weights.sum(), len(law)
    places = jnp.stack([axis.values, fitted, 2 * fitted - axis.values])
    at_observed, at_fitted, mirrored = dot(law, axis.terms(places))
    change, odd = at_observed - at_fitted, at_observed - mirrored
    columns = axis.centred(jnp.stack([*axis.terms(fitted), axis.log_errors, change, odd]))
    moments, controls = axis.covariance(columns), chosen | (np.arange(size) < 2)
    padded = moments[:size, :size] * (1 + 1e-6 * np.eye(size, dtype=n.dtype))
    explained = solve_free(padded, moments[:size, size:], controls)[0].T @ columns[:size]
    errors, change, odd = columns[size:] - explained
    overlap = axis.weights @ (odd * change)
    extent = axis.weights @ (odd * errors) / jnp.where(overlap > 0, overlap, 1)

    squares, dof = (errors - extent * change) ** 2, n - controls.sum() - 2
    noise = axis.weights @ (odd**2 * squares)
    noise = jnp.maximum(noise, axis.weights @ odd**2 * average(squares, axis.weights)[0])
    signal = (extent * overlap) ** 2 / n
    evident = _evidence(signal, signal + noise, dof) > FOR_MOVE
    extent = jnp.round(extent.clip(0, 1) * EXTENT_STEPS) / EXTENT_STEPS
    return jnp.where(evident & (overlap > 0), extent, 0)


def _choose_terms(moments: Array, n: Array) -> Array:
    """Forward selection, from the covariance of the terms and, last, the log errors."""
    own, eps = jnp.diag(moments), jnp.finfo(n.dtype).eps

    def add(step: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, chosen, going = state
        new = jnp.diag(left) > eps**0.5 * own
        gains = jnp.where(new, left[-1] ** 2 / jnp.where(new, jnp.diag(left), 1), 0)[:-1]
        best = jnp.argmax(gains)
        needed = jnp.asarray(FOR_TERMS, n.dtype)[step]
        going &= new[-1] & (_evidence(gains[best], left[-1, -1], n - step - 2) > needed)
        going &= (step == 0) | (gains[best] > LEAST_GAIN * left[-1, -1])
        swept = left - jnp.outer(left[best], left[best]) / left[best, best]
        return jnp.where(going, swept, left), chosen.at[best].max(going), going

    begin = moments, jnp.zeros(len(own) - 1, bool), own[-1] > n * (1e4 * eps) ** 2
    return lax.fori_loop(0, len(FOR_TERMS), add, begin)[1]


def _evidence(explained: Any, total: Any, dof: Any) -> Any:
    """About the χ² that is as improbable as one term explaining this much of a sum of squares."""
    xp = total.__array_namespace__()
    left = xp.maximum(1 - explained / xp.where(total > 0, total, 1), xp.finfo(total.dtype).eps)
    return -xp.maximum(dof - 0.5, 0) * xp.log(left)
