"""Fit an emission line in every spectrum of a cube that stays on disk."""

import tempfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import bootfit


def line(wavelength, height, centre, width, continuum):
    return continuum + height * jnp.exp(-0.5 * ((wavelength - centre) / width) ** 2)


wavelength = np.linspace(6555, 6571, 32)
rows, columns = np.mgrid[-1:1:40j, -1:1:50j]
true_centre = 6563 + 2 * np.tanh(2 * columns + rows)
spectra = 1 + 5 * np.exp(-0.5 * ((wavelength - true_centre[..., None]) / 1.3) ** 2)
spectra += 0.2 * np.random.default_rng(3).normal(size=spectra.shape)

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    np.save(Path(folder, "cube.npy"), spectra.astype(np.float32))
    cube = np.load(Path(folder, "cube.npy"), mmap_mode="r")
    start = {"height": 4, "centre": wavelength[cube.argmax(-1)], "width": 1, "continuum": 0}
    fit = bootfit.fit_curve(line, wavelength, cube, start, yerr=0.2)

pulls = (fit.params["centre"] - true_centre) / fit.stderr["centre"]
print(f"{fit.ok.sum()} of {fit.ok.size} spectra fitted; the map of centres is {pulls.shape}")
print(f"centres differ from the truth by {pulls.std():.2f} of their errors")
assert fit.ok.all()
assert abs(pulls.std() - 1) < 0.05
