"""Times gnnrun beside DGL's and PyG's own layers, and writes a table and a chart.

Each contender has a process of its own, with the same weights, data, precision, threads and
allocator settings. Their outputs must agree first. The order is reversed from round to round.
"""

import argparse
import json
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from scripts.benchmark import runner
from scripts.benchmark.cases import CASES, GPU_CASES, LEAD_CASES, Contender
from scripts.benchmark.output import HEADER, format_table_rows, save_chart

# Numba, torch's own loops, oneDNN, MKL, and the libxsmm inside DGL.
AVX2 = {
    "NUMBA_CPU_NAME": "x86-64-v3",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "LIBXSMM_TARGET": "hsw",
}


def start_process() -> ProcessPoolExecutor:
    """It reads the environment as it is at the first call."""
    context = get_context("forkserver")
    context.set_forkserver_preload(["scripts.benchmark.runner"])
    return ProcessPoolExecutor(1, context)


def is_selected(contender: Contender, options: argparse.Namespace) -> bool:
    if options.quick and contender.slow:
        return False
    if options.device == "cuda" and contender.name.startswith("DGL"):  # PyPI's DGL has no CUDA
        return False
    if options.leads and contender.peer:
        return contender.role == "layers" and contender.name.startswith("DGL")
    return not options.only or options.only in f"{contender.role} {contender.name}"


def run_case(name: str, options: argparse.Namespace) -> list[dict]:
    rows, processes, ours = [], [], None
    with start_process() as process:  # compiling takes memory, so it is kept out of the contenders
        process.submit(runner.measure_library_memory, name, 0, options.device, options.set).result()
    with ExitStack() as stack:
        for index, contender in enumerate(CASES[name].contenders):
            if not is_selected(contender, options):
                continue
            process = stack.enter_context(start_process())
            out = np.array(
                process.submit(
                    runner.start_runner, name, index, options.device, options.set
                ).result()
            )
            ours = out if ours is None else ours
            error = np.abs(out - ours).max() / np.abs(ours).max()
            if not error < 1e-3:
                raise SystemExit(f"{name}: {contender.name} differs from gnnrun by {error:.1e}.")
            processes.append(process)
            rows.append({"case": CASES[name].title, "name": contender.name, "role": contender.role})
        for turn in range(options.rounds):
            for row, process in list(zip(rows, processes, strict=True))[:: -1 if turn % 2 else 1]:
                times, memory = process.submit(runner.measure_runner, options.seconds).result()
                row |= memory
                row["times"] = row.get("times", []) + times
    for row in rows:
        times = 1000 * np.array(row.pop("times"))
        low, high = np.quantile(times, (0.25, 0.75))
        row |= {"ms": statistics.median(times), "low": low, "high": high, "timings": len(times)}
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--quick", action="store_true", help="the small cases, briefly")
    parser.add_argument("--leads", action="store_true", help="the main cases, beside DGL alone")
    parser.add_argument("--avx2", action="store_true", help="keep every library from AVX-512")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.5, help="for a contender in a round")
    parser.add_argument("--set", default="", help="further overrides, such as 'model.heads=16'")
    parser.add_argument("--only", help="just the contenders with this in their role or name")
    parser.add_argument("--output", type=Path, default=Path("runs/benchmark"))
    options = parser.parse_args()
    if options.avx2:
        for name, value in AVX2.items():
            os.environ.setdefault(name, value)
    if options.device == "cuda":
        usual = GPU_CASES
    elif options.leads:
        usual = LEAD_CASES
    else:
        usual = tuple(name for name, case in CASES.items() if case.quick or not options.quick)
    with start_process() as process:
        machine = process.submit(runner.describe_machine, options.device).result()
    lines, rows = [f"{machine}\n", HEADER], []
    print("\n".join(lines))
    options.output.mkdir(parents=True, exist_ok=True)
    for name in options.cases or usual:
        case_rows = run_case(name, options)
        rows += case_rows
        lines.append(format_table_rows(case_rows))
        print(lines[-1], flush=True)
        (options.output / "table.md").write_text("\n".join(lines) + "\n")
        (options.output / "rows.json").write_text(json.dumps(rows, indent=1))
    if not options.only:
        save_chart(rows, options.output / "chart.png")
    print(f"\nWritten to {options.output}")
