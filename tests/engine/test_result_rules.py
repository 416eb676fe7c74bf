"""What `results` rules let the model read."""

import base64
import json
import random
from dataclasses import dataclass
from decimal import Decimal

import pytest

from policyengine import ToolError
from policyengine.store.base import TABLES
from tests.engine.host import raising

ORDER = {"order": "A"}


def filtered(host, rule, result):
    session = host.session(f"results: {{rule: {{tools: get_order, {rule}}}}}")
    handler = raising(result) if isinstance(result, Exception) else lambda **_: result
    return session.call("get_order", ORDER, handler=handler)


def text_block(text):
    return {"type": "text", "text": text}


def test_drop_passes_through_lists_and_leaves_the_handlers_object_alone(local):
    customer = {"name": "Ana", "ssn": "1", "cards": [{"number": "2", "kind": "visa"}, [{"number": "3"}], None]}
    outcome = filtered(local, "drop: [ssn, cards.number, absent.field]", customer)
    assert outcome.result == {"name": "Ana", "cards": [{"kind": "visa"}, [{}], None]}
    assert customer["ssn"] == "1" and customer["cards"][0]["number"] == "2"
    assert local.events("outcome")[0]["filtered"] == ["results.rule"]


def test_drop_reads_objects_and_json_text(local):
    @dataclass
    class Customer:
        name: str
        ssn: str

    for result in Customer("Ana", "1"), '{"name": "Ana", "ssn": "1"}':
        assert filtered(local, "drop: [ssn]", result).text == '{"name":"Ana"}'


@pytest.mark.parametrize(
    "result",
    [
        *("ssn: 123", 123, '{"ssn": 123, "ssn": 1}', {"content": [text_block("ssn: 123")]}),
        *(["ssn: 123"], [("Ana", "123")], {"rows": [["Ana", "123"]]}, {"rows": '[{"ssn": "123",'}),
        {"content": [text_block('{"name": "Ana"}'), text_block("And 123.")]},
        {"columns": [{"name": "ssn"}], "data": [["123"]]},
        {"content": [text_block('{"ssn": "123"}')], "structured_content": {"ssn": "123"}, "is_error": False},
        '{"content": [], "structuredContent": {"ssn": "123"}}',
        {"content": [text_block("Ana, 123")], "structuredContent": {"result": "Ana, 123"}},
        {"content": [text_block("Ana,123"), text_block("Bo,4")], "structuredContent": {"result": ["Ana,123", "Bo,4"]}},
    ],
)
def test_drop_withholds_a_result_with_no_structure(local, result):
    outcome = filtered(local, "drop: [ssn, rows.ssn]", result)
    assert outcome.status == "ok" and "The call ran" in outcome.text and "123" not in outcome.text


@pytest.mark.parametrize("path", ["ssn", "result.ssn"])
@pytest.mark.parametrize("value", [[{"name": "Ana", "ssn": "123"}], '{"name": "Ana", "ssn": "123"}'])
def test_drop_passes_through_the_object_in_which_an_mcp_server_wraps_a_list_or_text(local, path, value):
    result = {"content": [text_block('{"name": "Ana", "ssn": "123"}')], "structuredContent": {"result": value}}
    outcome = filtered(local, f"drop: [{path}]", result)
    assert "Ana" in outcome.text and "123" not in json.dumps(outcome.result)


ENVELOPE = json.dumps({"result": {"name": "Ana", "ssn": "123"}})


@pytest.mark.parametrize(
    "result",
    [
        ENVELOPE,
        [json.loads(ENVELOPE)] * 2,
        {"content": [text_block(ENVELOPE)]},
        {"content": [text_block(ENVELOPE)], "structuredContent": {"result": ENVELOPE}},
    ],
)
def test_drop_passes_through_a_tools_own_wrapper_in_any_form(local, result):
    outcome = filtered(local, "drop: [ssn]", result)
    assert "Ana" in outcome.text and "123" not in json.dumps(outcome.result)


def test_drop_keeps_a_tools_own_field_named_result(local):
    result = {"content": [text_block('{"result": "ok"}')], "structuredContent": {"result": "ok"}}
    assert filtered(local, "drop: [ssn]", result).result == result


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('Error executing tool add: {"ssn": "123", "id": 1}', 'Error executing tool add: {"id":1}'),
        ('[409] Taken: [{"ssn": "123", "id": 1}]', '[409] Taken: [{"id":1}]'),
        ("Taken: {'id': 1, 'ssn': '123'}", "Taken: {'id': 1, [The rest is left out"),
        ('Taken: {"id": 1, "ssn": "123"} (retry)', 'Taken: {"id": 1, [The rest is left out'),
        ("Taken: Customer(id=1, ssn='123')", "Taken: Customer(id=1, [The rest is left out"),
        ("The field 'ssn' is required: send it.", "The field 'ssn' is required: send it."),
    ],
)
def test_drop_finds_a_record_in_an_errors_text(local, text, expected):
    for error in ToolError(text), {"content": [text_block(text)], "isError": True}:
        shown = filtered(local, "drop: [ssn]", error).text
        assert expected in shown and "123" not in shown


def test_drop_keeps_an_id_in_place_of_a_record(local):
    result = {"owner": "cus_1", "cards": ["card_1", {"number": "2"}]}
    outcome = filtered(local, "drop: [owner.ssn, cards.number]", result)
    assert outcome.result == {"owner": "cus_1", "cards": ["card_1", {}]}


def test_drop_reads_each_text_block(local):
    blocks = [text_block('{"id": 1, "ssn": "123"}'), text_block('{"id": 2, "ssn": "456"}')]
    kept = [text_block('{"id":1}'), text_block('{"id":2}')]
    assert filtered(local, "drop: [ssn]", {"content": blocks}).result == {"content": kept}
    assert filtered(local, "drop: [ssn]", blocks).result == kept
    assert filtered(local, "drop: [ssn]", {"content": []}).result == {"content": []}


def test_drop_removes_what_it_can_from_an_error_that_is_partly_prose(local):
    error = {"content": [text_block("Already exists:"), text_block('{"id": 1, "ssn": "123"}')], "isError": True}
    assert filtered(local, "drop: [ssn]", error).text.endswith('Already exists:\n{"id":1}')


def test_mask_covers_a_file_that_structured_content_repeats(local):
    def file(data):
        block = {"type": "resource", "resource": {"uri": "file:///a", "blob": base64.b64encode(data).decode()}}
        return {"content": [block], "structuredContent": {"content": [block]}}

    assert filtered(local, "mask: [secrets]", file(b"password=a")).result == file(b"***")
    binary = file(b"\xff password=a")
    assert binary["content"][0]["resource"]["blob"] not in str(filtered(local, "mask: [secrets]", binary).result)


def test_max_tokens_does_not_count_an_image_that_structured_content_repeats(local):
    image = {"type": "image", "data": "A" * 4000, "mimeType": "image/png"}
    result = {"content": [image], "structuredContent": {"content": [image]}}
    assert filtered(local, "max_tokens: 100", result).result == result


def test_mask_never_corrupts_a_binary_file(local):
    def file(media_type, data):
        resource = {"uri": "file:///a", "mimeType": media_type, "blob": base64.b64encode(data).decode()}
        return {"content": [{"type": "resource", "resource": resource}]}

    for untouched in file("image/png", b"\x89PNG a@b.co"), file("application/pdf", b"%PDF \xff"):
        assert filtered(local, "mask: [email]", untouched).result == untouched
    outcome = filtered(local, "mask: [email]", file("application/pdf", b"%PDF \xff a@b.co"))
    assert "binary file is left out" in outcome.text and "blob" not in outcome.result["content"][0]["resource"]
    assert filtered(local, "mask: [email]", file("text/csv", b"\xff a@b.co")).result == file(
        "text/csv", "\ufffd ***".encode()
    )


def test_drop_rebuilds_mcp_text_from_the_structure_and_keeps_images(local):
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    result = {"content": [text_block("Ana, 123"), image], "structuredContent": {"name": "Ana"}, "_meta": {"ssn": "123"}}
    expected = {"content": [text_block('{"name":"Ana"}'), image], "structuredContent": {"name": "Ana"}}
    assert filtered(local, "drop: [ssn]", result).result == expected


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("secrets", "id AKIAIOSFODNN7EXAMPLE.", "id ***."),
        ("secrets", "AWS_SECRET_ACCESS_KEY=abc/def\nDEBUG=1", "AWS_SECRET_***\nDEBUG=1"),
        ("secrets", 'password: "two words" next', "*** next"),
        ("secrets", "redis://:hunter2@cache", "redis***cache"),
        ("secrets", "a\n-----BEGIN RSA PRIVATE KEY-----\nMII\n-----END RSA PRIVATE KEY-----\nb", "a\n***\nb"),
        ("secrets", "a -----BEGIN PRIVATE KEY-----\nMII", "a ***"),
        ("secrets", '{"token":"abc","id":7}', '{"token":"***","id":7}'),
        ("secrets", '["\\u0041KIAIOSFODNN7EXAMPLE"]', '["***"]'),
        ("secrets", '{"nextPageToken": "abc", "has_password": true}', None),
        ("secrets", "Pass next_token=abc for more.", None),
        ("email", "Mail <o'neil+x@mail.example.org>.", "Mail <***>."),
        ("secrets", "DB_PASS=a SECRET_KEY_BASE=b password\t= c tests_pass=3", "DB*** *** *** tests_pass=3"),
        ("secrets", r'sent {\"password\": \"a b\"} and {"token": "a\"b"}', r'sent {\"***} and {"***}'),
        ("secrets", r"'id:\nAKIAIOSFODNN7EXAMPLE'", "'id:***'"),
        ("secrets", "postgres://ana:p@ss@db/shop", "postgres***db/shop"),
        ("secrets", "<user>ana</user><db:Password a='b'>x y</db:Password>.", "<user>ana</user>***."),
        ("secrets", "<apiKey>\n<![CDATA[a<b]]></apiKey>", "***</apiKey>"),
        ("secrets", '<add key="Db.Password" value="x"/><p name="token">x</p>', "<add ***/><p ***"),
        ("secrets", "<NextToken>a</NextToken><password/> <b>usage: login <password> now</b>", None),
        ("secrets", "run --password x --db-api-key 'a b' -token y -v", "run *** *** *** -v"),
        ("secrets", "['login', '--password', 'x'] curl -u ana:x", "['login', '***] curl ***"),
        ("secrets", '["login","--password","x","--token","--all"]', '["login","--password","***","--token","--all"]'),
        ("secrets", "ls --page-token a --no-password db --password -v --token-file f, a one-pass scan", None),
        ("secrets", "Cookie: a=1; sid=2\nHost: db", "***\nHost: db"),
        ("secrets", '[{"name":"DB_PASSWORD","value":"a"}]', '[{"name":"DB_PASSWORD","value":"***"}]'),
        ("secrets", '[{"name": "PORT", "value": "80"}, {"name": "Cookie sales", "value": 5}]', None),
        ("secrets", '{"secretary": "Bo", "tokenizer": "bpe", "token_count": 3, "tokenType": "a"}', None),
        ("email", "иван@пример.рф, 'ana@mail.bücher.example'", "***, '***'"),
        ("card", "4111\u00a01111\u00a01111\u00a01111", "***"),
        ("email", "Install left-pad@1.3.0", None),
        ("card", "4111 1111 1111 1111 123, 378282246310005", "*** 123, ***"),
        ("card", "Order 4111111111111112 in 2021 2022 2023 2024", None),
        ("ssn", "078-05-1120 on 2024-05-11", "*** on 2024-05-11"),
    ],
)
def test_a_detector_masks_its_matches_and_nothing_else(local, kind, text, expected):
    assert filtered(local, f"mask: [{kind}]", text).text == (expected or text)


def test_mask_covers_keys_and_numbers_and_loses_no_entry(local):
    result = {"ana@example.com": 1, "ben@example.com": 2, "card": 4111111111111111}
    assert filtered(local, "mask: [email, card]", result).result == {"***": 1, "*** (2)": 2, "card": "***"}


def test_a_pattern_applies_to_each_string_alone(local):
    result = ["ACC-1", "x ACC-1", "begin", "end", "begin \ud800 end"]
    outcome = filtered(local, "mask: [{pattern: '^ACC-1$'}, {pattern: '(?s)begin.*end'}]", result)
    assert outcome.result == ["***", "x ACC-1", "begin", "end", "***"]


def test_every_condition_sees_the_whole_result_and_so_do_other_sections(local):
    session = local.session("""
        results:
          a: {tools: get_order, drop: [done]}
          b: {tools: get_order, when: "result.done == 'get_order'", mask: [{pattern: A}]}
        state: {seen: {tools: get_order, value: result.done}}
        deny: {after: {tools: pay, when: "has(state.seen) && state.seen == 'get_order'"}}
    """)
    assert session.call("get_order", ORDER).result == {"order": "***"}
    assert session.decide("pay", {"amount": 1}).rule == "deny.after"


def test_withhold_sends_only_its_message(local):
    rule = "when: result.contains('.env'), withhold: true, message: 'Not ${args.order}.'"
    assert filtered(local, rule, "README").text == "README"
    outcome = filtered(local, rule, ".env: KEY")
    assert (outcome.status, outcome.text) == ("ok", "The call ran, but its result is withheld (results.rule). Not A.")


def test_a_condition_that_errs_withholds(local):
    outcome = filtered(local, "when: result.kind == 'x', mask: [email]", {"note": "private"})
    assert "could not be evaluated" in outcome.text and "private" not in outcome.text


def test_an_error_is_masked_and_cut_but_not_withheld(local):
    rule = "withhold: true, drop: [ssn], mask: [email], max_tokens: 50"
    text = "No ana@example.com. " + "x" * 5000
    for error in ToolError(text), {"content": [text_block(text)], "isError": True}:
        outcome = filtered(local, rule, error)
        assert outcome.status == "failed" and "No ***. x" in outcome.text and len(outcome.text) < 250
        assert "ana@" not in repr(outcome)


def test_an_error_that_is_cut_to_text_is_still_an_error(local):
    assert filtered(local, "max_tokens: 50", {"isError": True, "trace": "x" * 5000}).status == "failed"


def test_max_tokens_cuts_after_masking_and_says_how_much_is_left_out(local):
    session = local.session("""
        budgets: {bytes_per_token: 4}
        results: {loose: {tools: '*', max_tokens: 900}, tight: {tools: '*', max_tokens: 100, mask: [email]}}
    """)
    text = session.call("get_order", ORDER, handler=lambda **_: "ana@example.com é " * 1000).text
    assert len(text.encode()) <= 400 and "ana" not in text and text.endswith("About 1,667 more tokens are left out.]")
    assert session.call("get_order", ORDER, handler=lambda **_: "short").text == "short"
    assert [event.get("filtered") for event in local.events("outcome")] == [["results.tight"], None]


def test_max_tokens_counts_structured_content_and_embedded_files(local):
    file = {"type": "resource", "resource": {"uri": "file:///a", "mimeType": "text/csv", "blob": "YWJj" * 2000}}
    for result in {"content": [text_block("ok")], "structuredContent": {"rows": "x" * 9000}}, {"content": [file]}:
        assert len(json.dumps(filtered(local, "max_tokens: 50", result).result)) < 400


def test_observe_only_logs(local):
    result = {"to": "ana@example.com"}
    assert filtered(local, "mask: [email], observe: true", result).result is result
    assert filtered(local, "mask: [ssn], observe: true", result).result is result
    assert [event.get("would_filter") for event in local.events("outcome")] == [["results.rule"], None]


def test_a_result_stored_before_the_rule_is_filtered_in_a_repeat(local):
    once = "idempotency: {once: {tools: get_order, key: args.order}}\n"
    local.session(once).call("get_order", ORDER)
    repeat = local.session(once + "results: {new: {tools: get_order, drop: [done]}}").call("get_order", ORDER)
    assert (repeat.status, repeat.result) == ("duplicate", ORDER)
    assert local.events("decision")[-1]["filtered"] == ["results.new"]


def test_a_policy_sees_only_what_its_base_left(local):
    (local.folder / "base").mkdir()
    (local.folder / "base/policy.yaml").write_text(
        "version: 1\nname: security\nbase: true\nresults: {hide: {tools: '*', drop: [done], max_tokens: 50}}"
    )
    session = local.session("""
        extends: {security: {policy: base}}
        results: {own: {tools: get_order, when: '!has(result.done)', drop: [order]}}
        state: {seen: {tools: get_order, value: 'string(has(result.done)) + result.order.substring(0, 1)'}}
        deny: {tell: {tools: pay, when: "has(state.seen) && state.seen == 'falseA'"}}
    """)
    assert session.call("get_order", {"order": "A" * 5000}).result == {}
    assert local.events("outcome")[0]["filtered"] == ["security/results.hide", "results.own"]
    assert session.decide("pay", {"amount": 1}).rule == "deny.tell"


def test_a_decimal_that_a_base_left_is_still_a_number(local):
    (local.folder / "base").mkdir()
    (local.folder / "base/policy.yaml").write_text(
        "version: 1\nname: security\nbase: true\nresults: {hide: {tools: '*', drop: [owed.ben], mask: [email, card]}}"
    )
    session = local.session("""
        extends: {security: {policy: base}}
        state: {seen: {tools: get_order, value: "[result.paid, result.owed['***'], result.id, result.card]"}}
        deny: {tell: {tools: pay, when: "has(state.seen) && state.seen == [0, [5], '5', '***']"}}
    """)
    owed = {"ben": Decimal(1), "ana@example.com": [Decimal(5)]}
    result = {"id": "5", "owed": owed, "paid": Decimal("0.00"), "card": Decimal(4111111111111111)}
    outcome = session.call("get_order", ORDER, handler=lambda **_: result)
    assert outcome.result == {"id": "5", "owed": {"***": ["5"]}, "paid": "0.00", "card": "***"}
    assert session.decide("pay", {"amount": 1}).rule == "deny.tell"


def test_a_decimal_in_a_stored_result_is_still_a_number(host):
    rules = """
        idempotency: {once: {tools: get_order, key: args.order}}
        results:
          hide: {tools: get_order, drop: [note]}
          large: {tools: get_order, when: "result.paid[0] > 1000 || result.id != '5'", withhold: true}
    """
    result = {"note": "x", "id": "5", "paid": [Decimal("5.10")]}
    outcomes = [host.session(rules).call("get_order", ORDER, handler=lambda **_: result) for _ in range(2)]
    assert [outcome.status for outcome in outcomes] == ["ok", "duplicate"]
    assert [outcome.result for outcome in outcomes] == [{"id": "5", "paid": ["5.10"]}] * 2


def test_a_repeat_is_withheld_if_its_rule_cannot_read_what_was_masked(host):
    engine = host.load("""
        facts: {role: {type: string}}
        idempotency: {once: {tools: get_order, key: args.order}}
        results:
          mail: {tools: get_order, mask: [email]}
          staff: {tools: get_order, when: "facts.role != 'hr' && result.mail.endsWith('@corp.example')", withhold: true}
          vip: {tools: get_order, when: result.vip, drop: [vip]}
    """)
    record = {"mail": "ana@corp.example", "pay": 5, "vip": True}

    def ask(role):
        return engine.session(user="ana", facts={"role": role}).call("get_order", ORDER, handler=lambda **_: record)

    assert ask("hr").result == ask("hr").result == {"mail": "***", "pay": 5}
    assert "withheld (results.staff)" in ask("agent").text


def test_an_error_in_a_rule_does_not_quote_state_that_may_have_been_dropped(local):
    session = local.session("""
        constants: {grades: {low: 1}}
        results: {hide: {tools: get_order, drop: [order]}}
        state: {seen: {tools: get_order, value: result.order}}
        deny: {high: {tools: pay, when: "grades[state.seen] > 5"}}
    """)
    assert "no such key: seen" in session.call("pay", {"amount": 1}).text
    session.call("get_order", {"order": "SECRET"})
    outcome = session.call("pay", {"amount": 1})
    assert outcome.errored and outcome.text == "Denied (deny.high): The rule could not be evaluated."


def test_a_limit_does_not_quote_state_that_may_have_been_dropped(local):
    session = local.session("""
        results: {hide: {tools: get_order, drop: [balance]}}
        state: {balance: {tools: get_order, value: result.balance}}
        limits: {cap: {tools: pay, amount: args.amount, max: "has(state.balance) ? state.balance : 0", per: session.id}}
    """)
    assert "The limit is 0" in session.call("pay", {"amount": 1}).text
    session.call("get_order", ORDER, handler=lambda **_: {"balance": 482})
    assert session.call("pay", {"amount": 500}).text == "Denied (limits.cap): This call would exceed the limit."


def test_no_output_schema_is_declared_for_a_filtered_tool(local):
    schemas = {"inputSchema": {"type": "object"}, "outputSchema": {"type": "object", "required": ["ssn"]}}
    rules = "results: {a: {tools: hidden, mask: [ssn]}, b: {tools: observed, mask: [ssn], observe: true}}"
    session = local.session(rules, tools=[{"name": name, **schemas} for name in ("hidden", "observed")], handlers={})
    assert [tool["name"] for tool in session.tools("mcp") if "outputSchema" in tool] == ["observed"]


MARKER = "ACC-31415926"
PATTERN = r"mask: [{pattern: 'ACC-\d{8}'}]"


def random_value(rng, marker, depth=0):
    """Random JSON, with the marker in keys, in strings and in JSON that is held as text."""
    kind = rng.choice(["text", "scalar", "list", "map", "json"][: 5 if depth < 3 else 2])
    if kind == "text":
        return rng.choice(["", "é\n", '"', "{", "\0"]) + marker + rng.choice(["", " x", "\n"])
    if kind == "scalar":
        return rng.choice([None, True, 7, 1.5, "plain"])
    items = [random_value(rng, marker, depth + 1) for _ in range(rng.randrange(4))]
    fields = {f"{rng.choice(['k', marker])} {n}": item for n, item in enumerate(items)}
    return items if kind == "list" else fields if kind == "map" else json.dumps(fields)


def with_marked_field(rng):
    """A structure in which the marker is only under `people.ssn`."""
    person = {"ssn": [MARKER, random_value(rng, MARKER)], "other": random_value(rng, "clean")}
    record = {"people": rng.choice([person, [person, [person]], json.dumps([person])])}
    return rng.choice([record, [record]])


def in_some_form(rng, value, errors):
    text = json.dumps(value)
    blocks = [
        {**text_block(text), "_meta": {MARKER: MARKER}, "annotations": {"lastModified": MARKER}},
        {"type": "resource", "resource": {"uri": f"file:///{MARKER}", "text": f"Also {text}"}},
        {"type": "resource", "resource": {"uri": "file:///a", "blob": base64.b64encode(MARKER.encode()).decode()}},
        {"type": "resource_link", "uri": f"https://example.com/{MARKER}", "name": MARKER, "description": MARKER},
        {"type": "image", "data": "AAAA", "mimeType": "image/png", "_meta": {"caption": MARKER}},
    ]
    content = rng.sample(blocks, rng.randrange(1, 6))
    structured = {"content": content, "structuredContent": value, "_meta": {"note": MARKER}}
    forms = [value, text, {"content": content}, structured]
    return rng.choice([*forms, ToolError(text), structured | {"isError": True}] if errors else forms)


@pytest.mark.parametrize("rule", [PATTERN, f"{PATTERN}, max_tokens: 50", "drop: [people.ssn]", "withhold: true"])
def test_what_a_rule_removes_is_in_no_outcome_repeat_log_line_or_stored_result(host, database, rule):
    rng = random.Random(rule)
    session = host.session(f"""
        results: {{rule: {{tools: get_order, {rule}}}}}
        idempotency: {{once: {{tools: get_order, key: args.order}}}}
        audit: {{all: {{tools: '*', args: '*'}}}}
    """)
    seen, statuses = [], set()
    for number in range(120):
        value = with_marked_field(rng) if "drop" in rule else [MARKER, random_value(rng, MARKER)]
        result = in_some_form(rng, value, errors="withhold" not in rule)
        handler = raising(result) if isinstance(result, Exception) else lambda result=result, **_: result
        for _ in ("first", "repeat"):
            outcome = session.call("get_order", {"order": str(number)}, handler=handler)
            seen += [outcome.text, repr(outcome), json.dumps(outcome.data)]
            statuses.add(outcome.status)
    seen += [host.log.read_text(), *(repr(database(f"SELECT * FROM {table}")) for table in TABLES)]
    assert {"ok", "duplicate"} <= statuses
    assert [text for text in seen if MARKER in text or base64.b64encode(MARKER.encode()).decode() in text] == []
