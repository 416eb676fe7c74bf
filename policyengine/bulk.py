"""Making many long-lived objects at once, as a load, a plan or an index does."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: set[object] = set()


@contextmanager
def without_collections() -> Iterator[None]:
    """The cycle collector's passes over such objects free nothing, and grow faster than the job."""
    if not gc.isenabled():
        yield
        return
    _pauses.add(token := object())
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        _pauses.discard(token)
        gc.collect(1)  # one pass over what is new; left alone, it would make one for each young generation


def _resume() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):  # the thread that paused it does not exist in a child
    os.register_at_fork(after_in_child=_resume)
