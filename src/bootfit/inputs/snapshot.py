"""A private copy of the ``data=`` table, so that a column named later matches the fit's rows."""

from typing import Any

import numpy as np

from bootfit.inputs.columns import column_names


def snapshot(table: Any) -> Any:
    if hasattr(table, "iloc") and not hasattr(table, "colnames"):
        # A shallow copy is separated from its source when either is written to.
        return table.copy(deep=False)
    if isinstance(table, np.memmap):
        return table
    if isinstance(table, np.ndarray):
        return table.copy()
    if hasattr(table, "clone"):  # polars, and our own tables
        return table.clone()
    if table is None or hasattr(table, "locate"):
        return table
    return {name: _column(table[name]) for name in column_names(table)}


def _column(values: Any) -> Any:
    """Columns on disk stay there, and those of pyarrow and JAX cannot change."""
    in_memory = isinstance(values, list | np.ndarray) and not isinstance(values, np.memmap)
    return values.copy() if in_memory or hasattr(values, "iloc") else values
