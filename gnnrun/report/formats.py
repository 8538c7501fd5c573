"""Format the report's table as a data frame, Markdown or LaTeX, escaping the user's text."""

import re

import pandas as pd

from gnnrun.report.summary import EMPTY, Cell, Summary

LABEL_WIDTH = 28  # the characters that fit beside the numbers on the page of a paper

_LATEX_ESCAPES = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would be read as arguments of the line break
    "*": "{*}",
    "±": r"$\pm$",
}


def to_data_frame(summary: Summary) -> pd.DataFrame:
    """Return every cell of ``summary`` unrounded, with a column for each standard deviation."""
    rows, columns = list(map(summary.build_cells, summary.rows)), {}
    for heading in summary.headings:
        cells = [row[heading] for row in rows]
        values = [cell.value for cell in cells]
        if any(cell.value is not None and cell.number is None for cell in cells):
            values = [None if value is None else str(value) for value in values]
        columns["rank" if heading == "#" else heading] = pd.Series(values, dtype=object)
        if heading in ("val", "test", *summary.other_scores):
            columns[f"{heading} std"] = pd.Series([cell.std for cell in cells], dtype=float)
    return pd.DataFrame(columns)


def to_markdown(summary: Summary) -> str:
    """Return the short table of ``summary`` in Markdown."""
    table = build_paper_table(summary)
    rows = [[re.sub(r"([\\`*_\[\]<>|&~$@:])", r"\\\1", text) for text in row] for row in table]
    rows.insert(1, ["---"] * len(table[0]))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_latex(summary: Summary) -> str:
    """Return the short table of ``summary`` as a ``tabular`` for the booktabs package."""
    table, escapes = build_paper_table(summary), str.maketrans(_LATEX_ESCAPES)
    header, *lines = (" & ".join(text.translate(escapes) for text in row) + r" \\" for row in table)
    alignment = "l" * table[0].index("seeds")
    if alignment == "l" and any(len(row[0]) > LABEL_WIDTH for row in table[1:]):
        alignment = r"p{0.3\linewidth}"
        lines = [rf"\raggedright\hangindent=1em {line}" for line in lines]
    opening = [
        r"{\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\begin{{tabular}}{{@{{}}{alignment}rllrr@{{}}}}",
        r"\toprule",
    ]
    return "\n".join([*opening, header, r"\midrule", *lines, r"\bottomrule", "\\end{tabular}}\n"])


def build_paper_table(summary: Summary) -> list[list[str]]:
    """Return the headings and each finished row of ``summary``, without line breaks in cells."""
    finished = [row for row in summary.rows if row.finished]
    cells_by_row = list(map(summary.build_cells, finished))
    metrics = {row.first.metric for row in finished}
    metric = metrics.pop() if len(metrics) == 1 else ""
    headings, *labels = _build_labels(cells_by_row, [*summary.keys, "split seeds", "metric"])
    table = [[*headings, "seeds", f"val {metric}", f"test {metric}", "params", "time (s)"]]
    for row, label, cells in zip(finished, labels, cells_by_row, strict=True):
        numbers = [cells[key].text for key in ("val", "test", "parameters", "train seconds")]
        table.append([*label, str(len(row.scored_entries)), *numbers])
    return [[" ".join(text.split()) for text in line] for line in table]


def _build_labels(rows: list[dict[str, Cell]], keys: list[str]) -> list[list[str]]:
    """Return headings and the ``keys`` that differ: in one column each if they fit, else joined."""
    keys = [key for key in keys if len({row.get(key, EMPTY).text for row in rows} - {"-"}) > 1]
    names = [key.removesuffix(".name").rpartition(".")[2] for key in keys]
    if len(set(names)) < len(names):
        names = keys
    values = [[row[key].text for key in keys] for row in rows]
    needs_name = not keys or len(set(map(tuple, values))) < len(rows)  # as a trial and best/ do
    width = sum(max(map(len, column)) + 2 for column in zip(names, *values, strict=True))
    if not needs_name and width <= LABEL_WIDTH:
        return [names, *values]

    labels = [["run"]]
    for row, texts in zip(rows, values, strict=True):
        pairs = [f"{n}={text}" for n, text in zip(names, texts, strict=True) if text != EMPTY.text]
        labels.append([", ".join([row["run"].text, *pairs] if needs_name or not pairs else pairs)])
    return labels
