"""Tool definitions in one form: names, fingerprints, cost and argument validation."""

from policyengine.catalog.catalog import Catalog, read_definitions
from policyengine.catalog.schema import UnusableTool
from policyengine.catalog.tool import CALL, SEARCH, Tool

__all__ = ["CALL", "SEARCH", "Catalog", "Tool", "UnusableTool", "read_definitions"]
