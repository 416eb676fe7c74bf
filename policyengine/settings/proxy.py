"""The deployment file's sections for `policyengine proxy`."""

from __future__ import annotations

from typing import Any

from policyengine.settings.section import Section


class McpServer(Section):
    """An upstream server, as MCP clients write it."""

    command: str | None = None
    args: list[str] = []


class StdioSession(Section):
    """Who is calling when the proxy serves stdio."""

    user: str | None = None
    scopes: list[str] = []
    facts: dict[str, Any] = {}


class ProxySettings(Section):
    """How the proxy listens."""
