"""Reads JSON Lines from a file, a gzipped file or stdin, for the commands that read logs and traces."""

from __future__ import annotations

import gzip
import sys
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from policyengine._json import NotJson, loads

# Characters. Sized for a long run with large results; a longer line is reported and skipped.
MAX_LINE = 64 * 2**20


def read_lines(file: str) -> Iterator[str]:
    """Yield each line, truncated to `MAX_LINE`. Raises `OSError` if the file is unreadable or corrupt."""
    try:
        with _open(file) as stream:
            read = partial(stream.readline, MAX_LINE)
            for text in iter(read, ""):
                yield text
                while len(text) == MAX_LINE and not text.endswith("\n"):
                    text = read()
    except (EOFError, zlib.error) as error:
        raise OSError(str(error)) from error


def parse_line(text: str) -> Any:
    """Parse one line from `read_lines`. Raises `NotJson` if it is invalid or was truncated."""
    if len(text) == MAX_LINE:
        raise NotJson(f"the line is longer than {MAX_LINE // 2**20} MiB; split the run")
    try:
        return loads(text.rstrip())
    except NotJson as error:
        cause = str(error).replace("at line 1 column", "at column")
        raise NotJson(f"{cause}; write one JSON object per line, in UTF-8") from None


def _open(file: str) -> IO[str]:
    if file.endswith(".gz"):
        return gzip.open(file, "rt", encoding="utf-8-sig", errors="surrogateescape")
    source = sys.stdin.fileno() if file == "-" else file
    return open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=file != "-")
