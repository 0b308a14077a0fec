"""The default with errors in x: the conditional score, the mixture, and the adjusted x."""

import jax
import jax.numpy as jnp
import numpy as np
import odrpack
import pytest
from independent import simulate, values
from pytest import approx
from scipy import optimize, special, stats

import bootfit
from bootfit import InputError, core, fit_curve, fit_line, models

X, Y, DX, DY = simulate(30, 2, errors=(0.5, 4))


def conditional_score(x, y, dx, dy, robust=False):
    def terms(p):
        variance, r = p[2] ** 2 + dy**2 + p[1] ** 2 * dx**2, y - p[0] - p[1] * x
        if not robust:
            adjusted = x + p[1] * dx**2 * r / variance
            return np.array([r, r * adjusted, r**2 / variance - 1]) / variance
        pull, bend = (
            5 * r / (4 * variance + r**2),
            5 * (4 * variance - r**2) / (4 * variance + r**2) ** 2,
        )
        return np.array([pull, pull * x + p[1] * dx**2 * bend, (pull * r - 1) / variance])

    return optimize.fsolve(lambda p: terms(p).sum(1), [1, 1, 2], xtol=1e-13)


@pytest.mark.parametrize("robust", [False, True])
def test_the_default_solves_its_equations(robust):
    fit = fit_line(X, Y, DX, DY, robust=robust)
    assert values(fit.params) == approx(conditional_score(X, Y, DX, DY, robust), rel=1e-8)
    assert fit.likelihood == "conditional" and "conditional score" in fit.methods in str(
        fit
    ).replace("\n    ", " ")


def test_replicates_and_the_core_are_the_same_estimator():
    fit, rows = fit_line(X, Y, DX, DY), np.random.default_rng(0).integers(0, 30, (8, 30))
    for picks, found in zip(rows, values(fit.bootstrap(indices=rows).samples).T, strict=True):
        alone = fit_line(X[picks], Y[picks], DX[picks], DY[picks], likelihood="conditional")
        assert np.all(abs(found - values(alone.params)) < 1e-3 * values(fit.stderr))
    dx = 0.1 * (X + 20)
    moved, data = fit_line(X, Y, dx, DY), core.Data(X, Y, dx, DY)
    with jax.enable_x64(True):
        solution = core.solve(models.Line(), data)
        assert core.covariance(models.Line(), data, solution) == approx(moved.cov, rel=1e-5)
    assert {k: float(v) for k, v in solution.params.items()} == approx(moved.params, rel=1e-6)
    assert "moved" in moved.notes[0]


def test_with_equal_errors_it_is_the_marginal_fit():
    default, marginal = (fit_line(X, Y, 1.5, 1.0, likelihood=name) for name in (None, "marginal"))
    assert default.params == approx(marginal.params, rel=1e-8)
    assert default.cov[:2, :2] == approx(marginal.cov[:2, :2], rel=1e-6)
    assert (default.deviance, default.aic) == approx((marginal.deviance, marginal.aic), rel=1e-9)
    assert [*default.interval()["slope"]] == approx([*marginal.interval()["slope"]], abs=0.01)


def test_without_scatter_it_is_yorks_fit():
    held = fit_line(X, Y, DX, DY, scatter=False)
    york = fit_line(X, Y, DX, DY, likelihood="york")
    assert held.params == approx(york.params, rel=1e-8) and held.chi2 == approx(york.chi2)


def test_errors_that_follow_the_observed_x_leave_no_bias():
    rng = np.random.default_rng(0)
    true_x = rng.uniform(2, 32, (250, 128))
    x, y = true_x * rng.normal(1, 0.2, true_x.shape), rng.normal(1 + true_x, np.hypot(2, 1))
    fit = fit_line(x, y, 0.2 * abs(x), 1.0)
    z = (fit.params["slope"] - 1) / fit.stderr["slope"]
    assert abs(np.median(z)) < 0.3 and 0.85 < z.std() < 1.15
    given = fit_line(x, y, 0.2 * abs(x), 1.0, errors="given")
    assert np.median(given.params["slope"]) > 1.04 and "moved" not in "".join(given.notes)


def test_a_shared_slope_solves_the_summed_equations():
    x, y, dx, dy = simulate(30, 3, sets=(3,), errors=(0.5, 3))
    fit = fit_line(x, y, dx, dy, shared=["slope", "intercept", "scatter"])
    pooled = fit_line(*(column.ravel() for column in (x, y, dx, dy)), errors="given")
    assert values(fit.params)[:, 0] == approx(values(pooled.params), rel=1e-5)
    assert fit.stderr["slope"][0] == approx(pooled.stderr["slope"], rel=0.02)
    assert fit.interval()["slope"].high[0] == approx(pooled.interval()["slope"].high, abs=3e-3)


def mixture_deviance(p, x, y, dx, dy, upper):
    (a, b, scatter), (means, log_widths), shares = p[:3], p[3:9].reshape(2, 3, 1), p[9:]
    total = np.exp(2 * log_widths) + dx**2
    trust = 1 - dx**2 / total
    given = stats.norm(
        a + b * (means + trust * (x - means)), np.sqrt(scatter**2 + dy**2 + b**2 * trust * dx**2)
    )
    logs = special.log_softmax([0, *shares])[:, None] + stats.norm.logpdf(x, means, np.sqrt(total))
    return -2 * special.logsumexp(logs + np.where(upper, given.logcdf(y), given.logpdf(y)), 0).sum()


def test_limits_with_a_skewed_x_take_the_mixture():
    rng = np.random.default_rng(1)
    true_x = rng.exponential(8.66, 235)
    x, y, dx = rng.normal(true_x, 4), rng.normal(1 + true_x, np.hypot(2, 1)), np.full(235, 4.0)
    columns, upper = (x, np.maximum(y, 9), dx, dx / 4), y < 9
    fit = fit_line(*columns, upper=upper)
    assert fit.likelihood == "mixture" and abs(fit.params["slope"] - 1) < 2 * fit.stderr["slope"]
    normal = fit_line(*columns, upper=upper, likelihood="marginal")
    assert normal.params["slope"] > 1 + 2 * fit.stderr["slope"]
    assert fit_line(x, columns[1], dx / 40, dx / 4, upper=upper).likelihood == "marginal"


def test_the_mixture_on_forty_upper_limits(real):
    table = real("lrlx_upper_limits")[0]
    columns = [table[name] for name in ("x", "y", "x_err", "y_err")]
    upper = table["y_is_upper_limit"] == 1
    fit = fit_line(*columns, upper=upper, likelihood="mixture")
    x = columns[0]
    start = [0, 1, 1, *np.quantile(x, [0.2, 0.5, 0.8]), *[np.log(x.std() / 2)] * 3, 0, 0]
    best = optimize.minimize(mixture_deviance, start, (*columns, upper), "BFGS").x[:3]
    assert np.all(abs(best - values(fit.params)) < 0.01 * values(fit.stderr))


CURVES = {
    "decay": (lambda x, a, b, xp=jnp: a * xp.exp(-x / b), (10, 1.5), (0, 5)),
    "peak": (lambda x, a, b, xp=jnp: a * xp.exp(-((x - b) ** 2) / 2), (10, 2.5), (0, 5)),
    "wave": (lambda x, a, b, xp=jnp: a * xp.sin(b * x), (3, 1.2), (0, 6)),
    "saturation": (lambda x, a, b, xp=jnp: a * x / (b + x), (10, 1.0), (0.5, 8)),
}


def assert_is_odr(fit, f, x, y, dx, dy, start):
    options = {
        "weight_x": dx**-2,
        "weight_y": dy**-2,
        "sstol": 1e-15,
        "partol": 1e-13,
        "maxit": 500,
    }
    odr = odrpack.odr_fit(
        lambda x, p: f(x, *p, xp=np), x, y, start, diff_scheme="central", **options
    )
    assert np.all(abs(values(fit.params) - odr.beta) < 1e-3 * values(fit.stderr))
    assert fit.cov == approx(odr.cov_beta, rel=1e-3) and fit.chi2 == approx(odr.sum_square)


@pytest.mark.parametrize("name", CURVES)
def test_curves_are_orthogonal_distance_regression(name):
    (f, truth, ends), rng = CURVES[name], np.random.default_rng(0)
    true_x, (dx, dy) = np.linspace(*ends, 30), rng.uniform(0.08, 0.2, (2, 30))
    x, y = rng.normal(true_x, dx), rng.normal(f(true_x, *truth, xp=np), dy)
    fit = fit_curve(lambda x, a, b: f(x, a, b), x, y, truth, xerr=dx, yerr=dy, scale_errors=False)
    assert_is_odr(fit, f, x, y, dx, dy, np.array(truth, float))


def test_a_polynomial_is_too():
    rng = np.random.default_rng(0)
    true_x, (dx, dy) = np.linspace(-2, 3, 30), rng.uniform(0.08, 0.2, (2, 30))
    x, y = rng.normal(true_x, dx), rng.normal(1 + true_x**2, dy)
    fit = bootfit.fit_polynomial(x, y, 2, dy, xerr=dx)
    assert_is_odr(fit, lambda x, a, b, c, xp: a + b * x + c * x * x, x, y, dx, dy, np.ones(3))
    rows = rng.integers(0, 30, (1, 30))
    again = bootfit.fit_polynomial(
        x[rows[0]], y[rows[0]], 2, dy[rows[0]], xerr=dx[rows[0]], errors="given"
    )
    assert values(fit.bootstrap(indices=rows).samples)[:, 0] == approx(
        values(again.params), abs=1e-4
    )


def test_a_line_through_fit_curve_is_not_attenuated():
    curve = fit_curve(lambda x, a, b: a + b * x, X, Y, [0, 2], xerr=DX, yerr=DY, scatter=True)
    line = fit_line(X, Y, DX, DY)
    assert values(curve.params) == approx(values(line.params), rel=1e-6)
    assert curve.cov == approx(line.cov, rel=1e-5) and curve.aic == approx(line.aic)


def test_ten_predictors_with_errors():
    rng = np.random.default_rng(0)
    true_x, dx = rng.normal(0, 3, (500, 10)), rng.uniform(0.5, 1.5, (500, 10))
    x, y = rng.normal(true_x, dx), rng.normal(true_x.sum(1), 2)
    a, *b, scatter = values(bootfit.fit_plane(x, y, dx, 1.0, errors="given").params)
    r, variance = y - a - x @ b, scatter**2 + 1 + dx**2 @ np.square(b)
    adjusted = x + b * dx**2 * (r / variance)[:, None]
    assert np.r_[r / variance @ adjusted, np.sum((r**2 / variance - 1) / variance)] == approx(
        0, abs=1e-7
    )


def test_combinations_with_no_meaning():
    with pytest.raises(InputError, match="no place for limits"):
        fit_line(X, Y, DX, DY, upper=X > 5, likelihood="conditional")
    with pytest.raises(InputError, match='"auto" or "given"'):
        fit_line(X, Y, DX, DY, errors="fitted")
