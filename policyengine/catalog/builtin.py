"""Schemas for the tools that Anthropic defines and the host runs. The API sends no schema for them."""

from __future__ import annotations

import re
from typing import Any

_TEXT = {"type": "string"}
_INTEGER = {"type": "integer"}
_INTEGERS = {"type": "array", "items": _INTEGER}
_FILE_FIELDS = {
    "path": _TEXT,
    "file_text": _TEXT,
    "old_str": _TEXT,
    "new_str": _TEXT,
    "insert_line": _INTEGER,
    "insert_text": _TEXT,
    "view_range": {"type": ["array", "null"], "items": _INTEGER},
}
_ACTIONS = """
    key hold_key type cursor_position mouse_move left_mouse_down left_mouse_up left_click left_click_drag
    right_click middle_click double_click triple_click scroll wait screenshot zoom
"""


def _choice(words: str) -> dict[str, Any]:
    return {"type": "string", "enum": words.split()}


def _definition(description: str, required: list[str], **properties: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": required}
    return {"description": description, "inputSchema": schema}


# By type, without the date. Each schema covers every version of its tool.
_DEFINITIONS = {
    "bash": _definition(
        "Run a command in a persistent bash shell, or restart the shell.",
        [],
        command=_TEXT,
        restart={"type": "boolean"},
    ),
    "text_editor": _definition(
        "View, create and edit text files.",
        ["command", "path"],
        command=_choice("view create str_replace insert undo_edit"),
        **_FILE_FIELDS,
    ),
    "memory": _definition(
        "View, create, edit, rename and delete the files of a memory directory that outlasts the conversation.",
        ["command"],
        command=_choice("view create str_replace insert delete rename"),
        old_path=_TEXT,
        new_path=_TEXT,
        **_FILE_FIELDS,
    ),
    "computer": _definition(
        "Take screenshots of a desktop, and control its mouse and keyboard.",
        ["action"],
        action=_choice(_ACTIONS),
        coordinate=_INTEGERS,
        start_coordinate=_INTEGERS,
        region=_INTEGERS,
        text=_TEXT,
        key=_TEXT,
        repeat=_INTEGER,
        duration={"type": "number"},
        scroll_direction=_choice("up down left right"),
        scroll_amount=_INTEGER,
    ),
}


def builtin_definition(tool_type: object) -> dict[str, Any] | None:
    """Return the description and schema for a type such as `bash_20250124`, or None for any other type."""
    match = re.fullmatch(r"(\w+)_\d{8}", str(tool_type))
    return _DEFINITIONS.get(match[1]) if match else None
