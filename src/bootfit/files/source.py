"""The bytes of a file or of standard input, and their text."""

import gzip
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

lazy from charset_normalizer import from_bytes

from bootfit.errors import InputError

HEAD_BYTES = 1 << 17
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")
# No Western word is all accents, but a Cyrillic or Greek one is when it is read as cp1252.
GARBLED_WORD = re.compile(r"\b[À-ÿ]{3,}\b")


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Report as a user's mistake whatever a library raises on a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {kind}: {reason}") from error


class Source:
    """Input that can be read more than once. A regular file is left on the disk."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.name = "standard input" if location == "-" else str(location)
        self.path: Path | None = None
        self._held = b""
        with reading(self.name):
            path = Path(location).expanduser()
            if location == "-":
                self._held = sys.stdin.buffer.read()
            elif path.is_dir():
                raise InputError(f"{self.name} is a directory; name a file in it")
            elif path.is_file():
                self.path = path
            else:  # a pipe can be read only once
                self._held = path.read_bytes()
            if self.read(2) == b"\x1f\x8b":
                self._held, self.path = gzip.decompress(self.read()), None
            self.size = self.path.stat().st_size if self.path else len(self._held)
            self.head = self.read(HEAD_BYTES)
        if not self.size:
            raise InputError(f"{self.name} is empty")

    def open(self) -> BinaryIO:
        return self.path.open("rb") if self.path else io.BytesIO(self._held)

    def read(self, size: int = -1) -> bytes:
        with self.open() as stream:
            return stream.read(size)


def decode_lines(data: bytes, encoding: str | None) -> list[str]:
    """The lines of a text file, whichever line ends it has."""
    with reading(f"the file as {encoding or 'text'} (see --encoding)"):
        if encoding:
            text = data.decode(encoding)
        else:
            # A table is not prose: judged on a longer sample, its Unicode minus passes for cp1252.
            match = from_bytes(data, steps=1, chunk_size=1, cp_isolation=ENCODINGS).best()
            text = "" if match is None else str(match)
    start = text[:4096]
    if len(CONTROL_CHARACTER.findall(start)) >= len(start) / 20 or (
        not encoding and GARBLED_WORD.search(start)
    ):
        raise InputError(
            "the file is binary, or text in an encoding other than UTF-8, UTF-16 and cp1252; "
            "save it as CSV in UTF-8, or name its encoding, as in --encoding cp1251"
        )
    if "\0" in text:  # NULs may pad a cell, but one inside a number must not shorten it
        text = re.sub(r"\0+(?=[\w.+-])", "\ufffd", text).replace("\0", "")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
