"""A folder of finished work, from which the same call resumes."""

import time
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bootfit.errors import FitWarning, InputError
from bootfit.runner.archive import DamagedArchiveError, read_archive, write_archive

KIND = "bootfit checkpoint"
SECONDS_BETWEEN_WRITES = 2.0


class Checkpoint:
    """Each file lists its own item numbers, so any number of writers and readers can share."""

    def __init__(
        self, folder: Path, identity: Mapping[str, str], results: Mapping[str, np.ndarray]
    ) -> None:
        self._folder, self._identity, self._results = folder, identity, results
        self._unsaved: list[np.ndarray] = []
        self._written_at = time.monotonic()
        self._warned = False
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"checkpoint={str(folder)!r} cannot be a folder: {error}") from None

    def restore(self, done: np.ndarray) -> None:
        """Fill in the saved results and mark them in ``done``. A torn file is passed over."""
        for path in sorted(self._folder.glob("part-*.npz")):
            try:
                _, part = read_archive(path, KIND)
            except DamagedArchiveError:
                continue
            for aspect, value in self._identity.items():
                if part["identity"].get(aspect) != value:
                    raise InputError(
                        f"the checkpoint folder {self._folder} belongs to another run: its "
                        f"{aspect} differs; use a new folder, or delete this one to start again"
                    )
            wanted = part["items"] < len(done)
            items = part["items"][wanted]
            for name, column in self._results.items():
                column[items] = part["results"][name][wanted]
            done[items] = True

    def record(self, items: np.ndarray) -> None:
        self._unsaved.append(items)
        if time.monotonic() - self._written_at >= SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        self._written_at = time.monotonic()
        if not self._unsaved:
            return
        items = np.concatenate(self._unsaved)
        results = {name: column[items] for name, column in self._results.items()}
        part = {"identity": self._identity, "items": items, "results": results}
        try:
            write_archive(self._folder / f"part-{uuid.uuid4().hex}.npz", KIND, part)
        except OSError as error:
            # The results are still in memory, so the run is worth finishing.
            if not self._warned:
                self._warned = True
                message = f"cannot write to {self._folder} ({error}); going on without saving"
                warnings.warn(message, FitWarning, stacklevel=2)
        else:
            self._unsaved.clear()
