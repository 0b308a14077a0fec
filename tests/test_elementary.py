"""The functions that are written out so that loops over rows vectorise."""

import jax
import numpy as np
import pytest
from pytest import approx

from bootfit.core import compiler
from bootfit.models import elementary

SIZES = np.exp(np.random.default_rng(0).uniform(-700, 700, 2000))
NEAR_ONE = np.random.default_rng(1).uniform(0.3, 3, 2000)
EDGES = [0.0, -0.0, 1.0, -1.0, -2.0, 0.5**0.5, 2**0.5, 1 + 2e-16, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("name", ["log", "log1p"])
def test_logarithms_match_numpy_under_our_compiler_options(name):
    x = np.r_[SIZES, -SIZES, NEAR_ONE, NEAR_ONE - 1, EDGES]
    options = compiler.known(compiler.cpu_groups(strict=False))
    with jax.enable_x64(True), compiler.tracing_for("cpu"), np.errstate(all="ignore"):
        found = jax.jit(lambda x: getattr(elementary, name)(x), compiler_options=options)(x)
        assert np.asarray(found) == approx(getattr(np, name)(x), rel=1e-15, abs=0, nan_ok=True)
