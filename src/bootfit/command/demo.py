"""``bootfit demo``: a simulated survey with the flaws of a real one."""

from argparse import Namespace
from pathlib import Path

import numpy as np

import bootfit
from bootfit.command.outputs import require_writable, save_figure

TRUTHS = {"intercept": 20.0, "slope": 2.0}
PIVOT, SCATTER, POINTS, OUTLIERS, REPLICATES = 10.0, 3.0, 200, 8, 10_000
STORY = f"""\
Simulated: {POINTS} points on y = 20 + 2 (x - 10), with some scatter and {OUTLIERS} outliers.
The errors in x are quoted as 20% of the measured value, which biases the usual fits.

>>> fit = bootfit.fit_line(x, y, xerr, yerr, pivot=10, robust=True)
>>> fit.bootstrap({REPLICATES:_})
"""


def run(args: Namespace) -> int:
    folder = Path(args.output)
    folder.mkdir(parents=True, exist_ok=True)
    require_writable(folder, "--output")
    print(STORY, flush=True)

    x, y, xerr, yerr = survey()
    fit = bootfit.fit_line(x, y, xerr, yerr, pivot=PIVOT, robust=True)
    boot = fit.bootstrap(REPLICATES)
    print(boot, "\n", sep="")
    print(f"The true slope is 2; least squares gives {np.polyfit(x, y, 1)[0]:.2f}.", flush=True)

    save_figure(folder / "fit.png", "curve", fit)
    save_figure(folder / "corner.png", "corner", boot, truths=TRUTHS)
    print(f"Saved fit.png and corner.png in {folder}")
    return 0


def survey() -> tuple[np.ndarray, ...]:
    random = np.random.RandomState(0)  # its stream never changes
    true_x, yerr = random.uniform(2, 25, POINTS), random.uniform(1, 2, POINTS)
    mean = TRUTHS["intercept"] + TRUTHS["slope"] * (true_x - PIVOT)
    x, y = (
        random.normal(true_x, 0.2 * true_x),
        random.normal(mean, np.hypot(SCATTER, yerr)),
    )
    y[:OUTLIERS] += random.choice([-1, 1], OUTLIERS) * random.uniform(20, 40, OUTLIERS)
    return x, y, 0.2 * x, yerr
