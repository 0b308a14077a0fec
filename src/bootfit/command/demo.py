"""``bootfit demo``: the example of Bill Chen's "Linear fit using maximum likelihood" (2022)."""

from argparse import Namespace
from pathlib import Path

import numpy as np

import bootfit
from bootfit.command.outputs import require_writable, save_figure

TRUTHS = {"intercept": 0.0, "slope": 1.0, "scatter": 2.0}


def run(args: Namespace) -> int:
    folder = Path(args.output)
    folder.mkdir(parents=True, exist_ok=True)
    require_writable(folder, "--output")
    print("Simulated: y = x with a scatter of 2, and errors of 1 in x and y.\n", flush=True)

    # The draws follow the notebook's, so that the numbers can be compared with its own.
    random = np.random.RandomState(0)
    random.normal(size=100)
    true_x = 30 * random.uniform(size=100) - 15
    true_y = true_x + 2 * random.normal(size=100)
    x, y = true_x + random.normal(size=100), true_y + random.normal(size=100)
    fit = bootfit.fit_line(x, y, np.ones(100), np.ones(100), likelihood="orthogonal")
    boot = fit.bootstrap(indices=random.randint(0, 100, (1000, 100)))
    print(boot, "\n\nBootstrap mean ± sd", sep="")
    for name, samples in boot.samples.items():
        print(f"{name:10}{np.nanmean(samples):7.3f} ± {np.nanstd(samples):.3f}", flush=True)

    u, v = random.uniform(-3, 3, (2, 120))
    z = 10 - (u - 0.5) ** 2 - 0.6 * (v + 0.25) ** 2 + 0.4 * u * v + random.normal(size=120)
    save_figure(folder / "fit.png", "curve", fit)
    save_figure(folder / "corner.png", "corner", boot, truths=TRUTHS)
    save_figure(folder / "surface.png", "surface", bootfit.fit_surface(u, v, z, degree=2))
    print(f"\nSaved fit.png, corner.png and surface.png in {folder}")
    return 0
