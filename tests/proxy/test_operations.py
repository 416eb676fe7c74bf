"""Claims, monitoring and reloads in the proxy."""

import json
import signal

import httpx2
import pytest

from tests.proxy.kit import AUTH, ERAS, POLICY, Deployment, answering, eventually, status, token

pytestmark = pytest.mark.anyio

CLAIMS = {"facts": {"tenant": "org.id"}, "groups_claim": "https://example.com/groups", "session_claim": "sid"}
TENANTS = """
version: 1
name: proxied
facts: {tenant: {type: string}}
scopes: {use: {tools: '*'}}
deny: {foreign: {tools: up__echo, when: facts.tenant != 'acme'}}
limits: {one: {tools: up__order, per: session.id, max: 1}}
approve: {leads: {tools: up__send, by: "'team leads' in approver.groups"}}
"""


def configure(deployment, **settings):
    deployment.config.write_text(json.dumps(json.loads(deployment.config.read_text()) | settings))
    return deployment


@pytest.fixture(scope="module")
def tenants(tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("tenants"), TENANTS, auth=AUTH | CLAIMS)
    with configure(deployment, metrics=True).http():
        yield deployment


async def test_each_token_supplies_its_own_facts(tenants):
    refused = []
    for org in ({"id": "acme"}, {"id": "other"}, {"id": 7}, None, {"id": "acme"}):
        async with tenants.client(token(sid="facts", org=org)) as client:
            refused.append(bool((await client.call_tool("up__echo")).is_error))
    assert refused == [False, True, True, True, False]


async def test_the_token_names_the_session_and_the_client_cannot(tenants):
    refused = []
    for sid, chosen in (("one", "a"), ("one", "b"), ("two", "a")):
        async with tenants.client(token(sid=sid)) as client:
            result = await client.call_tool("up__order", {"text": "x"}, meta={"policyengine/session": chosen})
            refused.append(bool(result.is_error))
    assert refused == [False, True, False]
    assert httpx2.post(tenants.url, headers={"Authorization": f"Bearer {token()}"}).status_code == 401


@pytest.mark.parametrize("era", ERAS)
async def test_the_token_s_groups_count_for_an_approval(tenants, era):
    pending = []
    for groups in (["interns"], ["team leads"]):
        bearer = token(sid=f"{era} {groups}", **{CLAIMS["groups_claim"]: groups})
        async with tenants.client(bearer, mode=era, elicitation_callback=answering("accept")) as client:
            pending.append(status(await client.call_tool("up__send")) == "pending")
    assert pending == [True, False]


def test_health_and_metrics_need_no_token(tenants):
    root = tenants.url.removesuffix("/mcp")
    assert httpx2.get(f"{root}/healthz").json() == {"status": "ok"}
    assert 'policyengine_reload_failing{policy="proxied"} 0' in httpx2.get(f"{root}/metrics").text
    assert httpx2.post(f"{root}/healthz").status_code == 405


def policy_events(deployment):
    events = [json.loads(line)["event"] for line in deployment.read("audit.jsonl").splitlines()]
    return [event for event in events if event.startswith("policy_")]


async def test_a_failed_reload_is_not_logged_as_loaded(tmp_path):
    with Deployment(tmp_path, auth=AUTH).http() as deployment:
        started = len(policy_events(deployment))
        for text, count in (("{", 1), (POLICY.replace("polite", "kind"), 2)):
            deployment.policy.write_text(text)
            deployment.process.send_signal(signal.SIGHUP)
            await eventually(lambda count=count: deployment.read("stderr.txt").count("reloaded") == count)
    assert policy_events(deployment)[started:] == ["policy_rejected", "policy_loaded"]


async def test_watch_holds_a_policy_to_the_proxy_s_requirements_and_tells_clients(tmp_path):
    deployment = configure(Deployment(tmp_path), watch="0.1s")
    notices = []

    async def notice(message):
        notices.append(message)

    async with deployment.stdio(mode="legacy", message_handler=notice) as client:
        deployment.policy.write_text(POLICY.replace("key: call.digest", "key: '[session.request, call.digest]'"))
        await eventually(lambda: "policy_rejected" in policy_events(deployment))
        notices.clear()
        deployment.policy.write_text(POLICY.replace("'rude'", "'curt'"))
        await eventually(lambda: notices)
        assert (await client.call_tool("up__echo", {"text": "curt"})).is_error
