import json
import os
import shutil
import subprocess

import pytest

from tests.proxy.kit import AUTH, HERE, Deployment


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One proxy over HTTP, for the tests that leave it as they found it. Starting one takes seconds."""
    with Deployment(tmp_path_factory.mktemp("proxy"), auth=AUTH, origins=["https://app.example"]).http() as deployment:
        yield deployment


@pytest.fixture(scope="session")
def node_modules():
    if not shutil.which("node") and not os.environ.get("CI"):
        pytest.skip("node is not installed")
    folder = HERE / "node_modules"
    pinned = json.loads((HERE / "package.json").read_text())["dependencies"]
    manifests = {folder / name / "package.json": version for name, version in pinned.items()}
    if not all(file.exists() and json.loads(file.read_text())["version"] == it for file, it in manifests.items()):
        subprocess.run(["npm", "install", "--no-package-lock", "--no-audit", "--ignore-scripts"], cwd=HERE, check=True)
    return folder
