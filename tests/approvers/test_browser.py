"""The page in headless Chromium. Set SCREENSHOTS to a folder to keep pictures of it."""

import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from policyengine import ToolError
from policyengine.integrations.page import create_app
from tests.approvers.support import (
    APPROVERS,
    CONTROLS,
    HOSTILE,
    PAYOUT,
    REFUND,
    TOKENS,
    ask,
    eventually,
    lose_outcome,
    serving,
)

PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1000, "height": 800}
with_and_without_script = pytest.mark.parametrize("script", [True, False], ids=["script", "no-script"])
expect.set_options(timeout=20_000)


@pytest.fixture
def engine(load):
    return load(serve={"approvers": APPROVERS})


@pytest.fixture
def visit(browser, engine):
    """Opens the page and signs in."""
    with ExitStack() as stack:
        url = stack.enter_context(serving(create_app(engine)))

        def visit(path="/", name="ben", **device):
            page = stack.enter_context(browser.new_context(base_url=url, **device)).new_page()
            page.goto(path)
            sign_in(page, name)
            return page

        yield visit


def sign_in(page, name="ben"):
    page.get_by_label("Your approver token").fill(TOKENS[name])
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def card(page, id):
    return page.locator(f'article[id="{id}"]')


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def listed(page):
    return [article.get_attribute("id") for article in page.get_by_role("article").all()]


def refund(engine, order, amount=40, user="ana"):
    return ask(engine, args={"order": order, "amount": amount}, user=user)


def keep_picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def test_an_approval_on_the_page_lets_a_waiting_agent_go_on(load, engine, visit, ran):
    def wait_for_a_person(record):
        eventually(lambda: engine.approvals.get(record.id).status != "pending", 60)

    with ThreadPoolExecutor() as pool:
        call = pool.submit(load(wait_for_a_person).session(user="ana").call, "refund", REFUND)
        [record] = eventually(engine.approvals.pending)
        page = visit(f"/approvals/{record.id}", viewport=PHONE, java_script_enabled=False)
        page.get_by_label("Comment").fill("Checked the order.")
        page.get_by_label("Comment").press("Enter")
        assert not call.done() and engine.approvals.count() == 1
        page.get_by_role("button", name="Approve").click()
        assert (call.result(60).status, ran) == ("ok", [REFUND])
    expect(page.get_by_role("status")).to_contain_text("You approved refund")
    page.get_by_role("link", name="History").click()
    expect(page.get_by_role("article")).to_contain_text("Checked the order.")


def test_an_unknown_outcome_is_resolved_on_the_page(engine, visit):
    lose_outcome(engine)
    page = visit("/unknown")
    page.get_by_label("It happened").check()
    page.get_by_role("button", name="Resolve").click()
    expect(page.get_by_text("Every outcome is known")).to_be_visible()
    assert engine.session(user="ana").call("charge", {"order": "A-17"}).status == "duplicate"


@pytest.mark.parametrize(("viewport", "scheme"), [(PHONE, "dark"), (DESKTOP, "light")])
def test_hostile_text_stays_text_and_inside_the_screen(engine, visit, viewport, scheme):
    args = {"body": HOSTILE, "W" * 200: "W" * 300, "padded": " " * 300 + "!"}
    ask(engine, "send", args, user="W" * 100)
    engine.approvals.reject(ask(engine, "send", args), by="cho", comment=HOSTILE)
    lose_outcome(engine, HOSTILE)
    page, complaints = visit(viewport=viewport, color_scheme=scheme), []
    page.on("console", lambda message: complaints.append(message.text))
    for name in ("Waiting", "History", "Unknown"):
        with page.expect_navigation():
            page.get_by_role("link", name=name).click()
        expect(page.locator("pre").first).to_contain_text("<script>alert(1)</script>")
        assert page.locator("main script, main img").count() == 0
        assert not set(page.inner_text("body")) & set(CONTROLS)
        too_wide = "all => all.filter(it => it.scrollWidth > it.clientWidth + 1).length"
        assert page.locator("html, .card, dt, pre, .message").evaluate_all(too_wide) == 0
        keep_picture(page, f"{name.lower()}-{scheme}")
    assert complaints == []


@pytest.mark.parametrize("viewport", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_an_open_list_shows_arrivals_and_expiries_without_moving_a_button(tmp_path, engine, visit, viewport):
    answered, expiring, drafted = (refund(engine, order) for order in "ABC")
    page = visit(viewport=viewport)
    card(page, drafted).get_by_label("Comment").fill("half a thou")
    expect(card(page, drafted)).to_contain_text("m left")
    position = button(card(page, drafted), "Approve").bounding_box()
    engine.approvals.reject(answered, by="cho", comment="Not this one. " * 20)
    arrived = refund(engine, "D")
    with closing(sqlite3.connect(tmp_path / "store.db")) as store, store:
        store.execute("UPDATE pe_approvals SET expires = 1 WHERE id = ?", [expiring])
    expect(card(page, expiring)).to_contain_text("Expired")
    expect(card(page, answered)).to_contain_text("Rejected by cho")
    expect(card(page, arrived)).to_contain_text("order D")
    expect(button(card(page, expiring), "Approve")).to_be_disabled()
    assert button(card(page, drafted), "Approve").bounding_box() == position
    page.keyboard.type("ght")
    expect(card(page, drafted).get_by_label("Comment")).to_have_value("half a thought")
    button(card(page, arrived), "Approve").click()
    expect(card(page, arrived)).to_contain_text("You approved")


def test_one_call_is_found_among_many_and_paging_skips_none(engine, visit):
    ids = [refund(engine, f"N-{number:03}", user="ben" if number % 50 else "ana") for number in range(150)]
    mail = ask(engine, "send", {"body": "Hello"})
    page = visit(java_script_enabled=False)
    assert listed(page) == ids[:20]
    engine.approvals.reject(ids[3], by="cho")
    page.get_by_role("link", name="Next page").click()
    expect(page.get_by_role("link", name="First page")).to_be_visible()
    assert listed(page) == ids[20:40]
    for field, text, expected in [
        ("Search", "n-117", [ids[117]]),
        ("Tool", "send", [mail]),
        ("User", "ana", [*ids[::50], mail]),
    ]:
        page.goto("/")
        page.get_by_label(field, exact=True).fill(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert listed(page) == expected
    page.goto("/")
    page.get_by_label("I can answer").check()
    with page.expect_navigation():
        button(page, "Find").click()
    assert listed(page) == [*ids[::50], mail]


def test_a_file_is_shown_whole_as_it_would_be_written(engine, visit):
    source = "".join(f'\tprint("line {number}\\n")  # C:\\temp\n' for number in range(300))
    page = visit("/approvals/" + ask(engine, "send", {"files": [{"path": "a.py", "content": source}]}))
    text = page.locator("pre").last
    assert text.text_content() == source
    assert text.evaluate("text => text.scrollHeight <= text.clientHeight && text.clientHeight > 3000")


def test_right_to_left_text_reads_from_the_right_and_hidden_characters_are_marked(engine, visit):
    page = visit("/approvals/" + ask(engine, "send", {"text": "שלום, Dana!\nPay\u202e me \\u202e"}))
    left_edge = """(text, index) => {
        const range = new Range(), node = text.firstChild.firstChild;
        range.setStart(node, index); range.setEnd(node, index + 1);
        return range.getBoundingClientRect().left;
    }"""
    hebrew, name, stop, next_line = (page.locator("pre").evaluate(left_edge, index) for index in (0, 6, 10, 12))
    assert hebrew > name > stop > next_line
    expect(page.locator("mark")).to_have_text(["\\u202e"])


def test_someone_who_cannot_approve_is_told_why_and_who_can(engine, visit):
    own, large = refund(engine, "A", user="ben"), refund(engine, "B", 5000, user="cho")
    engine.approvals.approve(large, by="ana")
    page = visit()
    expect(card(page, own)).to_contain_text("made this call, so someone else must approve it. Who can: ana, cho.")
    expect(button(card(page, own), "Approve")).to_have_count(0)
    expect(card(page, large)).to_contain_text(
        "must meet `'finance' in approver.groups`, and they are in no group. Who can: cho."
    )


@with_and_without_script
def test_answering_second_says_who_answered_when_and_whether_it_ran(engine, visit, script):
    session = engine.session(user="ana")
    id = session.call("refund", REFUND).approval
    page = visit(java_script_enabled=script)
    page.route("**/live?*", lambda route: route.abort())
    page.reload()
    page.get_by_label("Comment").fill("Too late?")
    when = engine.approvals.approve(id, by="cho").answers[0].time
    session.resume(id)
    button(page, "Reject").click()
    told = f"was not recorded. Approved by cho at {when:%Y-%m-%d %H:%M:%S} UTC. The call ran and succeeded."
    expect(page.get_by_role("main")).to_contain_text(told)
    if script:
        expect(page.get_by_label("Comment")).to_have_value("Too late?")
    else:
        expect(page.locator("q")).to_have_text("Too late?")


@with_and_without_script
def test_a_confirmation_names_the_call_and_further_clicks_answer_no_other(engine, visit, script):
    first, second = refund(engine, "A-1"), refund(engine, "A-2")
    page = visit(java_script_enabled=script)
    box = button(card(page, first), "Approve").bounding_box()
    point = box["x"] + 20, box["y"] + 20
    page.mouse.dblclick(*point)
    expect(page.get_by_role("main")).to_contain_text('refund (order: "A-1", amount: 40) for ana.')
    page.mouse.click(*point)
    assert [record.id for record in engine.approvals.pending()] == [second]
    assert len(engine.approvals.get(first).answers) == 1


@with_and_without_script
def test_a_comment_survives_another_answer_and_a_lapsed_sign_in(engine, visit, script):
    other, drafted = refund(engine, "A-1"), refund(engine, "A-2")
    page = visit(java_script_enabled=script)
    comment = card(page, drafted).get_by_label("Comment")
    comment.fill("do NOT refund")
    button(card(page, other), "Approve").click()
    expect(page.get_by_role("main")).to_contain_text("You approved")
    if not script:
        button(page, "Back to waiting calls").click()
    expect(comment).to_have_value("do NOT refund")
    page.context.clear_cookies(
        name=next(one["name"] for one in page.context.cookies() if one["name"].endswith("-pass"))
    )
    button(card(page, drafted), "Reject").click()
    expect(page.get_by_role("main")).to_contain_text("You are signed out")
    if script:
        page.reload()
    sign_in(page)
    expect(comment).to_have_value("do NOT refund")
    button(card(page, drafted), "Reject").click()
    expect(page.get_by_role("main")).to_contain_text("You rejected")
    assert engine.approvals.get(drafted).answers[0].comment == "do NOT refund"


@with_and_without_script
def test_a_long_comment_is_kept_whole_and_the_limit_is_named(engine, visit, script):
    ask(engine)
    page = visit(java_script_enabled=script)
    comment = "x" * 1486 + " do NOT refund"
    page.get_by_label("Comment").focus()
    page.keyboard.insert_text(comment)
    if script:
        expect(page.get_by_role("alert")).to_have_text("1,500 characters: the limit is 1,000.")
    button(page, "Reject").click()
    expect(page.get_by_role("main")).to_contain_text("the comment has 1,500 characters, and the limit is 1,000")
    expect(page.get_by_label("Comment")).to_have_value(comment)
    assert engine.approvals.count() == 1


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("viewport", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_a_card_shows_each_rules_purpose_and_the_defaults(engine, visit, viewport, scheme):
    large, payout = refund(engine, "A-17", 5000), ask(engine, "payout", PAYOUT)
    engine.approvals.approve(payout, by="cho", comment="Matches the invoice.")
    page = visit(viewport=viewport, color_scheme=scheme)
    expect(card(page, large)).to_contain_text("approve.large when args.amount > 1000")
    expect(card(page, payout)).to_contain_text("Money that leaves the company needs two people.")
    expect(card(page, payout)).to_contain_text("close_account default true")
    expect(card(page, payout)).to_contain_text("m left")
    assert page.locator("html").evaluate("page => page.scrollWidth <= page.clientWidth")
    keep_picture(page, f"cards-{viewport['width']}-{scheme}")


def test_history_is_searched_and_paged_and_says_how_each_call_ended(load, engine, visit):
    def fail(**_):
        raise ToolError("No such order.")

    expired = refund(load(clock=lambda: datetime.now(UTC) - timedelta(hours=1)), "OLD-1")
    for number in range(20):
        engine.approvals.reject(refund(engine, f"N-{number}"), by="cho")
    session = engine.session(user="ana")
    failed = session.call("refund", REFUND).approval
    when = engine.approvals.approve(failed, by="cho").answers[0].time
    session.resume(failed, handler=fail)
    engine.keys.resolve(lose_outcome(engine, "LOST-1"), happened=False, by="cho")
    page = visit("/recent")
    expect(page.get_by_role("article").first).to_contain_text("unknown until cho resolved it")
    expect(card(page, failed)).to_contain_text(f"Approved by cho at {when:%Y-%m-%d %H:%M:%S} UTC")
    expect(card(page, failed)).to_contain_text("The call ran and failed.")
    page.get_by_role("link", name="Next page").click()
    expect(card(page, expired)).to_contain_text("The request expired at")
    page.get_by_label("Search").fill("lost-1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("article")).to_have_count(1)
    expect(page.get_by_role("article")).to_contain_text("it did not happen")


def test_the_unknown_page_says_what_is_true_of_each_call(load, engine, visit):
    blocked, retried = lose_outcome(engine), lose_outcome(engine, tool="top_up")
    session = load(clock=lambda: datetime.now(UTC) - timedelta(minutes=10)).session(user="ana")
    id = session.call("refund", REFUND).approval
    engine.approvals.approve(id, by="cho")
    seen = []
    # By the page's clock, the slow worker's lease has lapsed while its handler runs.
    session.resume(id, handler=lambda **_: seen.extend([engine.keys.unknown(), visit("/unknown")]))
    calls, page = seen
    [unkeyed] = [call.key for call in calls if call.tool == "refund"]
    expect(card(page, blocked)).to_contain_text("A repeat does not run until this is resolved.")
    expect(card(page, retried)).to_contain_text("runs again with the same backend key")
    expect(card(page, unkeyed)).to_contain_text("a repeat is a new call")
    expect(card(page, unkeyed)).not_to_contain_text("duplicate")


def test_the_first_of_two_approvals_keeps_its_place_and_can_be_turned_into_a_rejection(engine, visit):
    ids = [ask(engine, "payout", PAYOUT), refund(engine, "A")]
    page = visit()
    button(card(page, ids[0]), "Approve").click()
    expect(card(page, ids[0])).to_contain_text("1 of 2 approvals")
    page.reload()
    assert listed(page) == ids
    expect(button(card(page, ids[0]), "Approve")).to_be_disabled()
    button(card(page, ids[0]), "Reject").click()
    eventually(lambda: engine.approvals.get(ids[0]).status == "rejected")


def test_two_people_approve_and_remember_by_keyboard(engine, visit):
    session = engine.session(user="ana")
    session.call("payout", PAYOUT)
    for name in ("ben", "cho"):
        page = visit(name=name)
        page.get_by_role("link", name="payout").focus()
        for key in ["Tab"] * 4 + ["Enter"]:
            page.keyboard.press(key)
        expect(page.locator(":focus")).to_contain_text("You approved payout")
    assert session.call("payout", PAYOUT | {"amount": 5}).status == "ok"


def test_opening_sign_in_when_signed_in_leads_to_the_list(visit):
    page = visit()
    page.goto("/sign-in")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()


@pytest.mark.parametrize("unit", ["x", "word ", "a\u200b"], ids=["unbroken", "words", "hidden"])
def test_a_huge_argument_is_laid_out_only_where_it_is_in_view(engine, visit, unit):
    page = visit("/approvals/" + ask(engine, "send", {"text": unit * (3_000_000 // len(unit))}), viewport=PHONE)
    expect(page.get_by_role("link", name="Download them")).to_be_visible()
    laid_out = "blocks => blocks.filter(block => block.innerText).length"
    assert page.locator("pre > span").evaluate_all(laid_out) < 5
    button(page, "Approve").click()
    eventually(lambda: engine.approvals.count() == 0)
