import subprocess
import sys

import independent
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from independent import X, Y, simulate, values
from pytest import approx

from bootfit import FitError, InputError, fit_line, fit_plane, log10, symmetric_error

NO_SCATTER = {"scatter": 0}
seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)
seeds, likelihoods = (
    st.integers(0, 10**6),
    st.sampled_from(["marginal", "vertical", "orthogonal", "york"]),
)


def test_errors_that_the_data_accept_are_kept():
    fit = fit_line(X, Y, yerr=0.5, fixed=NO_SCATTER)
    assert fit.stderr["slope"] == approx(0.158114, abs=1e-6)
    assert values(fit.stderr) == approx(np.sqrt(np.diag(fit.cov)))
    assert fit.predict_stderr(2) == approx(0.223607, abs=1e-6)
    assert fit.band(2) == approx(5 + np.array([-1, 1]) * 1.959964 * 0.223607)
    assert fit.band(2, 0.6826895).high == approx(5.223607)
    assert fit.residuals == approx(Y - 0.8 - 2.1 * X)


def test_errors_are_not_weights():
    assert fit_line(X, Y, yerr=[1, 1, 1, 2, 2], fixed=NO_SCATTER).params["slope"] == approx(
        1.951673
    )


def test_integers_and_large_offsets():
    assert values(fit_line(X.astype(np.int32), Y.astype(np.int32)).params)[:2] == approx([0.8, 2.1])
    near, far = fit_line(X, Y), fit_line(X + 4e9, Y)
    assert far.params["slope"] == approx(2.1, rel=1e-12)
    assert far.band(X + 4e9).high == approx(near.band(X).high, rel=1e-10)
    assert far.interval()["slope"] == approx(near.interval()["slope"])
    low, high = far.interval()["intercept"]
    assert (high - low) / 4e9 == approx(np.ptp(near.interval()["slope"]), rel=1e-4)


def test_exact_data():
    fit = fit_line(0.1 * X, 1 + 0.2 * X)
    assert values(fit.params) == approx([1, 2, 0], abs=1e-14)
    assert (fit.ok, fit.status) == (True, "exact")
    assert fit.interval()["scatter"] == (0, 0)
    assert values(fit_line(X, np.full(5, 0.1)).params) == approx([0.1, 0, 0], abs=1e-15)


def test_scatter_on_its_bound():
    fit = fit_line(X, Y, yerr=2)
    assert (fit.params["scatter"], fit.status) == (0, "scatter_at_zero")
    assert fit.stderr["scatter"] == approx((5 / 4 - 1.9 / 16) ** -0.5)
    low, high = fit.interval()["scatter"]
    assert low == 0 < high < np.inf


def test_repeated_rows():
    fit = fit_line(np.tile(X, 400), np.tile(Y, 400), yerr=0.5)
    assert values(fit.params) == approx([0.8, 2.1, 0.360555], abs=1e-6)


@pytest.mark.parametrize(
    "blank", [np.r_[[0.5] * 5, np.nan], np.ma.masked_greater([0.5] * 5 + [9], 1)]
)
def test_limit_without_an_error(blank):
    x, y, limit = np.r_[X, 5], np.r_[Y, 6], np.arange(6) == 5
    exact = fit_line(x, y, yerr=np.r_[[0.5] * 5, 0], upper=limit, likelihood="vertical")
    assert values(exact.params) == approx([2.034096, 1.174428, 1.866746], abs=1e-6)
    wanted, _ = independent.fit_line(x, y, 0, 0.5, "vertical", limit=1 * limit)
    fit = fit_line(x, y, yerr=blank, upper=limit, likelihood="vertical")
    assert values(fit.params) == approx(wanted, abs=1e-6)
    assert ("median error" in fit.notes[0], exact.notes) == (True, [])
    mirrored = fit_line(x, -y, yerr=blank, lower=limit, likelihood="vertical")
    assert values(mirrored.params) == approx(wanted * [-1, -1, 1], abs=1e-6)


def test_blank_errors_take_the_median_of_their_own_group():
    x, y, dx, dy = simulate(40, 7)
    group, limit = np.arange(40) % 2, np.arange(40) < 10
    dy = dy * (1 + 3 * group)
    filled = [np.array([np.median(e[~limit & (group == g)]) for g in group]) for e in (dx, dy)]
    wanted = fit_line(x, y, *np.where(limit, filled, [dx, dy]), upper=limit, by=group)
    found = fit_line(x, y, *np.where(limit, np.nan, [dx, dy]), upper=limit, by=group)
    assert values(found.params) == approx(values(wanted.params), abs=1e-9)
    cov = np.where(limit, np.nan, np.eye(2)[..., None] * np.array([dx, dy]) ** 2).T
    by_cov = fit_line(x, y, cov=cov, upper=limit, by=group)
    assert values(by_cov.params) == approx(values(wanted.params), abs=1e-9)


@pytest.mark.parametrize(("likelihood", "robust"), [("marginal", True), ("orthogonal", False)])
def test_limits_counts_and_outliers_together(likelihood, robust):
    x, y, dx, dy = simulate(30, 1)
    limit, weights = np.r_[1, 1, 1, -1, -1, np.zeros(25)], np.linspace(0.5, 2, 30)
    fit = fit_line(
        x,
        y,
        dx,
        dy,
        upper=limit > 0,
        lower=limit < 0,
        counts=weights,
        robust=robust,
        likelihood=likelihood,
    )
    best, deviance = independent.fit_line(
        x, y, dx, dy, likelihood, limit=limit, weights=weights, robust=robust
    )
    assert (values(fit.params) - best) / values(fit.stderr) == approx(0, abs=1e-5)
    assert fit.deviance == approx(deviance)


def test_limit_far_in_the_tail_acts_as_a_measurement():
    x, y, limit = np.r_[X, 5], np.r_[Y, -1e5], np.arange(6) == 5
    options = {"yerr": np.full(6, 0.5), "fixed": NO_SCATTER, "likelihood": "vertical"}
    options["scale_errors"] = False
    fit = fit_line(x, y, upper=limit, **options)
    wanted, cov = np.polyfit(x, y, 1, w=np.full(6, 2), cov="unscaled")
    assert values(fit.params)[:2] == approx(wanted[::-1], rel=1e-8)
    assert fit.stderr["slope"] == approx(np.sqrt(cov[0, 0]))


def test_only_orthogonal_changes_with_units():
    slopes = {
        likelihood: [
            k * fit_line(k * X, Y, yerr=0.5, likelihood=likelihood).params["slope"]
            for k in (1, 1000)
        ]
        for likelihood in ("marginal", "orthogonal")
    }
    assert slopes == {"marginal": approx([2.1, 2.1]), "orthogonal": approx([2.174221, 2.1])}


def test_robust_fit_discounts_outliers():
    x, y, dx, dy = simulate(30, 2, scatter=1)
    clean = fit_line(x, y, dx, dy)
    y[np.argsort(x)[-3:]] -= 40
    robust = fit_line(x, y, dx, dy, robust=True)
    assert abs(robust.params["slope"] - clean.params["slope"]) < 1.5 * clean.stderr["slope"]
    assert set(np.flatnonzero(robust.outlier_weights < 0.05)) == set(np.argsort(x)[-3:])


def test_pivot_and_fixed_parameters():
    x, y, dx, dy = simulate(30, 3)
    x += 2000
    plain, pivoted = fit_line(x, y, dx, dy), fit_line(x, y, dx, dy, pivot=2005)
    assert pivoted.params["intercept"] == approx(plain.predict(2005))
    assert pivoted.stderr["intercept"] == approx(plain.predict_stderr(2005))
    for name, value in plain.params.items():
        held = fit_line(x, y, dx, dy, fixed={name: value})
        assert values(held.params) == approx(values(plain.params))
        assert held.stderr[name] == 0
        assert held.interval()[name].method == "fixed"


def test_plane_without_errors_is_least_squares():
    rng = np.random.default_rng(4)
    predictors, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    fit = fit_plane({"v": predictors[:, 0], "u": predictors[:, 1]}, y)
    wanted, rss, *_ = np.linalg.lstsq(np.c_[np.ones(30), predictors], y)
    assert fit.names == ("intercept", "v", "u", "scatter")
    assert values(fit.params) == approx([*wanted, np.sqrt(rss[0] / 30)])
    for points in ((2, 3), ({"u": 3, "v": 2},), (np.array([2, 3]),)):
        assert fit.predict(*points) == approx(wanted @ [1, 2, 3])
    with pytest.raises(InputError, match="combination of the others"):
        fit_plane({"v": predictors[:, 0], "u": 2 * predictors[:, 0] + 1}, y)


def test_a_plane_with_one_predictor_is_the_line():
    x, y, dx, dy = simulate(30, 5)
    assert values(fit_plane({"u": x}, y, {"u": dx}, dy).params) == approx(
        values(fit_line(x, y, dx, dy).params)
    )


def test_plain_words_for_doubtful_fits():
    x, y, _, dy = simulate(30, 6)
    marginal = fit_line(x + 20, y, 0.15 * (x + 20), dy, likelihood="marginal")
    assert "follows x" in " ".join(marginal.notes)
    assert fit_line(x, y, np.full(30, 1.0), dy).notes == []
    assert "barely constrained" in fit_line(x, y, np.full(30, 8.0), dy).notes[0]
    with pytest.raises(FitError, match="slope_not_identified"):
        fit_line(X, np.ones(5), np.full(5, 10.0), np.ones(5))


def test_logs_and_asymmetric_errors():
    assert log10(100, minus=50, plus=100) == approx((2, 0.30103))
    assert log10(100, low=50, high=200) == approx((2, 0.30103))
    assert log10(100, 10) == approx((2, 0.04342945))
    assert symmetric_error(100, minus=-50, plus=100) == 75
    logs, errors = log10(np.ma.masked_equal([10, -999, np.nan], -999), 1)
    assert errors.mask.tolist() == [False, True, False]
    assert np.isnan(logs[2])
    with pytest.raises(InputError, match=r"row 1.*upper limit"):
        log10([5, 5], minus=[1, 5], plus=1)


def test_importing_and_fitting_leave_jax_in_float32():
    code = "import bootfit, jax; bootfit.fit_line([0, 1, 2], [1, 3, 4])\n"
    code += "print(jax.numpy.ones(1).dtype)"
    assert (
        subprocess.check_output([sys.executable, "-W", "error", "-c", code], text=True)
        == "float32\n"
    )


@seeded
@given(seeds, likelihoods, st.floats(-15, 30), st.floats(-15, 30), st.floats(-1e4, 1e4))
def test_shifting_and_rescaling(seed, likelihood, log_x, log_y, shift):
    x, y, dx, dy = simulate(20, seed)
    kx = 10**log_x
    ky = kx if likelihood == "orthogonal" else 10**log_y
    base = fit_line(x, y, dx, dy, likelihood=likelihood)
    moved = fit_line(
        kx * (x + shift),
        ky * (y - shift),
        kx * dx,
        ky * dy,
        likelihood=likelihood,
        pivot=kx * shift,
    )
    units = np.array([ky, ky / kx, ky])
    assert values(moved.params) / units + [shift, 0, 0] == approx(values(base.params), abs=1e-7)
    assert values(moved.stderr) / units == approx(values(base.stderr), rel=1e-6)


@seeded
@given(seeds, likelihoods)
def test_row_order_and_counts_as_repeats(seed, likelihood):
    columns, rng = np.array(simulate(12, seed)), np.random.default_rng(seed)
    weights = rng.integers(1, 3, 12)
    weighted = fit_line(*columns, counts=weights, likelihood=likelihood)
    repeated = fit_line(*rng.permutation(np.repeat(columns, weights, 1), 1), likelihood=likelihood)
    assert values(weighted.params) == approx(values(repeated.params), abs=1e-9)
    assert weighted.cov == approx(repeated.cov, abs=1e-9)
    assert weighted.deviance == approx(repeated.deviance)
