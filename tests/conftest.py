import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "data"
# Tests spend most of their time compiling. Those that ask for ``optimised`` compile as users do.
QUICK = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
os.environ.setdefault("XLA_FLAGS", QUICK)


@pytest.fixture
def optimised(monkeypatch):
    from bootfit.core import compiler

    usual = {"xla_backend_optimization_level": 3, "xla_llvm_disable_expensive_passes": False}
    groups = compiler.cpu_groups
    monkeypatch.setattr(compiler, "cpu_groups", lambda *given: [*groups(*given), usual])


@pytest.fixture(scope="session")
def reference():
    """The folder of published data sets, which is kept outside the repository."""
    if not REFERENCE.is_dir():
        pytest.skip("the reference data folder ../shared/data is absent")
    return REFERENCE


@pytest.fixture(scope="session")
def real(reference):
    """Reads a published table, with its recorded answers."""
    expected = json.loads((reference / "real" / "expected.json").read_text())

    def read(name):
        path = reference / "real" / f"{name}.csv"
        return np.genfromtxt(path, delimiter=",", names=True, comments=None), expected[name]

    return read


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory, worker_id):
    """The workers of this one run, and their subprocesses, share a cache that is not the user's."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(base if worker_id == "master" else base.parent))
        patch.delenv("BOOTFIT_NO_CACHE", raising=False)
        yield


@pytest.fixture
def compilations():
    """The programs that are lowered while the test runs."""
    lowered = []

    def listen(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            lowered.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield lowered
    jax.monitoring.unregister_event_duration_listener(listen)
