import json

from tests.fake_anthropic import check

DEFER_ALL = "defer:\n  everything: {tools: '*', mode: always}\n"
FORMATS = ("anthropic", "openai", "openai-responses", "mcp")


def tool(name, description="", /, **properties):
    properties = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in properties.items()}
    return {"name": name, "description": description, "input_schema": {"type": "object", "properties": properties}}


def with_schema(schema, name="tool"):
    return {"name": name, "input_schema": schema}


def sent(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def resident(tools):
    return [each for each in tools if not each.get("defer_loading")]


def names(tools):
    return [each.get("function", each)["name"] for each in tools]


def done(**_):
    return "done"


def assert_accepted(tools, *searches):
    """The API's rules hold for a request with these tools, after searches with these outcomes."""
    messages = [{"role": "user", "content": "Hello"}]
    for number, outcome in enumerate(searches):
        use = {"type": "tool_use", "id": f"toolu_{number}", "name": "tool_search", "input": {"query": "any"}}
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": outcome.references or outcome.text}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    check({"model": "claude-sonnet-5-6", "messages": messages, "tools": tools})
