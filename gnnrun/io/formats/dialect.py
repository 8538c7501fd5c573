"""Detect the dialect of a text file: its delimiter, its column names and its first data line."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from statistics import mode
from typing import Any, Literal

from gnnrun.errors import DataError
from gnnrun.io.roles import ExpectedColumns
from gnnrun.io.table import INTEGER_PATTERN, UNNAMED_COLUMN, normalize_column_names

PUNCTUATION = (",", ";", "\t", "|")
WHITESPACE = "whitespace"  # as a delimiter: any run of spaces and tabs
SAMPLE_ROWS = 30  # the number of rows that a delimiter is tested on

COMMENT_PREFIX = r"^\s*[#%]"  # begins a comment, or a row such as `#ai,#ml`
COMMENT = r"^\s*[#%]+(\s|$)"

# The first line of a format that is not supported, and the advice for it.
_UNSUPPORTED_FORMATS = {
    r"\[\s*(\{|$)": "a JSON list. Save its records as CSV, or its graph as node-link JSON",
    r"\S+ \S+ \{('.*)?\}$": (
        "an edge list with NetworkX's dictionaries. Save the graph with write_graphml, or give "
        "write_edgelist data=False"
    ),
}


@dataclass(frozen=True)
class CsvDialect:
    column_names: list[str]
    delimiter: str
    skip_rows: int  # the number of lines above the first row
    name_source: Literal["header", "comment", "setting", "shape", "layout"]
    header_line: int = 0  # counted from 1


def split_rows(
    lines: Iterable[str], delimiter: str, strict: bool = False, padded: bool = False
) -> Any:
    """Return a `csv.reader` that also supports `WHITESPACE`. If ``padded``, skip initial spaces."""
    if delimiter == WHITESPACE:
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
        return csv.reader(lines, delimiter=" ", strict=strict, skipinitialspace=True)
    padded = padded and delimiter != " "
    return csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=padded)


@dataclass(frozen=True)
class FileHead:
    """The first ``lines`` of the text file ``name``."""

    name: str
    lines: list[str]
    expected: ExpectedColumns

    def detect_dialect(self) -> CsvDialect:
        """Return the dialect whose header has the expected columns, or raise `DataError`."""
        if not any(line.strip() for line in self.lines):
            raise DataError(f"{self.name} is empty.")
        if not self.expected.required and not self.expected.header:
            return self._detect_any_header()
        configured = list(self.expected.header)
        headers = [header for header in self._iter_headers() if not self._is_data_row(header)]
        for header in headers:
            if self.expected.literal or self._measure_consistency(header) >= 0.5:
                names = header.column_names
                is_overridable = len(set(names)) < len(names) or header.name_source == "comment"
                if is_overridable and len(configured) == len(names):
                    return replace(header, column_names=configured, name_source="setting")
                return header
        dialect = (
            self.detect_headerless_dialect()
            # The reader reports this header's ragged rows with their line numbers.
            or next((header for header in headers if header.name_source == "header"), None)
            or (None if headers else self._detect_index_header())
        )
        if dialect is None:
            raise self._make_missing_header_error()
        return dialect

    def detect_headerless_dialect(self) -> CsvDialect | None:
        """Return the dialect with the configured names, or that of two columns of integers."""
        if self.expected.header:
            best = max(self._iter_configured_dialects(), key=self._measure_consistency)
            # The configured header describes the edge file, and pairs may have fewer columns.
            if self._measure_consistency(best) > 0 or self.expected.table_kind != "pairs":
                return best
        for delimiter in (*PUNCTUATION, WHITESPACE):
            rows = self.sample_rows(self.first_line, delimiter)
            if self.expected.required == ("src", "dst") and rows and all(map(_is_id_pair, rows)):
                return CsvDialect(["src", "dst"], delimiter, self.first_line, "shape")
        return None

    @cached_property
    def first_line(self) -> int:
        """The index of the first line that is neither blank nor clearly a comment."""
        is_skipped = [_is_blank(line) or bool(re.match(COMMENT, line)) for line in self.lines]
        return [*is_skipped, False].index(False)

    def sample_rows(self, start: int, delimiter: str) -> list[list[str]]:
        """Return the first rows from line index ``start`` on, without blank rows and comments."""
        for skipped in (COMMENT_PREFIX, COMMENT):  # in a graph of hashtags, each row has the prefix
            lines = (line for line in self.lines[start:] if not re.match(skipped, line))
            rows = (
                row for row in split_rows(lines, delimiter, padded=True) if "".join(row).strip()
            )
            if sample := list(islice(rows, SAMPLE_ROWS)):
                break
        return sample

    def _measure_consistency(self, dialect: CsvDialect) -> float:
        """Return the fraction of the sampled rows that have one field for each column."""
        lengths = list(map(len, self.sample_rows(dialect.skip_rows, dialect.delimiter)))
        return lengths.count(len(dialect.column_names)) / len(lengths) if lengths else 1.0

    def _detect_any_header(self) -> CsvDialect:
        """With no required name to search for, use the first line that names most columns."""
        start = 0 if self.expected.literal else min(self.first_line, len(self.lines) - 1)
        samples = {d: list(map(len, self.sample_rows(start, d))) or [1] for d in PUNCTUATION}
        # A ragged row must not favour a delimiter that occurs nowhere, and so fits every row.
        scores = {d: (sum(n > 1 for n in s), s.count(mode(s)), mode(s)) for d, s in samples.items()}
        delimiter = max(scores, key=scores.__getitem__)
        if 2 * scores[delimiter][0] <= len(samples[delimiter]):
            header = self._parse_header(start, delimiter)
            aligned = self._parse_header(start, WHITESPACE)
            is_aligned = len(header.column_names) == 1 and self._measure_consistency(aligned) > 0.8
            return aligned if is_aligned and len(aligned.column_names) > 1 else header
        column_count = mode(length for length in samples[delimiter] if length > 1)
        for index in range(start, len(self.lines)):
            header = self._parse_header(index, delimiter)
            if index > start and any(map(_is_numeral, header.column_names)):
                break  # a row, so the header was above
            named_count = 1 + sum(not n.startswith("Unnamed: ") for n in header.column_names[1:])
            if 2 * named_count > column_count and not self._is_title(header, named_count):
                return header
        return self._parse_header(start, delimiter)

    def _is_title(self, header: CsvDialect, named_count: int) -> bool:
        """Return whether ``header`` is a title, or a line of group names above the real header."""
        is_blank = list(map(_is_blank, self.lines[header.skip_rows :][:3]))
        if is_blank[:1] == [True] and is_blank != [True, False, True]:  # and not double-spaced
            return True
        rows: list[list[str]] = [*self.sample_rows(header.skip_rows, header.delimiter), [], []]
        first, second = rows[:2]
        return (
            named_count < len(header.column_names)
            and all(field.strip() and not _is_numeral(field) for field in first)
            and any(map(_is_numeral, second))
        )

    def _detect_index_header(self) -> CsvDialect | None:
        """Accept a first line whose first name is empty, as pandas and R write an index."""
        for delimiter in PUNCTUATION:
            header = self._parse_header(self.first_line, delimiter)
            names = header.column_names
            if names[:1] == [UNNAMED_COLUMN] and self.expected.allows_index_as_id(names):
                return header
        return None

    def _iter_configured_dialects(self) -> Iterator[CsvDialect]:
        """Yield the possible dialects with the configured names, in order of probability."""
        names, start = list(self.expected.header), self.first_line
        for delimiter in ("\t", ",", ";", "|"):
            yield CsvDialect(names, delimiter, start, "setting")
            if all(not row[-1].strip() for row in self.sample_rows(start, delimiter)):
                # Each row has a trailing delimiter.
                yield CsvDialect(normalize_column_names([*names, ""]), delimiter, start, "setting")
        # Between tabs, a space is part of a value, whether or not the number of names matches.
        rows = self.sample_rows(start, "\t")
        if not all(len(row) == len(rows[0]) > 1 and all(row) for row in rows):
            yield from (CsvDialect(names, space, start, "setting") for space in (WHITESPACE, " "))

    def _iter_headers(self) -> Iterator[CsvDialect]:
        """Yield each line that has the required names. Try spaces last: titles contain them too."""
        literal = self.expected.literal
        for delimiters in (PUNCTUATION, (" ",) if literal else (WHITESPACE, " ")):
            in_comments = not literal
            for index, line in enumerate(self.lines):
                if in_comments and re.match(COMMENT_PREFIX, line):
                    yield from self._iter_comment_headers(index, delimiters)
                    continue
                in_comments = in_comments and _is_blank(line)
                headers = [self._parse_header(index, delimiter) for delimiter in delimiters]
                if matching := [h for h in headers if self.expected.matches_header(h.column_names)]:
                    yield max(
                        matching,
                        key=lambda h: (
                            literal or self._measure_consistency(h),
                            len(h.column_names),
                        ),
                    )

    def _parse_header(self, index: int, delimiter: str, prefix: str = "") -> CsvDialect:
        """Parse line ``index`` without the regex ``prefix``. A quoted name may span lines."""
        lines = self.lines[index : index + 50]
        lines[:1] = [re.sub(prefix, "", line) for line in lines[:1]]
        reader = split_rows(lines, delimiter, padded=True)
        names = normalize_column_names([join_lines(name) for name in next(reader, [])])
        return CsvDialect(names, delimiter, index + reader.line_num, "header", index + 1)

    def _iter_comment_headers(self, index: int, delimiters: Sequence[str]) -> Iterator[CsvDialect]:
        """Yield headers such as `# FromNodeId ToNodeId`. The rows may have another delimiter."""
        for delimiter in delimiters:
            header = self._parse_header(index, delimiter, r"^\s*[#%]+ *")
            if self.expected.matches_header(header.column_names):
                header = max(
                    (replace(header, delimiter=d) for d in (delimiter, *PUNCTUATION, WHITESPACE)),
                    key=self._measure_consistency,
                )
                if not self._is_followed_by_header(header):
                    skip_rows = max(header.skip_rows, self.first_line)
                    yield replace(header, skip_rows=skip_rows, name_source="comment")

    def _is_followed_by_header(self, comment: CsvDialect) -> bool:
        rows = self.sample_rows(comment.skip_rows, comment.delimiter)
        names = normalize_column_names(rows[0] if rows else [])
        find_indices = self.expected.find_required_indices
        return self.expected.matches_header(names) and (
            find_indices(names) == find_indices(comment.column_names)
            or set(names) == set(comment.column_names)
        )

    def _is_data_row(self, header: CsvDialect) -> bool:
        """Return whether ``header`` is a row whose values equal column names, as the state `ID`."""
        if self.expected.literal or header.name_source == "comment":
            return False
        if all(map(_is_numeral, header.column_names)):
            return True
        names, roles = self.expected.names, self.expected.required_roles
        if roles and all(
            names.get(role, role) in set(header.column_names) - {role} for role in roles
        ):
            return False  # it has the configured names
        is_double_spaced = any(map(_is_blank, self.lines[header.skip_rows :][:1]))
        for line in reversed(self.lines[: header.header_line - 1]):
            if _is_blank(line) and not is_double_spaced:
                break  # a blank line separates a title from the table
            fields: list[str] = next(split_rows([line], header.delimiter), [])
            filled = {index for index, field in enumerate(fields) if field.strip()}
            if (
                not re.match(COMMENT, line)
                and 2 * len(filled) > len(fields) == len(header.column_names) > 1
                and filled.issuperset(self.expected.find_required_indices(header.column_names))
            ):
                return True
        return False

    def _make_missing_header_error(self) -> DataError:
        expected, line = (
            self.expected,
            self.lines[min(self.first_line, len(self.lines) - 1)].strip(),
        )
        for pattern, advice in _UNSUPPORTED_FORMATS.items():
            if re.match(pattern, line):
                return DataError(f"{self.name} is not a table, and looks like {advice}.")
        settings = [f"dataset.columns.{role.split('|')[0]}=NAME" for role in expected.required]
        advice = (
            f"If that is a header, set {' '.join(settings)}. If it is a row, list all its column "
            f"names in {expected.header_setting}."
        )
        if header := next((h for h in self._iter_headers() if h.name_source == "header"), None):
            advice += (
                f" Line {header.header_line} has those names, but looks like one of the rows; "
                "dataset.literal=true reads it as the header."
            )
        message = f"{self.name} has no header with {expected.describe()}; it begins {line[:120]!r}."
        return DataError(message, advice=advice)


def join_lines(text: str) -> str:
    """Return ``text`` with each line break and its surrounding whitespace replaced by a space."""
    return " ".join(filter(None, map(str.strip, re.split("[\r\n]", text))))


def _is_numeral(text: str) -> bool:
    return bool(re.fullmatch(r"[\d.+-]+", text))


def _is_id_pair(row: list[str]) -> bool:
    return len(row) == 2 and all(re.match(INTEGER_PATTERN, field.strip()) for field in row)


def _is_blank(line: str) -> bool:
    return not line.strip(" \t\r\n,;|")
