"""How a solve ended, and what is worth knowing about one that succeeded."""

from enum import IntEnum, IntFlag

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Status(IntEnum):
    """The outcome of one solve. Anything but ``OK`` comes with NaN parameters."""

    OK = 0
    NOT_CONVERGED = 1
    SINGULAR = 2
    NOT_FINITE = 3
    BAD_INPUT = 4
    TOO_FEW_POINTS = 5
    X_CONSTANT = 6
    RANK_DEFICIENT = 7
    SLOPE_NOT_IDENTIFIED = 8
    #: Set aside to be finished later; never part of a result.
    UNFINISHED = 9
    MEAN_CROSSES_ZERO = 10

    @property
    def message(self) -> str:
        """The cause and the remedy, in plain words."""
        return _CAUSES[self]


class Flag(IntFlag):
    """Remarks on a sound solve, most important first."""

    EXACT = 1
    OVERDISPERSED = 128
    BARELY_CONSTRAINED = 2
    RIVAL_MINIMA = 4
    THROUGH_ERROR_FREE_POINT = 8
    SCATTER_AT_ZERO = 16
    AT_BOUND = 32
    ERRORS_FOLLOW_X = 64

    @property
    def message(self) -> str:
        """What the flag means for someone about to quote the fit."""
        return _REMARKS[self]


def first_failure(*checks: tuple[ArrayLike, ArrayLike]) -> Array:
    """The status of the first ``(failed, status)`` pair that failed, or ``OK``."""
    result = jnp.zeros((), jnp.int32)
    for failed, status in reversed(checks):
        result = jnp.where(failed, jnp.int32(status), result)
    return result


def flag_if(raised: ArrayLike, flag: Flag) -> Array:
    return jnp.where(raised, jnp.int32(flag), jnp.int32(0))


_CAUSES = {
    Status.OK: "converged",
    Status.NOT_CONVERGED: (
        "the solver did not reach an optimum; check that the model suits the data and, "
        "for your own model, start closer or set bounds"
    ),
    Status.UNFINISHED: "set aside to be finished later",
    Status.SINGULAR: (
        "the data do not determine every parameter here (the curvature is singular); "
        "fix or remove a redundant parameter, or start elsewhere"
    ),
    Status.NOT_FINITE: (
        "the model or its derivatives are NaN or infinite at the start values; "
        "choose a start inside the model's domain"
    ),
    Status.BAD_INPUT: (
        "a row holds NaN, infinity or an impossible error or weight, or x is too coarsely rounded "
        "for its range; mend it or give it weight 0"
    ),
    Status.TOO_FEW_POINTS: (
        "too few points: a fit needs more measured rows than its mean has free parameters "
        "(limits do not count); add points or fix a parameter"
    ),
    Status.X_CONSTANT: (
        "x does not vary (or one predictor is a combination of the others), so there is no slope "
        "to find; add points at other x, or fix the slope"
    ),
    Status.RANK_DEFICIENT: (
        "the fit is rank-deficient: x (or y) does not vary enough, or the points lie along a "
        "curve, so some terms cannot be told apart; lower the degree or add points elsewhere"
    ),
    Status.MEAN_CROSSES_ZERO: (
        "the fitted mean crosses 0, where a relative error would vanish; give the error a floor, "
        "as in relative(0.05, floor=0.1)"
    ),
    Status.SLOPE_NOT_IDENTIFIED: (
        "the slope is not identified: the x errors explain all the spread of x, or the best line "
        "is vertical; check xerr, widen the range of x, or fix the slope"
    ),
}

_REMARKS = {
    Flag.EXACT: "The fit is exact: the points lie on it to rounding, so its errors are 0.",
    Flag.OVERDISPERSED: (
        "The points scatter more than their errors allow (p < 0.01): the errors are too small, "
        "or the model is wrong."
    ),
    Flag.BARELY_CONSTRAINED: (
        "The slope is barely constrained by these data. Quote its interval, not its standard error."
    ),
    Flag.RIVAL_MINIMA: (
        "A rival minimum fits almost as well (deviance within 4), "
        "so errors from this minimum alone may be too small."
    ),
    Flag.THROUGH_ERROR_FREE_POINT: (
        "A point with zero error pins the fit, and the likelihood has no regular maximum. "
        "Give that point its real error."
    ),
    Flag.SCATTER_AT_ZERO: (
        "The scatter is on its bound at 0: the errors explain the spread. Quote its upper limit."
    ),
    Flag.AT_BOUND: "A parameter is on its bound. Quote its interval, not its standard error.",
    Flag.ERRORS_FOLLOW_X: (
        "The size of the x errors follows x, which can bias this likelihood's slope. The default "
        "allows for that, except with limits or truncation; there, fit in log x if you can."
    ),
}
