"""Dates in any container or spelling become days, and the result says from when."""

import pickle
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from astropy import units as u
from astropy.time import Time, TimeDelta
from hypothesis import given, settings
from hypothesis import strategies as st
from independent import X, Y, values
from pytest import approx

import bootfit
from bootfit import InputError, fit_line, read_table
from bootfit.inputs.columns import read_variable

DATES = np.arange("2021-03-25", "2021-03-30", dtype="M8[D]")
INDEX = pd.DatetimeIndex(DATES)
SINCE = "days since 2021-03-25"
LINE = [0.8, 2.1, 0.360555]  # with errors of 0.5


@pytest.mark.parametrize(
    ("dates", "clock"),
    [
        (DATES, ""),
        (DATES.astype("M8[ns]"), ""),
        (DATES.tolist(), ""),
        (list(DATES), ""),
        (DATES.astype(str).tolist(), ""),
        (DATES.astype("S"), ""),
        (INDEX, ""),
        (list(INDEX), ""),
        (INDEX.to_period("D"), ""),
        (pd.Series(INDEX.strftime("%d.%m.%Y")), ""),
        (pd.Series(INDEX.strftime("%d %b %Y"), dtype="category"), ""),
        (pl.Series(DATES), ""),
        (pa.array(DATES), ""),
        # Berlin's clocks went forward on the fourth of these days.
        (pd.Series(INDEX.tz_localize("UTC").tz_convert("Europe/Berlin")), " UTC"),
        (list(INDEX.tz_localize("UTC").tz_convert("Europe/Berlin")), " UTC"),
        (pl.Series(INDEX.tz_localize("UTC")).dt.convert_time_zone("Asia/Tokyo"), " UTC"),
        (pa.array(INDEX.tz_localize("UTC").tz_convert("Asia/Tokyo")), " UTC"),
        (Time(59298 + X, format="mjd"), " UTC"),
        (Time(59298 + X, format="mjd", scale="tdb"), " TDB"),
    ],
)
def test_containers(dates, clock):
    column = read_variable("x", dates)
    assert (column.values.tolist(), column.unit) == (X.tolist(), SINCE + clock)


@pytest.mark.parametrize(
    "hours",
    [
        np.array([6, 36], "m8[h]"),
        [timedelta(hours=6), timedelta(hours=36)],
        pd.to_timedelta([6, 36], "h"),
        pd.Series(pd.to_timedelta([6, 36], "h")).astype(str),
        ["6:00:00", "36:00:00"],
        TimeDelta([6, 36] * u.h),
    ],
)
def test_durations(hours):
    column = read_variable("x", hours)
    assert (column.values.tolist(), column.unit) == ([0.25, 1.5], "d")


def test_the_earliest_date_is_zero_and_gaps_are_nan():
    for dates in (["2021-03-27", None, "25 March 2021"], [date(2021, 3, 27), pd.NaT, DATES[0]]):
        np.testing.assert_array_equal(read_variable("x", dates).values, [2, np.nan, 0])
    assert read_variable("x", np.ma.array(DATES, mask=X == 0)).unit == "days since 2021-03-26"
    far = np.array(["1700-01-01", "2200-01-01"], "M8[ns]")
    assert read_variable("x", far).values[1] == (date(2200, 1, 1) - date(1700, 1, 1)).days


DAY_SPELLINGS = ["%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d %b %Y"]
DAY_SPELLINGS += ["%d %B %Y", "%b %d, %Y", "%a, %d %b %Y", "%d-%b-%Y", "%d%b%Y", "%Y-%b-%d"]
TIME_SPELLINGS = [" %H:%M:%S.%f", "T%H:%M:%S.%f", " %I:%M:%S.%f %p", ", %H:%M:%S,%f"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.datetimes(datetime(1800, 1, 1), datetime(2200, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(DAY_SPELLINGS),
    st.sampled_from(TIME_SPELLINGS),
    st.none() | st.integers(-48, 48).map(lambda n: timezone(timedelta(minutes=15 * n))),
)
def test_a_spelled_date_is_read_rightly_or_called_ambiguous(moments, day, time, zone):
    moments = [moment.replace(tzinfo=zone) for moment in moments]
    texts = [moment.strftime(day + time + "%z") for moment in moments]
    in_doubt = day[:2] != "%Y" and "%m" in day and all(m.day <= 12 for m in moments)
    if in_doubt and any(m.day != m.month for m in moments):
        with pytest.raises(InputError, match="ambiguous"):
            read_variable("x", texts)
        return
    column, first = read_variable("x", texts), min(moments)
    assert column.values == approx([(m - first) / timedelta(1) for m in moments], abs=1e-10)
    said = datetime.fromisoformat(column.unit.removeprefix("days since ").removesuffix(" UTC"))
    assert said.replace(tzinfo=zone and UTC) == first


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": [f"0{k}/02/2021" for k in range(1, 6)]}, "row 0: '01/02/2021' is ambiguous"),
        ({"x": ["25/03/2021"] * 4 + ["03/26/2021"]}, "row 4.*not a day.*day first"),
        ({"x": ["2021-02-27"] * 4 + ["2021-02-29"]}, "row 4.*not a day"),
        ({"x": ["2021-02-27"] * 4 + ["17.5"]}, "row 4.*not a date"),
        ({"x": ["2021-02-27"] * 4 + ["2021-02-28T00:00Z"]}, "time zone"),
        ({"x": ["3/25/65"] * 4 + ["3/25/72"]}, "century"),
        ({"x": ["2008-09", "2009-10", "2010-11", "2011-12", "2007-08"]}, "pair of years"),
        ({"x": ["22:00:00", "23:00:00", "00:00:00", "01:00:00", "02:00:00"]}, "next day"),
        ({"x": ["2021-03-25 10:00 EST"] * 5}, "not a date as it stands"),
        ({"x": ["1:30"] * 5}, "hours or minutes"),
        ({"x": np.arange(5).astype("m8[M]")}, "no fixed length"),
        ({"x": [*DATES[:4], np.datetime64("NaT", "D")]}, "NaN at row 4"),
        ({"x": X, "pivot": "2021-03-25"}, "pivot holds dates, but x does not"),
        ({"pivot": "2021-03-25T00:00Z"}, "pivot is in UTC, but x is in no time zone"),
        ({"xerr": DATES}, "xerr holds dates"),
        ({"xerr": bootfit.relative(0.1)}, "give a duration"),
        ({"xerr": 1 * u.m}, "xerr is in m"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        fit_line(**{"x": DATES, "y": Y, **changes})


def test_a_line_says_its_zero_and_predicts_at_dates(tmp_path):
    fit = fit_line("t", "y", yerr=0.5, data=pd.DataFrame({"t": DATES, "y": Y})[::-1])
    fit.save(tmp_path / "fit.npz")
    for same in (fit, bootfit.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit))):
        assert values(same.params) == approx(LINE)
        assert (same.labels["x"], same.notes) == (
            f"t [{SINCE}]",
            [f"x (column 't') is in {SINCE}."],
        )
        for at in ("2021-04-04 12:00", datetime(2021, 4, 4, 12), 10.5, timedelta(10.5)):
            assert same.predict(at) == approx(0.8 + 2.1 * 10.5)
    assert np.array(fit.band(DATES[2:])) == approx(np.array(fit.band(X[2:])))


def test_numbers_that_may_be_dates_get_a_note():
    table = {"day": [20210329, 20210330, 20210331, 20210401, 20210402], "date": 44280 + X}
    assert "YYYYMMDD" in fit_line("day", Y, yerr=0.5, data=table).notes[0]
    assert "spreadsheet" in fit_line("date", Y, yerr=0.5, data=table).notes[0]
    assert fit_line("mjd", Y, yerr=0.5, data={"mjd": 44280 + X}).notes == []


def test_a_pivot_is_a_date_or_days_from_the_first():
    dated = fit_line(DATES, Y, yerr=0.5, pivot=date(2021, 3, 27))
    assert (dated.labels["x"], dated.data.x[0]) == ("x [days since 2021-03-27]", -2)
    for fit in (dated, fit_line(DATES, Y, yerr=0.5, pivot=2)):
        assert (fit.params["intercept"], fit.predict(DATES[0])) == approx((5, 0.8))


def test_every_fit_function_counts_from_its_origin(monkeypatch):
    """The columns that reach the solver are enough to judge, and need nothing compiled."""
    for module in ("jobs", "user"):
        monkeypatch.setattr(f"bootfit.fitting.{module}.run_job", lambda job, *_: job)
    day, hours, other = "2021-03-27", pd.Timedelta(hours=6), [3.0, 1, 4, 1, 5]
    model = bootfit.models.Line(pivot=day)
    jobs = [
        fit_line(DATES, Y, hours, 0.5, pivot=day),
        bootfit.fit_plane({"t": DATES, "u": other}, Y, {"t": hours}, 0.5, pivot={"t": day}),
        bootfit.fit_polynomial(DATES, Y, 1, 0.5, xerr=6 * u.h, origin=day),
        bootfit.fit_surface(DATES, other, Y, 1, 0.5, xerr=hours, origin=(day, 0)),
        bootfit.fit_curve("a*x", list(map(str, DATES)), Y, xerr=hours, yerr=0.5, origin=day),
        bootfit.fit(model, bootfit.core.Data(DATES, Y, np.timedelta64(6, "h"), 0.5)),
    ]
    for job in jobs:
        x, xerr = job.dataset.columns.x, job.dataset.columns.xerr
        key = "t" if isinstance(x, dict) else 0 if isinstance(x, tuple) else None
        x, xerr = (x, xerr) if key is None else (x[key], xerr[key])
        assert (x.values.tolist(), x.unit) == ((X - 2).tolist(), f"days since {day}")
        assert xerr.values == approx(0.25)
    start, end = bootfit.fit_curve(
        "a*(x2 - x1)", (DATES, DATES + np.timedelta64(7, "D")), Y
    ).dataset.columns.x
    assert (end.values - start.values).tolist() == [7] * 5


def write(tmp_path, dates, separator=","):
    rows = [f"{text}{separator}{y:g}" for text, y in zip(dates, Y, strict=True)]
    (tmp_path / "t.txt").write_text("\n".join([f"t{separator}y", *rows]))
    return tmp_path / "t.txt"


@pytest.mark.parametrize("separator", [",", ";", "\t", "  ", " "])
@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%m/%d/%y", "%d.%m.%Y %H:%M", "%d %b %Y", "%m/%d/%Y %I:%M %p"]
)
def test_text_files(tmp_path, spelling, separator):
    path = write(tmp_path, INDEX.strftime(spelling), separator)
    assert np.all(read_table(path, [1, 2])["t"] == DATES)
    for table in (read_table(path), read_table(path, ["t", "y"])):
        column = read_variable("x", "t", table)
        assert (column.values.tolist(), column.unit) == (X.tolist(), SINCE)


def test_the_remedy_for_an_ambiguous_file_works(tmp_path):
    path = write(tmp_path, ["01/02/2021", "NA", "03/02/2021", "04/02/2021", "05/02/2021"])
    with pytest.raises(InputError, match=r"line 2, column 't'.*ambiguous.*date_order"):
        read_table(path, "t")
    with pytest.raises(InputError, match=r"line 2.*ambiguous"):
        fit_line("t", "y", data=read_table(path))
    assert read_table(path)["t"].tolist()[:2] == ["01/02/2021", None]
    assert read_table(path, "t", date_order="dmy")["t"][2] == np.datetime64("2021-02-03")
    assert read_table(path, date_order="mdy")["t"][2] == np.datetime64("2021-03-02")


def test_filters_compare_dates_as_dates(tmp_path):
    path = write(tmp_path, ["25/12/2020", "01/02/2021", "03/01/2021", "", "02/03/2021"])
    table = read_table(path, ["t", "y"], where="t >= 2021-02-01")
    assert table["t"].tolist() == [datetime(2021, 2, 1), datetime(2021, 3, 2)]
    assert read_table(path, "y", where="t == 2021-01-03")["y"].tolist() == [4]


def test_excel_and_parquet(tmp_path):
    frame = pd.DataFrame({"t": INDEX, "day": INDEX.date, "y": Y})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    frame["t"] = INDEX.tz_localize("UTC").tz_convert("Asia/Tokyo")
    frame.assign(lag=INDEX - INDEX[2]).to_parquet(tmp_path / "t.parquet")
    for name, clock in (("t.xlsx", ""), ("t.parquet", " UTC")):
        for table in (read_table(tmp_path / name), read_table(tmp_path / name, ["t", "day"])):
            for key, unit in (("t", SINCE + clock), ("day", SINCE)):
                column = read_variable("x", key, table)
                assert (column.values.tolist(), column.unit) == (X.tolist(), unit)
    lag = read_variable("x", "lag", read_table(tmp_path / "t.parquet", "lag"))
    assert lag.values.tolist() == (X - 2).tolist()


def test_dates_need_neither_pandas_nor_astropy():
    script = (
        "import sys, numpy as np; from bootfit.inputs import columns, units;"
        "x, dx = map(columns.read_variable, 'xe', (['25 Mar 2021'], np.timedelta64(1, 'h')));"
        "units.error_in_unit(dx, x); print({'astropy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
