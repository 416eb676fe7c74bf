"""The `--from` option, which imports tools from a Python module."""

from __future__ import annotations

import argparse
import os
import pkgutil
import sys
from contextlib import redirect_stdout
from typing import Any

from policyengine._text import printable
from policyengine.catalog import json_definitions
from policyengine.cli import Misuse


def add_from(parser: argparse.ArgumentParser) -> None:
    """Add `options.source`, which `import_tools` reads."""
    summary = "import the tools from Python: the value that you pass to `Engine.load` as `tools`"
    parser.add_argument("--from", dest="source", metavar="MODULE:ATTRIBUTE", help=summary)


def import_tools(source: str) -> dict[str, list[Any]]:
    """Import a list or map of functions and definitions, and return it as JSON definitions by server."""
    if ":" not in source:
        raise Misuse(printable(f"--from {source} names no attribute; write it as in --from shop.tools:TOOLS"))
    sys.path.insert(0, os.getcwd())
    try:
        with redirect_stdout(sys.stderr):  # what the module prints must not corrupt `--format json`
            tools = pkgutil.resolve_name(source)
    except SystemExit:  # otherwise its exit code would pass for that of `--check`
        advice = 'put its start-up code under `if __name__ == "__main__":`'
        raise Misuse(printable(f"cannot import {source}: the module exits when it is imported; {advice}")) from None
    except Exception as error:  # importing runs the module's code
        raise Misuse(printable(f"cannot import {source}: {type(error).__name__}: {error}")) from None
    return json_definitions([tools] if callable(tools) else tools)
