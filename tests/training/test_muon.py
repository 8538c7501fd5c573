import dgl.nn
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnrun.models import DGLLayer
from gnnrun.training.muon import (
    MOMENTUM,
    STEP_SIZE,
    Muon,
    get_hidden_matrices,
    orthogonalize_matrices,
)
from tests.support import NO_DROPOUT, build_experiment, get_losses, train

SETTINGS = {"lr": 0.1, "weight_decay": 0.2, "decoupled_weight_decay": True, "fused": True}


@given(
    stack=st.sampled_from([(), (3,), (2, 2)]),
    rows=st.integers(2, 40),
    columns=st.integers(2, 40),
    size=st.sampled_from([1e-30, 1.0, 1e25]),
    seed=st.integers(0, 2**20),
)
def test_singular_vectors_stay_and_singular_values_are_near_one(stack, rows, columns, size, seed):
    torch.manual_seed(seed)
    left, values, right = torch.linalg.svd(torch.randn(*stack, rows, columns), full_matrices=False)
    values = 0.005 ** torch.rand_like(values)
    x = size * left @ values.diag_embed() @ right
    projected = left.mT @ orthogonalize_matrices(x) @ right.mT
    singular_values = projected.diagonal(dim1=-2, dim2=-1)
    torch.testing.assert_close(projected, singular_values.diag_embed(), atol=0.01, rtol=0)
    assert 0.3 < singular_values.min() <= singular_values.max() < 1.01


def test_a_relation_without_a_gradient_stays_and_one_of_rank_one_keeps_its_direction():
    x = torch.stack([torch.zeros(6, 4), torch.outer(torch.arange(6.0), torch.ones(4))])
    expected = torch.stack([x[0], x[1] / x[1].norm()])
    torch.testing.assert_close(orthogonalize_matrices(x), expected, atol=0.01, rtol=0)


def test_matrices_follow_muons_equations_and_the_rest_is_adamw():
    torch.manual_seed(0)
    actual, reference = torch.nn.Linear(4, 9), torch.nn.Linear(4, 9)
    reference.load_state_dict(actual.state_dict())
    muon = Muon([{"params": list(actual.parameters())}], [actual.weight], **SETTINGS)
    adamw = torch.optim.Adam([reference.bias], **SETTINGS)
    momentum = torch.zeros(9, 4)
    for x in torch.randn(3, 20, 4):
        for layer in (actual, reference):
            layer.zero_grad()
            layer(x).pow(3).sum().backward()
        muon.update(clip=None)
        adamw.step()
        momentum = MOMENTUM * momentum + reference.weight.grad
        step = (
            STEP_SIZE * 9**0.5 * orthogonalize_matrices(reference.weight.grad + MOMENTUM * momentum)
        )
        reference.weight.data -= 0.1 * (step + 0.2 * reference.weight.data)
    torch.testing.assert_close(actual.state_dict(), reference.state_dict(), atol=1e-4, rtol=0)


def test_a_matrix_with_a_sparse_gradient_stays_on_adam():
    table = torch.nn.Embedding(4, 3, sparse=True)
    before = table.weight.detach().clone()
    muon = Muon([{"params": [table.weight]}], [table.weight], **SETTINGS)
    table(torch.tensor([2])).sum().backward()
    muon.update(clip=1.0)
    assert (table.weight != before).any(1).tolist() == [False, False, True, False]
    assert "exp_avg_sq" in muon.state[table.weight]


def get_matrix_names(encoder):
    matrices = set(get_hidden_matrices(encoder))
    names = [name for name, parameter in encoder.named_parameters() if parameter in matrices]
    return {name.removeprefix("stages.") for name in names}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("model=gat", "0.layer.linear.weight 0.skip.weight"),
        ("model=gat model.layers=2 model.output=layer", "0.layer.linear.weight 0.skip.weight"),
        ("model=rgcn model.skip=none model.weights=basis", "0.layer.own 0.layer.weights.weight"),
        ("model=rgcn model.skip=none model.weights=block", "0.layer.own 0.layer.weights.weight"),
        ("model=rgat model.skip=none", "0.layer.own 0.layer.weights.weight"),
        ("model=rsage model.skip=none", "0.layer.own 0.layer.weights.weight 0.layer.pool.weight"),
    ],
)
def test_only_the_hidden_layers_linear_maps_are_matrices(overrides, expected):
    experiment, _ = build_experiment(
        "dataset=synthetic_hetero", "model.layers=1", *overrides.split()
    )
    assert get_matrix_names(experiment.model.encoder) == set(expected.split())


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        (dgl.nn.GATConv(64, 64, num_heads=2), {"fc.weight"}),
        (dgl.nn.RelGraphConv(64, 64, num_rels=3), {"linear_r.W", "loop_weight"}),
        (torch.nn.Embedding(64, 64), set()),
    ],
)
def test_matrices_of_custom_layers_are_found(module, expected):
    encoder = build_experiment("model.layers=1", "model.skip=none")[0].model.encoder
    encoder.stages[0].layer = DGLLayer(module)
    assert get_matrix_names(encoder) == {f"0.layer.module.{name}" for name in expected}


@pytest.mark.parametrize("overrides", ["model=gat", "model=rgcn dataset=synthetic_hetero"])
def test_muon_trains(overrides):
    run = train(*overrides.split(), *NO_DROPOUT, "trainer.optimizer=muon", "trainer.epochs=15")
    assert get_losses(run)[-1] < get_losses(run)[0] / 2
