from pathlib import Path

import numpy as np
import pytest
import torch

import gnnrun
from gnnrun.datasets import from_arrays, synthetic
from gnnrun.errors import DataError, RunError
from tests.support import get_losses, train

DATA = synthetic(nodes=60, graphs=1).train[0]
X, Y, EDGES = DATA.x[0].numpy(), DATA.examples.y.numpy(), DATA.graph.triples[:, ::2].numpy()
SETTINGS = ["dataset=arrays", "dataset.folder=g", "loader=neighbor", "trainer.epochs=2"]


def save_arrays(**overrides):
    Path("g").mkdir(exist_ok=True)
    for name, array in ({"edges": EDGES.T, "x": X, "y": Y} | overrides).items():
        if array is not None:
            np.save(f"g/{name}.npy", array)
    return "g"


@pytest.mark.parametrize(
    "overrides",
    [
        {"edges": EDGES.astype(np.uint32)},
        {"x": np.asfortranarray(X)},
        {"x": X.astype(np.float64)},
        {"y": Y[:, None].astype(np.uint8)},
    ],
)
def test_dtype_and_memory_order_do_not_change_losses(overrides):
    save_arrays()
    expected = get_losses(train(*SETTINGS))
    save_arrays(**overrides)
    assert get_losses(train(*SETTINGS)) == pytest.approx(expected)


def test_features_are_memory_mapped():
    (x,) = from_arrays(save_arrays(x=X.astype(np.float16))).train[0].x
    np.load("g/x.npy", mmap_mode="r+")[3, 4] = 7
    assert (x.dtype, x[3, 4]) == (torch.float16, 7)
    assert train(*SETTINGS, "loader=full").result["status"] == "finished"


def test_splits_by_mask_or_index_skip_unlabelled_nodes():
    y = np.where(np.arange(60) < 50, Y, -1)
    assert (
        sum(len(s[0].examples.nodes) for s in from_arrays(save_arrays(y=y)).splits.values()) == 50
    )
    data = from_arrays(save_arrays(y=y, train=np.arange(60) < 9, test=np.array([20, 10])))
    assert data.train[0].examples.nodes.tolist() == list(range(9))
    assert (data.val, data.test[0].examples.y.tolist()) == ((), Y[[20, 10]].tolist())


@pytest.mark.parametrize(
    ("y", "metric"),
    [(X[:, 1], "rmse"), (X[:, :3] > 0, "micro_f1"), (Y > 2, "auroc"), (None, "mrr")],
)
def test_label_kind_selects_metric(y, metric):
    save_arrays(y=y, x=None, relation=np.arange(len(EDGES)) % 3)
    task = "task=link" if y is None else "task=node"
    assert train(*SETTINGS, "model=rgcn", task).result["metric"] == metric


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"edges": None}, "has no edges.npy"),
        ({"edges": EDGES + 1}, "edges.npy holds 60, outside 0 to 59"),
        ({"edges": EDGES * 1.0}, "holds float64, not integers"),
        ({"edges": EDGES[:2]}, r"shape \(2, 2\)"),
        ({"x": np.where(np.arange(60)[:, None] == 5, np.nan, X)}, "holds nan in row 5, column 0"),
        ({"x": np.array([{}], dtype=object)}, "x.npy is not an array of numbers"),
        ({"y": Y[1:]}, "60 rows"),
        ({"y": Y * 1.0}, "dataset.label_kind"),
        (
            {"train": np.arange(9), "val": np.array([8])},
            "val.npy names the node 8, which is listed",
        ),
        ({"train": np.arange(9), "y": np.arange(60) - 1}, "node 0, which has no label"),
        ({"y": Y % 2 * 2 - 1}, "fewer than two classes"),
        ({"relation": np.zeros(3, int)}, "relation.npy has the shape"),
    ],
)
def test_invalid_array_is_reported(overrides, message):
    with pytest.raises(DataError, match=message):
        from_arrays(save_arrays(**overrides))


def test_run_resolves_paths_and_detects_edits(monkeypatch, tmp_path):
    save_arrays()
    run_directory = train(*SETTINGS, run_dir="run").directory.resolve()
    with monkeypatch.context() as patch:
        patch.chdir(run_directory)
        assert gnnrun.load(run_directory).predict()["id"].tolist() == list(map(str, range(60)))
    save_arrays(x=X + 1)
    with pytest.raises(DataError, match=r"x\.npy has changed"):
        gnnrun.load(run_directory).evaluate()
    with pytest.raises(RunError, match=r"x\.npy has changed"):
        train(*SETTINGS, run_dir="run")


def test_added_or_swapped_split_files_are_detected():
    save_arrays()
    first = train(*SETTINGS, run_dir="first").directory
    save_arrays(train=np.arange(30), test=np.arange(30, 60))
    with pytest.raises(DataError, match=r"train\.npy has changed"):
        gnnrun.load(first).evaluate()
    train(*SETTINGS, run_dir="second")
    save_arrays(test=np.arange(30), train=np.arange(30, 60))
    with pytest.raises(RunError, match=r"train\.npy has changed"):
        train(*SETTINGS, run_dir="second")


def test_minus_one_is_rejected_as_integer_target():
    with pytest.raises(DataError, match="may mean no label"):
        from_arrays(save_arrays(y=Y - 1), label_kind="number")
