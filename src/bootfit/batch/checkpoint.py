"""A folder of finished work, from which the same call resumes."""

import time
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bootfit.batch.archive import DamagedArchiveError, read_archive, write_archive
from bootfit.errors import FitWarning, InputError

KIND = "bootfit checkpoint"
SECONDS_BETWEEN_WRITES = 2.0
#: In the identity of a run whose results differ from those of format version 1.
REVISED = "way of drawing"


class Checkpoint:
    """Each file lists its own item numbers, so any number of writers and readers can share."""

    def __init__(
        self, folder: Path, identity: Mapping[str, str], results: Mapping[str, np.ndarray]
    ) -> None:
        self._folder, self._identity, self._results = folder, identity, results
        self._unsaved: list[np.ndarray] = []
        self._written_at = time.monotonic()
        self._warned: set[str] = set()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"checkpoint={str(folder)!r} cannot be a folder: {error}") from None

    def restore(self, done: np.ndarray) -> None:
        """Fill in the saved results and mark them in ``done``. A torn file is passed over."""
        for path in sorted(self._folder.glob("part-*.npz")):
            try:
                _, version, part = read_archive(path, KIND)
            except DamagedArchiveError:
                continue
            stored = part["identity"]
            outdated = version == 1 and REVISED in self._identity
            # Version 1 recorded fewer aspects, and digested counts as repeated rows.
            aspects = [*stored] if version == 1 else [*(stored | dict(self._identity))]
            for aspect in aspects:
                differs = stored.get(aspect) != self._identity.get(aspect)
                if differs and not (outdated and aspect in ("data", "model")):
                    raise InputError(
                        f"the checkpoint folder {self._folder} belongs to another run: its "
                        f"{aspect} differs; use a new folder, or delete this one to start again"
                    )
            if outdated:
                self._warn_once(
                    f"{self._folder} holds results that bootfit 0.1.0 made in another way; "
                    "they stay there, and new ones take their place"
                )
                continue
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
            self._warn_once(f"cannot write to {self._folder} ({error}); going on without saving")
        else:
            self._unsaved.clear()

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, FitWarning, stacklevel=2)
