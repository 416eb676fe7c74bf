from contextlib import closing
from functools import partial

import pytest

from policyengine.dispatch import approvals
from policyengine.dispatch.steps import idempotency, limits
from tests.engine.faults import Run, crash


@pytest.mark.parametrize("store", ["sqlite", "own_postgres", "pgbouncer"], indirect=True)
def test_every_promise_holds_under_races_and_kills(request, tmp_path, store):
    is_direct = request.node.callspec.params["store"] == "own_postgres"
    midway = partial(crash, request.getfixturevalue("own_postgres")) if is_direct else None
    with closing(Run(tmp_path, store, calls=800)) as run:
        assert run.go(midway).broken_promises() == []
        assert run.steps_never_hit() == []
        assert len(run.entries("effect")) > 100


@pytest.mark.parametrize(
    ("module", "step", "replacement", "complaint"),
    [
        (idempotency, "look_up", lambda *_: None, "ran twice"),
        (idempotency.keys, "put", lambda *_: None, "ran twice"),
        (limits, "reserve", lambda *_: [], "exceeded a limit"),
        (approvals, "use", lambda *_: None, "used an approval twice"),
    ],
)
def test_the_check_fails_when_a_step_is_removed(tmp_path, monkeypatch, module, step, replacement, complaint):
    monkeypatch.setattr(module, step, replacement)
    with closing(Run(tmp_path, f"sqlite:///{tmp_path}/store.db", calls=400, kill_rate=0)) as run:
        assert any(line.startswith(complaint) for line in run.go().broken_promises())
