"""What a reader of a fit's numbers should know, in plain words."""

from collections.abc import Iterator

import jax
import numpy as np

from bootfit.batch import statistics
from bootfit.core.status import Flag, Status
from bootfit.inference.solved import Solved
from bootfit.inputs.columns import Column
from bootfit.inputs.dataset import measured_rows
from bootfit.inputs.dates import disguised_date, epoch_of
from bootfit.inputs.sentinels import find_sentinel
from bootfit.models.rows import by_axis

LEAST_CORRELATION, FEWEST_TO_CORRELATE = 0.15, 15


def notes_on(solved: Solved) -> list[str]:
    dataset, total, notes = solved.job.dataset, len(solved.ok), list(_dates(solved))
    codes, counts = np.unique(solved.fits["status"][~solved.ok], return_counts=True)
    for code, count in zip(codes.tolist(), counts, strict=True):
        notes.append(f"{count:,} of {total:,} fits failed: {Status(code).message}.")
    for flag in Flag:
        if count := solved.flagged(flag).sum():
            remedy = _what_was_done(solved) if flag is Flag.OVERDISPERSED else ""
            share = f"{count:,} of {total:,} fits: " * bool(dataset.shape)
            notes.append(share + flag.message + remedy)
    if (replaced := solved.fits.get("start_replaced", np.zeros(1))).any():
        notes.append(
            f"{replaced.sum():,} of {total:,} fits: "
            * bool(dataset.shape)
            + "The start values led to no minimum that fits, so a better one was searched for. "
            'search="local" keeps to the start.'
        )
    if dataset.blank_errors:
        notes.append(
            f"Limits with a blank error ({dataset.blank_errors:,}) were given the median error "
            "of the measured rows."
        )
    if dataset.census.left_out:
        reasons = (f"{count:,} {reason}" for reason, count in dataset.census.left_out.items())
        notes.append(f"Points left out: {', '.join(reasons)}.")
    return [*notes, *_moved_errors(solved), *_correlation(solved), *_sentinels(solved)]


def _dates(solved: Solved) -> Iterator[str]:
    columns = solved.job.dataset.columns
    for column in jax.tree.leaves((columns.x, columns.y)):
        if epoch_of(column.unit):
            yield f"{column.title} is in {column.unit}."
        elif not column.unit and (kind := disguised_date(_first_values(column), column.name)):
            yield (
                f"{column.title} was fitted as plain numbers, but may be dates {kind}; if so, "
                "write them as YYYY-MM-DD."
            )


def _first_values(column: Column) -> np.ndarray:
    values = column.values.flat[:1000]
    return values if column.mask is None else values[~column.mask.flat[:1000]]


def _moved_errors(solved: Solved) -> Iterator[str]:
    for title, moved in found_laws(solved).items():
        share = f"{moved.sum():,} of {len(moved):,} fits: " * bool(solved.job.dataset.shape)
        yield (
            f"{share}The errors of {title} follow its observed values, which would bias the fit, "
            'so they were moved to the fitted values. errors="given" takes them as they are.'
        )


def found_laws(solved: Solved) -> dict[str, np.ndarray]:
    """For each axis whose errors were moved unasked, the fits in which they were."""
    if "moved_by" not in solved.fits:
        return {}
    columns, mean = solved.job.dataset.columns, solved.job.model.mean
    assert mean is not None
    values, shares = (
        by_axis(columns, mean.keys, *pair)
        for pair in ((columns.x, columns.y), (columns.xshare, columns.yshare))
    )
    return {
        column.name or column.argument: moved > 0
        for column, share, moved in zip(values, shares, solved.fits["moved_by"].T, strict=True)
        if share is None and moved.any()
    }


def _correlation(solved: Solved) -> Iterator[str]:
    dataset = solved.job.dataset
    testable = solved.form.n_mean and solved.job.has_code and dataset.ycov is None
    if dataset.shape or not (testable and solved.ok[0]) or solved.flagged(Flag.EXACT)[0]:
        return
    if (n := dataset.census.counts[0]) < FEWEST_TO_CORRELATE:
        return
    # Ranks keep outliers and limits from passing for a correlation.
    residuals = solved.at_optima(statistics.standard_residuals)[0, :n]
    ranks = np.argsort(np.argsort(residuals[~np.isnan(residuals)])) * 1.0
    ranks -= ranks.mean()
    correlation = ranks[1:] @ ranks[:-1] / max(ranks @ ranks, 1)
    if correlation > max(LEAST_CORRELATION, 3 / len(ranks) ** 0.5):
        yield (
            f"Neighbouring rows' residuals are correlated ({correlation:.2f}), so the errors may "
            'be too small. If the model is right, give ycov, or use bootstrap(method="block").'
        )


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
    measured = measured_rows(data)
    columns = jax.tree.leaves((dataset.columns.x, dataset.columns.y))
    for column, values in zip(columns, jax.tree.leaves((data.x, data.y)), strict=True):
        if (code := find_sentinel(values[measured])) is not None:
            yield f"{column.title} holds {code:g}, which may be a code for a gap; if so, mask it."
