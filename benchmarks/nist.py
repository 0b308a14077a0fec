"""NIST's 27 nonlinear problems with default settings: from both starts, none and random ones.

Usage: python benchmarks/nist.py FOLDER, where FOLDER holds NIST's .dat files.
"""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import bootfit

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from nist_models import MODELS, problem, score


def from_random_starts(folder, name, draws=30):
    """How many fits come within one standard error's deviance of the certified minimum."""
    table, x, y = problem(folder, name)
    best, rng = bootfit.fit_curve(MODELS[name], x, y, table[:, 2]), np.random.default_rng(1)
    spreads = np.resize([0.1, 0.4, 1], (draws, 1))
    starts, reached = table[:, 0] * np.exp(spreads * rng.normal(size=(draws, len(table)))), 0
    for start in starts:
        with suppress(bootfit.FitError):
            deviance = bootfit.fit_curve(MODELS[name], x, y, start).deviance
            reached += deviance < best.deviance * (1 + 1 / best.dof) + 1e-20
    return reached, draws


def main(folder, *names):
    digits = {True: [], False: []}
    print("problem    start  digits  in errors")
    for name in names or sorted(MODELS):
        for start in (0, 1, None):
            found = score(Path(folder), name, start)
            digits[start is None].append(max(found[0], 0) if found else 0)
            shown = "{:6.1f}  {:9.1f}".format(*found) if found else "reported as failed"
            print(f"{name:10} {'none' if start is None else start + 1:>5}  {shown}", flush=True)
    for blind, found in digits.items():
        passed, kind = np.sum(np.array(found) >= 4), "no start" if blind else "starts"
        print(f"{kind}: {passed} of {len(found)} with 4 digits; mean {np.mean(found):.2f}")
    reached, draws = np.sum([from_random_starts(Path(folder), n) for n in names or MODELS], 0)
    print(f"random starts: {reached} of {draws} at the best minimum")


if __name__ == "__main__":
    main(*sys.argv[1:])
