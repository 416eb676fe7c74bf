"""An agent loop on the Anthropic SDK that sends every tool call through a session.

The loop's state is its messages, which are a valid request at every moment. A run can therefore stop anywhere, be
stored as JSON, and resume in another process.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from policyengine._sync import run_sync
from policyengine.anthropic._history import History
from policyengine.anthropic._loop import Loop
from policyengine.anthropic._types import Event, Listener, Run

if TYPE_CHECKING:
    from policyengine.session import Deferral, Session

__all__ = ["Event", "Run", "arun_agent", "run_agent"]


def run_agent(
    client: Any,
    session: Session,
    messages: History,
    *,
    model: str,
    deferral: Deferral | None = None,
    cache: bool = True,
    on_event: Listener | None = None,
    **create_kwargs: Any,
) -> Run:
    """Run the model until it is done, a call waits for approval, or the policy's `steps` are used up.

    `messages` is a prompt, a list of messages or an earlier run, and is not modified. `on_event` is called with each
    `Event` as it happens. Other keywords go to `messages.create`.
    """
    options = {"model": model, **create_kwargs}
    return run_sync(Loop(client, session, messages, options, deferral, cache, on_event, is_async=False).run())


async def arun_agent(
    client: Any,
    session: Session,
    messages: History,
    *,
    model: str,
    deferral: Deferral | None = None,
    cache: bool = True,
    on_event: Listener | None = None,
    **create_kwargs: Any,
) -> Run:
    """Run `run_agent`'s loop on an async client. `on_event` may be a plain or an async function."""
    options = {"model": model, **create_kwargs}
    return await Loop(client, session, messages, options, deferral, cache, on_event, is_async=True).run()
