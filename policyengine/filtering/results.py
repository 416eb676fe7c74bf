"""`drop`, `mask` and `cut` for a tool's result as plain JSON, which may be an MCP result.

Each returns its input itself when it has nothing to remove, and never changes it.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Iterable
from typing import Any

from policyengine._json import dumps
from policyengine._results import Result, is_mcp
from policyengine.filtering.masking import Masker, structure_in

Json = dict[str, Any]
Path = tuple[str, ...]

_MEDIA = ("image", "audio")
# Fields of an MCP block whose types the protocol fixes, so that a mask would make the block invalid.
_TYPED_FIELDS = ("annotations", "icons", "size")


class NoStructure(ValueError):
    """The result is not JSON, so there is no telling where a field is."""


def drop(data: Any, paths: Iterable[Path]) -> Any:
    """Remove fields. A path passes through lists, and through JSON held as text. Raises `NoStructure`."""
    if is_mcp(data):
        return _drop_from_mcp(data, paths)
    if data is not None and not _has_structure(data):
        raise NoStructure
    kept = data
    for path in paths:
        kept = _without(kept, path)
    return data if kept == data else kept


def _has_structure(value: Any) -> bool:
    return isinstance(value, dict | list) or (isinstance(value, str) and structure_in(value) is not None)


def _without(value: Any, path: Path) -> Any:
    if isinstance(value, list):
        return [_without(item, path) for item in value]
    if isinstance(value, str) and (parsed := structure_in(value)):
        kept = _without(parsed, path)
        return value if kept == parsed else dumps(kept)
    if not isinstance(value, dict) or path[0] not in value:
        return value
    if len(path) == 1:
        return {key: item for key, item in value.items() if key != path[0]}
    return value | {path[0]: _without(value[path[0]], path[1:])}


def _drop_from_mcp(result: Json, paths: Iterable[Path]) -> Json:
    """Drop from the structure, and rebuild the text from it. Other text may repeat a field, so none is kept."""
    structure = result.get("structuredContent")
    source = Result(result).text if structure is None else structure
    kept = drop(source, paths)
    rebuilt = _with_only_text(result, kept if isinstance(kept, str) else dumps(kept))
    if structure is not None:
        rebuilt["structuredContent"] = kept
    has_other_text = structure is not None and Result(result).for_rules != Result(Result(result).text).for_rules
    has_other_parts = "_meta" in result or any(map(_has_more_than_text, result["content"]))
    return rebuilt if kept is not source or has_other_text or has_other_parts else result


def _has_more_than_text(block: Json) -> bool:
    return not block.keys() <= {"type", "text", "data", "mimeType"}


def _with_only_text(result: Json, text: str) -> Json:
    """Return an MCP result that holds this text, and of the old one only its images, its audio and its flags."""
    media = [
        {key: block[key] for key in ("type", "data", "mimeType") if key in block}
        for block in result["content"]
        if block["type"] in _MEDIA
    ]
    flags: Json = {key: result[key] for key in ("isError", "resultType") if key in result}
    return {"content": [{"type": "text", "text": text}, *media], **flags}


def mask(data: Any, masker: Masker) -> Any:
    """Mask a result. In an MCP result, the protocol's own keys and the bytes of images and audio are left alone."""
    if not is_mcp(data):
        return masker.mask(data)
    masked = data | {key: masker.mask(data[key]) for key in ("structuredContent", "_meta") if key in data}
    masked["content"] = [_mask_block(block, masker) for block in data["content"]]
    return data if masked == data else masked


def _mask_block(block: Json, masker: Masker) -> Json:
    masked = {}
    for key, value in block.items():
        if key == "type" or (key == "data" and block.get("type") in _MEDIA):
            masked[key] = value
        elif key == "resource" and isinstance(value, dict):
            masked[key] = _mask_block(value, masker)
        elif key == "blob" and isinstance(value, str):
            masked[key] = _mask_blob(value, masker)
        elif (replacement := masker.mask(value)) is value or key not in _TYPED_FIELDS:
            masked[key] = replacement
    return masked


def _mask_blob(blob: str, masker: Masker) -> str:
    """Mask an embedded file as UTF-8 text. One that holds no match keeps its bytes."""
    try:
        text = base64.b64decode(blob).decode(errors="replace")
    except ValueError:
        text = blob
    masked = masker.mask(text)
    return blob if masked is text else base64.b64encode(masked.encode()).decode()


def cut(data: Any, max_tokens: int, bytes_per_token: float) -> Any:
    """Return the beginning of a result's text, with a note of how much is left out, if the result is too long."""
    forms = [Result(data).text]
    if is_mcp(data) and data.get("structuredContent") is not None:
        forms.append(dumps(data["structuredContent"]))  # some clients show the model this instead
    whole = max((form.encode(errors="replace") for form in forms), key=len)
    size = len(whole) + (_size_of_files(data) if is_mcp(data) else 0)
    limit = int(max_tokens * bytes_per_token)
    if size <= limit:
        return data
    kept = whole[: max(limit - len(_cut_notice(size / bytes_per_token)), 0)]
    text = kept.decode(errors="ignore") + _cut_notice((size - len(kept)) / bytes_per_token)
    return _with_only_text(data, text) if is_mcp(data) else text


def _size_of_files(result: Json) -> int:
    """Return the bytes in an MCP result's embedded files, which a host may decode for the model."""
    resources = [block["resource"] for block in result["content"] if isinstance(block.get("resource"), dict)]
    return sum(len(str(resource.get("blob", ""))) * 3 // 4 for resource in resources)


def _cut_notice(tokens: float) -> str:
    return f"\n[The result was cut here. About {math.ceil(tokens):,} more tokens are left out.]"
