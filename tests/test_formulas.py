"""Curves written as text."""

import builtins
import pickle

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import special

import bootfit
from bootfit import InputError, fit_curve, functions
from bootfit.models.formula import FUNCTIONS, Formula

X = np.linspace(0.5, 4, 20)
Y = np.random.default_rng(0).normal(3 * np.exp(-X / 2), 0.05)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("y = -x^2 + a", 2 - X**2),
        ("a**-x**2", 2.0 ** -(X**2)),
        ("f(x) = a/x/2 − 1e-1×x²", 1 / X - 0.1 * X**2),
        ("(-x)^3*a", -2 * X**3),
        ("np.sin(pi*x)*a", 2 * np.sin(np.pi * X)),
        ("where(x < a, 1, ln(x)) + (x >= 3)", np.where(X < 2, 1, np.log(X)) + (X >= 3)),
    ],
)
def test_notation(text, wanted):
    assert Formula(text)(X, a=2.0) == approx(wanted)


def test_any_name_may_be_a_parameter():
    assert Formula("lambda*gamma(gamma*x) + τ + e").parameters == ("lambda", "gamma", "τ", "e")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2x + a", "'x' after '2', where it needs an operator"),
        ("a*(x + 1", r"ends where it needs an operator or \)"),
        ("a(x)", r"write a\*"),
        ("a*exp(x, 2)", "exp takes 1"),
        ("a*t", "does not use x"),
        ("2*x", "has 0 parameters"),
        ("__import__('os')", "not among its functions"),
        ("a*x.real", "has '.'"),
        ("(" * 500 + "a*x" + ")" * 500, "nested"),
        ("a*x" + "+x" * 1000, "limit is 2,000"),
    ],
    ids=range(10),
)
def test_mistakes(text, message):
    with pytest.raises(InputError, match=message):
        fit_curve(text, X, Y)


WORDS = ["x", "a", "b", "2", "0", "1e999", "9", "pi", "lambda", "import", "eval", "__class__"]
SIGNS = [*"+-*/^(),.<>[]=;:'\"\n ", "**"]
EXPRESSIONS = st.recursive(
    st.sampled_from(WORDS),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+-*/^<"]), inner)
        | st.builds("{}({})".format, st.sampled_from(sorted(FUNCTIONS)), inner)
    ),
    max_leaves=6,
)


@given(
    st.text(max_size=30)
    | st.lists(st.sampled_from(WORDS + SIGNS)).map("".join)
    | EXPRESSIONS.map("a*x + {}".format)
)
@settings(max_examples=300, deadline=None, derandomize=True)
def test_any_text_is_a_curve_or_a_clear_error_and_runs_no_code(text):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("eval", "exec", "compile", "__import__"):
            patch.setattr(builtins, name, None)
        try:
            formula = Formula(text)
        except InputError as error:
            formula = error
    if isinstance(formula, InputError):
        assert "formula" in str(formula)
    else:
        traced = jax.eval_shape(formula, X, **dict.fromkeys(formula.parameters, 1.0))
        assert traced.shape == X.shape


def test_a_saved_formula_needs_no_function(tmp_path):
    fit = fit_curve("amp*exp(-t/tau)", "t", "y", data={"t": X, "y": Y})
    assert fit.names == ("amp", "tau") and "Model: amp*exp(-t/tau)" in str(fit)
    fit.save(tmp_path / "fit.npz")
    for copy in (bootfit.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit))):
        assert copy.predict(1.0) == fit.predict(1.0) and str(copy) == str(fit)
    with pytest.raises(InputError, match="start names 'tua'"):
        fit_curve("amp*exp(-x/tau)", X, Y, {"tua": 1})


def test_several_variables():
    for x, text in (({"u": X, "v": Y}, "a*v + b*u"), ((X, Y), "a*x2 + b*x1")):
        assert fit_curve(text, x, 2 * Y - X).params == approx({"a": 2, "b": -1})


def test_line_shapes_match_scipy():
    x = np.r_[-np.geomspace(1e-3, 1e3, 40), 0]
    for sigma, gamma in ((1, 1), (0.01, 3), (2, 1e-3)):
        wanted = special.voigt_profile(x, sigma, gamma)
        assert np.asarray(functions.voigt(x, sigma, gamma)) == approx(wanted, rel=1e-8)
    bend = jax.grad(jax.grad(lambda s: functions.voigt(0.7, s, 0.5)))(1.0)
    assert bend == approx(
        np.diff(special.voigt_profile(0.7, [0.999, 1, 1.001], 0.5), 2)[0] / 1e-6, rel=1e-4
    )
    assert np.asarray(functions.erfcx(-x - 3)) == approx(special.erfcx(-x - 3), rel=1e-12)
    assert np.asarray(functions.gaussian(x, 2)) == approx(special.voigt_profile(x, 2, 0))
    assert np.asarray(functions.lorentzian(x, 2)) == approx(special.voigt_profile(x, 0, 2))
