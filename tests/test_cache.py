"""Compiled programs on disk: found again, never confused, and harmless when spoilt."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

from bootfit import models
from bootfit.batch import cache, executables, keys
from bootfit.batch.devices import Placement, double_precision
from bootfit.batch.programs import at_optima
from bootfit.batch.statistics import residuals
from bootfit.models.tracing import trace

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
CPU = tuple(jax.devices("cpu")[:1])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return cache.folder()


def doubled(_, lanes):
    return {"twice": 2 * lanes}


doubled.__module__ = executables.__name__


@pytest.fixture
def compiles(compilations, monkeypatch):
    """Runs a small program as a new process would, and says whether it had to compile it."""
    monkeypatch.setattr(executables, "_program", executables._program.__wrapped__)
    monkeypatch.setattr(executables, "doubled", doubled, raising=False)  # only our own is kept

    def run():
        compilations.clear()
        with double_precision():
            assert Placement(CPU).launch(doubled, None, np.arange(3.0))["twice"][2] == 4
        return bool(compilations)

    return run


def test_a_second_process_traces_nothing_and_agrees():
    script = """
import sys, numpy as np, bootfit
x = np.arange(30.0)
fit = bootfit.fit_polynomial(x, np.sin(x), 2)
print(fit.params["x^2"], fit.bootstrap(100).stderr["x"], "jaxopt" in sys.modules)
"""
    run = partial(subprocess.run, [sys.executable, "-c", script], capture_output=True, check=True)
    first, second = (run().stdout.split() for _ in range(2))
    assert second == [*first[:2], b"False"]
    assert float(second[0]) == approx(np.polyfit(np.arange(30), np.sin(np.arange(30)), 2)[0])


@pytest.mark.parametrize("spoil", ["flip", "cut", "empty", "foreign", "unloadable"])
def test_a_spoilt_entry_is_compiled_again(folder, compiles, spoil):
    assert [compiles(), compiles()] == [True, False]
    (entry,) = folder.iterdir()
    stored = bytearray(entry.read_bytes())
    stored[len(stored) // 2] ^= 1
    cache.write("another", b"program")
    if spoil == "unloadable":
        cache.write(entry.name, pickle.dumps("no program"))
    else:
        foreign = (folder / "another").read_bytes()
        spoilt = {"flip": stored, "cut": entry.read_bytes()[:-9], "empty": b"", "foreign": foreign}
        entry.write_bytes(spoilt[spoil])
    assert [compiles(), compiles()] == [True, False]


@posix
def test_what_others_could_change_is_not_used(folder, compiles):
    compiles()
    (entry,) = folder.iterdir()
    modes = [path.stat().st_mode & 0o777 for path in (folder.parent, folder, entry)]
    assert modes == [0o700, 0o700, 0o600]
    for path, mode in zip((folder.parent, folder, entry), modes, strict=True):
        path.chmod(mode | 0o020)
        assert compiles()
        path.chmod(mode)
    moved = folder.rename(folder.with_name("elsewhere"))
    folder.symlink_to(moved)
    assert compiles()


def test_it_can_be_unwritable_or_off(folder, compiles, monkeypatch, tmp_path):
    with cache.switched_off():
        assert compiles()
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert [compiles(), compiles(), list(folder.iterdir())] == [True, True, []]


def test_the_longest_unused_entries_go(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    for age, key in enumerate("abc"):
        cache.write(key, bytes(1000))
        os.utime(folder / key, (age, age))
    cache.read("a")
    cache.write("d", bytes(1000))
    assert sorted(entry.name for entry in folder.iterdir()) == ["a", "c", "d"]


def test_writers_at_once_leave_whole_entries(folder):
    def write_and_read(k):
        cache.write("key", bytes([k]) * 100_000)
        return len(set(cache.read("key")))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(40))) == {1}


def key_for(function):
    return keys.key_of(CPU, jax.tree.structure(trace(function, 1.0)))


def test_a_key_follows_the_function_and_the_machine(monkeypatch):
    functions = [jnp.sin, jnp.cos, lambda a: a * 0.1, lambda a: a * 0.10001, jax.nn.softplus]
    functions += [partial(jnp.searchsorted, np.arange(3.0), side=s) for s in ("left", "right")]
    found = [*map(key_for, functions), keys.key_of(CPU, at_optima, residuals)]
    assert key_for(lambda b: b * 0.1) == found[2]
    for change in (
        partial(monkeypatch.setattr, keys, "_SOURCE", "edited"),
        partial(monkeypatch.setattr, keys, "_processor", lambda: ["another"]),
        partial(monkeypatch.setattr, jax, "__version__", "99"),
        partial(monkeypatch.setenv, "XLA_FLAGS", "--another"),
    ):
        change()
        found.append(key_for(jnp.sin))
    assert None not in found and len(set(found)) == len(found)


def test_code_that_cannot_be_seen_through_has_no_key():
    class Own(models.Gaussian):
        pass

    ruled = jax.custom_jvp(lambda a: 2 * a)
    ruled.defjvps(lambda change, *_: 2 * change)
    shape = jax.ShapeDtypeStruct((), np.float32)
    assert key_for(ruled) is None
    assert key_for(lambda a: jax.pure_callback(np.sin, shape, a)) is None
    assert keys.key_of(CPU, Own()) is None
    assert keys.key_of(CPU, lambda: 0) is None
    for module in ("builtins", models.Gaussian.__module__):
        namesake = type("Gaussian", (models.Gaussian,), {"__module__": module})
        assert keys.key_of(CPU, namesake()) is None
    assert keys.key_of(CPU, models.Gaussian()) is not None
