"""Labels of groups, strata and clusters, as integer codes."""

from typing import Any

import numpy as np

from bootfit.errors import InputError
from bootfit.inputs.columns import look_up, mask_of


def encode_labels(argument: str, value: Any, data: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels, and each row's place among them, or −1 where it has none."""
    value, _ = look_up(argument, value, data)
    # A list that mixes text with NaN would otherwise become the text "nan".
    labels = np.array(value, object) if isinstance(value, list | tuple) else np.asarray(value)
    if labels.size != n:
        raise InputError(f"{argument} has {labels.size} labels for {n} points; give one for each")
    mask = mask_of(value)
    labels, blank = labels.reshape(n), np.zeros(n, bool) if mask is None else mask.reshape(n)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels)
    if labels.dtype.kind in "OT":
        blank |= np.array([_is_blank(label) for label in labels], bool)
        present = np.array(labels[~blank].tolist())
        if present.dtype == object:
            present = present.astype(str)
    else:
        blank |= labels == "" if labels.dtype.kind == "U" else labels != labels
        present = labels[~blank]
    codes = np.full(n, -1)
    distinct, codes[~blank] = np.unique(present, return_inverse=True)
    return distinct, codes


def _is_blank(label: Any) -> bool:
    try:
        return bool(label is None or label is np.ma.masked or label != label or label == "")
    except TypeError:  # pandas' NA refuses to be true or false
        return True
