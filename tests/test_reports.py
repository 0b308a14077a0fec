import csv
import json
import re

import numpy as np
import pytest

import bootfit
from bootfit import reports
from bootfit.reports.rounding import Precision

RANDOM = np.random.default_rng(3)
X = np.linspace(0, 10, 24)
Y = 1 + 2 * X + RANDOM.normal(size=24)
ODD_NAME = "=<b>$a_1$%\x1b[31m"


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def line():
    return bootfit.fit_line(X, Y, yerr=0.3, pivot=5)


@pytest.fixture(scope="module")
def groups():
    labels = ["-1"] * 20 + ["=A1"] * 20 + ["lonely"]
    x, y = (np.r_[values[:20], values[4:], 1] for values in (X, Y))
    return bootfit.fit_line(x, y, yerr=0.3, by=labels)


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (2.10437, 0.158114, ("2.10", "0.16")),
        (1.23456, 0.0996, ("1.23", "0.10")),
        (-0.0004, 0.5, ("0.00", "0.50")),
        (4977.3, 456.0, ("4980", "460")),
        (5412870.123, 0.25, ("5412870.12", "0.25")),
        (1.23456e-15, 2.5e-17, ("1.235e-15", "0.025e-15")),
        (-6.02214e30, 4.1e28, ("-6.022e30", "0.041e30")),
        (2.0000000000000004, 0.0, ("2", "0")),
        (1.5e30, 0.0, ("1.5e30", "0")),
        (1.5, np.inf, ("1.5", "inf")),
        (np.nan, np.nan, ("nan", "nan")),
    ],
)
def test_values_are_rounded_to_their_errors(value, error, expected):
    show = Precision.of(value, [error])
    assert (show(value), show(error)) == expected


def test_text_gives_the_numbers_and_their_meaning(line):
    text = repr(line)
    row = next(row for row in text.splitlines() if row.startswith("slope"))
    expected = line.params["slope"], line.stderr["slope"], *line.interval()["slope"]
    assert list(map(float, re.findall(r"[\d.]+", row))) == pytest.approx(expected, abs=0.005)
    for phrase in ("marginal", "24 points", "(x - 5)", "along y", "scatter: restricted profile"):
        assert phrase in text
    assert f"corrected for sample size {line.scatter_corrected:.2f}" in text
    assert f"perpendicular {line.scatter_perpendicular:.3g}" in text


def test_a_scatter_of_zero_is_an_upper_limit():
    fit = bootfit.fit_line(X, Y, yerr=5.0)
    limit = f"< {fit.interval()['scatter'].high:.1f}"
    for report in (fit.summary(), fit.latex()):
        assert limit in report
        assert "The scatter is on its bound" in report


def test_york_shows_its_mswd():
    fit = bootfit.fit_line(X, Y, yerr=0.5, likelihood="york")
    mswd = np.sum((Y - np.polyval(np.polyfit(X, Y, 1), X)) ** 2) / 0.25 / 22
    assert f"MSWD: {mswd:.3g}" in fit.summary(method="hessian")
    assert f"MSWD ${mswd:.3g}$" in fit.latex(method="hessian")


def test_latex_offsets_reach_the_ends_of_the_interval(line):
    value, above, below = re.search(
        r"scatter \$(.*?)\^\{\+(.*?)\}_\{-(.*?)\}", line.latex()
    ).groups()
    ends = float(value) - float(below), float(value) + float(above)
    assert ends == pytest.approx(line.interval()["scatter"], abs=0.011)
    assert r"\,(x - 5)" in line.latex()
    assert r"95\% intervals" in line.latex()


def test_a_bootstrap_keeps_the_estimate_and_gives_its_own_errors(line):
    boot = line.bootstrap(200, seed=4)
    record = strict(reports.json(boot))
    assert (record["params"], record["stderr"]) == (line.params, boot.stderr)
    assert record["interval"]["slope"] == list(boot.interval()["slope"])
    assert (record["n"], record["bootstrap"]["n"]) == (24, 200)
    assert "200 bootstrap replicates (pairs, seed 4)" in repr(boot)
    assert boot.table()["slope_stderr"][0] == boot.stderr["slope"]


def test_names_stay_text():
    fit = bootfit.fit_line("x", ODD_NAME, yerr=0.3, data={"x": X, ODD_NAME: Y})
    assert "\x1b" not in repr(fit) + fit.latex() + fit._repr_html_()
    assert "=&lt;b&gt;$a_1$" in fit._repr_html_()
    assert r"\textless{}b\textgreater{}\$a\_1\$\%\textbackslash{}x1b" in fit.latex()


def test_a_batch_has_a_row_for_each_fit(groups):
    table = groups.table()
    assert table["group"].tolist() == ["-1", "=A1", "lonely"]
    assert table["n"].tolist() == [20, 20, 1]
    np.testing.assert_array_equal(table["slope_low"], groups.interval()["slope"].low)
    assert "slope_low" not in groups.table(None)
    assert strict(reports.json(groups))["params"]["slope"][2] is None
    assert r"\textrm{too\_few\_points}" in groups.latex()


def test_csv_holds_no_formulas_and_every_digit(groups):
    rows = list(csv.DictReader(reports.csv(groups).splitlines()))
    assert [row["group"] for row in rows] == ["-1", "'=A1", "lonely"]
    assert (float(rows[0]["slope"]), rows[2]["slope"]) == (groups.params["slope"][0], "")


def test_a_large_batch_prints_briefly_and_without_intervals(monkeypatch):
    fit = bootfit.fit_polynomial(X, Y + RANDOM.normal(size=(4, 5, 24)), 1)
    assert fit.table(None).loc[7, ["index_0", "index_1", "x"]].tolist() == [
        1,
        2,
        fit.params["x"][1, 2],
    ]
    monkeypatch.delattr(bootfit.Fit, "interval")
    assert "and 14 more" in repr(fit)
    assert fit._repr_html_().count("<tr>") == 7


def test_predictors_may_be_named_like_columns():
    fit = bootfit.fit_plane({"n": X, "n__stderr": X**2}, Y)
    row = fit.table(None).iloc[0]
    assert (row["n"], row["n_"], row["n__stderr"]) == (24, fit.params["n"], fit.stderr["n"])
    assert row["n__stderr_"] == fit.params["n__stderr"]


def test_every_format_reproduces_a_surface_at_map_coordinates():
    u, v = RANDOM.uniform(-1, 1, (2, 100))
    x, y = 6e5 + 300 * u, 5e6 + 200 * v
    fit = bootfit.fit_surface(x, y, 850 + np.sin(2 * u) * v + RANDOM.normal(0, 0.01, 100), 4)
    expected = pytest.approx(fit.predict(x, y), abs=1e-6)

    *_, z, first, second = repr(fit).replace("\n    ", " ").splitlines()
    tex = re.findall(r"\$([zuv] = .*?)\$", fit.latex().replace(r"\,", "*"))
    for steps in ([first, second, z], [*tex[1:], tex[0]]):
        known = {"x": x, "y": y}
        for step in steps:
            step = step.replace(r" \times 10^", "*10^").replace("^", "**")
            exec(re.sub("[{}]", "", step).strip(), known)
        assert known["z"] == expected

    local = strict(reports.json(fit))["local"]
    scaled = (np.stack([x, y], 1) - local["centre"]) / local["scale"]
    terms = np.prod(scaled[:, None] ** np.array(local["powers"]), 2)
    assert terms @ list(local["coefficients"].values()) == expected


def test_a_curve_loaded_without_its_function_still_prints(tmp_path):
    bootfit.fit_curve(lambda x, a, b: a + b * x, X, Y, {"a": 0, "b": 1}).save(tmp_path / "fit")
    loaded = bootfit.load(tmp_path / "fit")
    assert "95% intervals: hessian" in repr(loaded)
    with pytest.raises(bootfit.InputError, match="level"):
        loaded.summary(95)
