"""Compile the default chunks for an H100, with no card, and print what they would need.

Usage: python benchmarks/gpu_programs.py [JOB ...] [--dump FOLDER]

It needs JAX's CUDA plugin and NVIDIA's compiler, but no driver; docs/clusters.md has the commands.
Nothing runs on a card, so there are no times. A pass is one turn of the solver's loop, and its
kernels are those of the loop's body + those of its test.
"""

import argparse
import re
import tempfile
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
from gpu_jobs import JOBS, Batch
from jax.experimental import topologies

from bootfit.batch import devices
from bootfit.batch.designs import Scheme
from bootfit.batch.replicates import ReplicateSource
from bootfit.batch.run import Run
from bootfit.batch.searches import solve_all

CARD_BYTES = 84_942_979_072
#: JAX takes this share of a card by default.
POOL = 0.75
LIMITS = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": CARD_BYTES,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}
NO_WORK = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")
BYTES = {"f64": 8, "s64": 8, "u64": 8, "f32": 4, "s32": 4, "u32": 4}


def h100():
    limits = " ".join(f"{name}: {value}" for name, value in LIMITS.items())
    config = f'gpu_device_info {{ {limits} }} platform_name: "CUDA"'
    config += " dnn_version_info { major: 9 minor: 10 }"
    return topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1")


class Captured(Exception):
    """Carries the recipe of the program that was asked for."""


class Pretend(devices.Placement):
    """Sizes chunks as on the card, and runs on the CPU whatever comes before the main program."""

    memory = devices.MEMORY_SHARE * POOL * CARD_BYTES / 3

    def keep(self, shared):
        return shared

    def launch(self, function, shared, lanes, **static):
        if function.__name__ in ("refine_span", "find_optima"):
            raise Captured(self.recipe(function, shared, lanes, static)[0])
        return devices.to_host(devices.Placement.choose().launch(function, shared, lanes, **static))


def main_work(kind):
    """A fit, and the call on its job that launches the main program."""
    if isinstance(kind, Batch):
        batch = kind.prepared(min(kind.count, 400_000))()
        return batch, lambda job: solve_all(job, Run(job.placement))
    fit, only = kind.make(), np.zeros(1, int)
    given = fit._solved.fits, Scheme(kind.method), 10**9, only, 1, {0: False}
    return fit, lambda job: ReplicateSource(job, *given).solve(range(1))


class Program:
    """The compiler's output, as the instructions of each computation."""

    def __init__(self, text):
        self.bodies = {}
        for line in text.splitlines():
            if header := re.match(r"(?:ENTRY )?%(\S+) \(.*\{$", line):
                body = self.bodies[header[1]] = []
            elif found := re.match(r"\s+(?:ROOT )?%\S+ = (.*?) ([a-z-]+)\((.*)", line):
                body.append(found.groups())
        self.entry = re.search(r"^ENTRY %(\S+)", text, re.M)[1]

    def kernels(self, name):
        """The shapes that each kernel or copy writes, on the costliest branch of any choice."""
        found = []
        for shapes, operation, rest in self.bodies[name]:
            if operation == "conditional":
                names = re.findall(r"%([\w.-]+)", re.search(r"computations?=(.*)", rest)[1])
                branches = [self.kernels(branch) for branch in names if branch in self.bodies]
                found += max(branches, key=lambda kernels: (written(kernels), len(kernels)))
            elif operation == "while":
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
                found += self.kernels(body_of(rest)) * int(trips[1] if trips else 1)
            elif operation not in NO_WORK:
                arrays = re.findall(r"(\w+)\[([\d,]*)\]", shapes)
                found.append([(t, prod(map(int, filter(None, s.split(","))))) for t, s in arrays])
        return found

    def solver_loop(self, name, outer=None):
        """The body and test of the innermost loop whose number of turns depends on the data."""
        loops = [
            rest
            for _, operation, rest in self.bodies[name]
            if operation == "while" and "known_trip_count" not in rest
        ]
        if not loops:
            return name, re.search(r"condition=%([\w.-]+)", outer)[1]
        largest = max(loops, key=lambda loop: len(self.kernels(body_of(loop))))
        return self.solver_loop(body_of(largest), largest)


def body_of(loop):
    return re.search(r"body=%([\w.-]+)", loop)[1]


def written(kernels):
    return sum(BYTES.get(kind, 1) * size for arrays in kernels for kind, size in arrays)


def report(name, card, dump):
    fit, work = main_work(JOBS[name])
    job = replace(fit._solved.job, placement=Pretend(card))
    with devices.double_precision(), tempfile.TemporaryDirectory() as folder:
        try:
            work(job)
        except Captured as captured:
            (recipe,) = captured.args
        text = recipe.trace()[0].lower().compile({"xla_dump_to": folder}).as_text()
        usage = next(Path(folder).glob("*memory-usage-report*")).read_text()
    if dump:
        Path(dump, f"{name}.txt").write_text(text)
    memory, program = int(re.search(r"Total bytes\D*(\d+)", usage)[1]), Program(text)
    kernels, test = map(program.kernels, program.solver_loop(program.entry))
    points = recipe.width * int(job.dataset.sizes[0])
    large = sum(size // points for arrays in kernels for _, size in arrays)
    share = job.placement.threads * memory / CARD_BYTES
    cells = (
        f"{recipe.width:,}",
        f"{memory / 2**30:.2f}",
        f"{share:.0%}",
        f"{len(kernels)} + {len(test)}",
        large,
    )
    print(
        "|", " | ".join(map(str, (name, *cells, f"{written(kernels) / 1e6:,.0f}"))), "|", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--dump", help="a folder for the compiled programs' text")
    arguments = parser.parse_args()
    print("| job | lanes | GiB | share of the card in flight | kernels a pass", end="")
    print(" | lanes × rows arrays a pass | MB written a pass |\n" + "|---" * 7 + "|")
    for name in arguments.jobs or JOBS:
        report(name, tuple(h100().devices), arguments.dump)
