"""What each entry point does before it uses the solver."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.util import find_spec

from policyengine._extras import install_command
from policyengine.errors import PolicyEngineError

_LOCK = threading.Lock()  # terms are built in z3's global context, which is not thread-safe


@contextmanager
def require_z3(purpose: str) -> Iterator[None]:
    """Take the solver for this thread. Raises PolicyEngineError, which names the extra, if it is not installed."""
    if find_spec("z3") is None:
        raise PolicyEngineError(f"{purpose} needs the `diff` extra: {install_command('diff')}")
    with _LOCK:
        yield


def start_of_day(now: datetime | None) -> datetime:
    """Return midnight UTC before a time, or before the present. Exceptions lapse then, so runs on one day agree."""
    return (now or datetime.now(UTC)).astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
