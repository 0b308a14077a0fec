"""The pure layer under JAX's transforms."""

import itertools
import os
from dataclasses import replace
from functools import partial

import independent
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from independent import simulate, values
from pytest import approx

from bootfit import InputError, core, fit_line, models
from bootfit.core import compiler, threads

X, Y, DX, DY = simulate(16, 1)
U, W = np.cos(X), np.linspace(0.5, 2, 16)
TILT = np.sin(np.arange(16))


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def quickly_compiled(function):
    rough = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
    return jax.jit(function, compiler_options=compiler.known([rough]))


def line_data(t, **extra):
    """Every kind of input moves with t."""
    moved = {"xerr": DX * (1 + t), "yerr": DY + t, "weights": W + t * TILT}
    return core.Data(x=X + t * U, y=Y + t * TILT, **(moved | extra))


def normal(t):
    return lambda p, y: -jnp.log(p["sd"]) - (y - p["mean"] - t**2 - t) ** 2 / (2 * p["sd"] ** 2)


def bent(t):
    return lambda x, a, b: a + b * x + t * jnp.sin(b * x)


CASES = {
    "conditional": lambda t: (models.Line("conditional"), line_data(t)),
    "default": lambda t: (
        models.Line(pivot=t),
        line_data(t, rho=0.2 + t, xerr=0.1 * (X + t * U + 20)),
    ),
    "marginal": lambda t: (models.Line("marginal"), line_data(t)),
    "robust, relative": lambda t: (
        models.Line(robust=True),
        core.Data(X + 30, Y + 30 + t * TILT, 1 + t, core.Relative(0.03 + t / 10)),
    ),
    "mixture": lambda t: (models.Line("mixture"), line_data(t, xerr=3 + t, yerr=1.0, upper=X > 10)),
    "truncated": lambda t: (models.Line(), line_data(t, xerr=None, truncated=(Y.min() - t, None))),
    "correlated": lambda t: (
        models.Line(),
        core.Data(X, Y + t * TILT, ycov=np.diag(DY**2) + t * np.outer(U, U)),
    ),
    "orthogonal, robust, limits": lambda t: (
        models.Line("orthogonal", robust=True),
        line_data(t, upper=np.arange(16) == 0),
    ),
    "york": lambda t: (models.Line("york"), line_data(t)),
    "scatter on its bound": lambda t: (models.Line("vertical"), line_data(t, yerr=5 + t)),
    "plane": lambda t: (
        models.Plane("vertical", fixed={"u": t}),
        replace(line_data(t), x={"x": X, "u": U}, xerr={"x": DX + t}),
    ),
    "surface": lambda t: (models.Surface(1), replace(line_data(t), x=(X + t * U, U), xerr=None)),
    "curve": lambda t: (models.Curve(bent(t), {"a": 0.0, "b": 1.0}, errors="given"), line_data(t)),
    "curve with scatter": lambda t: (
        models.Curve(bent(t), {"a": 0.0, "b": 1.0}, scatter=True, errors="given"),
        line_data(t),
    ),
    "robust polynomial, limits, a prior": lambda t: (
        models.Polynomial(2, robust=True, scatter=True, priors={"x": (1 + t, 0.1 + t)}),
        line_data(t, xerr=None, upper=X > 10),
    ),
    "counts": lambda t: (
        models.Curve(bent(t), {"a": 30.0, "b": 1.0}, noise="poisson"),
        core.Data(x=X + t * U, y=np.round(30 + Y)),
    ),
    "likelihood": lambda t: (
        models.Likelihood(normal(t), {"mean": 0.0, "sd": 5.0}),
        core.Data(rows=Y + t * TILT, weights=W + t),
    ),
}


def vector(solution):
    return jnp.stack([solution.params[name] for name in solution.names], -1)


METHODS = {
    "solve": lambda model, data, solution: vector(solution).sum() + solution.deviance,
    "covariance": lambda model, data, solution: core.covariance(model, data, solution).sum(),
    "bootstrap": lambda *solved: vector(core.bootstrap(jax.random.key(0), *solved, n=2)).sum(),
}
# Each cell is its own compilation, so only BOOTFIT_FULL_MATRIX=1 runs them all.
ALWAYS = {
    ("conditional", "solve"),
    ("scatter on its bound", "solve"),
    ("likelihood", "bootstrap"),
}
MATRIX = [
    cell
    for cell in itertools.product(CASES, METHODS)
    if cell in ALWAYS or os.environ.get("BOOTFIT_FULL_MATRIX")
]


@pytest.mark.parametrize(("case", "method"), MATRIX)
def test_derivatives_match_finite_differences(float64, case, method):
    """Under jit and vmap: reverse mode, forward mode, and forward over reverse, as in hessian."""

    def output(t):
        model, data = CASES[case](t)
        return METHODS[method](model, data, core.solve(model, data))

    def derivatives(t):
        return jax.jvp(jax.value_and_grad(output), (t,), (1.0,))

    step = 1e-4
    found = quickly_compiled(jax.vmap(derivatives))(0.05 + step * np.arange(-1, 2))
    if (case, method) not in ALWAYS:
        jax.clear_caches()  # a process has room for the kernels of only a few such programs
    value, reverse, forward, second = np.reshape(found, (4, 3))
    assert reverse[1] == approx((value[2] - value[0]) / (2 * step), rel=1e-4)
    assert forward[1] == approx(reverse[1], rel=1e-8)
    assert second[1] == approx((reverse[2] - reverse[0]) / (2 * step), rel=1e-4)


def test_the_covariance_of_a_curve_with_x_errors_has_the_right_slope(float64):
    """Its leverages hold a derivative of the adjusted x, so this needs the next one too."""
    model, data = CASES["curve"](0.5)
    solution = core.solve(model, data)

    def total(t):
        return core.covariance(model, data, replace(solution, theta=solution.theta + t)).sum()

    both = jax.jit(lambda t: jax.jvp(total, (t,), (1.0,)))
    (below, _), (_, slope), (above, _) = np.array([both(t) for t in (-1e-6, 0.0, 1e-6)])
    assert slope == approx((above - below) / 2e-6, rel=1e-6)


def test_gradients_through_a_law_of_the_errors_do_not_hang_on_rounding(float64):
    """The extreme points mark the ends of the law's range, and so lie on them."""
    x = np.linspace(1, 10, 60)
    y = np.random.default_rng(0).normal(2 * x + 1, 0.2 * x)

    def slope(t):
        moved = y + t * np.sin(x)
        data = core.Data(x, moved, yerr=0.1 * moved)
        return core.solve(models.Line(scatter=False), data).params["slope"]

    both = quickly_compiled(jax.value_and_grad(slope))
    slopes, found = np.transpose([both(t) for t in 0.1 + 1e-4 * np.arange(-20, 20)])
    assert found[1:-1] == approx((slopes[2:] - slopes[:-2]) / 2e-4, rel=1e-6)


def test_padding_and_failures_leave_derivatives_finite(float64):
    def slope(x, y, weights):
        return core.solve(models.Line(), core.Data(x=x, y=y, weights=weights)).params["slope"]

    def total(x, y, weights):
        return jnp.nansum(jax.vmap(slope, (0, None, None))(x, y, weights))

    x = np.array([np.r_[X, np.nan], np.ones(17), np.full(17, np.nan)])
    by_x, by_y, by_weight = jax.grad(total, (0, 1, 2))(x, np.r_[Y, np.nan], np.r_[np.ones(16), 0])
    leverage = np.linalg.pinv(np.c_[np.ones(16), X])[1]
    assert by_y == approx(np.r_[leverage, 0])
    assert by_weight == approx(np.r_[leverage * (Y - np.polyval(np.polyfit(X, Y, 1), X)), 0])
    assert np.all(by_x[1:] == 0)
    assert np.isfinite(by_x).all()


def test_float32_program_with_statuses_and_no_recompilation(compilations):
    @jax.jit
    def run(x, y):
        model, data = models.Line(errors="given"), core.Data(x=x, y=y, xerr=DX, yerr=DY)
        solution = core.solve(model, data)
        return (
            solution,
            core.covariance(model, data, solution),
            core.bootstrap(jax.random.key(1), model, data, solution, 2000),
        )

    fit = fit_line(X, Y, DX, DY)
    solution, cov, replicates = run(X, Y)
    assert (solution.status, cov.dtype, replicates.ok.all()) == (core.Status.OK, jnp.float32, True)
    assert (vector(solution) - values(fit.params)) / values(fit.stderr) == approx(0, abs=1e-3)
    assert cov == approx(fit.cov, rel=1e-3)
    assert vector(replicates).std(0) == approx(values(fit.bootstrap(2000).stderr), rel=0.1)
    compilations.clear()
    failures = [run(np.ones(16), Y)[0], run(X, Y * np.nan)[0]]
    assert compilations == []
    assert [s.status for s in failures] == [core.Status.X_CONSTANT, core.Status.BAD_INPUT]
    assert all(np.isnan(s.params["slope"]) for s in failures)


def test_the_core_has_the_guards_of_the_fit_functions(float64):
    key, model, plain = jax.random.key(0), models.Line("vertical"), core.Data(X, Y)
    censored = replace(plain, upper=X > 10)
    with pytest.raises(InputError, match="needs a residual for every row"):
        core.bootstrap(key, model, censored, core.solve(model, censored), method="wild")
    with pytest.raises(InputError, match="cannot take xerr"):
        core.solve(models.Curve(lambda x, a: a * (x - x.mean()), {"a": 1.0}), core.Data(X, Y, DX))
    with pytest.raises(InputError, match="no uncertainty"):
        core.solve(models.Line("york"), plain)
    for data in (
        replace(censored, lower=X > 10),
        replace(plain, cov=np.array([[1.0, 2], [2, 1]])),
        core.Data(np.float32(2460000 + X / 10), np.float32(Y)),
    ):
        assert core.solve(model, data).status == core.Status.BAD_INPUT
    negative = models.Line("vertical", fixed={"scatter": -1.0})
    assert core.solve(negative, plain).status == core.Status.BAD_INPUT


@pytest.mark.parametrize("given", [{"weights": 7 * W}, {"counts": np.arange(16) % 3 * 400.0}])
def test_the_core_has_the_errors_of_the_fit_functions(float64, given):
    model, data, fit = models.Line(), core.Data(X, Y, **given), fit_line(X, Y, **given)
    solution = core.solve(model, data)
    assert core.covariance(model, data, solution) == approx(fit.cov, abs=1e-9)
    method = "wild" if "weights" in given else "pairs"
    replicates = core.bootstrap(jax.random.key(0), model, data, solution, 1000, method)
    wanted = fit.bootstrap(method=method).stderr["slope"]
    assert replicates.params["slope"].std() == approx(wanted, rel=0.12)


def test_replicates_on_threads_are_those_of_one_program(float64, monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 3)
    model, data = models.Line("vertical"), core.Data(*simulate(200, 1))
    resample = partial(core.bootstrap, jax.random.key(1), model, data, n=1000)
    solution = core.solve(model, data)
    apart, whole = resample(solution), jax.jit(resample)(solution)
    assert apart.ok.all() and apart.deviance.dtype == np.float64
    for ours, theirs in zip(*map(jax.tree.leaves, (apart, whole)), strict=True):
        assert np.asarray(ours) == approx(np.asarray(theirs), rel=1e-7, abs=1e-9)


def test_relative_errors_for_too_many_variables_are_refused():
    data = core.Data((X, U), Y, (core.Relative(0.1),) * 3, DY)
    with pytest.raises(InputError, match="x has 2 variables, but xerr has 3"):
        core.solve(models.Plane(), data)


def test_deviance_at_any_parameters(float64):
    params = {"intercept": 0.5, "slope": 1.2, "scatter": 1.5, "x_mean": 1.0, "x_width": 7.0}
    found = core.deviance(models.Line(), core.Data(X, Y, DX, DY), params)
    assert found == approx(independent.line_deviance(values(params), X, Y, DX, DY, "marginal"))


def test_a_nearby_size_compiles_nothing(compilations):
    fit_line(*simulate(100)).bootstrap(100)
    compilations.clear()
    fit_line(*simulate(113, 1), pivot=3).bootstrap(5000, seed=1).interval()
    assert compilations == []
