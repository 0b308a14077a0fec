"""The leverage of the units that are resampled: rows or clusters, perhaps within strata.

Every array has some members of one padded size on its first axis.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from bootfit.batch import statistics
from bootfit.batch.designs import Scheme
from bootfit.batch.job import Job
from bootfit.core.leverage import MOST_LEVERAGE, Hat, restored_residuals
from bootfit.core.resample import Design

#: Bell and McCaffrey's degrees of freedom suit the unbiased HC2 and CR2 variances. HC3 and a pairs
#: bootstrap have widened already, and with these multiples cover as docs/coverage.md shows.
FOR_HC3, FOR_PAIRS = 2, 3
#: Above this many degrees of freedom, a bound on them that needs no matrix is close enough.
PLENTY = 30
ENTRIES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Units:
    hat: Hat
    #: Each row's multiplier in the objective, and how many rows it stands for.
    weights: np.ndarray
    counts: np.ndarray
    design: Design
    clustered: bool

    @classmethod
    def of(
        cls, job: Job, scheme: Scheme, theta: np.ndarray, members: np.ndarray, width: int
    ) -> Self:
        hat, weights = job.at(statistics.linearised, theta, members, width)
        # A failed fit has NaN here, which the eigenvalue routine would refuse.
        hat = Hat(*map(np.nan_to_num, hat))
        design = scheme.design(job.dataset, members)
        return cls(hat, weights, job.dataset.counts(members), design, scheme.clusters is not None)

    def residuals(self, method: str) -> np.ndarray:
        """Each row's residual at its full size, for a wild or residual bootstrap."""
        hat = self.hat
        if self.clustered:
            scores = self._by_unit((self.weights * hat.residuals)[..., None] * hat.basis)
            values, vectors = self._cluster_leverage
            # (I − H)^(−1/2) e = e + Q f(QᵀQ) Qᵀe, where f(λ) = ((1 − λ)^(−1/2) − 1) / λ.
            shifts = _in_eigenbasis(vectors, (_unshrink(values) - 1) / values.clip(1e-12), scores)
            return hat.residuals + np.sum(hat.basis * self._by_row(shifts), 2)
        if method == "residual" and self.design.stratum_size is not None:
            size = self._by_row(self.design.stratum_size[..., None])[..., 0].clip(1)
            centred = self._by_row(
                self.centred(self._by_unit(np.dstack([hat.residuals, hat.basis])))
            )
            leverage = 1 / size + np.sum(centred[..., 1:] ** 2, 2)
            restored = self._by_unit((centred[..., 0] * _unshrink(leverage))[..., None])
            return self._by_row(self.centred(restored))[..., 0]
        return restored_residuals(hat, self.weights, method)

    def influence(self, pulls: np.ndarray) -> np.ndarray:
        """What each unit adds to θ, from what each row does, about its stratum's mean."""
        return pulls if self.design.unit_of_row is None else self.centred(self._by_unit(pulls))

    def cluster_sandwich(self, pulls: np.ndarray) -> np.ndarray:
        """The CR2 covariance of θ, from what each row adds to it."""
        whitening, (values, vectors) = self.hat.whitening, self._cluster_leverage
        pulls, size = self._by_unit(pulls), whitening.shape[1]
        count = self.design.n_units[:, None, None]
        held = np.eye(size) * (np.diagonal(whitening, axis1=1, axis2=2) == 0)[:, None]
        scores = pulls[..., :size] @ np.linalg.inv(whitening + held)
        pulls *= np.sqrt(count / np.where(count > 1, count - 1, np.nan))
        pulls[..., :size] = _in_eigenbasis(vectors, _unshrink(values), scores) @ whitening
        cov = _gram(pulls)
        # What one cluster alone sets leaves no residual, so it gets the variance of the rows.
        unseen = np.swapaxes(vectors, 2, 3) * (values > MOST_LEVERAGE)[..., None]
        unseen = _gram(unseen.reshape(len(cov), -1, size) @ whitening)
        cov[:, :size, :size] += self.hat.variance[:, None, None] * unseen
        return cov

    def dof(self, contrasts: np.ndarray, most: np.ndarray, pairs: bool = False) -> np.ndarray:
        """Degrees of freedom for the errors of linear functions of θ, of shape (members, C, P).

        They are Satterthwaite's for the sandwich, if the errors were right (Bell and McCaffrey
        2002). They are few where a few units carry a function, and never above ``most``.
        """
        basis = self.hat.basis
        along = contrasts[..., : basis.shape[2]] @ np.swapaxes(self.hat.whitening, 1, 2)
        with np.errstate(invalid="ignore", divide="ignore"):
            along = np.nan_to_num(along / np.linalg.norm(along, axis=2, keepdims=True))
            step = max(ENTRIES_AT_ONCE // basis.size, 1)
            parts = [along[:, first : first + step] for first in range(0, along.shape[1], step)]
            if self.clustered:
                dof = np.concatenate([self._cluster_dof(part) for part in parts], 1)
            else:
                dof = np.concatenate([self._row_dof(part) for part in parts], 1)
        dof *= FOR_PAIRS if pairs else 1 if self.clustered else FOR_HC3
        return np.fmin(dof.clip(1), np.minimum(most, spare_units(self.design))[:, None])

    def centred(self, of_unit: np.ndarray) -> np.ndarray:
        start, size = (
            a[:, : self._most] for a in (self.design.stratum_start, self.design.stratum_size)
        )
        totals = np.take_along_axis(
            _add_up(of_unit, start, size > 0, self._most), start[..., None], 1
        )
        return np.where(size[..., None] > 0, of_unit - totals / size.clip(1)[..., None], 0)

    def _row_dof(self, along: np.ndarray) -> np.ndarray:
        basis, counts, leverage = self.hat.basis, self.counts[:, None], self.hat.leverage[:, None]
        each = self.weights[:, None] / np.where(counts > 0, counts, 1)
        shares = each * (along @ np.swapaxes(basis, 1, 2)) ** 2 * (leverage < MOST_LEVERAGE)
        restored = shares * _unshrink(leverage) ** 2
        total = np.sum(counts * shares, 2)
        bound = total**2 / np.sum(counts * restored * shares, 2)
        if not np.any(bound < PLENTY):
            return bound
        coupling = _gram(np.sqrt(counts * each * restored)[..., None] * basis[:, None])
        spread = np.sum(counts * restored**2 * (1 - 2 * leverage), 2) + np.sum(coupling**2, (2, 3))
        return np.where(bound < PLENTY, total**2 / spread, bound)

    def _cluster_dof(self, along: np.ndarray) -> np.ndarray:
        values, vectors = (part[:, None] for part in self._cluster_leverage)
        restored = _unshrink(values) * np.sum(vectors * along[:, :, None, :, None], 3)
        own = np.sum(values * restored**2, 3)
        shared = np.sum(vectors * (values * restored)[..., None, :], 4)
        lost = np.sum(shared**2, 3)
        spread = np.sum(own * (own - 2 * lost), 2) + np.sum(_gram(shared) ** 2, (2, 3))
        return np.sum(own - lost, 2) ** 2 / spread

    @cached_property
    def _cluster_leverage(self) -> Any:
        """The eigenvalues and eigenvectors of each cluster's Σ weight × q qᵀ."""
        basis = self.hat.basis
        weighted = self.weights[..., None] * basis
        columns = [self._by_unit(weighted * basis[..., k, None]) for k in range(basis.shape[2])]
        return np.linalg.eigh(np.stack(columns, 3))

    @property
    def _most(self) -> int:
        return max(int(self.design.n_units.max()), 1)

    def _by_unit(self, of_row: np.ndarray) -> np.ndarray:
        return _add_up(of_row, self.design.unit_of_row, self.counts > 0, self._most)

    def _by_row(self, of_unit: np.ndarray) -> np.ndarray:
        return np.take_along_axis(of_unit, self.design.unit_of_row[..., None], 1)


def spare_units(design: Design) -> np.ndarray:
    """How many more units than strata each member has; inf for plain or repeated rows."""
    if design.stratum_start is None or design.counts is not None:
        return np.full(len(design.n_units), np.inf)
    firsts = design.stratum_start == np.arange(design.stratum_start.shape[1])
    spare = design.n_units - firsts.sum(1)
    return np.where(spare > 0, spare, np.nan)


def _add_up(values: np.ndarray, groups: np.ndarray, used: np.ndarray, count: int) -> np.ndarray:
    """Sums over each member's ``count`` groups, of the entries that are ``used``."""
    places = (groups + count * np.arange(len(groups))[:, None])[used]
    entries = (np.ones(len(places)), (places, np.flatnonzero(used)))
    adder = scipy.sparse.csr_array(entries, shape=(count * len(groups), groups.size))
    return (adder @ values.reshape(groups.size, -1)).reshape(len(groups), count, -1)


def _unshrink(leverage: np.ndarray) -> np.ndarray:
    """(1 − h)^(−1/2), or 0 where the residual is 0 whatever the noise."""
    return (leverage < MOST_LEVERAGE) / np.sqrt(1 - np.minimum(leverage, MOST_LEVERAGE))


def _in_eigenbasis(vectors: np.ndarray, factors: np.ndarray, of: np.ndarray) -> np.ndarray:
    return np.einsum("mgik,mgk->mgi", vectors, factors * np.einsum("mgik,mgi->mgk", vectors, of))


def _gram(rows: np.ndarray) -> np.ndarray:
    return np.swapaxes(rows, -1, -2) @ rows
