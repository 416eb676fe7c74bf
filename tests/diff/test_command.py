import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.diff.test_verdicts import denying

POLICIES = Path(__file__).parents[2] / "policies"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def loosened(tmp_path):
    folder = Path(shutil.copytree(POLICIES / "inventory", tmp_path / "inventory"))
    edit(folder / "policy.yaml", "small_change: 10", "small_change: 100")
    return folder


def test_an_example_can_be_pasted_into_explain(cli, loosened):
    code, out, _ = cli("diff", POLICIES / "inventory", loosened)
    call = shlex.split(out.partition("call: ")[2].splitlines()[0])
    assert code == 1
    assert cli("explain", POLICIES / "inventory", *call)[1].startswith("approve")
    assert cli("explain", loosened, *call)[1].startswith("allow")


def test_an_example_keeps_no_fact_that_explain_would_refuse(cli, tmp_path):
    new = Path(shutil.copytree(POLICIES / "airline", tmp_path / "airline"))
    edit(new / "booking.yaml", "size(args.passengers) > max_passengers", "size(args.passengers) > 50")
    call = shlex.split(cli("diff", POLICIES / "airline", new)[1].partition("call: ")[2].splitlines()[0])
    assert cli("explain", new, *call)[1].startswith("allow")


STATE = "state: {s: {tools: read, key: args.i, value: now}}\n"


@pytest.mark.parametrize(
    ("old", "new", "condition"),
    [
        (
            STATE,
            STATE,
            "!(args.i in state.s) || now - state.s[args.i] < duration('1m') || now - state.s[args.i] > duration('2m')",
        ),
        ("", STATE, "!(args.i in state.s)"),
        ("", "sources: {known: {tools: read, values: result}}\n", r"!cameFrom(args.s, ['known']) || args.s != 'a\nb'"),
        ("", "facts: {m: {type: boolean}}\n", "!facts.m"),
        *[
            ("facts: {m: {type: [string, integer, 'null']}}\n",) * 2 + (f"facts.m != {it}",)
            for it in ("null", 5, r"'a\nb'")
        ],
        ("", "", "session.user != '-x'"),
    ],
)
def test_an_awkward_example_reproduces_through_a_shell(cli, write, old, new, condition):
    sides = write(old + denying("true")), write(new + denying(condition))
    line = cli("diff", *sides)[1].partition("call: ")[2].splitlines()[0]
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], text=True).split("\0")[:-1]
    assert [cli("explain", side, *words)[1].split()[:1] for side in sides] == [["deny"], ["allow"]]


def test_a_bases_example_may_set_a_parameter(cli, write):
    sides = [write_base(write, denying(when)) for when in ("args.x > cap", "args.x > 5")]
    call = shlex.split(cli("diff", *sides)[1].partition("call: ")[2].splitlines()[0])
    assert call[-2:] == ["--set", "cap=0"]
    assert [cli("explain", side, *call)[1].split()[0] for side in sides] == ["deny", "allow"]


def test_a_tightening_exits_with_0(cli, loosened):
    code, out, _ = cli("diff", loosened, POLICIES / "inventory", "--format", "markdown")
    assert (code, out.splitlines()[0]) == (0, "### This change permits nothing new")


def test_json_has_the_example_and_both_effects(cli, loosened):
    tool = json.loads(cli("diff", POLICIES / "inventory", loosened, "--format", "json")[1])["tools"][0]
    assert (tool["verdict"], tool["example"]["old"], tool["example"]["new"]) == ("looser", "approve", "allow")
    assert 10 < abs(tool["example"]["args"]["delta"]) <= 100


def test_markdown_keeps_a_policys_text_inside_its_code_block(cli, write):
    old = write("deny: {rule: {tools: pay, when: \"args.s == '```'\"}}")
    assert "\n````text\n" in cli("diff", old, write(""), "--format", "markdown")[1]


def commit(folder):
    for words in ("init -q", "add .", "-c user.name=t -c user.email=t@example.com commit -qm first"):
        subprocess.run(["git", *words.split()], cwd=folder, check=True, capture_output=True)


def test_since_takes_the_policy_and_its_base_from_git(cli, tmp_path):
    folder = Path(shutil.copytree(POLICIES / "company", tmp_path / "company"))
    commit(folder)
    assert cli("diff", "--since", "HEAD", folder / "teams/payments")[0] == 0
    edit(folder / "security/policy.yaml", "args.amount <= 5000", "args.amount <= 9000")
    assert "looser: refund_order" in cli("diff", "--since", "HEAD", folder / "teams/payments")[1]
    assert "--extender payments" in cli("diff", "--since", "HEAD", folder / "security")[1]
    code, _, err = cli("diff", "--since", "no-such-branch", folder / "security")
    assert (code, "git failed" in err) == (2, True)


def test_since_refuses_rules_that_it_would_read_from_the_working_tree(cli, write, tmp_path):
    policy = write("")
    (tmp_path / "rules.yaml").write_text(denying("args.x > 1"))
    (policy / "rules.yaml").symlink_to(tmp_path / "rules.yaml")
    commit(tmp_path)
    code, _, err = cli("diff", "--since", "HEAD", policy)
    assert (code, "make it relative" in err) == (2, True)


def test_since_refuses_rules_in_a_submodule(cli, write):
    policy = write("")
    (policy / "shared").mkdir()
    (policy / "shared/rules.yaml").write_text(denying("args.x > 1"))
    commit(policy / "shared")
    commit(policy)
    code, _, err = cli("diff", "--since", "HEAD", policy)
    assert (code, "submodule shared" in err) == (2, True)


def test_since_refuses_a_path_inside_a_submodule(cli, write, tmp_path):
    policy = write("")
    commit(policy)
    commit(tmp_path)
    code, _, err = cli("diff", "--since", "HEAD", policy)
    assert (code, f"in the submodule {policy.name}" in err) == (2, True)


@pytest.mark.parametrize("from_inside", [False, True])
def test_since_follows_the_revisions_own_link(cli, write, tmp_path, monkeypatch, from_inside):
    strict, lenient = write(denying("args.x > 1")), write("")
    link = tmp_path / "policy"
    link.symlink_to(strict.name)
    commit(tmp_path)
    link.unlink()
    link.symlink_to(lenient.name)
    if from_inside:
        monkeypatch.chdir(link)
        monkeypatch.setenv("PWD", str(link))
    assert "looser: pay" in cli("diff", "--since", "HEAD", "." if from_inside else link)[1]


def test_since_refuses_a_deployment_file_that_it_would_read_from_the_working_tree(cli, write, tmp_path):
    (tmp_path / "production.yaml").write_text(f"policy: {write('').name}\n")
    (tmp_path / "policyengine.yaml").symlink_to(tmp_path / "production.yaml")
    commit(tmp_path)
    code, _, err = cli("diff", "--since", "HEAD", tmp_path / "policyengine.yaml")
    assert (code, "make it relative" in err) == (2, True)


@pytest.mark.parametrize("is_link", [False, True])
def test_since_refuses_rules_outside_the_repository(cli, write, is_link):
    base = write("", head="name: security\nbase: true")
    policy = write("" if is_link else f"extends: {{security: {{policy: ../{base.name}}}}}")
    if is_link:
        (policy / "shared").symlink_to(f"../{base.name}")
    commit(policy)
    code, _, err = cli("diff", "--since", "HEAD", policy)
    assert (code, f"reads {base}, which is outside the repository" in err) == (2, True)


def test_a_load_error_is_in_the_report_and_names_the_revision(cli, write):
    policy = write(denying("args.y > 1"))
    commit(policy)
    code, out, _ = cli("diff", "--since", "HEAD", policy, "--format", "json")
    assert (code, json.loads(out)["error"].startswith("HEAD:policy.yaml:")) == (2, True)


def test_a_parameter_in_the_folders_deployment_file_is_not_overlooked(cli, write):
    policy = write("parameters: {cap: {type: number, default: 1}}\n" + denying("args.x > cap"))
    (policy / "policyengine.yaml").write_text("policy: .\nparameters: {cap: 5}\n")
    commit(policy)
    assert cli("diff", "--since", "HEAD", policy)[0] == 0
    edit(policy / "policyengine.yaml", "5", "50")
    assert "with the `parameters` of policyengine.yaml" in cli("diff", "--since", "HEAD", policy)[1]
    assert "looser: pay" in cli("diff", "--since", "HEAD", policy / "policyengine.yaml")[1]


def test_a_misspelled_parameter_in_the_folders_deployment_file_is_an_error(cli, write):
    rules = "parameters: {ceiling: {type: number, default: 1}}\n" + denying("args.x > ceiling")
    old, new = write(rules), write(rules)
    (old / "policyengine.yaml").write_text("policy: .\nparameters: {ceiling: 5}\n")
    (new / "policyengine.yaml").write_text("policy: .\nparameters: {cieling: 5}\n")
    code, _, err = cli("diff", old, new)
    assert (code, "`parameters.cieling` in policyengine.yaml" in err, "`ceiling`?" in err) == (2, True, True)
    assert "looser: pay" in cli("diff", new, old)[1]  # the change that corrects it can be compared


@pytest.mark.parametrize("named", ["", "policy: ../other"])
def test_the_folders_deployment_file_may_hold_the_parameters_of_other_policies(cli, write, named):
    policy = write("")
    (policy / "policyengine.yaml").write_text(f"{named}\nparameters: {{other: 5}}\n")
    assert cli("diff", policy, policy)[0] == 0


@pytest.mark.parametrize("now", ["9000-01-01T00:00:00Z", "9999-12-31T00:00:00Z"])
def test_a_loosening_is_found_from_a_day_in_the_far_future(cli, write, now):
    exception = "\nexceptions: {old: {rule: deny.rule, until: 2099-01-01, reason: why}}"
    old, new = (write(denying(f"args.x > {most}") + exception) for most in (500, 900))
    assert "looser: pay" in cli("diff", old, new, "--now", now)[1]


def test_a_false_invariant_is_refuted_from_a_day_in_the_far_future(cli, write):
    policy = write(denying("args.x > 500") + "\nexceptions: {old: {rule: deny.rule, until: 2099-01-01, reason: why}}")
    claim = "invariants: {small: {tools: pay, when: args.x > 5, expect: denied}}"
    (policy / "policy_test.yaml").write_text(f"now: 9999-01-01T00:00:00Z\n{claim}\n")
    code, out, _ = cli("test", policy)
    assert (code, "refuted" in out) == (1, True)


def test_deployment_files_bring_their_parameters_and_other_settings(cli, write, tmp_path):
    policy = write("parameters: {cap: {type: number}}\ndeny: {rule: {tools: pay, when: args.x > cap}}")
    settings = {"low": "{cap: 1}", "high": "{cap: 2}", "other": "{cap: 1}\nsession: {scopes: ['${UNSET}']}"}
    for name, text in settings.items():
        (tmp_path / f"{name}.yaml").write_text(f"policy: {policy.name}\nparameters: {text}\n")
    assert "looser: pay" in cli("diff", tmp_path / "low.yaml", tmp_path / "high.yaml")[1]
    assert cli("diff", tmp_path / "high.yaml", tmp_path / "low.yaml")[0] == 0
    assert "the setting `session` changed" in cli("diff", tmp_path / "low.yaml", tmp_path / "other.yaml")[1]


def test_a_policy_with_no_tools_is_refused(cli, tmp_path):
    (tmp_path / "policy.yaml").write_text("version: 1\nname: p\n")
    code, _, err = cli("diff", tmp_path, tmp_path)
    assert (code, "no tools to compare" in err) == (2, True)


@pytest.mark.parametrize(("words", "status"), [(["diff", POLICIES / "inventory"], 2), (["test"], 1)])
def test_without_z3_the_message_names_the_extra(cli, monkeypatch, words, status):
    monkeypatch.setitem(sys.modules, "z3", None)
    code, out, err = cli(*words, POLICIES / "inventory")
    assert (code, "pip install 'agent-policyengine[diff]'" in out + err) == (status, True)


def test_a_wider_bound_on_a_bases_parameter_fails_the_check(cli, tmp_path):
    old = POLICIES / "company/security"
    new = Path(shutil.copytree(old, tmp_path / "security"))
    edit(new / "policy.yaml", "maximum: 1000", "maximum: 9000")
    code, out, _ = cli("diff", old, new)
    assert (code, "`parameters.max_refund` is not proved to refuse" in out) == (1, True)
    assert cli("diff", new, old)[0] == 0


COUNTED = "limits: {once: {tools: pay, max: 1, count: effects}}\n"


def write_base(write, rules, default=5):
    parameters = f"parameters: {{cap: {{type: integer, default: {default}, minimum: 0, maximum: 99}}}}"
    return write(f"{parameters}\n{rules}", head="name: security\nbase: true")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (denying("args.x > cap"), denying("args.x > 5")),
        (denying("args.x > 5"), denying("args.x > cap")),
        (denying("cap > 50 && args.x > 1"), ""),
        (
            f"variables: {{most: cap}}\n{denying('args.x > most')}",
            f"variables: {{most: '5'}}\n{denying('args.x > most')}",
        ),
        ("deny: {rule: {tools: '*pay*'}}", "deny: {rule: {tools: pay}}"),
        ("deny: {rule: {tools: '*pay*'}}", "deny: {renamed: {tools: pay}}"),
        ("deny: {wide: {tools: '*pay*'}, rule: {tools: pay}}", "deny: {rule: {tools: pay}}"),
        ("deny: {rule: {tools: '*pay*'}}", "deny: {rule: {tools: '*pay*', when: tool.name != 'repay'}}"),
        (
            "categories: {money: {tools: '*pay*'}}\ndeny: {rule: {tools: money}}",
            "categories: {money: {tools: '*pay*', when: tool.name != 'repay'}}\ndeny: {rule: {tools: money}}",
        ),
        (
            "deny: {rule: {tools: '*pay*'}}",
            "deny: {rule: {tools: '*pay*'}}\n"
            "exceptions: {e: {rule: deny.rule, when: tool.name == 'repay', until: 2099-01-01, reason: r}}",
        ),
        tuple(f"deny: {{all: {{tools: pay}}, rule: {{tools: '*pay*', when: args.x > {most}}}}}" for most in (1, 9)),
        tuple(
            f"approve: {{a: {{tools: pay, by: {by}}}, b: {{tools: pay, when: cap > 50, by: approver.id == 'ben'}}}}"
            for by in ("approver.id.startsWith('b')", "approver.id == 'ben'")
        ),
        (COUNTED, COUNTED + "failures: {free: {tools: pay, when: cap > 50}}"),
    ],
)
def test_a_change_to_a_base_that_only_an_extender_would_notice_fails(cli, write, old, new):
    assert cli("diff", write_base(write, old), write_base(write, new))[0] == 1


def test_a_base_may_rename_a_rule_or_add_one_that_restricts(cli, write):
    old = write_base(write, "deny: {rule: {tools: '*pay*', when: args.x > 1}}")
    new = write_base(write, "deny: {renamed: {tools: '*pay*', when: args.x > 1}, more: {tools: '*', when: cap > 50}}")
    assert cli("diff", old, new)[0] == 0


def test_a_default_that_another_parameter_hides_is_looser(cli, write):
    rules = "parameters: {enforce: {type: boolean, default: false}, cap: {type: integer, default: %d}}\n"
    rules += denying("enforce && args.x > cap")
    old, new = (write(rules % cap, head="name: security\nbase: true") for cap in (5, 50))
    assert "--set enforce=true" in cli("diff", old, new)[1]


def test_a_parameter_may_have_an_exclusive_bound_in_the_old_form(cli, write):
    old, new = (
        write(f"parameters: {{cap: {{type: number, default: 5, maximum: 9{more}}}}}", head="name: b\nbase: true")
        for more in ("", ", exclusiveMaximum: true")
    )
    assert cli("diff", old, new)[0] == 0


@pytest.mark.parametrize(("default", "warns"), [(1, False), ("invalid", True)])
def test_lint_knows_that_a_nested_default_is_filled_in(cli, write, default, warns):
    items = {"type": "object", "properties": {"q": {"type": "integer", "default": default}}}
    policy = write(denying("args.xs.exists(x, x.q > 5)"), {"xs": {"type": "array", "items": items}})
    assert ("unguarded-optional" in cli("lint", policy)[1]) == warns


def test_a_lower_default_in_a_base_is_proved_and_a_higher_one_is_looser(cli, write):
    old, new = (write_base(write, denying("args.x > cap"), default) for default in (5, 4))
    assert cli("diff", old, new)[0] == 0
    assert "looser: pay" in cli("diff", new, old)[1]


def test_a_call_is_not_proved_pending_when_by_reads_a_fact_that_may_fail(cli, write):
    policy = write("facts: {boss: {type: string}}\napprove: {ask: {tools: pay, by: approver.id == facts.boss}}")
    for expect, code in [("[pending]", 1), ("[pending, denied]", 0)]:
        (policy / "policy_test.yaml").write_text(f"invariants: {{asked: {{tools: pay, expect: {expect}}}}}")
        assert cli("test", policy)[0] == code
