"""All of a deployment's servers together: starting them, stopping them and listing their tools."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio

from policyengine.errors import PolicyError
from policyengine.integrations.proxy.failures import first_error
from policyengine.integrations.proxy.stderr import STDERR
from policyengine.integrations.proxy.upstream import Upstream
from policyengine.settings import Settings


def configured(settings: Settings, on_change: Callable[[], None]) -> list[Upstream]:
    """Return the enabled servers, not yet connected. Raises `PolicyError` if there is none."""
    names = sorted(name for name, server in settings.mcpServers.items() if not server.disabled)
    if not names:
        hint = "name the deployment file with --config, and give each server a `command` or a `url` there"
        raise settings.error("mcpServers", message="there is no server", hint=hint)
    return [Upstream(settings, name, on_change) for name in names]


@asynccontextmanager
async def connected(upstreams: list[Upstream]) -> AsyncIterator[None]:
    """Keep the servers connected for the length of a block."""
    try:
        async with anyio.create_task_group() as tasks:
            for upstream in upstreams:
                tasks.start_soon(upstream.keep_connected)
            yield
            tasks.cancel_scope.cancel()
    except ExceptionGroup as group:
        raise first_error(group) from None


async def all_tried(upstreams: list[Upstream]) -> None:
    """Wait until the first attempt to connect to each server is over."""
    for upstream in upstreams:
        await upstream.tried.wait()


def list_tools(settings: Settings) -> dict[str, list[dict[str, Any]]]:
    """Return each server's tool definitions. Raises `PolicyError` if any server cannot be listed."""
    try:
        return anyio.run(_list_tools, settings)
    finally:
        STDERR.flush()


async def _list_tools(settings: Settings) -> dict[str, list[dict[str, Any]]]:
    upstreams = configured(settings, lambda: None)
    async with connected(upstreams):
        await all_tried(upstreams)
    if down := [upstream for upstream in upstreams if upstream.problem]:
        errors = [
            settings.error("mcpServers", server.name, message=f"cannot list it: {server.problem}") for server in down
        ]
        raise PolicyError(finding for error in errors for finding in error.findings)
    return {upstream.name: upstream.tools for upstream in upstreams}
