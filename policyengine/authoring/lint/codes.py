"""What each finding code means. SARIF output and docs/lint.md both take their text from this table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Code:
    """The description of one kind of finding."""

    level: Literal["error", "warning"]  # its usual severity; `details` names any exception
    summary: str
    details: str
    fix: str

    @property
    def description(self) -> str:
        return f"{self.summary} {self.details}".strip()

    @property
    def help(self) -> str:
        return f"{self.description} {self.fix}"


def _error(summary: str, details: str = "", *, fix: str) -> Code:
    return Code("error", summary, details, fix)


def _warning(summary: str, details: str = "", *, fix: str) -> Code:
    return Code("warning", summary, details, fix)


CODES = {
    # Files and YAML
    "no-policy": _error(
        "The path does not exist, or the folder has no policy file.",
        fix="Correct the path, or write a policy with `policyengine init`.",
    ),
    "unreadable": _error(
        "A file or folder cannot be opened.",
        "It is never skipped, since it could hold the `deny` rules.",
        fix="Fix its permissions, or remove the broken link.",
    ),
    "empty-file": _error(
        "A policy file is empty.",
        "This can happen half-way through a deploy.",
        fix="Restore its content, or remove it.",
    ),
    "encoding": _error(
        "A file is not valid YAML text.",
        "It is neither UTF-8 nor UTF-16 with a byte order mark, or it holds a control character or an invisible line "
        "break.",
        fix="Save it as UTF-8, without that character.",
    ),
    "too-large": _error(
        "A file or message exceeds a size limit.",
        "A file may hold 16 MB, nest 64 levels and add 500,000 values through aliases. A message may hold 10,000 "
        "characters.",
        fix="Split the file, or shorten the value.",
    ),
    "yaml-syntax": _error(
        "The text is not YAML.",
        "The usual cause is CEL that holds `: ` or starts with a quote.",
        fix="Quote the value as the hint shows.",
    ),
    "yaml-tag": _error(
        "YAML reads a leading `!` as a tag.",
        "That would turn a condition into its opposite.",
        fix="Quote the value.",
    ),
    "yaml-alias": _error("YAML reads a leading `*` as an alias.", fix="Quote the glob."),
    "yaml-escape": _error(
        "YAML turns an escape in double quotes into a control character before CEL sees it.",
        r"This applies to `\b` anywhere, and to the `\t` of a raw string such as `r'C:\temp'`.",
        fix="Use single quotes, no quotes, or a `|` block.",
    ),
    "cut-short": _error(
        "A comment swallows part of a value.",
        "It is an error for `//` in CEL whose lines YAML joins, and a warning for ` #` in an unquoted message.",
        fix="Quote the message, or write the expression as a `|` block.",
    ),
    "leading-zero": _warning("A number loses its leading zero.", fix="Quote it to keep it as text."),
    "empty-value": _error(
        "A key has no value.",
        "An empty `when` is never taken to mean true or false.",
        fix="Give it a value, or remove the key.",
    ),
    "duplicate-key": _error(
        "A key, id or setting is given twice, in one file or in two.",
        "The message names both places.",
        fix="Remove or rename one.",
    ),
    # The format
    "unknown-key": _error("The policy format has no such key.", fix="Correct its spelling or its indentation."),
    "missing-key": _error("A required key is absent.", "`retry` also requires `inject`.", fix="Add the key."),
    "bad-value": _error(
        "A value has the wrong type or is out of range.", fix="Write the kind of value that the message names."
    ),
    "bad-name": _error(
        "A constant, variable or category has a name that cannot be used.",
        "CEL cannot spell it, it is taken, or a category's name is a glob or that of a tool outside it. An id may not "
        "start with a base's name and a `/`.",
        fix="Rename it.",
    ),
    "bad-template": _error(
        "A `${` in a message is never closed.", fix="Add the `}`, or write `${'${'}` for the characters themselves."
    ),
    "not-expanded": _warning(
        "Text looks like a variable or a placeholder, and is used as it is written.",
        "A policy never reads the environment, so `${HOME}` in a constant, a fact's default or the `name` stays that "
        "text. So does `session.user` in a constant or inside CEL's quotes, and `{args.sku}` in a message.",
        fix="Pass a host's value as a fact, define an expression under `variables`, and write `${...}` in a message.",
    ),
    "variable-cycle": _error("A variable depends on itself.", fix="Remove one of the uses that form the cycle."),
    "conflict": _error(
        "Two rules or fields cannot both apply.",
        "Two `idempotency` rules match every call to a tool (a warning if one has a `when`), `state` rules write one "
        "name with and without a `key`, an `audit` rule for `tool_search` has a `when`, or a base reads an argument "
        "that is injected.",
        fix="Narrow one rule's `tools` or `when`, or give it another `into`.",
    ),
    # Tools
    "bad-catalog": _error(
        "A catalog file is missing, is not JSON, or does not hold tool definitions.",
        fix="Correct the file or its path, or save it again with `policyengine catalog`.",
    ),
    "no-catalog": _warning(
        "There are no tools to check against.",
        "Expressions are still checked, but `args` may hold anything.",
        fix="Add `catalog` to the policy, or pass `--tools`.",
    ),
    "unusable-tool": _warning(
        "A tool is quarantined, because its definition cannot be sent or validated.",
        fix="Fix the part of the definition that the message names.",
    ),
    "unknown-tool": _error(
        "An exact name is neither a tool nor a category.",
        "A server's tool is named `server__tool`.",
        fix="Correct the name, or update the catalog.",
    ),
    "no-match": _warning(
        "A glob or a name in a string matches nothing.",
        "A glob selects no tool, `tool.name` or `tool.server` is compared with a value that no tool has, or a scope "
        "sought in `session.scopes` is nearly a declared one.",
        fix="Correct it, or suppress the warning if the tools arrive later.",
    ),
    "missed-server": _warning(
        "A glob, or `tool.name.startsWith`, misses a server's tool because of the server's prefix.",
        fix="Add a glob that starts with `*__`.",
    ),
    # Expressions
    "cel-syntax": _error("The text is not a CEL expression.", fix="Correct it where the finding points."),
    "too-complex": _error(
        "An expression is too long or too deep once its variables are expanded.",
        fix="Use fewer layers of variables, or split the rule.",
    ),
    "unknown-name": _error(
        "No built-in name, constant or variable has this name.",
        fix="Write `args.` before an argument, put text in quotes, or declare the name.",
    ),
    "hidden-name": _error(
        "A built-in name is not visible in this field.",
        fix="Move the test to a section that can read the name. The policy reference lists them.",
    ),
    "unknown-argument": _error(
        "A tool that the rule covers does not declare this argument.",
        "Names in `ignore`, `inject` and an audit rule's `args` are checked too. It is a warning for a tool that "
        "accepts any argument, and for an `inject` that resembles no argument of one of the host's own tools, whose "
        "handler may still take it.",
        fix="Correct the name, guard the read with `has()`, or narrow `tools`.",
    ),
    "unknown-field": _error(
        "An object has no such field.",
        "`result`, and each path in `drop`, is checked against the tool's output schema.",
        fix="Correct the name, or declare the field in the schema.",
    ),
    "unknown-fact": _error("The policy does not declare this fact.", fix="Declare it under `facts`."),
    "unknown-function": _error("No function has this name.", fix="Use one from the expressions reference."),
    "wrong-type": _error(
        "An operator, function or field does not take a value of this type.",
        fix="Change the value, or convert it with a function such as `int()` or `string()`.",
    ),
    "not-boolean": _error("A condition is not true or false.", fix="Compare the value with something."),
    "never-equal": _error(
        "The two sides of a comparison can never be equal.",
        "Their types differ, or a UUID, IPv6 address, host name or mail domain is not in the canonical form that "
        "rules see. Comparing null with a value that is never null is a warning.",
        fix="Write the constant in the argument's type and form.",
    ),
    "not-in-enum": _error("The schema does not allow this value.", fix="Use a value that its `enum` lists."),
    "empty-list": _error(
        "A value is sought in an empty list.",
        "If the list is a constant, this is a warning.",
        fix="Add items, or remove the test.",
    ),
    "bad-regex": _error(
        "A pattern is not valid RE2.",
        "RE2 has no lookaround and no backreferences.",
        fix="Rewrite the pattern, or combine several `matches` calls with `&&` and `!`.",
    ),
    "bad-duration": _error(
        "The text is not a CEL duration.",
        "`duration()` takes hours, minutes and seconds, and no days. It is a warning for an argument with "
        "`format: duration`, whose ISO 8601 form it does not read.",
        fix="Write days as hours, such as `168h`.",
    ),
    "bad-timestamp": _error(
        "The text is not an RFC 3339 time, or not a time zone.",
        "It is a warning for an argument with `format: date` or `format: time`, which is only part of one.",
        fix="Write a date, a time and a zone, such as `2030-01-01T00:00:00Z`.",
    ),
    "always-fails": _error("Part of an expression is an error for every call.", fix="Correct or remove that part."),
    "unguarded-optional": _warning(
        "An optional value is read without `has()`.",
        "When it is absent the rule fails closed, and the call is denied. The same happens if leaving an argument out "
        "makes a part of an idempotency `key` or a limit's `per` null or empty.",
        fix="Test it with `has()` first. In a `key` or `per`, fall back to text that is not empty, as in "
        "`args.day == null ? 'none' : args.day`.",
    ),
    "unguarded-null": _warning(
        "A value that may be null is used where null is an error.", fix="Test it with `!= null` first."
    ),
    "has-nullable": _warning(
        "`has()` alone tests an argument that may be null.",
        "It is true when the model sends an explicit null.",
        fix="Test `!= null` as well.",
    ),
    "suspect-text": _warning(
        "A string is unlikely to match what it seems to.",
        r"It holds an escape that was meant as a backslash (`'C:\temp'`), a glob or a placeholder where text is "
        "compared exactly, or a pattern between slashes.",
        fix="Use a raw string or the function that the hint names.",
    ),
    "unsafe-prefix": _warning(
        "`startsWith` is used on a path, command or URL.",
        "It accepts `/data/../etc` and `git status; rm x`.",
        fix="Use `pathWithin`, `isCommand` or `urlHost`.",
    ),
    # Bases, parameters and exceptions
    "bad-base": _error(
        "A base cannot be used.",
        "It is missing, lacks `base: true`, is extended under another name than its own, is loaded as a policy, or has "
        "`scopes`, `idempotency`, `defer`, `budgets`, `visibility` or `extends`. Only a base may have `open` or "
        "`policies`.",
        fix="Correct the entry under `extends`, or move the section to the policies that extend the base.",
    ),
    "bad-category": _error(
        "A category of a base is used in a way that could loosen the base.",
        "A policy adds tools to one that is not open, or an open one appears in a rule that does more than restrict.",
        fix="Mark the category `open: true`, or list that rule's tools by name.",
    ),
    "bad-parameter": _error(
        "A parameter's value does not fit its schema, or no layer declares the parameter.",
        fix="Correct the value or its name, under `extends` or in the `parameters` setting.",
    ),
    "missing-parameter": _error(
        "A parameter has no value.",
        "A base that is linted on its own may leave its values to the policies that extend it.",
        fix="Give it a `default`, or a value under `extends` or in the `parameters` setting.",
    ),
    "unbounded-parameter": _warning(
        "A base's parameter has no bounds, so any policy can switch off the rules that read it.",
        "A `minimum` of 0 or less does not count as one, nor does a bound with no `type`.",
        fix="Add `maximum`, `minimum`, `enum` or `pattern`. For a list, bound its `items` or add `contains`.",
    ),
    "unknown-rule": _error(
        "An exception names no `deny`, `approve` or `limits` rule of its own policy.",
        "Only a base can make exceptions to its rules.",
        fix="Correct the name, or move the exception to the base.",
    ),
    "lapsed-exception": _warning(
        "An exception's `until` has passed, so its rule is enforced again.", fix="Remove it, or set a later date."
    ),
    "similar-argument": _warning(
        "A base's rule skips a tool whose argument is named much like the one that the rule reads.",
        "A rule on `path` does not see `file_path`.",
        fix="Make the rule read both names, or leave the tool out of its `tools`.",
    ),
    "similar-tool": _warning(
        "A base's name or glob skips a tool whose name differs only in its server, case or separators.",
        "`delete_*` does not cover `github__delete_file` or `deleteFile`.",
        fix="Widen it, or add the tool to an open category under `extends`.",
    ),
    # Results, labels and sources
    "unknown-label": _error(
        "A rule tests a label that no `labels` rule of the same policy or base sets.",
        fix="Correct the name, or add the rule.",
    ),
    "unknown-source": _error(
        "`cameFrom` names a source that no `sources` rule of the same policy or base fills.",
        "Its list must be a constant. The source `user` is built in.",
        fix="Correct the name, or add the rule.",
    ),
    "loosening-label": _error(
        "A label could loosen a rule.",
        "Injected text can make a model set any label, so a label may only restrict. Test it with `in`: plainly in the "
        "`when` of `deny`, `approve`, `limits`, `labels`, `results` and `audit`, and negated in `by` and in the `when` "
        "of `scopes`, `sources` and `exceptions`. A message may read labels freely.",
        fix="Write the stricter case as a rule of its own, or use `state` for something that permits a call.",
    ),
    "taint-flag": _warning(
        "A `state` flag restricts a session after a read, and is written only if the read succeeds.",
        "An error can show the model the same text, and then the flag is not set.",
        fix="Use a label, which is set before the call runs.",
    ),
    "missed-field": _warning(
        "A `drop` path does not reach a field that one of the rule's tools returns deeper in its result.",
        "A generic name such as `id` or `name` is not reported if the result also has it at the top.",
        fix="Add the field's whole path. Where a schema refers to itself, drop the field that holds the reference.",
    ),
    "leaks-result": _warning(
        "A message reads `state` that may hold what a `results` rule drops, masks or withholds.",
        "`state` rules see the result before their own policy filters it, and a base's see it before any policy does. "
        "If the message is in a base and the `results` rule is not, the warning is at that rule. A masked field is "
        "recognized only by its name, such as `email` or `api_key`, or by `format: email`.",
        fix="Remember only the fields that may be shown, or take the value out of the message.",
    ),
    # The policy as a whole
    "over-budget": _error(
        "The tools that are never deferred cost more than `schema_tokens`.",
        "A budget in CEL is checked for each number that it can be, and for the facts' defaults. A host still loads "
        "such a policy, and logs it.",
        fix="Raise the budget, or defer some of the tools.",
    ),
    "unsearchable": _warning(
        "A deferred tool has no useful description, so a search can find it only by name.",
        fix="Write a description, or use `mode: never`.",
    ),
    "unscoped-tool": _warning(
        "No scope covers some tools, so they can never be called.",
        fix="Add them to a scope, or state the intent with a `deny` rule.",
    ),
    "never-matches": _warning(
        "A rule can never match.",
        "Its `when` is false for every tool that it selects or contradicts itself (`n > 9 && n < 1`), or an `approve` "
        "or `limits` rule covers only tools that are always denied.",
        fix="Correct the condition, or remove the rule.",
    ),
    "suspect-rule": _warning(
        "A rule is unlikely to do what it seems to say.",
        "The cases are `defer` with no `mode` or `priority`, `failures` with no `when`, a `by` that does not read "
        "`approver`, a limit `per` each call, `has()` of keyed state, which is always true, and a comparison that "
        "the range of a time method decides, such as `now.getDayOfWeek() == 7`. So is a `results`, `failures`, "
        "`state` or `sources` rule that needs what a base has already filtered out: a field that it drops, or a "
        "field or constant that it plainly masks, such as `result.email` or `'@example.com'` under `mask: email`.",
        fix="Add or change the field that the hint names.",
    ),
    "unused": _warning(
        "Nothing uses a fact, parameter, constant, variable, category, label or source.",
        fix="Use it or remove it. Suppress the warning for a category that only the host uses, in `restrict`.",
    ),
    "trusts-server": _warning(
        "A scope depends on a server's annotations or descriptions.",
        "A server can call any tool read-only.",
        fix="List the tools by name.",
    ),
    "no-approval": _warning(
        "A tool that looks risky runs with no human in the loop.",
        "Its name suggests a delete, a bulk write, an outside send or a payment. Only the name is read, so this finds "
        "only the obvious cases.",
        fix="Add an `approve` rule.",
    ),
    "no-idempotency": _warning(
        "A tool whose name suggests a write would run again on a retry.",
        "Tools annotated read-only or idempotent are exempt.",
        fix="Add an `idempotency` rule.",
    ),
    "weak-key": _warning(
        "An idempotency key may not tell a repeat from a new call.",
        "The model chooses it, it reads `now` or an argument in `ignore`, or it leaves out the arguments.",
        fix="A usual key is `[session.id, session.request, call.digest]`.",
    ),
}
