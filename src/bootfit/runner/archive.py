"""The container of everything that bootfit stores: an ``.npz`` file with a JSON header."""

import json
import os
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bootfit.errors import InputError

VERSION = 1


class DamagedArchiveError(InputError):
    """The file is torn, or is not one of ours."""


def write_archive(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    """Store nested dicts, tuples and arrays. The file is replaced whole or not at all."""
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {"map": {key: encode(entry) for key, entry in value.items()}}
        if isinstance(value, tuple | list):
            return [encode(entry) for entry in value]
        if value is None or isinstance(value, str | bool | int):
            return value
        arrays[name := f"a{len(arrays)}"] = np.asarray(value)
        return {"array": name}

    header = json.dumps({"format": kind, "version": VERSION, "content": encode(content)})
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            np.savez(file, header=np.frombuffer(header.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_archive(path: Path, *kinds: str) -> tuple[str, dict[str, Any]]:
    """The archive's kind, which must be one of ``kinds``, and its content."""
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                arrays = dict(stored)
            header = json.loads(arrays["header"].tobytes())
            kind, version = header["format"], header["version"]
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, RuntimeError) as error:
            raise DamagedArchiveError(f"{path} is damaged, or not a bootfit file") from error
    if kind not in kinds:
        raise InputError(f"{path} holds a {kind}, not a {' or '.join(kinds)}")
    if version > VERSION:
        raise InputError(f"{path} has format version {version}; upgrade bootfit to open it")

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(decode(entry) for entry in value)
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return arrays[value["array"]]
        return {key: decode(entry) for key, entry in value["map"].items()}

    return kind, decode(header["content"])
