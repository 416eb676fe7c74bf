import subprocess
import sys

import pytest

from tests.proxy.kit import AUTH, Deployment


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One proxy over HTTP, shared by the tests that do not change it. Starting one takes seconds."""
    with Deployment(tmp_path_factory.mktemp("proxy"), auth=AUTH, origins=["https://app.example"]).http() as deployment:
        yield deployment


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
