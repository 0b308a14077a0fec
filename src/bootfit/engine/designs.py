"""What a bootstrap resamples: rows or clusters, within strata, or the user's own indices."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bootfit.core.resample import METHODS, Design
from bootfit.errors import InputError
from bootfit.inputs.dataset import Dataset
from bootfit.inputs.labels import encode_labels


@dataclass(frozen=True)
class Scheme:
    method: str = "pairs"
    seed: int = 0
    #: Integer codes, one for each point.
    strata: np.ndarray | None = None
    clusters: np.ndarray | None = None
    #: Shape (replicates, draws).
    indices: np.ndarray | None = None

    @classmethod
    def checked(
        cls, dataset: Dataset, method: str, seed: Any, strata: Any, clusters: Any, indices: Any
    ) -> "Scheme":
        if method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}; got {method!r}")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed must be a whole number from 0 up; got {seed!r}")
        columns = dataset.columns
        has_residuals = all(c is None for c in (columns.rows, columns.upper, columns.lower))
        if method != "pairs" and not has_residuals:
            raise InputError(
                f"the {method} bootstrap needs a residual for every row, which limits and "
                'fit_likelihood do not have; use method="pairs"'
            )
        if clusters is not None and method not in ("pairs", "wild"):
            raise InputError(f'clusters need method="pairs" or "wild", not {method!r}')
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

    def rows_of(self, dataset: Dataset) -> Dataset:
        """A row of weight 3 is resampled as three rows, unless the user names the rows."""
        return dataset.with_repeated_rows() if self.indices is None else dataset

    def keys(self, members: np.ndarray) -> np.ndarray:
        """A Threefry key for each member."""
        words = np.random.SeedSequence(self.seed).generate_state(2)
        return np.stack([np.full(len(members), words[0]), words[1] ^ members.astype(np.uint32)], 1)

    def design(self, dataset: Dataset, members: np.ndarray) -> Design:
        if self.strata is None and self.clusters is None:
            return Design(dataset.census.counts[members].astype(np.int32), method=self.method)
        units = [self._units(row) for row in dataset.positions(members)]
        parts: list[Any] = [np.array(part, np.int32) for part in zip(*units, strict=True)]
        return replace(Design(*parts), method=self.method)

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
        }

    def _units(self, positions: np.ndarray) -> tuple[Any, ...]:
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
        _, start, stratum, size = np.unique(
            units[:, 0], return_index=True, return_inverse=True, return_counts=True
        )
        if len(units) > 1 and size.max() == 1 and self.method in ("pairs", "residual"):
            raise InputError("every stratum holds one row or cluster, so nothing can be resampled")
        if len(units) == 1 and self.clusters is not None and len(self.clusters) == len(points):
            raise InputError("clusters has only one label, so nothing can be resampled")
        parts = (unit_of_row.ravel(), start[stratum], size[stratum])
        return len(units), *(np.pad(part, (0, len(positions) - len(part))) for part in parts)


def _codes(argument: str, labels: Any, dataset: Dataset) -> np.ndarray | None:
    if labels is None:
        return None
    return encode_labels(argument, labels, dataset.table, dataset.n_points)[1]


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
