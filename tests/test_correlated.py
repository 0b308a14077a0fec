"""Rows that are correlated, and samples that are truncated."""

import jax.numpy as jnp
import numpy as np
import pytest
from independent import simulate, values
from pytest import approx
from scipy import linalg, optimize, stats

import bootfit
from bootfit import InputError, fit_curve, fit_line, fit_polynomial

X = np.linspace(0, 5, 30)
YCOV = linalg.toeplitz(0.7 ** np.arange(30)) * np.outer(*[np.linspace(0.5, 1, 30)] * 2)
NOISE = np.linalg.cholesky(YCOV) @ np.random.default_rng(0).normal(size=30)
Y = 1 + X + X**2 + NOISE


def generalised_least_squares(design, y, ycov):
    cov = np.linalg.inv(design.T @ np.linalg.solve(ycov, design))
    return cov @ design.T @ np.linalg.solve(ycov, y), cov


def test_a_polynomial_is_generalised_least_squares(tmp_path):
    design = np.vander(X, 3, True)
    fit, (params, cov) = (
        fit_polynomial(X, Y, 2, ycov=YCOV),
        generalised_least_squares(design, Y, YCOV),
    )
    assert values(fit.params) == approx(params) and fit.cov == approx(cov)
    assert fit.residuals == approx(Y - design @ params)
    assert fit.aic == approx(6 - 2 * stats.multivariate_normal(design @ params, YCOV).logpdf(Y))
    fit.save(tmp_path / "fit.npz")
    boot = bootfit.load(tmp_path / "fit.npz").bootstrap(2000)
    assert boot.method == "residual"
    assert values(boot.stderr) == approx(values(fit.stderr) * (fit.chi2 / 27) ** 0.5, rel=0.1)


def test_masks_and_groups_take_their_own_blocks():
    labels, y = np.arange(30) % 2, np.ma.array(Y, mask=np.arange(30) == 4)
    fits = fit_polynomial(X, y, 2, ycov=YCOV, by=labels)
    for label in (0, 1):
        rows = np.flatnonzero((labels == label) & ~y.mask)
        wanted = generalised_least_squares(
            np.vander(X[rows], 3, True), Y[rows], YCOV[np.ix_(rows, rows)]
        )
        assert values(fits[label].params) == approx(wanted[0])
        assert fits[label].residuals[0] == approx(
            Y[rows[0]] - np.polyval(wanted[0][::-1], X[rows[0]])
        )


def test_a_curve_with_scatter():
    y = 10 * np.exp(-X / 2) + NOISE + np.random.default_rng(1).normal(size=30)

    def cost(p):
        mean, cov = p[0] * np.exp(-X / p[1]), YCOV + p[2] ** 2 * np.eye(30)
        return -stats.multivariate_normal(mean, cov).logpdf(y)

    fit = fit_curve(lambda x, a, b: a * jnp.exp(-x / b), X, y, [8, 1], ycov=YCOV, scatter=True)
    best = optimize.minimize(cost, [10, 2, 1], method="Nelder-Mead", options={"xatol": 1e-7})
    assert values(fit.params) == approx(best.x, rel=1e-5) and fit.aic == approx(6 + 2 * best.fun)


def test_lines_with_x_errors():
    x, y, dx, dy = simulate(30, 1)
    diagonal, plain = fit_line(x, y, dx, ycov=np.diag(dy**2)), fit_line(x, y, dx, dy)
    assert diagonal.params == approx(plain.params) and diagonal.cov == approx(plain.cov)

    def chi2(p):
        r = y - p[0] - p[1] * x
        return r @ np.linalg.solve(YCOV + np.diag(p[1] ** 2 * dx**2), r)

    york = fit_line(x, y, dx, ycov=YCOV, likelihood="york")
    assert values(york.params)[:2] == approx(optimize.minimize(chi2, [1, 1]).x, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ycov": np.ones((30, 30))}, "not positive definite"),
        ({"ycov": YCOV - 0.2 * np.eye(30)}, "not positive definite"),
        ({"ycov": np.triu(YCOV)}, "not symmetric at row 0, column 1"),
        ({"ycov": YCOV[1:, 1:]}, r"give \(30, 30\)"),
        ({"ycov": YCOV, "yerr": 1.0}, "ycov holds all the errors"),
        ({"ycov": YCOV, "robust": True}, "mixes the rows"),
        ({"ycov": YCOV, "weights": 1 + X}, "no weights"),
        ({"truncated": (3, None)}, "row 0: it lies beyond truncated"),
        ({"truncated": 3}, "must be a pair"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        fit_polynomial(X, Y, 2, **options)


def test_correlated_residuals_get_a_note_and_blocks():
    x, rng = np.linspace(0, 1, 256), np.random.default_rng(5)
    ycov = linalg.toeplitz(0.6 ** np.arange(256))
    white, design = rng.normal(size=256), np.vander(x, 2, True)
    fit = fit_polynomial(x, np.linalg.cholesky(ycov) @ white, 1)
    assert "correlated" in fit.notes[0] and fit_polynomial(x, white, 1).notes == []
    solver = np.linalg.pinv(design)
    sets = rng.normal(size=(8, 256)) @ np.linalg.cholesky(ycov).T
    boots = [fit_polynomial(x, y, 1).bootstrap(method="block") for y in sets]
    assert 8 <= np.median([boot.block_length for boot in boots]) <= 40
    errors = np.mean([values(boot.stderr) for boot in boots], 0)
    assert errors == approx(np.diag(solver @ ycov @ solver.T) ** 0.5, rel=0.2)
    single = fit.bootstrap(50, method="block", block_length=1).samples["x"]
    assert np.array_equal(single, fit.bootstrap(50).samples["x"])
    with pytest.raises(InputError, match='needs method="block"'):
        fit.bootstrap(block_length=5)


def test_a_truncated_line_matches_scipy():
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 10, 100)
    y, high = rng.normal(x, 3), np.where(x < 5, np.inf, 12)
    x, y, high = (column[(y > 4) & (y < high)] for column in (x, y, high))

    def cost(p):
        mean, sd = p[0] + p[1] * x, np.hypot(p[2], 1)
        return -stats.truncnorm.logpdf(y, (4 - mean) / sd, (high - mean) / sd, mean, sd).sum()

    fit = fit_line(x, y, yerr=1.0, truncated=(4, high))
    best = optimize.minimize(cost, [0, 1, 3], method="Nelder-Mead", options={"xatol": 1e-7})
    assert values(fit.params) == approx(best.x, rel=1e-5) and fit.aic == approx(6 + 2 * best.fun)
    assert fit.interval()["slope"].low < 1 < fit.interval()["slope"].high
    with pytest.raises(InputError, match="ignore the truncation"):
        fit.bootstrap(method="wild")


def test_counts_with_no_zeros():
    counts = np.random.default_rng(4).poisson(1.2, 40)
    counts = counts[counts > 0]
    fit = fit_polynomial(counts * 0, counts, 0, noise="poisson", truncated=(1, None))
    rate = optimize.brentq(lambda m: m / -np.expm1(-m) - counts.mean(), 0.1, 5)
    assert fit.params["1"] == approx(rate)
