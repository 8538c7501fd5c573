"""One contender on one case, in a process of its own."""

import itertools
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import perf_counter
from unittest import mock

import torch
from torch import Tensor

import gnnrun
from gnnrun import ops
from gnnrun.ops.cpu import target
from gnnrun.runs.run import Run
from gnnrun.storage.edge_data import EdgeData
from gnnrun.storage.features import SparseRows, to_dense
from gnnrun.storage.graph_data import Batch, Dataset, GraphData
from gnnrun.storage.schema import EdgeDims
from gnnrun.system.machine import get_peak_memory_gb
from gnnrun.training.optimizer import Adam
from scripts import build_experiment
from scripts.benchmark.cases import CASES

PEER_WARM_STEPS = 3  # by which time the heap has stopped growing
WARM_STEPS = 12  # ours, by which time it has found a large graph's order of nodes
MAX_STEP_SECONDS = 20.0  # seconds; a first step that takes longer is not repeated


class Runner:
    def __init__(self, case: str, index: int, device: str, extra: str) -> None:
        self.case = CASES[case]
        self.contender = contender = self.case.contenders[index]
        self.overrides = f"{self.case.overrides} device={device} {extra}"
        built, data = build_experiment(self.overrides, self._with_edge_features)
        self.model, self.clip = built.model, built.config.trainer.clip
        self.encoder, self.device = built.model.encoder, built.model.encoder.device
        built.loader.prune &= contender.role != "layers"
        torch.manual_seed(0)
        if self.case.work == "encoder":
            self.batches = [built.loader.make_batch(replace(data.train[0], examples=None))]
        else:
            steps = itertools.islice(built.loader.iter_train_batches(data.train), self.case.batches)
            self.batches = [step.batch for step in steps]
        if contender.role == "layers":
            self.batches = [replace(b, x=tuple(map(to_dense, b.x))) for b in self.batches]
        if contender.peer:
            for stage in self.encoder.stages:
                stage.layer = contender.peer(stage, contender.role == "best").to(self.device)
        # Around a peer's layers, `dgl` means torch's own dropout and products.
        self.backend = "dgl" if contender.peer and self.device.type == "cpu" else "auto"
        self.optimizer = Adam(self.model.parameters(), lr=1e-4, fused=True)
        self.work = self._iter_dense_products() if contender.role == "floor" else self._iter_steps()
        self.first: float | None = None

    def _with_edge_features(self, data: Dataset) -> Dataset:
        width, random = self.case.edge_features, torch.Generator().manual_seed(0)
        if width == 0:
            return data

        def with_features(sample: GraphData) -> GraphData:
            x = torch.randn(sample.graph.num_edges, width, generator=random)
            return replace(sample, edge_data=EdgeData.from_features(x, x[:, :0]))

        splits = (map(with_features, split) for split in (data.train, data.val, data.test))
        return Dataset.from_splits(replace(data.schema, edges=EdgeDims(width)), splits)

    @torch.no_grad()
    def compute_outputs(self) -> list[list[float]]:
        """Some rows, without dropout."""
        self.model.eval()
        with ops.use_backend(self.backend), torch.compiler.set_stance("force_eager"):
            out = self.encoder(self.batches[0])
        return out[:: max(1, len(out) // 500)].tolist()

    def time_steps(self, seconds: float) -> list[float]:
        """Each step's, for about that long, after a step on each batch to warm up."""
        if self.case.work == "logged" and self.contender.role == "ours":
            return self._read_logged_seconds()
        if self.first is None:
            self.first = self.time_one_step()
            if self.first > MAX_STEP_SECONDS and "compiled" not in self.contender.name:
                self.work = iter(())
                return [self.first]
            peer_steps = 1 if self.case.brief else PEER_WARM_STEPS
            steps = WARM_STEPS if self.contender.role == "ours" else peer_steps
            rounds = math.ceil(steps / len(self.batches))
            for _ in range(rounds * len(self.batches) - 1):
                self.time_one_step()
        times: list[float] = []
        end = perf_counter() + seconds
        while perf_counter() < end:
            steps = [self.time_one_step() for _ in self.batches]
            if not steps[0]:  # it was too slow to repeat
                break
            times.append(sum(steps) / len(steps))
        return times

    def get_peak_memory(self) -> float:
        """In GB: of the whole process, or on a GPU of its tensors."""
        on_gpu = self.device.type == "cuda"
        return torch.cuda.max_memory_allocated() / 1e9 if on_gpu else get_peak_memory_gb()

    def _read_logged_seconds(self) -> list[float]:
        """Each epoch's ``train/seconds`` in a real run, but for the first, which loads kernels."""
        settings = "trainer.epochs=200 trainer.patience=null trainer.test=false wandb.mode=disabled"
        with tempfile.TemporaryDirectory() as directory:
            gnnrun.train([*self.overrides.split(), *settings.split(), f"run_dir={directory}/run"])
            return [record["train/seconds"] for record in Run(f"{directory}/run").history[1:]]

    def time_one_step(self) -> float:
        if (step := next(self.work, None)) is None:
            return 0.0
        self.model.train()
        started = perf_counter()
        with ops.use_backend(self.backend):
            step()
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return perf_counter() - started

    def _iter_steps(self) -> Iterator[Callable[[], None]]:
        for batch in itertools.cycle(self.batches):
            if self.case.work == "blocks":
                batch = replace(batch, graphs=tuple(map(replace, batch.graphs)))  # nothing built
                for stage, block in zip(self.encoder.stages, batch.graphs, strict=True):
                    if self.contender.peer:  # DGL's sampler would hand these over ready
                        form = stage.layer.get_peer_graph(block, self.device)
                        (form[0] if isinstance(form, list) else form).create_formats_()
            yield lambda batch=batch: self._run_step(batch)

    def _run_step(self, batch: Batch) -> None:
        self.optimizer.zero_grad()
        is_encoder_only = self.case.work == "encoder"
        (self.encoder(batch).square().mean() if is_encoder_only else self.model(batch)).backward()
        if self.case.work != "blocks":
            self.optimizer.update(self.clip)

    def _iter_dense_products(self) -> Iterator[Callable[[], None]]:
        """The dense products of our step, forward and backward, and nothing else."""

        def record_products(batch: Batch) -> Callable[[], None]:
            with (
                mock.patch.object(ops, "apply_linear", wraps=ops.apply_linear) as linear,
                mock.patch.object(sys.modules["gnnrun.ops.scored_values"], "apply_linear", linear),
                mock.patch.object(
                    sys.modules["gnnrun.ops.self_and_neighbors"], "apply_linear", linear
                ),
                # GraphSAGE's products then go through `apply_linear`, and not into a shared table.
                mock.patch.object(
                    sys.modules["gnnrun.ops.self_and_neighbors"],
                    "can_use_linear_kernel",
                    return_value=False,
                ),
                mock.patch.object(
                    ops, "apply_relation_linear", wraps=ops.apply_relation_linear
                ) as typed,
            ):
                self.encoder(batch)
            calls = [(ops.apply_linear, c.args[:2]) for c in linear.call_args_list]
            calls = [call for call in calls if not isinstance(call[1][0], SparseRows)]
            calls += [(ops.apply_relation_linear, c.args) for c in typed.call_args_list]
            calls = [(op, list(map(_to_leaf, given))) for op, given in calls]
            grads = [torch.ones_like(op(*given)) for op, given in calls]

            def replay_products() -> None:
                for (op, given), grad in zip(calls, grads, strict=True):
                    inputs = [value for value in given if getattr(value, "requires_grad", False)]
                    torch.autograd.grad(op(*given), inputs, grad)

            return replay_products

        return itertools.cycle(list(map(record_products, self.batches)))


def _to_leaf(value):
    return (
        value.detach().requires_grad_(value.requires_grad) if isinstance(value, Tensor) else value
    )


_runner: list[Runner] = []
_libraries: list[float | None] = []


def measure_library_memory(case: str, index: int, device: str, extra: str) -> float | None:
    """The peak memory of a step on a tiny graph, for a case whose data is generated."""
    if "dataset.nodes=" not in CASES[case].overrides or CASES[case].contenders[index].slow:
        return None
    tiny = Runner(case, index, device, f"{extra} dataset.nodes=1000")
    tiny.time_one_step()
    return tiny.get_peak_memory()


def start_runner(*arguments) -> list[list[float]]:
    _libraries.append(measure_library_memory(*arguments))
    _runner.append(Runner(*arguments))
    return _runner[0].compute_outputs()


def measure_runner(seconds: float) -> tuple[list[float], dict[str, float | None]]:
    """The times, and the peak memory with and without the libraries."""
    times, peak = _runner[0].time_steps(seconds), _runner[0].get_peak_memory()
    less_libraries = None if _libraries[0] is None else peak - _libraries[0]
    return times, {"peak": peak, "less_libraries": less_libraries}


def describe_machine(device: str) -> str:
    torch_form = torch.backends.cpu.get_cpu_capability()
    return (
        f"{device}, {torch.get_num_threads()} threads, our kernels on {target.NAME}, "
        f"torch {torch.__version__} on {torch_form}"
    )
