"""The command fits the columns that the user meant, or names the doubt."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from pytest import approx

from bootfit import fit_line
from bootfit.command import main

RANDOM = np.random.default_rng(5)
X = RANDOM.normal(2, 0.3, 24)
Y = 3 + 2 * X + RANDOM.normal(0, 0.4, 24)
DY = RANDOM.uniform(0.1, 0.3, 24)
LINE = "line t.csv --x x --y y"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Gives the JSON record, or with another exit code the message."""
    monkeypatch.chdir(tmp_path)

    def call(arguments, code=0):
        found = main([*shlex.split(arguments), "--json", "--no-cache"])
        out, err = capsys.readouterr()
        assert found == code, err
        return err if code else json.loads(out) | {"stderr_text": err}

    return call


def write(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    Path("t.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--x 2 --y 3 --xerr 2 --yerr 2", "--xerr 2.0 for the constant, or --xerr 'x'"),
        ("--x x --y y --yerr 3", "already --y"),
        ("--x x --y y --yerr 1", "the constant 1, or column 1, 'id'"),
        ("--x x --y y --weights 1", "--weights 1 is ambiguous"),
        ("--x x --y y --yerr dy --xerr 0.1 --rho 4", "already --yerr"),
        ("--x x --y y --yerr-minus 2 --yerr-plus 4", "--yerr-minus 2 is ambiguous"),
        ("--x 2 --y 3 --by id --yerr 1", "already --by"),
        ("--x x --y y --yerr 5", "for a constant, write --yerr 5.0"),
    ],
)
def test_a_number_that_may_be_a_constant_or_a_column(run, options, message):
    write(id=range(1, 25), x=X, y=Y, dy=DY)
    assert message in run(f"line t.csv {options}", 2)


def test_a_column_of_errors_may_be_chosen_by_number(run):
    write(x=X, y=Y, dy=DY)
    numbered, mixed = run("line t.csv --x 1 --y 2 --yerr 3"), run(f"{LINE} --yerr 3")
    assert numbered["params"] == mixed["params"] == approx(fit_line(X, Y, yerr=DY).params)
    assert "warning" not in numbered["stderr_text"]
    assert "write --yerr 3.0 for the constant" in mixed["stderr_text"]


@pytest.mark.parametrize(("column", "code"), [("x", -1234), ("y", 9999), ("dy", 99.99)])
def test_a_sentinel_is_named(run, column, code):
    columns, coded = {"x": X, "y": Y, "dy": DY}, np.arange(24) % 8 == 3
    write(**columns | {column: np.where(coded, code, columns[column])})
    message = run(f"{LINE} --yerr dy", 2)
    assert f"column '{column}' holds {code} at line 5 and 2 more times" in message
    assert f"--missing={code}" in message
    expected = fit_line(X[~coded], Y[~coded], yerr=DY[~coded]).params
    assert run(f"{LINE} --yerr dy --missing={code}")["params"] == approx(expected)
    assert run(f"{LINE} --yerr dy --missing=nothing")["n"] == 24


def test_a_sentinel_in_an_image_is_named(run):
    image = RANDOM.normal(5, 1, (4, 6)).astype("float32")
    image[2, 1] = -999.9
    fits.writeto("i.fits", image)
    assert "holds -999.9" in (message := run("surface i.fits --degree 1", 2))
    assert "pixel x = 1, y = 2" in message
    assert run("surface i.fits --degree 1 --missing=-999.9")["n"] == 23


@pytest.mark.parametrize(
    ("unit", "error_unit", "options", "expected"),
    [
        ("deg_C", "K", "--yerr e", DY),
        ("solLum", "dex", "--yerr e", DY * Y * np.log(10)),
        ("solLum", "dex", "--yerr-minus e --yerr-plus e --log-y", DY),
        ("dex(solMass)", "dex", "--yerr e", DY),
        ("mag(AB)", "mag", "--yerr-minus e --yerr-plus e", DY),
        ("km / s", "%", "--yerr e", DY * Y / 100),
    ],
)
def test_errors_are_converted_as_differences(run, unit, error_unit, options, expected):
    Table({"x": X, "y": Y, "e": DY}, units={"y": unit, "e": error_unit}).write("t.ecsv")
    fit = fit_line(X, np.log10(Y) if "log" in options else Y, yerr=expected)
    assert run(f"line t.ecsv --x x --y y {options}")["params"] == approx(fit.params, abs=1e-6)


@pytest.mark.parametrize("log", ["", "--log-y"])
@pytest.mark.parametrize("errors", ["--yerr blank", "--yerr-minus dy --yerr-plus dy"])
def test_a_limit_without_an_error_reaches_the_fit_as_a_gap(run, monkeypatch, errors, log):
    limit = np.arange(24) % 4 == 0
    write(x=X, y=Y, dy=DY, blank=np.where(limit, "", DY.astype(str)), flag=limit)
    seen = {}

    def stop(*_, data, **__):
        seen.update(data)
        raise KeyboardInterrupt

    monkeypatch.setattr("bootfit.fit_line", stop)
    run(f"{LINE} {errors} {log} --upper flag", 130)
    assert seen["yerr"].mask.tolist() == limit.tolist()
    assert not np.ma.is_masked(seen["y"])


def test_counts_repeat_rows(run):
    counts = 1 + np.arange(24) % 2
    write(x=X, y=Y, dy=DY, n=counts)
    expected = fit_line(np.repeat(X, counts), np.repeat(Y, counts), yerr=np.repeat(DY, counts))
    assert run(f"{LINE} --yerr dy --counts n")["params"] == approx(expected.params)
    assert "--counts 1 is ambiguous" in run(f"{LINE} --counts 1", 2)


def test_long_identifiers_choose_rows(run):
    ids = [5853498713190525696 + row // 12 for row in range(24)]
    write(x=X, y=Y, dy=DY, id=ids)
    expected = fit_line(X[12:], Y[12:], yerr=DY[12:]).params
    assert run(f"{LINE} --yerr dy --where id>{ids[0]}")["params"] == approx(expected)


@pytest.mark.parametrize(
    "options",
    ["--y y --yerr twice", "--y y --yerr-percent percent", "--y cells", "--y cells --yerr twice"],
)
@pytest.mark.parametrize("log", [False, True])
def test_errors_at_two_sigma_in_percent_or_in_the_cells(run, options, log):
    cells = [f"{y} +/- {2 * dy}" for y, dy in zip(Y, DY, strict=True)]
    write(x=X, y=Y, twice=2 * DY, percent=200 * DY / Y, cells=cells)
    y, dy = (np.log10(Y), DY / Y / np.log(10)) if log else (Y, DY)
    found = run(f"line t.csv --x x {options} --sigmas 2 {'--log-y' * log} --interval hessian")
    assert found["params"] == approx(fit_line(X, y, yerr=dy).params, abs=1e-6)


def test_limits_in_the_cells_reach_the_fit(run, monkeypatch):
    limit, seen = np.arange(24) % 4 == 0, {}
    write(x=X, y=[f"<{y}" if flag else f"{y} +/- 0.2" for y, flag in zip(Y, limit, strict=True)])

    def stop(*_, data, **__):
        seen.update(data)
        raise KeyboardInterrupt

    monkeypatch.setattr("bootfit.fit_line", stop)
    run(f"{LINE} --log-y", 130)
    assert seen["upper"].tolist() == seen["yerr"].mask.tolist() == limit.tolist()
    assert seen["y"].tolist() == approx(np.log10(Y))
    assert "only y may have limits" in run("line t.csv --x y --y x", 2)


def test_dates_for_x_the_pivot_and_a_prediction(run):
    write(x=[f"{day % 12 + 1:02}/03/2021" for day in range(24)], y=Y)
    assert "--date-order" in run(LINE, 2)
    found = run(f"{LINE} --date-order dmy --pivot 05/03/2021 --predict 2021-03-07")
    slope, intercept = np.polyfit(np.arange(24) % 12 - 4, Y, 1)
    assert [found["params"]["intercept"], found["params"]["slope"]] == approx([intercept, slope])
    assert found["derived"]["y at 2021-03-07"]["value"] == approx(intercept + 2 * slope)
