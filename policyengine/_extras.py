"""Names the extra to install when an optional library is missing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtra(ModuleNotFoundError):
    """A library that comes with one of the package's extras is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that need an extra. The outermost block names it, since one extra may include another."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'this needs the `{extra}` extra ({error.name} is missing): pip install ".[{extra}]"'
        raise MissingExtra(message, name=error.name) from None
