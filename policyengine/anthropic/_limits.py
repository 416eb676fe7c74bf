"""Keeps a conversation within the API's limits on images, PDF pages and request size.

Editing a message that the model has answered invalidates its thinking and the prompt cache. So a new tool result is
held to limits that leave room for later turns, and any other content is changed only if the API would refuse it.
"""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from policyengine.anthropic._media import Unusable, count_pages, read_image, scale_image
from policyengine.anthropic._types import Json

# The API's limits.
MAX_REQUEST = 32 * 2**20
MAX_IMAGE = 5 * 2**20  # as base64
MAX_SIDE = 8000
MANY_IMAGES = 20
MAX_SIDE_OF_MANY = 2000  # applies to every image of a request that has more than MANY_IMAGES
MAX_IMAGES = 100  # for every model; some take more
MAX_PAGES = 100  # likewise

# Tool results may fill this much. The rest is for tools[], the system prompt and the text of later turns.
RESULTS_BUDGET = 24 * 2**20
EXCERPT = 10_000  # characters kept of a text that does not fit

_FULL = "the conversation has reached the API's limit on {}"


def left_out(what: str, reason: str) -> Json:
    """Build the note that the model reads in place of an attachment."""
    return {"type": "text", "text": f"{what} is left out: {reason}."}


class RequestLimits:
    """Running totals for one conversation. Each message is measured once."""

    def __init__(self, messages: list[Json]) -> None:
        self._messages = messages
        self._measured = 0
        self._bytes = 0
        self._images = 0
        self._pages = 0
        self._has_large_image = False

    def fit(self) -> None:
        """Scale or replace, in place, what does not fit in the messages that were added since the last call."""
        added = self._messages[self._measured :]
        last_reply = max((index for index, message in enumerate(added) if message["role"] == "assistant"), default=-1)
        for index, message in enumerate(added):
            start = self._bytes
            if message["role"] == "user" and isinstance(message["content"], list):
                unanswered = index > last_reply
                message["content"] = [new for old in message["content"] for new in self._fit_block(old, unanswered)]
            self._bytes = start + _size(message)
        self._measured = len(self._messages)

    def check(self, request: Json) -> None:
        """Raise `ValueError` if the request is too large even so."""
        size = self._bytes + _size([request.get("tools"), request.get("system")])
        if size > MAX_REQUEST:
            raise ValueError(
                f"the request has {size:,} bytes, and the API accepts {MAX_REQUEST:,}: "
                "shorten `messages`, or upload large files with the Files API"
            )

    def _fit_block(self, block: Json, unanswered: bool) -> list[Json]:
        if block["type"] != "tool_result":
            return self._fit_content(block, is_new_result=False)
        content = block.get("content")
        if isinstance(content, list):
            block["content"] = [new for old in content for new in self._fit_content(old, unanswered)]
        elif isinstance(content, str):
            [text] = self._fit_content({"type": "text", "text": content}, unanswered)
            block["content"] = text["text"]
        return [block]

    def _fit_content(self, block: Json, is_new_result: bool) -> list[Json]:
        fitted = [block]
        try:
            if block["type"] == "image":
                fitted = self._fit_image(block, is_new_result)
            elif block["type"] == "document" and block["source"].get("type") == "base64":
                self._add_pdf(block["source"].get("data"), is_new_result)
            elif block["type"] == "text" and is_new_result:
                fitted = [self._fit_text(block)]
        except Unusable as reason:
            fitted = [left_out("An image" if block["type"] == "image" else "A PDF", str(reason))]
        self._bytes += _size(fitted)
        return fitted

    def _fit_image(self, block: Json, is_new_result: bool) -> list[Json]:
        is_many = self._images >= MANY_IMAGES
        if (is_many and self._has_large_image) or (is_new_result and self._images >= MAX_IMAGES):
            raise Unusable(_FULL.format("images"))
        source = block["source"]
        if source.get("type") != "base64":
            self._images += 1
            return [block]

        original = picture = read_image(source.get("data"), decode=is_new_result)
        max_side = MAX_SIDE_OF_MANY if is_new_result or is_many else MAX_SIDE
        max_bytes = min(MAX_IMAGE, self._room()) if is_new_result else MAX_IMAGE
        if picture.longest_side > max_side or len(picture.data) > max_bytes:
            picture = scale_image(picture, MAX_SIDE_OF_MANY)
        if len(picture.data) > max_bytes:
            raise Unusable(_FULL.format("size"))
        self._images += 1
        self._has_large_image |= picture.longest_side > MAX_SIDE_OF_MANY

        fitted = [block | {"source": source | {"media_type": picture.media_type, "data": picture.data}}]
        if picture.longest_side != original.longest_side:  # the model may need coordinates in the original
            sizes = f"from {original.width}x{original.height} to {picture.width}x{picture.height}"
            fitted.append({"type": "text", "text": f"This image was scaled {sizes} pixels."})
        return fitted

    def _add_pdf(self, data: Any, is_new_result: bool) -> None:
        if not is_new_result:
            with suppress(Unusable):  # the API may open a file that pypdf cannot
                self._pages += count_pages(data)
            return
        if _size(data) > self._room():
            raise Unusable(_FULL.format("size"))
        pages = count_pages(data)
        if self._pages + pages > MAX_PAGES:
            raise Unusable(f"it has {pages} pages, and a conversation can hold {MAX_PAGES} in all")
        self._pages += pages

    def _fit_text(self, block: Json) -> Json:
        text = block["text"]
        if len(text) <= 2 * EXCERPT or _size(text) <= self._room():  # an excerpt is never cut again
            return block
        note = f"[{len(text) - EXCERPT:,} more characters are left out: {_FULL.format('size')}.]"
        return block | {"text": f"{text[:EXCERPT]}\n{note}"}

    def _room(self) -> int:
        return RESULTS_BUDGET - self._bytes


def _size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))
