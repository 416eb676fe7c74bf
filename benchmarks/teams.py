"""Twelve teams that extend one base: the time to lint them all, and what a base adds to a decision."""

import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.commands import COMMAND, run
from benchmarks.timing import DATA, ROOT, race, show, table
from policyengine import Engine

BASE = ROOT / "policies" / "company" / "security"
TEAMS = {
    "platform": ["filesystem", "git", "github-all"],
    "backend": ["github", "postgres", "slack"],
    "frontend": ["github", "playwright", "filesystem"],
    "data": ["postgres", "filesystem", "time"],
    "docs": ["notion", "github-reference", "fetch"],
    "design": ["notion", "playwright"],
    "support": ["slack", "notion", "memory"],
    "sales": ["slack", "fetch", "time"],
    "research": ["fetch", "memory", "sequential-thinking"],
    "quality": ["playwright", "github-reference"],
    "release": ["git", "github-all", "slack"],
    "operations": ["filesystem", "postgres", "slack", "github"],
}
TEAM = """\
version: 1
name: {name}
catalog: {catalog}
extends:
  security: {{policy: {base}, categories: {{outbound: {outbound}}}}}
categories:
  writes: {{tools: '*', when: '!tool.annotations.readOnlyHint'}}
scopes:
  use: {{tools: '*'}}
budgets:
  schema_tokens: 8000
approve:
  writes: {{tools: writes}}
idempotency:
  writes: {{tools: writes, key: '[session.id, session.request, call.digest]'}}
"""

RULES = """\
parameters:
  cap: {type: integer, default: 100, maximum: 1000}
facts:
  tier: {type: string, default: free}
deny:
  large: {tools: pay, when: args.amount > cap}
  free: {tools: pay, when: facts.tier == 'free' && args.amount > 50}
  account: {tools: pay, when: "args.account.startsWith('test-') && session.user != 'qa'"}
"""
SCOPES = "scopes: {use: {tools: '*', granted: true}}\n"
PROPERTIES = {"account": {"type": "string"}, "amount": {"type": "integer"}}
TOOLS = [{"name": "pay", "inputSchema": {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}}]


def write_teams(folder, catalogs):
    """Write each team's policy, for the servers whose saved tools are in `catalogs`, and return their folders."""
    for name, servers in TEAMS.items():
        files = {server: str(catalogs / f"{server}.json") for server in servers}
        outbound = ["slack__slack_reply_to_thread"] if "slack" in servers else []
        text = TEAM.format(name=name, catalog=json.dumps(files), base=json.dumps(str(BASE)), outbound=outbound)
        (folder / name).mkdir()
        (folder / name / "policy.yaml").write_text(text)
    return [folder / name for name in TEAMS]


def lint_time(folder):
    teams = write_teams(folder, DATA / "catalogs")
    times = [run([COMMAND, "lint", "--strict", BASE, *teams], folder)[0] for _ in range(5)]
    table(
        "Linting twelve teams and their base",
        ["Median", "Slowest of 5"],
        [[show(statistics.median(times)), show(max(times))]],
    )


def decision_times(folder):
    (folder / "base.yaml").write_text(f"version: 1\nname: security\nbase: true\n{RULES}")
    policies = {"one policy": RULES, "under a base": "extends: {security: {policy: base.yaml}}\n"}
    contenders = {}
    for name, text in policies.items():
        (folder / f"{name}.yaml").write_text(f"version: 1\nname: team\n{SCOPES}{text}")
        engine = Engine.load(folder / f"{name}.yaml", tools=TOOLS, store="memory", audit="off")
        contenders[name] = engine.session(user="ana").decide
    rows = []
    for label, amount in ("allowed", 10), ("denied", 70):
        one, layered = race(contenders, [("pay", {"account": "acct-1", "amount": amount})], rounds=31).values()
        rows.append([label, show(one), show(layered), f"{layered / one:.2f}"])
    table("A decision by three rules", ["Call", *policies, "Ratio"], rows)


def main():
    with tempfile.TemporaryDirectory() as folder:
        decision_times(Path(folder))
        if DATA.is_dir():
            lint_time(Path(folder))


if __name__ == "__main__":
    main()
