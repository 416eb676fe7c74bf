"""Tool definitions in one form: names, fingerprints, cost and argument validation."""

from policyengine.catalog.catalog import Catalog, by_server, read_definitions
from policyengine.catalog.schema import UnusableTool
from policyengine.catalog.tool import CALL, SEARCH, Tool

__all__ = ["CALL", "SEARCH", "Catalog", "Tool", "UnusableTool", "by_server", "read_definitions"]
