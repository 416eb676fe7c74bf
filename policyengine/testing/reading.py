"""Reads test files. A mistake in one is reported as a finding, as in a policy."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pydantic import ValidationError

from policyengine._text import closest, listing, suggest
from policyengine.catalog import CALL, SEARCH
from policyengine.errors import Finding, PolicyError
from policyengine.policy import Node, Policy, read_yaml
from policyengine.policy.expression import read_expression
from policyengine.policy.kinds import expected
from policyengine.policy.source import ReadError
from policyengine.testing import format
from policyengine.testing.checking import Checker, StepNode, items_of
from policyengine.testing.format import VERBS, Defaults, File, Model, SessionFields

M = TypeVar("M", bound=Model)
PolicyLoader = Callable[[Mapping[str, Any], str | None], Policy]  # takes a file's `parameters` and `extender`

_CASE_KEYS = {"tests": "each test's name and its steps", "invariants": "each invariant's name and its claim"}
_STEP_KEYS = {key for model in VERBS.values() for key in model.model_fields}
_ASSERTING = format.CallStep | format.Answer | format.Placement | format.Search


@dataclass(frozen=True)
class Scenario:
    """One test: its name, its file's defaults and setup, and its own steps."""

    policy: Policy  # loaded with the file's parameters
    key: Node
    defaults: Defaults
    setup: list[StepNode]
    steps: list[StepNode]


@dataclass(frozen=True)
class Claim:
    """One invariant of a test file."""

    policy: Policy
    key: Node
    invariant: format.Invariant
    when: Node | None
    since: datetime | None  # the file's `now`, if it sets one


def read_tests(load_policy: PolicyLoader, files: Iterable[str]) -> list[Scenario | Claim]:
    """Read the tests and invariants in these files. Raises `PolicyError` with the mistakes in all of them."""
    findings: list[Finding] = []
    tests = [test for file in files for test in _Reader(load_policy, findings).read_file(file)]
    if findings:
        raise PolicyError(sorted(set(findings)))
    return tests


class _Reader:
    """Reads one file, and adds its mistakes to `findings`."""

    # These are set once the file's parameters are known.
    policy: Policy
    checker: Checker

    def __init__(self, load_policy: PolicyLoader, findings: list[Finding]) -> None:
        self.load_policy = load_policy
        self.findings = findings

    def read_file(self, path: str) -> list[Scenario | Claim]:
        try:
            root = read_yaml(path)
        except PolicyError as error:
            self.findings += error.findings
            return []
        if not self.check_type(dict, root, "a mapping with `tests`"):
            return []
        data = {key: node.plain() for key, node in root.value.items() if key not in ("setup", *_CASE_KEYS)}
        defaults = self.validate(Defaults, root, data, File.model_fields) or Defaults()
        if not self.load(defaults, root):
            return []
        self.checker.check_session(defaults.session, root.at("session"))
        for name in defaults.results:
            self.checker.check_tool(root.at("results", name, key=True))
        setup = self.read_steps(root.value["setup"]) if "setup" in root.value else []
        if root.value.keys().isdisjoint(_CASE_KEYS):
            if not any(closest(key, _CASE_KEYS) for key in data.keys() - File.model_fields.keys()):  # else reported
                self.report(root, "no-tests", "the file has no tests", "add `tests`: each one's name and steps")
            return []
        scenarios = [self.read_scenario(key, defaults, setup, node) for key, node in self.entries(root, "tests")]
        claims = [self.read_claim(key, defaults, node) for key, node in self.entries(root, "invariants")]
        return [*scenarios, *filter(None, claims)]

    def entries(self, root: Node, section: str) -> list[tuple[Node, Node]]:
        """Return the name and the body of each item under `tests` or `invariants`."""
        node = root.value.get(section)
        if node is None or not self.check_type(dict, node, _CASE_KEYS[section]):
            return []
        if not node.value:
            self.report(node, "no-tests", f"the file has no {section}", f"add one under `{section}`")
        return [(node.keys[name], body) for name, body in node.value.items()]

    def load(self, defaults: Defaults, root: Node) -> bool:
        """Load the policy with the file's parameters, and return whether that succeeded."""
        try:
            self.policy = self.load_policy(defaults.parameters, defaults.extender)
        except PolicyError as error:
            of_policy = self.findings_without_parameters() if defaults.parameters else error.findings
            for finding in error.findings:
                if finding in of_policy:
                    self.findings.append(finding)
                else:
                    hint = f"see {finding.file}:{finding.line}"
                    self.report(root.keys["parameters"], finding.code, finding.message, hint)
            return False
        self.checker = Checker(self.policy, self.findings)
        if defaults.extender and not self.policy.is_base:
            self.report(root.keys["extender"], "bad-value", "`extender` is only for the tests of a base", "remove it")
        return True

    def findings_without_parameters(self) -> list[Finding]:
        try:
            self.load_policy({}, None)
        except PolicyError as error:
            return error.findings
        return []

    def read_scenario(self, key: Node, defaults: Defaults, setup: list[StepNode | None], node: Node) -> Scenario:
        own = self.read_steps(node)
        scenario = Scenario(self.policy, key, defaults, list(filter(None, setup)), list(filter(None, own)))
        if None not in (*setup, *own):  # a step that could not be read may be the one that seems to be missing
            self.checker.check_references([*scenario.setup, *scenario.steps])
            if not any(isinstance(step, _ASSERTING) for step, _ in scenario.steps):
                self.report(key, "no-expectation", "this test expects nothing", "add a `call` with `expect`")
        return scenario

    def read_claim(self, key: Node, defaults: Defaults, node: Node) -> Claim | None:
        if not self.check_type(dict, node, "an invariant: `tools`, `when` and `expect`"):
            return None
        invariant = self.validate(format.Invariant, node, node.plain(), format.Invariant.model_fields)
        if invariant is None:
            return None
        self.checker.check_selection(items_of(node, "tools"))
        if not invariant.tools:
            self.report(node.at("tools"), "no-expectation", "this invariant covers no tool", "name a tool")
        if len(set(invariant.expect)) in (0, len(format.VERDICTS)):
            hint = f"list one or two of {listing(format.VERDICTS)}"
            self.report(node.at("expect"), "no-expectation", "this invariant expects nothing", hint)
        when = node.value.get("when")
        if when:
            try:
                read_expression(when)
            except ReadError as error:
                self.findings.append(error.finding)
        return Claim(self.policy, key, invariant, when, defaults.now if "now" in defaults.model_fields_set else None)

    def read_steps(self, node: Node) -> list[StepNode | None]:
        if not self.check_type(list, node, "a list of steps"):
            return [None]
        return [self.read_step(item) for item in node.value]

    def read_step(self, node: Node) -> StepNode | None:
        if not self.check_type(dict, node, "a step, such as `call: TOOL`"):
            return None
        verb = next((verb for verb in VERBS if verb in node.value), None)
        if verb is None:
            first = next((key for key in node.keys if key not in _STEP_KEYS), "")
            hint = suggest(first, VERBS, f"a step begins with one of {listing(VERBS, len(VERBS))}")
            self.report(node.at(first, key=True), "unknown-key", "this step does not say what to do", hint)
            return None
        data = node.plain()
        tool = data.get("call")
        if isinstance(tool, str) and tool not in (SEARCH, CALL) and data.get("rule") != "unknown_tool":
            self.checker.check_tool(node.at("call"))  # reported even if the step has other mistakes
        step = self.validate(VERBS[verb], node, data, VERBS[verb].model_fields)
        if step is None:
            return None
        self.checker.check_names(step, node)
        return step, node

    def validate(self, model: type[M], node: Node, data: Any, keys: Collection[str]) -> M | None:
        try:
            return model.model_validate(data)
        except ValidationError as error:
            problems = error.errors()
            unknown = [str(problem["loc"][-1]) for problem in problems if problem["type"] == "extra_forbidden"]
            misspelled = {closest(key, keys) for key in unknown}
            self.findings += [
                _finding(node, problem, keys)
                for problem in problems
                if problem["type"] != "missing" or problem["loc"][-1] not in misspelled
            ]
            return None

    def check_type(self, kind: type, node: Node, what: str) -> bool:
        if not isinstance(node.value, kind):
            self.findings.append(expected(node, what).finding)
        return isinstance(node.value, kind)

    def report(self, node: Node, code: str, message: str, hint: str = "") -> None:
        self.findings.append(node.finding(code, message, hint))


def _finding(node: Node, problem: Any, keys: Collection[str]) -> Finding:
    path = problem["loc"]
    name = next(step for step in reversed(path) if isinstance(step, str))
    if problem["type"] == "extra_forbidden":
        keys = keys if len(path) == 1 else SessionFields.model_fields
        own_step = name in VERBS and len(path) == 1 and _STEP_KEYS.issuperset(keys)
        hint = "begin a new step with `- `" if own_step else suggest(name, keys, f"the keys are {listing(keys, 20)}")
        return node.at(*path, key=True).finding("unknown-key", f"there is no key `{name}` here", hint)
    if problem["type"] == "missing" and "tools" in keys:
        return node.finding("missing-key", f"an invariant needs `{name}`", f"add `{name}`")
    if problem["type"] == "missing":
        hint = "add `finds`" if name == "finds" else "add `expect`: ok, denied, pending, duplicate, failed or unknown"
        return node.finding("no-expectation", "this step expects nothing", hint)
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    if problem["type"] in ("dict_type", "model_type"):
        reason = "expected a mapping"
    hint = "put it in quotes" if problem["type"] == "string_type" and isinstance(problem["input"], int | float) else ""
    return node.at(*path).finding("bad-value", f"`{path[0] if len(path) == 1 else name}`: {reason}", hint)
