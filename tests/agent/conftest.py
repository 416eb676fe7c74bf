import asyncio

import pytest

from policyengine.anthropic import arun_agent, run_agent
from tests.agent.shop import Shop, open_session


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    yield shop
    for engine in shop.engines:
        engine.close()


@pytest.fixture
def engine(shop):
    return shop.engine()


@pytest.fixture
def session(engine):
    return open_session(engine)


@pytest.fixture(params=["sync", "async", "sync-streamed", "async-streamed"])
def run(request):
    """Run the agent loop in one of its four forms, and check that the fake API accepted every request."""

    def run(api, session, messages="Go.", **options):
        options = {"model": "claude-test", "stream": request.param.endswith("streamed"), **options}
        if request.param.startswith("sync"):
            outcome = run_agent(api.client(), session, messages, **options)
        else:
            outcome = asyncio.run(arun_agent(api.async_client(), session, messages, **options))
        assert api.refusals == []
        return outcome

    return run
