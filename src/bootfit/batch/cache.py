"""A private folder of compiled programs. Whatever goes wrong with it only costs a compilation."""

import hashlib
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

SWITCH = "BOOTFIT_NO_CACHE"
#: Beyond this, the entries that have gone unused for longest are deleted.
MOST_BYTES = 2**29
_DIGEST_BYTES = 32


def read(key: str) -> bytes | None:
    """What was written under ``key``, if it is whole and nobody else could have changed it."""
    if (home := folder()) is None:
        return None
    try:
        with open(home / key, "rb") as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    with suppress(OSError):
        os.utime(home / key)
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return content if digest == _digest(key, content) else None


def write(key: str, content: bytes) -> None:
    """Another process sees the whole entry or none of it."""
    if (home := folder()) is None:
        return
    draft = home / f"{uuid.uuid4().hex}.tmp"
    with suppress(OSError):
        try:
            with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
                file.write(_digest(key, content) + content)
            draft.replace(home / key)
        finally:
            draft.unlink(missing_ok=True)
        _prune(home)


def folder() -> Path | None:
    """Whoever can write to the cache can run code, so a folder open to others is not used."""
    if os.environ.get(SWITCH, "0") not in ("", "0"):
        return None
    try:
        given = Path(os.environ.get("XDG_CACHE_HOME", ""))
        home = (given if given.is_absolute() else Path.home() / ".cache") / "bootfit"
        for path in (home, home / "programs"):
            path.mkdir(0o700, parents=True, exist_ok=True)
            if not (stat.S_ISDIR((found := path.lstat()).st_mode) and _is_private(found)):
                return None
    except OSError, RuntimeError:
        return None
    return path


@contextmanager
def switched_off() -> Iterator[None]:
    before, os.environ[SWITCH] = os.environ.get(SWITCH, ""), "1"
    try:
        yield
    finally:
        os.environ[SWITCH] = before


def _is_private(found: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):  # on Windows, a user's profile is closed to others
        return True
    return found.st_uid == os.getuid() and not found.st_mode & 0o77


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _prune(home: Path) -> None:
    entries = []
    with os.scandir(home) as listing:
        for entry in listing:
            with suppress(OSError):  # another process may be pruning too
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        if (total := total + size) > MOST_BYTES:
            Path(path).unlink(missing_ok=True)
