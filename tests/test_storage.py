"""Saved results open whole. The files in stored/ are format version 1: never regenerate them."""

import copy
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from independent import X, Y, simulate, values
from pytest import approx
from scipy import stats

from bootfit import FitWarning, InputError, fit_curve, fit_line, fit_plane, fit_polynomial, load
from bootfit.batch import archive

STORED = Path(__file__).parent / "stored"


def growth(x, amp, rate):
    return amp * jnp.exp(rate * x)


def test_stored_line_bootstrap():
    boot = load(STORED / "line-bootstrap-1.npz")
    assert values(boot.params) == approx([0.8, 2.1, 0.360555], abs=1e-6)
    assert boot.fit.predict(10) == approx(21.8)
    assert boot.fit.interval()["slope"] == approx(fit_line(X, Y, yerr=0.5).interval()["slope"])
    again = boot.fit.bootstrap(boot.n, boot.seed)
    assert values(boot.samples) == approx(values(again.samples), abs=1e-4, nan_ok=True)


def test_stored_marginal_groups():
    fit = load(STORED / "groups-1.npz")
    x, y, dx, dy = (column[15:] for column in simulate(30))
    assert fit.groups.tolist() == ["a", "b"]
    assert fit["b"].band(3) == approx(
        fit_line(x, y, dx, dy, likelihood="marginal").band(3), rel=1e-5
    )


def test_stored_surface():
    fit = load(STORED / "surface-1.npz")
    assert values(fit.peak().position) == approx([6e5 + 0.5, 5e6 - 0.25, 10], abs=1e-7)
    assert np.isnan(fit.residuals).sum() == 1


def test_stored_checkpoint(tmp_path):
    folder = shutil.copytree(STORED / "checkpoint-1", tmp_path / "checkpoint")
    boot = fit_line(X, Y, yerr=0.5).bootstrap(20, 1, checkpoint=folder)
    assert len(list(folder.iterdir())) == 1
    wanted = load(STORED / "line-bootstrap-1.npz").samples["slope"]
    assert boot.samples["slope"] == approx(wanted, nan_ok=True)


@pytest.mark.parametrize("name", ["counts-and-limits", "overdispersed", "no-errors-strata", "wild"])
def test_version_1_keeps_its_numbers_and_meaning(name, tmp_path):
    """numbers-1.json holds what the version that wrote each file said of it."""
    wanted, first = (
        json.loads((STORED / "numbers-1.json").read_text())[name],
        load(STORED / f"{name}-1.npz"),
    )
    first.save(tmp_path / "again")
    for result in (first, load(tmp_path / "again")):
        fit = getattr(result, "fit", result)
        assert (fit.status, fit.dof) == (wanted["status"], wanted["dof"])
        assert values(result.params) == approx(wanted["params"], rel=1e-12)
        assert values(result.stderr) == approx(wanted["stderr"], rel=1e-12)
        assert values(result.interval()) == approx(np.array(wanted["interval"]), rel=1e-4)
        assert fit.band(3) == approx(wanted["band"])


def test_a_version_1_curve_has_an_aic_without_its_function():
    fit, whole = load(STORED / "curve-1.npz"), load(STORED / "curve-1.npz", growth)
    wanted = 4 - 2 * stats.norm.logpdf(whole.residuals, scale=0.5).sum()
    assert (fit.aic, whole.aic) == approx((wanted, wanted))


def test_version_1_checkpoints_resume(tmp_path):
    (x, y, dy), counts = np.loadtxt(STORED / "checkpoint-data-1.txt").T, np.arange(12) % 3 + 1
    runs = {
        "counts": lambda **o: fit_polynomial(x, y, 1, counts=counts).bootstrap(20, **o),
        "fits": lambda **o: fit_polynomial(x, [y, dy], 1, 0.5, **o),
        "wild": lambda **o: fit_polynomial(x, y, 1).bootstrap(20, method="wild", **o),
    }
    for name, run in runs.items():
        folder = shutil.copytree(STORED / f"{name}-checkpoint-1", tmp_path / name)
        if name == "wild":
            with pytest.warns(FitWarning, match="made in another way"):
                resumed = run(checkpoint=folder)
        else:
            resumed = run(checkpoint=folder)
        assert len(list(folder.iterdir())) == 1 + (name == "wild")
        assert resumed.cov == approx(run().cov)


def test_scaled_and_weighted_fits_reopen_without_their_function(tmp_path):
    for options in ({"yerr": 0.05}, {"weights": X + 1}, {"yerr": 9, "scale_errors": True}):
        boot = fit_curve(growth, X, Y, [1, 0.3], **options).bootstrap(50, method="wild")
        boot.save(tmp_path / "curve")
        again = load(tmp_path / "curve")
        assert again.fit.interval(method="hessian") == boot.fit.interval(method="hessian")
        assert (again.fit.aic, again.fit.status) == (boot.fit.aic, boot.fit.status)
        assert "expanded" in str(again)


def test_a_numpy_degree_is_saved(tmp_path):
    fit_polynomial(X, Y, np.int64(2)).save(tmp_path / "fit")
    assert load(tmp_path / "fit").names == ("1", "x", "x^2")


def test_saving_respects_the_file_that_is_there(tmp_path):
    fit, target, link = fit_line(X, Y), tmp_path / ("n" * 250), tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    fit.save(link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert load(target).params == fit.params
    with pytest.raises(InputError, match="not a file"):
        fit.save(tmp_path)


def test_a_flipped_bit_is_harmless_or_reported(tmp_path):
    fit, path = fit_line(*simulate(2000)[:2]), tmp_path / "fit"
    fit.save(path)
    sound, rng = path.read_bytes(), np.random.default_rng(0)
    headers = [sound.index(b"NUMPY", 9000) + offset for offset in range(70)]
    for place in [
        *headers,
        *rng.integers(0, len(sound), 100),
        *range(len(sound) - 150, len(sound)),
    ]:
        path.write_bytes(
            sound[:place] + bytes([sound[place] ^ 1 << place % 8]) + sound[place + 1 :]
        )
        try:
            assert np.array_equal(load(path).cov, fit.cov)
        except InputError as error:
            assert "damaged" in str(error)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))])
def test_results_can_be_pickled_and_copied(duplicate):
    table = {"x": X, "y": Y, "c": [1, 1, 2, 2, 3]}
    for fit in (
        fit_line("x", "y", data=table),
        fit_curve(lambda x, a: a * x, "x", "y", data=table),
    ):
        boot = fit.bootstrap(30, method="wild")
        again = duplicate(boot)
        assert (again.interval(), again.fit.predict(9)) == (boot.interval(), fit.predict(9))
        assert again.fit.sandwich("c") == approx(fit.sandwich("c"))
        assert not np.shares_memory(again.fit.cov, fit.cov)


FORKS = """
import multiprocessing, bootfit
assert bootfit.files.read_table
def fit():
    bootfit.fit_line([0, 1, 2], [1, 3, 4])
fit()
child = multiprocessing.get_context("fork").Process(target=fit, daemon=True)
child.start()
child.join(60)
"""


def test_a_fit_after_a_fork_names_spawn():
    assert (
        '"spawn"'
        in subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True).stderr
    )


def test_round_trip_keeps_names_and_order(tmp_path):
    x, y, dx, _ = simulate(30)
    boot = fit_plane({"v": x, "u": dx}, y).bootstrap(50, clusters=np.arange(30) // 2)
    boot.save(tmp_path / "result")
    again = load(tmp_path / "result")
    assert again.names == ("intercept", "v", "u", "scatter")
    assert (again.interval(), again.fit.predict(1, 2)) == (boot.interval(), boot.fit.predict(1, 2))


def test_a_curve_needs_its_function_only_to_compute(tmp_path):
    fit, path = fit_curve(growth, X, Y, {"rate": 0.1, "amp": 1}), tmp_path / "curve.npz"
    fit.save(path)
    assert load(path).params == fit.params
    assert load(path, growth).predict(7) == approx(fit.predict(7))
    with pytest.raises(InputError, match="function=f"):
        load(path).predict(7)
    with pytest.raises(InputError, match="not the one that was fitted"):
        load(path, lambda x, amp, rate: amp + rate * x)


def test_other_files_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "file.npz"
    np.savez(path, header=np.array([{"pickled": True}]))
    with pytest.raises(InputError, match="not a bootfit file"):
        load(path)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", 99)
        fit_line(X, Y).save(path)
    with pytest.raises(InputError, match="version 99; upgrade"):
        load(path)
