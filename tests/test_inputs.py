"""Bad input names its cause, and the containers that people use keep their meaning."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from astropy import units as u
from astropy.table import QTable, Table
from independent import X, Y, values
from pytest import approx

from bootfit import InputError, fit_line, fit_polynomial, log10

HOLED = np.where(X == 2, np.nan, X)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": HOLED}, r"x is NaN at row 2.*nan_policy"),
        ({"y": np.where(X == 3, np.inf, Y)}, "y is inf at row 3"),
        ({"y": [Y, HOLED]}, "y is NaN at row 2 of set 1"),
        ({"yerr": [1, 1]}, "yerr has length 2, but y has length 5"),
        ({"x": X[:4]}, "x has length 4, but y has length 5"),
        ({"x": X[:, None]}, "last axis"),
        ({"y": Y[:, None]}, "x has length 5, but y has length 1"),
        ({"xerr": [1, -1, 1, 1, 1]}, "xerr is -1 at row 1.*negative"),
        ({"weights": [1, 1, 1, 1, -2]}, "weights is -2 at row 4"),
        ({"xerr": 1, "yerr": 1, "rho": 1.5}, "between -1 and 1"),
        ({"yerr": 1, "rho": 0.5}, "rho needs"),
        ({"cov": [[1, 2], [2, 1]]}, "negative eigenvalue"),
        ({"cov": np.eye(3)}, r"\(2, 2\) matrix"),
        ({"upper": [0, 0, 3, 0, 0]}, "must be a mask"),
        ({"upper": X > 3, "lower": X > 3}, "one or the other"),
        ({"upper": X > 3, "yerr": 1, "likelihood": "york"}, "no place for limits"),
        ({"x": [2, 2, 2, 2, 2]}, "x does not vary"),
        ({"x": [1, 2], "y": [1, 2]}, "too few points"),
        ({"x": [], "y": []}, "too few points"),
        ({"x": ["0", "1", "two", "3", "4"]}, "'two' at row 2"),
        ({"x": X + 1j}, "complex"),
        ({"weights": np.arange(5).astype("datetime64[D]")}, "time since a reference"),
        ({"x": np.float32(5412870 + 0.1 * X)}, "float32, which cannot resolve"),
        ({"x": "mass"}, "pass the table as data="),
        ({"x": "mass", "data": {"m": X}}, "not a column.*m"),
        ({"likelihood": "best"}, "marginal, vertical"),
        ({"fixed": {"slop": 1}}, "intercept, slope, scatter"),
        ({"fixed": {"slope": np.nan}}, "not finite"),
        ({"fixed": {"scatter": 0}}, "no scatter and no errors"),
        ({"yerr": [1, 0, 1, 1, 1], "likelihood": "york"}, "yerr is 0 at row 1"),
        ({"nan_policy": "drop"}, '"raise" or "omit"'),
        ({"by": [1, 2]}, "2 labels for 5 points"),
        ({"y": Y * u.m, "yerr": 1 * u.s}, "yerr is in s, but y is in m"),
        ({"yerr": 1 * u.m}, "y is in no unit"),
        ({"devices": 99}, "can be used here"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        fit_line(**{"x": X, "y": Y, **changes})


def test_nan_is_omitted_on_request_and_masks_always():
    omitted = fit_line(HOLED, Y, nan_policy="omit")
    masked = fit_line(X, np.ma.array(np.where(X == 2, 1e6, Y), mask=X == 2))
    weightless = fit_line(HOLED, Y, weights=X != 2)
    for fit, reason in ((omitted, "not finite"), (masked, "masked"), (weightless, "of weight 0")):
        assert values(fit.params)[:2] == approx([1.05, 2.1])
        assert (fit.n, fit.left_out) == (4, {reason: 1})
        assert np.isnan(fit.residuals).tolist() == (X == 2).tolist()


def test_masks_survive_in_a_list():
    masked = np.ma.array(np.where(X == 2, 1e6, Y), mask=X == 2)
    assert fit_line(X, [Y, masked]).params["intercept"] == approx([0.8, 1.05])


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame, Table])
def test_tables(container):
    table = container(
        {
            "x": X.astype(">f8" if container in (dict, Table) else float),
            "Y": Y,
            "E_x": 9 + X,
            "e_x": 0.5 + 0 * X,
        }
    )
    fit = fit_line("x", "y", yerr="e_x", data=table)
    assert values(fit.params) == approx([0.8, 2.1, 0.360555])
    assert fit.labels == {"x": "x", "y": "Y"}
    assert fit.predict(table) == approx(0.8 + 2.1 * X)


def test_missing_values_of_data_frames_are_nan():
    for x in (pd.Series([0, 1, None, 3, 4], dtype="Int64"), pl.Series([0, 1, None, 3, 4])):
        assert fit_line(x, Y, nan_policy="omit").params["intercept"] == approx(1.05)


def test_units_are_converted():
    table = QTable({"t": X * u.s, "d": Y * u.m, "e": np.full(5, 50) * u.cm})
    fit = fit_line("t", "d", yerr="e", data=table, pivot=2000 * u.ms)
    assert values(fit.params) == approx([5, 2.1, 0.360555])
    assert fit.predict(1 * u.min) == approx(0.8 + 126)
    assert fit.labels == {"x": "t [s]", "y": "d [m]"}
    assert log10(100 * u.m, 1000 * u.cm) == approx((2, 0.04342945))


def test_later_edits_to_an_array_do_not_reach_the_fit():
    y = Y.copy()
    fit = fit_line(X, y)
    y[:] = 0
    assert fit.residuals == approx(Y - 0.8 - 2.1 * X)


def test_requests_that_cannot_fit_are_refused_at_once():
    with pytest.raises(InputError, match="GiB of memory"):
        fit_line(X, [Y] * 8).bootstrap(2**31)
    with pytest.raises(InputError, match="whole number from 1"):
        fit_line(X, Y).bootstrap(10**12)
    with pytest.raises(InputError, match="300 terms"):
        fit_polynomial(X, Y, 10**9)
