"""The benchmark's table and chart."""

from itertools import groupby
from pathlib import Path

HEADER = (
    "| case | contender | median, ms | quartiles, ms | timings | peak, GB | less libraries, GB "
    "| time against ours |\n|---|---|--:|--:|--:|--:|--:|--:|"
)
BARS = {
    "layers": ("the faster of DGL's and PyG's layers", "#2a6fb0"),
    "best": ("their best form: compiled, pruned, sparse", "#a9c6e2"),
}


def format_table_rows(rows: list[dict]) -> str:
    lines = []
    for row in rows:
        ms, low, high = (f"{row[k]:,.{2 if row[k] < 10 else 0}f}" for k in ("ms", "low", "high"))
        memory = ["" if row[k] is None else f"{row[k]:.2f}" for k in ("peak", "less_libraries")]
        ratio = row["ms"] / rows[0]["ms"]
        ending = ["", "", f"{ratio:.0%}"] if row["role"] == "floor" else [*memory, f"{ratio:.1f}×"]
        title = row["case"] if row is rows[0] else ""
        cells = title, row["name"], ms, f"{low}–{high}", str(row["timings"]), *ending
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def save_chart(rows: list[dict], path: Path) -> None:
    from matplotlib.figure import Figure

    cases = {title: list(group) for title, group in groupby(rows, lambda row: row["case"])}
    figure = Figure(figsize=(8, 1.3 + 0.38 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for offset, (role, (label, colour)) in zip((-0.2, 0.2), BARS.items(), strict=True):
        ratios = [
            min(row["ms"] for row in group if row["role"] in ("layers", role)) / group[0]["ms"]
            for group in cases.values()
        ]
        positions = [index + offset for index in range(len(cases))]
        axes.bar_label(
            axes.barh(positions, ratios, 0.4, color=colour, label=label), fmt=" %.1f×", size=8
        )
    axes.set_yticks(range(len(cases)), list(cases))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.8, None), ylim=(len(cases) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter("")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        title="gnnrun's training step, times faster than",
        loc="outside upper center",
        ncols=2,
        frameon=False,
    )
    figure.savefig(path, dpi=110)
