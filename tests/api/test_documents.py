"""The OpenAPI document and the manual describe the real server."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema_rs
import pytest

from tests.api.kit import TOKENS, serving
from tests.test_docs import BLOCK, ROOT

HERE = Path(__file__).parent
OPENAPI = json.loads((ROOT / "schemas/openapi.json").read_text())
MANUAL = (ROOT / "docs/http-api.md").read_text("utf-8")


def validate(part, value):
    schema = part["content"]["application/json"]["schema"]
    jsonschema_rs.validate(schema | {"components": OPENAPI["components"]}, value)


def test_the_served_document_is_the_shipped_one(server):
    assert server.client.get("/openapi.json").json() == OPENAPI, "run: python -m policyengine.schemas schemas"


def test_real_requests_and_responses_fit_the_document(server, session):
    call = server.post("/v1/calls", session, tool="look")["call"]
    examples = {
        "/v1/tools": {"format": "mcp"},
        "/v1/decide": {"tool": "pay", "args": {"amount": 500}},
        "/v1/calls": {"tool": "pay", "args": {"amount": 5}, "ticket": "t", "timeout": "1m"},
        "/v1/calls/{call}/finish": {"result": {"seen": True}},
    }
    assert examples.keys() == OPENAPI["paths"].keys()
    for path, fields in examples.items():
        operation = OPENAPI["paths"][path]["post"]
        validate(operation["requestBody"], {"session": session, **fields})
        validate(operation["responses"]["200"], server.post(path.format(call=call), session, **fields))
    validate(OPENAPI["components"]["responses"]["422"], server.send("/v1/calls", {}).json())


def test_the_manual_lists_the_documents_errors():
    responses = OPENAPI["components"]["responses"]
    described = {
        (status, code) for status in responses for code in re.findall(r"`(\w+)`:", responses[status]["description"])
    }
    assert set(re.findall(r"(?m)^\| (\d+) \| `(\w+)`", MANUAL)) == described


def test_the_typescript_host_compiles_and_prints_what_the_manual_shows(tmp_path):
    if not shutil.which("node") and not os.environ.get("CI"):
        pytest.skip("node is not installed")
    blocks = {title or language: text for language, title, text in BLOCK.findall(MANUAL)}
    for name in ("policyengine.yaml", "host.mts"):
        (tmp_path / name).write_text(blocks[name])
    shutil.copytree(ROOT / "policies/inventory", tmp_path / "policies/inventory")
    shutil.copy(HERE / "package.json", tmp_path)
    subprocess.run(["npm", "install", "--no-package-lock", "--no-audit", "--ignore-scripts"], cwd=tmp_path, check=True)
    options = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022", "--types", "node"]
    subprocess.run([tmp_path / "node_modules/.bin/tsc", *options, "host.mts"], cwd=tmp_path, check=True)
    with serving(tmp_path) as server:
        environment = {"API_URL": str(server.client.base_url).rstrip("/"), "WEB_TOKEN": TOKENS["web"]}
        printed = subprocess.check_output([shutil.which("node"), tmp_path / "host.mjs"], env=environment, text=True)
    assert printed == blocks["text"]
