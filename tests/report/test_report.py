import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt
from optuna.distributions import FloatDistribution, distribution_to_json

from gnnrun.report.baselines import store_baselines
from gnnrun.report.figures import BEST_COLOUR, plot_parallel_coordinates
from gnnrun.report.formats import build_paper_table
from gnnrun.report.leaderboard import Entry, build_leaderboard
from gnnrun.report.summary import Summary
from gnnrun.runs.run import Run
from gnnrun.runs.stored import read_sweep
from gnnrun.sweep.record import sort_finished_trials, write_record
from gnnrun.system.dotted import with_values
from gnnrun.system.files import lock_directory
from gnnrun.training.trainer import Pruned
from tests.support import NO_WANDB, ROOT, TINY, run_command, train

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


def raise_at_second_epoch(error):
    def observe_epoch(record):
        if record["epoch"] == 2:
            raise error

    return [observe_epoch]


@pytest.fixture
def make_run():
    """Copy one real run, each with the given scores and settings."""
    original = train(*TINY, "trainer.lr=0.01", run_dir="original")

    def copy_run(name, val, test=0.5, **settings):
        run = Run(shutil.copytree(original.directory, Path("runs", name)))
        config = with_values(original.config, settings)
        (run.directory / "config.yaml").write_text(
            yaml.safe_dump(config, sort_keys=False), encoding="utf-8"
        )
        scores = {"val": {"accuracy": val, "macro_f1": 0.25}, "test": {"accuracy": test}}
        run.record_result(original.result | scores)
        return Entry.from_run(run.directory)

    return copy_run


def test_seeds_are_pooled_once_each_and_ranked_on_validation(make_run):
    entries = [
        make_run("a", 0.5, 0.99, **{"dataset.split_seed": 0}),
        make_run("b", 0.7, 0.99, **{"dataset.split_seed": 0, "seed": 1}),
        make_run("b again", 0.7, 0.99, **{"dataset.split_seed": 0, "seed": 1}),
        make_run("c", 0.6, 0.99, **{"dataset.split_seed": 1}),
        make_run("d", 0.61, 0.1, **{"model.name": "gcn"}),
    ]
    rows, keys = build_leaderboard(entries)
    assert keys == ["model.name"]
    assert [row.first.settings["model.name"] for row in rows] == ["gcn", "gat"]
    assert rows[1].aggregate_scores("val") == pytest.approx({"mean": 0.6, "spread": 0.1})
    assert rows[1].status == "3 finished, 1 repeated"


@pytest.mark.parametrize(
    ("directory", "pooled"),
    [
        ("model=gat,seed={}", "model=gat"),
        ("seed={},model=gat", "model=gat"),
        ("a=1,dataset.split_seed={0},seed={0},b=2", "a=1,b=2"),
        ("best/seed={}", "best"),
        ("gat_seed{}", "gat"),
        ("seed={}", "runs"),
        ("old/seed={0}/try{0}", "gat, 2 runs"),
    ],
)
def test_pooled_row_name_has_no_seed(make_run, directory, pooled):
    for seed in (0, 1):
        make_run(directory.format(seed), 0.5, seed=seed)
    summary = Summary(Path("runs"))
    (row,) = summary.rows
    assert summary.get_row_name(row) == pooled
    members = [summary.build_member_cells(row, run)["run"].text for run in row.entries]
    assert members == [directory.format(0), directory.format(1)]


def test_auto_setting_shows_resolved_value(make_run):
    for seed, layers in enumerate((2, 3)):
        settings = {"seed": seed, "trainer.lr": 0.02, "model.layers": layers}
        path = make_run(f"auto{seed}", 0.9, **settings).directory / "run.json"
        chosen = {"chosen": ["trainer.lr", "model.layers"]}
        path.write_text(json.dumps(json.loads(path.read_text()) | chosen))
    path = make_run("typed", 0.5).directory / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chosen": []}))
    summary = Summary(Path("runs"))
    cells = summary.build_cells(summary.rows[0])
    assert (cells["trainer.lr"].number, cells["model.layers"].text) == (0.02, "2, 3")


def test_rounding_error_is_a_tie(make_run):
    other = {"model.name": "gcn"}
    entries = [make_run("a", 0.6), make_run("b", 0.4, **other), make_run("c", 0.8, seed=1, **other)]
    rows, _ = build_leaderboard([*entries, make_run("d", 0.5999, **{"model.name": "mlp"})])
    assert rows[1].aggregate_scores("val")["mean"] > rows[0].aggregate_scores("val")["mean"]
    assert [(row.rank, row.tied) for row in rows] == [(1, True), (1, True), (3, False)]


def test_csv_is_unrounded_and_formats_escape_text(make_run, cli):
    name, setting = "=1+1", "a|b\n<i>*c*</i> [d](e) & 5% \\input{f} $_^~#"
    first = make_run(name, 0.5, **{"model.norm": setting})
    make_run("second", 0.75, seed=1, **{"model.norm": setting})
    make_run("=2+2", 0.123456789)
    for suffix in ("csv", "md", "tex"):
        assert cli("report", "runs=runs", f"output=table.{suffix}")[0] == 0

    with open("table.csv", newline="", encoding="utf-8") as file:
        best, worse = csv.DictReader(file)
    assert (best["rank"], best["run"], best["model.norm"]) == ("1", "gat, 2 runs", setting)
    assert (worse["val"], worse["val std"], worse["val/macro_f1"]) == ("0.123456789", "", "0.25")
    assert worse["run"] == "'=2+2"
    assert float(best["val std"]) == pytest.approx(0.25 / 2**0.5)
    assert int(best["parameters"]) == Run("original").result["parameters"]
    seconds = sum(record["train/seconds"] for record in first.history)
    assert float(best["train seconds"]) == pytest.approx(seconds)

    tokens = MarkdownIt("commonmark").enable("table").parse(Path("table.md").read_text())
    parts = [part for token in tokens for part in token.children or ()]
    assert {part.type for part in parts} == {"text"}
    label = "norm=" + setting.replace("\n", " ")
    assert {label, "0.6250 ± 0.1768"} <= {part.content for part in parts}

    row = re.split(r"(?<!\\)&", Path("table.tex").read_text().splitlines()[5])
    assert row[2].strip() == r"0.6250 $\pm$ 0.1768"
    escaped = (
        r"a\textbar{}b \textless{}i\textgreater{}{*}c{*}\textless{}/i\textgreater{} {[}d](e) \& "
        r"5\% \textbackslash{}input\{f\} \$\_\textasciicircum{}\textasciitilde{}\#"
    )
    assert escaped in row[0]


def test_paper_table_shows_differing_settings_of_finished_rows(make_run, cli):
    make_run("a", 0.5)
    make_run("b", 0.7, seed=1)
    make_run("c", 0.4, **{"model.name": "gcn"})
    train(*TINY, "trainer.lr=0.1", run_dir="runs/pruned", observers=raise_at_second_epoch(Pruned))
    assert "left out: 1." in cli("report", "runs=runs", "output=t.md")[1]
    headings, *rows = build_paper_table(Summary(Path("runs")))
    assert headings == ["model", "seeds", "val accuracy", "test accuracy", "params", "time (s)"]
    assert [row[:3] for row in rows] == [["gat", "2", "0.6000 ± 0.1414"], ["gcn", "1", "0.4000"]]

    make_run("trial", 0.3, **{"model.name": "gcn", "trainer.test": False})
    labels = [row[0] for row in build_paper_table(Summary(Path("runs")))]
    assert labels == ["run", "gat, 2 runs, model=gat", "c, model=gcn", "trial, model=gcn"]
    assert len(build_paper_table(Summary(Path("runs/pruned")))) == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_latex_table_compiles_and_fits_page(make_run, cli, count):
    keys = "model.slope", "model.dropout", "model.input_dropout", "trainer.lr", "trainer.clip"
    for number, name in enumerate(["[a] 5% & b_c", "*d"]):
        settings = dict.fromkeys(keys[:count], 0.0002805 * (number + 1))
        for seed in (0, 1):
            settings |= {"seed": seed, "trainer.test": bool(number)}
            make_run(f"{name}/seed={seed}", 0.5 + seed / 10, **settings)
    assert cli("report", "runs=runs", "output=table.tex")[0] == 0
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\begin{table}\centering\input{table}\end{table}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout
    assert "Overfull" not in process.stdout


def test_parallel_coordinates_shade_by_score_and_mark_winner():
    space = {"x": '{"name": "IntDistribution", "attributes": {"low": 0, "high": 9}}'}
    outcomes = [(0.9, "finished")] * 3 + [(0.1, "finished"), (0.95, "pruned")]
    trials = [
        {"number": number, "status": status, "score": score, "params": {"x": number}}
        for number, (score, status) in enumerate(outcomes)
    ]
    sweep = {"metric": "accuracy", "trials": trials, "identity": {"space": space}}
    traces = plot_parallel_coordinates(sweep, sort_finished_trials(sweep)[0])["data"]
    assert [int(trace["name"].split()[1]) for trace in traces] == [4, 3, 1, 2, 0]  # the last on top
    pruned, worst, tied, also_tied, winner = (trace["line"] for trace in traces)
    assert (winner["color"], tied) == (BEST_COLOUR, also_tied)
    assert pruned["width"] < worst["width"] < tied["width"] < winner["width"]


def get_selected_curves(page):
    script = "charts => charts.map(c => c.data.filter(t => t.line.width > 1).map(t => t.name))"
    return page.eval_on_selector_all(".curves", script)


def test_clicking_row_highlights_curves_and_lists_runs(make_run, cli, browse):
    for number in range(11):
        make_run(f"run{number}", 0.9 - number / 100, **{"trainer.lr": number + 1})
    make_run("twin", 0.7, seed=5, **{"trainer.lr": 11})
    assert cli("report", "runs=runs", "output=r.html")[0] == 0
    page = browse("r.html")

    assert page.locator(".legend .entry").all_text_contents() == [f"run{n}" for n in range(5)]
    assert page.locator(".member:visible").count() == 0
    page.click("th:has-text('trainer.lr')")
    page.click("th:has-text('trainer.lr')")  # the order of the rows must not matter
    page.click("td:text-is('gat, 2 runs')")
    assert get_selected_curves(page) == [["run10", "twin"]] * 2
    members = page.locator(".member:visible td:nth-child(2)").all_text_contents()
    assert members == ["run10 (seed 0)", "twin (seed 5)"]
    page.click("td:text-is('run9')")
    assert page.locator(".legend .entry").all_text_contents() == ["run9", "gat, 2 runs"]
    page.click("td:text-is('gat, 2 runs')")
    assert (get_selected_curves(page), page.locator(".member:visible").count()) == (
        [["run9"]] * 2,
        0,
    )


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_grid_prints_leaderboard_under_each_launcher(launcher):
    process = run_command(
        "-m",
        *TINY,
        NO_WANDB,
        "model=gat,gcn",
        "seed=0",
        "trainer.lr=0.01",
        f"hydra/launcher={launcher}",
        "run_dir=grid",
    )
    assert process.returncode == 0, process.stderr
    rows = [
        line.split()
        for line in process.stdout.partition("Ranked on validation")[2].splitlines()[1:4]
    ]
    assert rows[0] == ["model", "runs", "metric", "val", "test"]
    scores = {
        model: Run(f"grid/model={model}").result["val"]["accuracy"] for model in ("gat", "gcn")
    }
    assert {row[0]: float(row[4]) for row in rows[1:]} == pytest.approx(scores, abs=1e-4)
    assert float(rows[1][4]) >= float(rows[2][4])


def test_page_shows_sweep_and_each_run_status(cli, browse):
    sweep = (
        "sweep",
        *TINY,
        NO_WANDB,
        "trainer.epochs=20",
        "sweep.trials=12",
        "sweep.final_seeds=2",
        "sweep.workers=1",
    )
    assert cli(*sweep, "run_dir=all/sweep")[0] == 0
    train(*TINY, "trainer.lr=0.1", run_dir="all/pruned", observers=raise_at_second_epoch(Pruned))
    for name, lr in ((MARKUP, 0.2), ("running", 0.3)):
        with pytest.raises(ValueError, match="img"):
            train(
                *TINY,
                f"trainer.lr={lr}",
                run_dir=f"all/{name}",
                observers=raise_at_second_epoch(ValueError(MARKUP)),
            )
    shutil.copytree("all/pruned", "all/broken")
    Path("all/broken/result.json").write_text("{")
    with lock_directory(Path("all/running")):
        assert cli("report", "runs=all", "output=r.html")[0] == 0

    page = browse("r.html")
    cells = page.eval_on_selector_all(
        "#leaderboard tr.row", "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )
    status = {row[1]: row[5] for row in cells}
    expected = {
        MARKUP: "1 failed",
        "running": "1 running",
        "pruned": "1 pruned",
        "broken": "1 unreadable",
    }
    assert expected.items() <= status.items()
    assert status["sweep/best"] == "2 finished"
    assert page.locator("img").count() == 0
    assert "broken/result.json is damaged" in page.locator(".error").inner_text()
    headings = page.locator("th").all_text_contents()
    assert "trainer.lr" in headings
    assert "seed" not in headings
    assert "trainer.optimizer" not in headings
    titles = page.locator("figcaption").all_text_contents()
    assert {"Progress", "Parameter importance"} <= set(titles)
    assert any(title.startswith("Parallel coordinates") for title in titles)
    for descending in (False, True):
        page.click("th:text-is('trainer.lr'), th:has-text('trainer.lr')")
        column = f".row td:nth-child({headings.index('trainer.lr') + 1})[data-number]"
        values = list(map(float, page.locator(column).all_text_contents()))
        assert values == sorted(values, reverse=descending)

    page.click("td:text-is('sweep/trial-000')")
    assert get_selected_curves(page) == [["sweep/trial-000"]] * 2

    record = json.loads(Path("all/sweep/sweep.json").read_text())
    best, card = record["best"], page.locator(".winner")
    assert card.bounding_box()["y"] < page.locator("#leaderboard").bounding_box()["y"]
    index = [row[1] for row in cells].index(f"sweep/trial-{best['trial']:03}")
    assert cells[index + 1][:2] == ["↳", "sweep/best"]
    assert f"Trial {best['trial']}" in card.inner_text()
    assert f"{best['test']['accuracy']['mean']:.4f}" in card.inner_text()
    rate = record["trials"][best["trial"]]["params"]["trainer.lr"]
    assert f"trainer.lr={rate:.4g}" in card.inner_text()
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.click("td:text-is('sweep/best')")
    test, frame = (page.locator(s).bounding_box() for s in ("th:has(:text-is('test'))", ".scroll"))
    assert test["x"] + test["width"] <= frame["x"] + frame["width"]
    assert {chart.bounding_box()["height"] for chart in page.locator(".chart").all()} == {280}

    Path("all/sweep/sweep.json").write_text(
        json.dumps(record | {"trials": record["trials"][:2], "best": None})
    )
    cli("report", "runs=all/sweep", "output=r.html")
    assert "importance needs 8 scored trials" in Path("r.html").read_text()
    assert "no run in nothing" in cli("report", "runs=nothing", "output=r.html")[2]


def write_sweep(trials, best):
    space = {"trainer.lr": distribution_to_json(FloatDistribution(0.001, 0.1))}
    template = read_sweep(ROOT / "tests/stored/format2/runs/sweep")
    trials = [
        {"number": n, "status": status, "score": score, "params": {"trainer.lr": 0.01}, "error": e}
        for n, (status, score, e) in enumerate(trials)
    ]
    identity = template["identity"] | {"space": space}
    write_record(Path("runs"), template | {"identity": identity, "trials": trials, "best": best})


def test_best_trial_does_not_tie_with_its_retraining(make_run):
    make_run("trial-000", 0.9, None, **{"trainer.test": False})
    make_run("trial-001", 0.8, None, **{"trainer.test": False, "trainer.lr": 0.1})
    make_run("best/seed=1000", 0.9, seed=1000)
    make_run("best/seed=1001", 0.9, seed=1001)
    write_sweep([("finished", 0.9, None), ("finished", 0.8, None)], None)
    summary = Summary(Path("runs"))
    rows = [[summary.build_cells(row)[key].text for key in ("#", "run")] for row in summary.rows]
    assert rows == [["1", "trial-000"], ["↳", "best"], ["2", "trial-001"]]
    assert Summary(Path("runs/best")).rows[0].rank == 1


def test_page_shows_failed_trial(make_run, cli, browse):
    make_run("trial-000", 0.9)
    with pytest.raises(ValueError, match="img"):
        train(*TINY, run_dir="runs/trial-001", observers=raise_at_second_epoch(ValueError(MARKUP)))
    write_sweep([("finished", 0.9, None), ("failed", None, f"ValueError: {MARKUP}")], None)
    assert cli("report", "runs=runs", "output=r.html")[0] == 0
    page = browse("r.html")
    assert "Trials: 1 failed, 1 finished." in page.locator(".winner").inner_text()
    assert page.get_by_text(f"Trial 1 failed: ValueError: {MARKUP}").is_visible()
    row = page.locator("tr.failed")
    assert row.locator("td").all_text_contents()[:2] == ["-", "trial-001"]
    assert MARKUP in row.get_attribute("title")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("score", "expected"),
    [(0.9, "A baseline wins.*at least as well on val and test"), (0.1, "^On synthetic.* behind")],
)
def test_page_states_baseline_verdict(make_run, cli, browse, score, expected):
    config = Run(make_run("gnn", 0.5).directory).config
    scores = {"val": {"accuracy": score}, "test": {"accuracy": score}}
    record = {"config": {key: config[key] for key in ("dataset", "task", "seed")}, "data": []}
    store_baselines(record | {"metric": "accuracy", "baselines": {"trees": scores}}, Path("runs"))
    assert cli("report", "runs=runs", "output=r.html")[0] == 0
    page = browse("r.html")
    verdict = page.locator("p.winner")
    assert re.search(expected, verdict.inner_text())
    assert f"val accuracy {score:.4f} against 0.5000" in verdict.inner_text()
    assert verdict.bounding_box()["y"] < page.locator("#leaderboard").bounding_box()["y"]
    assert page.locator("tr.row:has-text('baseline') td").nth(1).inner_text() == "trees"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("config.yaml", fraction) for fraction in (0, 0.1, 0.5, 0.97)),
        *(("result.json", text) for text in ('{"accuracy": 0.9}', "[1]", "{}")),
        ("metrics.jsonl", '{"step": 1}\n'),
        ("run.json", '{"format": 2}'),
    ],
)
def test_damaged_run_file_is_named_in_one_line(make_run, cli, name, content):
    make_run("intact", 0.5)
    path = make_run("damaged", 0.6, seed=1).directory / name
    lines = path.read_text().splitlines(keepends=True)
    path.write_text(
        content if isinstance(content, str) else "".join(lines[: int(content * len(lines))])
    )
    code, _, error = cli("report", "runs=runs", "output=r.csv")
    (line,) = error.splitlines()
    assert (code, str(path) in line) == (0, True)
    assert Path("r.csv").read_text().count("1 finished") == 1


@pytest.mark.parametrize("name", ["sweep.json", "baselines.json"])
@pytest.mark.parametrize("content", ['{"format": 2}', "[{}]", "{"])
def test_foreign_sweep_or_baseline_file_is_named_in_one_line(cli, name, content):
    Path("runs").mkdir()
    Path("runs", name).write_text(content)
    code, _, error = cli("report", "runs=runs", "output=r.html")
    (line,) = error.splitlines()
    assert (code, f"runs/{name}" in line) == (1, True)
