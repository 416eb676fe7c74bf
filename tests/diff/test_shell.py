"""Changes to rules that parse shell lines, on the shipped policy for coding agents."""

import shutil

import pytest

from policyengine.authoring.diff import diff
from policyengine.policy import load
from tests.diff.mutants import POLICIES
from tests.diff.test_verdicts import denying

RULES = {
    "deny": "version: 1\ndeny: {extra: {tools: shell, when: \"run.exists(c, c.text.matches('^git (%s) '))\"}}",
    "approve": "version: 1\napprove: {extra: {tools: shell, when: \"run.exists(c, c.text.matches('^git (%s) '))\"}}",
}


@pytest.mark.parametrize("section", RULES)
def test_a_wider_pattern_is_proved_and_a_narrower_one_has_a_command_line(tmp_path, section):
    policies = []
    for words in ("blame", "blame|shortlog"):
        folder = shutil.copytree(POLICIES / "coding", tmp_path / str(len(words)))
        (folder / "extra.yaml").write_text(RULES[section] % words)
        policies.append(load(folder))
    narrow, wide = policies
    assert {tool.name: tool.verdict for tool in diff(narrow, wide) if tool.verdict != "unchanged"} == {
        "shell": "proved"
    }
    [looser] = [tool for tool in diff(wide, narrow) if not tool.passes]
    assert (looser.old.effect, looser.old.rules) == (section, (f"{section}.extra",))
    assert looser in diff(wide, narrow)  # the search is seeded
    assert "git shortlog" in looser.example.args["command"]


def edited(tmp_path, file, old, new):
    folder = shutil.copytree(POLICIES / "coding", tmp_path / "coding")
    text = (folder / file).read_text()
    assert text.count(old) == 1
    (folder / file).write_text(text.replace(old, new))
    return {tool.name: tool for tool in diff(load(POLICIES / "coding"), load(folder))}


def test_taking_a_program_off_the_list_of_build_tools_is_proved(tmp_path):
    assert edited(tmp_path, "programs.yaml", " gradle,", "")["shell"].verdict == "proved"


def test_an_example_has_the_facts_that_a_host_supplies(tmp_path):
    shell = edited(tmp_path, "programs.yaml", " gradle,", " gradle, terraform,")["shell"]
    assert (shell.old.effect, shell.new.effect, shell.example.args["command"]) == ("approve", "allow", "terraform")
    assert shell.example.facts == {"workspace": shell.example.args["cwd"], "home": "/home"}


def test_a_small_change_beside_the_shell_rules_has_an_example(tmp_path):
    folder = shutil.copytree(POLICIES / "coding", tmp_path / "coding")
    (folder / "extra.yaml").write_text("version: 1\ndeny: {extra: {tools: shell, when: call.seq > 40}}")
    [looser] = [tool for tool in diff(load(folder), load(POLICIES / "coding")) if not tool.passes]
    assert looser.example.assumes["call.seq"] > 40


def test_a_small_policy_for_shell_lines_has_examples_too(compare):
    old, new = (denying(f"commands(args.s).exists(c, c.program in {names})") for names in (["rm", "dd"], ["rm"]))
    assert compare(old, new).example.args["s"] == "dd"
    assert compare(new, old).verdict == "proved"


def test_an_example_may_need_a_flag_among_the_facts(tmp_path):
    shell = edited(
        tmp_path, "shell.yaml", "when: facts.unknown_files &&", "when: facts.unknown_files != facts.unknown_files &&"
    )["shell"]
    assert (shell.old.rules, shell.new.effect) == (("approve.unknown-files",), "allow")
    assert shell.example.facts["unknown_files"] is True


def test_a_fact_of_the_wrong_type_is_an_error_that_an_edit_can_hide(tmp_path):
    shell = edited(tmp_path, "shell.yaml", "when: facts.unknown_files &&", "when: facts.unknown_files ||")["shell"]
    assert (shell.old.effect, shell.old.rules) == ("deny", ("approve.unknown-files",))
    assert type(shell.example.facts["unknown_files"]) is not bool
