import os
import sqlite3
import sys
from contextlib import closing

import pytest
from huggingface_hub import hf_hub_download

from policyengine import PolicyError
from tests.assembly.helpers import DEFER_ALL, tool

MODEL = "Xenova/all-MiniLM-L6-v2"
TOOLS = [
    tool("get_forecast", "Reports the weather for a city."),
    tool("refund_payment", "Reverses a charge."),
    tool("run_kubectl", "Controls a cluster."),
]


@pytest.fixture(scope="module")
def folder():
    try:
        hf_hub_download(MODEL, "onnx/model_quantized.onnx")
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the embedding model cannot be downloaded: {error}")
    return hf_hub_download(MODEL, "tokenizer.json").removesuffix("tokenizer.json")


@pytest.fixture(autouse=True)
def cache(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "policyengine" / "vectors.sqlite"


def found(engine, query):
    return [hit.name for hit in engine.session(user="ana").search(query, 1)]


def test_hybrid_finds_by_meaning_what_words_miss_and_can_still_miss(load):
    lexical, hybrid = load(TOOLS, DEFER_ALL), load(TOOLS, DEFER_ALL, search="hybrid")
    assert found(lexical, "will it rain tomorrow") == []
    assert found(hybrid, "will it rain tomorrow") == ["get_forecast"]
    assert found(hybrid, "run_kubectl") == ["run_kubectl"]
    assert found(hybrid, "medieval poetry") == []


def test_the_model_may_be_a_folder_and_the_catalog_empty(load, folder):
    engine = load([], search="hybrid", search_model=folder)
    assert found(engine, "give the money back") == []
    engine.set_tools(TOOLS)
    assert found(engine, "give the money back") == ["refund_payment"]


def test_only_changed_text_is_embedded_again(load, cache):
    def rows():
        with closing(sqlite3.connect(cache)) as connection:
            return set(connection.execute("SELECT rowid, key FROM vectors"))

    load(TOOLS, search="hybrid")
    before = rows()
    engine = load([*TOOLS[:2], tool("run_kubectl", "Bakes bread.")], search="hybrid")
    assert (before < rows(), len(rows() - before)) == (True, 2)
    assert found(engine, "sourdough loaf") == ["run_kubectl"]


def test_a_cache_that_cannot_be_used_is_reported_and_search_goes_on(load, cache, capsys):
    cache.parent.mkdir()
    cache.write_text("not a database" * 100)
    assert found(load(TOOLS, search="hybrid"), "will it rain tomorrow") == ["get_forecast"]
    assert "cannot be cached" in capsys.readouterr().err


def test_startup_says_when_the_model_cannot_load(load, tmp_path):
    with pytest.raises(PolicyError, match=r"cannot load the model.*no tokenizer\.json"):
        load(TOOLS, search="hybrid", search_model=str(tmp_path))


def test_startup_says_when_the_extra_is_missing(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(PolicyError, match=r"\[hybrid\]"):
        load(TOOLS, search="hybrid")
