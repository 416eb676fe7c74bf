"""Names the extra to install when an optional library is missing."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtra(ModuleNotFoundError):
    """A library that comes with one of the package's extras is not installed."""


def install_command(extra: str) -> str:
    """Return the command that adds an extra. It names this Python, whose pip finds the package already installed."""
    return shlex.join([sys.executable, "-m", "pip", "install", f"agent-policyengine[{extra}]"])


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that need an extra. The outermost block names it, since one extra may include another."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"this needs the `{extra}` extra ({error.name} is missing): {install_command(extra)}"
        raise MissingExtra(message, name=error.name) from None
