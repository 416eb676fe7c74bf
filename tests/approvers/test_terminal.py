import asyncio
import getpass
import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from policyengine.integrations.terminal import TerminalApprover
from tests.approvers.support import CONTROLS, HOSTILE, PAYOUT, REFUND, eventually


@pytest.fixture
def typing(load, monkeypatch):
    def typing(keys, by="ben", groups=()):
        monkeypatch.setattr(sys, "stdin", io.StringIO(keys))
        return load(TerminalApprover(by, groups)).session(user="ana")

    return typing


@pytest.mark.parametrize("keys", ["y\n", "y", " YES \r\n", "\nmaybe\ny but only half\ny\n"])
def test_yes_runs_the_call(typing, ran, capsys, keys):
    assert typing(keys).call("refund", REFUND).status == "ok"
    assert ran == [REFUND]
    printed = capsys.readouterr()
    assert all(part in printed.err for part in ("refund", "ana", "approve.refunds", 'order: "A-17"', "amount: 40"))
    assert printed.out == ""


def test_no_rejects_and_the_model_reads_the_reason(typing, ran):
    outcome = typing("n already refunded\n").call("refund", REFUND)
    assert (outcome.status, ran) == ("denied", [])
    assert "already refunded" in outcome.text


@pytest.mark.parametrize("keys", ["", "\n", "yep\n", "y but only half\n"])
def test_the_end_of_input_leaves_the_call_pending(typing, ran, capsys, keys):
    outcome = typing(keys).call("refund", REFUND)
    assert (outcome.status, ran) == ("pending", [])
    assert f"{outcome.approval} stays pending" in capsys.readouterr().err


def test_the_approver_is_the_login_name_by_default(typing, load):
    outcome = typing("y\n", by=None).call("refund", REFUND)
    assert load().approvals.get(outcome.approval).answers[0].by == getpass.getuser()


def test_someone_who_may_not_answer_is_told_and_not_asked(typing, capsys):
    assert typing("y\n", by="ana").call("refund", REFUND).status == "pending"
    assert "ana may not answer for approve.refunds" in capsys.readouterr().err
    assert sys.stdin.read() == "y\n"


@pytest.mark.parametrize(("groups", "status"), [((), "pending"), ("finance", "ok")])
def test_one_yes_counts_for_the_rules_that_accept_the_person(typing, capsys, groups, status):
    assert typing("y\ny\n", groups=groups).call("refund", REFUND | {"amount": 5000}).status == status
    assert capsys.readouterr().err.count("Approve?") == 1


def test_parallel_calls_prompt_one_at_a_time(typing, ran, capsys):
    calls = [("refund", REFUND | {"amount": amount}) for amount in range(6)]
    asyncio.run(typing("y\nn\n" * 3).acall_all(calls))
    prompts = capsys.readouterr().err.split("Approval needed")[1:]
    assert [prompt.count("Approve?") for prompt in prompts] == [1] * 6
    agreed = [prompt for prompt in prompts if prompt.rstrip().endswith("] y")]
    assert len(ran) == 3
    assert all(any(f"amount: {args['amount']}" in prompt for prompt in agreed) for args in ran)


def test_equal_calls_at_once_are_asked_about_once(typing, ran, capsys, monkeypatch):
    class Slow(io.StringIO):
        def readline(self):
            eventually(lambda: len(waiting) == 2)
            return super().readline()

    waiting, ask = [], TerminalApprover.__call__
    monkeypatch.setattr(TerminalApprover, "__call__", lambda *args: waiting.append(1) or ask(*args))
    session = typing("")
    monkeypatch.setattr(sys, "stdin", Slow("y\ny\n"))
    session.call_all([("refund", REFUND)] * 2)
    assert (capsys.readouterr().err.count("Approve?"), ran) == (1, [REFUND])


def test_escapes_and_bidirectional_controls_are_inert(typing, capsys):
    typing("y\n").call("send", {"body": HOSTILE, HOSTILE: [HOSTILE]})
    printed = capsys.readouterr().err
    assert not set(printed) & set(CONTROLS)
    assert r"\u001b[2J" in printed and r"\u202e" in printed and "在庫" in printed
    assert printed.count("\nApprove?") == 1


def test_a_shortened_argument_is_announced_and_can_be_viewed(typing, capsys):
    typing("v\ny\n").call("send", {"text": "x" * 50_000 + "THE END"})
    first, rest = capsys.readouterr().err.split("Not everything is shown.")
    assert "more characters not shown" in first and "THE END" not in first
    assert "x" * 50_000 + "THE END" in rest


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_prompt_answered_elsewhere_ends_and_a_late_yes_is_not_taken_for_the_next(load, monkeypatch, capsys):
    keyboard, terminal = os.openpty()
    engine = load(TerminalApprover("ben"))
    with open(terminal) as stdin, open(keyboard, "w"), ThreadPoolExecutor() as pool:
        monkeypatch.setattr(sys, "stdin", stdin)
        call = pool.submit(engine.session(user="ana").call, "refund", REFUND)
        eventually(lambda: "Approve?" in capsys.readouterr().err)
        engine.approvals.approve(engine.approvals.pending()[0].id, by="cho")
        assert call.result(20).status == "ok"
        assert "the request is approved" in capsys.readouterr().err
        os.write(keyboard, b"y\n")
        call = pool.submit(engine.session(user="ana").call, "refund", REFUND)
        eventually(lambda: os.write(keyboard, b"n\n") and call.done())
        assert call.result().status == "denied"


def test_r_approves_and_remembers_and_a_quorum_waits_for_someone_else(typing, load, capsys):
    session = typing("r\n")
    outcome = session.call("payout", PAYOUT)
    printed = capsys.readouterr().err
    assert outcome.status == "pending" and printed.count("Approve? [y/n/r]") == 1
    assert all(part in printed for part in ('"DE-89", for 1h', "close_account: true", "a different person is needed"))
    load().approvals.approve(outcome.approval, by="cho", remember=True)
    assert session.call("payout", PAYOUT | {"amount": 5}).status == "ok"


def test_r_is_no_answer_where_nothing_can_be_remembered(typing):
    assert typing("r\n").call("refund", REFUND).status == "pending"
