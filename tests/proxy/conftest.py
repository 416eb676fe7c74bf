import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.proxy.kit import AUTH, HERE, Deployment


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One proxy over HTTP, shared by the tests that do not change it. Starting one takes seconds."""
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


@pytest.fixture(scope="session")
def old_sdk_python(request, tmp_path_factory):
    """The interpreter of an environment with `mcp` 1.6, which cannot be installed beside the current SDK."""
    cache = getattr(request.config, "cache", None)
    folder = cache.mkdir("mcp-1.6") if cache else tmp_path_factory.mktemp("mcp-1.6")
    python = folder / "bin" / "python"
    if not python.exists() or subprocess.run([python, "-c", "import mcp.server.fastmcp"]).returncode:
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        # It imports a private name that Pydantic has since removed.
        packages = ["mcp==1.6.0", "pydantic<2.12", "pydantic-settings<2.10"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python
