"""A small sentence-embedding model on ONNX Runtime, for `search: hybrid`. Its libraries are imported lazily."""

from __future__ import annotations

import hashlib
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from policyengine._extras import install_command
from policyengine.errors import Finding, PolicyError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

# Where a model's weights may be, the quickest first. Eight bits rank as well as thirty-two.
_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
# What small models are trained on. The rest of a long description is seen by lexical ranking only.
_MAX_TOKENS = 128


def load_embedder(model: str | None = None) -> Embedder:
    """Load a model. `model` is a Hugging Face id or a folder, with `tokenizer.json` and ONNX weights."""
    model = model or DEFAULT_MODEL
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        embedder = Embedder(_file(model, ["tokenizer.json"]), _file(model, _WEIGHTS))
        embedder.embed("a trial, so that a model of the wrong kind fails now")
    except ImportError as error:
        cause, hint = f"it needs the `hybrid` extra ({error.name} is missing)", install_command("hybrid")
    except Exception as error:  # three libraries and the network, with no base class in common
        cause = str(error).strip().partition("\n")[0]
        hint = "set `search_model` to a Hugging Face id or a folder with an ONNX model, or set `search: lexical`"
    else:
        return embedder
    message = f"`search: hybrid` cannot load the model `{model}`: {cause}"
    raise PolicyError([Finding("<settings>", 1, 1, "error", "bad-setting", message, hint)])


def _file(model: str, names: Sequence[str]) -> Path:
    """Return the first of these files that the model has. A copy on disk is used without contacting the hub."""
    folder = Path(model).expanduser()
    if folder.is_absolute() or model.startswith(".") or folder.is_dir():
        for name in names:
            if (folder / name).is_file():
                return folder / name
    else:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import RemoteEntryNotFoundError

        for name in names:
            if isinstance(cached := try_to_load_from_cache(model, name), str):
                return Path(cached)
        for name in names:
            with suppress(RemoteEntryNotFoundError):
                return Path(hf_hub_download(model, name))
    raise FileNotFoundError(f"it has no {' or '.join(names)}")


class Embedder:
    """Turns text into vectors for semantic search."""

    def __init__(self, tokenizer: Path, weights: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a thread pool would not survive a fork, and one text gains little from it
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        self._truncation = Truncation(max_length=_MAX_TOKENS)
        self._fingerprint = hashlib.sha256(weights.read_bytes() + tokenizer.read_bytes()).digest()

    def embed(self, text: str) -> Any:
        """Return a unit vector. Texts are not batched, since in a quantized model they would affect each other."""
        import numpy

        ids = numpy.array([self._tokenizer.encode(text, padding=None, truncation=self._truncation).ids], numpy.int64)
        given = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        states = self._session.run(None, {each.name: given[each.name] for each in self._session.get_inputs()})[0][0]
        vector = states.mean(axis=0) if states.ndim == 2 else states
        return (vector / numpy.linalg.norm(vector)).astype(numpy.float32)

    def index(self, groups: Sequence[Sequence[str]]) -> Callable[[str], list[float]]:
        """Return a function from a query to its cosine similarity with the centroid of each group of texts."""
        import numpy

        keys = {text: hashlib.sha256(self._fingerprint + text.encode()).digest() for group in groups for text in group}
        vectors = _cached(keys.values())
        if missing := [text for text, key in keys.items() if key not in vectors]:
            fresh = {keys[text]: self.embed(text).tobytes() for text in _with_progress(missing)}
            _save_to_cache(fresh)
            vectors |= fresh
        sums = [sum(numpy.frombuffer(vectors[keys[text]], numpy.float32) for text in group) for group in groups]
        matrix = numpy.array([vector / numpy.linalg.norm(vector) for vector in sums])
        return lambda query: (matrix @ self.embed(query)).tolist() if groups else []


def _with_progress(texts: Sequence[str]) -> Iterator[str]:
    """Yield the texts, and report progress in whole lines, since stderr is often a log."""
    last_report = time.monotonic()
    for done, text in enumerate(texts):
        if time.monotonic() - last_report > 2:
            last_report = time.monotonic()
            print(f"policyengine: indexing tools for search, {done / len(texts):.0%} done", file=sys.stderr)
        yield text


def _cache() -> closing[sqlite3.Connection]:
    folder = user_cache_path("policyengine", appauthor=False)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    connection = sqlite3.connect(folder / "vectors.sqlite")
    connection.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
    return closing(connection)


def _cached(keys: Iterable[bytes]) -> dict[bytes, bytes]:
    try:
        with _cache() as cache:
            return dict(row for key in keys for row in cache.execute("SELECT * FROM vectors WHERE key = ?", [key]))
    except (OSError, RuntimeError, sqlite3.Error):
        return {}  # `_save_to_cache` runs next, and reports the error


def _save_to_cache(vectors: dict[bytes, bytes]) -> None:
    try:
        with _cache() as cache, cache:
            cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", vectors.items())
    except (OSError, RuntimeError, sqlite3.Error) as error:
        print(
            f"policyengine: tool vectors cannot be cached, so they are recomputed at each start: {error}",
            file=sys.stderr,
        )
