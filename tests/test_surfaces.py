import numpy as np
import pytest
from independent import values
from pytest import approx
from scipy import stats

from bootfit import InputError, fit_polynomial, fit_surface

U, V = np.meshgrid(np.arange(-2.0, 3), np.arange(-2.0, 3))
Q = 10 - (U - 0.5) ** 2 - 2 * (V + 0.25) ** 2
NOISE = np.random.default_rng(0).normal(size=(5, 5))


def design(x, y):
    return np.stack([np.ones(x.shape), x, y, x**2, x * y, y**2], -1).reshape(-1, 6)


def test_masked_pixel():
    hole = (U == 1) & (V == 0)
    fit = fit_surface(U, V, np.ma.masked_invalid(np.where(hole, np.nan, Q)))
    assert values(fit.params) == approx([9.625, 1, -1, -1, 0, -2], abs=1e-12)
    assert np.array_equal(np.isnan(fit.residuals), hole)
    assert (fit.n, fit.status) == (24, "exact")
    with pytest.raises(InputError, match=r"z is NaN at index \(2, 3\)"):
        fit_surface(U, V, np.where(hole, np.nan, Q))


def test_degree_zero():
    assert fit_surface(U, V, Q, 0).params == {"1": approx(3.625)}


def test_terms_are_named_in_order():
    x, y = np.arange(5.0), np.arange(3.0)[:, None]
    fit = fit_surface(x, y, x + 0 * y)
    assert fit.names == ("1", "x", "y", "x^2", "x*y", "y^2")
    assert values(fit.params) == approx([0, 1, 0, 0, 0, 0], abs=1e-13)
    assert fit.predict(x, y).shape == (3, 5)
    assert fit_surface(U, V, Q, (2, 1)).names == ("1", "x", "y", "x^2", "x*y", "x^2*y")


@pytest.mark.parametrize("zerr", [None, 0.1 + abs(U)])
def test_errors_against_linear_algebra(zerr):
    fit = fit_surface(U, V, Q + NOISE, zerr=zerr, scale_errors=False)
    scale = np.ones(25) if zerr is None else 1 / zerr.ravel()
    matrix = design(U, V) * scale[:, None]
    wanted, (rss,), *_ = np.linalg.lstsq(matrix, (Q + NOISE).ravel() * scale)
    cov = np.linalg.inv(matrix.T @ matrix) * (rss / 19 if zerr is None else 1)
    quantile = stats.t.ppf(0.975, 19) if zerr is None else stats.norm.ppf(0.975)
    assert values(fit.params) == approx(wanted)
    assert fit.cov == approx(cov, abs=1e-13)
    assert fit.interval()["x"].high == approx(wanted[1] + quantile * np.sqrt(cov[1, 1]))
    each = stats.norm.logpdf(fit.residuals, scale=np.sqrt(rss / 25) if zerr is None else zerr)
    assert fit.aic == approx((14 if zerr is None else 12) - 2 * each.sum())
    assert fit.bic - fit.aic == approx((np.log(25) - 2) * (7 if zerr is None else 6))


def test_map_coordinates():
    rng = np.random.default_rng(1)
    x, y, z = np.round(rng.uniform(-50, 50, (3, 100)), 3)
    centred, mapped = fit_surface(x, y, z, 4), fit_surface(x + 6e5, y + 5e6, z, 4)
    assert mapped.residuals == approx(centred.residuals, abs=1e-7)
    u, v = (np.array([x + 6e5, y + 5e6]).T - mapped.local.centre).T / mapped.local.scale[:, None]
    powers = zip(mapped.model.mean.powers, mapped.local.coefficients.values(), strict=True)
    assert sum(c * u**i * v**j for (i, j), c in powers) == approx(z - mapped.residuals)


def test_float32_map_coordinates_are_refused():
    with pytest.raises(InputError, match="y is float32, which cannot resolve"):
        fit_surface(0.1 * U, np.float32(5_412_870 + 0.1 * V), Q)


@pytest.mark.parametrize("y", [2 * U + 1, np.sign(V + 0.5), 5e6 + 0.1 * U])
def test_rank_deficient(y):
    with pytest.raises(InputError, match=r"rank-deficient.*lower the degree"):
        fit_surface(U, y, Q)


@pytest.mark.parametrize(
    ("z", "kind", "position"),
    [
        (Q, "maximum", [0.5, -0.25, 10]),
        (-Q, "minimum", [0.5, -0.25, -10]),
        (-((U - 9) ** 2) - V**2, "outside the data", [9, 0, 0]),
        (U**2 - V**2, "saddle", [0, 0, 0]),
        (U + V, "no stationary point", [np.nan] * 3),
        (U**2 + V, "no stationary point", [np.nan] * 3),
    ],
)
def test_kinds_of_peak(z, kind, position):
    peak = fit_surface(U, V, z).peak()
    assert peak.kind == kind
    assert values(peak.position) == approx(position, abs=1e-9, nan_ok=True)


def test_peak_error_at_map_coordinates():
    z = Q + 0.05 * NOISE
    centred, peak = fit_surface(U, V, z), fit_surface(U + 6e5, V + 5e6, z).peak()

    def peak_x(p):
        return (p["x*y"] * p["y"] - 2 * p["y^2"] * p["x"]) / (
            4 * p["x^2"] * p["y^2"] - p["x*y"] ** 2
        )

    wanted = centred.derive(peak_x)
    assert peak.position["x"] - 6e5 == approx(wanted.value)
    assert peak.stderr["x"] == approx(wanted.stderr)
    assert centred.bootstrap(4000, method="parametric").derive(peak_x).stderr == approx(
        wanted.stderr, rel=0.05
    )


def test_a_peak_beside_a_round_image_is_outside_it():
    u, v = np.mgrid[-1:1:150j, -1:1:150j]
    z = np.ma.array(
        [-((u - at) ** 2) - (v - at) ** 2 for at in (0.69, 0.72)], mask=[u**2 + v**2 > 1] * 2
    )
    assert fit_surface(u, v, z).peak().kind.tolist() == ["maximum", "outside the data"]


def test_peaks_of_a_cubic():
    x = np.linspace(-2, 2, 21)
    fit = fit_polynomial(x, x**3 - 3 * x, 3)
    assert values(fit.peak().position) == approx([-1, 2])
    assert values(fit.peak("minimum").position) == approx([1, -2])


def test_replicates_are_least_squares_fits_of_the_resamples():
    indices = np.random.default_rng(2).integers(0, 25, (300, 25))
    indices[7] = np.arange(25) % 10
    z = (Q + NOISE).ravel()
    boot = fit_surface(U, V, Q + NOISE).bootstrap(indices=indices)
    wanted = np.array([np.linalg.lstsq(design(U, V)[rows], z[rows])[0] for rows in indices]).T
    deficient = np.linalg.matrix_rank(design(U, V)[indices]) < 6
    wanted[:, deficient] = np.nan
    assert values(boot.samples) == approx(wanted, abs=1e-9, nan_ok=True)
    assert boot.failures == {"rank_deficient": deficient.sum()}


def test_a_stack_of_images_is_a_batch():
    fit = fit_surface(U, V, np.stack([Q, 2 * Q + NOISE]))
    assert values(fit.params)[:, 1] == approx(values(fit_surface(U, V, 2 * Q + NOISE).params))
    assert fit.residuals.shape == fit.predict(U, V).shape == (2, 5, 5)
    assert fit.peak().kind.tolist() == ["maximum"] * 2
