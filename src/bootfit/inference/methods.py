"""How a fit was made, in words for a paper's methods."""

import jax

from bootfit.inference.notes import found_laws
from bootfit.inference.solved import Solved
from bootfit.models.noise import Gaussian, StudentT

_WITH_X_ERRORS = {
    "conditional": (
        "the conditional score (Stefanski and Carroll 1987), which allows for the errors in x and "
        "assumes no distribution for the true x"
    ),
    "mixture": (
        "maximum likelihood, with the true x drawn from a mixture of three normal distributions"
    ),
    "marginal": "maximum likelihood, with the true x drawn from a fitted normal distribution",
    "vertical": "maximum likelihood, with the errors in x added to those in y through the slope",
    "york": "minimising χ², with the errors in x added to those in y through the slope",
}


def methods_of(solved: Solved) -> str:
    model, dataset = solved.job.model, solved.job.dataset
    columns, extras = dataset.columns, []
    if solved.fits_scatter:
        extras.append("an intrinsic scatter")
    if model.noise not in (None, Gaussian()):
        student = "Student-t residuals on 4 degrees of freedom"
        extras.append(student if model.noise == StudentT() else f"{model.noise.name} noise")  # type: ignore[union-attr]
    for present, words in (
        (jax.tree.leaves((columns.upper, columns.lower)), "censored values"),
        (columns.truncated, "the sample's truncation in y"),
        (dataset.ycov is not None, "the covariance between rows"),
        (model.priors, f"Gaussian priors on {' and '.join(model.priors or ())}"),
    ):
        extras += [words] * bool(present)
    subject = "model" if model.mean is None else model.kind
    sentences = [f"The {subject} was fitted by {_estimator(solved)}."]
    if extras:
        listed = " and ".join(filter(None, [", ".join(extras[:-1]), extras[-1]]))
        sentences.append(f"The fit includes {listed}.")
    if jax.tree.leaves((columns.xshare, columns.yshare)):
        sentences.append("Relative errors were evaluated at the fitted values.")
    if moved := " and ".join(found_laws(solved)):
        where = " Where they did," if dataset.shape else ""
        sentences.append(
            f"The errors of {moved} followed the observed values.{where or ' So'} they were "
            "evaluated at the fitted values instead, by a law fitted to them."
        )
    return " ".join(sentences)


def _estimator(solved: Solved) -> str:
    model, columns = solved.job.model, solved.job.dataset.columns
    if model.likelihood == "orthogonal":
        return "maximum likelihood, with any scatter at right angles to it"
    if not columns.has_x_errors:
        return "least squares" if solved.form.least_squares else "maximum likelihood"
    if model.likelihood == "york" and (getattr(model, "adjusts", False) or model.mean.straight):  # type: ignore[union-attr]
        return "orthogonal distance regression, weighted by the errors on every axis"
    return _WITH_X_ERRORS[model.likelihood]
