from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from independent import simulate, values
from pytest import approx
from scipy import optimize, special, stats

from bootfit import FitError, InputError, fit_curve, fit_likelihood, fit_line
from bootfit.core.with_jaxopt import jaxopt
from bootfit.inference import profiles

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
    assert bounded.bootstrap(200).interval()["tau"] == bounded.interval()["tau"]
    held = fit_curve(decay, T, DECAY, {"tau": 1}, fixed={"amp": bounded.params["amp"]})
    assert (held.names, held.stderr["amp"], held.dof) == (("tau", "amp"), 0, 29)


def test_x_errors_and_scatter_agree_with_the_line():
    x, y, dx, dy = simulate(30)
    for scatter, likelihood in ((False, "york"), (True, "vertical")):
        curve = fit_curve(
            lambda x, a, b: a + b * x,
            x,
            y,
            [0, 0.5],
            xerr=dx,
            yerr=dy,
            scatter=scatter,
            likelihood=likelihood,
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
        (lambda x, amp, tau: amp * T[:5] + tau, InputError, "one number for each of the 30"),
        (lambda x, a, b: a * x + b, InputError, "must name the function's parameters"),
        (lambda x, amp, tau: amp * tau * x, FitError, "singular"),
        (lambda x, amp, tau: amp * jnp.log(-tau), FitError, "not_finite"),
    ],
)
def test_mistakes_in_a_function(f, error, message):
    with pytest.raises(error, match=message):
        fit_curve(f, T, DECAY, START)


def test_a_complex_model_is_refused():
    with pytest.raises(InputError, match="complex"):
        fit_curve(lambda f, fc: 1 / (1 + 1j * f / fc), T, DECAY)
    with pytest.raises(InputError, match="complex"):
        fit_likelihood(lambda p, y: 1j * p["a"] * y, DECAY, {"a": 1})


def test_callbacks_are_told_apart(tmp_path):
    def power_law(power):
        def f(x, a):
            shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
            return a * jax.pure_callback(lambda v: v**power, shape, x, vmap_method="expand_dims")

        return f

    for power in (1, 2):
        wanted = T**power @ DECAY / np.sum(T ** (2 * power))
        assert fit_curve(power_law(power), T, DECAY).params["a"] == approx(wanted)
    fit_curve(power_law(1), T, DECAY, checkpoint=tmp_path)
    fit_curve(power_law(1), T, DECAY, checkpoint=tmp_path)
    with pytest.raises(InputError, match="callback differs"):
        fit_curve(power_law(2), T, DECAY, checkpoint=tmp_path)


def test_a_wide_curve_matches_scipy(monkeypatch):
    """Over nine parameters take other paths to their replicates and their profiles' ends."""

    def peaks(x, *p, xp=jnp):
        return sum(p[k] * xp.exp(-(((x - p[k + 1]) / p[k + 2]) ** 2)) for k in range(0, 12, 3))

    rng, x = np.random.default_rng(0), np.linspace(0, 40, 120)
    truth = np.ravel([(3, centre, 2) for centre in (5, 15, 25, 35)])
    y, indices = rng.normal(peaks(x, *truth, xp=np), 0.2), rng.integers(0, 120, (5, 120))
    fit = fit_curve(peaks, x, y, truth, yerr=0.2)

    def refit(rows=slice(None), place=0, pinned=()):
        def residuals(free):
            return (peaks(x[rows], *np.insert(free, place, pinned), xp=np) - y[rows]) / 0.2

        start = np.delete(truth, [place] * len(pinned)) * 1.0
        return optimize.least_squares(residuals, start, xtol=1e-13, ftol=1e-13)

    samples = values(fit.bootstrap(indices=indices).samples).T
    assert np.max(abs(samples - [refit(rows).x for rows in indices]) / values(fit.stderr)) < 1e-3
    monkeypatch.setattr(profiles.Profiler, "points", None)  # no end needs the slow path
    for place in (0, 4, 11):
        for end in fit.interval()[f"p{place}"]:
            assert 2 * refit(place=place, pinned=[end]).cost - fit.chi2 == approx(3.84146, abs=1e-4)


def test_derivative_rules_are_told_apart(tmp_path, compilations):
    def with_rule(factor):
        exp = jax.custom_jvp(lambda u: jnp.exp(u))
        exp.defjvps(lambda du, value, _: factor * value * du)
        return lambda x, amp, tau: decay(x, amp, tau, exp)

    fit_curve(with_rule(1.2), T, DECAY, START, checkpoint=tmp_path)
    assert fit_curve(with_rule(1.0), T, DECAY, START).cov == approx(
        scipy_fit(T, DECAY)[1], rel=1e-5
    )
    compilations.clear()
    with pytest.raises(InputError, match="derivative rule differs"):
        fit_curve(with_rule(1.0), T, DECAY, START, checkpoint=tmp_path)
    assert compilations == []


def exp_by_loop(u):
    """JAX has no reverse mode for this."""
    return jax.lax.while_loop(
        lambda state: state[0] < 2, lambda state: (state[0] + 1, state[1] ** 2), (0, jnp.exp(u / 4))
    )[1]


def test_a_curve_with_a_while_loop_gets_everything():
    def answers(exp):
        fit = fit_curve(partial(decay, exp=exp), T, DECAY, START, weights=1 + T)
        return np.r_[values(fit.stderr), np.ravel(values(fit.bootstrap(30).samples))]

    assert answers(exp_by_loop) == approx(answers(jnp.exp), rel=1e-4)


def test_a_likelihood_with_a_while_loop():
    fit = fit_likelihood(lambda p, t: p["rate"] - exp_by_loop(p["rate"]) * t, T, {"rate": 0.0})
    indices = np.random.default_rng(0).integers(0, 30, (20, 30))
    found = fit.bootstrap(indices=indices).samples["rate"]
    assert found == approx(-np.log(T[indices].mean(1)), abs=1e-3)


def test_a_curve_with_no_second_derivative():
    def rise(x, amp, shape, special=jax.scipy.special):
        return amp * special.gammainc(shape, x + 0.1)

    by_scipy, rng = partial(rise, special=special), np.random.default_rng(0)
    y, indices = rng.normal(by_scipy(T, 3, 1.5), 0.03), rng.integers(0, 30, (20, 30))
    boot = fit_curve(rise, T, y, [3, 1.5]).bootstrap(indices=indices)
    wanted = [optimize.curve_fit(by_scipy, T[rows], y[rows], [3, 1.5])[0] for rows in indices]
    assert (values(boot.samples).T - wanted) / values(boot.stderr) == approx(0, abs=2e-3)
    with pytest.raises(InputError, match="second derivatives"):
        fit_curve(rise, T, y, [3, 1.5], robust=True)
    with pytest.raises(InputError, match="second derivatives"):
        fit_likelihood(lambda p, t: jnp.log(rise(t, 1, p["shape"])), T, {"shape": 1.0})


def test_roots_that_share_a_solver_are_told_apart():
    def with_equation(factor):
        def exp(u):
            def solve(*_):
                return jnp.exp(u)

            return jax.lax.custom_root(
                lambda y: factor * jnp.log(y) - u, 1 + 0 * u, solve, lambda g, y: y / g(1 + 0 * y)
            )

        return lambda x, amp, tau: decay(x, amp, tau, exp)

    fit_curve(with_equation(1.2), T, DECAY, START)
    fit = fit_curve(with_equation(1.0), T, DECAY, START)
    assert fit.cov == approx(scipy_fit(T, DECAY)[1], rel=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.checkpoint])
@pytest.mark.usefixtures("optimised")
def test_arithmetic_is_done_as_written(wrap):
    def pulse(t, amp, delay, width, epoch=1126259462.0):
        since = wrap(lambda t, delay: (t - epoch) - delay)(t, delay)
        return amp * jnp.exp(-0.5 * (since / width) ** 2)

    t = 1126259462 + np.linspace(0.3, 0.5, 30)
    y = np.random.default_rng(3).normal(
        5 * np.exp(-0.5 * ((t - t[15]) / 0.02) ** 2), 0.05, (20, 30)
    )
    fit = fit_curve(pulse, t, y, [4, 0.4, 0.03])
    near = fit_curve(partial(pulse, epoch=0.0), t - 1126259462, y, [4, 0.4, 0.03])
    assert fit.ok.all()
    assert (values(fit.params) - values(near.params)) / values(near.stderr) == approx(0, abs=1e-5)
    assert fit[0].bootstrap(200, method="wild").ok.all()


def test_nan_times_zero_stays_nan():
    fit = fit_curve(lambda x, a: a * x + 0.0 * jnp.log(x), T + 1, DECAY)
    assert np.isnan(fit.predict([-1.0, -2.0])).all()


@pytest.mark.parametrize(
    "f",
    [
        lambda x, top, c, h, xp: top / (1 + (c / x) ** h),
        lambda x, top, c, h, xp: top / (1 + xp.exp(-h * (xp.log(x) - xp.log(c)))),
        lambda x, top, c, h, xp: top * xp.tanh(xp.sqrt(x / c)) ** h,
        lambda x, top, c, h, xp: top * xp.tanh(xp.maximum(x - c / 100, 0) ** (h / 2)),
    ],
)
def test_a_finite_model_has_a_derivative_at_zero(f):
    x, y = np.array([0, 0.1, 0.3, 1, 3, 10, 30]), np.array([1, 3, 12, 37, 72, 91, 99])
    fit = fit_curve(lambda x, top, c, h: f(x, top, c, h, jnp), x, y, [100, 2, 1.3])
    with np.errstate(all="ignore"):
        wanted, cov = optimize.curve_fit(partial(f, xp=np), x, y, [100, 2, 1.3], ftol=1e-14)
    assert values(fit.params) == approx(wanted, rel=1e-5)
    assert fit.cov == approx(cov, rel=1e-3)
    assert np.isfinite(fit.band(x)).all()


def test_float32_does_not_narrow_the_data():
    t = 2460000 + 0.6 * T
    y = 20 * (t - 2460000) + DECAY
    options = {"start": [0, 10], "yerr": 1}
    single, double = (
        fit_curve(lambda x, a, b: a + b * (x - 2460000), t, y, dtype=dtype, **options)
        for dtype in ("float32", "float64")
    )
    assert single.params["b"] == approx(np.polyfit(t - 2460000, y, 1)[0])
    assert single.bootstrap(50).samples["b"] == approx(double.bootstrap(50).samples["b"])


def test_a_function_that_sums_its_row_gets_vectors():
    rows = np.random.default_rng(4).normal(2, 1, (100, 3))
    fit = fit_likelihood(lambda p, row: -jnp.sum((row - p["mean"]) ** 2) / 2, rows, {"mean": 0})
    assert (fit.shape, fit.params["mean"]) == ((), approx(rows.mean()))
    summed = fit_curve(lambda x, a: a * jnp.sum(x), rows.T, 2 * rows.sum(1))
    assert (summed.shape, summed.params["a"]) == ((), approx(2))

    def mixture(p, y):
        return jnp.log(jnp.sum(jnp.exp(-(jnp.stack([y - p["mean"], y - 30]) ** 2) / 2)))

    assert fit_likelihood(mixture, rows.T, {"mean": 0}).params["mean"] == approx(rows.mean(0))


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
    assert np.sqrt(fit.sandwich()[0, 0]) == approx(stats.sem(counts) * (30 / 29) ** 0.5, rel=0.03)
    assert fit.bootstrap(4000).stderr["rate"] == approx(counts.std() / 30**0.5, rel=0.05)
    with pytest.raises(InputError, match="no mean to predict"):
        fit.band()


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
