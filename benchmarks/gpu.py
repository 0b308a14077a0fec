"""On a GPU: agreement with the CPU, then throughput beside the peers and the card's own floors.

Usage: python benchmarks/gpu.py [--rehearse]

--rehearse runs the same steps, small, on whatever device there is.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import peers
from gpu_jobs import JOBS
from workloads import disagreement, line, values, warm, with_variances

import bootfit

PIXELS = tuple(np.mgrid[-2:3.0, -2:3.0].reshape(2, -1))
SPOT_START, SPOT_ERROR = [80.0, 0.0, 0.0, 1.0, 8.0], 3.0


def spot(x, height, row, column, width, base, xp=jnp):
    return base + height * xp.exp(-((x[0] - row) ** 2 + (x[1] - column) ** 2) / (2 * width**2))


def spots(count):
    rng = np.random.default_rng(0)
    truth = rng.uniform([80, -0.5, -0.5, 0.9, 5], [120, 0.5, 0.5, 1.2, 15], (count, 5)).T[..., None]
    return spot(PIXELS, *truth, xp=np) + SPOT_ERROR * rng.normal(size=(count, 25))


def fit_spots(sets, **options):
    return bootfit.fit_curve(spot, PIXELS, sets, SPOT_START, yerr=SPOT_ERROR, **options)


def check_against_cpu(columns, sets):
    def replicates(**options):
        fit = bootfit.fit_line(*columns, likelihood="orthogonal", devices=options.get("devices"))
        return values(fit.bootstrap(20_000, **options).samples)

    reference, on_cpu = replicates(devices="cpu"), fit_spots(sets, devices="cpu")
    for dtype, limit in (("float64", 1e-3), ("float32", 1e-2)):
        lines = np.max(abs(replicates(dtype=dtype) - reference) / reference.std(1, keepdims=True))
        curves = values(fit_spots(sets, dtype=dtype).params) - values(on_cpu.params)
        curves = np.max(abs(curves) / values(on_cpu.stderr))
        print(f"{dtype}: most errors from the CPU's: replicates {lines:.0e}, spots {curves:.0e}")
        assert max(lines, curves) < limit


def print_floors(size):
    matrix, vector = jnp.ones((size, size)), jnp.ones(4 * size**2)
    flops = 2 * size**3 / warm(lambda: (matrix @ matrix).block_until_ready())
    bandwidth = 2 * vector.nbytes / warm(lambda: (vector + 1).block_until_ready())
    print(f"measured: {flops / 1e12:.3g} TFLOP/s in float64, {bandwidth / 1e9:,.0f} GB/s")
    # About 60 operations for a row's derivatives, over 4 passes for a replicate and 6 for a spot.
    for job, rows, passes in (("replicates", 100, 4), ("spots", 25, 6)):
        arithmetic, memory = flops / (60 * rows * passes), bandwidth / (8 * rows * passes)
        print(f"floors for {job}/s: arithmetic {arithmetic:.2g}, memory {memory:.2g}")


def print_jobs(card_share, cpu_share):
    """Each job on the card and on its host's cores, which take a smaller share to end sooner."""
    print("| job | per second | on the host's CPU | ratio | most apart |\n" + "|---" * 5 + "|")
    for name, job in JOBS.items():
        count, few = (max(int(job.count * share), 20) for share in (card_share, cpu_share))
        rate, small = count / warm(job.prepared(count), 2), job.prepared(few)
        on_cpu = few / warm(partial(small, devices="cpu"), 1)
        (ours, _), (theirs, errors) = map(job.answers, (small(), small(devices="cpu")))
        assert np.array_equal(np.isnan(ours), np.isnan(theirs))
        apart = np.nanmax(abs(ours - theirs) / np.where(errors > 0, errors, 1))
        print(f"| {name} | {rate:.2g} | {on_cpu:.2g} | {rate / on_cpu:,.1f}× | {apart:.0e} |")


def main(rehearse):
    jax.config.update("jax_enable_x64", True)
    if jax.default_backend() != "gpu" and not rehearse:
        sys.exit("JAX sees no GPU here; see docs/clusters.md for the CUDA install")
    print(f"{len(jax.devices())} × {jax.devices()[0].device_kind}, jax {jax.__version__}")
    replicates, count, chunk = (
        (10**5, 10**4, 10**3) if rehearse else (2 * 10**7, 4 * 10**6, 2 * 10**5)
    )
    columns, sets = line(100), spots(count)
    check_against_cpu(columns, sets[:5000])
    print_floors(512 if rehearse else 8192)

    fit = bootfit.fit_line(*columns, likelihood="orthogonal")
    for dtype in ("float64", "float32"):
        rate = replicates / warm(partial(fit.bootstrap, replicates, dtype=dtype), 2)
        print(f"bootfit, {dtype}: {rate:.2g} replicates/s")
        rate = count / warm(partial(fit_spots, sets, dtype=dtype), 2)
        print(f"bootfit, {dtype}: {rate:.2g} spots/s, transfers included")
    peer = peers.Optimistix(
        peers.orthogonal_terms, with_variances(columns), values(fit.params), 100 * chunk
    )
    print(f"optimistix: {4 * chunk / warm(partial(peer.replicates, 4), 2):.2g} replicates/s")
    marquardt = partial(
        peers.levenberg_marquardt(spot, PIXELS, SPOT_START, SPOT_ERROR, chunk), sets
    )
    ours = fit_spots(sets)
    apart = disagreement(values(ours.params).T, marquardt()[0], values(ours.stderr).T)
    print(f"jaxopt: {count / warm(marquardt, 2):.2g} spots/s with transfers; {apart:.0e} apart")
    print_jobs(*((1e-3, 1e-3) if rehearse else (1, 0.1)))


if __name__ == "__main__":
    main("--rehearse" in sys.argv)
