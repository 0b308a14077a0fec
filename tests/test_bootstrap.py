import independent
import jax.numpy as jnp
import numpy as np
import pytest
from independent import X, Y, simulate, values
from jax.extend.random import threefry_2x32
from pytest import approx
from scipy import stats

from bootfit import FitWarning, InputError, fit_line, fit_polynomial
from bootfit.batch import devices
from bootfit.core.resample import threefry


def test_the_notebook_example():
    rng = np.random.RandomState(0)
    rng.normal(size=100)
    x = 30 * rng.uniform(size=100) - 15
    y = x + 2 * rng.normal(size=100)
    x, y = x + rng.normal(size=100), y + rng.normal(size=100)
    fit = fit_line(x, y, 1, 1, likelihood="orthogonal")
    samples = values(fit.bootstrap(indices=rng.randint(0, 100, (1000, 100))).samples)
    assert samples.mean(1).round(3).tolist() == [-0.358, 1.033, 2.027]
    assert samples.std(1).round(3).tolist() == [0.260, 0.032, 0.224]


@pytest.mark.parametrize("likelihood", ["marginal", "orthogonal"])
@pytest.mark.parametrize(("n", "scatter"), [(25, 0.3), (400, 2), (3500, 2)])
def test_extreme_replicates_match_scipy(n, scatter, likelihood):
    columns = np.array(simulate(n, 1, scatter))
    indices = np.random.default_rng(1).integers(0, n, (2000 if n < 1000 else 200, n))
    boot = fit_line(*columns, likelihood=likelihood).bootstrap(indices=indices)
    samples = values(boot.samples)
    assert boot.ok.all()
    for replicate in {0, 1, 2, *samples.argmin(1), *samples.argmax(1)}:
        wanted, _ = independent.fit_line(*columns[:, indices[replicate]], likelihood)
        assert (samples[:, replicate] - wanted) / values(boot.stderr) == approx(0, abs=1e-3)


@pytest.mark.parametrize("likelihood", ["marginal", "conditional"])
def test_replicates_of_rugged_data_match_their_own_fits(likelihood):
    columns = np.array(simulate(12, 3, 1, errors=(0.1, 10)))
    indices = np.random.default_rng(3).integers(0, 12, (300, 12))
    boot = fit_line(*columns, likelihood=likelihood).bootstrap(indices=indices)
    refits = fit_line(*columns[:, indices], likelihood=likelihood)
    assert values(boot.samples) == approx(values(refits.params), abs=1e-3, nan_ok=True)


def test_x_and_y_are_resampled_together():
    x = np.arange(20)
    boot = fit_line(x, 2 * x + 0.5 * (-1) ** x).bootstrap(5000)
    assert boot.interval()["slope"] == approx((1.955, 2.035), abs=0.012)
    assert [i.method for i in boot.interval().values()] == [
        "expanded",
        "expanded",
        "restricted profile",
    ]


def test_resamples_with_one_distinct_point_are_flagged():
    indices = np.random.default_rng(0).integers(0, 5, (10_000, 5))
    degenerate = np.ptp(indices, axis=1) == 0
    for fit in (fit_line(X, Y), fit_line(X, Y, X * 0 + 0.1, X * 0 + 0.5, likelihood="vertical")):
        boot = fit.bootstrap(indices=indices)
        assert np.array_equal(boot.ok, ~degenerate)
        assert np.isnan(values(boot.samples)[:, degenerate]).all()
        assert boot.failures == {"x_constant": degenerate.sum()}
        assert f"{degenerate.sum()} of 10,000 replicates failed" in boot.notes[-1]
    with pytest.warns(FitWarning, match="replicates failed"):
        fit_line(X[:3], Y[:3]).bootstrap(200)


def test_counts_are_multinomial():
    # The mean of powers of 8 spells out how often each row was drawn.
    samples = fit_polynomial(np.arange(7), 8.0 ** np.arange(7), 0).bootstrap(40_000).samples["1"]
    counts = np.round(7 * samples).astype(int)[:, None] // 8 ** np.arange(7) % 8
    assert np.all(counts.sum(1) == 7)
    assert np.cov(counts.T) == approx(np.eye(7) - 1 / 7, abs=0.025)
    for row in counts.T:
        wanted = np.diff(stats.binom.cdf([-1, 0, 1, 2, 7], 7, 1 / 7)) * len(row)
        assert stats.chisquare(np.bincount(np.minimum(row, 3)), wanted).pvalue > 1e-3


def test_the_generator_is_threefry():
    key, counters = np.uint32([0x13198A2E, 0x03707344]), np.uint32([0x243F6A88, 0x85A308D3])
    assert np.array_equal(threefry(key, *jnp.asarray(counters)), threefry_2x32(key, counters))


def test_a_replicate_depends_only_on_the_seed_and_its_number(monkeypatch):
    fit = fit_line(*simulate(100))
    long = values(fit.bootstrap(3001, seed=5).samples)
    assert values(fit.bootstrap(7, seed=5).samples) == approx(long[:, :7], abs=1e-12)
    assert not np.isin(values(fit.bootstrap(7, seed=6).samples), long).any()
    monkeypatch.setattr(devices, "CPU_POINTS", 1000)
    assert values(fit.bootstrap(3001, seed=5).samples) == approx(long, abs=1e-12)


@pytest.mark.parametrize("method", ["residual", "wild", "parametric"])
@pytest.mark.parametrize("likelihood", ["marginal", "orthogonal"])
def test_redrawn_residuals_centre_on_the_fit_with_its_errors(method, likelihood):
    fit = fit_line(*simulate(400, 2, errors=(1.5, 3)), likelihood=likelihood)
    samples = values(fit.bootstrap(1500, method=method).samples)
    assert samples.std(1) == approx(values(fit.stderr), rel=0.15)
    assert (samples.mean(1) - values(fit.params)) / values(fit.stderr) == approx(0, abs=0.3)


@pytest.mark.parametrize("method", ["residual", "wild", "parametric"])
def test_redrawn_residuals_allow_for_the_noise_in_x(method):
    rng = np.random.default_rng(8)
    true_x = rng.normal(size=400)
    fit = fit_line(rng.normal(true_x), rng.normal(true_x, 0.5), 1, 0.3)
    samples = fit.bootstrap(1000, method=method).samples["slope"]
    assert samples.std() == approx(fit.stderr["slope"], rel=0.15)
    assert np.median(samples) == approx(fit.params["slope"], abs=0.3 * samples.std())


def test_clusters_and_strata():
    rng = np.random.default_rng(3)
    group, x = np.repeat(np.arange(20), 5), rng.normal(size=100)
    y = rng.normal(size=20)[group] + 0.1 * rng.normal(size=100)
    fit, means = fit_polynomial(x, y, 0), y.reshape(20, 5).mean(1)
    assert fit.bootstrap(5000, clusters=group).stderr["1"] == approx(stats.sem(means), rel=0.03)
    assert np.sqrt(fit.sandwich(group)[0, 0]) == approx(stats.sem(means))
    within = (y - means[group]).std() / 80**0.5
    assert fit.bootstrap(5000, strata=group).stderr["1"] == approx(within, rel=0.04)
    with pytest.raises(InputError, match="several strata"):
        fit.bootstrap(clusters=group, strata=np.arange(100) % 2)


def test_whole_counts_are_resampled_as_repeated_rows():
    columns, weights = np.array(simulate(10, 4)), np.arange(10) % 3 + 1
    weighted = fit_line(*columns, counts=weights).bootstrap(200)
    repeated = fit_line(*np.repeat(columns, weights, 1)).bootstrap(200)
    assert values(weighted.samples) == approx(values(repeated.samples), abs=1e-4)


@pytest.mark.parametrize("method", ["percentile", "basic", "bca"])
def test_intervals_match_scipy(method):
    y = np.random.default_rng(5).lognormal(size=100)
    boot = fit_polynomial(np.arange(100), y, 0).bootstrap(4000)
    earlier = type("Earlier", (), {"bootstrap_distribution": boot.samples["1"]})
    wanted = stats.bootstrap((y,), np.mean, n_resamples=0, method=method, bootstrap_result=earlier)
    assert boot.interval(method=method)["1"] == approx(wanted.confidence_interval)


def test_float32_agrees_with_float64():
    x, y, dx, dy = simulate(100, 6)
    fit = fit_line(x + 2.45e6, y, dx, dy)
    single, double = (values(fit.bootstrap(1000, dtype=d).samples) for d in ("float32", "float64"))
    assert 0 < np.max(abs(single - double) / double.std(1, keepdims=True)) < 1e-3


def test_progress_goes_to_standard_error(capsys):
    fit_line(X, Y).bootstrap(100, progress=True)
    printed = capsys.readouterr()
    assert (printed.out, "replicates" in printed.err) == ("", True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"indices": np.zeros((3, 4), int)}, r"shape \(replicates, 5\)"),
        ({"indices": np.full((3, 5), 5)}, "from 0 to 4"),
        ({"indices": np.full((3, 5), -1)}, "from 0 to 4"),
        ({"n": 0}, "from 1"),
        ({"seed": -1}, "seed must be"),
        ({"method": "jackknife"}, "pairs, block, residual"),
        ({"clusters": [1, 1, None, 2, 2]}, "no label at row 2"),
        ({"clusters": [1] * 5}, "only one label"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        fit_line(X, Y).bootstrap(**options)
