"""Filtered results and the user's text, through the proxy, for a client that checks output schemas."""

import pytest

from tests.proxy.kit import AUTH, ERAS, Deployment, status, text, token

pytestmark = pytest.mark.anyio

POLICY = """
version: 1
name: proxied
scopes:
  use: {tools: '*'}
labels:
  untrusted: {tools: up__echo}
deny:
  stranger: {tools: up__send, when: "'untrusted' in session.labels && has(args.text) && !cameFrom(args.text, ['user'])"}
idempotency:
  once: {tools: up__order, key: call.digest}
results:
  required-field: {tools: up__order, drop: [text]}
  whole: {tools: up__order, when: "has(args.text) && args.text == 'secret'", withhold: true}
  words: {tools: [up__echo, up__fail, up__refuse, up__count], mask: [email, {pattern: 'disk|today'}]}
"""


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("filtered"), POLICY, auth=AUTH).http() as proxy:
        yield proxy


@pytest.mark.parametrize("mode", ERAS)
async def test_a_client_accepts_a_result_that_lost_a_required_field_or_was_withheld(proxy, mode):
    async with proxy.client(token(sub=mode), mode=mode) as client:
        await client.list_tools()
        results = [
            await client.call_tool("up__order", {"text": it}) for it in ("private", "private", "secret", "secret")
        ]
    assert [result.is_error for result in results] == [False] * 4
    assert results[0].structured_content == {"nothing": None, "id": 2**70}
    assert status(results[1]) == "duplicate" and "withheld (results.whole)" in text(results[2])
    assert "private" not in repr(results) and "secret" not in repr(results)


async def test_text_errors_and_progress_are_filtered(proxy):
    steps = []

    async def on_progress(*step):
        steps.append(step)

    async with proxy.client() as client:
        echo = await client.call_tool("up__echo", {"text": "Mail ana@example.com."})
        failure, refusal = await client.call_tool("up__fail"), await client.call_tool("up__refuse")
        await client.call_tool("up__count", progress_callback=on_progress)
    assert (text(echo), text(failure), failure.is_error) == ("Mail ***.", "the *** is full", True)
    assert text(refusal).endswith("not ***") and steps == [(1, 2, None), (2, 2, None)]


async def test_the_users_text_comes_from_meta(proxy):
    async with proxy.client(token(sub="cy")) as client:
        await client.call_tool("up__echo", {"text": "eve"}, meta={"policyengine/text": "Write to Ben."})
        named, other = [await client.call_tool("up__send", {"text": name}) for name in ("ben", "eve")]
        malformed = await client.call_tool("up__echo", meta={"policyengine/text": ["eve"]})
    assert (named.is_error, status(other)) == (False, "denied")
    assert "must be a string" in text(malformed)
