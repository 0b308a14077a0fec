"""What a bootstrap resamples: rows or clusters, within strata, or the user's own indices."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bootfit.batch.job import Job
from bootfit.core.blocks import Memory
from bootfit.core.resample import Design
from bootfit.errors import InputError
from bootfit.inputs.dataset import Dataset

#: Whole counts are written out as rows up to this total, or this many for each row. Beyond
#: that, pairs are drawn as counts; the other methods need every repeat, up to ``MOST_REPEATS``.
FEW_REPEATS, FEW_FOR_EACH_ROW, MOST_REPEATS = 4096, 8, 2**21


@dataclass(frozen=True)
class Scheme:
    method: str = "pairs"
    seed: int = 0
    #: Integer codes, one for each point.
    strata: np.ndarray | None = None
    clusters: np.ndarray | None = None
    #: Shape (replicates, draws).
    indices: np.ndarray | None = None
    #: 1 for replicates that were saved in that format version, which keep their own intervals.
    version: int = 2
    #: For "block", each member's block length and how far its residuals' correlation reaches.
    block_length: np.ndarray | None = None
    reach: np.ndarray | None = None

    @classmethod
    def checked(
        cls, job: Job, method: str, seed: Any, strata: Any, clusters: Any, indices: Any
    ) -> Scheme:
        dataset = job.dataset
        job.model.check_resampling(method, dataset.layout)
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed must be a whole number from 0 up; got {seed!r}")
        if method in ("residual", "parametric") and np.any(dataset.design_effect > 1):
            raise InputError(
                f"the {method} bootstrap needs each row's variance, which relative weights leave "
                'open; use method="wild" or "pairs", or give the errors themselves'
            )
        if method != "pairs" and not _has_few_repeats(dataset, MOST_REPEATS):
            raise InputError(
                f"the {method} bootstrap redraws every repeat of a row, and the counts add up to "
                f'over {MOST_REPEATS:,}, the limit; use method="pairs"'
            )
        if clusters is not None and method not in ("pairs", "wild"):
            raise InputError(f'clusters need method="pairs" or "wild", not {method!r}')
        if method == "block" and (strata is not None or dataset.repeats is not None):
            raise InputError(
                "the block bootstrap draws runs of rows, so it takes no strata or counts"
            )
        if job.shared and (indices is not None or clusters is not None):
            raise InputError(
                "a joint fit resamples each group apart, so it takes no indices or clusters"
            )
        if indices is not None:
            if method != "pairs" or strata is not None or clusters is not None:
                raise InputError("indices are the resamples; give no method, strata or clusters")
            indices = _checked_indices(indices, dataset)
        return cls(
            method,
            int(seed),
            _codes("strata", strata, dataset),
            _codes("clusters", clusters, dataset),
            indices,
        )

    def with_blocks(self, length: Any, found: Memory, n: Any) -> Scheme:
        """With runs of this ``length``, or of the one that was ``found`` for each member."""
        if self.method != "block":
            raise InputError('block_length needs method="block"')
        if length is not None and not (
            isinstance(length, int | np.integer) and 1 <= 2 * length <= np.max(n)
        ):
            raise InputError(
                f"block_length must be a whole number from 1 to half the rows; got {length!r}"
            )
        lengths = found.block_length.clip(1) if length is None else 0 * found.block_length + length
        return replace(
            self, block_length=lengths.astype(np.int32), reach=np.nan_to_num(found.reach)
        )

    @property
    def has_units(self) -> bool:
        return self.strata is not None or self.clusters is not None

    def rows_of(self, dataset: Dataset) -> Dataset:
        """A row of count 3 is resampled as three rows, unless the user names the rows."""
        if dataset.repeats is None or self.indices is not None:
            return dataset
        written_out = self.method != "pairs" or _has_few_repeats(dataset, FEW_REPEATS)
        return replace(dataset, repeat=True) if written_out else dataset

    def draws_counts(self, dataset: Dataset) -> bool:
        """Whether the repeats in ``rows_of``'s result are drawn without being written out."""
        by_row = self.indices is None and self.clusters is None
        return by_row and dataset.repeats is not None

    def keys(self, members: np.ndarray) -> np.ndarray:
        """A Threefry key for each member."""
        words = np.random.SeedSequence(self.seed).generate_state(2)
        return np.stack([np.full(len(members), words[0]), words[1] ^ members.astype(np.uint32)], 1)

    def design(self, dataset: Dataset, members: np.ndarray) -> Design:
        parts: list[Any] = [dataset.census.counts[members].astype(np.int32)]
        if self.has_units:
            repeats = self.draws_counts(dataset)
            units = [self._units(row, repeats) for row in dataset.positions(members)]
            parts = [np.array(part, np.int32) for part in zip(*units, strict=True)]
        counts = dataset.counts(members) if self.draws_counts(dataset) else None
        relative = dataset.columns.weights is not None
        return replace(
            Design(*parts),
            counts=counts,
            block_length=None if self.block_length is None else self.block_length[members],
            prior_scale=np.ones(len(members)),
            method=self.method,
            relative=relative,
        )

    def identity(self) -> dict[str, str]:
        def digest(array: np.ndarray | None) -> str:
            return (
                "" if array is None else hashlib.sha256(array.astype("<i8").tobytes()).hexdigest()
            )

        return {
            "kind of work": "bootstrap",
            "seed": str(self.seed),
            "method": self.method,
            "choice of strata": digest(self.strata),
            "choice of clusters": digest(self.clusters),
            "choice of indices": digest(self.indices),
        } | ({} if self.block_length is None else {"block length": digest(self.block_length)})

    def _units(self, positions: np.ndarray, repeats: bool) -> tuple[Any, ...]:
        """One member's entries of a ``Design``."""
        points = positions[positions >= 0]
        strata = np.zeros_like(points) if self.strata is None else self.strata[points]
        clusters = np.arange(len(points)) if self.clusters is None else self.clusters[points]
        if len(points) and min(strata.min(), clusters.min()) < 0:
            row = points[np.argmin(np.minimum(strata, clusters))]
            raise InputError(f"strata or clusters has no label at row {row}; label every row")
        units, unit_of_row = np.unique(np.stack([strata, clusters], 1), axis=0, return_inverse=True)
        if len(units) != len(np.unique(clusters)):
            raise InputError("a cluster lies in several strata; each must lie within one")
        if not repeats and len(units) > 1 and self.version > 1:
            units[:, 0] = self._pooled(units[:, 0])
            order = np.lexsort(units.T[::-1])
            units, unit_of_row = units[order], np.argsort(order)[unit_of_row]
        _, start, stratum, size = np.unique(
            units[:, 0], return_index=True, return_inverse=True, return_counts=True
        )
        if len(units) == 1 and self.clusters is not None and len(self.clusters) == len(points):
            raise InputError("clusters has only one label, so nothing can be resampled")
        parts = (unit_of_row.ravel(), start[stratum], size[stratum])
        return len(units), *(np.pad(part, (0, len(positions) - len(part))) for part in parts)

    def _pooled(self, strata: np.ndarray) -> np.ndarray:
        """Each unit's stratum. A stratum of one has no spread, so it joins the others like it."""
        _, place, size = np.unique(strata, return_inverse=True, return_counts=True)
        if size.max() == 1 and self.method in ("pairs", "residual"):
            raise InputError("every stratum holds one row or cluster, so nothing can be resampled")
        lone = np.flatnonzero(size == 1)
        if len(lone) == 1:
            return np.where(place == lone, lone - 1 if lone else 1, place)
        return np.where(size[place] == 1, -1, place)


def _has_few_repeats(dataset: Dataset, total: int) -> bool:
    most = np.maximum(total, FEW_FOR_EACH_ROW * dataset.census.counts)
    return dataset.repeats is None or bool(np.all(dataset.repeats <= most))


def _codes(argument: str, labels: Any, dataset: Dataset) -> np.ndarray | None:
    return None if labels is None else dataset.labels(argument, labels)


def _checked_indices(indices: Any, dataset: Dataset) -> np.ndarray:
    indices, counts = np.asarray(indices), dataset.census.counts
    n = int(counts.max())
    if counts.min() != n:
        raise InputError("indices need every fit of the batch to use the same number of rows")
    if (
        indices.ndim != 2
        or indices.dtype.kind not in "iu"
        or indices.shape[1] != n
        or not len(indices)
    ):
        raise InputError(
            f"indices must be whole numbers of shape (replicates, {n}), since the fit uses "
            f"{n} rows; got {indices.dtype} of shape {indices.shape}"
        )
    if indices.min() < 0 or indices.max() >= n:
        replicate, draw = np.argwhere((indices < 0) | (indices >= n))[0]
        raise InputError(
            f"indices is {indices[replicate, draw]} at row {replicate}; it counts the {n} rows "
            f"that the fit uses, from 0 to {n - 1}"
        )
    return indices.astype(np.int32)
