"""A job's data as the solver sees them: standardised, in chunks on the device."""

from dataclasses import replace
from operator import is_
from typing import Any, NamedTuple

import jax
import numpy as np

from bootfit.batch import programs
from bootfit.batch.chunks import pad_lanes, select
from bootfit.batch.devices import Placement
from bootfit.core.data import Data, Modes, Sample
from bootfit.core.objective import Objective
from bootfit.inputs.covariance import among_rows
from bootfit.inputs.dataset import Dataset
from bootfit.models.base import Model
from bootfit.models.correlation import find_modes

#: A batch keeps chunks of this many rows in all for later calls. A single fit keeps its one.
MOST_KEPT_ROWS = 2**18


class Source(NamedTuple):
    """All that the chunks depend on. See ``Job`` for the meanings."""

    model: Model
    dataset: Dataset
    functions: programs.Functions
    error_scale: np.ndarray | None
    moved_at: np.ndarray | None


class Samples:
    def __init__(self, source: Source, placement: Placement) -> None:
        self._source, self._placement = source, placement
        self._kept: dict[bytes, tuple[Objective, Sample]] = {}
        self._kept_rows = 0
        self._last_correlation: tuple[Any, Any] = None, None

    def serves(self, source: Source, placement: Placement) -> bool:
        return placement == self._placement and all(map(is_, source, self._source, strict=True))

    def of(self, members: np.ndarray, width: int) -> tuple[Objective, Sample]:
        alone = len(self._source.dataset) == 1
        members = np.zeros(1, int) if alone else pad_lanes(members, width)
        if (key := members.astype(int).tobytes()) in self._kept:
            return self._kept[key]
        chunk = self._standardised(members)
        if alone or self._kept_rows + chunk[1].weights.size <= MOST_KEPT_ROWS:
            self._kept[key] = chunk
            self._kept_rows += chunk[1].weights.size
        return chunk

    def _standardised(self, members: np.ndarray) -> tuple[Objective, Sample]:
        model, dataset, functions, error_scale, moved_at = self._source
        data = dataset.take(members)
        if dataset.ycov is not None:
            data = replace(data, ycov=self._correlations(members))
        if error_scale is not None:
            data = _with_errors_scaled(data, error_scale[members, None])
        if model.whole:
            data = replace(data, grid=dataset.grid(members))
        function = None if moved_at is None else functions.double
        model, moved_at = select((model, moved_at), members)
        return self._placement.launch(programs.standardise, function, (model, data, moved_at))

    def _correlations(self, members: np.ndarray) -> Any:
        """Each member's ycov or, where they do not depend on its slopes, its modes."""
        (model, dataset, *_), found = self._source, []
        own_matrix = dataset.ycov is not None and dataset.ycov.ndim > 2
        for member, positions in zip(members, dataset.positions(members), strict=True):
            key = member if own_matrix else None, positions.tobytes()
            # The members of a batch mostly share one.
            last_key, entry = self._last_correlation
            if key != last_key:
                entry = among_rows(dataset.ycov_of(member), positions)
                if not jax.tree.leaves(dataset.columns.xerr):
                    entry = find_modes(entry, positions >= 0, model.rotates)  # type: ignore[attr-defined]
                self._last_correlation = key, entry
            found.append(entry)
        return jax.tree.map(lambda *parts: np.stack(parts), *found)


def _with_errors_scaled(data: Data, factor: np.ndarray) -> Data:
    errors = {role: getattr(data, role) for role in ("xerr", "yerr", "xshare", "yshare")}
    cov, ycov = None if data.cov is None else factor[..., None, None] ** 2 * data.cov, data.ycov
    if isinstance(ycov, Modes):
        ycov = ycov._replace(variances=factor**2 * ycov.variances)
    elif ycov is not None:
        ycov = factor[..., None] ** 2 * ycov
    return replace(data, cov=cov, ycov=ycov, **jax.tree.map(lambda e: factor * e, errors))
