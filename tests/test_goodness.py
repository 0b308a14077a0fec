"""χ², errors that the data reject, and the likelihood behind AIC and BIC."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from independent import X, Y, simulate, values
from pytest import approx
from scipy import stats

from bootfit import (
    InputError,
    fit_curve,
    fit_likelihood,
    fit_line,
    fit_plane,
    fit_polynomial,
    fit_surface,
    reports,
)
from bootfit.command import main

T, NOISY, DX, DY = simulate(30, 1, scatter=3)


def straight(x, a, b):
    return a + b * x


#: One straight line with given errors, through each fit function.
LINES = {
    "line": lambda y, dy, **o: fit_line(T, y, yerr=dy, fixed={"scatter": 0}, **o),
    "york": lambda y, dy, **o: fit_line(T, y, yerr=dy, likelihood="york", **o),
    "polynomial": lambda y, dy, **o: fit_polynomial(T, y, 1, dy, **o),
    "surface": lambda y, dy, **o: fit_surface(T, DX, y, (1, 0), dy, **o),
    "curve": lambda y, dy, **o: fit_curve(straight, T, y, yerr=dy, **o),
}


@pytest.mark.parametrize("kind", LINES)
def test_rejected_errors_are_scaled_everywhere(kind):
    fit, (best, cov) = LINES[kind](NOISY, DY), np.polyfit(T, NOISY, 1, w=1 / DY, cov=True)
    chi2 = np.sum(((NOISY - np.polyval(best, T)) / DY) ** 2)
    assert (fit.chi2, fit.p_value) == approx((chi2, stats.chi2.sf(chi2, 28)), rel=1e-6, abs=0)
    assert fit.status == "overdispersed"
    assert fit.cov[:2, :2] == approx(cov[::-1, ::-1])

    first, wanted = fit.names[0], stats.t.interval(0.95, 28, best[1], cov[1, 1] ** 0.5)
    origin = (0, 0) if kind == "surface" else (0,)
    for ends in (
        fit.interval()[first],
        fit.interval(method="hessian")[first],
        fit.derive(lambda p: p[first]).interval,
        fit.band(*origin),
    ):
        assert ends == approx(wanted, rel=1e-5)
    reach = stats.t.ppf(0.975, 28) * np.sqrt(cov[1, 1] + 4 * chi2 / 28)
    assert fit.band(*origin, kind="prediction", yerr=2).high == approx(best[1] + reach)
    assert fit.bootstrap(method="parametric").stderr[first] == approx(fit.stderr[first], rel=0.1)
    assert f"{chi2:.6g} on 28" in str(fit)
    assert json.loads(reports.json(fit))["errors_scaled"]

    unscaled = LINES[kind](NOISY, DY, scale_errors=False)
    assert unscaled.cov == approx(fit.cov * 28 / chi2)
    assert "too narrow" in unscaled.notes[0]
    assert fit.aic == approx(4 - 2 * stats.norm.logpdf(NOISY, np.polyval(best, T), DY).sum())


@pytest.mark.parametrize("kind", ["line", "curve"])
@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(st.floats(-8, 8))
def test_only_the_ratio_of_the_errors_matters_when_they_are_always_scaled(kind, log_factor):
    one, other = (LINES[kind](NOISY, k * DY, scale_errors=True) for k in (1, 10**log_factor))
    assert other.cov == approx(one.cov)
    assert values(other.interval()) == approx(values(one.interval()), rel=1e-5)
    assert other.aic == approx(one.aic)


@pytest.mark.parametrize("kind", LINES)
def test_errors_scaled_far_down(kind):
    tiny, exact = (LINES[kind](y, 1.0, scale_errors=True) for y in (1e-9 * NOISY, 2 * T))
    wanted = stats.linregress(T, 1e-9 * NOISY)
    ends = stats.t.interval(0.95, 28, wanted.slope, wanted.stderr)
    assert tiny.interval()[tiny.names[1]] == approx(ends, rel=1e-5, abs=0)
    assert tiny.chi2 == approx(np.sum(tiny.residuals**2), rel=1e-6, abs=0)
    assert (exact.status, exact.interval()[exact.names[1]]) == ("exact", approx((2, 2)))


def test_each_fit_of_a_batch_is_judged_alone():
    fit = fit_polynomial(X, [Y, Y], 1, [[0.5], [0.1]])
    assert fit.status.tolist() == ["ok", "overdispersed"]
    assert fit.stderr["x"] == approx([0.158114, stats.linregress(X, Y).stderr], rel=1e-5)
    assert fit.table()["chi2"].tolist() == approx([7.6, 190])


def test_a_fitted_noise_has_no_chi2():
    for fit in (fit_line(X, Y, yerr=0.1), fit_polynomial(X, Y, 1)):
        assert np.isnan([fit.chi2, fit.p_value]).all()
        assert (fit.status, "Chi-square" in str(fit)) == ("ok", False)
    with pytest.raises(InputError, match="fitted scatter"):
        fit_line(X, Y, yerr=0.1, scale_errors=True)
    with pytest.raises(InputError, match='"auto", True or False'):
        fit_line(X, Y, scale_errors="yes")


def test_the_command_scales_and_prints_chi2(tmp_path, capsys):
    np.savetxt(tmp_path / "t.csv", np.c_[T, NOISY, DY], delimiter=",", header="x,y,dy", comments="")
    words = f"line {tmp_path / 't.csv'} --x x --y y --yerr dy --likelihood york --json".split()
    for extra, scale in (([], "auto"), (["--scale-errors", "never"], False)):
        assert main(words + extra) == 0
        record, fit = (
            json.loads(capsys.readouterr().out),
            LINES["york"](NOISY, DY, scale_errors=scale),
        )
        assert (record["chi2"], record["stderr"]) == (approx(fit.chi2), approx(fit.stderr))


def test_robust_york_says_what_it_did():
    y = T + DY * np.cos(np.arange(30)) + 12 * (np.arange(30) == 3)
    fit = fit_line(T, y, yerr=DY, likelihood="york", robust=True)
    z = fit.residuals / DY
    assert fit.mswd == approx(np.sum(z**2) / 28)
    assert fit.chi2 == approx(np.sum(stats.norm.isf(stats.t.sf(z, 4)) ** 2))
    for text in (str(fit), fit.latex()):
        assert ("York's" in text, "MSWD" in text) == (False, False)
    assert fit.aic == approx(4 - 2 * stats.t.logpdf(fit.residuals, 4, scale=DY).sum())


def test_a_robust_fit_is_made_again_with_errors_that_fit():
    y = np.random.default_rng(5).normal(T, DY, (600, 30))
    fit = fit_line(T, y, yerr=DY / 16, likelihood="york", robust=True)
    low, high = fit.interval(method="hessian")["slope"]
    assert fit.flags["overdispersed"].all()
    assert 0.92 < np.mean((low < 1) & (high > 1)) < 0.98
    assert fit[3].mswd == approx(np.sum((16 * fit[3].residuals / DY) ** 2) / 28)


def test_one_line_has_one_aic_by_every_route():
    def log_prob(p, row):
        return (
            -jnp.log(2 * jnp.pi * p["var"]) / 2
            - (row[1] - p["a"] - p["b"] * row[0]) ** 2 / p["var"] / 2
        )

    residuals = NOISY - np.polyval(np.polyfit(T, NOISY, 1), T)
    wanted = -2 * stats.norm.logpdf(residuals, scale=residuals.std()).sum()
    for fit in (
        fit_line(1e3 * T, NOISY),
        fit_plane({"u": T}, NOISY),
        fit_polynomial(T, NOISY, 1),
        fit_curve(straight, T, NOISY),
        fit_curve(straight, T, NOISY, scatter=True),
        fit_likelihood(log_prob, (T, NOISY), {"a": 1, "b": 1, "var": 5}),
    ):
        assert (fit.aic, fit.bic) == approx((wanted + 6, wanted + 3 * np.log(30)))


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_a_useless_parameter_costs_at_most_two_in_any_unit(unit):
    plain, scattered = (
        fit_curve(straight, T, unit * NOISY, yerr=unit * 5, scatter=s) for s in (False, True)
    )
    assert scattered.aic == approx(plain.aic + 2)
    noise = np.random.default_rng(2).normal(size=30)
    line, plane = (
        fit_line(T, NOISY, yerr=DY),
        fit_plane({"x": T, "u": unit * noise}, NOISY, yerr=DY),
    )
    assert -2 < plane.aic - line.aic <= 2


def test_aic_with_x_errors_is_that_of_y_given_x():
    x, y, *_ = simulate(30, 2)
    # With equal errors, the marginal likelihood's y given x is an ordinary regression.
    for unit in (1, 1e4):
        assert fit_line(unit * x, y, unit, 1).aic == approx(fit_polynomial(x, y, 1).aic)
    with pytest.raises(InputError, match="orthogonal fit has no aic"):
        _ = fit_line(x, y, 1, 1, likelihood="orthogonal").aic


def test_aic_with_limits():
    limit = T > 8
    fit = fit_line(T, NOISY, yerr=DY, upper=limit)
    each = stats.norm(fit.predict(T), np.hypot(fit.params["scatter"], DY))
    assert fit.aic == approx(6 - 2 * np.where(limit, each.logcdf(NOISY), each.logpdf(NOISY)).sum())
