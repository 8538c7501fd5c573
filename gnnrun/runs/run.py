"""The run directory: the record of one training run. Nothing in it is pickled."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import datetime
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypedDict

import safetensors
import safetensors.torch
import yaml
from torch import Tensor

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import RunError
from gnnrun.runs.migrations import FORMAT, migrate_config, migrate_manifest, migrate_weight_name
from gnnrun.runs.stored import (
    CONFIG,
    MANIFEST,
    SWEEP,
    contains_run,
    get_type_adapter,
    read_config,
    read_versioned,
    translate_read_errors,
    validate_record,
)
from gnnrun.storage.graph_data import Dataset
from gnnrun.storage.schema import Schema, Source
from gnnrun.system.files import (
    PARTIAL,
    DiskFullError,
    is_locked,
    lock_directory,
    translate_disk_errors,
    write_atomically,
    write_text_atomically,
)

METRICS, RESULT, FAILURE = "metrics.jsonl", "result.json", "failure.txt"
WEIGHTS, CHECKPOINT, FINGERPRINT = "model.safetensors", "checkpoint.safetensors", "seen.safetensors"
LABELS = "labels.safetensors"
FILES = FINGERPRINT, CONFIG, MANIFEST, METRICS, RESULT, WEIGHTS, LABELS, CHECKPOINT, FAILURE

Record = dict[str, Any]
Scores = dict[str, float | None] | None

# These hold the keys that every format writes, and that readers rely on.
_Epoch = TypedDict("_Epoch", {"epoch": int, "best_epoch": int, "train/seconds": float})


class _Fingerprint(TypedDict):
    who: Any


class _Manifest(TypedDict):
    metric: str
    sources: list[Record]
    schema: Record


class _Result(TypedDict):
    status: str
    metric: str
    epochs: int
    best_epoch: int | None  # None if training diverged in its first epoch
    parameters: int
    val: Scores
    test: Scores


def make_run_directory_name() -> str:
    """Return a new path under ``runs/``."""
    return f"runs/{datetime.now():%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"


class Run:
    """Reads and writes the files in ``directory``.

    Reading migrates earlier formats, and raises `RunError` for a missing or damaged file.
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).expanduser()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Lock the directory for this process. Raise `RunError` if it holds other work."""
        self._check_contents()
        with lock_directory(self.directory):
            self._check_contents()  # another process may have filled it before the lock was taken
            yield

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        """Write an exception of the block to ``failure.txt``, in place of the last attempt's."""
        (self.directory / FAILURE).unlink(missing_ok=True)
        try:
            with translate_disk_errors(self.directory):
                yield
        except Exception as error:
            if self.started and not (self.directory / RESULT).exists():
                with suppress(OSError, DiskFullError):
                    self._write_text(FAILURE, f"{type(error).__name__}: {error}\n")
            raise

    def _check_contents(self) -> None:
        advice = "Choose another run_dir."
        if (self.directory / SWEEP).exists() and not self.started:
            raise RunError(f"{self.directory} holds a sweep.", advice)
        existing = [name for name in FILES if (self.directory / name).exists()]
        if existing and not (MANIFEST in existing and self.manifest):
            message = f"{self.directory} is not a run, and its {existing[0]} would be overwritten."
            raise RunError(message, advice)

    @property
    def status(self) -> str:
        """finished, pruned or diverged once it has ended; else running, failed or interrupted."""
        if result := self.result:
            return str(result["status"])
        if is_locked(self.directory):
            return "running"
        return "failed" if self.failure else "interrupted"

    def validate_finished(self, allow_unfinished: bool = False) -> None:
        """Raise `RunError` if the run has not ended; with ``allow_unfinished``, only warn."""
        if not self.started or self.result is not None:
            return
        message = (
            f"The run in {self.directory} has not ended ({self.status}): its weights are the best "
            "so far, and are not calibrated."
        )
        if not allow_unfinished:
            advice = "If it stopped, repeat its command to resume; or pass allow_unfinished=true."
            raise RunError(message, advice, "allow_unfinished")
        emit_warning("unfinished_run", message, "allow_unfinished")

    @property
    def failure(self) -> str | None:
        """The error that stopped the last attempt."""
        path = self.directory / FAILURE
        return path.read_text("utf-8", "replace").strip() if path.exists() else None

    @property
    def started(self) -> bool:
        return contains_run(self.directory)

    def record_start(
        self, config: Record, dataset: Dataset, metric: str, auto_keys: Sequence[str] = ()
    ) -> None:
        """Write the manifest and ``config``; or, if they exist, check that ``dataset`` is the same.

        ``metric`` is the primary metric, and ``auto_keys`` are the settings resolved from the data.
        """
        if not self.started:
            manifest = {
                "format": FORMAT,
                "id": os.urandom(6).hex(),
                "metric": metric,
                "chosen": list(auto_keys),
                "sources": [asdict(source) for source in dataset.sources],
                "schema": get_type_adapter(Schema).dump_python(dataset.schema, mode="json"),
            }
            self._write_text(MANIFEST, json.dumps(manifest, ensure_ascii=False) + "\n")
            self._write_text(CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        elif changed := self.find_changed_source(dataset):
            raise RunError(
                f"{changed} has changed since the run in {self.directory} began.",
                "Choose another run_dir to train on it.",
            )

    def find_changed_source(self, dataset: Dataset) -> str | None:
        """Describe what differs from the run's data: a file's content or name, or the schema."""

        def get_identity(source: Source | None) -> tuple[str, str] | None:
            return (Path(source.path or "").name, source.digest) if source else None

        for current, stored in zip_longest(dataset.sources, self.sources):
            if get_identity(current) != get_identity(stored):
                return (current or stored).path or "A data frame"
        return None if self.schema == dataset.schema else "The data"

    @property
    def format(self) -> int:
        """The format of the release that started the run."""
        return read_versioned(self.directory, MANIFEST)["format"]

    @property
    def manifest(self) -> Record:
        """The content of ``run.json``."""
        with translate_read_errors(self.directory, MANIFEST):
            manifest = validate_record(read_versioned(self.directory, MANIFEST), _Manifest)
            if manifest["format"] == FORMAT or not self.started:
                return manifest
            return migrate_manifest(manifest, read_config(self.directory))

    @property
    def sources(self) -> list[Source]:
        with translate_read_errors(self.directory, MANIFEST):
            return [Source(**source) for source in self.manifest["sources"]]

    @property
    def schema(self) -> Schema:
        with translate_read_errors(self.directory, MANIFEST):
            return get_type_adapter(Schema).validate_python(self.manifest["schema"])

    @property
    def config(self) -> Record:
        """The content of ``config.yaml``. Reading it interpolates and instantiates nothing."""
        stored_format = self.format
        with translate_read_errors(self.directory, CONFIG):
            return migrate_config(read_config(self.directory), stored_format)

    @property
    def auto_keys(self) -> list[str]:
        """The settings that were left at ``auto``. `config` has their resolved values."""
        return list(self.manifest.get("chosen", ()))

    @property
    def result(self) -> Record | None:
        """The content of ``result.json``; None until the run has ended."""
        with translate_read_errors(self.directory, RESULT) as path:
            return (
                validate_record(json.loads(path.read_bytes()), _Result) if path.exists() else None
            )

    def record_result(self, result: Record) -> None:
        """Write ``result``, and delete the checkpoint and any partially written file."""
        text = json.dumps(result, indent=2, ensure_ascii=False, allow_nan=False)
        self._write_text(RESULT, text + "\n")
        for path in (self.directory / CHECKPOINT, *self.directory.glob(f".*{PARTIAL}")):
            path.unlink(missing_ok=True)

    @property
    def history(self) -> list[Record]:
        """One record for each epoch. A last line that a kill truncated is skipped."""
        with translate_read_errors(self.directory, METRICS) as path:
            lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
            return [validate_record(json.loads(line), _Epoch) for line in lines]

    def append_record(self, record: Record) -> None:
        with (self.directory / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def truncate_history(self, epoch: int) -> None:
        """Delete the records after ``epoch``, whose epochs are about to be trained again."""
        self._write_text(METRICS, "".join(json.dumps(r) + "\n" for r in self.history[:epoch]))

    @property
    def weights(self) -> dict[str, Tensor]:
        """The best epoch's state dict."""
        return self._load_tensors(WEIGHTS)

    def save_weights(self, weights: dict[str, Tensor]) -> None:
        self._save_tensors(WEIGHTS, weights)

    @property
    def labels(self) -> dict[str, Tensor]:
        """The training labels that are model inputs. Before format 3 they are in the weights."""
        return self._load_tensors(LABELS) if (self.directory / LABELS).exists() else {}

    def save_labels(self, labels: dict[str, Tensor]) -> None:
        self._save_tensors(LABELS, labels)

    @property
    def fingerprint(self) -> dict[str, Tensor] | None:
        """The tensors of the `TrainingFingerprint`, if the run has one."""
        with translate_read_errors(self.directory, FINGERPRINT) as path:
            if not path.exists():
                return None
            return validate_record(self._load_tensors(FINGERPRINT), _Fingerprint)

    def save_fingerprint(self, hashes: dict[str, Tensor]) -> None:
        self._save_tensors(FINGERPRINT, hashes)

    @property
    def checkpoint(self) -> tuple[dict[str, Tensor], Record] | None:
        """The tensors and the JSON state of the last checkpoint, if there is one."""
        if not (self.directory / CHECKPOINT).exists():
            return None
        with (
            translate_read_errors(self.directory, CHECKPOINT) as path,
            safetensors.safe_open(path, "pt") as file,
        ):
            return self._load_tensors(CHECKPOINT), json.loads(file.metadata()["state"])

    def save_checkpoint(self, tensors: dict[str, Tensor], state: Record) -> None:
        with write_atomically(self.directory / CHECKPOINT) as path:
            safetensors.torch.save_file(tensors, path, {"state": json.dumps(state)})

    def _load_tensors(self, name: str) -> dict[str, Tensor]:
        with translate_read_errors(self.directory, name) as path:
            tensors, stored_format = safetensors.torch.load_file(path), self.format
        return {migrate_weight_name(key, stored_format): tensor for key, tensor in tensors.items()}

    def _save_tensors(self, name: str, tensors: dict[str, Tensor]) -> None:
        with write_atomically(self.directory / name) as path:
            path.write_bytes(safetensors.torch.save(tensors))

    def _write_text(self, name: str, text: str) -> None:
        write_text_atomically(self.directory / name, text)
