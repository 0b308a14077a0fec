"""Saved results open whole. The files in stored/ are format version 1: never regenerate them."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from independent import X, Y, simulate, values
from pytest import approx

from bootfit import InputError, fit_curve, fit_line, fit_plane, load
from bootfit.runner import archive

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
    assert fit["b"].band(3) == approx(fit_line(x, y, dx, dy).band(3), rel=1e-5)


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
