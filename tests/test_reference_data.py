"""Published tables, recorded optima and NIST's certified values."""

import json

import nist_models
import numpy as np
import pytest
from independent import digits, read_nist, values

import bootfit

LIKELIHOODS = ["marginal", "vertical", "orthogonal", "york"]
HOGG_CASES = {"all": np.arange(20), "id5-20": np.arange(4, 20), "drop_id3": np.r_[:2, 3:20]}


def assert_reaches(fit, recorded):
    wanted = np.r_[recorded["intercept"], recorded["slope"], recorded.get("scatter", 0)]
    assert np.all(
        abs(values(fit.params) - wanted) <= 1e-5 * values(fit.stderr) + 1e-14 * abs(wanted)
    )
    if "deviance" in recorded:
        assert fit.deviance == pytest.approx(recorded["deviance"], abs=1e-6)
    if "se_slope_hessian" in recorded and fit.likelihood != "york":
        assert values(fit.stderr)[1:-1] == pytest.approx(
            np.ravel(recorded["se_slope_hessian"]), rel=1e-4
        )
    if "se_scatter_hessian" in recorded:
        assert fit.stderr["scatter"] == pytest.approx(recorded["se_scatter_hessian"], rel=1e-4)
        assert fit.scatter_perpendicular == pytest.approx(recorded["scatter_orthogonal"])
    if "mswd" in recorded:
        assert fit.mswd == pytest.approx(recorded["mswd"])


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize(
    "name",
    [
        "notebook_example",
        "pearson_york",
        "hogg2010",
        "btfr_sparc",
        "planck_clusters",
        "msigma",
        "isochron_pbpb",
    ],
)
def test_published_lines(real, name, likelihood):
    table, expected = real(name)
    for case, recorded in expected["computed"].items():
        fit = bootfit.fit_line(
            "x", "y", "x_err", "y_err",
            data=table[HOGG_CASES[case]] if name == "hogg2010" else table,
            rho="rho_x_y" if "rho_x_y" in table.dtype.names else None,
            counts="weight" if (name, case) == ("msigma", "all") else None,
            likelihood=likelihood,
        )  # fmt: skip
        assert_reaches(fit, recorded[likelihood])


def test_pearson_york_to_all_published_digits(real):
    table, expected = real("pearson_york")
    fit = bootfit.fit_line("x", "y", "x_err", "y_err", data=table, likelihood="york")
    keys = ["intercept", "slope", "se_intercept", "se_slope", "mswd"]
    found = [*values(fit.params)[:2], *values(fit.stderr)[:2], fit.mswd]
    assert found == pytest.approx([expected["published"][0][key] for key in keys], abs=1e-9)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_published_plane(real, likelihood):
    table, expected = real("mjb")
    errors = np.stack([table["x1_err"], table["x2_err"], table["y_err"]], 1)
    correlation = np.tile(np.eye(3), (len(table), 1, 1))
    correlation[:, 0, 1] = correlation[:, 1, 0] = table["rho_x1_x2"]
    cov = errors[:, :, None] * correlation * errors[:, None]
    fit = bootfit.fit_plane(["x1", "x2"], "y", cov=cov, data=table, likelihood=likelihood)
    assert_reaches(fit, expected["computed"]["all"][likelihood])


def test_forty_upper_limits(real):
    table, expected = real("lrlx_upper_limits")
    options = {"upper": "y_is_upper_limit", "likelihood": "marginal", "data": table}
    fit = bootfit.fit_line("x", "y", "x_err", "y_err", **options)
    assert_reaches(fit, expected["computed"]["all"]["marginal"])


@pytest.mark.parametrize("likelihood", LIKELIHOODS[:3])
def test_hard_sets(reference, likelihood):
    for name, expected in json.loads((reference / "hard" / "expected.json").read_text()).items():
        columns = np.loadtxt(reference / "hard" / f"{name}.csv", delimiter=",", skiprows=1).T
        recorded = expected[likelihood]
        if "error" in recorded:
            with pytest.raises(bootfit.FitError, match=recorded["error"]):
                bootfit.fit_line(*columns, likelihood=likelihood)
            continue
        fit = bootfit.fit_line(*columns, likelihood=likelihood)
        assert_reaches(fit, recorded)
        gaps = [rival["delta_deviance"] for rival in recorded.get("other_minima", [])]
        assert "rival_minima" in fit.flags or min(gaps, default=np.inf) > 4
        assert ("exact" in fit.flags) == ("exact" in name)
        assert "barely_constrained" in fit.flags or "below_errors" not in name


def test_topo_residual_sums(real):
    table, expected = real("topo")
    sums = [bootfit.fit_surface("x", "y", "z", d, data=table).deviance for d in range(5)]
    assert np.round(sums).tolist() == expected["published"][0]["rss_by_degree"]
    assert sums == pytest.approx(expected["computed"]["all"]["rss_by_degree"][:5], rel=1e-11)


@pytest.mark.parametrize(
    "name", ["Norris", "Pontius", "Filip", *(f"Wampler{k}" for k in range(1, 6))]
)
def test_nist_polynomials(reference, name):
    table, (y, x) = read_nist(reference / "nist" / "linear" / f"{name}.dat")
    fit = bootfit.fit_polynomial(x, y, len(table) - 1)
    assert digits(values(fit.params), table[:, 0]) >= 7
    assert values(fit.stderr) == pytest.approx(table[:, 1], rel=1e-7)


@pytest.mark.parametrize("name", ["NoInt1", "NoInt2"])
def test_nist_lines_through_the_origin(reference, name):
    table, (y, x) = read_nist(reference / "nist" / "linear" / f"{name}.dat")
    assert digits(bootfit.fit_line(x, y, fixed={"intercept": 0}).params["slope"], table[0, 0]) >= 10


def test_blended_peaks_need_no_start(reference):
    assert nist_models.score(reference / "nist" / "nonlinear", "Gauss3", None)[0] >= 8


def test_longley(reference):
    table, (y, *x) = read_nist(reference / "nist" / "linear" / "Longley.dat")
    assert digits(values(bootfit.fit_plane(x, y).params)[:-1], table[:, 0]) >= 10
    curve = bootfit.fit_curve(
        lambda x, *b: b[0] + sum(c * v for c, v in zip(b[1:], x, strict=True)), tuple(x), y, [0] * 7
    )
    assert digits(values(curve.params), table[:, 0]) >= 10


@pytest.mark.parametrize(
    "name",
    ["Bennett5", "BoxBOD", "Eckerle4", "Lanczos3", "MGH09", "MGH10", "MGH17", "Nelson", "Rat43"],
)
def test_hardest_nist_curves(reference, name):
    """benchmarks/nist.py runs all 27."""
    for start in (0, 1):
        in_params, in_errors = nist_models.score(reference / "nist" / "nonlinear", name, start)
        assert in_params >= 8
        assert in_errors >= 3


@pytest.mark.parametrize(
    ("name", "trap"),
    [
        ("MGH09", [0.2291394, 63.453373, 63.427713, 25.82168]),
        ("Thurber", [1291.826, 1855.504, 853.9217, 130.3954, 1.212633, 0.5348206, 0.121068]),
    ],
)
def test_a_false_minimum_with_quiet_residuals_is_not_kept(reference, name, trap):
    """In one, three parameters run off together; in the other, a pole sits between two points."""
    table, x, y = nist_models.problem(reference / "nist" / "nonlinear", name)
    fit = bootfit.fit_curve(nist_models.MODELS[name], x, y, trap)
    assert digits(values(fit.params), table[:, 2]) >= 8
