import json
import re
import sys
from functools import partial
from pathlib import Path

import pytest

from policyengine.policy import load, read_yaml
from policyengine.testing import Sandbox
from tests.authoring.test_schemas import problems


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sound(cli):
    """Runs `init`, then `lint --strict` and the generated tests on what it wrote."""

    def init(folder, *tools, coverage=100):
        made = cli("init", folder, *(f"--tools={it}" for it in tools))
        assert made.code == 0, made.err
        for run in cli("lint", "--strict", folder), cli("test", folder, "--min-coverage", coverage):
            assert run.code == 0, run.out
        return made.out

    return init


def catalog(*tools, file="given.json"):
    full = [{"description": "Works on a shelf.", **(it if isinstance(it, dict) else {"name": it})} for it in tools]
    Path(file).write_text(json.dumps(full))
    return file


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_starter_is_sound_and_names_schemas_that_exist(sound):
    sound("new/shop")
    for file in Path("new/shop").glob("*.yaml"):
        schema = re.match(r"# yaml-language-server: \$schema=(.*)", file.read_text())[1]
        assert problems(file.parent / schema, read_yaml(file).plain()) == []


def test_a_folder_called_policy_is_named_for_its_project(sound):
    sound("billing/policy")
    assert load("billing/policy").name == "billing"


def test_every_real_catalog_gives_a_sound_starter(sound, data):
    patterns = "catalogs/*.json", "large/*.json", "tau/*-tools.json", "retrieval/*/tools.json"
    files = [file for pattern in patterns for file in sorted(data.glob(pattern))]
    assert len(files) > 20
    for number, file in enumerate(files):
        sound(f"policy-{number}", file)


def test_several_servers_are_kept_apart(sound, data):
    sound("both", f"new={data}/catalogs/github.json", f"old={data}/catalogs/github-reference.json")
    assert {"new__get_file_contents", "old__get_file_contents"} <= load("both").select("reads")


def test_nothing_runs_without_a_scope_and_whatever_is_in_doubt_waits_for_a_person(sound):
    claims = {"take_screenshot": True, "get_ticket_number": False, "git_status": True}
    hinted = [{"name": name, "annotations": {"readOnlyHint": claim}} for name, claim in claims.items()]
    sound("shop", catalog("getOrder", "get_or_create", "delete_list", "query", "log_event", "retrieve_post", *hinted))
    with Sandbox("shop") as engine:
        nobody, anybody = (engine.session(user="ana", scopes=it) for it in ([], ["tools:read", "tools:write"]))
        assert {nobody.decide(name).effect for name in engine.policy.tools} == {"deny"}
        unasked = {name for name in engine.policy.tools if anybody.decide(name).effect != "approve"}
        assert unasked == {"getOrder", "git_status"}
        engine.set_tools([{"name": "get_new"}])
        assert anybody.decide("get_new").rule == "scopes"


def test_only_payments_and_messages_are_deduplicated(sound):
    sent = ["refund_order", "sendEmail", "slack_post_message", "create_payment"]
    sound("shop", catalog(*sent, "write_file", "git_commit", "send_keys", "delete_message", "get_refund"))
    assert load("shop").select("sends") == set(sent)


def test_a_payment_whose_error_may_hide_a_success_is_not_run_again(sound):
    sound("shop")
    with Sandbox("shop") as engine:
        session = engine.session(user="ana", scopes=["tools:write"])

        def refund(error):
            result = {"isError": True, "content": [{"type": "text", "text": error}]}
            call = partial(session.call, "refund_order", {"order_id": "A", "amount": 1}, handler=lambda **_: result)
            engine.approvals.approve(call().approval, by="ben")
            return call().status

        assert [refund("Card declined."), refund("The bank timed out.")] == ["failed", "unknown"]


def test_functions_give_a_starter_and_a_catalog_that_is_checked_for_drift(cli, monkeypatch):
    def define(parameters):
        Path("desk_tools.py").write_text(
            f'def get_ticket({parameters}):\n    """Read a ticket."""\nTOOLS = [get_ticket]'
        )
        sys.modules.pop("desk_tools", None)

    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    save = ["catalog", "--from", "desk_tools:TOOLS", "--policy", "desk"]
    define("id: int")
    assert cli("init", "desk", "--from", "desk_tools:TOOLS").code == 0
    assert cli(*save, "--check").code == 0
    define("id: int, full: bool = False")
    stale = cli(*save, "--check")
    assert (stale.code, stale.out.splitlines()[0]) == (1, "changed get_ticket inputSchema")
    assert cli(*save).code == cli("test", "desk").code == 0
    assert load("desk").tools["get_ticket"].arguments == {"id", "full"}
    assert "has no attribute 'OTHER'" in cli("catalog", "--from", "desk_tools:OTHER").err


@pytest.mark.parametrize(
    "name",
    [
        "*",
        "get_[x]?",
        "reads",
        "writes",
        "no_such_tool",
        "no",
        "null",
        "1e3",
        "0o7",
        "a: b #c",
        "'\"\\",
        "在庫😀",
        "%name",
    ],
)
def test_a_tool_may_have_any_name(sound, name):
    sound("odd", catalog(name, "get_order"))
    assert load("odd").tools.keys() == {name, "get_order"}


@pytest.mark.parametrize("folder", ["123", "my agent: #1", "在庫", "true"])
def test_the_folder_may_have_any_name(sound, folder):
    sound(folder)
    assert load(folder).name == folder


def test_tools_that_cannot_be_used_are_named_and_left_out(sound):
    broken = {"name": "broken", "inputSchema": {"type": "array"}}
    out = sound("shop", catalog("get_order", broken, {"name": "torn", "description": "\ud800"}))
    assert "`broken` is left out" in out


def test_a_tool_whose_arguments_cannot_be_made_up_is_not_called(sound):
    schema = {"properties": {"id": {"type": "string", "pattern": "^[0-9]{5}$"}}, "required": ["id"]}
    sound("shop", catalog({"name": "get_order", "inputSchema": schema}), coverage=0)


def test_a_catalog_that_is_already_in_place_is_used_as_it_is(sound):
    before = Path(catalog("get_order", file="tools.json")).read_bytes()
    sound(".", "tools.json")
    assert Path("tools.json").read_bytes() == before


@pytest.mark.parametrize("name", ["policy.yaml", "policy_test.yaml", "tools.json", "deploy/compose.yml", ".schemas"])
def test_a_folder_in_use_is_left_as_it_was(cli, name):
    Path("shop", name).parent.mkdir(parents=True)
    Path("shop", name).write_text("mine")
    before = contents("shop")
    code, _, err = cli("init", "shop")
    assert (code, str(Path("shop", name)) in err, contents("shop")) == (2, True, before)


def test_a_link_that_leads_nowhere_is_not_written_through(cli):
    Path("shop").mkdir()
    Path("shop/policy.yaml").symlink_to("../elsewhere.yaml")
    assert (cli("init", "shop").code, Path("elsewhere.yaml").exists()) == (2, False)


def test_bad_input_is_explained_and_writes_nothing(cli):
    Path("file").write_text("{")
    assert "no usable tool" in cli("init", "shop", "--tools", catalog()).err
    assert "file:1:2" in cli("init", "shop", "--tools", "file").err
    assert "is not a folder" in cli("init", "file").err
    assert not Path("shop").exists()
