"""Labels of groups, strata and clusters, as integer codes."""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from bootfit.errors import InputError
from bootfit.inputs.columns import column_names, is_null, look_up, mask_of


def encode_groups(
    argument: str, value: Any, data: Any, n: int
) -> tuple[np.ndarray | dict[str, np.ndarray], np.ndarray]:
    """Like ``encode_labels``. From several columns, the labels are an array for each, by name."""
    columns = _label_columns(value, data, n)
    parts = [encode_labels(argument, column, data, n) for column in columns]
    if len(parts) == 1:
        return parts[0]
    names = [look_up(argument, column, data)[1] for column in columns]
    if not all(names) or len(set(names)) < len(names):
        names = [f"group_{k + 1}" for k in range(len(parts))]
    each = np.stack([codes for _, codes in parts], 1)
    labelled, codes = np.all(each >= 0, 1), np.full(n, -1)
    distinct, codes[labelled] = np.unique(each[labelled], axis=0, return_inverse=True)
    return {name: parts[k][0][distinct[:, k]] for k, name in enumerate(names)}, codes


def as_tuples(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """An array with a tuple for each row of the columns."""
    # tolist would turn a date in nanoseconds into an integer.
    entries = [list(c) if c.dtype.kind in "Mm" else c.tolist() for c in columns.values()]
    return np.fromiter(zip(*entries, strict=True), object)


def lists_names(value: Any, n: int) -> bool:
    """Whether ``value`` names columns, and is not a label for each of ``n`` points."""
    if isinstance(value, list | tuple):
        return 0 < len(value) != n and all(isinstance(entry, str) for entry in value)
    return isinstance(value, str)


def _label_columns(value: Any, data: Any, n: int) -> list[Any]:
    if not hasattr(value, "dtype") and (names := column_names(value)):
        return [value[name] for name in names]
    if not isinstance(value, list | tuple) or not value:
        return [value]
    if all(isinstance(entry, str) for entry in value):
        return list(value) if data is not None and lists_names(value, n) else [value]
    if len(value) == n and all(isinstance(entry, tuple) for entry in value):
        return list(zip(*value, strict=True))
    # Nested lists may also be one column, in the shape of an image.
    several = len(value) != n and any(np.size(entry) == n for entry in value)
    return list(value) if several else [value]


def encode_labels(argument: str, value: Any, data: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels, and each row's place among them, or −1 where it has none."""
    value, _ = look_up(argument, value, data)
    labels = _as_array(value)
    if labels.size != n:
        raise InputError(f"{argument} has {labels.size} labels for {n} points; give one for each")
    mask = mask_of(value)
    labels, blank = labels.reshape(n), np.zeros(n, bool) if mask is None else mask.reshape(n)
    if labels.dtype.kind == "S":
        labels = np.strings.decode(labels)
    if labels.dtype.kind in "OT":
        blank |= np.array([is_null(label) or label == "" for label in labels], bool)
        present = _in_one_type(labels[~blank].tolist())
    else:
        blank |= labels == "" if labels.dtype.kind == "U" else labels != labels
        present = labels[~blank]
    codes = np.full(n, -1)
    distinct, codes[~blank] = np.unique(present, return_inverse=True)
    if distinct.dtype.kind == "f" and (rounded := distinct[is_rounded(distinct)]).size:
        raise InputError(
            f"{argument} holds {rounded[0]}, a float too large to tell one whole number from the "
            "next, so groups may have merged; read the labels as integers or text (in pandas "
            'dtype="Int64", in read_table labels=), or convert them to text if they are right'
        )
    return distinct, codes


def is_rounded(numbers: np.ndarray) -> np.ndarray:
    """Which floats look like 64-bit identifiers that lost their last digits, as 1e18 does not."""
    kind = np.finfo(numbers.dtype)
    size = abs(numbers.astype(float))
    rounded = (size > 2.0 ** (kind.nmant + 1)) & (size < 2.0**64)
    rounded[rounded] = [
        numbers.dtype.type(f"{number:.{max(kind.precision - 3, 1)}g}") != number
        for number in numbers[rounded]
    ]
    return rounded


def _as_array(value: Any) -> np.ndarray:
    """The labels, as objects where NumPy would make floats of integers to hold a gap."""
    if isinstance(value, list | tuple):  # and text beside NaN would become the text "nan"
        return np.array(value, object)
    if getattr(value, "null_count", 0) and hasattr(value, "to_pylist"):  # pyarrow
        return np.array(value.to_pylist(), object)
    labels = np.asarray(value)
    if labels.dtype.kind != "f" or isinstance(value, np.ndarray) or not np.isnan(labels).any():
        return labels
    if hasattr(value, "isna"):  # pandas
        return np.asarray(value.astype(object))
    return np.array(value.to_list(), object) if hasattr(value, "to_list") else labels  # polars


def _in_one_type(labels: list[Any]) -> np.ndarray:
    """An array that tells apart all that the list does: of numbers if possible, or else of text."""
    array = np.array(labels)
    if array.dtype.kind != "f":
        return array.astype(str) if array.dtype == object else array
    if not any(isinstance(label, Integral) and abs(int(label)) > 2**53 for label in labels):
        return array
    if all(float(label).is_integer() for label in labels):
        labels = [int(label) for label in labels]
        for kind in (np.int64, np.uint64):
            with suppress(OverflowError):
                return np.array(labels, kind)
    return np.array([str(label) for label in labels])
