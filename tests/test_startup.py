"""A plain host imports only what it uses, and the parser's cached tables are safe to keep."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

INVENTORY = Path(__file__).parents[1] / "policies" / "inventory"
PARSE = "from policyengine import cel; print(cel.compile('1 + 2 * 3')({}))"


def python(script, **options):
    return subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True, **options).stdout


def test_a_host_does_not_import_the_libraries_of_features_that_it_does_not_use():
    modules = python(f"""
import sys
from policyengine import Engine
engine = Engine.load({str(INVENTORY)!r}, store="memory", audit="off", handlers={{"get_stock": lambda sku: 7}})
assert engine.session(user="ana").call("get_stock", {{"sku": "A"}}).result == 7
print(*sys.modules)
""").split()
    assert not {"structlog", "referencing", "Stemmer", "docstring_parser", "json5", "PIL", "pypdf"} & set(modules)


@pytest.fixture
def cached_tables(tmp_path, monkeypatch):
    """Parse in a new process that has its own folder for bytecode, and return the files that it keeps there."""
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path / "bytecode"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def parse():
        assert python(PARSE, umask=0) == "7\n"
        return list(tmp_path.rglob("*.lark*"))

    return parse


def test_the_tables_are_kept_with_the_bytecode_where_only_their_owner_can_write_them(cached_tables, tmp_path):
    [file] = cached_tables()
    assert file.is_relative_to(tmp_path / "bytecode")
    assert not file.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    os.utime(file, (0, 0))
    assert cached_tables() == [file]
    assert file.stat().st_mtime == 0


def test_damaged_tables_are_built_again(cached_tables):
    [file] = cached_tables()
    half = file.stat().st_size // 2
    os.truncate(file, half)
    cached_tables()
    assert file.stat().st_size > half


def test_parsing_works_where_nothing_can_be_cached(cached_tables, tmp_path):
    (tmp_path / "bytecode").write_text("a file, so no folder can be made here")
    assert cached_tables() == []
