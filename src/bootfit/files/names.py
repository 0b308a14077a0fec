"""Which column a name or a number stands for."""

import unicodedata
from collections.abc import Sequence

from bootfit.errors import InputError

Key = str | int


class ColumnError(InputError, KeyError):
    """No single column answers to a key. It is a KeyError so that ``in`` and ``get`` work."""

    __str__ = InputError.__str__


def loose(name: str) -> str:
    """A name without its case, or the TeX braces that journals put in ``{sigma}``."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    return folded.replace("{", "").replace("}", "")


def all_loose(names: Sequence[str]) -> list[str]:
    """``loose`` of names that are already stripped, in one pass, as there may be thousands."""
    return loose("\0".join(names)).split("\0")


def numbered_name(index: int) -> str:
    return f"col{index + 1}"


def find_column(names: Sequence[str], key: Key) -> int:
    """The 0-based position of a column: by exact name, else by loose name, else by number."""
    if isinstance(key, str):
        found = [i for i, name in enumerate(names) if name == key]
        found = found or [i for i, name in enumerate(names) if loose(name) == loose(key)]
        if len(found) == 1:
            return found[0]
        if found:
            rivals = " and ".join(f"{names[i]!r} (column {i + 1})" for i in found)
            raise ColumnError(
                f"the name {key!r} is ambiguous: it fits {rivals}; choose by exact name or number"
            )
    digits = str(key).strip()
    if digits.isdecimal() and 1 <= int(digits) <= len(names):
        return int(digits) - 1
    if all(name == numbered_name(i) for i, name in enumerate(names)):
        raise ColumnError(
            f"there is no column {key!r}: no header line names the {len(names)} columns, "
            f"so choose them by number, from 1 to {len(names)}"
        )
    listing = ", ".join(f"{i} {name!r}" for i, name in enumerate(names, 1))
    raise ColumnError(f"there is no column {key!r}; the columns are {listing}")
