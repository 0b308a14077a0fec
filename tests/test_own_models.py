from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from independent import simulate, values
from pytest import approx
from scipy import optimize, stats

from bootfit import FitError, InputError, fit_curve, fit_likelihood, fit_line
from bootfit.core.solvers import jaxopt

T = np.linspace(0, 5, 30)
ERRORS = np.linspace(0.03, 0.08, 30)
DECAY = 2 * np.exp(-T / 1.5) + ERRORS * np.random.default_rng(0).normal(size=30)
START = {"amp": 1.0, "tau": 1.0}


def decay(x, amp, tau, exp=jnp.exp):
    return amp * exp(-x / tau)


def scipy_fit(t, y, **options):
    return optimize.curve_fit(
        lambda x, a, b: decay(x, a, b, np.exp), t, y, [1, 1], xtol=1e-14, ftol=1e-14, **options
    )


@pytest.mark.parametrize("yerr", [None, ERRORS])
def test_curve_against_curve_fit(yerr):
    fit = fit_curve(decay, T, DECAY, START, yerr=yerr)
    wanted, cov = scipy_fit(T, DECAY, sigma=yerr, absolute_sigma=yerr is not None)
    assert values(fit.params) == approx(wanted)
    assert fit.cov == approx(cov, rel=1e-5)
    assert fit.residuals == approx(DECAY - decay(T, *wanted, np.exp), abs=1e-7)


def test_replicates_against_curve_fit():
    indices = np.random.default_rng(1).integers(0, 30, (60, 30))
    boot = fit_curve(decay, T, DECAY, START).bootstrap(indices=indices)
    wanted = np.array([scipy_fit(T[rows], DECAY[rows])[0] for rows in indices])
    assert (values(boot.samples).T - wanted) / values(boot.stderr) == approx(0, abs=1e-3)


def test_bounds_fixed_values_and_order():
    bounded = fit_curve(decay, T, DECAY, START, bounds={"tau": (None, 1.2)})
    shape = np.exp(-T / 1.2)
    assert values(bounded.params) == approx([shape @ DECAY / (shape @ shape), 1.2])
    assert (bounded.status, bounded.interval()["tau"].high) == ("at_bound", 1.2)
    held = fit_curve(decay, T, DECAY, {"tau": 1}, fixed={"amp": bounded.params["amp"]})
    assert (held.names, held.stderr["amp"], held.dof) == (("tau", "amp"), 0, 29)


def test_x_errors_and_scatter_agree_with_the_line():
    x, y, dx, dy = simulate(30)
    for scatter, likelihood in ((False, "york"), (True, "vertical")):
        curve = fit_curve(
            lambda x, a, b: a + b * x, x, y, [0, 0.5], xerr=dx, yerr=dy, scatter=scatter
        )
        line, n = fit_line(x, y, dx, dy, likelihood=likelihood), 2 + scatter
        assert values(curve.params) == approx(values(line.params)[:n])
        assert curve.cov == approx(line.cov[:n, :n])
    assert curve.interval()["scatter"] == approx(line.interval()["scatter"], rel=1e-4)


def test_several_variables():
    u, v = T, np.cos(3 * T)
    for x, f in (
        ((u, v), lambda x, a, b: a * x[0] + b * x[1]),
        (np.array([u, v]), lambda x, a, b: a * x[0] + b * x[1]),
        ({"v": v, "u": u}, lambda x, a, b: a * x["u"] + b * x["v"]),
    ):
        fit = fit_curve(f, x, 2 * u - 3 * v, [1, 1])
        assert (values(fit.params), fit.status) == (approx([2, -3]), "exact")
        assert fit.predict(x) == approx(2 * u - 3 * v)


def test_a_batch_with_its_own_starts_and_one_hopeless_member():
    y = np.array([DECAY * k for k in range(12)])
    fit = fit_curve(decay, T, y, {"amp": np.arange(12.0), "tau": 1})
    assert fit.status[0] == "singular"
    assert approx(scipy_fit(T, DECAY)[0] * np.c_[1:12, [1] * 11]) == values(fit.params)[:, 1:].T


def test_a_changed_global_is_seen_and_a_new_lambda_compiles_nothing(compilations):
    scale = np.array([1.0, 0.0])

    def f(x, amp, tau):
        return jnp.asarray(scale)[0] * decay(x, amp, tau)

    first = fit_curve(f, T, DECAY, START)
    scale[0] = 2
    compilations.clear()
    second = fit_curve(lambda x, amp, tau: f(x, amp, tau), T[:-1], DECAY[:-1], START)
    assert compilations == []
    assert second.params["amp"] == approx(first.params["amp"] / 2, rel=1e-3)
    assert first.predict(0) == approx(first.params["amp"])


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x, amp, tau: amp * np.exp(-x / tau), InputError, "jnp.exp for np.exp"),
        (lambda x, amp, tau: amp if x > tau else 0, InputError, "jnp.where"),
        (lambda x, amp, tau: amp + tau * (x - jnp.mean(x)), InputError, "other points"),
        (lambda x, amp, tau: amp * T + tau, InputError, "one number for one row"),
        (lambda x, a, b: a * x + b, InputError, "must name the function's parameters"),
        (lambda x, amp, tau: amp * tau * x, FitError, "singular"),
        (lambda x, amp, tau: amp * jnp.log(-tau), FitError, "not_finite"),
    ],
)
def test_mistakes_in_a_function(f, error, message):
    with pytest.raises(error, match=message):
        fit_curve(f, T, DECAY, START)


def test_poisson_counts():
    counts = np.random.default_rng(2).poisson(3, 30)

    def log_prob(params, count):
        return count * jnp.log(params["rate"]) - params["rate"]

    fit = fit_likelihood(log_prob, counts, {"rate": 40}, bounds={"rate": (0, None)})
    mean = counts.mean()
    assert (fit.params["rate"], fit.stderr["rate"]) == approx((mean, np.sqrt(mean / 30)))
    for end in fit.interval()["rate"]:
        rise = 2 * (stats.poisson.logpmf(counts, mean) - stats.poisson.logpmf(counts, end)).sum()
        assert rise == approx(3.841459, abs=1e-4)
    assert np.sqrt(fit.sandwich()[0, 0]) == approx(stats.sem(counts))
    assert fit.bootstrap(4000).stderr["rate"] == approx(counts.std() / 30**0.5, rel=0.05)


def test_rows_that_hold_vectors():
    design = np.c_[np.ones(30), T]

    def log_prob(p, row):
        return -((row["y"] - row["design"] @ jnp.array([p["a"], p["b"]])) ** 2) / 2

    fit = fit_likelihood(log_prob, {"design": design, "y": DECAY}, {"a": 0, "b": 0})
    assert values(fit.params) == approx(np.linalg.lstsq(design, DECAY)[0])


@pytest.mark.parametrize("solver", ["LBFGSB", jaxopt.LevenbergMarquardt])
def test_stock_solvers(solver):
    fit = fit_curve(decay, T, DECAY, START, solver=solver)
    assert values(fit.params) == approx(scipy_fit(T, DECAY)[0])


def test_stock_solvers_follow_the_status_rules():
    with pytest.raises(FitError, match="not_converged"):
        fit_curve(decay, T, DECAY, START, solver=partial(jaxopt.LevenbergMarquardt, maxiter=1))
    with pytest.raises(InputError, match="sums of squares"):
        fit_line(T, DECAY, solver="LevenbergMarquardt")
    columns = simulate(20, 1, scatter=0)
    stock = fit_line(*columns, solver=jaxopt.LBFGSB)
    assert values(stock.params) == approx(values(fit_line(*columns).params))
