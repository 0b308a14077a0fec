import independent
import jax.numpy as jnp
import numpy as np
import pytest
from independent import simulate, values
from pytest import approx
from scipy import optimize, stats

from bootfit import FitWarning, InputError, fit_curve, fit_line, fit_plane


@pytest.fixture(scope="module")
def ordinary():
    x, y, *_ = simulate(20)
    return fit_line(x, y), stats.linregress(x, y), x, y


def test_profiles_are_exact_for_ordinary_least_squares(ordinary):
    fit, wanted, *_ = ordinary
    t = stats.t.ppf([0.05, 0.95], 18)
    for method in ("profile", "hessian"):
        found = fit.interval(0.9, method)
        assert found["slope"] == approx(wanted.slope + t * wanted.stderr)
        assert found["intercept"] == approx(
            wanted.intercept + t * wanted.intercept_stderr, abs=1e-5
        )


def test_restricted_profile_in_closed_form(ordinary):
    fit = ordinary[0]
    rss = np.sum(fit.residuals**2)
    best = np.sqrt(rss / 18)

    def excess(s):
        return 36 * np.log(s / best) + rss / s**2 - 18 - stats.chi2.ppf(0.95, 1)

    wanted = optimize.brentq(excess, 0.1, best), optimize.brentq(excess, best, 100)
    assert fit.interval()["scatter"] == approx(wanted, rel=1e-5)
    assert fit.scatter_corrected == approx(best, rel=2e-4)
    assert fit.profile("scatter", wanted).rise == approx(3.841459, abs=1e-4)


def test_prediction_band_of_ordinary_least_squares(ordinary):
    fit, wanted, x, _ = ordinary
    leverage = 1 / 20 + (30 - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2)
    reach = stats.t.ppf(0.975, 18) * np.sqrt(np.sum(fit.residuals**2) / 18 * (1 + leverage))
    assert fit.band(30, kind="prediction").high == approx(
        wanted.intercept + 30 * wanted.slope + reach
    )


def test_errors_without_errors_are_those_of_least_squares():
    x, y, *_ = simulate(6)
    wanted = stats.linregress(x, y)
    curve = fit_curve(lambda x, a, b: a + b * x, x, y, scatter=True)
    for fit in (fit_line(x, y), fit_line(x, y, yerr=0), curve):
        assert values(fit.stderr)[:2] == approx([wanted.intercept_stderr, wanted.stderr])
    assert fit_line(x, y).predict_stderr(0) == approx(wanted.intercept_stderr)


@pytest.mark.parametrize("scatter", [0.5, 1])
def test_prediction_bands_allow_for_the_doubt_in_the_scatter(scatter):
    rng, x = np.random.default_rng(4), np.linspace(-15, 15, 20)
    fit = fit_line(x, rng.normal(x, np.hypot(scatter, 1), (600, 20)), yerr=1)
    low, high = stats.norm.cdf(fit.band(0, kind="prediction"), scale=scatter)
    assert 0.92 < np.mean(high - low) < 0.98


def test_a_prediction_band_beside_an_error_free_point():
    x, y, *_ = simulate(30, 0, scatter=0)
    fit = fit_line(x, y, yerr=2.0 * (np.arange(30) != 3))
    assert 3.9 < fit.band(0, kind="prediction", yerr=2).high - fit.predict(0) < 5


def test_errors_of_a_function(ordinary):
    fit = ordinary[0]
    derived = fit.derive(lambda p: p["intercept"] + 7 * p["slope"])
    assert derived.interval == approx(fit.band(7))
    with pytest.raises(InputError, match=r"jax\.numpy"):
        fit.derive(lambda p: np.log(p["slope"]))
    boot = fit.bootstrap(500)
    assert boot.derive(lambda p: np.log(p["slope"])).interval == approx(
        np.log(boot.interval()["slope"]), abs=1e-5
    )


def test_marginal_profile_against_scipy():
    columns = simulate(20, 1, errors=(1, 4))
    fit = fit_line(*columns, likelihood="marginal")
    threshold = 20 * np.log1p(stats.t.ppf(0.975, 18) ** 2 / 18)
    for slope in fit.interval()["slope"]:
        refit = independent.minimise(
            lambda p, b=slope: independent.line_deviance([p[0], b, *p[1:]], *columns, "marginal"),
            [[1, 2, 0, 8]],
        )
        assert refit.fun - fit.deviance == approx(threshold, abs=1e-4)


def test_an_unbounded_slope_has_an_infinite_end():
    x, y, _, dy = simulate(20, 2)
    fit = fit_line(x, 0.1 * y + 3 * np.cos(np.arange(20)), np.full(20, 9.0), dy)
    assert fit.interval()["slope"] == (-np.inf, np.inf)


def test_a_profile_is_followed_along_a_curved_valley():
    y = [347, 365, 374, 373, 354, 340, 308, 273, 270, 249, 218, 200, 184, 178, 154, 132]

    def two_decays(x, a1, a2, t1, t2):
        return a1 * jnp.exp(-x / t1) + a2 * jnp.exp(-x / t2)

    fit = fit_curve(two_decays, np.arange(1, 17) / 2, np.divide(y, -100), [4, -7, 1.5, 5])
    assert fit.interval()["a1"] == approx((2.97, np.inf), abs=0.005)
    far = fit.profile("a1", [10, 20, 40])
    assert np.all(far.rise < far.threshold)


def test_a_zero_dose_does_not_cut_a_profile_or_a_bootstrap():
    x = np.array([0, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100])
    y = np.array([101, 96, 97, 84, 64, 33, 19, 6, 7])

    def hill(x, lo, hi, c, h):
        return lo + (hi - lo) / (1 + (x / c) ** h)

    fit = fit_curve(hill, x, y, [5, 100, 1, 1.2])
    assert fit.interval()["h"] == approx((0.811, 1.457), abs=0.001)
    boot = fit.bootstrap(500, method="residual")
    assert boot.ok.all()
    assert np.mean(boot.samples["h"] < 1) > 0.1


def test_a_profile_that_meets_nan_is_left_open_and_says_so():
    x = np.arange(8.0)
    y = x + 0.3 + np.cos(4 * x)
    fit = fit_curve(lambda x, a, b: jnp.sqrt(a) + b * x, x, y, [0.3, 1], yerr=1)
    interval, line = fit.interval()["a"], fit_line(x, y, yerr=1, fixed={"scatter": 0})
    assert interval == approx((-np.inf, line.interval()["intercept"].high ** 2), rel=1e-4)
    assert "lower end" in interval.note
    assert "could not be followed" in str(fit)
    assert np.isnan(fit.profile("a", [-1]).rise).all()


def test_the_scatter_of_a_steep_orthogonal_plane_lies_in_its_interval():
    rng = np.random.default_rng(0)
    u, v, y = rng.normal(size=(3, 8, 15)) * [[[0.9]], [[3]], [[1]]]
    fit = fit_plane({"u": u, "v": v}, y + 0.3 * u, yerr=0.1, likelihood="orthogonal")
    for name, (low, high) in fit.interval().items():
        assert np.all((low <= fit.params[name]) & (fit.params[name] <= high))
    # A scatter along y is unbounded wherever the plane may be vertical.
    assert np.isinf(fit.interval()["scatter"].high).sum() >= 2
    assert np.all(fit.interval()["scatter"].low < 10)


def test_a_function_sees_one_replicate_at_a_time(ordinary):
    boot = ordinary[0].bootstrap(500)
    a, b = boot.samples["intercept"], boot.samples["slope"]
    for xp in (jnp, np):
        share = boot.derive(
            lambda p, xp=xp: p["slope"] / xp.sum(xp.array([p["intercept"], p["slope"]]))
        )
        assert share.samples == approx(b / (a + b))
    assert boot.derive(lambda p: max(p["intercept"], p["slope"])).samples == approx(
        np.maximum(a, b)
    )


def test_replicates_without_a_value_open_the_interval(ordinary):
    boot = ordinary[0].bootstrap(1000)
    cut = np.quantile(boot.samples["slope"], 0.23)
    with pytest.warns(FitWarning, match="230 of 1,000"):
        logged = boot.derive(lambda p: jnp.log10(p["slope"] - cut))
    assert (logged.n_failed, logged.interval.low) == (230, -np.inf)
    assert "230 of 1,000" in repr(logged.interval)
    rare = np.sort(boot.samples["slope"])[3]
    nearly = boot.derive(
        lambda p: jnp.where(p["slope"] < rare, jnp.nan, p["slope"]), 0.9, "percentile"
    )
    whole = boot.interval(0.9, "percentile")["slope"]
    assert nearly.interval.low == approx(whole.low)
    assert whole.high < nearly.interval.high < np.inf


@pytest.mark.parametrize("method", ["expanded", "percentile", "basic", "bca"])
def test_every_interval_holds_its_estimate(ordinary, method):
    boot = ordinary[0].bootstrap(500)
    distance = boot.derive(lambda p: abs(p["slope"] - boot.params["slope"]), method=method)
    assert distance.interval.low <= 0 <= distance.interval.high


def test_the_bootstrap_band_is_the_interval_of_the_mean(ordinary):
    boot = ordinary[0].bootstrap(500)
    low, high = boot.band([0, 7])
    assert (low[0], high[0]) == approx(boot.interval()["intercept"])
    assert (low[1], high[1]) == approx(
        boot.derive(lambda p: p["intercept"] + 7 * p["slope"]).interval
    )


def test_default_intervals_cover():
    """benchmarks/calibration.py is the full study."""
    fit = fit_line(*simulate(20, 3, sets=(1000,)))
    for (low, high), truth in zip(fit.interval().values(), (1, 1, 2), strict=True):
        assert 0.93 <= np.mean((low <= truth) & (truth <= high)) <= 0.97
    assert abs(np.median((values(fit.params)[1] - 1) / fit.stderr["slope"])) < 0.15


def test_a_percentage_is_not_a_level(ordinary):
    with pytest.raises(InputError, match="between 0 and 1"):
        ordinary[0].interval(95)
