"""Validates output paths, and writes output files atomically."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gnnrun.errors import ConfigError
from gnnrun.preprocessing.settings import ensure_list
from gnnrun.runs.run import FILES, Run
from gnnrun.runs.stored import MANIFEST, SWEEP
from gnnrun.system.files import write_atomically

TABLE_SUFFIXES = (".csv", ".parquet")

_MARKER_FILES = MANIFEST, SWEEP, "baselines.json"  # mark the directory of a run or a sweep
_RECORD_FILES = {*FILES, *_MARKER_FILES, "best.yaml"}
_STRING_TYPES = pa.string(), pa.large_string()
_FORMULA_PATTERN = r"^[=+\-@\t\r]"
_NUMBER_PATTERN = r"^[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?$"


def validate_output_path(
    output: str,
    suffixes: tuple[str, ...],
    inputs: Iterable[str | Path] = (),
    run_directories: Iterable[Path] = (),
    option: str = "output",
) -> Path:
    """Return ``output`` as a path, after checking that writing to it destroys no data.

    Args:
        output: The path as the user typed it.
        suffixes: The accepted file name extensions. Empty if ``output`` is a directory.
        inputs: The files and directories that the command reads.
        run_directories: The runs that the command reads. Their training tables count as inputs.
        option: The name of the setting, for error messages.

    Raises:
        ConfigError: ``output`` is an input, is inside an input directory, or is a file of any run
            or sweep. Symbolic links are followed.
    """
    path = Path(output).expanduser()
    if suffixes and (path.suffix.lower() not in suffixes or path.is_dir()):
        raise ConfigError(f"{option}={output} must be a file that ends in {' or '.join(suffixes)}.")
    target = path.resolve()
    training_tables = [source.path for run in run_directories for source in Run(run).sources]
    existing_paths = [ancestor for ancestor in (target, *target.parents) if ancestor.exists()]
    for name in filter(None, (*inputs, *training_tables)):
        source = Path(name).expanduser()
        # `samefile` also detects hard links, and names that differ in case on macOS.
        if source.resolve() == target or (
            source.exists() and any(map(source.samefile, existing_paths))
        ):
            problem = "write into the input directory" if source.is_dir() else "replace the input"
            raise ConfigError(f"{option}={output} would {problem} {name}. Choose another path.")
    is_in_run = any((target.parent / marker).exists() for marker in _MARKER_FILES)
    if is_in_run and target.name.lower() in _RECORD_FILES:
        raise ConfigError(
            f"{option}={output} would replace a file of the run or sweep in {target.parent}. "
            "Choose another path."
        )
    return path


def list_table_paths(dataset: Mapping[str, Any]) -> list[str]:
    """Return the paths of the tables that the config section ``dataset`` names."""
    entries = [e for key in ("nodes", "edges", "examples") for e in ensure_list(dataset.get(key))]
    paths = [entry["path"] if isinstance(entry, Mapping) else entry for entry in entries]
    return [path for path in paths if isinstance(path, str)]


def validate_run_directory(directory: str | Path, dataset: Mapping[str, Any]) -> None:
    """Raise `ConfigError` if ``directory`` is inside a Parquet directory of ``dataset``.

    ``dataset`` is that section of the config. Any other file would make such a table unreadable.
    """
    paths = list_table_paths(dataset)
    tables = [path for path in paths if any(Path(path).expanduser().glob("**/*.parquet"))]
    validate_output_path(str(directory), (), tables, option="run_dir")


@contextmanager
def _open_output(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces ``path`` and inherits its mode."""
    path = path.resolve()  # replace the target of a symbolic link, not the link
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.touch(0o600 if path.exists() else 0o666)
        yield temporary_path
        if path.exists():
            shutil.copymode(path, temporary_path)


def write_text(text: str, path: Path) -> None:
    """Write ``text`` to ``path`` as UTF-8."""
    with _open_output(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_table(table: Any, path: Path) -> None:
    """Write an Arrow table or a data frame as Parquet or CSV, by the suffix of ``path``."""
    if not isinstance(table, pa.Table):
        table = pa.Table.from_pandas(table, preserve_index=False)
    with _open_output(path) as temporary_path:
        if path.suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(table, temporary_path)
        else:
            header = _escape_formulas(pa.array(table.column_names, pa.string())).to_pylist()
            columns = list(map(_escape_formulas, table.columns))
            pyarrow.csv.write_csv(pa.table(columns, names=header), temporary_path)


def _escape_formulas(values: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    if values.type not in _STRING_TYPES:
        return values
    values = values.cast(pa.string())
    matches = (pc.match_substring_regex(values, p) for p in (_FORMULA_PATTERN, _NUMBER_PATTERN))
    return pc.if_else(pc.and_not(*matches), pc.binary_join_element_wise("'", values, ""), values)
