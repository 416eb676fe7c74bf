"""Build what the model sees: the token budget, the menu, search and wire formats. None of it authorizes a call."""

from policyengine.assembly.assembler import Assembler
from policyengine.assembly.budget import Entry, Plan
from policyengine.assembly.embedding import Embedder, load_embedder
from policyengine.assembly.menu import BUILT_IN
from policyengine.assembly.reply import Found
from policyengine.assembly.wire import Offer, definition_text, wire_tool
from policyengine.catalog import CALL, SEARCH

__all__ = [
    "BUILT_IN",
    "CALL",
    "SEARCH",
    "Assembler",
    "Embedder",
    "Entry",
    "Found",
    "Offer",
    "Plan",
    "definition_text",
    "load_embedder",
    "wire_tool",
]
