"""Read one sheet of an xlsx workbook. Its header is detected as in a text file."""

import datetime
import re
import warnings
import zipfile
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.errors import DataError, suggest_names, truncate_list
from gnnrun.io.content import FileContent, validate_size
from gnnrun.io.formats.delimited import HEADER_LINES, DelimitedReader
from gnnrun.io.formats.dialect import join_lines
from gnnrun.io.roles import ExpectedColumns
from gnnrun.io.table import Table, mark_typed_floats, match_regex

__lazy_modules__ = ["pandas"]

MAX_ROWS = 2**20  # Excel's limit
_STORED_NUMBER = r"^(-?\d+(\.\d+)?(e[+-]\d+)?)?$"


def read_workbook(content: FileContent, sheet: str | None, expected: ExpectedColumns) -> Table:
    """Read ``sheet``; if it is None, the only sheet, or the only one with the expected header."""
    # openpyxl has no size limit, and zipfile never yields more than a member declares.
    archive = zipfile.ZipFile(content.open_stream())
    validate_size(sum(member.file_size for member in archive.infolist()), content.name)
    # openpyxl warns about unknown styles. It rejects XML entities, since defusedxml is installed.
    with warnings.catch_warnings(action="ignore"), _open_workbook(content) as workbook:
        sheet = _select_sheet(workbook, content.name, sheet, expected)
        name = f"{content.name} ({sheet})"
        # XlsxWriter stores 0 as each formula's result, and requests a calculation on load.
        is_stale = bool(re.search(rb'fullCalcOnLoad="(1|true)', archive.read("xl/workbook.xml")))
        _validate_cells(content, workbook.book[sheet], name, is_stale)
        frame = _read_sheet(workbook, sheet)
        # pandas reads an error value such as #REF! as missing.
        for row in workbook.book[sheet] if frame.isna().any(axis=None) else ():
            for cell in (cell for cell in row if cell.data_type == "e"):
                frame.iat[cell.row - 1, cell.column - 1] = cell.value
    text = frame.map(_format_cell).to_csv(header=False, index=False).encode()
    table = DelimitedReader(FileContent(name, pa.py_buffer(text)), "utf-8", expected, "row").read()

    # The text "1.234" may have a thousands separator; a cell stored as a number has none.
    strings = {value.strip() for value in frame.to_numpy().flat if isinstance(value, str)} - {""}
    numeric_columns = frozenset(
        column_name
        for column_name, values in table.columns.items()
        if match_regex(values, _STORED_NUMBER).all()
        and strings.isdisjoint(values.unique().to_pylist())
    )
    string_cells = pa.array(strings, pa.string())
    columns = table.columns | {
        column_name: mark_typed_floats(values, pc.is_null(pc.index_in(values, string_cells)))
        for column_name, values in table.columns.items()
        if column_name not in numeric_columns
    }
    return replace(table, columns=columns, numeric_columns=numeric_columns, delimiter=None)


def _open_workbook(content: FileContent, **options: bool) -> pd.ExcelFile:
    return pd.ExcelFile(content.open_stream(), engine="openpyxl", engine_kwargs=options)


def _read_sheet(workbook: pd.ExcelFile, sheet: str, row_count: int | None = None) -> pd.DataFrame:
    return pd.read_excel(
        workbook, sheet, header=None, dtype=object, na_filter=False, nrows=row_count
    )


def _select_sheet(
    workbook: pd.ExcelFile, name: str, sheet: str | None, expected: ExpectedColumns
) -> str:
    if sheet is not None:
        if sheet not in workbook.sheet_names:
            hint = suggest_names(sheet, workbook.sheet_names)
            raise DataError(f"{name} has no sheet {sheet!r}. {hint}")
        return sheet
    heads = {
        worksheet.title: head.map(_format_cell).to_numpy().tolist()
        for worksheet in workbook.book.worksheets
        if worksheet.sheet_state == "visible"
        and not (head := _read_sheet(workbook, worksheet.title, HEADER_LINES)).empty
    }
    if not heads:
        raise DataError(f"{name} is empty.")
    matching = [title for title, head in heads.items() if any(map(expected.matches_header, head))]
    if len(titles := matching or list(heads)) > 1:
        raise DataError(
            f"{name} has the sheets {truncate_list(titles)}. Select one in its entry: "
            f"[{{path: {name}, sheet: NAME}}]."
        )
    return str(titles[0])


def _validate_cells(content: FileContent, worksheet: Any, name: str, is_stale: bool) -> None:
    """Check the size of ``worksheet``, and that its formulas have results: pandas does neither."""
    formulas = _open_workbook(content, data_only=False).book[worksheet.title]
    formulas.reset_dimensions()  # some writers declare a wrong size
    formula_cells, column_count, text_bytes = set(), 0, 0
    for number, row in enumerate(formulas, start=1):
        cells = [cell for cell in row if cell.value is not None]
        formula_cells |= {cell.coordinate for cell in cells if cell.data_type == "f"}
        # One shared string may fill any number of cells, and pandas pads all rows to one length.
        text_bytes += sum(len(cell.value) for cell in cells if cell.data_type == "s")
        column_count = max(column_count, cells[-1].column if cells else 0)
        validate_size(text_bytes + 8 * column_count * number, name)
        if number > MAX_ROWS:
            raise DataError(f"{name} has more than the limit of {MAX_ROWS:,} rows.")
    worksheet.reset_dimensions()
    for cell in (cell for row in (worksheet if formula_cells else ()) for cell in row):
        is_missing = (cell.value is None and cell.data_type != "str") or (
            is_stale and cell.value == 0
        )
        if is_missing and getattr(cell, "coordinate", None) in formula_cells:
            raise DataError(
                f"{name}, cell {cell.coordinate}: a formula with no saved value. Open the "
                "workbook in a spreadsheet program, and save it."
            )


def _format_cell(value: Any) -> str:
    """Format ``value`` exactly and on one line, so that line numbers equal row numbers."""
    if isinstance(value, int) and abs(value) >= 10**15:  # a spreadsheet keeps 15 digits
        return f"{value:.14e}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return join_lines(str(value))
