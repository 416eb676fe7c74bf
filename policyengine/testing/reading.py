"""Reads test files. A mistake in one is reported as a finding, as in a policy."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pydantic import ValidationError

from policyengine._json import integral
from policyengine._text import closest, listing, suggest
from policyengine.authoring.layers import declared_facts, fact_problem
from policyengine.catalog import CALL, SEARCH
from policyengine.errors import Finding, PolicyError
from policyengine.policy import Node, Policy, read_yaml
from policyengine.policy.expression import read_expression
from policyengine.policy.kinds import expected
from policyengine.policy.source import ReadError
from policyengine.testing import format
from policyengine.testing.format import LAST, VERBS, Defaults, File, Model, SessionFields, Step

M = TypeVar("M", bound=Model)
StepNode = tuple[Step, Node]
PolicyLoader = Callable[[Mapping[str, Any], str | None], Policy]  # takes a file's `parameters` and `extender`

ENGINE_RULES = ("unknown_tool", "schema", "restrict", "scopes")
# A hint scans the whole catalog, so only this many findings get one. More usually means the wrong catalog.
_MAX_HINTS = 100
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

    policy: Policy  # set once the file's parameters are known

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
        self.check_session(defaults.session, root.at("session"))
        for name in defaults.results:
            self.check_tool(root.at("results", name, key=True))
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
            self.check_references([*scenario.setup, *scenario.steps])
            if not any(isinstance(step, _ASSERTING) for step, _ in scenario.steps):
                self.report(key, "no-expectation", "this test expects nothing", "add a `call` with `expect`")
        return scenario

    def read_claim(self, key: Node, defaults: Defaults, node: Node) -> Claim | None:
        if not self.check_type(dict, node, "an invariant: `tools`, `when` and `expect`"):
            return None
        invariant = self.validate(format.Invariant, node, node.plain(), format.Invariant.model_fields)
        if invariant is None:
            return None
        self.check_selection(_items(node, "tools"))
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
        return (
            [self.read_step(item) for item in node.value] if self.check_type(list, node, "a list of steps") else [None]
        )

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
        if (
            isinstance(tool := data.get("call"), str)
            and tool not in (SEARCH, CALL)
            and data.get("rule") != "unknown_tool"
        ):
            self.check_tool(node.at("call"))  # reported even if the step has other mistakes
        step = self.validate(VERBS[verb], node, data, VERBS[verb].model_fields)
        if step is None:
            return None
        self.check_names(step, node)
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

    def check_names(self, step: Step, node: Node) -> None:
        """Check that each tool, rule, scope and fact that a step names is in the policy."""
        if isinstance(step, format.CallStep):
            self.check_call(step, node)
        match step:
            case format.SetSession():
                self.check_session(step.session, node.at("session"))
            case format.SetFacts():
                self.check_session(SessionFields(facts=step.facts), node)
            case format.Restrict() | format.Placement() | format.Search():
                items = [item for key in node.keys.keys() - {"search"} for item in _items(node, key)]
                self.check_selection(items)
                if not items and not isinstance(step, format.Restrict):
                    self.report(node, "no-expectation", "this step expects nothing", "name a tool")

    def check_call(self, step: format.CallStep, node: Node) -> None:
        if step.expect == "denied" and not step.rule:
            message = "`expect: denied` needs `rule`, so that a denial for another reason fails the test"
            hint = f"add `rule`: one such as `deny.ID`, or {listing(ENGINE_RULES)}"
            self.report(node.at("expect"), "missing-key", message, hint)
        rules = [*self.policy.rule_names, *ENGINE_RULES]
        keys = [key for key in ("rule", "observed", "remembered", "filtered") if getattr(step, key)]
        for item in (item for key in keys for item in _items(node, key)):
            self.check_known(
                item, rules, "rule", [rule for rule in rules if rule.endswith((f".{item.value}", f"/{item.value}"))]
            )
        exceptions = self.policy.exception_names
        for item in _items(node, "excepted") if step.excepted else ():
            likely = [name for name in exceptions if name.endswith(f".{item.value}")]
            self.check_known(item, exceptions, "exception", likely)
        if len(behaviours := [key for key in node.keys if key in ("returns", "fails", "crashes")]) > 1:
            self.report(
                node.keys[behaviours[1]], "conflict", f"a tool cannot do all of {listing(behaviours)}", "keep one"
            )

    def check_session(self, session: SessionFields, node: Node) -> None:
        for item in _items(node, "scopes") if session.scopes else ():
            self.check_known(item, self.policy.scope_names, "scope")
        declared = declared_facts(self.policy)
        for name, value in session.facts.items():
            self.check_known(node.at("facts", name, key=True), declared, "fact")
            if value is not None and (problem := fact_problem(declared.get(name, []), integral(value))):
                self.report(node.at("facts", name), "bad-value", f"`{name}` does not fit its schema: {problem}")

    def check_selection(self, items: list[Node]) -> None:
        for item in items:
            if not self.policy.select(item.value):
                self.check_tool(item)

    def check_tool(self, node: Node) -> None:
        policy = self.policy
        if why := policy.quarantined.get(node.value):
            self.report(node, "unknown-tool", f"`{node.value}` is quarantined: {why}")
        elif not policy.tools:
            self.report(node, "unknown-tool", "the policy has no tools", "add `catalog: tools.json`, or pass --tools")
        elif node.value not in policy.aliases:
            served = (name for name, tool in policy.tools.items() if tool.local_name == node.value)
            self.check_known(node, policy.tools, "tool", served)

    def check_references(self, steps: list[StepNode]) -> None:
        calls: set[str] = set()
        pending: set[str] = set()
        for step, node in steps:
            match step:
                case format.Repeat() if step.repeat not in calls:
                    self.report_unknown_call(node.at("repeat"), step.repeat, "no earlier call", calls)
                case format.Resume() if step.resume not in pending:
                    self.report_unknown_call(
                        node.at("resume"), step.resume, "no earlier call with `expect: pending`", pending
                    )
                case format.Answer() if step.of not in pending:
                    self.report_unknown_call(node.at("of"), step.of, "no earlier call with `expect: pending`", pending)
            if isinstance(step, format.NewCall):
                calls |= {LAST, step.name or LAST}
                if step.expect == "pending":
                    pending |= {LAST, step.name or LAST}

    def report_unknown_call(self, node: Node, name: str, missing: str, names: set[str]) -> None:
        message = f"there is {missing}" if name == LAST else f"{missing} has the name `{name}`"
        self.report(node, "unknown-call", message, suggest(name, names, "write `last`" if names else ""))

    def check_known(self, node: Node, names: Collection[str], noun: str, likely: Iterable[str] = ()) -> None:
        if node.value in names:
            return
        hint = ""
        if len(self.findings) < _MAX_HINTS:
            otherwise = f"the policy has {listing(sorted(names)) or 'none'}"
            hint = suggest(next(iter(likely), node.value), names, otherwise)
        self.report(node, f"unknown-{noun}", f"there is no {noun} `{node.value}`", hint)

    def check_type(self, kind: type, node: Node, what: str) -> bool:
        if not isinstance(node.value, kind):
            self.findings.append(expected(node, what).finding)
        return isinstance(node.value, kind)

    def report(self, node: Node, code: str, message: str, hint: str = "") -> None:
        self.findings.append(node.finding(code, message, hint))


def _items(node: Node, key: str) -> list[Node]:
    value = node.value[key]
    return value.value if isinstance(value.value, list) else [value]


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
