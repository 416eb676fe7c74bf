from pathlib import Path
from shutil import copytree
from textwrap import dedent
from typing import NamedTuple

import pytest

from policyengine.cli import main


class Run(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    def run(*words):
        code = main([str(word) for word in words])
        return Run(code, *capsys.readouterr())

    return run


@pytest.fixture
def bank(tmp_path, monkeypatch):
    """Writes a test file beside a policy that has a rule of every kind, and gives the policy's folder."""
    monkeypatch.chdir(tmp_path)
    folder = Path(copytree(Path(__file__).with_name("bank"), "bank"))

    def write(text, name="policy_test.yaml"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return folder

    return write
