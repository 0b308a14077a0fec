"""Array parameters, and functions of the whole array."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from independent import values
from jax.experimental.ode import odeint
from matplotlib.figure import Figure
from pytest import approx
from scipy import optimize

import bootfit
from bootfit import InputError, core, fit_curve, fit_likelihood, fit_polynomial, models
from bootfit.models import tracing

T = np.linspace(1, 6, 40)
NOISE = 0.05 * np.random.default_rng(0).normal(size=40)
KERNEL = np.exp(-0.5 * np.arange(-4, 5) ** 2 / 4) / 5


def series(x, c, offset):
    return offset + x * jnp.sum(c * x[..., None] ** jnp.arange(3), -1)


@pytest.mark.parametrize(
    "function",
    [
        lambda p: p[0] - 2 * p[-1],
        lambda p: (lambda a, b, *rest: a / b + rest[2])(*p),
        lambda p: p.reshape(2, 3)[1, 0] * p[1::2][2] + p.reshape(2, 3).T[2, 0],
        lambda p: jnp.stack([p[:3], p[3:]], 1)[2, 0] * jnp.concatenate([p[4:], p[:2]])[3],
        lambda p: jnp.array([2.0, p[3]])[0] ** p[::-1][1] + jnp.broadcast_to(p, (2, 6))[1, 2],
    ],
)
def test_entries_are_taken_from_their_places(function):
    def whole(numbers):
        return function(jnp.asarray(numbers))

    numbers = tuple(jnp.arange(1.0, 7) ** 1.5)
    (value, slopes), wanted = (
        jax.value_and_grad(f)(numbers) for f in (tracing.trace(whole, numbers), whole)
    )
    assert value == approx(wanted[0]) and np.array(slopes) == approx(np.array(wanted[1]))


def test_an_array_parameter(tmp_path):
    y = 1 + T - 0.2 * T**3 + NOISE
    fit, plain = fit_curve(series, T, y, {"c": np.ones(3), "offset": 0}), fit_polynomial(T, y, 3)
    assert (fit.shape, fit.names) == ((), ("c[0]", "c[1]", "c[2]", "offset"))
    assert fit.params["c"] == approx(values(plain.params)[1:])
    assert (fit.stderr["c[1]"], list(fit.params)) == (approx(plain.stderr["x^2"]), ["c", "offset"])
    assert np.transpose(fit.interval()["c"]) == approx(values(plain.interval())[1:], rel=1e-5)

    boot, sums = fit.bootstrap(300), fit.derive(lambda p: jnp.cumsum(p["c"]))
    assert sums.stderr[1] == approx(plain.derive(lambda p: p["x"] + p["x^2"]).stderr)
    for xp in (jnp, np):
        doubled = boot.derive(lambda p, xp=xp: xp.array([2, 2, 2]) * xp.asarray(p["c"]))
        assert doubled.samples == approx(2 * boot.samples["c"])
        assert np.array(doubled.interval) == approx(2 * np.array(boot.interval()["c"]))
    assert "c[2]" in str(boot)
    assert fit.table()["c[1]_low"][0] == fit.interval()["c"].low[1]
    assert boot.plot(Figure()).axes
    boot.save(tmp_path / "saved")
    assert bootfit.load(tmp_path / "saved", series).fit.predict(2) == fit.predict(2)


def test_arrays_in_a_batch_with_bounds_and_priors():
    y = np.array([T, -T]) + NOISE
    fits = fit_curve(
        series, T, y, {"c": np.zeros(3), "offset": 0}, yerr=0.05, bounds={"c": (-0.5, None)}
    )
    assert fits.params["c"].shape == fits.interval()["c"].low.shape == (2, 3)
    design = T[:, None] ** [1, 2, 3, 0]
    wanted = optimize.lsq_linear(design, y[1], ([-0.5] * 3 + [-np.inf], np.inf), "bvls").x
    assert fits[1].params["c"] == approx(wanted[:3])

    rows = np.random.default_rng(1).normal(size=(50, 2, 2))
    start, priors = {"m": np.zeros((2, 2))}, {"m": (np.eye(2), 50**-0.5)}
    fit = fit_likelihood(lambda p, r: -jnp.sum((r - p["m"]) ** 2) / 2, rows, start, priors=priors)
    assert fit.params["m"] == approx((rows.mean(0) + np.eye(2)) / 2)


WHOLE = {
    "convolution": lambda x, a, b, xp: xp.convolve(a * xp.exp(-((x - b) ** 2)), KERNEL, "same"),
    "first point": lambda x, a, b, xp: a * xp.exp(-(x - x[0]) / b),
    "mean": lambda x, a, b, xp: a + b * (x - x.mean()),
    "an array of its own": lambda x, a, b, xp: a * np.sin(T) + b * x,
}


@pytest.mark.parametrize("name", WHOLE)
def test_masks_and_resamples_leave_the_grid_alone(name):
    f, used = WHOLE[name], np.flatnonzero(np.arange(40) % 9 > 0)
    y = f(T, 2, 3, np) + NOISE
    masked = np.ma.array(y, mask=np.arange(40) % 9 == 0)
    fit = fit_curve(lambda x, a, b: f(x, a, b, jnp), T, masked, [1.5, 2.5])

    def scipy_fit(rows):
        return optimize.curve_fit(
            lambda _, a, b: f(T, a, b, np)[rows], rows, y[rows], [2, 3], ftol=1e-14
        )

    best, cov = scipy_fit(used)
    assert (values(fit.params), fit.cov) == (approx(best), approx(cov, rel=1e-4, abs=1e-12))
    assert fit.predict(T) == approx(f(T, *best, np))
    assert fit.residuals[used] == approx((y - f(T, *best, np))[used], abs=1e-6)
    indices = np.random.default_rng(2).integers(0, fit.n, (10, fit.n))
    wanted = np.array([scipy_fit(used[rows])[0] for rows in indices])
    found = values(fit.bootstrap(indices=indices).samples).T
    assert (found - wanted) / values(fit.stderr) == approx(0, abs=1e-3)
    assert fit.plot(Figure()).get_lines()[-1].get_ydata() == approx(f(T, *best, np))


def test_each_group_has_its_own_grid():
    def decay(x, a, b):
        return WHOLE["first point"](x, a, b, jnp)

    labels = np.where(np.arange(40) % 3 == 0, "a", "b")
    y = 2 * np.exp(-(T - np.where(labels == "a", T[0], T[1])) / 3) + NOISE
    fits = fit_curve(decay, T, y, by=labels)
    alone = fit_curve(decay, T[labels == "b"], y[labels == "b"])
    assert fits["b"].params == approx(alone.params)
    assert fits.residuals[labels == "b"] == approx(alone.residuals, abs=1e-6)
    assert alone.predict([7, 8])[0] == approx(alone.params["a"])


def test_rows_of_a_matrix_and_batches():
    x = np.array([T, np.cos(T)])
    fit = fit_curve(lambda x, a, b: a * x[0, :] + b * x[1, :], x, 2 * T - np.cos(T) + NOISE)
    assert values(fit.params) == approx(np.linalg.lstsq(x.T, 2 * T - np.cos(T) + NOISE)[0])
    both = fit_curve(lambda x, a: a * (x - x[0]), x, 3 * (x - x[:, :1]))
    assert both.params["a"] == approx([3, 3])
    with pytest.raises(InputError, match="cannot take xerr"):
        fit_curve(lambda x, a: a * (x - x[0]), T, T, xerr=0.1)


def by_odeint(x, start, rate):
    return odeint(lambda y, t, rate: -rate * y, start, x, rate, rtol=1e-10, atol=1e-10)


def by_diffrax(x, start, rate):
    import diffrax

    term, control = diffrax.ODETerm(lambda t, y, rate: -rate * y), diffrax.PIDController(1e-9, 1e-9)
    options = {"saveat": diffrax.SaveAt(ts=x), "stepsize_controller": control}
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), x[0], x[-1], 0.1, start, rate, **options).ys


@pytest.mark.parametrize("solver", [by_odeint, by_diffrax])
def test_an_ode(solver):
    t, y = T[::3], (2 * np.exp(-(T - 1) / 2) + NOISE)[::3]
    fit = fit_curve(solver, t, y, [1, 1])
    exact = fit_curve(lambda x, start, rate: start * jnp.exp(-rate * (x - 1)), t, y, [1, 1])
    assert (fit.params, fit.stderr) == (approx(exact.params), approx(exact.stderr, rel=1e-5))
    if solver is by_diffrax:  # its replicates take long to compile, and go the same way
        return
    assert fit.interval()["rate"] == approx(exact.interval()["rate"], rel=1e-5)
    assert values(fit.bootstrap(20).samples) == approx(
        values(exact.bootstrap(20).samples), abs=1e-4
    )


def test_the_core_differentiates_through_a_convolution_and_an_array():
    def smoothed(x, c):
        return jnp.convolve(c[0] + c[1] * x, KERNEL, "same")

    def slope(y):
        return core.solve(models.Curve(smoothed, {"c": np.ones(2)}), core.Data(T, y)).params["c"][1]

    design = np.stack([np.convolve(T**k, KERNEL, "same") for k in (0, 1)], 1)
    with jax.enable_x64(True):
        assert jax.grad(slope)(T + NOISE) == approx(np.linalg.pinv(design)[1])
