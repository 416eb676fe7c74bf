"""Show the plan, run the agent with a terminal approver, then show the audit log."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import anthropic
import httpx2

from examples.inventory.scripted import TASK, scripted_client
from examples.inventory.service import serving
from examples.inventory.tools import make_handlers
from policyengine import Engine, PolicyError, cli
from policyengine._text import printable
from policyengine.anthropic import Run, run_agent
from policyengine.integrations.terminal import TerminalApprover

POLICY = Path(__file__).parents[2] / "policies" / "inventory"


def work(client: anthropic.Anthropic, model: str, service: httpx2.Client, audit: Path) -> Run:
    """Run the agent. The store is in memory because the service starts empty too; a real host uses a lasting one."""
    with Engine.load(
        POLICY,
        handlers=make_handlers(service),
        approver=TerminalApprover(by="supervisor"),
        store="memory",
        audit=str(audit),
    ) as engine:
        session = engine.session(user="clerk", scopes={"stock:write"}, facts={"channel": "cli"})
        return run_agent(client, session, TASK, model=model, system="You look after a warehouse's stock. Be brief.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m examples.inventory", description=__doc__)
    parser.add_argument("--live", action="store_true", help="use Anthropic's API; needs ANTHROPIC_API_KEY")
    parser.add_argument("--model", default="claude-sonnet-5-6", help="the model for --live (%(default)s)")
    options = parser.parse_args()
    if options.live and not os.environ.get("ANTHROPIC_API_KEY"):
        parser.error("--live needs ANTHROPIC_API_KEY")

    heading("The plan: what the model sees")
    if failed := cli.main(["plan", str(POLICY)]):
        return failed
    with tempfile.TemporaryDirectory() as folder, serving() as url, httpx2.Client(base_url=url, trust_env=False) as api:
        heading(f"The run, with {options.model if options.live else 'a scripted model (--live uses a real one)'}")
        print(f"clerk: {TASK}", flush=True)
        audit = Path(folder, "audit.jsonl")
        run = work(anthropic.Anthropic() if options.live else scripted_client(), options.model, api, audit)
        heading("What the agent did")
        for message in run.messages[1:]:
            for line in filter(None, map(describe, message["content"])):
                print(printable(line))
        heading("The audit log")
        print(audit.read_text(encoding="utf-8"), end="")
        stock, writes = (api.get(path, params={"sku": "SKU-8821"}).json() for path in ("/stock", "/movements"))
        heading("The stock service")
        print(f"{json.dumps(stock)}; writes: {len(writes)}")
    if run.status != "done":
        print(f"The run ended as `{run.status}`. {run.get('error', '')}".strip(), file=sys.stderr)
    return int(run.status not in ("done", "paused"))  # it pauses if nobody answers


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def describe(block: dict[str, Any]) -> str | None:
    match block["type"]:
        case "text":
            return f"agent: {block['text']}"
        case "tool_use":
            return f"agent calls {block['name']} {json.dumps(block['input'])}"
        case "tool_result":
            return f"  -> {block['content']}"
    return None


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (anthropic.APIError, PolicyError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
