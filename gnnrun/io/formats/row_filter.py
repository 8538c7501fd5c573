"""Find the lines of a text file that parse as rows but are comments, headers or totals."""

import re

import numpy as np
import pyarrow.compute as pc

from gnnrun.diagnostics import emit_info
from gnnrun.errors import DataError, pluralize
from gnnrun.io.formats.dialect import COMMENT, WHITESPACE, CsvDialect
from gnnrun.io.roles import ExpectedColumns
from gnnrun.io.table import INTEGER_PATTERN, ColumnValues, Table, match_regex

TOTAL_LABELS = {"total", "totals", "grand total", "sum"}
NODE_COLUMN_NAMES = {"node", "nodeid", "node_id", "id", "vertex"}


def is_header_ambiguous(table: Table, dialect: CsvDialect, expected: ExpectedColumns) -> bool:
    """Return whether a header of aliases, such as `head,tail`, could be an edge between words."""
    names = dialect.column_names
    if dialect.name_source != "header" or any(
        expected.find_exact_column(role, names) for role in expected.required_roles
    ):
        return False
    id_names = [names[index] for index in expected.find_required_indices(names)]
    return any(_contains_value(table.columns[name], word) for name in id_names for word in id_names)


def drop_non_data_rows(
    table: Table, comments: list[str], dialect: CsvDialect, expected: ExpectedColumns
) -> Table:
    """Return ``table`` without the rows that are clearly not data; an unclear row is an error.

    ``comments`` are the skipped lines, which begin with # or % and have another number of fields.
    """
    _validate_comments(table, comments)
    id_indices, line_count = expected.find_required_indices(dialect.column_names), table.row_count
    if not expected.literal and 0 in id_indices:
        table = _drop_comment_rows(table, dialect)
    if count := len(comments) + line_count - table.row_count:
        message = f"{table.name}: comments among the rows are not read ({count:,})."
        emit_info("skipped_comments", message, "dataset.literal")
    if dialect.name_source != "header":
        table = _drop_replaced_header(table, id_indices)
    _report_header(table, dialect, expected.header_setting)
    if len(dialect.column_names) > 1:
        _reject_repeated_header(table)
        _reject_total_row(table)
    return table


def _report_header(table: Table, dialect: CsvDialect, setting: str) -> None:
    first_row = ", ".join(values[0].as_py() for values in table.columns.values() if len(values))
    descriptions = {
        "header": f"the header is line {dialect.header_line}; the lines above it are not read.",
        "comment": f"the comment on line {dialect.header_line} names the columns ({setting}).",
        "shape": f"it has no header, so its two columns are src and dst ({setting}).",
        "layout": f"its first line declares the columns {', '.join(dialect.column_names[:12])}.",
        "setting": f"its columns are {', '.join(dialect.column_names[:12])} ({setting}); "
        f"the first row is {first_row[:80]!r}.",
    }
    if (dialect.name_source, dialect.header_line) != ("header", 1):
        emit_info("header", f"{table.name}: {descriptions[dialect.name_source]}")


def _has_comment_prefix(values: ColumnValues) -> np.ndarray:
    return np.asarray(pc.or_(pc.starts_with(values, "#"), pc.starts_with(values, "%")), dtype=bool)


def _contains_value(values: ColumnValues, text: str) -> bool:
    return bool(pc.any(pc.equal(values, text)).as_py())


def _validate_comments(table: Table, comments: list[str]) -> None:
    """If there are ids such as `#ai`, a skipped line that begins alike is a ragged row."""
    first = next(iter(table.columns.values()))
    unclear = [line for line in comments if not re.match(COMMENT, line)]
    if unclear and not match_regex(first.filter(_has_comment_prefix(first)), COMMENT).all():
        raise DataError(
            f"{table.name}: {unclear[0][:120]!r} begins as other rows do, and does not have "
            f"{pluralize(len(table.columns), 'cell/cells')}. Fix it, or begin a comment with '# '."
        )


def _drop_comment_rows(table: Table, dialect: CsvDialect) -> Table:
    """Drop comments from a table whose first column holds ids: `#ai` is an id, `# end` is not."""
    first, *others = table.columns.values()
    has_prefix = _has_comment_prefix(first)
    if not has_prefix.any():
        return table
    has_integer_ids = (
        not has_prefix.all() and match_regex(first.filter(~has_prefix), INTEGER_PATTERN).all()
    )
    has_space = match_regex(first, COMMENT)
    is_candidate = has_prefix if has_integer_ids else has_space
    indices = np.flatnonzero(is_candidate)
    is_single_field = np.full(len(indices), bool(others))
    has_known_value = np.zeros(len(indices), dtype=bool)
    for column in others:
        values = column.take(indices)
        is_filled = np.asarray(pc.not_equal(values, ""), dtype=bool)
        is_single_field &= ~is_filled
        is_known = np.asarray(pc.is_in(values, column.filter(~is_candidate)), dtype=bool)
        has_known_value |= is_filled & is_known
    # A sentence with one delimiter has two fields, and so has a row whose id begins with "# ".
    is_sentence = has_integer_ids or dialect.delimiter == WHITESPACE
    table.take_rows(indices).raise_on_invalid_rows(
        ~(has_space[indices] & ~has_known_value & (is_single_field | is_sentence)),
        first.take(indices),
        "the line that begins with {} could be a comment or a row. Remove it, or set "
        "dataset.literal=true to read such lines as rows.",
    )
    return table.take_rows(np.flatnonzero(~is_candidate))


def _drop_replaced_header(table: Table, id_indices: list[int]) -> Table:
    """Drop a header such as `node node` from a file whose column names are configured."""
    if table.row_count < 2 or not id_indices:
        return table
    id_columns = [list(table.columns.values())[index] for index in id_indices]
    words = [values[0].as_py() for values in id_columns]
    if not all(re.search(r"[^\W\d]", word) for word in words) or any(
        _contains_value(values[1:], word) for values in id_columns for word in words
    ):
        return table
    has_integer_ids = all(match_regex(values[1:], INTEGER_PATTERN).all() for values in id_columns)
    if not has_integer_ids and not {word.casefold() for word in words} <= NODE_COLUMN_NAMES:
        return table
    message = f"{table.name}: its first line, with {' and '.join(words)}, is read as a header."
    emit_info("header", message)
    return table.take_rows(np.arange(1, table.row_count))


def _reject_repeated_header(table: Table) -> None:
    *_, (name, values), (last_name, last_values) = table.columns.items()
    is_header = pc.equal(last_values, last_name)
    if pc.any(is_header).as_py():  # each of several concatenated files may have a byte-order mark
        is_header = pc.and_(is_header, pc.equal(pc.utf8_ltrim(values, "\ufeff"), name))
        message = "the header is here again ({}). Remove the line."
        table.raise_on_invalid_rows(is_header, last_values, message)


def _reject_total_row(table: Table) -> None:
    last_row = [values[-1].as_py().casefold() for values in table.columns.values() if len(values)]
    if "" in last_row and next(filter(None, last_row)).rstrip(":") in TOTAL_LABELS:
        location = table.locate_row(table.row_count - 1)
        raise DataError(f"{location}: a row of totals. Remove the line.")
