"""A scripted Messages API for the real `anthropic` SDK. It refuses invalid requests and a changed prefix.

    api = FakeAnthropic(calls(("get_stock", {"sku": "A"})), says("Seven."))
    client = api.client()          # or api.async_client(); or `with api.serve() as url` for another process

One instance serves one conversation. `api.requests` holds each body that it accepted, `api.refusals` each complaint.
A request with `stream` gets its reply as server-sent events.
"""

import base64
import hashlib
import io
import itertools
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import httpx2
import pypdf
from PIL import Image

BYTES_PER_TOKEN = 3
TOOL_USE_TOKENS = 300  # what the API adds to a request that has any tools
TOOL_FIELDS = {"type", "name", "description", "input_schema", "defer_loading", "cache_control", "strict"}
TOOL_FIELDS |= {"input_examples", "allowed_callers", "eager_input_streaming"}
RESULT_FIELDS = {"type", "tool_use_id", "content", "is_error", "cache_control"}
RESULT_CONTENT = {"text", "image", "document", "search_result", "tool_reference"}
IMAGE_TYPES = {"image/jpeg", "image/png", "image/gif", "image/webp"}


def reply(stop_reason, *content, **fields):
    return {"stop_reason": stop_reason, "content": list(content), **fields}


def says(text, stop_reason="end_turn"):
    return reply(stop_reason, {"type": "text", "text": text})


def calls(*uses, stop_reason="tool_use"):
    """Each use is `(name, input)`, or `(name, input, id)`."""
    return reply(
        stop_reason, *({"type": "tool_use", **dict(zip(("name", "input", "id"), use, strict=False))} for use in uses)
    )


def error(status, message="Scripted failure"):
    return {"status": status, "type": "error", "error": {"type": "api_error", "message": message}}


def damaged(step, change):
    """A reply whose stream goes through `change`, a function from the list of events to an iterable of them."""
    return {**step, "change_stream": change}


def results(request):
    """The `tool_result` blocks that end a request."""
    return [block for block in blocks(request["messages"][-1]) if block["type"] == "tool_result"]


def blocks(holder):
    content = holder.get("content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def breakpoints(request):
    """Each `cache_control` in the order of the prefix. The automatic one falls on the last block."""
    marked = [*request.get("tools", []), *blocks({"content": request.get("system", [])})]
    for message in request["messages"]:
        for block in blocks(message):
            marked += [*blocks(block), block] if block["type"] == "tool_result" else [block]
    return [it["cache_control"] for it in (*marked, request) if it.get("cache_control")]


class Refusal(Exception):
    pass


class Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A response body that is produced only as the client reads it."""

    def __init__(self, chunks):
        self._chunks = chunks

    def __iter__(self):
        yield from self._chunks

    async def __aiter__(self):
        for chunk in self._chunks:
            yield chunk


class FakeAnthropic:
    """A step of the script is a reply, or a function from the request's body to one."""

    def __init__(self, *script, stable_tools=True, reuses_ids=False):
        self.script, self.requests, self.counted, self.refusals = list(script), [], [], []
        self._stable_tools = stable_tools  # False for a model old enough to take `deferral="append"`
        self._reuses_ids = reuses_ids  # True for a gateway that numbers each turn's calls from 0
        self._ids = itertools.count(1)

    def client(self):
        http = httpx2.Client(transport=httpx2.MockTransport(self._handle))
        return anthropic.Anthropic(api_key="fake", base_url="http://fake.invalid", http_client=http, max_retries=0)

    def async_client(self):
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._handle))
        return anthropic.AsyncAnthropic(api_key="fake", base_url="http://fake.invalid", http_client=http, max_retries=0)

    @contextmanager
    def serve(self):
        """Listen on a free loopback port, and give the value for `ANTHROPIC_BASE_URL`."""
        respond = self._respond

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                raw = self.rfile.read(int(self.headers["content-length"]))
                status, content_type, chunks = respond(self.path.partition("?")[0], raw)
                self.send_response(status)
                self.send_header("content-type", content_type)
                self.end_headers()
                for chunk in chunks:
                    self.wfile.write(chunk)

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()

    def answer(self, path, raw):
        try:
            require(len(raw) <= 32 * 2**20, "the request exceeds 32 MB")
            request = json.loads(raw)
            check(request, self._reuses_ids)
            if path == "/v1/messages/count_tokens":
                self.counted.append(request)
                return 200, {"input_tokens": count_tokens(request)}
            require(path == "/v1/messages", f"there is no endpoint {path}")
            return self._create(request)
        except Refusal as refusal:
            self.refusals.append(str(refusal))
            return 400, {"type": "error", "error": {"type": "invalid_request_error", "message": str(refusal)}}

    def _handle(self, request):
        status, content_type, chunks = self._respond(request.url.path, request.content)
        return httpx2.Response(status, stream=Body(chunks), headers={"content-type": content_type})

    def _respond(self, path, raw):
        status, body = self.answer(path, raw)
        change = body.pop("change_stream", iter)
        if body.get("type") != "message" or not self.requests[-1].get("stream"):
            return status, "application/json", [json.dumps(body).encode()]
        events = change(list(stream_events(body)))
        return status, "text/event-stream", (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n".encode() for e in events)

    def _create(self, request):
        require(request.get("max_tokens", 0) > 0, "max_tokens: field required")
        if self._stable_tools:
            check_thinking(request)
        if self.requests:
            check_prefix(self.requests[-1], request, self._stable_tools)
        require(self.script, "the script has no more replies")
        self.requests.append(request)
        step = self.script.pop(0)
        step = dict(step(request) if callable(step) else step)
        if "status" in step:
            return step.pop("status"), step
        unique = f"{len(request['messages'])}_{next(self._ids)}"
        content = [
            {"id": f"toolu_{unique}_{index}", **block} if block["type"] == "tool_use" else block
            for index, block in enumerate(step["content"])
        ]
        if content:
            content.insert(0, {"type": "thinking", "thinking": "", "signature": sign(request, request["messages"])})
        usage = {"input_tokens": count_tokens(request), "output_tokens": 10}
        head = {"id": f"msg_{unique}", "type": "message", "role": "assistant", "model": request["model"]}
        return 200, {**head, "stop_sequence": None, "usage": usage, **step, "content": content}


def stream_events(message):
    ending = {name: message.get(name) for name in ("stop_reason", "stop_sequence", "stop_details", "container")}
    usage = message["usage"]
    start = {**message, **dict.fromkeys(ending), "content": [], "usage": {**usage, "output_tokens": 1}}
    yield {"type": "message_start", "message": start}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        empty, deltas = split_block(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": usage["output_tokens"]}}
    yield {"type": "message_stop"}


def split_block(block):
    """The fields that a block starts without, and the deltas that fill them."""

    def deltas(kind, field, text):
        return [{"type": kind, field: text[start : start + 7]} for start in range(0, len(text), 7)]

    match block["type"]:
        case "text":
            return {"text": ""}, deltas("text_delta", "text", block["text"])
        case "tool_use" | "server_tool_use":
            text = json.dumps(block["input"]) if block["input"] else ""
            first = {"type": "input_json_delta", "partial_json": ""}
            return {"input": {}}, [first, *deltas("input_json_delta", "partial_json", text)]
        case "thinking":
            last = {"type": "signature_delta", "signature": block["signature"]}
            return {"thinking": "", "signature": ""}, [*deltas("thinking_delta", "thinking", block["thinking"]), last]
    return {}, []


def count_tokens(request):
    loaded = [tool for tool in request.get("tools", []) if not tool.get("defer_loading")]
    size = sum(len(spell(part).encode()) for part in (*loaded, request.get("system", ""), *request["messages"]))
    return -(-size // BYTES_PER_TOKEN) + TOOL_USE_TOKENS * bool(loaded)


def spell(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def require(condition, complaint):
    if not condition:
        raise Refusal(complaint)


def check(request, reuses_ids=False):
    require(request.get("model") and request.get("messages"), "model and messages: field required")
    tools = request.get("tools", [])
    names = [tool["name"] for tool in tools]
    deferred = [tool for tool in tools if tool.get("defer_loading")]
    require(len(set(names)) == len(names), "tool names must be unique")
    require(not tools or len(deferred) < len(tools), "at least one tool must not be deferred")
    require(len(deferred) <= 10_000 and len(spell(tools).encode()) <= 4 * 2**20, "tools[] is too large")
    require(not any("cache_control" in tool for tool in deferred), "a deferred tool cannot have cache_control")
    for tool in tools:
        check_tool(tool)
    lifetimes = [mark.get("ttl", "5m") for mark in breakpoints(request)]
    require(len(lifetimes) <= 4, f"at most 4 cache breakpoints are allowed; found {len(lifetimes)}")
    require(lifetimes == sorted(lifetimes), "a 1h cache breakpoint must not follow a 5m one")
    check_messages(request["messages"], set(names))
    check_attachments(request["messages"])
    ids = [block["id"] for message in request["messages"] for block in blocks(message) if block["type"] == "tool_use"]
    require(reuses_ids or len(set(ids)) == len(ids), "tool_use ids must be unique")


def check_tool(tool):
    name = tool["name"]
    require(re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", name), f"the tool name {name!r} does not match the pattern")
    if tool.get("type", "custom") != "custom":
        return
    schema = tool.get("input_schema", {})
    require(tool.keys() <= TOOL_FIELDS, f"{name}: extra inputs are not permitted")
    require(schema.get("type") == "object", f"{name}: input_schema.type must be 'object'")
    require(not schema.keys() & {"oneOf", "anyOf", "allOf"}, f"{name}: no oneOf, anyOf or allOf at the top level")
    for key in schema.get("properties", {}):
        require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key), f"{name}: the property {key!r} does not match the pattern")


def check_messages(messages, names):
    asked, server_waits = [], False
    for index, message in enumerate(messages):
        content, place = blocks(message), f"messages.{index}"
        require(message.keys() == {"role", "content"}, f"{place}: extra inputs are not permitted")
        require(message["role"] in ("user", "assistant", "system"), f"{place}: unknown role")
        require(content or (message is messages[-1] and message["role"] == "assistant"), f"{place}: empty content")
        answered = [block for block in content if block["type"] == "tool_result"]
        ids = [block["tool_use_id"] for block in answered]
        require(not answered or message["role"] == "user", f"{place}: tool_result outside a user message")
        require(sorted(ids) == sorted(asked), f"{place}: each tool_use needs one result: {asked} got {ids}")
        require(content[: len(answered)] == answered, f"{place}: tool_result blocks must come first")
        if server_waits and message["role"] == "user":
            require(answered and content == answered, f"{place}: only results may follow an unresolved server call")
        for block in content:
            check_block(block, place, names)
        asked = [block["id"] for block in content if block["type"] == "tool_use"]
        resolved = {block.get("tool_use_id") for block in content}
        server_waits = any(block["type"] == "server_tool_use" and block["id"] not in resolved for block in content)
    require(not asked, f"tool_use ids were found without tool_result blocks: {asked}")


def check_attachments(messages):
    outer = [block for message in messages for block in blocks(message)]
    inner = [item for block in outer if block["type"] == "tool_result" for item in blocks(block)]
    sources = [(block["type"], block["source"]) for block in outer + inner if block["type"] in ("image", "document")]
    images = sum(kind == "image" for kind, _ in sources)
    require(images <= 100, "at most 100 images are allowed")
    pages = 0
    for kind, source in sources:
        if source["type"] != "base64":
            continue
        try:
            file = io.BytesIO(base64.b64decode(source["data"], validate=True))
            if kind == "document":
                pages += len(pypdf.PdfReader(file).pages)
                continue
            image = Image.open(file)
        except Exception as error:
            raise Refusal(f"could not process the {kind}") from error
        require(image.get_format_mimetype() == source["media_type"], "the image does not match its media type")
        require(max(image.size) <= (2000 if images > 20 else 8000), "an image's dimensions exceed the limit")
    require(pages <= 100, "at most 100 PDF pages are allowed")


def check_block(block, place, names):
    match block["type"]:
        case "text":
            require(block["text"].strip(), f"{place}: text blocks must not be empty")
        case "thinking" | "redacted_thinking":
            require("cache_control" not in block, f"{place}: thinking cannot have cache_control")
        case "image":
            require(block["source"].get("media_type", "image/png") in IMAGE_TYPES, f"{place}: unsupported image type")
            require(len(block["source"].get("data", "")) <= 5 * 2**20, f"{place}: the image exceeds 5 MB")
        case "tool_reference":
            require(block["tool_name"] in names, f"{place}: the tool {block['tool_name']!r} is not in tools")
        case "tool_result":
            inner = blocks(block)
            kinds = {it["type"] for it in inner}
            require(block.keys() <= RESULT_FIELDS and kinds <= RESULT_CONTENT, f"{place}: not a valid tool_result")
            require("tool_reference" not in kinds or len(kinds) == 1, f"{place}: references cannot be mixed with text")
            require(not block.get("is_error") or kinds == {"text"}, f"{place}: is_error needs text, and only text")
            for it in inner:
                check_block(it, place, names)


def prefix(request, messages):
    """What the model is given, as text, so that key order counts. Cache breakpoints may move."""

    def bare(items):
        return [{key: value for key, value in item.items() if key != "cache_control"} for item in items]

    system = bare(blocks({"content": request.get("system", [])}))
    turns = [[message["role"], bare(blocks(message))] for message in messages]
    return [spell(part) for part in (bare(request.get("tools", [])), system, *turns)]


def sign(request, messages):
    return hashlib.sha256("".join(prefix(request, messages)).encode(errors="replace")).hexdigest()


def check_thinking(request):
    """A signature holds the prefix's hash, so a conversation that another instance began is checked too."""
    messages = request["messages"]
    for index, message in enumerate(messages):
        for block in blocks(message):
            if block["type"] == "thinking":
                bound = block["signature"] == sign(request, messages[:index])
                require(bound, f"messages.{index}: the prefix before this thinking block has changed")


def check_prefix(earlier, request, with_tools):
    old, new = prefix(earlier, earlier["messages"]), prefix(request, request["messages"])
    require(not with_tools or old[0] == new[0], "the prefix changed between turns: tools")
    require(old[1] == new[1], "the prefix changed between turns: system")
    require(old[2:] == new[2 : len(old)], "the prefix changed between turns: messages")
