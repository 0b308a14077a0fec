"""Labels keep every digit, errors convert as differences, and codes for gaps are told from data."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from astropy import units as u
from astropy.table import MaskedColumn
from astropy.utils.masked import Masked
from pytest import approx

from bootfit import InputError, fit_line, log10, symmetric_error
from bootfit.inputs.sentinels import find_sentinel

IDS = [5853498713190525696 + 128 * k for k in range(4)]
LABELS = [*np.repeat(IDS, 5).tolist(), None]
FILLED, GAP = np.array([label or 0 for label in LABELS]), np.arange(21) == 20
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, 21))
CONTAINERS = {
    "list": LABELS,
    "list with NaN": [*LABELS[:-1], np.nan],
    "list of mixed integers": [np.uint64(LABELS[0]), *FILLED[1:-1], None],
    "pandas nullable": pd.Series(LABELS, dtype="Int64"),
    "pandas unsigned array": pd.array(LABELS, dtype="UInt64"),
    "pandas index": pd.Index(LABELS, dtype="Int64"),
    "pandas arrow": pd.Series(LABELS, dtype="int64[pyarrow]"),
    "pandas categorical": pd.Series(pd.Categorical.from_codes([*np.arange(20) // 5, -1], IDS)),
    "pandas nullable categorical": pd.Series(LABELS, dtype="Int64").astype("category"),
    "polars": pl.Series(LABELS),
    "polars unsigned": pl.Series(LABELS, dtype=pl.UInt64),
    "pyarrow": pa.array(LABELS),
    "pyarrow chunks": pa.chunked_array([LABELS[:7], LABELS[7:]]),
    "pyarrow dictionary": pa.array(LABELS).dictionary_encode(),
    "astropy column": MaskedColumn(FILLED, mask=GAP),
    "astropy masked": Masked(FILLED.astype(np.uint64), mask=GAP),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_long_labels_stay_apart(container):
    fits = fit_line(X, Y, by=CONTAINERS[container])
    assert (fits.groups.tolist(), fits.left_out) == (IDS, {"unlabelled": 1})
    assert fits[IDS[1]].params["slope"] == approx(np.polyfit(X[5:10], Y[5:10], 1)[0])


@pytest.mark.parametrize("first", [-1, 0.5, 2**70])
def test_labels_that_share_no_numeric_type_stay_apart(first):
    labels = [first, 2**63 + 1, 2**63 + 2, 2**63 + 3]
    fits = fit_line(X, Y, by=[label for label in labels for _ in range(5)] + [None])
    assert set(map(str, fits.groups)) == set(map(str, labels))


def test_labels_that_were_rounded_already_are_refused():
    with pytest.raises(InputError, match=r"groups may have merged.*Int64"):
        fit_line(X, Y, by=pd.Series(LABELS, dtype=float))
    doping = [*np.repeat([1e16, 3e17, 1.5e18, 1e19], 5), np.nan]
    assert len(fit_line(X, Y, by=doping).groups) == 4


def spelled(magnitude, units):
    """A quantity as pint hands it over."""
    return SimpleNamespace(magnitude=magnitude, units=units)


LN10 = np.log(10)
ERRORS = {
    "flux on a magnitude": ([20, 22.5] * u.ABmag, 1 * u.uJy, [0.029904, 0.29904]),
    "dex on a linear value": ([1, 10] * u.Lsun, 0.1 * u.dex, [0.1 * LN10, LN10]),
    "mag on a flux": (10 * u.Jy, 0.1 * u.mag, 0.4 * LN10),
    "kelvins on Celsius": (20 * u.deg_C, 500 * u.mK, 0.5),
    "Celsius on kelvins": (300 * u.K, 2 * u.deg_C, 2),
    "Fahrenheit on Celsius": (20 * u.deg_C, 9 * u.imperial.deg_F, 5),
    "a rate of warming": (2 * u.deg_C / u.min, 6 * u.K / u.h, 0.1),
    "dex on a logarithm": (8 * u.dex(u.Msun), 0.1 * u.dex, 0.1),
    "logarithms of two units": (8 * u.dex(u.Msun), 0.1 * u.dex(u.kg), 0.1),
    "a mass on its logarithm": (8 * u.dex(u.Msun), 1e7 * u.Msun, 0.1 / LN10),
    "mag on a magnitude": (20 * u.ABmag, 50 * u.mmag, 0.05),
    "dex on mag": (20 * u.mag, 0.1 * u.dex, 0.25),
    "decibels": (3 * u.dB(u.mW), 0.1 * u.dex, 1),
    "percent": ([-40, 200] * u.m, 5 * u.percent, [2, 10]),
    "percent on a magnitude": (20 * u.ABmag, 1 * u.percent, 0.025 / LN10),
    "percent on percent": (40 * u.percent, 5 * u.percent, 5),
    "pint's degrees": (spelled(20, "degree_Celsius"), spelled(9, "delta_degree_Fahrenheit"), 5),
    "pint's kelvins": (spelled(20, "degree_Celsius"), spelled(500, "millikelvin"), 0.5),
    "pint's percent": (spelled(200, "kilometer / second"), spelled(5, "percent"), 10),
}


@pytest.mark.parametrize("case", ERRORS)
def test_an_error_is_a_difference(case):
    value, error, expected = ERRORS[case]
    assert symmetric_error(value, minus=error, plus=error) == approx(expected, rel=1e-4)


@pytest.mark.parametrize("case", ["dex on a linear value", "kelvins on Celsius", "percent"])
def test_a_fit_takes_errors_as_differences(case):
    value, error, _ = ERRORS[case]
    y = (5 + X + 0.3 * Y) * value.unit
    expected = fit_line(X, y.value, yerr=symmetric_error(y, minus=error, plus=error))
    assert fit_line(X, y, yerr=error).params == approx(expected.params)


def test_errors_in_dex_come_back_from_a_logarithm_unchanged():
    luminosity = [10, 1000] * u.Lsun
    assert log10(luminosity, 0.1 * u.dex)[1] == approx([0.1, 0.1])
    assert log10(luminosity, minus=0.7 * u.dex, plus=0.1 * u.dex)[1] == approx([0.4, 0.4])


def test_the_ends_of_a_range_are_values():
    assert symmetric_error(2 * u.dex(u.m), low=10 * u.m, high=1 * u.km) == approx(1)


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (20 * u.deg_C, 5 * u.percent, "more than one meaning"),
        (20 * u.m / u.km, 5 * u.percent, "more than one meaning"),
        ([1, -1] * u.Jy, 0.1 * u.dex, "not always positive"),
        (20 * u.mag, 1 * u.uJy, "convert to each other"),
        (8 * u.dex(u.Msun), 0.1 * u.dex(u.m), "convert to each other"),
        (8, 0.1 * u.dex, "no unit"),
        ([1, 2, 3] * u.m, [5, 5] * u.percent, r"shape \(2,\)"),
    ],
)
def test_an_error_with_no_one_meaning_is_refused(value, error, message):
    with pytest.raises(InputError, match=message):
        symmetric_error(value, minus=error, plus=error)


NEAR_TWO = RANDOM.normal(2, 0.3, 30)


@pytest.mark.parametrize(
    ("rest", "code", "count"),
    [
        (NEAR_TWO, -1234, 3),
        (NEAR_TWO, -1234, 100),
        (NEAR_TWO.round(1), -1234, 2),
        (NEAR_TWO, 8888, 2),
        (NEAR_TWO, -1000, 2),
        (NEAR_TWO - 2, -777, 4),
        (NEAR_TWO, -999, 1),
        (NEAR_TWO, 1e30, 1),
        (np.r_[NEAR_TWO, 9999, 9999], -1234, 2),
        (RANDOM.uniform(15, 22, 30), 99.99, 2),
        (RANDOM.uniform(1, 1e4, 30), -99, 2),
        (2460000 + NEAR_TWO, -1, 2),
        (np.arange(2000, 2020), 9999, 2),
    ],
)
def test_a_code_for_a_gap_is_found(rest, code, count):
    assert find_sentinel(RANDOM.permutation(np.r_[rest, [code] * count])) == code


@pytest.mark.parametrize(
    "values",
    [
        np.r_[0, 0, 0, 1000 + NEAR_TWO],
        np.repeat([0, 1e-9, 1e-7, 1e-5, 1e-3], 3),
        np.repeat(np.geomspace(1e-3, 1e12, 6), 2),
        np.repeat(-np.geomspace(3, 3e8, 5), 2),
        np.repeat([1, 2, 3, 4, 5, 1000], 3),
        np.repeat([-100, 0, 1, 2], 3),
        np.repeat([-1, 1], 10),
        np.repeat([1.13, 1.52, 2.07, 2.61, 412.5], 2),
        np.r_[NEAR_TWO, 1e6],
        np.r_[NEAR_TWO, -1234],
        np.r_[NEAR_TWO, 10, 10],
        np.r_[RANDOM.uniform(0, 95, 30), 99, 99],
        np.tile(RANDOM.lognormal(0, 3, 50), 2),
        np.ones(5),
        np.empty(0),
    ],
)
def test_honest_values_are_no_code(values):
    assert find_sentinel(values) is None
