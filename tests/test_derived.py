"""Inverses against Fieller's formula, and derived values as formulas and as text."""

import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

from bootfit import InputError, fit_curve, fit_line, fit_polynomial, relative

RANDOM = np.random.default_rng(0)
X = np.linspace(0, 10, 24)
NOISE = RANDOM.normal(size=24)
Y = 1 + 2 * X + NOISE


def fieller(y, reading, repeats=1, sigma=None):
    """The estimate, its error, and the roots of the quadratic that bounds it."""
    (slope, intercept), (squares,) = np.polyfit(X, y, 1, full=True)[:2]
    s, t = (
        (sigma, stats.norm.isf(0.025)) if sigma else ((squares / 22) ** 0.5, stats.t.isf(0.025, 22))
    )
    spread, own = np.sum((X - 5) ** 2), 1 / repeats + 1 / 24
    offset, k = reading - y.mean(), (t * s) ** 2
    roots = np.roots([slope**2 - k / spread, -2 * slope * offset, offset**2 - k * own])
    error = s / abs(slope) * np.sqrt(own + offset**2 / slope**2 / spread)
    return (reading - intercept) / slope, error, *np.sort(roots + 5)


def numbers(found):
    return found.value, found.stderr, *found.interval


@pytest.mark.parametrize("reading", [9.0, -30.0, Y.mean()])
def test_a_line_gives_fiellers_interval(reading):
    assert numbers(fit_line(X, Y).invert(reading)) == approx(fieller(Y, reading))
    assert numbers(fit_line(X, -Y).invert(-reading, repeats=3)) == approx(fieller(Y, reading, 3))
    known = fit_line(X, Y, yerr=0.9, scatter=False)
    assert numbers(known.invert(reading)) == approx(fieller(Y, reading, sigma=0.9))
    assert numbers(known.invert(reading, 0.45)) == approx(fieller(Y, reading, 4, 0.9))
    assert numbers(known.invert(f"{reading} ± 0.45")) == approx(fieller(Y, reading, 4, 0.9))
    assert ("extrapolated" in known.invert(reading).interval.note) == (reading < 0)


def test_a_batch_takes_readings_on_the_last_axis():
    stack, readings = np.stack([Y, 30 - Y, NOISE]), np.array([[9, 12], [10, 20], [0, 0.5]])
    found = np.array(numbers(fit_line(X, stack).invert(readings)))
    for fit, place in np.ndindex(2, 2):
        assert found[:, fit, place] == approx(fieller(stack[fit], readings[fit, place]))
    assert found[2:, 2].tolist() == [[-np.inf] * 2, [np.inf] * 2]  # its slope may be 0


def test_the_ends_lie_on_the_prediction_band():
    fit = fit_line(X, Y, yerr=0.5)
    low, high = fit.invert(9).interval
    band = fit.band([low, high], kind="prediction", yerr=0.5)
    assert [band.high[0], band.low[1]] == approx([9, 9], rel=1e-6)

    fit = fit_line(X, (5 + 2 * X) * (1 + 0.05 * NOISE), yerr=relative(0.05, 0.1), scatter=False)
    ends = np.array(fit.invert(15).interval)
    mean = fit.predict(ends)
    sd = np.sqrt(fit.predict_stderr(ends) ** 2 + (0.05 * mean) ** 2 + 0.1**2)
    assert (mean - 15) / sd == approx([-1.959964, 1.959964])


def test_a_plateau_leaves_an_end_open():
    fit = fit_curve("top*x/(half + x)", X, 10 * X / (1 + X) + 0.3 * NOISE, {"top": 10, "half": 1})
    top, half = fit.params.values()
    found = fit.invert([5, top - 0.2, top + 0.2, 30])
    assert found.value[:2] == approx([half * y / (top - y) for y in (5, top - 0.2)])
    assert np.isnan(found.value[2:]).all() and "2 of 4 readings" in found.interval.note
    assert np.isinf(found.interval.high).tolist() == [False, True, True, False]
    edge = optimize.brentq(lambda x: fit.band(x, kind="prediction").high - (top + 0.2), 1, 1e4)
    assert found.interval.low[2] == approx(edge)


def test_a_logarithm_is_followed_towards_zero():
    fit = fit_curve("a + b*log(x)", 1 + X, np.log(1 + X) + 0.01 * NOISE, [0, 1])
    assert fit.invert(-9).value == approx(np.exp((-9 - fit.params["a"]) / fit.params["b"]))


def test_a_reading_with_two_solutions_has_no_value():
    found = fit_polynomial(X, (X - 3) ** 2 + 0.1 * NOISE, 2).invert([4, 25])
    assert np.isnan(found.value[0]) and "several x" in found.interval.note
    assert found.value[1] == approx(8, abs=0.02)


def test_dates_come_back_as_dates():
    days = np.datetime64("2021-03-01") + np.arange(24).astype("m8[D]")
    found = fit_line(days, 2.0 * np.arange(24) + 0.01 * NOISE).invert(21)
    assert abs(found.dates[0] - np.datetime64("2021-03-11T12:00")) < np.timedelta64(10, "m")
    assert "That is 2021-03-11 1" in repr(found)


def test_mistakes_in_a_reading():
    uneven, line = fit_line(X, Y, yerr=1 + X / 10), fit_line(X, Y)
    for call, message in [
        (lambda: uneven.invert(9), "give it as yerr"),
        (lambda: line.invert(9, -1), "negative"),
        (lambda: line.invert([9, 10], [1, 1, 1]), "does not broadcast"),
        (lambda: line.invert(9, repeats=0), "whole number"),
        (lambda: line.invert("<9"), "limit"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_formula_is_derived_and_prints_rounded():
    fit, line = fit_line(X, Y), stats.linregress(X, Y)
    found = fit.derive("age = log(1 + slope)/1.42e-11")
    value, stderr, _, samples = found
    assert (value, stderr) == approx(
        np.array([np.log1p(line.slope), line.stderr / (1 + line.slope)]) / 1.42e-11
    )
    assert samples is None and found._asdict()["value"] == value
    assert str(found) == "age = 7.73e10 ± 0.14e10, 95% interval [7.43e10, 8.02e10]"
    assert repr(pickle.loads(pickle.dumps(found))) == str(found)
    with pytest.raises(InputError, match=r"'slop'.*intercept, slope, scatter"):
        fit.derive("1/slop")


def test_a_polynomials_terms_go_in_braces():
    fit, (a, b, _) = fit_polynomial(X, Y, 2), np.polyfit(X, Y, 2)
    assert fit.derive("-x/(2*{x^2})").value == approx(-b / (2 * a))
    with pytest.raises(InputError, match="ambiguous"):
        fit.derive("-x/(2*x^2)")


def test_a_bootstraps_band_and_formula_come_from_its_replicates():
    boot = fit_line(X, Y).bootstrap(300)
    at_7 = boot.samples["intercept"] + 7 * boot.samples["slope"]
    found = boot.derive("intercept + 7*slope", method="percentile")
    assert found.samples == approx(at_7)
    assert boot.band(7.0, method="percentile") == approx(found.interval)
    assert found.interval == approx(np.percentile(at_7, [2.5, 97.5]), abs=0.05)
    assert boot.predict_stderr(7.0) == approx(at_7.std(ddof=1))
