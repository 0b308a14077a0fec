"""Which columns a regression's data have, and which of its options can go with them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from bootfit.core.data import Data, Relative
from bootfit.errors import InputError
from bootfit.models.noise import Gaussian
lazy from bootfit.models.regression import Regression

LIKELIHOODS = ("conditional", "mixture", "marginal", "vertical", "orthogonal", "york")
NO_UNCERTAINTY = (
    "with no scatter and no errors the points have no uncertainty; give yerr, "
    "or leave the scatter free for an ordinary least-squares fit"
)


class Given(NamedTuple):
    errors: bool = False
    x_errors: bool = False
    #: Whether any errors differ from row to row, as far as is known.
    uneven_errors: bool = False
    relative: bool = False
    limits: bool = False
    truncated: bool = False
    correlated: bool = False

    @classmethod
    def of(cls, data: Data) -> Given:
        entries = jax.tree.leaves((data.xerr, data.yerr), lambda e: isinstance(e, Relative))
        plain = [entry for entry in entries if not isinstance(entry, Relative)]
        shares = jax.tree.leaves((data.xshare, data.yshare))
        by_row = [e for e in plain if np.shape(e)[-1:] not in ((), (1,))]
        return cls(
            errors=bool(entries) or data.cov is not None or data.ycov is not None,
            x_errors=data.has_x_errors,
            uneven_errors=len(by_row) > len(shares) or data.cov is not None,
            relative=len(plain) < len(entries) or bool(shares),
            limits=data.upper is not None or data.lower is not None,
            truncated=bool(jax.tree.leaves(data.truncated)),
            correlated=data.ycov is not None,
        )

    @property
    def censored(self) -> bool:
        """Whether some of y's distribution was not observed."""
        return self.limits or self.truncated


def check_combination(model: Regression, data: Data, given: Given) -> None:
    likelihood, noise, straight = model.likelihood, model.noise, model.mean.straight
    plain_modes = noise == Gaussian() and not (given.censored or given.relative)
    rules: list[tuple[Any, str]] = [
        (
            likelihood not in LIKELIHOODS,
            f"likelihood must be one of {', '.join(LIKELIHOODS)}; got {likelihood!r}",
        ),
        (
            model.errors not in (None, "auto", "given"),
            f'errors must be "auto" or "given"; got {model.errors!r}',
        ),
        (
            likelihood in ("marginal", "orthogonal") and not straight,
            f"the {likelihood} likelihood is for lines and planes",
        ),
        (
            model.scatter and "scatter" in model.mean.parameters.names,
            "the mean has a parameter named scatter, so another cannot be added",
        ),
        (
            not noise.additive and (given.errors or model.scatter or likelihood != "vertical"),
            f"{noise.name} noise follows from the mean, so it takes no errors, scatter or "
            "other likelihood; counts that vary more are flagged, and their errors scaled",
        ),
        (
            likelihood == "york" and given.censored,
            "york is a χ², which has no place for limits or truncation; use another likelihood",
        ),
        (
            likelihood == "conditional" and given.censored and given.x_errors,
            "the conditional score has no place for limits or truncation; use the default",
        ),
        (given.limits and given.truncated, "a sample cannot have both limits and truncation"),
        (likelihood == "york" and model.scatter and not given.errors, NO_UNCERTAINTY),
        (
            data.cov is not None and jax.tree.leaves((data.xerr, data.yerr, data.rho)),
            "cov holds all the errors; give it without xerr, yerr and rho",
        ),
        (
            model.adjusts and (data.cov is not None or data.rho is not None),
            'a curve takes correlated errors only to first order, with likelihood="vertical" or '
            '"york"',
        ),
        (
            given.correlated and not (plain_modes and data.cov is None and data.rho is None),
            "ycov mixes the rows, so it cannot go with robust, another noise, limits, truncation, "
            "relative errors, rho or cov",
        ),
        (
            given.correlated and given.x_errors and not straight,
            "ycov can go with xerr only on a line or plane",
        ),
        (
            given.correlated and given.x_errors and likelihood in ("marginal", "mixture"),
            f"the {likelihood} likelihood cannot take both ycov and xerr; use the default",
        ),
    ]
    for broken, message in rules:
        if broken:
            raise InputError(message)
