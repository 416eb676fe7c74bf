"""`drop`, `mask` and `cut` for a tool's result as plain JSON, which may be an MCP result.

Each returns its input itself when it has nothing to remove, and never changes it.
"""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Iterable
from typing import Any, TypeGuard

from policyengine._json import WRAPPER, dumps, leaves
from policyengine._results import Result, is_mcp
from policyengine.filtering.masking import Masker, structure_in, with_texts_replaced

Json = dict[str, Any]
Path = tuple[str, ...]

_MEDIA = ("image", "audio")
# Fields of an MCP block whose types the protocol fixes, so that a mask would make the block invalid.
_TYPED_FIELDS = ("annotations", "icons", "size")
_FILE_LEFT_OUT = "[A binary file is left out, because it holds text that must be masked.]"
_REST_LEFT_OUT = "[The rest is left out, because it holds a field that must be dropped.]"
_START_OF_RECORDS = re.compile(r"\[\s*\{|\{")


class NoStructure(ValueError):
    """The result, or a part that a path passes through, has no named fields. A field could be anywhere in it."""


def drop(data: Any, paths: Iterable[Path], *, strict: bool = True) -> Any:
    """Remove fields. A path passes through lists, JSON held as text, and an object whose only key is `WRAPPER`.

    A part with no structure raises `NoStructure`. If `strict` is false, it is kept as far as it shows no such field.
    """
    if is_mcp(data):
        return _drop_from_mcp(data, paths, strict)
    if strict and not _holds_records(data):
        raise NoStructure
    kept = data
    for path in paths:
        kept = _without(kept, path, strict)
    return data if kept == data else kept


def _is_wrapped(value: Any) -> TypeGuard[Json]:
    return isinstance(value, dict) and len(value) == 1 and WRAPPER in value


def _holds_records(value: Any) -> bool:
    """Whether a value is an object, null, or lists of those, perhaps as JSON text."""
    if isinstance(value, str) and (parsed := structure_in(value)) is not None:
        value = parsed
    if isinstance(value, list):
        return all(map(_holds_records, value))
    return isinstance(value, dict | None)


def _without(value: Any, path: Path, strict: bool) -> Any:
    if isinstance(value, list):
        if strict and not all(_holds_records(row) for row in value if isinstance(row, list)):
            raise NoStructure  # rows whose columns have no names
        return [_without(item, path, strict) for item in value]
    if isinstance(value, str):
        return _text_without(value, path, strict)
    if not isinstance(value, dict):
        return value
    if _is_wrapped(value):
        value = {WRAPPER: _without(value[WRAPPER], path, strict)}
    if path[0] not in value:
        if strict and _may_hide(value, path[0]):
            raise NoStructure
        is_text_block = value.get("type") == "text" and isinstance(value.get("text"), str)
        return value | {"text": _text_without(value["text"], path, strict)} if is_text_block else value
    if len(path) == 1:
        return {key: item for key, item in value.items() if key != path[0]}
    return value | {path[0]: _without(value[path[0]], path[1:], strict)}


def _may_hide(value: Json, field: str) -> bool:
    """Whether an object without a field holds it in another form: as a table's column, or in a dumped MCP result."""
    if "content" in value and not value.keys().isdisjoint(("structuredContent", "structured_content")):
        return True
    tables = [key for key, item in value.items() if isinstance(item, list) and item and isinstance(item[0], list)]
    return bool(tables) and any(field in leaves(item) for key, item in value.items() if key not in tables)


def _text_without(text: str, path: Path, strict: bool) -> str:
    """Text that is not JSON may be an id in place of a record. If it names the field, it may be a piece of one."""
    parsed = structure_in(text)
    if parsed is not None:
        kept = _without(parsed, path, strict)
        return text if kept == parsed else dumps(kept)
    if path[-1] not in text:
        return text
    if strict:
        raise NoStructure
    return _prose_without(text, path)


def _prose_without(text: str, path: Path) -> str:
    """Drop from JSON that ends a text, as in `Error: {...}`. Other text is cut where it has the field as a key."""
    start = _START_OF_RECORDS.search(text)
    if start and structure_in(records := text[start.start() :]) is not None:
        return text[: start.start()] + _text_without(records, path, strict=False)
    key = re.search(rf"""(["']){re.escape(path[-1])}\\*\1\s*:|(?<!\w){re.escape(path[-1])}=""", text)
    return text[: key.start()] + _REST_LEFT_OUT if key else text


def _drop_from_mcp(result: Json, paths: Iterable[Path], strict: bool) -> Json:
    """Drop from the structure, and rebuild the text from it. Other text may repeat a field, so none is kept."""
    structure = result.get("structuredContent")
    has_other_text = structure is not None and Result(result).for_rules != Result(Result(result).text).for_rules
    if strict and has_other_text and _is_wrapped(structure) and not _holds_records(structure[WRAPPER]):
        raise NoStructure  # the text has no wrapper, so that is the SDK's and not a field of the tool's own
    source = _documents(result) if structure is None else [structure]
    kept = drop(source, paths, strict=strict)
    rebuilt = _with_only_text(result, *(each if isinstance(each, str) else dumps(each) for each in kept))
    if structure is not None:
        rebuilt["structuredContent"] = kept[0]
    has_other_parts = "_meta" in result or any(map(_has_more_than_text, result["content"]))
    return rebuilt if kept is not source or has_other_text or has_other_parts else result


def _documents(result: Json) -> list[str]:
    """Return an MCP result's text: whole if it is JSON, and else by block, since servers send a list's items apart."""
    whole = Result(result).text
    if structure_in(whole) is not None:
        return [whole]
    return [text for block in result["content"] if (text := Result({"content": [block]}).text)]


def _has_more_than_text(block: Json) -> bool:
    return not block.keys() <= {"type", "text", "data", "mimeType"}


def _with_only_text(result: Json, *texts: str) -> Json:
    """Return an MCP result that holds these texts, and of the old one only its images, its audio and its flags."""
    media = [
        {key: block[key] for key in ("type", "data", "mimeType") if key in block}
        for block in result["content"]
        if block["type"] in _MEDIA
    ]
    flags: Json = {key: result[key] for key in ("isError", "resultType") if key in result}
    return {"content": [*({"type": "text", "text": text} for text in texts), *media], **flags}


def mask(data: Any, masker: Masker) -> Any:
    """Mask a result. In an MCP result, the protocol's own keys and the bytes of images and audio are left alone."""
    if not is_mcp(data):
        return masker.mask(data)
    blocks = [_mask_block(block, masker) for block in data["content"]]
    # Some servers repeat an embedded file in the structured content, where it is only a base64 string.
    files = {
        blob: _blob_of(after) or _FILE_LEFT_OUT
        for before, after in zip(data["content"], blocks, strict=True)
        if (blob := _blob_of(before)) and blob != _blob_of(after)
    }
    masked = data | {"content": blocks}
    for key in data.keys() & {"structuredContent", "_meta"}:
        masked[key] = masker.mask(with_texts_replaced(data[key], files))
    return data if masked == data else masked


def _blob_of(block: Json) -> str:
    """Return the base64 of a block's embedded file, or empty text if it has none."""
    resource = block.get("resource")
    return str(resource.get("blob", "")) if isinstance(resource, dict) else ""


def _mask_block(block: Json, masker: Masker) -> Json:
    masked = {}
    for key, value in block.items():
        if key == "type" or (key == "data" and block.get("type") in _MEDIA):
            masked[key] = value
        elif key == "resource" and isinstance(value, dict):
            masked[key] = _mask_block(value, masker)
        elif key == "blob" and isinstance(value, str):
            masked |= _mask_blob(value, str(block.get("mimeType")), masker)
        elif (replacement := masker.mask(value)) is value or key not in _TYPED_FIELDS:
            masked[key] = replacement
    return masked


def _mask_blob(blob: str, media_type: str, masker: Masker) -> Json:
    """Return the field that holds an embedded file. A mask would corrupt a binary file, so that becomes a note."""
    try:
        data = base64.b64decode(blob)
    except ValueError:
        data = blob.encode(errors="replace")
    text = data.decode(errors="replace")
    family = media_type.partition("/")[0]
    is_binary = media_type == "application/pdf" or (family != "text" and text.encode() != data)
    if is_binary and family in _MEDIA:
        return {"blob": blob}
    masked = masker.mask(text)
    if masked is text:
        return {"blob": blob}
    return {"text": _FILE_LEFT_OUT} if is_binary else {"blob": base64.b64encode(masked.encode()).decode()}


def cut(data: Any, max_tokens: int, bytes_per_token: float) -> Any:
    """Return the beginning of a result's text, with a note of how much is left out, if the result is too long."""
    forms = [Result(data).text]
    if is_mcp(data) and data.get("structuredContent") is not None:
        # Some clients show the model this instead. It may repeat the bytes of an image, which are not text.
        media = {str(block.get("data")): "" for block in data["content"] if block["type"] in _MEDIA}
        structure = with_texts_replaced(data["structuredContent"], media)
        forms = [Result(data | {"structuredContent": structure}).text, dumps(structure)]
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
    return sum(len(_blob_of(block)) * 3 // 4 for block in result["content"])


def _cut_notice(tokens: float) -> str:
    return f"\n[The result was cut here. About {math.ceil(tokens):,} more tokens are left out.]"
