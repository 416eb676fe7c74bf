"""The page in headless Chromium. Set SCREENSHOTS to a folder to keep pictures of it."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from policyengine.integrations.page import create_app
from tests.approvers.support import APPROVERS, CONTROLS, HOSTILE, REFUND, TOKENS, ask, eventually, lose_outcome, serving

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1000, "height": 800}


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    assert path, "CI must install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def engine(load):
    return load(serve={"approvers": APPROVERS})


@pytest.fixture
def visit(browser, engine):
    """Opens the page and signs in as ben."""
    with ExitStack() as stack:
        url = stack.enter_context(serving(create_app(engine)))

        def visit(path="/", **device):
            page = stack.enter_context(browser.new_context(base_url=url, **device)).new_page()
            page.goto(path)
            page.get_by_label("Your approver token").fill(TOKENS["ben"])
            page.get_by_role("button", name="Sign in").click()
            expect(page.get_by_role("button", name="Sign out")).to_be_visible()
            return page

        yield visit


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
    expect(page.get_by_role("status")).to_contain_text("ben approved refund")
    page.get_by_role("link", name="Answered").click()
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
    for name in ("Waiting", "Answered", "Unknown"):
        page.get_by_role("link", name=name).click()
        expect(page.locator("pre").first).to_contain_text("<script>alert(1)</script>")
        assert page.locator("main script, main img").count() == 0
        assert not set(page.inner_text("body")) & set(CONTROLS)
        too_wide = "all => all.filter(it => it.scrollWidth > it.clientWidth + 1).length"
        assert page.locator("html, .card, dt, pre, .message").evaluate_all(too_wide) == 0
        keep_picture(page, f"{name.lower()}-{scheme}")
    assert complaints == []
