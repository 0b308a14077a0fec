"""The 27 nonlinear models of NIST's Statistical Reference Datasets."""

import jax.numpy as jnp
import numpy as np
from independent import digits, read_nist, values
from jax.numpy import cos, exp, pi, sin

import bootfit


def saturation(x, *b):
    return b[0] * (1 - exp(-b[1] * x))


def chwirut(x, *b):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def lanczos(x, *b):
    return sum(b[k] * exp(-b[k + 1] * x) for k in (0, 2, 4))


def gauss(x, *b):
    peaks = sum(b[k] * exp(-((x - b[k + 1]) ** 2) / b[k + 2] ** 2) for k in (2, 5))
    return b[0] * exp(-b[1] * x) + peaks


def rational(x, *b):
    top = (len(b) + 1) // 2
    above = sum(c * x**k for k, c in enumerate(b[:top]))
    return above / (1 + sum(c * x**k for k, c in enumerate(b[top:], 1)))


def enso(x, *b):
    cycles = ((12, *b[1:3]), b[3:6], b[6:9])
    return b[0] + sum(c * cos(2 * pi * x / t) + s * sin(2 * pi * x / t) for t, c, s in cycles)


MODELS = {
    "Bennett5": lambda x, *b: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda x, *b: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda x, *b: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    **dict.fromkeys(["Gauss1", "Gauss2", "Gauss3"], gauss),
    **dict.fromkeys(["Hahn1", "Kirby2", "Thurber"], rational),
    **dict.fromkeys(["Lanczos1", "Lanczos2", "Lanczos3"], lanczos),
    "MGH09": lambda x, *b: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda x, *b: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda x, *b: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": saturation,
    "Misra1b": lambda x, *b: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda x, *b: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda x, *b: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda x, *b: b[0] - b[1] * x[0] * exp(-b[2] * x[1]),
    "Rat42": lambda x, *b: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda x, *b: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda x, *b: b[0] - b[1] * x - jnp.arctan(b[2] / (x - b[3])) / pi,
}


def problem(folder, name):
    """The table of starts and certified values, x and y."""
    table, (y, *x) = read_nist(folder / f"{name}.dat")
    return (table, tuple(x), np.log(y)) if name == "Nelson" else (table, x[0], y)


def score(folder, name, start):
    """Correct digits in the parameters and in their errors, or None if the fit says it failed."""
    table, x, y = problem(folder, name)
    try:
        given = [None] * len(table) if start is None else table[:, start]
        fit = bootfit.fit_curve(MODELS[name], x, y, given)
    except bootfit.FitError:
        return None
    if start is None and name in ("ENSO", "MGH17"):  # their components are not in ascending order
        found, certified = (np.sort(abs(v)) for v in (values(fit.params), table[:, 2]))
        return digits(found, certified), digits(np.sort(values(fit.stderr)), np.sort(table[:, 3]))
    return digits(values(fit.params), table[:, 2]), digits(values(fit.stderr), table[:, 3])
