"""Every example in the README and the docs runs, page by page, in a folder with the shipped policies.

Python blocks share one namespace. A console command must print what is shown, where `...` stands for anything. A block
with a title is saved as that file. Other YAML is a test file, a deployment file, or all or part of a policy.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from policyengine import Settings
from policyengine.authoring.lint import lint
from policyengine.policy import read_yaml

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```$')


def run_console(text):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text):
        done = subprocess.run(
            command, shell=True, env=os.environ | {"PATH": path}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        printed = done.stdout.decode()
        if shown:
            pattern = ".*".join(map(re.escape, re.split(r"(?<!\.)\.{3}(?!\.)", shown.strip())))
            assert re.fullmatch(pattern, printed.strip(), re.DOTALL), f"$ {command}\n{printed}"
        else:
            assert done.returncode == 0, f"$ {command}\n{printed}"


def check_yaml(text, file):
    file.write_text(text)
    keys = read_yaml(file).plain().keys()
    if keys & {"tests", "invariants"}:
        jsonschema_rs.validate(json.loads((ROOT / "schemas/test.schema.json").read_text()), read_yaml(file).plain())
    elif keys <= Settings.model_fields.keys() and "audit" not in keys:
        Settings.load(file)
    else:
        file.write_text(text if "version" in keys else f"version: 1\nname: example\n{text}")
        assert [str(finding) for finding in lint(file) if finding.severity == "error"] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path, monkeypatch):
    for folder in ("policies", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("DATABASE_URL", raising=False)
    monkeypatch.setenv("BEN_TOKEN", "a-token-of-twenty-characters")
    names = {"__name__": "__main__"}
    for language, title, text in BLOCK.findall(page.read_text("utf-8")):
        if title:
            Path(title).parent.mkdir(exist_ok=True)
            Path(title).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "console":
            run_console(text)
        elif language == "yaml":
            check_yaml(text, tmp_path / "block.yaml")
        if title.endswith("policyengine.yaml"):
            Settings.load(title)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", BLOCK.sub("", page.read_text("utf-8"))):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text("utf-8")] == []
