"""The stationary point of a fitted polynomial or surface."""

from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bootfit.batch.chunks import pad_lanes, select
from bootfit.errors import InputError
from bootfit.inference.solved import Solved
from bootfit.models.polynomial import ScaledPolynomial, monomials

KINDS = ("maximum", "minimum", "saddle", "outside the data", "no stationary point")
NEWTON_STEPS = 40
#: The hull of many points is found from this many strips.
STRIPS = 4096


class Peak(NamedTuple):
    """A stationary point. The numbers are NaN where there is none."""

    #: ``"maximum"``, ``"minimum"``, ``"saddle"``, ``"outside the data"`` (beyond their convex
    #: hull) or ``"no stationary point"``.
    kind: Any
    #: ``x`` and ``y`` and, for a surface, ``z``: the last is the height.
    position: dict[str, Any]
    stderr: dict[str, Any]
    #: Their covariance, in that order.
    cov: np.ndarray


def find_peaks(solved: Solved, prefer: str | None) -> Peak:
    if prefer not in (None, *KINDS[:3]):
        raise InputError(f"kind must be one of {', '.join(KINDS[:3])}; got {prefer!r}")
    job = solved.job

    def work(members: np.ndarray, width: int) -> Any:
        padded = pad_lanes(members, width)
        objective, sample = job.standardise(members, width)
        n = solved.form.n_mean
        fitted = solved.fits["theta"][padded, :n], solved.fits["theta_cov"][padded, :n, :n]
        first = np.full(width, KINDS.index(prefer or "maximum"))
        lanes = (objective.mean, sample.rows.x, *fitted, first)  # type: ignore[attr-defined]
        return select(job.launch(_peaks, lanes), slice(len(members)))

    kind, point, cov = job.map(work)
    names = "xyz"[: point.shape[1]]
    return Peak(
        solved.shaped(np.array(KINDS, object)[kind]),
        {name: solved.shaped(point[:, i]) for i, name in enumerate(names)},
        {name: solved.shaped(np.sqrt(abs(cov[:, i, i]))) for i, name in enumerate(names)},
        solved.shaped(cov),
    )


def _peaks(_: Any, lanes: Any) -> tuple[Array, Array, Array]:
    return jax.vmap(_peak)(*lanes)


def _peak(
    mean: ScaledPolynomial, x: tuple[Array, ...], theta: Array, theta_cov: Array, first: Array
) -> tuple[Array, Array, Array]:
    def height(u: Array, theta: Array) -> Array:
        return monomials(u, mean.powers) @ (mean.to_local @ theta)

    def step(u: Array, theta: Array) -> Array:
        return u - jnp.linalg.solve(jax.hessian(height)(u, theta), jax.grad(height)(u, theta))

    def candidate(start: Array) -> tuple[Array, Array, Array]:
        u = lax.fori_loop(0, NEWTON_STEPS, lambda _, u: step(u, theta), start)
        bends = jnp.linalg.eigvalsh(jax.hessian(height)(u, theta))
        # A bend no larger than the coefficients' rounding is a ridge or a plane.
        curved = abs(bends).min() > 1e-11 * abs(mean.to_local @ theta).max()
        found = curved & (abs(step(u, theta) - u).max() < 1e-8 * (1 + abs(u).max()))
        kind = jnp.where(bends.max() < 0, 0, jnp.where(bends.min() > 0, 1, 2))
        return u, jnp.where(found, kind, 4), height(u, theta)

    degree = max(map(sum, mean.powers))
    grid = np.linspace(-0.95, 0.95, 2 * min(degree, 8) + 1) if degree > 2 else [0.0]
    points, kinds, heights = jax.vmap(candidate)(jnp.array(list(product(grid, repeat=len(x)))))
    inside = _within_hull(jnp.stack(x, 1), points)
    kinds = jnp.where((kinds < 4) & ~inside, 3, kinds)
    merit = jnp.select([kinds == 0, kinds == 1], [-heights, heights], jnp.sum(points**2, 1))
    best = jnp.lexsort((merit, jnp.where(kinds == first, -1, kinds)))[0]

    def located(theta: Array) -> Array:
        # One Newton step from the answer has the derivative of the implicit function.
        u = step(points[best], theta)
        return jnp.append(mean.centre[:-1] + mean.scale[:-1] * u, height(u, theta))

    slopes, found = jax.jacfwd(located)(theta), kinds[best] < 4
    cov = slopes @ theta_cov @ slopes.T
    return kinds[best], jnp.where(found, located(theta), jnp.nan), jnp.where(found, cov, jnp.nan)


def _outline(x: Array, y: Array) -> Array:
    """The corners of the box around the data in each narrow strip of x, which lies in [−1, 1]."""
    strip = jnp.clip((x + 1) * (STRIPS / 2), 0, STRIPS - 1).astype(jnp.int32)
    low = jnp.full((STRIPS, 2), jnp.inf).at[strip].min(jnp.stack([x, y], 1))
    high = jnp.full((STRIPS, 2), -jnp.inf).at[strip].max(jnp.stack([x, y], 1))
    corners = jnp.concatenate([jnp.c_[a[:, 0], b[:, 1]] for a, b in product((low, high), repeat=2)])
    return jnp.where(jnp.isinf(corners), jnp.stack([x[0], y[0]]), corners)


def _within_hull(data: Array, points: Array) -> Array:
    """Whether each point has data on every side; padded rows repeat a real one."""
    if data.shape[1] > 1 and len(data) > 4 * STRIPS:
        data = _outline(*data.T)
    angles = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    directions = (
        np.stack([np.cos(angles), np.sin(angles)], 1) if data.shape[1] > 1 else [[1.0], [-1.0]]
    )
    extent = lax.map(lambda direction: jnp.max(data @ direction), jnp.asarray(directions))
    return jnp.all(points @ jnp.asarray(directions).T <= extent + 1e-9, 1)
