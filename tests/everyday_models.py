"""Twelve common curves at the scales on which they are measured."""

from typing import NamedTuple

import numpy as np
from scipy import optimize


class Model(NamedTuple):
    formula: str
    truth: dict
    #: The range of x; a third entry makes it logarithmic.
    ends: tuple
    #: The error, and its part that is a share of y.
    floor: float
    share: float = 0.0


def peak(k=""):
    return f"a{k}*exp(-(x - mu{k})**2/(2*sd{k}**2))"


MODELS = {
    "Gaussian": Model(f"{peak()} + c", {"a": 12, "mu": 6563, "sd": 2.5, "c": 40}, (6500, 6630), 1),
    "two Gaussians": Model(
        f"{peak(1)} + {peak(2)} + c",
        {"a1": 20, "mu1": 6561, "sd1": 1.8, "a2": 11, "mu2": 6566, "sd2": 2.4, "c": 5},
        (6540, 6590),
        0.5,
    ),
    "Lorentzian": Model(
        "a/(1 + ((x - x0)/w)**2) + c", {"a": 900, "x0": 520.7, "w": 1.6, "c": 60}, (500, 540), 20
    ),
    "decay": Model("a*exp(-x/tau) + c", {"a": 5000, "tau": 4e-9, "c": 120}, (0, 3e-8), 40),
    "double exponential": Model(
        "a1*exp(-x/t1) + a2*exp(-x/t2)", {"a1": 70, "t1": 12, "a2": 30, "t2": 150}, (0, 500), 0.5
    ),
    "logistic": Model(
        "low + (high - low)/(1 + (x/half)**hill)",
        {"low": 4, "high": 98, "half": 3e-7, "hill": 1.2},
        (1e-9, 1e-3, "log"),
        3,
    ),
    "Michaelis–Menten": Model("top*x/(k + x)", {"top": 2e-6, "k": 3e-4}, (1e-5, 3e-3), 5e-8),
    "power law": Model("a*x**b", {"a": 3e12, "b": -2.3}, (1e3, 1e6, "log"), 0, 0.08),
    "damped sine": Model(
        "a*exp(-x/tau)*sin(w*x + phase)",
        {"a": 3, "tau": 0.02, "w": 1400, "phase": 0.7},
        (0, 0.05),
        0.2,
    ),
    "Arrhenius": Model("a*exp(-e/(8.314*x))", {"a": 1e11, "e": 75000}, (290, 380), 0, 0.05),
    "broken line": Model(
        "a + b*(x - year) + c*maximum(x - year, 0)",
        {"a": 0.0, "b": 0.003, "year": 1974, "c": 0.016},
        (1900, 2020),
        0.1,
    ),
    "Schechter": Model(
        "phi*(x/star)**alpha*exp(-x/star)",
        {"phi": 5e-3, "star": 2e10, "alpha": -1.2},
        (1e8, 1e11, "log"),
        0,
        0.1,
    ),
}


def in_numpy(name):
    """The formulas above are Python too."""
    model = MODELS[name]
    return eval(f"lambda x, {', '.join(model.truth)}: {model.formula}", vars(np))


def draw(name, seed, n=100):
    model = MODELS[name]
    x = (np.geomspace if model.ends[2:] else np.linspace)(*model.ends[:2], n)
    y = in_numpy(name)(x, **model.truth)
    yerr = np.hypot(model.floor, model.share * y)
    return x, np.random.default_rng(seed).normal(y, yerr), yerr


def best_chi2(name, x, y, yerr):
    truth, curve = np.array([*MODELS[name].truth.values()], float), in_numpy(name)
    sizes = np.where(truth, abs(truth), 1)
    starts = [truth]
    if name == "broken line":  # it has a minimum between each pair of points
        starts = [np.r_[truth[:2], year, truth[3]] for year in (x[1:] + x[:-1])[40:85] / 2]
    found = (
        optimize.least_squares(
            lambda p: (y - curve(x, *p * sizes)) / yerr, start / sizes, method="lm"
        )
        for start in starts
    )
    return 2 * min(result.cost for result in found)
