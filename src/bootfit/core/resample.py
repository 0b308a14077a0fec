"""Drawing one bootstrap replicate. It depends only on the key and the replicate's number."""

from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from bootfit.core.data import Sample
from bootfit.core.problem import STATIC, Problem

METHODS = ("pairs", "residual", "wild", "parametric")
ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """What is resampled: units, which are rows or clusters of rows, numbered stratum by stratum.

    Draw j picks among the ``stratum_size[j]`` units from ``stratum_start[j]`` on.
    """

    n_units: Any
    #: None when row j is unit j.
    unit_of_row: Any = None
    stratum_start: Any = None
    stratum_size: Any = None
    method: str = field(default="pairs", metadata=STATIC)


class Change(NamedTuple):
    """What a replicate has in place of the sample's own rows or weights."""

    rows: Any = None
    weights: Any = None

    def applied_to(self, sample: Sample) -> Sample:
        return Sample(*(old if new is None else new for old, new in zip(sample, self, strict=True)))


def draw(
    key: Array, replicate: Array, design: Design, problem: Problem, theta: Array, sample: Sample
) -> Change:
    """One replicate; ``key`` is two uint32 words."""
    size = len(sample.weights)
    if design.method == "pairs":
        return count(_pick(key, replicate, design, size), design, sample)

    residual, variance = jax.vmap(lambda row: problem.residual(theta, row))(sample.rows)
    sd, weights = jnp.sqrt(variance), sample.weights
    n = weights.sum()
    # Residuals are smaller than errors by the parameters fitted to them.
    unshrunk = residual / sd * jnp.sqrt(n / (n - problem.free[: problem.n_mean].sum()))
    if design.method == "residual":
        units = jnp.where(weights > 0, _by_row(jnp.arange(size), design), size)
        pool = jnp.zeros_like(sd).at[units].set(unshrunk, mode="drop")
        pool -= jnp.sum(weights * unshrunk) / n
        noise = _by_row(pool[_pick(key, replicate, design, size)], design)
    elif design.method == "wild":
        bits = _by_row(_bits(key, replicate, size)[0], design)
        noise = jnp.where(bits & 1, unshrunk, -unshrunk)
        if problem.has_scatter:
            # Signs alone leave Σr², and so the scatter, the same in every replicate. Factors
            # whose squares have mean 1 and variance 2/3 give it a normal sample's spread.
            noise *= jnp.sqrt(1 + (2 / 3) ** 0.5 * jnp.where(bits & 2, 1, -1).astype(sd.dtype))
    else:
        noise = _by_row(_noise(key, replicate, problem.heavy_tailed, sd), design)
        if problem.estimates_noise:
            noise *= jnp.sqrt(jnp.sum(weights * unshrunk**2) / n)
    move = jax.vmap(lambda row, change: problem.move(theta, row, change))
    return Change(rows=move(sample.rows, noise * sd - residual))


def count(picks: Array, design: Design, sample: Sample) -> Change:
    """Weights that repeat each unit as often as it was picked; picks out of range are padding."""
    counts = jnp.zeros(len(sample.weights), jnp.int32)
    counts = counts.at[picks].add(1, mode="drop", wrap_negative_indices=False)
    return Change(weights=sample.weights * _by_row(counts, design))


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
