"""Read delimited text. Arrow parses it; Python's slower parser finds the line of an error."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnnrun.errors import DataError, pluralize
from gnnrun.io.content import FileContent
from gnnrun.io.formats.declarations import parse_declaration
from gnnrun.io.formats.dialect import COMMENT_PREFIX, WHITESPACE, CsvDialect, FileHead, split_rows
from gnnrun.io.formats.row_filter import drop_non_data_rows, is_header_ambiguous
from gnnrun.io.roles import ExpectedColumns
from gnnrun.io.table import ColumnValues, Table, contains_byte, match_regex, validate_column_names

MAX_LINE_LENGTH = 2**22  # characters
HEADER_LINES = 100  # the number of lines that are searched for the header, without comments
MAX_COMMENTS = 100_000  # among the rows; each costs a call into Python
MAX_HEAD_LINES = 5_000  # the same, with comments


@contextmanager
def _raise_field_size_limit() -> Iterator[None]:
    """The limit is global to the process, so restore the caller's value."""
    previous = csv.field_size_limit(MAX_LINE_LENGTH)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


@dataclass(frozen=True)
class DelimitedReader:
    content: FileContent
    encoding: str
    expected: ExpectedColumns
    line_noun: str = "line"  # what messages call a line

    @_raise_field_size_limit()
    def read(self) -> Table:
        """Return the rows as string columns. An invalid row raises `DataError` with its line."""
        head = FileHead(self.content.name, self._read_head(), self.expected)
        declaration = parse_declaration(head)
        dialect = declaration.dialect or head.detect_dialect()
        table, comments = self._parse_table(dialect)
        if is_header_ambiguous(table, dialect, self.expected):
            headerless = head.detect_headerless_dialect()
            if headerless is None:
                raise DataError(
                    f"{self._locate_line(dialect.header_line)} could be the header or a row, since "
                    "its names also occur as ids.",
                    advice="Name src and dst with dataset.columns, or the columns of a file with "
                    f"no header in {self.expected.header_setting}.",
                )
            dialect, (table, comments) = headerless, self._parse_table(headerless)
        return declaration.apply_to_table(
            drop_non_data_rows(table, comments, dialect, self.expected)
        )

    def _locate_line(self, number: int) -> str:
        return f"{self.content.name}, {self.line_noun} {number}"

    def _read_head(self) -> list[str]:
        lines, uncommented_count = [], 0
        for line in islice(self._iter_lines(), MAX_HEAD_LINES):
            lines.append(line)
            uncommented_count += not re.match(COMMENT_PREFIX, line)
            if uncommented_count == HEADER_LINES:
                break
        return lines

    def _parse_table(self, dialect: CsvDialect) -> tuple[Table, list[str]]:
        """Return the table, and the comment lines that were skipped among its rows."""
        names, setting = dialect.column_names, self.expected.header_setting
        if dialect.name_source == "setting":
            validate_column_names(names, setting)
        advice = f"Rename one, or name all the columns in {setting}."
        validate_column_names(names, f"{self._locate_line(dialect.header_line)},", advice)

        @_raise_field_size_limit()
        def locate_row(index: int) -> str:
            line, _ = next(islice(self._iter_records(dialect, []), index, None), (0, []))
            return self._locate_line(line)

        comments: list[str] = []
        columns = self._parse_columns(dialect, comments)
        for index, values in enumerate(columns):  # in place, which frees each untrimmed column
            columns[index] = _strip_padding(values)
        named = dict(zip(names, _drop_blank_rows(columns), strict=True))
        row_count = len(named[names[0]])
        return Table(self.content.name, named, row_count, locate_row, dialect.delimiter), comments

    def _parse_columns(self, dialect: CsvDialect, comments: list[str]) -> list[ColumnValues]:
        if next(self._iter_records(dialect, []), None) is None:
            return [pa.chunked_array([], pa.string())] * len(dialect.column_names)
        try:
            if dialect.delimiter == WHITESPACE:
                return self._split_at_whitespace(dialect, comments)
            columns = self._split_at_delimiter(dialect, comments)
        except (pa.ArrowInvalid, UnicodeError):
            self._validate_rows(dialect)
            raise
        # Arrow extends an unclosed quote over the following rows. It also drops the quotes of
        # `"Weird Al" Y`, which writers of tab-separated files leave unescaped.
        if self.content.has_quotes and (
            any(contains_byte(values, newline) for values in columns for newline in (b"\r", b"\n"))
            or dialect.delimiter in "\t|"
            or any('"' in line for line in comments)
        ):
            self._validate_rows(dialect)
        return columns

    def _split_at_delimiter(self, dialect: CsvDialect, comments: list[str]) -> list[ColumnValues]:
        def handle_ragged_row(row: Any) -> str:
            if self._is_comment(row.text.strip()):
                comments.append(row.text)
                return "skip" if len(comments) <= MAX_COMMENTS else "error"
            return "error" if row.text.replace(dialect.delimiter, "").strip() else "skip"

        return self._read_csv(
            dialect.skip_rows,
            dialect.column_names,
            delimiter=dialect.delimiter,
            newlines_in_values=True,
            invalid_row_handler=handle_ragged_row,
        )

    def _split_at_whitespace(self, dialect: CsvDialect, comments: list[str]) -> list[ColumnValues]:
        (lines,) = self._read_csv(dialect.skip_rows, ["line"], delimiter="\x01", quote_char=False)
        if self.content.has_quotes and match_regex(lines, r'^\s*([^#%\s].*)?"').any():
            rows = [row for _, row in self._iter_records(dialect, comments, strict=True)]
            return [pa.chunked_array([values], pa.string()) for values in zip(*rows, strict=True)]
        columns: list[list[pa.Array]] = [[] for _ in dialect.column_names]
        for chunk in map(pc.utf8_trim_whitespace, lines.chunks):  # one at a time, to save memory
            fields = pc.ascii_split_whitespace(chunk)
            is_complete = pc.equal(pc.list_value_length(fields), len(columns))
            skipped = chunk.filter(pc.and_not(pc.not_equal(chunk, ""), is_complete))
            comments += skipped[: MAX_COMMENTS + 1].to_pylist()
            if len(comments) > MAX_COMMENTS or not all(map(self._is_comment, comments)):
                raise pa.ArrowInvalid("A row has too many or too few cells.")
            fields = fields.filter(is_complete)
            for index, chunks in enumerate(columns):
                chunks.append(pc.list_element(fields, index))
        return [pa.chunked_array(chunks, pa.string()) for chunks in columns]

    def _read_csv(self, skip_rows: int, names: list[str], **options: Any) -> list[ColumnValues]:
        table = pyarrow.csv.read_csv(
            self.content.open_stream(),
            pyarrow.csv.ReadOptions(
                skip_rows=skip_rows,
                column_names=names,
                encoding=self.encoding,
                block_size=4 * MAX_LINE_LENGTH,
            ),
            pyarrow.csv.ParseOptions(**options),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        return list(table.columns)

    def _is_comment(self, text: str) -> bool:
        """Return whether ``text``, which has the wrong number of fields, is a comment line."""
        return not self.expected.literal and bool(re.fullmatch(rf"{COMMENT_PREFIX}[^\r\n]*", text))

    def _iter_lines(self) -> Iterator[str]:
        try:
            file = io.TextIOWrapper(
                self.content.open_stream(), self.encoding, "surrogateescape", newline=""
            )
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1):
                if len(line) == MAX_LINE_LENGTH:
                    location = self._locate_line(number)
                    raise DataError(f"{location}: over {MAX_LINE_LENGTH:,} characters.")
                if re.search("[\0\udc80-\udcff]", line):
                    raise DataError(
                        f"{self._locate_line(number)}: not {self.encoding} text.",
                        advice="Save the file as UTF-8, or set dataset.encoding (or its entry's "
                        "encoding), for example to cp1252 or utf-16.",
                    )
                yield line.removeprefix("\ufeff")
        except (UnicodeError, LookupError) as error:
            raise DataError(f"Can't read {self.content.name} as {self.encoding}: {error}") from None

    def _validate_rows(self, dialect: CsvDialect) -> None:
        """Raise `DataError` for the first invalid row, with its line."""
        for _ in self._iter_records(dialect, [], strict=True):
            pass

    def _iter_records(
        self, dialect: CsvDialect, comments: list[str], strict: bool = False
    ) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line number and the fields of each row. Append to ``comments``."""
        column_count, line = len(dialect.column_names), dialect.skip_rows + 1
        lines = islice(self._iter_lines(), dialect.skip_rows, None)
        reader = split_rows(lines, dialect.delimiter, strict=strict)
        try:
            for row in reader:
                text = (" " if dialect.delimiter == WHITESPACE else dialect.delimiter).join(row)
                if not "".join(row).strip():
                    pass
                elif len(row) == column_count:
                    yield line, row
                elif self._is_comment(text):
                    comments.append(text)
                    if len(comments) > MAX_COMMENTS:
                        raise DataError(
                            f"{self._locate_line(line)}: more than the limit of {MAX_COMMENTS:,} "
                            "comments among the rows."
                        )
                else:
                    is_configured = dialect.name_source == "setting"
                    raise DataError(
                        f"{self._locate_line(line)}: {pluralize(len(row), 'cell/cells')}, where "
                        f"{self.expected.header_setting if is_configured else 'the header'} "
                        f"has {column_count}: {text[:120]!r}"
                    )
                line = dialect.skip_rows + reader.line_num + 1
        except csv.Error as error:
            raise DataError(f"{self._locate_line(line)}: a stray quote ({error}).") from None


def _strip_padding(values: ColumnValues) -> ColumnValues:
    # Printable ASCII has no whitespace. As int8, the bytes of other characters are negative.
    buffers = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in values.chunks)
    if all(buffer.min(initial=127) > ord(" ") for buffer in buffers):
        return values
    trimmed = pc.utf8_trim_whitespace(values)
    if pc.any(pc.starts_with(trimmed, '"')).as_py():  # the parser ignores a quote after padding
        return pc.utf8_trim_whitespace(pc.replace_substring_regex(values, r'^\s+"(.*)"\s*$', r"\1"))
    return trimmed


def _drop_blank_rows(columns: list[ColumnValues]) -> list[ColumnValues]:
    is_filled = np.zeros(len(columns[0]), dtype=bool)
    for values in columns:
        is_filled |= np.asarray(pc.not_equal(values, ""), dtype=bool)
        if is_filled.all():
            return columns
    return [values.filter(is_filled) for values in columns]
