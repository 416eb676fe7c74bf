"""`diff` compares what is deployed, and lets nothing pass that it left out."""

import json
import shutil

import pytest

from tests.diff.test_command import POLICIES, commit, edit
from tests.diff.test_verdicts import denying

CAPPED = "parameters: {cap: {type: number, default: 1}}\n" + denying("args.x > cap")


def since(cli, *words):
    code, out, err = cli("diff", "--since", "HEAD", *words)
    return code, out + err


def test_a_deployment_file_that_serves_several_teams_is_compared_for_each(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(POLICIES / "company", tmp_path / "company"))
    config = tmp_path / "company/environments/production/policyengine.yaml"
    commit(".")
    assert since(cli, "teams/support", "--config", config)[0] == 0
    edit(config, "parameters:", "parameters:\n  max_refund: 400")
    code, text = since(cli, config)
    assert (code, "--config" in text) == (2, True)
    assert "looser: refund_order" in since(cli, "teams/support", "--config", config)[1]


@pytest.mark.parametrize("value", ["${CAP:-5}", "$CAP"])
def test_a_parameter_from_the_environment_must_be_given(cli, write, monkeypatch, value):
    monkeypatch.setenv("CAP", "5")
    config = write(CAPPED) / "policyengine.yaml"
    config.write_text(f"policy: .\nparameters:\n  cap: {value}\n")
    commit(config.parent)
    for path in (config, config.parent):
        code, text = since(cli, path)
        assert (code, "--set cap=VALUE" in text) == (2, True)
        assert since(cli, path, "--set", "cap=5")[0] == 0
    edit(config, value, "50")
    assert "but --set replaces it" in since(cli, config, "--set", "cap=5")[1]


@pytest.mark.parametrize("path", [".", "policy.yaml"])
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("policyengine.yaml", "cap: 5", "cap: 50"),
        ("policyengine.yaml", "parameters", "policy: ../other\nparameters"),
        ("policyengine.yaml", "parameters", "session: {scopes: [admin]}\nparameters"),
        ("policy.yaml", "args.x > 2", "args.x > cap"),
    ],
)
def test_the_folders_own_deployment_file_counts(cli, write, path, file, old, new):
    policy = write(CAPPED.replace("> cap", "> cap || args.x > 2" if file == "policy.yaml" else "> cap"))
    (policy / "policyengine.yaml").write_text("parameters: {cap: 5}\n")
    commit(policy)
    assert since(cli, policy / path)[0] == 0
    edit(policy / file, old, new)
    assert since(cli, policy / path)[0] == 1


def test_a_new_parameter_without_a_default_can_be_set(cli, write):
    old, new = write(""), write("parameters: {cap: {type: number}}\n" + denying("args.x > cap"))
    assert [cli("diff", old, new, "--set", item)[0] for item in ("cap=1", "cup=1")] == [0, 2]


def tools_file(folder, **schemas):
    file = folder / "live.json"
    file.write_text(json.dumps([{"name": name, "inputSchema": schema} for name, schema in schemas.items()]))
    return file


def test_tools_adds_to_the_catalog(cli, write, tmp_path):
    live = tools_file(tmp_path, other={"type": "object"})
    assert "looser: pay" in cli("diff", write(denying("args.x > 1")), write(""), "--tools", live)[1]


@pytest.mark.parametrize("more", [{}, {"other": {"type": "object"}}])
def test_tools_does_not_hide_a_change_in_the_catalog(cli, write, tmp_path, more):
    old, new = write("", {"x": {"type": "number", "maximum": 5}}), write("")
    live = tools_file(tmp_path, pay={"type": "object"}, **more)
    assert "not_compared: pay" in cli("diff", old, new, "--tools", live)[1]


def test_a_quarantined_tool_gets_a_verdict(cli, write, tmp_path):
    live = tools_file(tmp_path, other={"type": "object", "properties": {"x": {"$ref": "other.json"}}})
    assert "not_compared: other\n  it is quarantined" in cli("diff", write(""), write(""), "--tools", live)[1]


@pytest.mark.parametrize(
    "rules",
    [
        "deny: {rule: {tools: 'bank__*', when: session.user > '%s'}}",
        "constants: {c: %s}\ndeny: {rule: {tools: '*', when: \"tool.server == 'bank' && session.user > c\"}}",
        "categories: {bank: {tools: '%s__*'}}\ndeny: {rule: {tools: bank}}",
    ],
)
def test_an_edit_to_a_rule_that_selects_no_tool_fails(cli, write, rules):
    assert cli("diff", write(rules % "a"), write(rules % "a"))[0] == 0
    assert "deny.rule changed, but selects none" in cli("diff", write(rules % "a"), write(rules % "b"))[1]


@pytest.mark.parametrize(
    ("rule", "statuses"), [("deny: {rule: {tools: [pay%s]}}", [0, 1]), ("scopes: {s: {tools: [pay%s]}}", [1, 0])]
)
def test_a_glob_that_selects_no_tool_may_only_restrict(cli, write, rule, statuses):
    narrow, wide = (write(rule % more, head="name: p") for more in ("", ", 'bank__*'"))
    assert [cli("diff", narrow, wide)[0], cli("diff", wide, narrow)[0]] == statuses


@pytest.mark.parametrize(
    ("rule", "statuses"), [("deny: {rule: {tools: '%s'}}", [0, 1]), ("scopes: {s: {tools: '%s'}}", [1, 0])]
)
def test_a_name_does_not_stand_in_for_a_glob(cli, write, rule, statuses):
    name, glob = (write(rule % tools, head="name: p") for tools in ("pay", "pay*"))
    results = [cli("diff", name, glob), cli("diff", glob, name)]
    assert [result[0] for result in results] == statuses
    assert "`pay*`, which matters only to tools that the catalog lacks" in results[statuses.index(1)][1]


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        ("limits: {cap: {tools: pay, max: %s, per: session}}", "limits.cap changed in `max` (from 1 to 2)"),
        ("constants: {n: %s}\nlimits: {cap: {tools: pay, max: n, per: session}}", "changed in what `max` reads"),
    ],
)
def test_a_change_that_is_not_compared_says_what_changed(cli, write, rules, reason):
    assert reason in cli("diff", write(rules % 1), write(rules % 2))[1]


def test_a_lost_approval_is_explained(cli, write):
    old, new = (write(f"approve: {{a: {{tools: pay}}{more}}}") for more in (", b: {tools: pay}", ""))
    assert "this call has lost one" in cli("diff", old, new)[1]


READS = "categories: {reads: {tools: '*', when: tool.annotations.readOnlyHint}}\n"
EXCEPTION = "\nexceptions: {e: {rule: deny.rule, tools: 'bank__*', until: 2099-01-01, reason: r}}"


@pytest.mark.parametrize(
    ("rules", "more"),
    [
        (READS + "scopes: {s: {tools: [pay, reads%s]}}", ", 'bank__*'"),
        ("deny: {rule: {tools: [pay, 'bank__*'], when: \"args.x > 1%s\"}}", " && tool.server != 'bank'"),
        ("deny: {rule: {tools: '*'}}%s", EXCEPTION),
    ],
)
def test_no_other_edit_permits_a_tool_that_the_catalog_lacks(cli, write, rules, more):
    old, new = (write(rules % each, head="name: p") for each in ("", more))
    assert [cli("diff", new, new)[0], cli("diff", old, new)[0]] == [0, 1]
    assert "selects none of the tools" in cli("diff", old, new)[1]


def test_a_glob_stays_in_the_open_category_of_a_base(cli, write):
    rules = "categories: {out: {tools: 'send_*', open: true}}\ndeny: {rule: {tools: out}}"
    base = write(rules, head="name: b\nbase: true")
    extends = f"extends: {{b: {{policy: ../{base.name}%s}}}}"
    wide, narrow = (write(extends % more) for more in (", categories: {out: ['bank__*']}", ""))
    assert [cli("diff", narrow, wide)[0], cli("diff", wide, narrow)[0]] == [0, 1]


def test_a_dollar_that_starts_no_variable_is_text(cli, write):
    config = write("parameters: {word: {type: string, default: a}}\n" + denying("args.s == word")) / "policyengine.yaml"
    config.write_text("policy: .\nparameters: {word: pa$word}\n")
    assert cli("diff", config, config)[0] == 0


def test_since_follows_an_untracked_link_to_a_tracked_file(cli, write, tmp_path):
    policy = write(CAPPED)
    (tmp_path / "production").mkdir()
    (tmp_path / "production/policyengine.yaml").write_text("parameters: {cap: 5}\n")
    commit(tmp_path)
    edit(tmp_path / "production/policyengine.yaml", "5", "50")
    (tmp_path / "current").symlink_to("production")
    assert "looser: pay" in since(cli, policy, "--config", tmp_path / "current/policyengine.yaml")[1]


def test_since_takes_a_tracked_tools_file_from_the_revision(cli, write):
    policy = write("")
    tracked = tools_file(policy, other={"type": "object", "properties": {"x": {"type": "number", "maximum": 5}}})
    commit(policy)
    edit(tracked, "5", "50")
    assert "looser: bank__other" in since(cli, policy, "--tools", f"bank={tracked}")[1]
    assert since(cli, policy, "--tools", shutil.copy(tracked, policy / "untracked.json"))[0] == 0


def test_since_finds_the_root_when_a_hook_sets_git_dir(cli, write, tmp_path, monkeypatch):
    policy = write(denying("args.x > 1"))
    shutil.copytree(write(""), tmp_path, dirs_exist_ok=True)
    commit(tmp_path)
    edit(policy / "policy.yaml", "> 1", "> 5")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / ".git"))
    assert "looser: pay" in since(cli, policy / "policy.yaml")[1]


@pytest.mark.parametrize(("is_tracked", "status"), [(False, 0), (True, 2)])
def test_since_follows_a_link_to_another_repository_unless_it_is_tracked(cli, write, tmp_path, is_tracked, status):
    policy = write("")
    commit(policy)
    home = write("")
    (home / "work").symlink_to(tmp_path)
    (home / ".gitignore").write_text("" if is_tracked else "work\n")
    commit(home)
    assert since(cli, home / "work" / policy.name)[0] == status
