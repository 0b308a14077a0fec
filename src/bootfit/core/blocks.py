"""How far along the rows the residuals stay correlated, and the blocks that this calls for."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bootfit.core import leverage
from bootfit.core.data import Sample
from bootfit.core.objective import Objective

#: Blocks are made so long that they lose this share of the variance, if enough of them remain.
TOLERATED_LOSS, FEWEST_BLOCKS = 0.1, 6


class Memory(NamedTuple):
    #: The correlation of neighbouring rows.
    correlation: Any
    #: 2 Σ k ρₖ / (1 + 2 Σ ρₖ) over the lags k. Blocks of L rows lose this over L of the variance.
    reach: Any
    block_length: Any


def memory(objective: Objective, theta: Array, sample: Sample, counts: Array) -> Memory:
    """From the residuals in their order or, without a mean, from each row's pull on θ."""
    used, n = sample.weights > 0, jnp.sum(sample.weights > 0)
    if objective.n_mean:
        series = leverage.standard_residuals(objective, theta, sample)[:, None]
    else:
        series = leverage.influence(objective, theta, sample)
    series = jnp.where(used[:, None], series * jnp.sqrt(sample.weights)[:, None], 0)
    series = jnp.where(used[:, None], series - series.sum(0) / n, 0)[jnp.argsort(~used)]
    power = abs(jnp.fft.rfft(series, 2 * len(used), axis=0)) ** 2
    products = jnp.fft.irfft(power, axis=0)[: len(used)]
    correlations = products[1:] / jnp.where(products[0] > 0, products[0], 1)
    neighbours = correlations[0].max()
    # Beyond the first lag that is lost in the noise, the rest are noise too.
    kept = jnp.cumprod(correlations > 1 / jnp.sqrt(n), 0) * correlations
    reach = jnp.max(2 * jnp.arange(1, len(used)) @ kept / (1 + 2 * kept.sum(0)))
    # The fit itself takes up some of the correlation, which an autoregression's reach restores.
    restored = jnp.clip(neighbours + (objective.n_mean + 1) * (1 + neighbours) / n, 0, 0.97)
    reach = jnp.maximum(reach, 2 * restored / (1 - restored**2))
    length = jnp.clip(jnp.round(reach / TOLERATED_LOSS), 1, jnp.maximum(n // FEWEST_BLOCKS, 1))
    return Memory(neighbours, reach, length.astype(jnp.int32))
