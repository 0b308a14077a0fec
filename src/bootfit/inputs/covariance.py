"""The covariance between rows: read, checked, and cut to the rows that a fit uses."""

from typing import Any

import numpy as np

from bootfit.errors import InputError
from bootfit.inputs.columns import Column, in_unit, read_column

#: Its modes take N³ operations to find, and N² numbers to keep.
MOST_ROWS = 10_000


def read_ycov(value: Any, y: Column, points: tuple[int, ...]) -> tuple[np.ndarray, Column]:
    """The matrices in the unit of y squared, and the errors on their diagonals."""
    n, batch = int(np.prod(points)), y.shape[: -len(points)]
    if n > MOST_ROWS:
        raise InputError(f"ycov takes up to {MOST_ROWS:,} rows, and there are {n:,}")
    column = read_column("ycov", value)
    if column.shape[-2:] != (n, n) or column.shape[:-2] not in ((), batch):
        each = f", or {(*batch, n, n)} for a matrix for each fit" * bool(batch)
        raise InputError(f"ycov has shape {column.shape}; give {(n, n)} for these points{each}")
    matrices = in_unit(column, f"({y.unit})**2" * bool(y.unit), "y squared").values.astype(float)
    if column.mask is not None:
        matrices[column.mask] = np.nan
    variances = np.diagonal(matrices, axis1=-2, axis2=-1)
    if np.any(variances <= 0):
        row = np.argwhere(variances <= 0)[0, -1]
        raise InputError(
            f"ycov is not positive definite: its diagonal is not positive at row {row}"
        )
    errors = np.sqrt(variances).reshape(*matrices.shape[:-2], *points)
    return matrices, Column("the diagonal of ycov", errors, unit=y.unit)


def among_rows(matrix: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The checked covariance of the points at ``positions``, where −1 pads."""
    used = positions[positions >= 0]
    block = matrix[np.ix_(used, used)]
    sd = np.sqrt(np.diag(block))
    scaled = block / sd / sd[:, None]
    for wrong, complaint in (
        (~np.isfinite(block), "is not finite"),
        (abs(scaled - scaled.T) > 1e-6, "is not symmetric"),
    ):
        if wrong.any():
            row, column = used[np.argwhere(wrong)[0]]
            raise InputError(f"ycov {complaint} at row {row}, column {column}")
    try:
        definite = bool(np.all(np.diag(np.linalg.cholesky(scaled)) > 1e-7))
    except np.linalg.LinAlgError:
        definite = False
    if not definite:
        raise InputError(
            "ycov is not positive definite: the least eigenvalue of its correlations is "
            f"{np.linalg.eigvalsh(scaled)[0]:.2g}; check it, or add the rows' independent errors"
        )
    return np.pad((block + block.T) / 2, (0, len(positions) - len(used)))
