import fcntl
import json
import os
import shutil
import signal
import subprocess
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


@pytest.fixture(scope="session")
def node_modules():
    """The real clients and servers from npm, installed once for the proxy's tests and the hook's."""
    if not shutil.which("node") and not os.environ.get("CI"):
        pytest.skip("node is not installed")
    project = ROOT / "tests/proxy"
    folder = project / "node_modules"
    with open(project / "package.json") as package:
        fcntl.flock(package, fcntl.LOCK_EX)  # other pytest workers may be installing too
        manifests = {folder / name / "package.json": pin for name, pin in json.load(package)["dependencies"].items()}
        if not all(file.exists() and json.loads(file.read_text())["version"] == pin for file, pin in manifests.items()):
            install = ["npm", "install", "--no-package-lock", "--no-audit", "--ignore-scripts"]
            subprocess.run(install, cwd=project, check=True)
    return folder


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """Keep the default store and log out of the real home folder."""
    for name in [name for name in os.environ if name.startswith("POLICYENGINE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
