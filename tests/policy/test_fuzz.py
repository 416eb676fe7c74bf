"""Whatever a policy file holds, the loader answers with findings. Set FUZZ_SECONDS (and FUZZ_SEED) for a long run."""

import itertools
import os
import random
import re
import time
from pathlib import Path

from policyengine.authoring.lint import lint
from policyengine.errors import PolicyError
from policyengine.policy import load

HERE = Path(__file__).parent
SECONDS = float(os.environ.get("FUZZ_SECONDS", 0))
TOKEN = re.compile(r"\w+|\s+|.")
ODD = [
    *("&a ", "*a", "<<: ", "!!set ", "! ", "? ", "- ", "|\n", ">-\n", "---\n", "...\n", "%TAG ! x\n", "${", "\\", "\t"),
    *("\r", "\0", "\ufeff", "\u2028", "😀", "1e999", "9" * 400, "-1", "0", "null", "true", "[]", "{}", "''", '"\\0"'),
    *(
        "[[[[" * 30,
        "(" * 200,
        "$ref",
        "{$ref: '#'}",
        "tool",
        "result",
        "[a-",
        "1/0",
        "1u",
        "b'x'",
        "{1: 2}",
        "[1, [2]]",
    ),
]


def seeds():
    cases = [case for file in sorted(HERE.glob("cases/*.txt")) for case in file.read_text("utf-8").split("=== ")[1:]]
    bodies = [re.sub(r"(?m)^([~^]|--- ).*\n", "", case.partition("\n")[2]) for case in cases]
    return [(HERE / "example.yaml").read_text()] * len(bodies) + [f"version: 1\nname: a\n{body}" for body in bodies]


def mutated(text, donor, rng):
    pieces = rng.choice([TOKEN.findall, lambda text: re.split("(?<=: )|(?=\n)", text), re.compile(".*\n").findall])
    parts, spare = pieces(text) or [""], pieces(donor)
    at = rng.randrange(len(parts))
    parts[at : at + rng.choice([0, 1, 1, 1, 3])] = rng.choice(
        [[], [rng.choice(ODD)], [rng.choice(spare)], [parts[at]] * 2]
    )
    return "".join(parts)


def test_mutated_policies_give_findings_or_rules_that_build(tmp_path, tools):
    rng, texts, path = random.Random(os.environ.get("FUZZ_SEED", "0")), seeds(), tmp_path / "policy.yaml"
    end, loaded = time.monotonic() + SECONDS, 0
    for rounds in itertools.count():
        if rounds >= 400 and time.monotonic() > end:
            break
        text = rng.choice(texts)
        for _ in range(rng.choice([1, 1, 2, 5])):
            text = mutated(text, rng.choice(texts), rng)
        path.write_bytes(text.encode())  # after a failure, the input is still in this file
        given = rng.choice([tools, tools, None])
        for finding in lint(path, given):
            assert 1 <= finding.column <= len(finding.excerpt) + 1 and str(finding).count("\n") <= 3
        try:
            policy = load(path, given).with_tools(tools)
        except PolicyError:
            continue
        loaded += all(policy.rules[name].tool is tool for name, tool in policy.tools.items())
    print(f"{rounds} inputs, {loaded} loaded")
    assert 0 < loaded < rounds
