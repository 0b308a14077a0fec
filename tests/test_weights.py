"""Relative weights, counts, and errors that allow for leverage and for few units."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from independent import simulate, values
from pytest import approx
from scipy import linalg, stats

from bootfit import InputError, fit_curve, fit_likelihood, fit_line, fit_polynomial

T, NOISY, _, DY = simulate(30, 1, errors=(0.3, 3))
DESIGN = np.c_[np.ones(30), T]
CLUSTERS = np.repeat(np.arange(6), [2, 3, 4, 5, 7, 9])


def sandwich(design, y, clusters, power):
    """HC3 or CR2 from whole hat matrices, and the slope's Bell–McCaffrey degrees of freedom."""
    pulls = np.linalg.pinv(design)
    rest = np.eye(len(y)) - design @ pulls
    cov, columns = 0, []
    for rows in (clusters == label for label in np.unique(clusters)):
        block = rest[np.ix_(rows, rows)]
        change = pulls[:, rows] @ linalg.fractional_matrix_power(block, -power) @ (rest @ y)[rows]
        cov += np.outer(change, change)
        columns.append(pulls[1, rows] @ linalg.fractional_matrix_power(block, -0.5) @ rest[rows])
    spectrum = np.linalg.eigvalsh(np.array(columns) @ np.array(columns).T)
    return cov, spectrum.sum() ** 2 / np.sum(spectrum**2)


def covers(ends, truth):
    return np.mean((ends[0] <= truth) & (truth <= ends[1]))


@pytest.mark.parametrize(
    "fit_it",
    [
        lambda **o: fit_line(T, NOISY, **o),
        lambda **o: fit_polynomial(T, NOISY, 1, **o),
        lambda **o: fit_curve(lambda x, a, b: a + b * x, T, NOISY, **o),
        lambda **o: fit_likelihood(
            lambda p, r: -((r[1] - p["a"] - p["b"] * r[0]) ** 2), (T, NOISY), {"a": 0, "b": 0}, **o
        ),
    ],
)
def test_sandwiches_against_hat_matrices(fit_it):
    fit = fit_it()
    assert fit.sandwich()[:2, :2] == approx(sandwich(DESIGN, NOISY, np.arange(30), 1)[0])
    cov, dof = sandwich(DESIGN, NOISY, CLUSTERS, 0.5)
    assert fit.sandwich(CLUSTERS)[:2, :2] == approx(cov)
    slope = fit.names[1]
    wanted = stats.t.interval(0.9, dof, fit.params[slope], cov[1, 1] ** 0.5)
    assert fit.interval(0.9, "sandwich", clusters=CLUSTERS)[slope] == approx(wanted)

    weighted = fit_it(weights=DY**-2)
    assert values(weighted.params)[:2] == approx(np.polyfit(T, NOISY, 1, w=1 / DY)[::-1])
    cov = sandwich(DESIGN / DY[:, None], NOISY / DY, np.arange(30), 1)[0]
    assert (weighted.cov[:2, :2], weighted.dof) == (approx(cov), approx(28))
    assert weighted.interval()[slope] == approx(
        weighted.interval(method="sandwich")[slope], rel=1e-5
    )
    assert "sandwich" in str(weighted)


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(st.floats(-200, 200))
def test_the_scale_of_the_weights_changes_nothing(log_scale):
    one, other = (fit_line(T, NOISY, yerr=1, weights=k * DY) for k in (1, 10**log_scale))
    assert other.cov == approx(one.cov)
    assert (other.aic, other.dof) == approx((one.aic, 28))
    assert values(other.interval()) == approx(values(one.interval()), rel=1e-5)
    assert values(other.bootstrap(50).samples) == approx(values(one.bootstrap(50).samples))
    equal, plain = fit_line(T, NOISY, yerr=1, weights=10**log_scale), fit_line(T, NOISY, yerr=1)
    assert (equal.cov, equal.aic) == (approx(plain.cov), approx(plain.aic))


def test_inverse_variances_have_the_aic_of_errors_known_up_to_a_factor():
    weighted = fit_polynomial(T, NOISY, 1, weights=DY**-2)
    assert weighted.aic == approx(fit_polynomial(T, NOISY, 1, DY, scale_errors=True).aic)
    assert weighted.band(0) == approx(weighted.interval()["1"])
    assert weighted.derive(lambda p: p["x"]).interval == approx(weighted.interval()["x"])
    with pytest.raises(InputError, match="relative weights"):
        weighted.bootstrap(method="residual")


@pytest.mark.parametrize("inverse_variances", [True, False])
def test_weighted_intervals_cover(inverse_variances):
    rng = np.random.default_rng(2)
    weights = rng.integers(1, 21, (1000, 30))
    y = rng.normal(T, weights**-0.5 if inverse_variances else 1, weights.shape)
    assert 0.92 < covers(fit_polynomial(T, y, 1, weights=weights).interval()["x"], 1) < 0.98


@pytest.mark.parametrize("scale", [300, 10**9])
def test_large_counts_are_drawn_without_writing_them_out(scale):
    counts = np.where(np.arange(30) < 10, np.arange(30), scale)
    fit = fit_polynomial(T, NOISY, 0, counts=counts)
    spread = np.sqrt(np.cov(NOISY, fweights=counts) / counts.sum())
    assert (fit.dof, fit.stderr["1"]) == approx((counts.sum() - 1, spread))
    boot = fit.bootstrap(4000)
    assert boot.stderr["1"] == approx(spread, rel=0.04)
    assert boot.interval(method="bca")["1"] == approx(fit.interval()["1"], abs=0.2 * spread)


def test_rare_rows_among_large_counts_are_poisson():
    counts = np.array([10**6, 3, 40])
    for row in (1, 2):
        fit = fit_polynomial(np.arange(3), np.arange(3) == row, 0, counts=counts)
        drawn = np.round(fit.bootstrap(8000).samples["1"] * counts.sum())
        levels = np.arange(70)
        found = np.mean(drawn[:, None] <= levels, 0)
        assert found == approx(stats.poisson.cdf(levels, counts[row]), abs=0.02)
    with pytest.raises(InputError, match="the limit"):
        fit_polynomial(T, NOISY, 0, counts=10**6).bootstrap(method="wild")


def test_wild_errors_are_the_sandwich_errors():
    fit = fit_polynomial(np.exp(T / 5), NOISY, 1)
    for clusters in (None, CLUSTERS):
        boot = fit.bootstrap(8000, method="wild", clusters=clusters)
        assert values(boot.stderr) == approx(np.diag(fit.sandwich(clusters)) ** 0.5, rel=0.03)


def test_high_leverage_intervals_cover():
    x = np.logspace(0, 2, 10)
    fit = fit_polynomial(x, np.random.default_rng(3).normal(x, 1, (1000, 10)), 1)
    assert 0.92 < covers(fit.interval(method="sandwich")["x"], 1) < 0.98
    assert 0.92 < covers(fit.bootstrap(300, method="wild").interval()["x"], 1) < 0.98


def test_a_row_that_alone_sets_a_parameter_still_has_an_error():
    x = np.arange(30) == 0
    fit = fit_curve(lambda x, a, b: jnp.where(x > 0, b, a), 1.0 * x, NOISY)
    for clusters in (None, np.arange(30)):
        assert fit.sandwich(clusters)[1, 1] == approx(NOISY[1:].var(ddof=1))


@pytest.mark.parametrize("method", ["pairs", "residual"])
def test_strata_of_two_rows(method):
    strata, pairs = np.arange(30) // 2, NOISY.reshape(15, 2)
    boot = fit_polynomial(T, NOISY, 0).bootstrap(8000, method=method, strata=strata)
    assert boot.stderr["1"] == approx(np.sqrt(2 * pairs.var(1, ddof=1).sum()) / 30, rel=0.03)


def test_strata_of_one_row_are_pooled():
    fit, strata = fit_polynomial(T, NOISY, 0), np.maximum(np.arange(30), 19)
    wanted = fit.bootstrap(4000, strata=strata > 19).stderr["1"]
    assert fit.bootstrap(4000, strata=strata).stderr["1"] == approx(wanted, rel=0.06)
