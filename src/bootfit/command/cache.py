"""The command's private cache of compiled programs."""

import hashlib
import os
import platform
import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
import jaxlib
from jax.experimental.compilation_cache.compilation_cache import reset_cache


@contextmanager
def compilation_cache(wanted: bool) -> Iterator[None]:
    """Switch the cache on or off for this block. A folder that JAX was already given stays."""
    folder = wanted and (jax.config.values["jax_compilation_cache_dir"] or private_folder())
    settings = {
        "jax_compilation_cache_dir": str(folder) if folder else None,
        # By default JAX keeps only programs that took over a second to compile.
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {name: jax.config.values[name] for name in settings}
    try:
        _configure(settings)
        with warnings.catch_warnings():
            # A full disk or a damaged entry only costs a compilation.
            warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation")
            yield
    finally:
        _configure(before)


def private_folder() -> Path | None:
    """Whoever can write to the cache can run code, so a folder open to others is not used."""
    try:
        given = Path(os.environ.get("XDG_CACHE_HOME", ""))
        home = (given if given.is_absolute() else Path.home() / ".cache") / "bootfit"
        for folder in (home, home / f"jaxlib-{jaxlib.__version__}-{_processor_digest()}"):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if not _is_private(folder.lstat()):
                return None
    except (OSError, RuntimeError):
        return None
    return folder


def _is_private(folder: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):  # on Windows, a user's profile is closed to others
        return True
    return (
        stat.S_ISDIR(folder.st_mode) and folder.st_uid == os.getuid() and not folder.st_mode & 0o77
    )


def _processor_digest() -> str:
    """Machines that share a home folder must not run code compiled for another's CPU."""
    lines = []
    with suppress(OSError), open("/proc/cpuinfo") as details:
        first = details.read(2**14).partition("\n\n")[0].splitlines()
        lines = [s for s in first if s.startswith(("model", "flags", "Features", "CPU part"))]
    description = [platform.machine(), *(lines or [platform.processor(), platform.node()])]
    return hashlib.sha256("\n".join(description).encode()).hexdigest()[:16]


def _configure(settings: dict[str, str | int | None]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    reset_cache()
