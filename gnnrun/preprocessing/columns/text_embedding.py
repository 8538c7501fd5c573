"""The encoder that embeds free text with a pretrained sentence-transformers model."""

import hashlib
import os
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from gnnrun.errors import ConfigError, DataError, pluralize
from gnnrun.ops.device import DeviceName, find_device
from gnnrun.preprocessing.columns.base import ColumnEncoder, ColumnProfile, EncodedColumn
from gnnrun.preprocessing.columns.column import Column
from gnnrun.preprocessing.columns.options import ColumnOptions
from gnnrun.preprocessing.columns.text import is_free_text
from gnnrun.system.data_directory import get_data_directory

BATCH_SIZE = 256  # texts that are embedded and cached at a time, so a killed run loses little


@dataclass(frozen=True, kw_only=True)
class TextEmbeddingEncoder(ColumnEncoder):
    """Encodes free text as the centred embedding of ``dataset.text_model``."""

    column_type = "embedded text"
    model: str  # a name on the Hugging Face Hub, or a directory
    fingerprint: list[float]  # the start of a fixed sentence's embedding, to detect another model
    mean: list[float]
    scale: float  # to a mean norm of 1, so that hundreds of components weigh as much as one column

    @classmethod
    def fit(cls, profile: ColumnProfile) -> ColumnEncoder | None:
        model, device = profile.options.text_model, profile.options.text_model_device
        if model is None or not is_free_text(profile):
            return None
        if (directory := Path(model).expanduser()).is_dir():
            model = str(directory.resolve())
        fingerprint = _compute_fingerprint(model, device)
        embeddings = _embed_texts(
            profile.unique_values.sort().to_pylist(), model, fingerprint, device
        )
        mean = embeddings.mean(0)
        mean_norm = float(np.linalg.norm(embeddings - mean, axis=1).mean())
        if not mean_norm:
            return profile.drop_column("constant")
        return cls(
            name=profile.name,
            width=len(mean),
            model=model,
            fingerprint=fingerprint,
            mean=mean.tolist(),
            scale=1 / mean_norm,
        )

    def transform(self, column: Column, options: ColumnOptions) -> EncodedColumn:
        features = np.zeros((column.table.row_count, self.width), dtype=np.float32)
        codes, inverse = np.unique(column.codes[~column.is_missing], return_inverse=True)
        if texts := column.unique_values.take(codes).to_pylist():
            embeddings = _embed_texts(
                texts, self.model, self.fingerprint, options.text_model_device
            )
            centred = embeddings - np.array(self.mean, dtype=np.float32)
            features[~column.is_missing] = (centred * self.scale)[inverse]
        return EncodedColumn(features)

    def describe(self) -> str:
        return f"free text, embedded by {self.model}; dataset.text_model=null counts its words"


def _embed_texts(
    texts: list[str], model: str, fingerprint: list[float], device: DeviceName
) -> np.ndarray:
    """Return the [K, D] embeddings of distinct ``texts``. ``model`` loads only on a cache miss."""
    keys = {text: hashlib.sha256(text.encode()).digest() for text in texts}
    with closing(_open_cache(model, fingerprint)) as cache:
        query = "SELECT vector FROM vectors WHERE key = ?"
        uncached = [text for text in texts if not cache.execute(query, [keys[text]]).fetchone()]
        if uncached and not np.allclose(
            _compute_fingerprint(model, device), fingerprint, atol=0.005
        ):
            raise DataError(f"The text model {model} has changed since this run was trained.")
        batches = list(batched(sorted(uncached, key=len), BATCH_SIZE))  # sorted, for less padding
        description = "Embedding " + pluralize(len(uncached), "text/texts")
        console = Console(file=sys.stderr)
        for batch in track(batches, description, console=console, disable=not batches):
            vectors = _load_model(model, device).encode(list(batch), show_progress_bar=False)
            records = zip(map(keys.get, batch), map(bytes, vectors.astype("f4")), strict=True)
            with cache:
                cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", records)
        blobs = (cache.execute(query, [key]).fetchone()[0] for key in keys.values())
        return np.stack([np.frombuffer(blob, dtype=np.float32) for blob in blobs])


def _open_cache(model: str, fingerprint: list[float]) -> sqlite3.Connection:
    """Open the cache of ``model``'s embeddings, which stores each text's hash, not the text."""
    name = hashlib.sha256(f"{model} {fingerprint}".encode()).hexdigest()[:16]
    path = get_data_directory() / "texts" / f"{name}.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        cache = sqlite3.connect(path, timeout=60)
        cache.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
    except (OSError, sqlite3.Error) as error:
        raise DataError(
            f"Can't cache text embeddings in {path}: {error}. "
            "Remove that file, or set GNNRUN_DATA_DIR to a writable directory."
        ) from None
    return cache


def _compute_fingerprint(model: str, device: DeviceName) -> list[float]:
    sentence = "A graph has nodes and edges."
    embedding = _load_model(model, device).encode(sentence, show_progress_bar=False)
    return [round(float(value), 3) for value in embedding[:8]]


@lru_cache(maxsize=1)
def _load_model(model: str, device: DeviceName) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise ConfigError("dataset.text_model needs: pip install sentence-transformers") from None
    # Otherwise transformers asks the Hub to convert a model that has no safetensors file, which
    # opens a pull request on the model's repository.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    try:  # No code from the model's repository is run, and no pickle is opened.
        return SentenceTransformer(
            model,
            device=str(find_device(device, runs_dgl=False)),
            trust_remote_code=False,
            model_kwargs={"use_safetensors": True},
        )
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ConfigError(f"dataset.text_model: can't load {model}: {reason}") from None
