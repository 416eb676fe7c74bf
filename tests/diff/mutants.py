"""Single edits to the shipped policies, for the tests and for `benchmarks.diff`."""

import json
import random
import re
import shutil
from copy import deepcopy
from itertools import takewhile
from operator import eq
from pathlib import Path

from policyengine import PolicyError
from policyengine.policy import load, read_yaml

POLICIES = Path(__file__).parents[2] / "policies"

SWAPS = [(" >= ", " > "), (" > ", " >= "), (" > ", " < "), (" <= ", " < "), (" < ", " <= "), (" == ", " != ")]
SWAPS += [(" != ", " == "), ("&&", "||"), ("||", "&&"), (".exists(", ".all("), (".all(", ".exists("), ("!(", "(")]
SWAPS += [("!has(", "has("), ("has(", "!has("), (".lowerAscii()", ""), ("(?i)", ""), ("endsWith", "contains")]
SWAPS += [("'^", "'"), ("$'", "'")]


def text_edits(text):
    for old, new in SWAPS:
        for match in re.finditer(re.escape(old), text):
            yield text[: match.start()] + new + text[match.end() :]
    for match in re.finditer(r"(?<![\w\\{,'])\d+\b(?!')", text):
        yield text[: match.start()] + str(int(match[0]) + 1) + text[match.end() :]
    for match in re.finditer(r"(?<!\|)\|[\w?]+(?=[|)'])", text):  # one word of a pattern
        yield text[: match.start()] + text[match.end() :]
        yield text[: match.end()] + "|extra" + text[match.end() :]
    for operator in ("&&", "||"):
        parts = text.split(operator)
        for dropped in range(len(parts)) if len(parts) > 1 else ():
            yield operator.join(parts[:dropped] + parts[dropped + 1 :])


def value_edits(value):
    """Yield values that differ from this one in one place."""
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield from (value * 10, value + 1, value // 2)
    elif isinstance(value, str):
        yield from text_edits(value)
        yield from ("48h", "1h") if re.fullmatch(r"\d+h", value) else ()
    elif isinstance(value, list):
        yield from (value[:at] + value[at + 1 :] for at in range(len(value)))
        yield [*value, "extra"]
    elif isinstance(value, dict):
        yield from ({**value, key: edited} for key, item in value.items() for edited in value_edits(item))


def shared_length(one, other):
    return sum(1 for _ in takewhile(bool, map(eq, one, other)))


def described(old, new):
    """Return the part of a value that an edit changed, with a little of what is around it."""
    old, new = json.dumps(old), json.dumps(new)
    start = shared_length(old, new)
    end = shared_length(old[start:][::-1], new[start:][::-1])
    removed, added = (text[start : len(text) - end][:100] for text in (old, new))
    return f"{old[:start][-30:]}[[{removed} -> {added}]]{old[len(old) - end :][:30]}"


def edits(document):
    """Yield a description and a copy of a policy file for each edit to what `diff` is meant to decide."""
    for section in ("constants", "variables", "categories", "scopes", "deny", "approve"):
        for name, value in document.get(section, {}).items():
            if section in ("constants", "variables"):
                options = list(value_edits(value))
            else:
                fields = [field for field in ("tools", "when", "granted") if field in value]
                options = [{**value, field: edited} for field in fields for edited in value_edits(value[field])]
                options += [None, {key: item for key, item in value.items() if key != "when"}]
                options += [{**value, "observe": not value.get("observe")}, {**value, "granted": True}]
            for option in options:
                if option != value:
                    mutant = deepcopy(document)
                    mutant[section][name] = option
                    if option is None:
                        del mutant[section][name]
                    yield f"{section}.{name}: {described(value, option)}", mutant


def mutants(scratch, count, seed, skip=()):
    """Yield the description, the old policy and the new policy of `count` random edits that load."""
    root = Path(shutil.copytree(POLICIES, scratch / "policies"))
    found = []
    for folder in sorted({file.parent for file in root.rglob("policy.yaml") if file.parent.name not in skip}):
        for file in sorted(folder.glob("*.yaml")):
            if not file.name.endswith("_test.yaml"):
                found += [(folder, file, *edit) for edit in edits(read_yaml(file).plain())]
    random.Random(seed).shuffle(found)
    originals = {}
    for folder, file, description, document in found:
        if folder not in originals:
            originals[folder] = load(folder, alone=True)
        text = file.read_bytes()
        file.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
        try:
            mutant = load(folder, alone=True)
        except PolicyError:
            continue
        finally:
            file.write_bytes(text)
        yield f"{folder.name} {description}", originals[folder], mutant
        count -= 1
        if not count:
            return
