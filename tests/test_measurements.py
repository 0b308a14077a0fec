"""Errors and limits that are written in the cells reach the fit."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from independent import X, Y, values
from pytest import approx

import bootfit
from bootfit import InputError, fit_line, read_table
from bootfit.inputs.measurements import parse_measurement

CELLS = [f"{y:g} ± 0.5" for y in Y]


@pytest.fixture
def columns_of(monkeypatch):
    """What a fit function hands to the solver, which needs nothing compiled."""
    for module in ("jobs", "user"):
        monkeypatch.setattr(f"bootfit.fitting.{module}.run_job", lambda job, *_: job)
    return lambda fit, *given, **options: fit(*given, **options).dataset.columns


@pytest.mark.parametrize(
    ("cell", "value", "error"),
    [
        ("1.2+/-0.1", 1.2, 0.1),
        ("−1.2 +- .1", -1.2, 0.1),
        ("1.2e-5 ± 3E-6", 1.2e-5, 3e-6),
        ("1.2 ± 3e-05", 1.2, 3e-5),
        ("(1.2 ± 0.1) × 10⁻⁵", 1.2e-5, 1e-6),
        ("6.67430(15)e-11", 6.6743e-11, 1.5e-15),
        ("1.23e2(4)", 123, 4),
        ("1234(56)", 1234, 56),
        ("12.3(1.2)", 12.3, 1.2),
        ("1.234 (5)", 1.234, 0.005),
    ],
)
def test_spellings(cell, value, error):
    assert parse_measurement(cell) == (value, error, False, False)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.integers(-(10**9), 10**9), st.integers(0, 999), st.integers(0, 8), st.integers(-30, 30))
def test_every_form_gives_the_same_doubles(digits, error_digits, places, power):
    value, error = (Decimal(n).scaleb(-places) for n in (digits, error_digits))
    expected = float(value.scaleb(power)), float(error.scaleb(power))
    for cell in (
        f"{value:f}({error_digits})e{power}",
        f"({value:f} ± {error:f})e{power}",
        f"{value:f}e{power}+/-{error:f}e{power}",
    ):
        assert parse_measurement(cell)[:2] == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": ["<1", *"1234"]}, "x holds a limit at row 0"),
        ({"y": [*CELLS[:4], "9"]}, "y is 9 with no error at row 4"),
        ({"y": [*CELLS[:4], "9.0 ± 0.5e-3"]}, "row 4, which is ambiguous"),
        ({"y": [*CELLS[:4], "9 (12)"]}, "not a number"),
        ({"y": [*CELLS[:4], "9 +1 -2"]}, "not a number"),
        ({"y": [*CELLS[:4], "<9"], "lower": X == 4}, "one or the other"),
        ({"yerr": CELLS}, "yerr holds errors or limits"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        fit_line(**{"x": X, "y": Y, **changes})


def test_errors_and_limits_reach_the_fit(tmp_path):
    for y in (CELLS, pd.Series(CELLS)):
        assert values(fit_line(X, y).params) == approx([0.8, 2.1, 0.360555])
    path = tmp_path / "t.csv"
    path.write_text("x,y\n" + "".join(f"{k},{c}\n" for k, c in enumerate([*CELLS, "<6", "NA"])))
    plain = fit_line(range(6), [*Y, 6], yerr=0.5, upper=np.arange(6) == 5)
    table = read_table(path, ["x", "y"])
    for fit in (fit_line("x", "y", data=read_table(path)), fit_line(table["x"], table["y"])):
        assert (fit.params, fit.left_out) == (approx(plain.params), {"masked": 1})
    fit.save(tmp_path / "fit.npz")
    assert bootfit.load(tmp_path / "fit.npz").data.upper.tolist() == [0] * 5 + [1]


def test_given_errors_win_and_limits_stay(columns_of):
    columns = columns_of(fit_line, CELLS, [">1", "3", *CELLS[2:4], "≤9"], 3, 2, upper=X == 1)
    assert (columns.xerr.values, columns.yerr.values) == (3, 2)
    assert columns.upper.values.tolist() == [0, 1, 0, 0, 1]
    assert columns.lower.values.tolist() == [1, 0, 0, 0, 0]
    assert columns_of(fit_line, X, CELLS, ycov=4 * np.eye(5)).yerr.values.tolist() == [2] * 5


def test_every_fit_function_takes_them(columns_of):
    x, other = [f"{x:.1f}(1)" for x in X], [3.0, 1, 4, 1, 5]
    for fit, given_, key in (
        (bootfit.fit_plane, ({"u": other, "t": x}, CELLS), "t"),
        (bootfit.fit_polynomial, (x, CELLS, 1), None),
        (bootfit.fit_surface, (other, x, CELLS, 1), 1),
        (bootfit.fit_curve, ("a*x", x, CELLS), None),
        (bootfit.fit, (bootfit.models.Line(), bootfit.core.Data(x, CELLS)), None),
    ):
        columns = columns_of(fit, *given_)
        xerr = columns.xerr if key is None else columns.xerr[key]
        assert (xerr.values.tolist(), columns.yerr.values.tolist()) == ([0.1] * 5, [0.5] * 5)


def test_a_logarithm_keeps_errors_and_refuses_limits():
    assert np.ravel(bootfit.log10(["100 ± 10"])) == approx([2, 0.04342945])
    with pytest.raises(InputError, match="limits"):
        bootfit.log10(["100", "<10"])


ROWS = "x|y\n1|1.5 ± 0.25\n2|2.50(5)\n3|< 0.5\n4|-999\n5|≥7.5\n6|(4.5 +/- 0.5)e1\n"


@pytest.mark.parametrize("keys", [["x", "y"], [1, 2], None])
@pytest.mark.parametrize("marks", [",.", ";,", "\t.", "\t,", " .", " ,"])
def test_files(tmp_path, marks, keys):
    (tmp_path / "t.txt").write_text(ROWS.translate(str.maketrans("|.", marks)))
    found = read_table(tmp_path / "t.txt", keys, missing=-999).measurements("y")
    assert found.values.tolist() == [1.5, 2.5, 0.5, None, 7.5, 45]
    assert found.errors.tolist() == [0.25, 0.05, None, None, None, 5]
    assert (found.upper.nonzero()[0], found.lower.nonzero()[0]) == ([2], [4])


def test_filters_judge_a_limit_only_where_they_can(tmp_path):
    (path := tmp_path / "t.txt").write_text(ROWS)
    assert read_table(path, "x", where="y > 2")["x"].tolist() == [2, 5, 6]
    with pytest.raises(InputError, match=r"line 4.*may or may not pass"):
        read_table(path, "x", where="y > 0.1")


def test_labels_that_look_like_limits_stay_apart(tmp_path):
    (path := tmp_path / "t.csv").write_text("age,x\n<5,1\n5,2\n>5,3\n")
    assert read_table(path)["age"].tolist() == ["<5", "5", ">5"]
