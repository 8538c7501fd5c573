import pytest
import torch

from gnnrun.storage.feature_store import FeatureHistory, FeatureStore
from gnnrun.storage.features import SparseRows, to_dense
from tests.gpu.fake_device import use_fake_device


@pytest.mark.parametrize("is_sparse", [False, True])
def test_features_are_latest_version_before_each_time(is_sparse):
    x, versions = torch.tensor([[1.0], [2], [3]]), torch.tensor([[20.0], [10], [30]])
    if is_sparse:
        x, versions = SparseRows.from_matrix(x.numpy()), SparseRows.from_matrix(versions.numpy())
    history = FeatureHistory(torch.tensor([0, 0, 1]), torch.tensor([7, 5, 6]), versions)
    store = FeatureStore((torch.zeros(2, 4), x), (None, history))
    nodes, before = torch.tensor([2, 2, 2, 2, 3, 3, 4]), torch.tensor([5, 6, 7, 8, 6, 7, 9])
    actual = to_dense(store.get_features(1, nodes, before))
    assert actual.flatten().tolist() == [1, 10, 10, 20, 2, 30, 3]


def test_group_by_type_returns_order_that_restores_nodes():
    store, nodes = FeatureStore((torch.zeros(2, 1), torch.zeros(3, 1))), torch.tensor([4, 0, 2, 1])
    rows_by_type, order = store.group_by_type(nodes)
    assert [nodes[rows].tolist() for rows in rows_by_type] == [[0, 1], [4, 2]]
    assert nodes[torch.cat(rows_by_type)][order].equal(nodes)


def test_store_gathers_features_on_device(monkeypatch):
    store = FeatureStore((torch.zeros(2, 1), torch.arange(3.0)[:, None]))
    with use_fake_device(monkeypatch) as device:
        x = store.to(device).get_features(1, torch.tensor([4, 2]).to(device), None)
        assert x.device == device
        assert x.cpu().flatten().tolist() == [2, 0]
