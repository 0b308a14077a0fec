"""Joint fits of groups that share parameters."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from independent import minimise, values
from pytest import approx
from scipy import optimize, stats

import bootfit
from bootfit import InputError, fit_curve, fit_line, fit_polynomial

RNG = np.random.default_rng(0)
GROUP = RNG.permutation(np.repeat(np.arange(4), [8, 12, 20, 50]))
T, NOISE = RNG.uniform(0, 5, 90), RNG.normal(size=90)
DECAYS = (1 + GROUP) * np.exp(-T / 1.5) + 0.1 * NOISE
DUMMIES = GROUP[:, None] == np.arange(4)


def decay(x, amp, tau):
    return amp * jnp.exp(-x / tau)


def scipy_fit(y, prior=None):
    def residuals(p):
        rows = (y - p[GROUP] * np.exp(-T / p[4])) / 0.1
        return rows if prior is None else np.r_[rows, (p[4] - prior[0]) / prior[1]]

    best = optimize.least_squares(residuals, np.ones(5), "3-point", xtol=1e-14, ftol=1e-14)
    return best.x, np.linalg.inv(best.jac.T @ best.jac), 2 * best.cost


@pytest.fixture(scope="module")
def joint():
    return fit_curve(decay, T, DECAYS, yerr=0.1, by=GROUP, shared=["tau"])


def test_against_scipy(joint):
    best, cov, chi2 = scipy_fit(DECAYS)
    assert joint.params["amp"] == approx(best[:4])
    assert set(joint.params["tau"]) == {joint[2].params["tau"]}
    assert joint.cov[1] == approx(cov[np.ix_([1, 4], [1, 4])], rel=1e-5)
    assert (joint.chi2, joint.dof) == (approx(chi2), approx(85))
    assert joint.aic == approx(10 - 2 * stats.norm.logpdf(joint.residuals, scale=0.1).sum())
    assert "sharing tau" in str(joint)


def test_profiles(joint):
    found, chi2 = joint.interval(), joint.chi2[0]
    assert np.ptp(found["tau"], axis=1).tolist() == [0, 0]
    for tau in np.array(found["tau"])[:, 0]:
        rss = np.linalg.lstsq(DUMMIES * np.exp(-T / tau)[:, None], DECAYS)[1]
        assert 100 * rss - chi2 == approx(3.841459, abs=1e-3)
    amp = found["amp"].high[0]
    refit = minimise(
        lambda p: 100 * np.sum((DECAYS - np.r_[amp, p][GROUP] * np.exp(-T / p[3])) ** 2),
        [[2, 3, 4, 1.5]],
    )
    assert refit.fun - chi2 == approx(3.841459, abs=0.02)
    assert joint[0].interval()["amp"].high == approx(amp)


@pytest.mark.parametrize("method", ["pairs", "wild", "parametric"])
def test_replicates_are_joint_fits(joint, method):
    boot = joint.bootstrap(800, method=method)
    assert np.ptp(boot.samples["tau"], axis=0) == approx(0)
    assert boot.stderr["tau"] == approx(joint.stderr["tau"], rel=0.15)
    assert np.ptp(boot.interval()["tau"], axis=1) == approx(0)
    assert joint[0].bootstrap(800, method=method).stderr["tau"] == approx(
        boot.stderr["tau"][0], rel=0.15
    )


def test_a_prior_on_a_shared_value_counts_once():
    fit = fit_curve(decay, T, DECAYS, yerr=0.1, by=GROUP, shared="tau", priors={"tau": (1.5, 0.03)})
    best, cov, chi2 = scipy_fit(DECAYS, (1.5, 0.03))
    assert (fit.params["tau"][0], fit.stderr["tau"][0]) == approx(
        (best[4], cov[4, 4] ** 0.5), rel=1e-5
    )
    assert (fit.chi2[0], fit.dof[0]) == approx((chi2, 86))
    assert fit.bootstrap(800).stderr["tau"] == approx(fit.stderr["tau"], rel=0.15)


def test_a_common_slope_is_the_analysis_of_covariance():
    y, design = GROUP + 2 * T + NOISE, np.c_[DUMMIES, T]
    best, (rss,), *_ = np.linalg.lstsq(design, y)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * rss / 85)
    wanted = stats.t.interval(0.95, 85, best[4], errors[4])
    for fit in (
        fit_polynomial(T, y, 1, 0.1, by=GROUP, shared=["x"]),
        fit_line(T, y, by=GROUP, shared=["slope", "scatter"]),
    ):
        assert (values(fit.params)[0], values(fit.stderr)[0]) == (
            approx(best[:4]),
            approx(errors[:4], rel=1e-5),
        )
        assert np.array(fit.interval()[fit.names[1]])[:, 0] == approx(wanted, rel=1e-5)
    assert fit.aic == approx(
        12 - 2 * stats.norm.logpdf(fit.residuals, scale=(rss / 90) ** 0.5).sum()
    )
    assert fit.scatter_corrected == approx((rss / 85) ** 0.5, rel=0.01)


def test_a_common_intercept_with_each_groups_own_scatter():
    y = 1 + GROUP * T + (1 + GROUP) * NOISE
    fit = fit_line(T, y, yerr=0.3, by=GROUP, shared=["intercept"])
    best = minimise(
        lambda p: (
            -2 * stats.norm.logpdf(y, p[0] + p[1 + GROUP] * T, np.hypot(0.3, p[5 + GROUP])).sum()
        ),
        [np.r_[1, 0:4, 1:5]],
        polish=False,
    )
    assert values(fit.params)[1:].ravel() == approx(best.x[1:], abs=1e-4)
    assert fit.aic == approx(best.fun + 18)


def test_groups_too_small_alone_and_too_small_altogether():
    labels = np.r_[0, 1, 1, np.full(87, 2)]
    fit = fit_curve(
        decay, T, 2 * np.exp(-T / 1.5) + 0.1 * NOISE, yerr=0.1, by=labels, shared=["tau"]
    )
    assert fit.status.tolist() == ["too_few_points", "ok", "ok"]
    assert fit.bootstrap(20, method="parametric").ok.sum(1).tolist() == [0, 20, 20]


def test_saving_and_pickling(joint, tmp_path):
    joint.save(tmp_path / "joint")
    for again in (bootfit.load(tmp_path / "joint", decay), pickle.loads(pickle.dumps(joint))):
        assert values(again.interval()) == approx(values(joint.interval()))
        assert again.aic == approx(joint.aic)


def test_one_group_reports_the_joint_criterion(tmp_path):
    joint = fit_polynomial(T, GROUP + 2 * T + 0.1 * NOISE, 1, 0.1, by=GROUP, shared=["x"])
    expected = 10 - 2 * stats.norm.logpdf(joint.residuals, scale=0.1).sum()
    joint.save(tmp_path / "joint")
    joint[2].save(tmp_path / "group")
    for group in (joint[2], bootfit.load(tmp_path / "joint")[2], bootfit.load(tmp_path / "group")):
        assert group.aic == approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared": ["rate"]}, "not a parameter"),
        ({"by": None}, "several data sets"),
        ({"fixed": {"tau": 1}}, "cannot be shared"),
        ({"weights": 1 + T}, "unequal weights"),
        ({"bounds": {"tau": (0, np.arange(4) + 5)}}, "the same for every fit"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        fit_curve(decay, T, DECAYS, **{"by": GROUP, "shared": ["tau"], **options})
