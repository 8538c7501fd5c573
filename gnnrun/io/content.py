"""Provide a file's bytes, decompressed if necessary, and enforce the size limit."""

import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from gnnrun.errors import DataError, suggest_names, truncate_list

MAX_BYTES = 8 * 2**30
# Decompressing 8 GiB takes a minute, so a file that expands this much is rejected earlier.
MAX_RATIO, MAX_BYTES_AT_ANY_RATIO = 200, 2**29
CHUNK_BYTES = 2**22
ZIP_SIGNATURE = b"PK\x03\x04"

# The keys are signatures, because file extensions are unreliable.
_DECOMPRESSORS: dict[bytes, Callable[[Path | pa.NativeFile], Any]] = {
    rb"\x1f\x8b": partial(pa.input_stream, compression="gzip"),
    rb"BZh[1-9](1AY&SY|\x17rE8P)": partial(pa.input_stream, compression="bz2"),
    rb"\x28\xb5\x2f\xfd": partial(pa.input_stream, compression="zstd"),
    rb"\xfd7zXZ": lzma.open,
}
_IGNORED_MEMBERS = re.compile(r"(^|/)(__MACOSX/|\.|readme|licen[cs]e)|/$", re.IGNORECASE)


@dataclass(frozen=True)
class FileContent:
    """The bytes of a file on disk or in memory, with the ``name`` that messages use."""

    name: str
    data: Path | pa.Buffer

    def open_stream(self) -> pa.NativeFile:
        return pa.input_stream(self.data, compression=None)

    def read_bytes(self) -> bytes:
        return bytes(self.open_stream().read())

    def read_text(self, encoding: str) -> str:
        return self.read_bytes().decode(encoding).removeprefix("\ufeff")

    @cached_property
    def head(self) -> bytes:
        """The first bytes, which identify the format, without a UTF-8 byte-order mark."""
        return bytes(self.open_stream().read(4096)).removeprefix(b"\xef\xbb\xbf")

    @cached_property
    def has_quotes(self) -> bool:
        return any(b'"' in chunk for chunk in _iter_chunks(self.open_stream()))

    @cached_property
    def is_workbook(self) -> bool:
        return (
            self.head.startswith(ZIP_SIGNATURE)
            and "xl/workbook.xml" in zipfile.ZipFile(self.open_stream()).namelist()
        )


def validate_size(byte_count: int, name: str, decompressed: bool = True) -> None:
    """Raise `DataError` if ``byte_count``, the size of the input ``name``, exceeds the limit."""
    if byte_count > MAX_BYTES:
        state = ", once unpacked," if decompressed else ""
        raise DataError(f"{name}{state} is larger than the limit of {MAX_BYTES / 2**30:g} GiB.")


def load_content(path: Path, member: str | None) -> FileContent:
    """Return the decompressed content of ``path``. ``member`` selects a file of a zip archive."""
    validate_size(path.stat().st_size, str(path), decompressed=False)
    content = FileContent(str(path), path)
    if content.head.startswith(ZIP_SIGNATURE) and not content.is_workbook:
        with zipfile.ZipFile(path) as archive:
            member = _select_member(archive, member, content.name)
            content = _decompress_content(content, lambda _: archive.open(member), f" ({member})")
    for signature, open_stream in _DECOMPRESSORS.items():
        if re.match(signature, content.head):
            content = _decompress_content(content, open_stream)
    if content.head[257:262] == b"ustar" and b"\0" in content.head:
        raise DataError(f"{path} is a tar archive. Extract it, and name the table inside.")
    return content


def _decompress_content(
    content: FileContent, open_stream: Callable[[Any], IO[bytes]], suffix: str = ""
) -> FileContent:
    """Count the bytes before storing any, so that a small file cannot exhaust the memory."""
    byte_count, name = 0, content.name + suffix
    limit = max(MAX_BYTES_AT_ANY_RATIO, MAX_RATIO * content.open_stream().size())
    for chunk in _iter_chunks(open_stream(content.open_stream())):
        byte_count += len(chunk)
        validate_size(byte_count, name)
        if byte_count > limit:
            raise DataError(
                f"{name}, once unpacked, is larger than the limit of {MAX_RATIO} times its size or "
                f"{MAX_BYTES_AT_ANY_RATIO // 2**20} MiB. If that is expected, unpack it first."
            )
    return FileContent(name, pa.py_buffer(open_stream(content.open_stream()).read(byte_count)))


def _iter_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK_BYTES), b"")


def _select_member(archive: zipfile.ZipFile, requested: str | None, name: str) -> str:
    members = [member for member in archive.namelist() if not _IGNORED_MEMBERS.search(member)]
    if {"content.xml", "mimetype"} <= set(members):
        raise DataError(f"{name} is an OpenDocument file. Save the table as xlsx or CSV.")
    matching = [m for m in members if requested in (None, m, PurePosixPath(m).name)]
    if requested is not None and not matching:
        raise DataError(f"{name} holds no file {requested!r}. {suggest_names(requested, members)}")
    if len(matching) != 1:
        raise DataError(
            f"{name} holds {len(matching)} files ({truncate_list(matching)}). Extract it, or "
            f"select one in its entry: [{{path: {name}, sheet: FILE}}]."
        )
    return matching[0]
