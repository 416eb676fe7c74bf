"""Tool definitions in one form: names, fingerprints, token cost and argument validation."""

from policyengine.catalog.catalog import Catalog, by_server, json_definitions, read_catalogs, read_definitions
from policyengine.catalog.schema import UnusableTool
from policyengine.catalog.tool import CALL, SEARCH, Tool

__all__ = [
    "CALL",
    "SEARCH",
    "Catalog",
    "Tool",
    "UnusableTool",
    "by_server",
    "json_definitions",
    "read_catalogs",
    "read_definitions",
]
