import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

# A shell starts background jobs with Ctrl-C ignored, and the tests of interruption need it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public catalogs, traces and conformance cases, which is not part of the repository."""
    folder = Path(os.environ.get("OUTSIDE_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"the outside data is not in {folder}; set OUTSIDE_DATA")
    return folder


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """Keep the default store and log out of the real home folder."""
    for name in [name for name in os.environ if name.startswith("POLICYENGINE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
