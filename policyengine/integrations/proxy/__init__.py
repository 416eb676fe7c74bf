"""An MCP server in front of other servers, which sends every call through the engine. Needs the `proxy` extra."""

from policyengine.integrations.proxy.process import list_tools, serve
from policyengine.integrations.proxy.stderr import StderrHandler

__all__ = ["StderrHandler", "list_tools", "serve"]
