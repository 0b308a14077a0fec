"""The container of everything that bootfit stores: an ``.npz`` file with a JSON header."""

import json
import os
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bootfit.errors import InputError

VERSION = 2


class DamagedArchiveError(InputError):
    """The file is torn, or is not one of ours."""


def write_archive(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    """Store nested dicts, tuples and arrays.

    The file is replaced whole or not at all. It keeps its permissions, and a link to it stays one.
    """
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {"map": {key: encode(entry) for key, entry in value.items()}}
        if isinstance(value, tuple | list):
            return [encode(entry) for entry in value]
        if isinstance(value, np.integer | np.bool_ | np.str_):
            return value.item()
        if value is None or isinstance(value, str | bool | int):
            return value
        arrays[name := f"a{len(arrays)}"] = np.asarray(value)
        return {"array": name}

    header = json.dumps({"format": kind, "version": VERSION, "content": encode(content)})
    path = Path(os.path.realpath(path))
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise InputError(f"{path} is not a file that can be written")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(
            draft, "xb", opener=partial(os.open, mode=0o600 if path.exists() else 0o666)
        ) as file:
            if path.exists():
                with suppress(AttributeError, PermissionError):
                    os.chown(draft, path.stat().st_uid, path.stat().st_gid)
                shutil.copymode(path, draft)
            np.savez(file, header=np.frombuffer(header.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_archive(path: Path, *kinds: str) -> tuple[str, int, dict[str, Any]]:
    """The archive's kind, which must be one of ``kinds``, its format version and its content."""

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(decode(entry) for entry in value)
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return arrays[value["array"]]
        return {key: decode(entry) for key, entry in value["map"].items()}

    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                # NumPy trusts each array's own header, and may stop reading before the checksum.
                if stored.zip is None or stored.zip.testzip() is not None:
                    raise ValueError("a checksum is wrong")
                arrays = dict(stored)
            header = json.loads(arrays["header"].tobytes())
            kind, version = header["format"], header["version"]
            content = decode(header["content"]) if version <= VERSION else {}
        except MemoryError:
            raise
        except Exception as error:  # zipfile, zlib and NumPy each have several of their own
            raise DamagedArchiveError(f"{path} is damaged, or not a bootfit file") from error
    if kind not in kinds:
        raise InputError(f"{path} holds a {kind}, not a {' or '.join(kinds)}")
    if version > VERSION:
        raise InputError(f"{path} has format version {version}; upgrade bootfit to open it")
    return kind, version, content
