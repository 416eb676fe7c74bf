"""Formats approval records as safe text, for every channel.

A model wrote the arguments, possibly under prompt injection. So control, bidirectional and invisible characters are
escaped, values are quoted as JSON, and any truncation is reported. Each channel escapes only its own markup.
"""

from policyengine.integrations.display.escaping import MAX_PROSE, as_json, inert, label, prose, split_hidden
from policyengine.integrations.display.layout import (
    LEAST_SHARE,
    MAX_ROWS,
    argument_name,
    arguments,
    fair_share,
    json_text,
)
from policyengine.integrations.display.records import (
    describe,
    describe_unknown,
    fields,
    once_resolved,
    progress,
    purpose,
    remember_offer,
    span,
    stamp,
    standing,
    summary,
    tally,
    until_resolved,
    verdict,
)

__all__ = [
    "LEAST_SHARE",
    "MAX_PROSE",
    "MAX_ROWS",
    "argument_name",
    "arguments",
    "as_json",
    "describe",
    "describe_unknown",
    "fair_share",
    "fields",
    "inert",
    "json_text",
    "label",
    "once_resolved",
    "progress",
    "prose",
    "purpose",
    "remember_offer",
    "span",
    "split_hidden",
    "stamp",
    "standing",
    "summary",
    "tally",
    "until_resolved",
    "verdict",
]
