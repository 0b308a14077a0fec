"""Samples that hold only the rows whose y fell within a window."""

import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from bootfit.models.noise import Noise, Outcome
from bootfit.models.rows import of_either

Window = tuple[Array | None, Array | None]


def log_chance(law: Noise, outcome: Outcome, window: Window) -> Array:
    """The log of the chance that a y drawn about this mean falls within the window."""
    logs = []
    for end, side in zip(window, (-1, 1), strict=True):
        if end is not None:
            closed = jnp.isfinite(end)
            y = jnp.where(closed, end, outcome.y)
            there = outcome._replace(y=y, residual=outcome.residual + (y - outcome.y))
            logs.append(
                jnp.where(closed, -law.limit_deviance(there, jnp.sign(side + 0 * y)) / 2, 0)
            )
    if len(logs) == 1:
        return logs[0]
    # P = P₁ + P₂ − 1, from the smaller of the two so that a far tail keeps its precision.
    smaller, larger = jnp.minimum(*logs), jnp.maximum(*logs)
    overlap = jnp.expm1(larger) * jnp.exp(-jnp.maximum(smaller, -80))
    return smaller + jnp.log1p(jnp.maximum(overlap, jnp.finfo(overlap.dtype).eps - 1))


def deviance(law: Noise, outcome: Outcome, window: Window, of_y: Array | None) -> Array:
    """What the window adds to a row's deviance.

    If only ``of_y`` of the variance is y's own, the chance of selection depends on the unknown true
    x, and its inverse is averaged over the true x that the row allows.
    """
    if of_y is None:
        return 2 * log_chance(law, outcome, window)
    y_share = jnp.minimum(of_y / outcome.variance, 1 - 1e-6)
    centre, spread = y_share * outcome.residual, jnp.sqrt(of_y * (1 - y_share))
    # Two points, a standard deviation to either side, give the average to third order.
    sides = (Outcome(outcome.y, outcome.y - r, r, of_y) for r in (centre - spread, centre + spread))
    return of_either(*(2 * log_chance(law, side, window) for side in sides)) + 2 * math.log(2)


def squared_score(law: Noise, outcome: Outcome, window: Window) -> Array:
    """A row's share of χ²: the square of the normal value with its place in the window."""
    if not law.additive:
        return jnp.ones_like(outcome.y)
    whole, (low, high) = log_chance(law, outcome, window), window
    sides = [log_chance(law, outcome, part) for part in ((low, outcome.y), (outcome.y, high))]
    return ndtri(jnp.clip(jnp.exp(jnp.minimum(*sides) - whole), 1e-300, 0.5)) ** 2
