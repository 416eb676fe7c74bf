"""Making many long-lived objects at once."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    """Nearly all that a load, a plan or an index makes is kept, so the cycle collector's passes free nothing, and took half its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
            gc.collect(1)  # one pass over what is new; left alone, it would make one for each young generation
