"""Drawing one bootstrap replicate. It depends only on the key and the replicate's number."""

from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

from bootfit.core.data import Data, Sample
from bootfit.core.problem import STATIC, Problem
from bootfit.errors import InputError

METHODS = ("pairs", "residual", "wild", "parametric")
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
    method: str = field(default="pairs", metadata=STATIC)
    #: Whether the weights are relative, so that every replicate keeps their total.
    relative: bool = field(default=False, metadata=STATIC)


class Change(NamedTuple):
    """What a replicate has in place of the sample's own rows or weights."""

    rows: Any = None
    weights: Any = None

    def applied_to(self, sample: Sample) -> Sample:
        return Sample(*(old if new is None else new for old, new in zip(sample, self, strict=True)))


def check_method(method: str, data: Data) -> None:
    """Refuse a method that these data rule out."""
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}; got {method!r}")
    if method != "pairs" and jax.tree.leaves((data.rows, data.upper, data.lower)):
        raise InputError(
            f"the {method} bootstrap needs a residual for every row, which limits and "
            'fit_likelihood do not have; use method="pairs"'
        )


def draw(
    key: Array, replicate: Array, design: Design, problem: Problem, theta: Array, sample: Sample
) -> Change:
    """One replicate; ``key`` is two uint32 words."""
    size = len(sample.weights)
    if design.method == "pairs":
        return _pairs(key, replicate, design, sample)

    residual, variance = jax.vmap(lambda row: problem.noise(theta, row))(sample.rows)
    sd = jnp.sqrt(variance)
    if design.method == "residual":
        units = jnp.where(sample.weights > 0, _by_row(jnp.arange(size), design), size)
        pool = jnp.zeros_like(sd).at[units].set(design.residuals, mode="drop")
        noise = _by_row(pool[_pick(key, replicate, design, size)], design)
    elif design.method == "wild":
        bits = _by_row(_bits(key, replicate, size)[0], design)
        noise = jnp.where(bits & 1, design.residuals, -design.residuals)
        if problem.has_scatter:
            # Signs alone leave Σr², and so the scatter, the same in every replicate. Factors
            # whose squares have mean 1 and variance 2/3 give it a normal sample's spread.
            noise *= jnp.sqrt(1 + (2 / 3) ** 0.5 * jnp.where(bits & 2, 1, -1).astype(sd.dtype))
    else:
        noise = design.residuals * _by_row(_noise(key, replicate, problem.heavy_tailed, sd), design)
    move = jax.vmap(lambda row, change: problem.move(theta, row, change))
    return Change(rows=move(sample.rows, noise * sd - residual))


def count(picks: Array, design: Design, sample: Sample) -> Change:
    """Weights that repeat each unit as often as it was picked; picks out of range are padding."""
    return _reweighted(_by_row(_tally(picks, len(sample.weights)), design), design, sample)


def _pairs(key: Array, replicate: Array, design: Design, sample: Sample) -> Change:
    size, dtype = len(sample.weights), sample.weights.dtype
    picks, gain = _pick(key, replicate, design, size), 1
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
    z = _noise(key, replicate, False, counts)
    uniform, chance = ndtr(z), jnp.exp(-counts)
    below, few = chance, jnp.zeros_like(counts)
    for k in range(1, POISSON_TERMS):
        few += uniform > below
        chance *= counts / k
        below += chance
    # The normal quantile, with Cornish and Fisher's term for the skewness.
    many = jnp.maximum(jnp.round(counts + jnp.sqrt(counts) * z + (z * z - 1) / 6), 0)
    drawn = jnp.where(counts < SMALL_COUNT, few, many)
    stratum = jnp.zeros(len(counts), jnp.int32)
    if design.stratum_start is not None:
        stratum = _by_row(design.stratum_start, design)
    wanted, got = (jnp.zeros_like(counts).at[stratum].add(c)[stratum] for c in (counts, drawn))
    return jnp.where(got > 0, drawn * wanted / jnp.maximum(got * counts, 1), 1)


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


def _noise(key: Array, replicate: Array, heavy_tailed: bool, like: Array) -> Array:
    """Standard normal draws, or Student-t ones with 4 degrees of freedom."""
    high, low = _bits(key, replicate, len(like))
    tail = (high.astype(like.dtype) + 0.5) * 2.0**-33
    if heavy_tailed:
        root = jnp.sqrt(4 * tail * (1 - tail))
        size = 2 * jnp.sqrt(jnp.maximum(jnp.cos(jnp.arccos(root) / 3) / root - 1, 0))
    else:
        size = -ndtri(tail)
    return jnp.where(low & 1, size, -size)
