"""An MCP server in front of other servers, which sends every call through the engine. Needs the `proxy` extra.

`process` starts and stops everything. A call comes in through `stdio` or `http`, and `server` gives it to the engine,
whose handler in `calling` sends it over an `upstream`'s `connection`.
"""

from policyengine._extras import needs_extra

with needs_extra("proxy"):
    from policyengine.integrations.proxy.process import serve
    from policyengine.integrations.proxy.stderr import StderrHandler
    from policyengine.integrations.proxy.upstreams import list_tools

__all__ = ["StderrHandler", "list_tools", "serve"]
