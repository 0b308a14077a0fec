"""Expanded, percentile, basic and BCa intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from bootfit.batch import statistics
from bootfit.batch.designs import Scheme
from bootfit.batch.units import Units, spare_units
from bootfit.inference.intervals import check_method, normal_quantile, student_quantile
from bootfit.inference.profiles import Profiler
from bootfit.inference.solved import Solved

METHODS = ("expanded", "percentile", "basic", "bca")
#: Percentiles are read no farther out than this multiple of the normal quantile. Beyond it the
#: replicates run out, so the interval is stretched about the estimate instead.
FARTHEST_PERCENTILE = 1.15
#: A pairs bootstrap need not allow for leverage that is this slight, or among this many rows ×
#: parameters; that spares compiling the programs for it.
SLIGHT_LEVERAGE, MOST_FOR_LEVERAGE = 0.1, 2**24

#: The largest share of the variance that a block bootstrap is taken to have lost.
MOST_LOST = 0.5

#: Gives each quantity's gradient in θ, when that is needed.
Contrasts = Callable[[], np.ndarray]


def ends(
    solved: Solved,
    scheme: Scheme,
    samples: np.ndarray,
    estimates: np.ndarray,
    gradients: np.ndarray,
    level: float,
    method: str | None,
) -> np.ndarray:
    """Shape (2, members, quantities), from samples of shape (members, quantities, replicates).

    ``gradients`` are those of each quantity in the parameters.
    """

    def work(members: np.ndarray, width: int) -> np.ndarray:
        rule = Rule(solved, scheme, members, width, level, method)

        def contrasts() -> np.ndarray:
            return gradients[members] @ solved.job.at(
                statistics.jacobian, solved.fits["theta"], members, width
            )

        own = samples if len(members) == len(samples) else samples[members]
        return np.moveaxis(rule.ends(own, estimates[members], contrasts), 0, 1)

    return np.moveaxis(solved.job.map(work), 1, 0)


def failure_note(n_failed: np.ndarray, n: int, low: np.ndarray, high: np.ndarray) -> str:
    """What an interval says of the replicates that have no value, given each member's count."""
    if not np.any(n_failed):
        return ""
    open_end = np.any(np.isinf(low) | np.isinf(high))
    effect = "too many to bound it" if open_end else "and the ends allow for them lying beyond"
    return f"{np.sum(n_failed):,} of {n * np.size(n_failed):,} replicates failed, {effect}."


@dataclass(frozen=True)
class Rule:
    """Turns the replicates of some members of one padded size into intervals."""

    solved: Solved
    scheme: Scheme
    members: np.ndarray
    width: int
    level: float
    method: str | None

    def ends(self, samples: np.ndarray, estimates: np.ndarray, contrasts: Contrasts) -> np.ndarray:
        check_method(self.method, METHODS)
        z = np.full(estimates.shape, normal_quantile(self.level))
        if self.method in (None, "expanded"):
            found = self._expanded(samples, estimates, contrasts, z)
        else:
            sides = np.array([-z, z])
            if self.method == "bca":
                sides = self._accelerated(samples, estimates, contrasts, sides)
            found = self._percentiles(samples, sides)
            found = 2 * estimates - found[::-1] if self.method == "basic" else found
        # Replicates can all lie to one side of the estimate, as they do of a bound.
        return np.array([np.minimum(found[0], estimates), np.maximum(found[1], estimates)])

    def _expanded(
        self,
        samples: np.ndarray,
        estimates: np.ndarray,
        contrasts: Contrasts,
        z: np.ndarray,
    ) -> np.ndarray:
        reach = self._reach(contrasts) + 0 * z
        if self.scheme.version == 1:
            return self._percentiles(samples, np.array([-reach, reach]))
        read_at = np.minimum(reach, FARTHEST_PERCENTILE * z)
        found, stretch = self._percentiles(samples, np.array([-read_at, read_at])), reach / read_at
        if self.scheme.method == "wild":
            # A few random signs have shorter tails than the normal errors that they stand for.
            inner = np.ma.masked_invalid(np.clip(samples, *found[..., None]))
            with np.errstate(invalid="ignore", divide="ignore"):
                wanted = 2 * reach * inner.std(2).filled(0) / (found[1] - found[0])
            stretch = np.fmax(stretch, wanted)
        return np.where(stretch > 1, estimates + stretch * (found - estimates), found)

    def _reach(self, contrasts: Contrasts) -> np.ndarray:
        """Student's t, widened where the replicates' spread is known to fall short."""
        solved, scheme, members = self.solved, self.scheme, self.members
        dof, shrinkage = solved.fits["dof"][members, None], solved.shrinkage[members, None]
        if scheme.method == "parametric":
            estimated = solved.fits["scaled"] | solved.fits_scatter | solved.form.estimates_noise
            dof = np.where(estimated[members, None], dof, np.inf)
        if scheme.block_length is not None and scheme.reach is not None:
            # Blocks are the units, and the correlation between them is lost.
            length, reach = scheme.block_length[members, None], scheme.reach[members, None]
            n, lost = solved.n[members, None], np.minimum(reach / length, MOST_LOST)
            spare = np.maximum(n / length - solved.n_mean, n / length / 2)
            return student_quantile(self.level, spare) * np.sqrt(n / length / spare / (1 - lost))
        if scheme.method != "pairs" and not (scheme.method == "parametric" and solved.fits_scatter):
            shrinkage = np.ones_like(shrinkage)
        if scheme.has_units and (
            scheme.method in ("pairs", "residual") or scheme.clusters is not None
        ):
            design = scheme.design(solved.job.dataset, members)
            spare = spare_units(design)[:, None]
            dof = np.minimum(dof, spare)
            if scheme.version == 1:
                full, units = solved.shrinkage[members, None], design.n_units[:, None]
                shrinkage = shrinkage * np.maximum(1, units / spare / full)
        uneven = self._feels_leverage[:, None]
        if uneven.any():
            fewer = self._units.dof(contrasts(), dof[:, 0], scheme.method == "pairs")
            dof = np.where(uneven, fewer, dof)
        return student_quantile(self.level, dof) * np.sqrt(shrinkage)

    def _accelerated(
        self,
        samples: np.ndarray,
        estimates: np.ndarray,
        contrasts: Contrasts,
        z: np.ndarray,
    ) -> np.ndarray:
        count = np.maximum(np.sum(~np.isnan(samples), 2), 1)
        below = np.sum(samples < estimates[..., None], 2) + np.sum(
            samples <= estimates[..., None], 2
        )
        bias = scipy.special.ndtri(np.clip(below / 2, 0.5, count - 0.5) / count)
        acceleration = 0.0
        # From the skewness of the units' influence, with no refits. Symmetric noise has none.
        if self.scheme.method in ("pairs", "block", "residual"):
            pulls, repeats = self._influence
            pulls = pulls @ np.swapaxes(contrasts(), 1, 2)
            spread = np.sqrt(np.sum(repeats * pulls**2, 1, keepdims=True))
            acceleration = np.sum(repeats * (pulls / np.where(spread > 0, spread, 1)) ** 3, 1) / 6
        return bias + (bias + z) / np.maximum(1 - acceleration * (bias + z), 1e-9)

    def _percentiles(self, samples: np.ndarray, z: np.ndarray) -> np.ndarray:
        """At the normal tails ``z``. A failure may lie beyond either end, so it counts for both."""
        found = np.empty(z.shape)
        for k in range(samples.shape[1]):
            ordered = np.sort(samples[:, k], 1)
            failed = np.isnan(ordered).sum(1)
            last, unseen = ordered.shape[1] - 1 - failed, failed * (self.scheme.version > 1)
            place = scipy.special.ndtr(z[..., k]) * (last + unseen) - np.array([unseen, 0 * unseen])
            found[..., k] = _at_place(ordered, place, last)
        return found

    @cached_property
    def _feels_leverage(self) -> np.ndarray:
        solved, scheme, everyone = self.solved, self.scheme, np.ones(len(self.members), bool)
        if scheme.method not in ("pairs", "wild") or scheme.version == 1 or not solved.job.has_code:
            return ~everyone
        if solved.job.shared:  # one group's leverage says little of a parameter that all share
            return ~everyone
        if scheme.method == "wild" or scheme.clusters is not None:
            return everyone
        if solved.job.dataset.sizes[self.members[0]] * solved.n_mean > MOST_FOR_LEVERAGE:
            return ~everyone
        if not solved.form.has_scatter:
            return everyone
        optima = Profiler(solved.job, solved.fits, self.members, self.width).optima
        return np.asarray(optima.leverage > SLIGHT_LEVERAGE)

    @cached_property
    def _units(self) -> Units:
        return self.solved.units(self.members, self.width, self.scheme)

    @cached_property
    def _influence(self) -> tuple[np.ndarray, np.ndarray]:
        """What one repeat of each unit adds to θ, and how many repeats it has."""
        solved, units = self.solved, self._units
        pulls = solved.job.at(statistics.influence, solved.fits["theta"], self.members, self.width)
        if self.scheme.has_units or self.scheme.indices is not None:
            return units.influence(pulls), np.ones((1, 1, 1))
        repeats = units.counts[..., None] if solved.job.dataset.repeats is not None else 1.0
        return pulls / np.where(repeats, repeats, 1), np.asarray(repeats)


def _at_place(ordered: np.ndarray, place: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Linear interpolation along each row, and infinity beyond its entries 0 to ``last``."""
    within = np.clip(np.nan_to_num(place), 0, np.maximum(last, 0))
    rows, below = np.arange(len(ordered)), within.astype(int)
    low, high = ordered[rows, below], ordered[rows, np.ceil(within).astype(int)]
    with np.errstate(invalid="ignore"):
        found = np.where(np.isinf(low), low, low + (within - below) * (high - low))
    found[0, place[0] < 0], found[1, place[1] > last] = -np.inf, np.inf
    return np.where(np.isnan(place), np.nan, found)
