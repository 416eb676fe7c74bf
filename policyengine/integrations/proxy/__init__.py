"""An MCP server that stands in front of others, and sends every call through the engine. Needs the `proxy` extra."""

from policyengine.integrations.proxy.process import list_tools, serve

__all__ = ["list_tools", "serve"]
