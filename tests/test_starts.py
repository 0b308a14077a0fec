"""Curves with no start values, with poor ones, and those that plain descent cannot fit."""

import jax.numpy as jnp
import numpy as np
import pytest
from everyday_models import MODELS, best_chi2, draw
from independent import values
from pytest import approx
from scipy import optimize, stats

import bootfit
from bootfit import FitError, InputError, fit_curve, fit_likelihood

LORENTZIAN = MODELS["Lorentzian"].formula
BROKEN = "a + b*x + c*max(x - k, 0)"


def test_a_setting_with_a_default_is_no_parameter():
    def line(x, a, b=1.0, xp=jnp, mirrored=False):
        return a + b * xp.asarray(-x if mirrored else x)

    x, y = np.random.default_rng(0).normal(size=(2, 20))
    assert values(fit_curve(line, x, y).params) == approx(np.polyfit(x, y, 1)[::-1])


@pytest.mark.parametrize("name", ["Lorentzian", "two Gaussians", "damped sine"])
def test_the_natural_best_minimum_needs_no_start(name):
    x, y, yerr = draw(name, 1)
    fit = fit_curve(MODELS[name].formula, x, y, yerr=yerr)
    assert fit.chi2 == approx(best_chi2(name, x, y, yerr), abs=1e-4) and fit.notes == []
    assert np.all(abs(values(fit.params) - values(MODELS[name].truth)) < 4 * values(fit.stderr))


def test_a_start_that_the_data_reject_is_replaced():
    (x, y, yerr), dip = draw("Lorentzian", 0), {"a": -100, "x0": 504, "w": 5, "c": 200}
    for errors in (yerr, None):
        fit = fit_curve(LORENTZIAN, x, y, dip, yerr=errors)
        assert fit.params["x0"] == approx(520.7, abs=0.1) and "searched" in fit.notes[0]
    assert fit_curve(LORENTZIAN, x, y, dip, yerr=yerr, search="local").params["a"] < 0
    partly = fit_curve(LORENTZIAN, x, y, {"w": -1}, yerr=yerr)
    assert partly.params["w"] == approx(-1.6, abs=0.2)


def test_two_blended_peaks_are_not_left_as_a_broad_one_less_a_narrow_one():
    x = np.linspace(0, 250, 250)
    y = 100 * np.exp(-(((x - 115) / 23) ** 2)) + 74 * np.exp(-(((x - 144) / 20) ** 2))
    y += np.random.default_rng(0).normal(0, 1.5, 250)
    peaks = "a*exp(-((x - m)/w)^2) + b*exp(-((x - n)/v)^2)"
    best = fit_curve(peaks, x, y, [100, 115, 23, 74, 144, 20], search="local")
    trap = [360, 127, 27, -270, 128, 22]
    assert fit_curve(peaks, x, y, trap, search="local").params["b"] < 0
    assert fit_curve(peaks, x, y, trap).residuals == approx(best.residuals, abs=1e-4)


def test_a_wrong_blend_of_few_points_is_not_kept():
    (x, y, _), model = draw("two Gaussians", 13, 32), MODELS["two Gaussians"]
    best, trap = fit_curve(model.formula, x, y, model.truth), [20, 6561, 4.3, -11, 6557, 2, 5]
    assert fit_curve(model.formula, x, y, trap).residuals == approx(best.residuals, abs=1e-4)


def test_a_start_picks_out_one_of_several_peaks_and_equal_ones_are_rivals():
    x, y, yerr = draw("Lorentzian", 0)
    start = {"a": 400, "x0": 507, "w": 1, "c": 60}
    weaker = fit_curve(LORENTZIAN, x, y + 500 / (1 + (x - 507) ** 2), start, yerr=yerr)
    assert weaker.params["x0"] == approx(507, abs=0.3)
    twins = sum(100 / (1 + (4 * (x - at)) ** 2) for at in (x[25], x[74] + 1e-3))
    assert "rival_minima" in fit_curve(LORENTZIAN, x, twins, yerr=10).flags


def test_a_batch_searches_only_where_it_must(monkeypatch):
    from bootfit.starts import search

    searches, explore = [], search.Explorer
    monkeypatch.setattr(search, "Explorer", lambda *given: searches.append(1) or explore(*given))
    x, centres = np.linspace(500, 540, 100), np.repeat([505.0, 533.0], 150)
    y = np.random.default_rng(0).normal(900 / (1 + (x - centres[:, None]) ** 2 * 4), 20)
    fits = fit_curve(LORENTZIAN, x, y, yerr=20)
    assert fits.params["x0"] == approx(centres, abs=0.1) and len(searches) < 12


def test_a_zero_dose():
    fit = fit_curve("top/(1 + (c/x)^h)", [0, 0.1, 0.3, 1, 3, 10, 30], [1, 3, 12, 37, 72, 91, 99])
    assert values(fit.params) == approx([100.5, 1.497, 1.270], rel=1e-3)
    assert np.isfinite(values(fit.interval())).all()


def test_an_exponential_that_overflows():
    x = np.r_[-5000, np.linspace(-5, 5, 20), 5000]
    y = np.random.default_rng(0).normal(3 * stats.logistic.cdf(x), 0.05)
    wanted = optimize.curve_fit(lambda x, a, b: a * stats.logistic.cdf(b * x), x, y)[0]
    fit = fit_curve("a/(1 + exp(-b*x))", x, y, [3, 1], search="local")
    assert values(fit.params) == approx(wanted, rel=1e-5) and fit.bootstrap(100).n_failed == 0


def test_an_optimum_on_a_kink():
    x, y = np.arange(1, 10.0), np.array([2, 2.1, 2.1, 2.2, 1.9, 3.3, 4.2, 5.1, 6.2])

    def rss(k):
        return np.linalg.lstsq(np.c_[x**0, x, np.maximum(x - k, 0)], y)[1][0]

    for start in (None, [2, 0, 1, 4.2]):
        fit = fit_curve(BROKEN, x, y, start)
        assert (fit.params["k"], fit.deviance) == approx((5, 0.09519), abs=1e-5)
    threshold = rss(5) * (1 + stats.t.ppf(0.975, 5) ** 2 / 5)
    assert [rss(end) for end in fit.interval()["k"]] == approx([threshold] * 2, rel=1e-4)
    assert "not_converged" not in fit.bootstrap(200, method="residual").failures


def test_a_wrong_minimum_with_x_errors(real):
    table = real("pearson_york")[0]
    fit = fit_curve("a + b*x", "x", "y", [1, 1], xerr="x_err", yerr="y_err", data=table)
    assert (fit.params["b"], fit.chi2) == approx((-0.4805, 11.87), rel=1e-3)


def test_growth_written_as_decay():
    fit = fit_curve("a*exp(-b*x) + c", np.arange(40, 61, 4), [105, 183, 310, 485, 747, 1153])
    assert values(fit.params) == approx([2.873, -0.1007, -55.5], rel=1e-3)


def test_bounds_that_leave_out_1():
    fit = fit_curve(lambda x, a: a * x, [1, 2, 3, 4], [0.3, 0.7, 0.9, 1.3], bounds={"a": (0, 0.5)})
    assert fit.params["a"] == approx(0.32)


def test_unix_times(tmp_path):
    x, y = 1.7e9 + np.arange(0, 61, 10), [20, 20.6, 20.9, 21.5, 22.1, 22.4, 23]
    fit_curve("a + b*x", x, y).save(tmp_path / "fit.npz")
    fit, line = bootfit.load(tmp_path / "fit.npz"), bootfit.fit_polynomial(x, y, 1)
    assert values(fit.params) == approx(values(line.params), rel=1e-6)
    assert values(fit.interval()) == approx(values(line.interval()), rel=1e-4)
    assert fit.predict_stderr(x) == approx(line.predict_stderr(x), rel=1e-5)


def test_a_bound_where_the_gradient_vanishes():
    x = np.linspace(0, 3, 30)
    y = np.random.default_rng(0).normal(np.hypot(x, 0.3), 0.05)
    options = {"bounds": {"s": (0, None)}, "search": "local"}
    fit = fit_curve("sqrt(x^2 + s^2 + 0.01)", x, y, [5], **options)
    free = fit_curve("sqrt(x^2 + s^2 + 0.01)", x, y, [0.3], search="local")
    assert fit.params == approx(free.params) and fit.status == "ok"
    stuck = fit_curve("sqrt(x^2 + s^2 + 0.01)", x, y, [0], bounds=options["bounds"])
    assert stuck.params == approx(free.params)


def test_a_huge_derivative_does_not_make_a_fit_exact():
    x = np.linspace(0, 10, 20)
    fit = fit_curve("a^x^x^x^x", x, [x + np.sin(9 * x)], search="local")
    assert "exact" not in fit.flags


def test_failures_name_their_cause():
    x = np.arange(-1.0, 19)
    with pytest.raises(FitError, match="NaN or infinite at row 0;"):
        fit_curve("a*sqrt(x) + b", x, x)
    with pytest.raises(FitError, match="no gradient in left or right"):
        fit_curve("h*(x > left)*(x < right)", x, (abs(x - 9) < 4) + 0.1 * np.sin(x), [1, 4.5, 13.5])
    with pytest.raises(InputError, match="astropy or lmfit model"):
        from astropy.modeling.models import Gaussian1D

        fit_curve(Gaussian1D(), x, x)
    with pytest.raises(InputError, match="search must be"):
        fit_curve("a*x", x, x, search="wide")


def test_a_likelihood_with_no_start():
    def log_prob(p, row):
        return -jnp.log(p["width"]) - jnp.log1p(((row - p["centre"]) / p["width"]) ** 2)

    rows = stats.cauchy.rvs(6563, 0.02, 100, random_state=0)
    fit = fit_likelihood(log_prob, rows, ["centre", "width"])
    assert values(fit.params) == approx(stats.cauchy.fit(rows), abs=1e-4)
