from pathlib import Path

import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def reference():
    """The folder of published data sets, which is kept outside the repository."""
    if not REFERENCE.is_dir():
        pytest.skip("the reference data folder ../shared/data is absent")
    return REFERENCE
