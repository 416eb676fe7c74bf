"""`policyengine status`: the live workers, the blocks in force, and the calls that wait for a person."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from policyengine.cli.operations import add_operation, describe_block, open_operator, operation_settings
from policyengine.fleet.status import FleetStatus, Worker
from policyengine.integrations.display import as_json, inert


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    summary = "exit with 1 unless there are workers, none has a failed reload, and each policy has one hash"
    parser.add_argument("--check", action="store_true", help=summary)
    add_operation(parser, name=True)


def run(options: argparse.Namespace) -> int:
    """Print the status."""
    with open_operator(operation_settings(options)) as operator:
        status = operator.status(options.name)
    print(as_json(status) if options.format == "json" else "\n".join(_lines(status)))
    return int(options.check and not _has_converged(status.workers))


def _has_converged(workers: list[Worker]) -> bool:
    versions = {(worker.name, worker.policy) for worker in workers}
    names = {worker.name for worker in workers}
    return bool(workers) and len(versions) == len(names) and not any(worker.failed_reload for worker in workers)


def _lines(status: FleetStatus) -> Iterator[str]:
    if not status.waiting:
        yield "No policy has been loaded on this store."
    for name, waiting in status.waiting.items():
        workers = [worker for worker in status.workers if worker.name == name]
        yield f"{inert(name)}: workers {len(workers)}, waiting calls {waiting}, unknown outcomes {status.unknown[name]}"
        failures: dict[str, int] = {}
        for worker in workers:
            line = f"  {worker.id}  policy {worker.policy}  release {worker.release}  {worker.host} pid {worker.pid}"
            if failed := worker.failed_reload:
                line += f"  RELOAD FAILED at {failed.time:%Y-%m-%d %H:%M:%S} UTC"
                failures[failed.error] = failures.get(failed.error, 0) + 1
            yield inert(line)
        for error, count in failures.items():
            yield f"  Rejected by {count} of them:"
            yield from (f"    {inert(line)}" for line in error.splitlines())
    yield f"Blocks: {len(status.blocks)}"
    for block in status.blocks:
        yield f"  {block.id}  {describe_block(block)}"
