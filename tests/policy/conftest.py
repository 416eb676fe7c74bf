import json
import textwrap
from pathlib import Path

import pytest


@pytest.fixture
def tools():
    return json.loads((Path(__file__).parent / "tools.json").read_text())


@pytest.fixture
def write(tmp_path):
    """Save sections as a whole policy, and give its path."""

    def save(sections, file="policy.yaml"):
        path = tmp_path / file
        path.write_text("version: 1\nname: shop\n" + textwrap.dedent(sections), encoding="utf-8")
        return path

    return save
