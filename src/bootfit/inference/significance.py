"""The test of a fit against a special case of it: of their means, their scatters or both."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy
from jax import Array

from bootfit.core.data import Sample
from bootfit.core.status import Flag
from bootfit.core.uncertainty import effective_share
from bootfit.inference import fit_intervals, goodness, nesting, wald
from bootfit.inference.corrections import REJECTED_BELOW
from bootfit.inference.nesting import NotNested, Pair, free_names
from bootfit.inference.solved import Solved
from bootfit.models.noise import Gaussian
from bootfit.models.objective import RegressionObjective

#: A full fit may be worse than the simple one by this much deviance, through rounding.
TOLERATED = 1e-3
#: The draws from which the mixture for several correlated bounds is worked out.
DRAWS = 20_000
AT_BOUND = ", at a bound"


class Test(NamedTuple):
    """Each array has an entry for each member or, for a joint test, one."""

    p_value: np.ndarray
    #: F on ``dof`` and ``noise_dof`` degrees of freedom; χ² where the second is infinite.
    statistic: np.ndarray
    dof: int
    noise_dof: np.ndarray
    method: str


def require_nested(pair: Pair) -> tuple[int, int, dict[str, int]]:
    """The full fit's extra parameters in the mean and in the scatter, and any on a bound."""
    nesting.require_same_noise(pair)
    simple, full = (pair.size(solved, free_names(solved)) for solved in pair)
    if full < simple:
        raise NotNested("the simple fit has more parameters than the full one")
    counts = int(full - simple), int(nesting.scatter_count(pair))
    if not any(counts):
        raise NotNested("they have the same number of parameters")
    if not pair.ok.any():
        raise NotNested("no data set has an answer in both")
    if pair.full.flagged(Flag.EXACT)[pair.ok].all():
        raise NotNested("the full fit is exact, which leaves no noise to test against")
    return *counts, nesting.bounded_names(pair)


def nested_test(pair: Pair) -> Test:
    """Raises ``NotNested`` where there is none."""
    of_mean, of_scatter, bounded = require_nested(pair)
    with np.errstate(all="ignore"):
        tests = [_of_means(pair, of_mean, bounded)] if of_mean else []
        tests += [_of_scatters(pair, of_scatter)] if of_scatter else []
    if len(tests) == 1:
        return tests[0]
    # Under the simple model the two are independent, so their equivalents in χ² add.
    (mean, scatter), dof = tests, of_mean + of_scatter
    statistic = scipy.special.chdtri(of_mean, np.maximum(mean.p_value, 1e-300)) + scatter.statistic
    at_bound = of_scatter * scatter.method.endswith(AT_BOUND)
    method = f"{mean.method} for the mean, and for the scatter the {scatter.method}"
    p_value = _chi_bar(statistic, dof - at_bound, at_bound)
    return Test(p_value, statistic, dof, np.inf + 0 * statistic, method)


# The mean


class _Drop(NamedTuple):
    """A fall in deviance, distributed as n log(1 + dof F / ν), or as χ² where ν is infinite."""

    deviance: np.ndarray
    n: np.ndarray
    nu: np.ndarray


def _of_means(pair: Pair, dof: int, bounded: dict[str, int]) -> Test:
    name, short = _only_fixed(pair) if dof == 1 else None, wald.shortfall(pair.full) < 1
    by_likelihood = _maximise_one_likelihood(pair) & ~short
    by_profile = ~short & (name is not None)
    if pair.joint:
        by_likelihood, by_profile = by_likelihood[pair.ok].all(keepdims=True), np.zeros(1, bool)
    routes: dict[str, tuple[np.ndarray, Any]] = {
        "likelihood-ratio test": (by_likelihood, _likelihood_ratio),
        "profile of the conditional score": (by_profile, partial(_by_profile, name=name or "")),
        "Wald test": (~by_likelihood & ~by_profile, _by_covariance),
    }
    drop, methods = np.full((3, len(by_likelihood)), np.nan), []
    for method, (where, route) in routes.items():
        if np.any(where & (pair.joint or pair.ok)):
            drop = np.where(where, route(pair), drop)
            methods.append(method)
    deviance, n, nu = drop
    deviance = np.where(deviance < -TOLERATED, np.nan, np.maximum(deviance, 0))
    deviance = deviance if pair.joint else np.where(pair.ok, deviance, np.nan)

    known, p_value = np.isinf(nu), 0 * deviance
    for k, weight in _mixture(pair, dof, bounded).items():
        tail = scipy.special.betainc((nu + dof - k) / 2, k / 2, np.exp(-deviance / n))
        p_value += weight * np.where(known, scipy.special.chdtrc(k, deviance), tail)
    p_value = np.where(deviance < TOLERATED**2, 1, p_value) if bounded else p_value
    statistic = np.where(known, deviance, nu / dof * np.expm1(deviance / n))
    return Test(p_value, statistic, dof, nu, " or ".join(methods) + AT_BOUND * bool(bounded))


def _maximise_one_likelihood(pair: Pair) -> np.ndarray:
    """For each member, whether the fits' deviances differ by a likelihood ratio of the means."""
    simple, full = pair
    models = [solved.job.model for solved in pair]
    unsuited = nesting.scatter_count(pair) > 0 or bool(full.form.n_mean and models[1].priors)
    unsuited |= pair.joint and simple.fits_scatter != full.fits_scatter
    if any(solved.job.dataset.columns.has_x_errors for solved in pair):
        # These deviances may include that of x, which must then be the same x.
        sizes = [len(jax.tree.leaves(solved.job.dataset.columns.x)) for solved in pair]
        differ = sizes[0] != sizes[1] or pair.pooled or models[0].kind != models[1].kind
        unsuited |= any(model.form.has_reference for model in models)
        unsuited |= differ and {model.likelihood for model in models} != {"york"}
    each = np.full(len(full.ok), bool(unsuited))
    for solved in pair:
        fits = solved.fits
        each |= fits["by_sandwich"] | (fits.get("error_scale", 1) != 1)
        each |= np.any(fits.get("moved_by", [[0]]), 1)
        each |= solved.job.scale_errors is True and solved.job.dataset.columns.truncated is not None
    if not full.form.n_mean and each.any():
        raise NotNested("with unequal weights, the ratio of your likelihoods has no known law")
    return ~each


def of_whole(pair: Pair, solved: Solved, values: np.ndarray) -> np.ndarray:
    """A sum over the rows for each test, from one of the fits' records of it."""
    if solved.job.shared or (pair.pooled and solved is pair.simple):
        return values[solved.ok][:1]
    return pair.total(values)


def _likelihood_ratio(pair: Pair) -> _Drop:
    simple, full = pair
    both_scatter = simple.fits_scatter and full.fits_scatter
    worse, better = (of_whole(pair, s, _minimised(s, both_scatter)) for s in pair)
    if both_scatter:
        noise = wald.noise_size(pair)
        return _with_noise(pair, worse - better, noise, noise.shrinkage)
    dof, choice = of_whole(pair, full, full.fits["dof"]), full.job.scale_errors
    chi2 = of_whole(pair, full, goodness.chi2(full)) if full.knows_noise else better
    scaled = scipy.special.chdtrc(dof, chi2) < REJECTED_BELOW if choice == "auto" else choice
    estimated = np.logical_or(scaled, not full.knows_noise) & bool(full.form.n_mean)
    deviance = np.where(estimated, dof * np.log1p((worse - better) / chi2), worse - better)
    return _Drop(deviance, dof, np.where(estimated, dof, np.inf))


def _minimised(solved: Solved, with_scatter: bool) -> np.ndarray:
    """What the fit made least, without the constants that differ from one model to another."""
    fits, columns = solved.fits, solved.job.dataset.columns
    if columns.has_x_errors or solved.form.estimates_noise or not solved.form.n_mean:
        return fits["deviance"]
    if with_scatter or columns.is_censored or solved.job.model.noise != Gaussian():
        return -2 * goodness.log_likelihood(solved)
    return solved.n * fits["params"][:, -1] ** 2 if solved.fits_scatter else goodness.chi2(solved)


def _with_noise(pair: Pair, deviance: np.ndarray, noise: wald.NoiseSize, ratio: Any) -> _Drop:
    """``ratio`` is n / ν. Several noises get Bartlett's correction: the mean is made right."""
    if not noise.separate:
        first = np.flatnonzero(pair.ok)[:1] if pair.joint else slice(None)
        return _Drop(deviance, (ratio * noise.dof)[first], noise.dof[first])
    _, share, square_share = wald.distances(pair, noise)
    shift = np.where(share > 1e-9, share / 2 - square_share / share, 0)
    expected = pair.total(share * ratio / (1 + shift / noise.dof))
    return _Drop(deviance * pair.total(share) / expected, *np.full((2, 1), np.inf))


def _by_covariance(pair: Pair) -> _Drop:
    noise = wald.noise_size(pair)
    if pair.holds_scatter:
        noise = noise._replace(dof=np.full(len(noise.dof), np.inf))
    squares = wald.distances(pair, noise).squares
    if pair.joint and not noise.separate:
        squares = np.where(np.cumsum(pair.ok) == 1, pair.total(squares), 0)
    return _with_noise(pair, pair.total(_as_deviance(squares, noise.dof)), noise, 1)


def _as_deviance(squares: np.ndarray, dof: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(dof), squares, dof * np.log1p(squares / dof))


def _only_fixed(pair: Pair) -> str | None:
    """The parameter of a conditional line or plane that the simple fit differs by fixing."""
    simple, full = pair
    means: list[Any] = [solved.job.model.mean for solved in pair]
    suited = full.form.has_reference and not (pair.joint or full.fits["by_sandwich"].any())
    if not (suited and means[0].straight and means[1].straight):
        return None
    columns = [solved.job.dataset.columns.x for solved in pair]
    same = nesting.same(*columns) and nesting.same(means[0].pivot, means[1].pivot)
    fixed = set(free_names(full)) & set(simple.fixed)
    return fixed.pop() if same and simple.job.names == full.job.names and len(fixed) == 1 else None


def _by_profile(pair: Pair, name: str) -> _Drop:
    """The test that the parameter's interval inverts."""
    (simple, full), noise = pair, wald.noise_size(pair)
    value = simple.fits["params"][:, simple.index(name), None]
    rise = fit_intervals.rise_of(full, name, value)[:, 0]
    if not full.fits_scatter:
        rise = _as_deviance(rise / full.fits["inflation"], noise.dof)
    return _with_noise(pair, rise, noise, noise.shrinkage)


def _mixture(pair: Pair, dof: int, bounded: dict[str, int]) -> dict[int, float]:
    """The weight of each χ² in the ratio's distribution: a bound takes a dof away, or does not."""
    full, weights = pair.full, np.ones(1)
    shared = [name for name in bounded if name in full.job.shared]
    for names in (shared, [name for name in bounded if name not in shared]):
        if names:
            places, member = list(map(full.index, names)), pair.ok.argmax()
            inward = [bounded[name] for name in names]
            cov = full.fits["cov"][member][np.ix_(places, places)] * np.outer(inward, inward)
            each = _orthant_weights(cov)
            for _ in range(pair.size(full, names[:1])):
                weights = np.convolve(weights, each)
    return {k: w for k, w in zip(range(dof, 0, -1), weights[::-1], strict=False) if w}


def _orthant_weights(cov: np.ndarray) -> np.ndarray:
    """How often 0, 1, … of these estimates are off their bounds when the truth is on them."""
    if len(cov) == 1:
        return np.full(2, 0.5)
    errors = np.sqrt(np.diag(cov))
    whiten = np.linalg.inv(np.linalg.cholesky(cov / np.outer(errors, errors)))
    draws = np.random.default_rng(0).normal(size=(DRAWS, len(cov)))
    inside = [np.count_nonzero(scipy.optimize.nnls(whiten, draw)[0]) for draw in draws]
    return np.bincount(inside, minlength=len(cov) + 1) / DRAWS


# The scatter


def _of_scatters(pair: Pair, dof: int) -> Test:
    (simple, full), method = pair, "restricted likelihood-ratio test"
    noise = wald.noise_size(pair)
    # Every member repeats the profile of a shared scatter.
    once = 1 if noise.separate or not pair.joint else pair.ok.sum()

    def rises(scatter: Any) -> np.ndarray:
        values = np.broadcast_to(scatter, pair.ok.shape)[:, None]
        return fit_intervals.rise_of(full, "scatter", values)[:, 0]

    best, held = fit_intervals.restricted_minimum(full)[0], nesting.held_scatter(simple)
    if simple.fits_scatter:
        ends = best[pair.ok].min(), best[pair.ok].max() + np.finfo(float).tiny
        least = scipy.optimize.minimize_scalar(
            lambda s: pair.total(rises(s))[0], bounds=ends, options={"xatol": 1e-3 * ends[1]}
        )
        bartlett = 1 + (pair.total(1 / noise.dof) - 1 / pair.total(noise.dof)) / (3 * dof)
        statistic = least.fun / bartlett
        p_value = scipy.special.chdtrc(dof, statistic)
    elif np.any(held[simple.ok] > 0) and (pair.joint or np.all(held[simple.ok] > 0)):
        statistic = pair.total(rises(held)) / once
        p_value = scipy.special.chdtrc(dof, statistic)
    else:
        rise, method = np.where((best > 0) | (held > 0), rises(held), 0), method + AT_BOUND
        tails = _upper_tail(rise, noise.dof if pair.joint else _dof_at_zero(pair))
        corrected = np.minimum(scipy.special.ndtri(tails), 0) ** 2
        statistic = pair.total(np.where((tails > 0) & (held == 0), corrected, rise)) / once
        p_value = np.where(statistic == 0, 1, _chi_bar(statistic, 0, dof))
        if not pair.joint:
            p_value = np.where(held > 0, scipy.special.chdtrc(1, statistic), p_value)
    return Test(p_value, statistic, dof, np.inf + 0 * statistic, method)


def _chi_bar(statistic: np.ndarray, free: int, bounded: int) -> np.ndarray:
    """The tail of a χ² to which each of some independent bounds adds a dof half of the time."""
    k = np.arange(int(free == 0), bounded + 1)[:, None]
    logs = (
        scipy.special.gammaln(bounded + 1)
        - scipy.special.gammaln(k + 1)
        - scipy.special.gammaln(bounded - k + 1)
    )
    return np.sum(np.exp(logs - bounded * np.log(2)) * scipy.special.chdtrc(free + k, statistic), 0)


def _upper_tail(rise: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """Exact for equal errors, where the rise is ν (s − 1 − log s) and ν s is the fit's χ²."""
    wanted = rise / dof
    excess = wanted + np.sqrt(2 * wanted)
    for _ in range(20):
        excess -= (excess - np.log1p(excess) - wanted) * (1 + 1 / excess)
    return np.where(rise < TOLERATED**2, 1, scipy.special.chdtrc(dof, dof * (1 + excess)))


def _dof_at_zero(pair: Pair) -> np.ndarray:
    """Fewer than the fit's where precise rows dominate the scatter's score, by Kish's rule."""
    return np.maximum(pair.full.fits["dof"] * pair.simple.at_optima(_evenness), 1)


def _evenness(objective: RegressionObjective, theta: Array, sample: Sample, _: Array) -> Array:
    variances = jax.vmap(objective.outcome, (None, 0))(theta, sample.rows).variance
    return effective_share(sample.weights, variances)
