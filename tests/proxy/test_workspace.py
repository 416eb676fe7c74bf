"""The workspace policy's short catalog stands in for the real one, so both must give the same verdicts."""

from policyengine import Settings
from policyengine.catalog import Catalog, read_definitions
from policyengine.cli import main
from policyengine.integrations.proxy.transports import transport
from policyengine.policy import load
from tests.conftest import ROOT

WORKSPACE = ROOT / "policies" / "workspace"
SERVERS = ["github", "postgres", "slack", "playwright"]


def test_it_lints_and_passes_its_tests_on_the_real_catalog(data):
    tools = [f"--tools={server}={data}/catalogs/{server}.json" for server in SERVERS]
    assert main(["lint", "--strict", str(WORKSPACE), *tools]) == 0
    assert main(["test", "--min-coverage=100", str(WORKSPACE), *tools]) == 0


def test_its_short_definitions_use_the_real_names_and_arguments(data):
    real = Catalog.parse({server: read_definitions(data / "catalogs" / f"{server}.json") for server in SERVERS}).tools
    assert len(real) == 79
    for name, tool in load(WORKSPACE).tools.items():
        assert tool.arguments <= real[name].arguments
        assert set(tool.schema.get("required", ())) == set(real[name].schema.get("required", ())), name


def test_its_deployment_file_suits_the_proxy(monkeypatch):
    for name in ("GITHUB_TOKEN", "DATABASE_URL", "SLACK_BOT_TOKEN", "SLACK_TEAM_ID"):
        monkeypatch.setenv(name, "given")
    settings = Settings.load(WORKSPACE / "policyengine.yaml")
    policy = load(settings.policy)
    assert [name for name in settings.mcpServers if transport(settings, name)] == SERVERS
    assert set(settings.session.scopes) == policy.scope_names
    assert not policy.untimed_keys
