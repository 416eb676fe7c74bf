import json

import pytest

from policyengine import Engine

HEAD = "version: 1\nname: demo\n"
EVERYONE = "scopes:\n  everyone: {tools: '*', granted: true}\n"


@pytest.fixture
def write_policy(tmp_path):
    def write(text="", name="policy.yaml"):
        path = tmp_path / name
        path.write_text(HEAD + text + ("" if "scopes:" in text else "\n" + EVERYONE))
        return path

    return write


@pytest.fixture
def load(write_policy):
    """An engine on these tools and policy sections, where everyone may call everything unless they say otherwise."""
    engines = []

    def load(tools, text="", **settings):
        engines.append(Engine.load(write_policy(text), tools=tools, **{"store": "memory", "audit": "off", **settings}))
        return engines[-1]

    yield load
    for engine in engines:
        engine.close()


@pytest.fixture(scope="session")
def four_servers(data):
    """The 79 tools of four real MCP servers."""
    names = ("github", "postgres", "slack", "playwright")
    return {name: json.loads((data / "catalogs" / f"{name}.json").read_bytes())["tools"] for name in names}


@pytest.fixture(scope="session")
def thousands(data):
    return json.loads((data / "large" / "mcp-zero.json").read_bytes())["tools"]
