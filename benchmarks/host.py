"""What a bootstrap would cost the host if the cards took no time, and how it shares out the work.

Usage: python benchmarks/host.py

Chunks have an H100's sizes. In place of the cards, every launch returns one stored answer, so the
time is that of the planning, the checks and the filling of the results.
"""

from functools import cache
from unittest.mock import patch

import jax
import numpy as np
from gpu_programs import Pretend
from workloads import line, warm

import bootfit
from bootfit.batch import resampling
from bootfit.batch.devices import Placement

jax.config.update("jax_num_cpu_devices", 8)


@cache
def answer(devices, most, width):
    theta = np.ones((devices, most, width))
    return resampling.Outcome(theta, theta.copy(), np.zeros((devices, most), np.uint8))


def host_cost(fit, replicates, devices):
    """Seconds for each replicate, and the largest device's share over an equal one."""
    launch, shares = Placement.launch, np.zeros(devices)

    def instant(placement, function, shared, lanes, **static):
        if function is not resampling.refine_span:
            return launch(placement, function, shared, lanes, **static)
        shares[:] += lanes.count
        return answer(devices, static["most"], len(fit.params))

    with patch.multiple(Placement, launch=instant, on_cpu=False, memory=Pretend.memory):
        seconds = warm(lambda: fit.bootstrap(replicates, devices=devices, progress=False))
    return seconds / replicates, shares.max() / shares.mean()


if __name__ == "__main__":
    fit = bootfit.fit_line(*line(100), likelihood="orthogonal", devices=1)
    print("| devices | replicates | host time for each | largest share |\n|---|---|---|---|")
    for devices, replicates in ((1, 2 * 10**7), (8, 2 * 10**7), (8, 10**5), (8, 1000)):
        seconds, share = host_cost(fit, replicates, devices)
        print(f"| {devices} | {replicates:,} | {seconds * 1e9:,.0f} ns | {share:.3f} |", flush=True)
