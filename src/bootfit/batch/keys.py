"""A name for a compiled program that covers all that it depends on, found without tracing it."""

import dataclasses
import hashlib
import os
import platform
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import jaxlib
import numpy as np

from bootfit.models.noise import Noise
from bootfit.models.tracing import Computation


class _Opaque(Exception):
    """Something whose behaviour its description would not settle, such as a user's class."""


def key_of(devices: tuple[Any, ...], *parts: Any) -> str | None:
    """None if the program depends on code that we cannot see through."""
    try:
        description = [_SOURCE, _toolchain(), _hardware(devices), _described(parts)]
    except _Opaque:
        return None
    return hashlib.sha256(repr(description).encode()).hexdigest()


def _described(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str, bytes):
        return value
    if isinstance(value, np.dtype | np.generic):
        return repr(value)
    if isinstance(value, jax.tree_util.PyTreeDef):
        return _described(value.node_data()), [*map(_described, value.children())]
    if isinstance(value, Computation):
        if not value.is_transparent:
            raise _Opaque
        return _described([value.text, value.constants, value.rules, value.n_parameters])
    if isinstance(value, type | FunctionType):
        return _name(value)
    if isinstance(value, tuple | list):
        return _name(kind), [*map(_described, value)]
    if isinstance(value, dict):
        return _name(kind), _described([*value.items()])
    if isinstance(value, Noise):
        return _name(kind), _described(vars(value))
    if dataclasses.is_dataclass(value):
        return _name(kind), [_described(getattr(value, f.name)) for f in dataclasses.fields(value)]
    raise _Opaque


def _name(code: Any) -> str:
    """Our own top-level code is covered by the digest of the source."""
    module, name = code.__module__ or "", code.__qualname__
    # A name alone proves nothing: a class that is made by ``exec`` claims to be a builtin.
    ours = module.startswith("bootfit.") and getattr(sys.modules.get(module), name, 0) is code
    if not ours and code not in (tuple, list, dict, type(None)):
        raise _Opaque
    return f"{module}.{name}"


def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


# Read at import, so that a file that is edited later cannot lend its name to the old code.
_SOURCE = _source_digest()


def _toolchain() -> list[Any]:
    efforts = sorted(item for item in jax.config.values.items() if "optimiz" in item[0])
    versions = [module.__version__ for module in (jax, jaxlib, np)]
    return [platform.python_version(), *versions, os.environ.get("XLA_FLAGS"), efforts]


def _hardware(devices: tuple[Any, ...]) -> list[Any]:
    each = [(device.id, device.device_kind) for device in devices]
    return [devices[0].client.platform_version, each, _processor()]


@cache
def _processor() -> list[str]:
    """Machines that share a home folder must not run code compiled for another's CPU."""
    lines = []
    with suppress(OSError), open("/proc/cpuinfo") as details:
        first = details.read(2**14).partition("\n\n")[0].splitlines()
        lines = [s for s in first if s.startswith(("model", "flags", "Features", "CPU part"))]
    return [platform.machine(), *(lines or [platform.processor(), platform.node()])]
