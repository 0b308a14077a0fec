"""The same answer on any devices and hosts, and after being killed."""

import errno
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import worker
from independent import simulate, values
from pytest import approx

from bootfit import FitWarning, InputError, fit_line, fit_surface, load
from bootfit.batch import (
    archive,
    checkpoint,
    cluster,
    memory,
    programs,
    replicates,
    resampling,
    run,
)
from bootfit.batch.devices import Placement


@pytest.fixture(scope="module")
def uninterrupted():
    return worker.run(devices=1)


@pytest.fixture(scope="module")
def fit():
    return fit_line(*simulate(30), likelihood="orthogonal")


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def workers(folder, count, *options):
    """One process, or two joined over loopback; none outlives the block."""
    command, address = [sys.executable, worker.__file__], free_address()
    processes = [
        subprocess.Popen(
            [*command, folder / f"{k}.npz", *options, *["--join", address, str(k)] * (count > 1)]
        )
        for k in range(count)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def finish(folder, count, *options):
    with workers(folder, count, *options) as processes:
        assert [process.wait(300) for process in processes] == [0] * count
    return [dict(np.load(folder / f"{k}.npz")) for k in range(count)]


def saved_items(folder):
    parts = [archive.read_archive(path, checkpoint.KIND)[2] for path in folder.glob("part-*.npz")]
    return np.concatenate([[], *(part["items"] for part in parts)])


def assert_same(found, wanted):
    # Replicates pooled across devices, or drawn differently, would be off by about one error.
    assert np.max(abs(found - wanted) / wanted.std(1, keepdims=True)) < 1e-5


@pytest.mark.parametrize(("count", "devices"), [(1, 4), (2, 1)])
def test_devices_and_hosts_agree(tmp_path, uninterrupted, count, devices):
    outputs = finish(tmp_path, count, "--devices", str(devices))
    assert sum(output["solved"] for output in outputs) == worker.REPLICATES
    for output in outputs:
        assert output["shares"] == approx(np.full(devices, 1000 / count / devices), abs=1)
        assert_same(output["samples"], uninterrupted)
        assert_same(output["batch"], worker.run_batch())


def test_killed_runs_resume_without_redoing_saved_work(tmp_path, uninterrupted):
    folder = tmp_path / "checkpoint"
    for count, pause in ((1, 0), (2, 0.3)):
        before = len(list(folder.glob("part-*")))
        with workers(tmp_path, count, "--checkpoint", folder, "--slow") as processes:
            deadline = time.monotonic() + 300
            while len(list(folder.glob("part-*"))) == before:
                assert time.monotonic() < deadline and processes[-1].poll() is None
                time.sleep(0.02)
            time.sleep(pause)
            processes[-1].kill()
    saved = saved_items(folder)
    assert 0 < len(saved) == len(set(saved)) < worker.REPLICATES
    (output,) = finish(tmp_path, 1, "--checkpoint", folder, "--devices", "4")
    assert output["solved"] == worker.REPLICATES - len(saved)
    assert_same(output["samples"], uninterrupted)


def test_a_run_is_extended_and_a_torn_file_recomputed(tmp_path, fit, uninterrupted):
    fit.bootstrap(100, seed=3, checkpoint=tmp_path)
    (first,) = tmp_path.iterdir()
    fit.bootstrap(300, seed=3, checkpoint=tmp_path)
    assert sorted(saved_items(tmp_path)) == list(range(300))
    first.write_bytes(first.read_bytes()[:-50])
    assert_same(
        values(fit.bootstrap(200, seed=3, checkpoint=tmp_path).samples), uninterrupted[:, :200]
    )


def test_a_folder_of_another_run_is_refused(tmp_path, fit):
    fit.bootstrap(10, checkpoint=tmp_path)
    others = {
        "seed": lambda: fit.bootstrap(10, seed=1, checkpoint=tmp_path),
        "method": lambda: fit.bootstrap(10, method="wild", checkpoint=tmp_path),
        "data": lambda: fit_line(*simulate(30, 1), likelihood="orthogonal").bootstrap(
            10, checkpoint=tmp_path
        ),
        "model": lambda: fit_line(*simulate(30), likelihood="orthogonal", pivot=1).bootstrap(
            10, checkpoint=tmp_path
        ),
        "kind of work": lambda: fit_line(*simulate(30), checkpoint=tmp_path),
    }
    for reason, call in others.items():
        with pytest.raises(InputError, match=f"its {reason} differs"):
            call()


def test_a_batch_resumes(tmp_path):
    columns = simulate(30, sets=(20,))
    first, second = (fit_line(*columns, checkpoint=tmp_path) for _ in range(2))
    assert len(saved_items(tmp_path)) == 20
    assert np.array_equal(first.cov, second.cov)


def test_ctrl_c_keeps_finished_work(tmp_path, fit, monkeypatch):
    solve = replicates.ReplicateSource.solve

    def interrupted(source, items):
        if items[0] > 60_000:
            raise KeyboardInterrupt
        return solve(source, items)

    monkeypatch.setattr(replicates, "CHUNKS_PER_BLOCK", 1)
    monkeypatch.setattr(replicates.ReplicateSource, "solve", interrupted)
    monkeypatch.setattr(Placement, "threads", 2)
    with pytest.raises(KeyboardInterrupt):
        fit.bootstrap(100_000, checkpoint=tmp_path)
    assert 30_000 < len(saved_items(tmp_path)) < 70_000


def test_a_full_disk_loses_nothing(tmp_path, fit, monkeypatch, uninterrupted):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fit.bootstrap(100, seed=3, checkpoint=tmp_path)
    monkeypatch.setattr(archive.os, "fsync", full)
    with pytest.warns(FitWarning, match="No space left"):
        boot = fit.bootstrap(200, seed=3, checkpoint=tmp_path)
    assert (len(list(tmp_path.iterdir())), len(saved_items(tmp_path))) == (1, 100)
    assert_same(values(boot.samples), uninterrupted[:, :200])


def test_the_command_runs_as_two_processes(tmp_path, fit):
    np.savetxt(tmp_path / "t.csv", np.transpose(simulate(30)), delimiter=",", header="x,y,dx,dy")
    words = "-m bootfit line t.csv --x x --y y --xerr dx --yerr dy --likelihood orthogonal"
    words += f" --bootstrap 2000 --save b.npz --distributed --coordinator {free_address()}"
    # The second finds its place as it would under Open MPI 5.
    mpi = {
        f"OMPI_COMM_WORLD_{k}": v for k, v in (("SIZE", "2"), ("RANK", "1"), ("LOCAL_SIZE", "2"))
    }
    processes = [
        subprocess.Popen(
            [sys.executable, *(words + place).split()],
            cwd=tmp_path,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
        )
        for place, environment in ((" --processes 2 --process-id 0", {}), ("", mpi))
    ]
    try:
        printed = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    assert b"slope" in printed[0] and printed[1] == b""
    assert_same(values(load(tmp_path / "b.npz").samples), values(fit.bootstrap(2000).samples))


def test_processes_on_one_host_get_a_card_each():
    seats = ["a ", "b ", "a ", "c 0,1", "c 2,3", "c 0,1", "d 0", "d 0"]
    cards = [cluster.own_cards(seats, process) for process in range(len(seats))]
    assert cards == ["0", "all", "1", "0", "all", "1", "all", "all"]


@pytest.mark.parametrize(
    ("line", "tree", "name"),
    [("0::", "", "memory.max"), ("9:memory:", "memory", "memory.limit_in_bytes")],
)
def test_a_parent_control_group_sets_the_limit(tmp_path, monkeypatch, fit, line, tree, name):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"3:cpu:/other\n{line}/slurm/job_7/step_0\n")
    (step := tmp_path / "sys/fs/cgroup" / tree / "slurm/job_7/step_0").mkdir(parents=True)
    (step / name).write_text("max\n")
    (step.parent / name).write_text(f"{2**30}\n")
    limits = memory.group_limits
    monkeypatch.setattr(memory, "group_limits", lambda _: limits(tmp_path))
    monkeypatch.setattr(memory, "_capacity", memory._capacity.__wrapped__)
    with pytest.raises(InputError, match=r"this machine has 1\.0 GiB"):
        fit.bootstrap(10**8)


def test_the_search_for_a_law_in_the_errors_counts_as_memory(monkeypatch):
    monkeypatch.setattr(memory, "_capacity", lambda: 50e6)
    x, y = np.random.default_rng(0).uniform(5, 20, (2, 10**5))
    with pytest.raises(InputError, match="GiB of memory"):
        fit_line(x, x + y, 0.1 * x, 0.1 * y)


def test_chunks_shrink_until_they_fit(monkeypatch, uninterrupted):
    launch, widths, room = Placement.launch, [], [np.inf]

    def limited(placement, function, shared, lanes, **static):
        if function is resampling.refine_span:
            widths.append(static["width"])
            if static["width"] > room[0]:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
            room[0] = min(room[0], 1500)  # as when another job takes a part of the card
        return launch(placement, function, shared, lanes, **static)

    monkeypatch.setattr(Placement, "launch", limited)
    monkeypatch.setattr(Placement, "threads", 2)
    assert_same(worker.run(), uninterrupted)
    assert widths == [2000, 2000, *[1000] * (len(widths) - 2)]
    room[0] = 0
    with pytest.raises(MemoryError, match="too little free memory"):
        worker.run()


@pytest.mark.parametrize("total", [5000, 10**6])
def test_a_kill_would_lose_under_five_seconds(tmp_path, monkeypatch, total):
    """One block of a minute's work, on a clock that only the work moves."""
    now, saved_at, seconds_each = [0.0], [0.0], 60 / total
    clock = SimpleNamespace(monotonic=lambda: now[0])
    for module in (run, checkpoint):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(checkpoint, "write_archive", lambda *_: saved_at.append(now[0]))
    monkeypatch.setattr(run.Run, "_in_threads", lambda _, do, blocks: (do(b) for b in blocks))

    def work(items):
        now[0] += 0.05 + seconds_each * len(items)
        return {"number": items}

    results = {"number": np.zeros(total, int)}
    run.Run(Placement.choose(), tmp_path).fill(results, lambda: [(range(total), work)], "")
    assert np.array_equal(results["number"], np.arange(total))
    assert np.diff(saved_at).max() < 5 and saved_at[-1] == now[0] < 70


def test_programs_lower_for_cuda_without_callbacks(monkeypatch):
    launch, lowered = Placement.launch, {}

    def exporting(placement, function, shared, lanes, **static):
        program = jax.jit(lambda: function(shared, lanes, **static))
        lowered[function] = jax.export.export(program, platforms=["cuda"])().mlir_module()
        assert not re.search(r"custom_call @\w*callback", lowered[function])
        return launch(placement, function, shared, lanes, **static)

    monkeypatch.setattr(Placement, "launch", exporting)
    x, y, dx, dy = simulate(30)
    fit_line(x, y, dx, dy).bootstrap(10)
    fit_surface(x, dx, y).bootstrap(10)
    assert set(lowered) == {programs.standardise, programs.find_optima, resampling.refine_span}


def test_a_gpu_agrees_with_the_cpu(fit):
    if jax.default_backend() != "gpu":
        pytest.skip("JAX sees no GPU on this machine")
    on_cpu = fit_line(*simulate(30), likelihood="orthogonal", devices="cpu")
    assert values(fit.params) == approx(values(on_cpu.params))
    assert_same(values(fit.bootstrap(20_000).samples), values(on_cpu.bootstrap(20_000).samples))
