"""Every mean with every noise, against SciPy."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from independent import minimise, values
from matplotlib.figure import Figure
from pytest import approx
from scipy import optimize, stats

import bootfit
from bootfit import (
    InputError,
    core,
    fit_curve,
    fit_line,
    fit_plane,
    fit_polynomial,
    fit_surface,
    models,
)
from bootfit.batch.stages import Stages
from bootfit.command import main

RNG = np.random.default_rng(0)
U, V, DY = np.linspace(0, 2, 60), RNG.uniform(-1, 1, 60), RNG.uniform(0.5, 1.5, 60)
SIDE = np.select([np.arange(60) % 7 == 0, np.arange(60) % 11 == 0], [1, -1])

#: How to fit each mean, the mean itself, and its true parameters.
MEANS = {
    "line": (lambda y, e, **o: fit_line(U, y, yerr=e, **o), lambda p: p[0] + p[1] * U, [9, 4]),
    "plane": (
        lambda y, e, **o: fit_plane({"u": U, "v": V}, y, yerr=e, **o),
        lambda p: p[0] + p[1] * U + p[2] * V,
        [9, 4, 2],
    ),
    "polynomial": (
        lambda y, e, **o: fit_polynomial(U, y, 2, e, **o),
        lambda p: p[0] + p[1] * U + p[2] * U**2,
        [9, 4, -1],
    ),
    "surface": (
        lambda y, e, **o: fit_surface(U, V, y, 1, e, **o),
        lambda p: p[0] + p[1] * U + p[2] * V,
        [9, 4, 2],
    ),
    "curve": (
        lambda y, e, **o: fit_curve(
            lambda x, a, b: a * jnp.exp(b * x), U, y, [5, 0.1], yerr=e, **o
        ),
        lambda p: p[0] * np.exp(p[1] * U),
        [9, 0.4],
    ),
}
NOISES = {
    "scatter": {"scatter": True},
    "robust": {"robust": True, "scatter": False},
    "limits": {"upper": SIDE > 0, "lower": SIDE < 0, "scatter": False},
    "all three": {"robust": True, "upper": SIDE > 0, "lower": SIDE < 0, "scatter": True},
    "poisson": {"noise": "poisson"},
}


def deviance(y, mean, scatter, options):
    if "noise" in options:
        law, at_least = stats.poisson(mean), y - 1
        measured = law.logpmf(y)
    else:
        sd, at_least = np.hypot(DY, scatter), y
        law = stats.t(4, mean, sd) if options.get("robust") else stats.norm(mean, sd)
        measured = law.logpdf(y)
    side = SIDE if "upper" in options else 0 * SIDE
    return (
        -2 * np.select([side > 0, side < 0], [law.logcdf(y), law.logsf(at_least)], measured).sum()
    )


def solved(mean_name, options):
    fit_it, mean, truth = MEANS[mean_name]
    rng, scatter = np.random.default_rng(1), bool(options.get("scatter"))
    if "noise" in options:
        y, errors = rng.poisson(mean(truth)), None
    else:
        y, errors = rng.normal(mean(truth), np.hypot(DY, 1.5 * scatter)), DY

    def cost(p):
        return deviance(y, mean(p), p[-1] if scatter else 0, options)

    return fit_it(y, errors, scale_errors=False, **options), cost, [*truth, *[1.5] * scatter]


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("mean", MEANS)
def test_every_mean_with_every_noise(mean, noise):
    fit, cost, truth = solved(mean, NOISES[noise])
    best, n = minimise(cost, [truth], polish=False), len(truth)
    assert (values(fit.params)[:n] - best.x) / values(fit.stderr)[:n] == approx(0, abs=1e-3)

    # The other parameters, refitted at an end of the second one's interval, give its threshold.
    end, name = fit.interval()[fit.names[1]].high, fit.names[1]
    refit = minimise(lambda p: cost(np.insert(p, 1, end)), [np.delete(best.x, 1)], polish=False)
    assert refit.fun - best.fun == approx(fit.profile(name, [end]).threshold, abs=1e-3)


@pytest.mark.parametrize(
    ("mean", "noise"),
    [
        ("line", "poisson"),
        ("polynomial", "all three"),
        ("surface", "scatter"),
        ("curve", "robust"),
        ("curve", "poisson"),
    ],
)
def test_each_gets_everything(mean, noise, tmp_path):
    fit, cost, truth = solved(mean, NOISES[noise])
    n, name, at = len(truth), fit.names[1], (1.0, 0.0)[: len(fit.labels) - 1]
    assert fit.aic == approx(cost(values(fit.params)[:n]) + 2 * n)
    method = "pairs" if "robust" in NOISES[noise] else "parametric"
    boot = fit.bootstrap(600, method=method)
    # These data are normal, and Student's t expects more of their tails than they show.
    expected = np.sqrt(fit.sandwich()[1, 1]) if method == "pairs" else fit.stderr[name]
    assert boot.stderr[name] == approx(expected, rel=0.25)
    confidence, prediction = (
        fit.band(*at),
        fit.band(*at, kind="prediction", yerr=float(noise != "poisson")),
    )
    assert prediction.low < confidence.low < fit.predict(*at) < confidence.high < prediction.high
    assert name in str(boot) + boot.latex() + bootfit.reports.json(boot) + bootfit.reports.csv(boot)
    assert fit.plot(Figure()).has_data()
    boot.save(tmp_path / "saved")
    again = bootfit.load(tmp_path / "saved", fit._solved.job.function)
    assert again.fit.band(*at) == approx(confidence)


def test_robust_replicates_are_held_near_and_need_no_search(monkeypatch):
    """A resample's curvature can be nearly flat, and a free Newton step would go far astray."""
    y = np.random.default_rng(2).standard_t(2, 60) * DY + MEANS["curve"][1]([9, 0.4])
    fit = MEANS["curve"][0](y, DY, scale_errors=False, **NOISES["robust"])
    indices, searched = np.random.default_rng(0).integers(0, 60, (2000, 60)), []
    search = Stages.search

    def counted(stages, items, refined, thorough, expected):
        searched.extend(items[~thorough])  # the pilot's are not in question
        return search(stages, items, refined, thorough, expected)

    monkeypatch.setattr(Stages, "search", counted)
    samples = values(fit.bootstrap(indices=indices).samples)
    assert len(searched) < 6
    for k in {*samples.argmin(1), *samples.argmax(1)}:

        def cost(p, rows=indices[k]):
            return -2 * stats.t(4, MEANS["curve"][1](p), DY).logpdf(y)[rows].sum()

        best = minimise(cost, [values(fit.params)], polish=False)
        assert (samples[:, k] - best.x) / values(fit.stderr) == approx(0, abs=1e-3)


def test_poisson_counts_with_limits_and_new_counts():
    options = {"noise": "poisson", "upper": SIDE > 0, "lower": SIDE < 0}
    fit, cost, truth = solved("curve", options)
    assert (values(fit.params) - minimise(cost, [truth]).x) / values(fit.stderr) == approx(
        0, abs=1e-3
    )
    many = fit_line(np.arange(5000), np.random.default_rng(2).poisson(3, 5000), noise="poisson")
    assert many.band(2500, kind="prediction") == stats.poisson.interval(0.95, 3)


def test_counts_that_vary_too_much_are_scaled_and_sparse_ones_are_not():
    rng = np.random.default_rng(3)
    lumpy = fit_polynomial(U, 5 * rng.poisson(4, 60), 0, noise="poisson")
    assert lumpy.status == "overdispersed"
    assert lumpy.stderr["1"] == approx(stats.sem(lumpy.data.y))
    with pytest.raises(InputError, match="vary more"):
        lumpy.bootstrap(method="parametric")
    sparse = rng.poisson(30 * np.exp(-8 * U), (300, 60))
    fits = fit_curve(lambda x, a, b: a * jnp.exp(-b * x), U, sparse, [20, 5], noise="poisson")
    assert fits.ok.all()
    assert np.mean(fits.status == "overdispersed") < 0.02


def test_a_robust_curve_finds_its_way_from_a_poor_start():
    y = 9 * np.exp(0.4 * U) + 0.01 * np.cos(40 * U) + 30 * (np.arange(60) % 15 == 0)
    fit = fit_curve(
        lambda x, a, b: a * jnp.exp(b * x),
        U,
        y,
        [39, 0],
        yerr=0.01,
        robust=True,
        scale_errors=False,
    )
    assert values(fit.params) == approx([9, 0.4], rel=1e-3)
    assert np.array_equal(fit.outlier_weights < 0.01, np.arange(60) % 15 == 0)


def test_without_errors_a_scatter_is_implied():
    y = 1 + U + DY * np.cos(9 * U)
    line = fit_line(U, y, robust=True)
    assert values(fit_polynomial(U, y, 1, robust=True).params) == approx(values(line.params))


def test_a_polynomial_far_from_its_origin_is_profiled():
    y = np.random.default_rng(4).normal(9 + U**2, 1)
    plain, scattered = (fit_polynomial(2000 + 10 * U, y, 3, scatter=s) for s in (False, True))
    assert values(scattered.interval())[:4] == approx(values(plain.interval()), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": "poisson", "yerr": 1}, "takes no errors"),
        ({"noise": "poisson", "scatter": True}, "takes no errors"),
        ({"noise": "poisson", "robust": True}, "cannot go with"),
        ({"noise": "poisson", "y": U - 1}, "y is -1 at row 0.*raw counts"),
        ({"noise": "poisson", "y": U}, "raw counts"),
        ({"noise": "laplace"}, "noise must be"),
        ({"fixed": {"x": 1}}, "cannot be fixed"),
        ({"fixed": {"scatter": 1}}, "not a parameter"),
    ],
)
def test_combinations_without_a_meaning(options, message):
    with pytest.raises(InputError, match=message):
        fit_polynomial(**{"x": U, "y": np.arange(60), "degree": 1, **options})
    with pytest.raises(InputError, match="would not give counts"):
        fit_line(U, np.arange(60) + 9, noise="poisson").bootstrap(method="wild")


class Logistic(models.Noise):
    def log_density(self, z):
        return -z - 2 * jnp.logaddexp(0, -z)

    def log_cdf(self, z):
        return -jnp.logaddexp(0, -z)


def test_a_users_noise(tmp_path):
    y = np.random.default_rng(5).logistic(1 + U)
    fit = bootfit.fit(
        models.Regression(models.PolynomialMean(1), Logistic()), core.Data(U, y, upper=SIDE > 0)
    )

    def cost(p):
        law = stats.logistic(p[0] + p[1] * U, p[2])
        return -2 * np.where(SIDE > 0, law.logcdf(y), law.logpdf(y)).sum()

    best = minimise(cost, [[1, 1, 1]])
    assert (values(fit.params), fit.aic) == (approx(best.x, abs=1e-6), approx(best.fun + 6))
    fit.save(tmp_path / "fit")
    assert "Logistic noise" in str(bootfit.load(tmp_path / "fit"))
    with pytest.raises(InputError, match="noise="):
        bootfit.load(tmp_path / "fit").predict(1)
    assert bootfit.load(tmp_path / "fit", noise=Logistic()).predict(1) == fit.predict(1)

    known = fit_line(U, y, yerr=1, scatter=False, noise=Logistic())
    assert known.bootstrap(method="parametric").stderr["slope"] == approx(
        known.stderr["slope"], rel=0.15
    )


@pytest.mark.parametrize("mean", ["line", "polynomial", "curve"])
def test_a_prior_is_one_more_measurement(mean):
    fit_it, function, truth = MEANS[mean]
    y = np.random.default_rng(6).normal(function(truth), DY)
    plain = fit_it(y, DY, scatter=False)
    name, n = plain.names[1], len(truth)
    centre, width = truth[1], 0.5 * plain.stderr[name]
    fit = fit_it(y, DY, scatter=False, priors={name: (centre, width)})
    best = optimize.least_squares(
        lambda p: np.r_[(y - function(p)) / DY, (p[1] - centre) / width],
        truth,
        xtol=1e-14,
        ftol=1e-14,
    )
    assert values(fit.params)[:n] == approx(best.x)
    assert fit.cov[:n, :n] == approx(np.linalg.inv(best.jac.T @ best.jac), rel=0.01)
    assert (fit.chi2, fit.dof) == (approx(2 * best.cost), 61 - n)
    for method in ("pairs", "wild"):
        assert fit.bootstrap(method=method).stderr[name] == approx(fit.stderr[name], rel=0.15)
    assert np.sqrt(fit.sandwich()[1, 1]) == approx(fit.stderr[name], rel=0.15)


def test_a_prior_beside_an_unknown_noise_or_a_likelihood():
    y = np.random.default_rng(7).normal(3, 0.01, 60)
    fit = fit_polynomial(U, y, 0, priors={"1": (3.004, 0.001)})
    best = minimise(
        lambda p: ((p[0] - 4) ** 2) - 2 * stats.norm.logpdf(y, 3 + p[0] / 1e3, p[1] / 1e3).sum(),
        [[0, 10]],
    )
    assert values(fit.params) == approx(best.x / 1e3 + [3, 0], abs=1e-7)
    own = bootfit.fit_likelihood(
        lambda p, y: -((y - p["m"]) ** 2) / 2, y, {"m": 0}, priors={"m": (0, 60**-0.5)}
    )
    assert (own.params["m"], own.stderr["m"]) == approx((y.mean() / 2, 120**-0.5))
    for priors, message in (
        ({"1": (3, 0)}, "above 0"),
        ({"1": 3}, "a pair"),
        ({"z": (0, 1)}, "not a parameter"),
    ):
        with pytest.raises(InputError, match=message):
            fit_polynomial(U, y, 0, priors=priors)


def test_the_command(tmp_path, capsys):
    z = np.random.default_rng(8).poisson(9 + 4 * U)
    np.savetxt(
        tmp_path / "t.csv", np.c_[U, V, z, SIDE > 0], delimiter=",", header="u,v,z,up", comments=""
    )
    for words, fit in (
        ("line --y z --noise poisson", fit_line(U, z, noise="poisson")),
        (
            "surface --y v --z z --degree 1 --robust --upper up --prior x=4,0.5",
            fit_surface(U, V, z, 1, robust=True, upper=SIDE > 0, priors={"x": (4, 0.5)}),
        ),
    ):
        command, *rest = words.split()
        assert main([command, str(tmp_path / "t.csv"), "--x", "u", *rest, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["params"] == approx(fit.params)


@pytest.mark.parametrize(
    ("mean", "x", "names"),
    [
        (models.LinearMean(), U, ("intercept", "slope")),
        (models.LinearMean((1, 0)), (U, V), ("intercept", "x1", "x2")),
        (models.LinearMean(), {"v": V, "u": U}, ("intercept", "u", "v")),
        (models.PolynomialMean(1, axes="xy"), (U, V), ("1", "x", "y")),
    ],
)
def test_assembled_models_report_like_any_other(mean, x, names):
    y = U - V + DY
    fit = bootfit.fit(models.Regression(mean), core.Data(x, y, yerr=1.0))
    design = np.c_[np.ones(60), U, V][:, : len(names)]
    best = np.linalg.lstsq(design, y)[0]
    assert fit.names == names
    assert fit.predict(*[2, 3][: len(names) - 1]) == approx(best @ [1, 2, 3][: len(names)])
    assert all(name in str(fit) for name in names)
    assert fit.latex()
    assert fit.plot(Figure()).has_data()
    with pytest.raises(InputError, match="has 2 variables, and x has 1"):
        bootfit.fit(models.Surface(1), core.Data(U, y))
