import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from policyengine import cel
from policyengine.authoring.lint.codes import CODES
from policyengine.cli import main
from policyengine.policy import json_schema

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
SECTIONS = dict(re.findall(r"(?ms)^### (\S+)\n(.*?)(?=^##+ |\Z)", (ROOT / "docs/lint.md").read_text("utf-8")))
COVERAGE = {"unscoped-tool", "no-approval", "no-idempotency", "no-catalog"}


@pytest.mark.parametrize("label", ["Wrong", "Right"])
@pytest.mark.parametrize("code", SECTIONS)
def test_the_wrong_example_gives_its_code_and_the_right_one_none(code, label, write, tmp_path, monkeypatch, capsys):
    language, body = re.search(rf"(?s)```(\w+)\n# {label}\n(.*?)```", SECTIONS[code]).groups()
    monkeypatch.chdir(tmp_path)
    shutil.copy(HERE / "tools.json", tmp_path)
    if language == "sh":
        *setup, command = body.splitlines()
        subprocess.run("\n".join(setup), shell=True, check=True)
    else:
        command = f"policyengine lint {write(body).name} --tools tools.json"

    main([*shlex.split(command)[1:], "--format", "json"])

    findings = [each for each in json.loads(capsys.readouterr().out) if each["code"] not in COVERAGE - {code}]
    assert {each["code"] for each in findings} == ({code} if label == "Wrong" else set()), findings
    assert all(each["severity"] in f"{CODES[code].level} {CODES[code].details}" for each in findings)


@pytest.mark.parametrize("name", CODES)
def test_the_reference_describes_each_code_as_sarif_does(name):
    paragraph = SECTIONS[name].partition("```")[0]
    assert paragraph.split() == f"{CODES[name].level.title()}. {CODES[name].help}".split()


def test_every_code_has_a_section():
    files = [file for folder in ("policy", "authoring/lint") for file in (ROOT / "policyengine" / folder).rglob("*.py")]
    source = "".join(file.read_text("utf-8") for file in files)
    used = re.findall(
        r'(?:finding|finding_at|warning|broken|error|_policy_error)\(\s*(?:[\w.]+,\s*)?"([a-z-]+)",', source
    )
    assert {*used, *cel.CODES, "unknown-fact"} == CODES.keys() == SECTIONS.keys()


def test_the_reference_names_every_section_and_field():
    reference = (ROOT / "docs/policy.md").read_text("utf-8")
    for name, section in json_schema()["properties"].items():
        fields = (section.get("additionalProperties") or section).get("properties", {})
        assert [key for key in (name, *fields) if f"`{key}`" not in reference and f"### {key}" not in reference] == []
