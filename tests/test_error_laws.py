"""Errors that follow the values: relative ones, and those worked out from the observed y."""

import jax.numpy as jnp
import numpy as np
import pytest
from independent import values
from pytest import approx
from scipy import optimize

import bootfit
from bootfit import InputError, fit_curve, fit_line, fit_polynomial, relative

RANDOM = np.random.default_rng(0)
T = np.linspace(0, 6, 30)
SIGNAL = 100 * np.exp(-T / 2) * RANDOM.normal(1, 0.1, 30)


def decay(x, amp, tau, xp=jnp):
    return amp * xp.exp(-x / tau)


def fit_decay(y=SIGNAL, **options):
    return fit_curve(lambda x, amp, tau: decay(x, amp, tau), T, y, [80, 3], **options)


def reweighted(error_at):
    """Least squares again and again, with the errors of the last fit."""
    params, options = [80, 3], {"absolute_sigma": True, "xtol": 1e-14, "ftol": 1e-14}
    for _ in range(20):
        errors = error_at(decay(T, *params, np))
        params, cov = optimize.curve_fit(
            lambda x, a, b: decay(x, a, b, np), T, SIGNAL, params, errors, **options
        )
    return params, cov


@pytest.mark.parametrize(
    ("yerr", "law"),
    [
        (relative(0.1), lambda y: 0.1 * y),
        (relative(0.1, floor=2), lambda y: np.hypot(0.1 * y, 2)),
        (0.1 * SIGNAL, lambda y: 0.1 * y.clip(SIGNAL.min(), SIGNAL.max())),
        (SIGNAL**0.5, lambda y: y.clip(SIGNAL.min(), SIGNAL.max()) ** 0.5),
    ],
)
def test_errors_are_taken_at_the_fitted_value(yerr, law):
    fit, (params, cov) = fit_decay(yerr=yerr), reweighted(law)
    assert values(fit.params) == approx(params, rel=1e-6) and fit.cov == approx(cov, rel=1e-4)
    assert "fitted values" in fit.methods
    assert ("moved" in "".join(fit.notes)) == isinstance(yerr, np.ndarray)


def test_given_errors_and_those_of_the_true_value_stay():
    true_errors = 10 * np.exp(-T / 2)
    for errors, options in ((0.1 * SIGNAL, {"errors": "given"}), (true_errors, {})):
        fit = fit_decay(yerr=errors, **options)
        assert values(fit.params) == approx(reweighted(lambda _, e=errors: e)[0], rel=1e-6)
        assert fit.notes == []


def test_a_moved_fit_is_saved_whole(tmp_path):
    fit = fit_polynomial(T, SIGNAL, 3, 0.1 * SIGNAL)
    fit.save(tmp_path / "fit.npz")
    loaded = bootfit.load(tmp_path / "fit.npz")
    assert loaded.methods == fit.methods and "fitted values" in fit.methods
    assert np.array_equal(loaded.bootstrap(20).samples["x"], fit.bootstrap(20).samples["x"])


def test_only_the_members_with_a_law_are_moved():
    errors = np.array([0.1 * SIGNAL, RANDOM.uniform(2, 4, 30)])
    batch = fit_decay(np.array([SIGNAL, SIGNAL]), yerr=errors)
    for member, yerr in zip(batch, errors, strict=True):
        assert member.params == approx(fit_decay(yerr=yerr).params, rel=1e-5)
    assert "1 of 2 fits: The errors of y follow" in " ".join(batch.notes)


def test_deming_regression_with_constant_cv():
    true_x = np.geomspace(5, 200, 30)
    x, y = true_x * RANDOM.normal(1, 0.03, 30), (1 + true_x) * RANDOM.normal(1, 0.05, 30)
    a, b, adjusted = 0.0, 1.0, x
    for _ in range(100):
        vx, vy = (0.03 * adjusted) ** 2, (0.05 * (a + b * adjusted)) ** 2
        weights = 1 / (vy + b**2 * vx)
        adjusted = x + b * vx * weights * (y - a - b * x)
        basis = np.array([weights, weights * adjusted])
        a, b = np.linalg.solve(basis @ np.c_[np.ones(30), x], basis @ y)
    fit = fit_line(x, y, relative(0.03), relative(0.05), scatter=False)
    assert values(fit.params) == approx([a, b, 0], rel=1e-6)


def test_relative_errors_that_vanish():
    with pytest.raises(InputError, match="mean crosses 0"):
        fit_polynomial(T, SIGNAL - 30, 3, relative(0.1))
    assert fit_polynomial(T, SIGNAL - 30, 3, relative(0.1, floor=3)).ok
    with pytest.raises(InputError, match="row 2: a relative error vanishes"):
        fit_polynomial(T, np.where(np.arange(30) == 2, 0, SIGNAL), 3, relative(0.1))
    with pytest.raises(InputError, match="share in yerr is negative"):
        fit_line(T, SIGNAL, yerr=relative(-0.1))
