"""The built wheel, beside only the dependencies that it declares without extras."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import Distribution, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from policyengine.cli import COMMANDS

ROOT = Path(__file__).parent.parent
TOKEN = "x" * 20
DEPLOYMENT = {
    "policy": "starter",
    "mcpServers": {"shop": {"command": "true"}},
    "serve": {"approvers": {"ana": {"token": TOKEN}}},
    "api": {"tokens": {"web": TOKEN}},
}
SLACK = {"token": TOKEN, "signing_secret": TOKEN, "channel": "C1", "approvers": {"ana": {"id": "U1"}}}
LOAD = "from policyengine import Engine; Engine.load('starter', {})"


def dependencies(package, found):
    """Collect, by name, every installed distribution that a package needs without its extras."""
    for requirement in map(Requirement, package.requires or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            needed = distribution(requirement.name)
            if found.setdefault(needed.name, needed) is needed:
                dependencies(needed, found)
    return found


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    [wheel] = folder.glob("agent_policyengine-*.whl")
    return wheel


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("host")


@pytest.fixture(scope="module")
def python(wheel, folder, tmp_path_factory):
    """Run a Python that sees only the wheel and its dependencies, in a folder that has a starter policy."""
    site = tmp_path_factory.mktemp("site")
    shutil.unpack_archive(wheel, site, "zip")
    [metadata] = site.glob("*.dist-info")
    for dependency in dependencies(Distribution.at(metadata), {}).values():
        for file in dependency.files:
            if file.parts[0] != "..":
                (site / file).parent.mkdir(parents=True, exist_ok=True)
                (site / file).symlink_to(file.locate())

    def python(*words, succeeds=True):
        environment = {"PYTHONPATH": str(site), "HOME": str(folder)}
        done = subprocess.run(
            [sys.executable, "-S", *words], cwd=folder, env=environment, input="", capture_output=True, text=True
        )
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr

    python("-m", "policyengine", "init", "starter")
    (folder / "plain.json").write_text(json.dumps(DEPLOYMENT))
    (folder / "slack.json").write_text(json.dumps(DEPLOYMENT | {"slack": SLACK}))
    shutil.copytree(ROOT / "policies" / "coding", folder / "coding")
    return python


def test_the_wheel_holds_every_file(wheel):
    files = [file for file in ROOT.glob("policyengine*/**/*") if file.is_file() and "__pycache__" not in file.parts]
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {file.relative_to(ROOT).as_posix() for file in files}


def test_the_readme_example_runs(python, folder):
    readme = (ROOT / "README.md").read_text()
    name, policy = re.search(r'```yaml title="(.*?)"\n(.*?)```', readme, re.DOTALL).groups()
    (folder / name).write_text(policy)
    python("-c", re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("lint --strict starter", "No findings."),
        ("test starter", "passed"),
        ("plan starter", "get_order"),
        ('explain starter get_order {"order_id":"A-1"}', "scopes.tools:read"),
    ],
)
def test_the_main_commands_run(python, command, output):
    assert output in python("-m", "policyengine", *command.split())


def test_every_command_shows_its_help_or_names_an_extra(python):
    script = f"""
from contextlib import suppress
from policyengine.cli import main
for command in {list(COMMANDS)}:
    with suppress(SystemExit):
        main([command, "--help"])
"""
    output = python("-c", script)
    assert output.count("usage: ") + output.count("` extra (") == len(COMMANDS)


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("diff starter starter", "diff"),
        ("proxy --config plain.json", "proxy"),
        ("catalog --config plain.json", "proxy"),
        ("serve --config plain.json", "serve"),
        ("serve --config slack.json", "slack"),
        ("api --config plain.json", "serve"),
        ("hook install claude-code --config plain.json", "shell"),
        ("lint coding", "shell"),
        ("status --store postgresql://127.0.0.1/absent", "postgres"),
    ],
)
def test_a_command_names_the_extra_that_it_needs(python, command, extra):
    output = python("-m", "policyengine", *command.split(), succeeds=False)
    assert f"`{extra}` extra" in output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        (LOAD.format("store='postgresql://127.0.0.1/absent'"), "postgres"),
        (LOAD.format("metrics=True"), "metrics"),
        (LOAD.format("search='hybrid'"), "hybrid"),
        ("import policyengine.integrations.langchain", "langchain"),
        ("import policyengine.integrations.openai_agents", "openai-agents"),
        ("import policyengine.integrations.page", "serve"),
        ("import policyengine.integrations.proxy", "proxy"),
        ("import policyengine.integrations.pydantic_ai", "pydantic-ai"),
        ("import policyengine.integrations.slack", "slack"),
        ("from policyengine.authoring.diff import diff; diff('starter', 'starter')", "diff"),
    ],
)
def test_a_setting_or_an_import_names_the_extra_that_it_needs(python, code, extra):
    assert f"`{extra}` extra" in python("-c", code, succeeds=False)
