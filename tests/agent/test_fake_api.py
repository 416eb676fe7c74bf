"""The other tests are worth only as much as the fake is strict."""

import anthropic
import pytest

from tests.fake_anthropic import FakeAnthropic, says

TOOL = {"name": "a", "input_schema": {"type": "object"}}
COLD = {**TOOL, "name": "b", "defer_loading": True}
MARK = {"cache_control": {"type": "ephemeral"}}
TEXT = {"type": "text", "text": "Go."}
USE = {"type": "tool_use", "id": "t", "name": "a", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "t"}
REFERENCE = {"type": "tool_reference", "tool_name": "b"}


def turns(*contents):
    return {"messages": [{"role": ("user", "assistant")[n % 2], "content": it} for n, it in enumerate(contents)]}


def send(api, **request):
    return api.client().messages.create(
        **{"model": "m", "max_tokens": 9, "tools": [TOOL, COLD], **turns("Go.")} | request
    )


@pytest.mark.parametrize(
    ("complaint", "body"),
    [
        ("must not be deferred", {"tools": [COLD]}),
        ("deferred tool cannot", {"tools": [TOOL, COLD | MARK]}),
        ("unique", {"tools": [TOOL, TOOL]}),
        ("pattern", {"tools": [TOOL | {"name": "a.b"}]}),
        ("top level", {"tools": [TOOL | {"input_schema": {"type": "object", "anyOf": []}}]}),
        ("at most 4", {"system": [TEXT | MARK] * 4, **MARK}),
        ("1h", {"system": [TEXT | MARK], "cache_control": {"type": "ephemeral", "ttl": "1h"}}),
        ("not in tools", {"tools": [TOOL], **turns("Go.", [USE], [RESULT | {"content": [REFERENCE]}])}),
        ("mixed", turns("Go.", [USE], [RESULT | {"content": [REFERENCE, TEXT]}])),
        ("needs one result", turns("Go.", [USE], "And?")),
        ("needs one result", turns([RESULT])),
        ("come first", turns("Go.", [USE], [TEXT, RESULT])),
        ("server call", turns("Go.", [USE | {"type": "server_tool_use"}], "And?")),
        ("is_error", turns("Go.", [USE], [RESULT | {"is_error": True}])),
        ("ids must be unique", turns("Go.", [USE], [RESULT], [USE], [RESULT])),
        ("must not be empty", turns("")),
        ("empty content", turns("Go.", [], "And?")),
    ],
)
def test_an_invalid_request_is_refused(complaint, body):
    with pytest.raises(anthropic.BadRequestError, match=complaint):
        send(FakeAnthropic(says("Hello.")), **body)


@pytest.mark.parametrize("change", [{"tools": [COLD, TOOL]}, {"system": "New."}, turns("Edited.")])
def test_a_changed_prefix_is_refused(change):
    api = FakeAnthropic(says("Hello."), says("Again."))
    send(api)
    with pytest.raises(anthropic.BadRequestError, match="prefix changed"):
        send(api, **change)


def test_thinking_is_bound_to_its_prefix_in_any_instance():
    content = send(FakeAnthropic(says("Hello."))).content
    with pytest.raises(anthropic.BadRequestError, match="thinking block"):
        send(FakeAnthropic(says("Again.")), **turns("Edited.", content, "And?"))
