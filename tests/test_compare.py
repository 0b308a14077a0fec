"""``compare`` against closed forms and SciPy."""

import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

from bootfit import InputError, compare, fit_curve, fit_likelihood, fit_line, fit_polynomial

RANDOM = np.random.default_rng(0)
X = np.linspace(0, 10, 24)
Y = 1 + 2 * X + RANDOM.normal(size=24)
GROUP = np.arange(24) % 2


def squares(*columns, y=Y):
    return np.linalg.lstsq(np.stack(columns, 1), y)[1][0]


def f_test(simple, full, extra, dof):
    return stats.f.sf((simple - full) / extra / (full / dof), extra, dof)


def test_an_estimated_noise_gives_the_f_test():
    line, parabola = squares(X**0, X), squares(X**0, X, X**2)
    found = compare(fit_line(X, Y), fit_polynomial(X, Y, 2))
    assert found.p_value == approx(f_test(line, parabola, 1, 21))
    assert found.delta_aic == approx(24 * np.log(line / parabola) - 2)
    assert "F = 4.03 on 1 and 21 degrees of freedom, p = 0.058" in repr(found)
    fixed = compare(fit_line(X, Y, fixed={"slope": 1.9}), fit_line(X, Y))
    assert fixed.p_value == approx(stats.linregress(X, Y - 1.9 * X).pvalue)


@pytest.mark.parametrize("error", [0.3, 1.0])
def test_known_errors_give_chi_square_unless_the_data_reject_them(error):
    simple, full = squares(X**0, y=Y - 1.9 * X), squares(X**0, X)
    fits = (fit_line(X, Y, yerr=error, scatter=False, fixed=f) for f in ({"slope": 1.9}, None))
    expected = stats.chi2.sf(simple - full, 1) if error == 1 else f_test(simple, full, 1, 22)
    assert compare(*fits).p_value == approx(expected)


def test_a_scatter_of_zero_with_equal_errors_is_tested_by_the_exact_chi_square():
    stack = 2 * X + np.outer([0.8, 1, 1.3], Y - 2 * X)
    found = compare(fit_line(X, stack, yerr=0.85, scatter=False), fit_line(X, stack, yerr=0.85))
    chi2 = np.array([squares(X**0, X, y=y) for y in stack]) / 0.85**2
    assert found.p_value == approx(np.where(chi2 > 22, stats.chi2.sf(chi2, 22), 1), rel=1e-4)
    assert found.p_value.max() == 1 and found.p_value.min() < 0.05


def test_a_scatter_that_comes_out_as_zero_leaves_the_f_test_exact():
    full = fit_line(X, Y, yerr=1.5)
    assert full.params["scatter"] == 0
    found = compare(fit_line(X, Y, yerr=1.5, fixed={"slope": 1.9}), full)
    assert found.p_value == approx(stats.linregress(X, Y - 1.9 * X).pvalue)


def test_with_x_errors_the_test_agrees_with_the_interval():
    full = fit_line(X, Y, 0.2, 0.5)
    for end in full.interval(0.9)["slope"]:
        simple = fit_line(X, Y, 0.2, 0.5, fixed={"slope": end})
        assert compare(simple, full).p_value == approx(0.1, rel=1e-3)


def test_one_line_against_one_for_each_group_gives_the_analysis_of_covariance():
    together = fit_line(X, Y, by=GROUP, shared="scatter")
    one, apart = squares(X**0, X), squares(GROUP, X**0, X, GROUP * X)
    assert compare(fit_line(X, Y), together).p_value == approx(f_test(one, apart, 2, 20))
    with pytest.raises(InputError, match="one group of a joint fit"):
        compare(together[0], together[1])


def test_groups_with_scatters_of_their_own():
    y = np.where(GROUP, 1 + 2 * X + 1.6 * (Y - 1 - 2 * X), Y)
    lines = [stats.linregress(X[g == GROUP], y[g == GROUP]) for g in (0, 1)]
    variances = np.array([line.stderr**2 for line in lines])
    welch = (lines[0].slope - lines[1].slope) ** 2 / variances.sum()
    dof = 10 * variances.sum() ** 2 / np.sum(variances**2)
    apart = fit_line(X, y, by=GROUP)
    found = compare(fit_line(X, y, by=GROUP, shared="slope"), apart)
    assert found.p_value == approx(stats.f.sf(welch, 1, dof), rel=0.03)
    # Eleven values with each line's sum of squares have its 10 degrees of freedom.
    unit = stats.zscore(np.arange(11.0))
    samples = [
        unit * squares(X[g == GROUP] ** 0, X[g == GROUP], y=y[g == GROUP]) ** 0.5 for g in (0, 1)
    ]
    found = compare(fit_line(X, y, by=GROUP, shared="scatter"), apart)
    assert found.p_value == approx(stats.bartlett(*samples).pvalue, rel=1e-3)


def test_curves_at_a_bound_and_with_parameters_that_vanish():
    y = 10 * np.exp(-X / 3) + 0.25 + 0.2 * (Y - 1 - 2 * X)

    def least(f, start):
        return np.sum((y - f(X, *optimize.curve_fit(f, X, y, start)[0])) ** 2)

    bare = least(lambda x, a, tau: a * np.exp(-x / tau), [10, 3])
    offset = least(lambda x, a, tau, c: a * np.exp(-x / tau) + c, [10, 3, 0])
    model, start = "a*exp(-x/tau) + c", {"a": 10, "tau": 3, "c": 0.1}
    full = fit_curve(model, X, y, start, bounds={"c": (0, None)})
    simple = fit_curve("top*exp(-rate*x)", X, y, {"top": 10, "rate": 0.3})
    assert compare(simple, full).p_value == approx(f_test(bare, offset, 1, 21) / 2, rel=1e-5)
    flat = compare(fit_line(X, y, fixed={"slope": 0}), full)
    assert np.isnan(flat.p_value) and flat.delta_aic > 50 and "do nothing" in flat.note


def test_a_likelihood_of_the_users():
    def log_prob(p, wait):
        return jnp.log(p["rate"]) - p["rate"] * wait

    waits, start = np.exp(Y - 1 - 2 * X), {"rate": 1.0}
    full = fit_likelihood(log_prob, waits, start)
    simple = fit_likelihood(log_prob, waits, start, fixed={"rate": 1})
    ratio = 2 * 24 * (waits.mean() - 1 - np.log(waits.mean()))
    assert compare(simple, full).p_value == approx(stats.chi2.sf(ratio, 1))


def test_fits_that_are_not_nested_get_only_an_aic():
    line, parabola = fit_line(X, Y), fit_polynomial(X, Y, 2)
    for simple, full, why in [
        (fit_line(np.sqrt(X), Y), parabola, "cannot reproduce"),
        (fit_line(np.sqrt(X), Y), line, "same number"),
        (fit_line(X, Y, yerr=1, scatter=False), fit_line(X, Y, yerr=0.5), "different errors"),
    ]:
        found = compare(simple, full)
        assert np.isnan(found.p_value) and why in " ".join(repr(found).split())
        assert found.delta_aic == approx(simple.aic - full.aic)


def test_an_exact_fit_has_no_p_value():
    assert "exact" in compare(fit_line(X, 2 * X), fit_polynomial(X, 2 * X, 2)).note


def test_mistakes_are_refused():
    line, parabola = fit_line(X, Y), fit_polynomial(X, Y, 2)
    for simple, full, message in [
        (fit_line(X, Y + 1), parabola, "different data"),
        (fit_line(X[1:], Y[1:]), parabola, "different data"),
        (fit_line(X, np.ma.array(Y, mask=X < 1)), parabola, "different rows"),
        (parabola, line, "simple one first"),
        (line, "parabola", "two fits"),
    ]:
        with pytest.raises(InputError, match=message):
            compare(simple, full)
