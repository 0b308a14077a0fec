import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "data"
# Tests spend most of their time compiling. Those that ask for ``optimised`` compile as users do.
QUICK = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
os.environ.setdefault("XLA_FLAGS", QUICK)


@pytest.fixture
def optimised(monkeypatch):
    from bootfit.batch import devices

    usual = {"xla_backend_optimization_level": 3, "xla_llvm_disable_expensive_passes": False}
    options = devices.cpu_options
    monkeypatch.setattr(devices, "cpu_options", lambda *given: options(*given) | usual)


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
def shared_compilation(tmp_path_factory, worker_id):
    """Let the workers of this one run, and their subprocesses, compile each program once."""
    base = tmp_path_factory.getbasetemp()
    settings = {
        "jax_compilation_cache_dir": str((base if worker_id == "master" else base.parent) / "xla"),
        "jax_persistent_cache_min_compile_time_secs": 0.2,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            jax.config.update(name, value)
            patch.setenv(name.upper(), str(value))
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
