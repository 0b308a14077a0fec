"""Drawing one bootstrap replicate. It depends only on the key and the replicate's number."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

from bootfit.core.data import Data, Sample
from bootfit.core.objective import STATIC, Objective, with_mean

#: The methods that draw whole rows, and all of them.
OF_ROWS = ("pairs", "block")
METHODS = (*OF_ROWS, "residual", "wild", "parametric")
ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
#: A Poisson count with a smaller mean is drawn exactly, from a sum of ``POISSON_TERMS``.
SMALL_COUNT, POISSON_TERMS = 16, 48


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """What is resampled: units, which are rows or clusters of rows, numbered stratum by stratum.

    Draw j picks among the ``stratum_size[j]`` units from ``stratum_start[j]`` on. With strata
    or clusters, pairs make one draw fewer than a stratum has units and weigh each more: n draws
    would understate the variance by (n − 1)/n (Rao and Wu 1988).
    """

    n_units: Any
    #: None when row j is unit j.
    unit_of_row: Any = None
    stratum_start: Any = None
    stratum_size: Any = None
    #: Each row's noise in standard deviations: its residual, or for "parametric" a factor.
    residuals: Any = None
    #: How many rows each one stands for, where those are drawn without being written out.
    counts: Any = None
    #: For "block": how many rows in a row are drawn together, going on from the last to the first.
    block_length: Any = None
    #: The factor by which the fit's errors were scaled, which its priors share.
    prior_scale: Any = 1.0
    method: str = field(default="pairs", metadata=STATIC)
    #: Whether the weights are relative, so that every replicate keeps their total.
    relative: bool = field(default=False, metadata=STATIC)


class Change(NamedTuple):
    """What a replicate has in place of the sample's own arrays, with None for those it shares."""

    rows: Any = None
    weights: Any = None
    centres: Any = None

    def applied_to(self, sample: Sample) -> Sample:
        return self._over(sample, lambda old, new: old if new is None else new)

    def axes(self, sample: Sample, unchanged: int | None) -> Sample:
        """``vmap``'s axes for the samples of lanes of changes."""
        return self._over(sample, lambda _, new: unchanged if new is None else 0)

    def _over(self, sample: Sample, function: Callable[[Any, Any], Any]) -> Sample:
        rows = jax.tree.map(lambda _: None, sample.rows) if self.rows is None else self.rows
        return jax.tree.map(function, sample, Sample(rows, *self[1:]))


def default_method(data: Data) -> str:
    return "pairs" if data.ycov is None else "residual"


def draw(
    key: Array,
    replicate: Array,
    design: Design,
    objective: Objective,
    theta: Array,
    sample: Sample,
    picks: Array | None = None,
) -> Change:
    """One replicate. ``key`` is two uint32 words, and ``picks`` are the user's own, if any."""
    if picks is not None:
        change = _reweighted(_by_row(_tally(picks, len(sample.weights)), design), design, sample)
    elif design.method in OF_ROWS:
        change = _pairs(key, replicate, design, sample)
    else:
        change = _new_noise(key, replicate, design, objective, theta, sample)
    if objective.prior_design is None or sample.centres is None:
        return change
    # A prior is a measurement, which is made again: about the fit, if the rows are.
    centres = sample.centres
    if design.method not in OF_ROWS:
        centres = objective.prior_design @ objective.params(theta)
    noise = design.prior_scale * _normal(~key, replicate, centres)
    return change._replace(centres=centres + noise * (objective.prior_design != 0).any(1))


def _new_noise(
    key: Array, replicate: Array, design: Design, objective: Objective, theta: Array, sample: Sample
) -> Change:
    size = len(sample.weights)
    residual, variance = jax.vmap(lambda row: with_mean(objective).noise(theta, row))(sample.rows)
    sd = jnp.sqrt(variance)
    if design.method == "residual":
        units = jnp.where(sample.weights > 0, _by_row(jnp.arange(size), design), size)
        pool = jnp.zeros_like(sd).at[units].set(design.residuals, mode="drop")
        noise = _by_row(pool[_pick(key, replicate, design, size)], design)
    elif design.method == "wild":
        bits = _by_row(_bits(key, replicate, size)[0], design)
        noise = jnp.where(bits & 1, design.residuals, -design.residuals)
        if objective.form.has_scatter:
            # Signs alone leave Σr², and so the scatter, the same in every replicate. Factors
            # whose squares have mean 1 and variance 2/3 give it a normal sample's spread.
            noise *= jnp.sqrt(1 + (2 / 3) ** 0.5 * jnp.where(bits & 2, 1, -1).astype(sd.dtype))
    else:
        tail, above = (_by_row(part, design) for part in _tail_and_side(key, replicate, sd))
        drawn = jax.vmap(with_mean(objective).draw, (None, 0, 0, 0))(
            theta, sample.rows, tail, above
        )
        noise = design.residuals * drawn

    def moved(row: Any, change: Array) -> Any:
        after = with_mean(objective).move(theta, row, change)
        return jax.tree.map(lambda old, new: None if new is old else new, row, after)

    return Change(rows=jax.vmap(moved)(sample.rows, noise * sd - residual))


def _pairs(key: Array, replicate: Array, design: Design, sample: Sample) -> Change:
    size, dtype = len(sample.weights), sample.weights.dtype
    picks, gain = _pick(key, replicate, design, size), 1
    if design.block_length is not None:
        along = jnp.arange(size, dtype=jnp.int32) % design.block_length
        runs = (picks[jnp.arange(size) - along] + along) % jnp.maximum(design.n_units, 1)
        picks = jnp.where(picks < size, runs, size)
    if design.stratum_size is not None:
        spare = (jnp.arange(size) == design.stratum_start) & (design.stratum_size > 1)
        picks = jnp.where(spare, size, picks)
        gain = design.stratum_size.astype(dtype) / jnp.maximum(design.stratum_size - 1, 1)
    factors = _by_row(gain * _tally(picks, size), design)
    if design.counts is not None:
        whole = jnp.all(design.counts % 1 == 0) & jnp.any(design.counts > 1)
        factors = jnp.where(whole, _share_of_repeats(key, replicate, design), factors)
    return _reweighted(factors, design, sample)


def _share_of_repeats(key: Array, replicate: Array, design: Design) -> Array:
    """How often each row's repeats are drawn, over how many it has.

    Poisson counts, scaled to each stratum's total, differ from multinomial ones by O(1/total)
    and cost nothing for each repeat.
    """
    counts = jax.lax.stop_gradient(design.counts)
    drawn = poisson_quantile(_normal(key, replicate, counts), counts)
    stratum = jnp.zeros(len(counts), jnp.int32)
    if design.stratum_start is not None:
        stratum = _by_row(design.stratum_start, design)
    wanted, got = (jnp.zeros_like(counts).at[stratum].add(c)[stratum] for c in (counts, drawn))
    return jnp.where(got > 0, drawn * wanted / jnp.maximum(got * counts, 1), 1)


def poisson_quantile(z: Array, mean: Array) -> Array:
    """The Poisson count with the same probability below it as the standard normal value z."""
    uniform, chance = ndtr(z), jnp.exp(-mean)
    below, few = chance, jnp.zeros_like(mean)
    for k in range(1, POISSON_TERMS):
        few += uniform > below
        chance *= mean / k
        below += chance
    # The normal quantile, with Cornish and Fisher's term for the skewness.
    many = jnp.maximum(jnp.round(mean + jnp.sqrt(mean) * z + (z * z - 1) / 6), 0)
    return jnp.where(mean < SMALL_COUNT, few, many)


def _tally(picks: Array, size: int) -> Array:
    return jnp.zeros(size, jnp.int32).at[picks].add(1, mode="drop", wrap_negative_indices=False)


def _reweighted(factors: Array, design: Design, sample: Sample) -> Change:
    weights = sample.weights * factors
    if design.relative:
        weights *= sample.weights.sum() / jnp.where(weights.sum() > 0, weights.sum(), 1)
    return Change(weights=weights)


def _by_row(of_unit: Array, design: Design) -> Array:
    return of_unit if design.unit_of_row is None else of_unit[design.unit_of_row]


def threefry(key: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011): bit for bit JAX's own generator.

    JAX compiles it for a CPU as a loop through memory; written out, it is one vectorised kernel.
    """
    schedule = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    left, right = first + key[0], second + key[1]
    for block, rotations in enumerate(islice(cycle(ROTATIONS), 5), 1):
        for bits in rotations:
            left += right
            right = left ^ (right << bits | right >> 32 - bits)
        left, right = left + schedule[block % 3], right + schedule[(block + 1) % 3] + block
    return left, right


def _bits(key: Array, replicate: Array, size: int) -> tuple[Array, Array]:
    """64 bits for each slot. Slot j gets the same bits however long the padding is."""
    return threefry(key, jnp.asarray(replicate, jnp.uint32), jnp.arange(size, dtype=jnp.uint32))


def _pick(key: Array, replicate: Array, design: Design, size: int) -> Array:
    """⌊n u⌋ for a 64-bit fraction u: a pick among n units that is uneven by at most n/2⁶⁴."""
    high, low = _bits(key, replicate, size)
    among = design.n_units if design.stratum_size is None else design.stratum_size
    among = jnp.broadcast_to(jnp.asarray(among, jnp.uint32), (size,))
    carry = high * among + _high_product(low, among) < high * among
    picks = (_high_product(high, among) + carry).astype(jnp.int32)
    if design.stratum_start is not None:
        picks += design.stratum_start
    return jnp.where(jnp.arange(size, dtype=jnp.int32) < design.n_units, picks, size)


def _high_product(a: Array, b: Array) -> Array:
    """The top 32 bits of a × b. ``lax.mulhi`` does not compile for several devices."""
    if jax.dtypes.canonicalize_dtype(np.uint64) == np.uint64:
        return (a.astype(np.uint64) * b.astype(np.uint64) >> 32).astype(np.uint32)
    a_high, a_low, b_high, b_low = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    middle = a_high * b_low + (a_low * b_low >> 16)
    return a_high * b_high + (middle >> 16) + (a_low * b_high + (middle & 0xFFFF) >> 16)


def _tail_and_side(key: Array, replicate: Array, like: Array) -> tuple[Array, Array]:
    """Uniform draws, as probabilities under ½ with their sides, so that both tails are precise."""
    high, low = _bits(key, replicate, len(like))
    return (high.astype(like.dtype) + 0.5) * 2.0**-33, low & 1 == 1


def _normal(key: Array, replicate: Array, like: Array) -> Array:
    tail, above = _tail_and_side(key, replicate, like)
    return jnp.where(above, -ndtri(tail), ndtri(tail))
