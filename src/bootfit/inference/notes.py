"""What a reader of a fit's numbers should know, in plain words."""

from collections.abc import Iterator

import jax
import numpy as np

from bootfit.core.status import Flag, Status
from bootfit.inference.solved import Solved
from bootfit.inputs.sentinels import find_sentinel


def notes_on(solved: Solved) -> list[str]:
    dataset, total, notes = solved.job.dataset, len(solved.ok), []
    codes, counts = np.unique(solved.fits["status"][~solved.ok], return_counts=True)
    for code, count in zip(codes.tolist(), counts, strict=True):
        notes.append(f"{count:,} of {total:,} fits failed: {Status(code).message}.")
    for flag in Flag:
        if count := solved.flagged(flag).sum():
            remedy = _what_was_done(solved) if flag is Flag.OVERDISPERSED else ""
            share = f"{count:,} of {total:,} fits: " * bool(dataset.shape)
            notes.append(share + flag.message + remedy)
    if dataset.blank_errors:
        notes.append(
            f"Limits with a blank error ({dataset.blank_errors:,}) were given the median error "
            "of the measured rows."
        )
    if dataset.census.left_out:
        reasons = (f"{count:,} {reason}" for reason, count in dataset.census.left_out.items())
        notes.append(f"Points left out: {', '.join(reasons)}.")
    return [*notes, *_sentinels(solved)]


def _what_was_done(solved: Solved) -> str:
    if solved.fits["by_sandwich"].any():
        return " Errors and intervals come from the residuals instead, by the sandwich."
    if "error_scale" in solved.fits and solved.robust:
        return " The fit was made again with the errors scaled to the residuals."
    if solved.fits["scaled"].any():
        return " Errors, intervals and bands are scaled by √(χ²/dof)."
    return " They are taken as given all the same, so the intervals are too narrow."


def _sentinels(solved: Solved) -> Iterator[str]:
    dataset = solved.job.dataset
    if dataset.shape or not solved.ok[0]:
        return
    data = dataset.take(np.zeros(1, int))
    measured = (data.weights > 0) & ~np.any(jax.tree.leaves((data.upper, data.lower)), 0)
    columns = jax.tree.leaves((dataset.columns.x, dataset.columns.y))
    for column, values in zip(columns, jax.tree.leaves((data.x, data.y)), strict=True):
        if (code := find_sentinel(values[measured])) is not None:
            yield f"{column.title} holds {code:g}, which may be a code for a gap; if so, mask it."
