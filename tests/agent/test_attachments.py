"""Binary tool results reach the model or are explained to it, and every request stays within the API's limits."""

import json

import pytest

from policyengine.anthropic import run_agent
from tests.agent.files import encoded, mcp_image, mcp_resource, pdf, picture
from tests.agent.shop import open_session
from tests.fake_anthropic import FakeAnthropic, blocks, calls, results, says

EMAIL = ("send_email", {"to": "bo"})


@pytest.fixture
def returning(shop):
    """Call a tool once for each result, then check that the conversation can go on. Gives each result's blocks."""

    def returning(*returned, prompt="Go."):
        queue = list(returned)
        session = open_session(shop.engine(handlers={"send_email": lambda to: queue.pop(0)}))
        api = FakeAnthropic(*[calls(EMAIL)] * len(queue), says("Seen."), says("Again."))
        first = run_agent(api.client(), session, [{"role": "user", "content": prompt}], model="m")
        history = json.loads(json.dumps([*first.messages, {"role": "user", "content": "And?"}]))
        second = run_agent(api.client(), session, history, model="m")
        assert (first.status, second.status, api.refusals) == ("done", "done", [])
        return [blocks(results(request)[0]) for request in api.requests[1:-1]]

    return returning


def mcp(*content, **fields):
    return {"content": list(content), **fields}


def count(kind, content):
    return sum(block["type"] == kind for block in content)


def users_image(*size):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(picture(*size))}}


def test_an_image_that_fits_is_sent_unchanged(returning):
    image = mcp_image(1280, 800)
    [[_, sent]] = returning(mcp(image))
    assert sent["source"]["data"] == image["data"]


def test_a_full_page_screenshot_is_scaled_and_the_model_is_told(returning):
    [[_, image, note]] = returning(mcp(mcp_image(128, 9000)))
    assert image["type"] == "image" and "from 128x9000 to 28x2000" in note["text"]


def test_more_than_twenty_large_images_are_all_sent(returning):
    image = mcp_image(2560, 10)
    assert [count("image", content) for content in returning(mcp(*[image] * 20), mcp(image))] == [20, 1]


def test_images_past_the_count_limit_are_left_out(returning):
    [content] = returning(mcp(*[mcp_image(4, 4)] * 101))
    assert count("image", content) == 100 and "limit on images" in content[-1]["text"]


def test_a_large_image_from_the_user_is_kept_and_lowers_the_count_limit(returning):
    [content] = returning(mcp(*[mcp_image(4, 4)] * 20), prompt=[users_image(3000, 10)])
    assert count("image", content) == 19


def test_images_never_fill_the_request(returning):
    [content] = returning(mcp(*[mcp_image(1000, 1000, noise=True)] * 9))
    assert count("image", content) >= 6 and count("image", content) + count("text", content) == 10


def test_an_image_of_too_many_bytes_is_compressed(returning):
    [[_, image]] = returning(mcp(mcp_image(1200, 1200, noise=True)))
    assert image["source"]["media_type"] == "image/jpeg"


def test_a_text_too_large_for_a_request_is_cut(returning):
    [[text]] = returning("x" * 33 * 2**20)
    assert text["text"].startswith("xxx") and "characters are left out" in text["text"]


@pytest.mark.parametrize(
    ("block", "kind"),
    [
        (mcp_image(8, 8, format="JPEG"), "image"),
        (mcp_resource("image/png", picture(8, 8)), "image"),
        (mcp_resource("application/pdf", pdf(2)), "document"),
    ],
    ids=["mislabelled", "embedded image", "pdf"],
)
def test_images_and_pdfs_reach_the_model(returning, block, kind):
    assert returning(mcp(block))[0][-1]["type"] == kind


@pytest.mark.parametrize("media_type", ["text/csv", "text/plain; charset=utf-8", "application/ld+json"])
@pytest.mark.parametrize("is_error", [False, True])
def test_a_text_blob_reaches_the_model_as_text(returning, media_type, is_error):
    [content] = returning(mcp(mcp_resource(media_type, "é,2".encode()), isError=is_error))
    assert content[-1]["text"] == "é,2"


UNSENDABLE = {
    "audio": (mcp({"type": "audio", "mimeType": "audio/wav", "data": "aGk="}), "audio/wav"),
    "archive": (mcp(mcp_resource("application/zip", b"PK")), "application/zip"),
    "not an image": (mcp(mcp_resource("image/svg+xml", b"")), "empty"),
    "truncated image": (mcp(mcp_resource("image/png", picture(64, 64, noise=True)[:999])), "not a valid"),
    "no data": (mcp({"type": "image", "mimeType": "image/png"}), "not a valid"),
    "not a pdf": (mcp(mcp_resource("application/pdf", b"<html>")), "not a valid PDF"),
    "encrypted pdf": (mcp(mcp_resource("application/pdf", pdf(1, "secret"))), "encrypted"),
    "long pdfs": (mcp(*[mcp_resource("application/pdf", pdf(51))] * 2), "51 pages"),
    "error": (mcp(mcp_image(8, 8), isError=True), "only text"),
}


@pytest.mark.parametrize(("result", "words"), UNSENDABLE.values(), ids=UNSENDABLE)
def test_the_model_is_told_what_cannot_be_sent(returning, result, words):
    note = returning(result)[0][-1]["text"]
    assert "is left out" in note and words in note


def test_a_stored_history_that_the_api_refused_is_repaired(session):
    use = {"type": "tool_use", "id": "t", "name": "send_email", "input": {"to": "bo"}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": [users_image(10, 9000)]}
    turns = [("user", [users_image(9000, 10)]), ("assistant", [use]), ("user", [result])]
    history = [{"role": role, "content": content} for role, content in turns]
    assert run_agent(FakeAnthropic(says("Seen.")).client(), session, history, model="m").status == "done"


def test_a_prompt_too_large_for_a_request_is_refused_before_it_is_sent(session):
    api = FakeAnthropic()
    with pytest.raises(ValueError, match="shorten `messages`"):
        run_agent(api.client(), session, "x" * 33 * 2**20, model="m")
    assert api.refusals == []
