import independent
import numpy as np
import pytest
from independent import simulate, values
from pytest import approx
from scipy import optimize, stats

from bootfit import InputError, fit_line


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


def test_sandwich_is_hc1(ordinary):
    fit, _, x, _ = ordinary
    pulls = np.linalg.pinv(np.c_[np.ones(20), x]) * fit.residuals
    assert fit.sandwich()[:2, :2] == approx(pulls @ pulls.T * 20 / 18)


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
    fit = fit_line(*columns)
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


def test_default_intervals_cover():
    """benchmarks/calibration.py is the full study."""
    fit = fit_line(*simulate(20, 3, sets=(1000,)))
    for (low, high), truth in zip(fit.interval().values(), (1, 1, 2), strict=True):
        assert 0.93 <= np.mean((low <= truth) & (truth <= high)) <= 0.97
    assert abs(np.median((values(fit.params)[1] - 1) / fit.stderr["slope"])) < 0.15


def test_a_percentage_is_not_a_level(ordinary):
    with pytest.raises(InputError, match="between 0 and 1"):
        ordinary[0].interval(95)
