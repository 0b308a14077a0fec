"""A bootstrap and a batch in a process of their own, for the tests of devices and hosts."""

import argparse
import time

import jax
import numpy as np
from independent import simulate, values

import bootfit
from bootfit.batch import checkpoint, replicates, resampling
from bootfit.batch.cluster import join_cluster
from bootfit.batch.devices import Placement

REPLICATES, SETS = 40_003, 203


def run(**options):
    fit = bootfit.fit_line(*simulate(30), likelihood="orthogonal")
    return values(fit.bootstrap(REPLICATES, seed=3, **options).samples)


def run_batch():
    x, y, dx, dy = simulate(30, sets=(SETS,))
    return values(bootfit.fit_line(x, y, dx, dy, likelihood="orthogonal").params)


def shares_of_devices():
    """How many of 1,000 replicates each device is given."""
    launch, counts = Placement.launch, []

    def counting(placement, function, shared, lanes, **static):
        counts.extend([lanes.count] if function is resampling.refine_span else [])
        return launch(placement, function, shared, lanes, **static)

    fit = bootfit.fit_line(*simulate(30), likelihood="orthogonal")
    fit.bootstrap(2)  # the pilot
    Placement.launch = counting
    fit.bootstrap(1000)
    return np.sum(counts, 0)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("output")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--join", nargs=2, metavar=("ADDRESS", "PROCESS"))
    parser.add_argument("--checkpoint")
    parser.add_argument("--slow", action="store_true", help="leave time to be killed")
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", arguments.devices)
    if arguments.join:
        address, process = arguments.join
        join_cluster(address, 2, int(process))

    solve, solved = replicates.ReplicateSource.solve, []

    def counting(source, items):
        solved.append(len(items))
        time.sleep(0.5 * arguments.slow)
        return solve(source, items)

    replicates.ReplicateSource.solve = counting
    replicates.CHUNKS_PER_BLOCK, checkpoint.SECONDS_BETWEEN_WRITES = 1, 0.0
    samples = run(checkpoint=arguments.checkpoint)
    batch = [] if arguments.checkpoint else run_batch()
    found = {"samples": samples, "batch": batch, "solved": sum(solved)}
    np.savez(arguments.output, **found, shares=[] if arguments.checkpoint else shares_of_devices())


if __name__ == "__main__":
    main()
