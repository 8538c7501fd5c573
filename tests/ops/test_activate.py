import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnrun import ops
from gnnrun.errors import DataError
from tests.support import assert_same

ACTIVATIONS = {"none": torch.clone, "relu": F.relu, "elu": F.elu, "gelu": F.gelu}


@settings(max_examples=150)
@given(
    rows=st.sampled_from([0, 1, 300]),
    width=st.sampled_from([3, 16, 37]),
    activation=st.sampled_from(list(ACTIVATIONS)),
    parts=st.sets(st.sampled_from(["skip", "norm", "dropout", "residual"])),
)
def test_activate_matches_equation(backend, rows, width, activation, parts):
    torch.manual_seed(0)
    x, skip, residual = (torch.randn(rows, width, requires_grad=True) for _ in range(3))
    norm = torch.nn.LayerNorm(width)
    for parameter in norm.parameters():
        parameter.data.normal_()
    options = {"skip": skip, "norm": norm, "dropout": 0.4, "residual": residual}
    options = {name: options[name] for name in parts}

    torch.manual_seed(1)
    kept = ops.activate(torch.ones(rows, width), dropout=options.get("dropout", 0.0))
    expected = x + skip if "skip" in parts else x
    expected = ACTIVATIONS[activation](norm(expected) if "norm" in parts else expected) * kept
    expected = expected + residual if "residual" in parts else expected

    torch.manual_seed(1)
    actual = ops.activate(x, activation, **options)
    assert_same(actual, expected, [x, skip, residual, *norm.parameters()], 1e-3)
    torch.manual_seed(1)
    with torch.no_grad():
        assert ops.activate(x, activation, **options).equal(actual)


def test_dropout_keeps_expected_fraction_of_each_column(backend):
    torch.manual_seed(0)
    out = ops.activate(torch.ones(2000, 21), dropout=0.6)
    assert out.unique().tolist() == pytest.approx([0, 2.5])
    assert out.mean(0).tolist() == pytest.approx([1] * 21, abs=0.12)
    assert (torch.corrcoef(out.T) - torch.eye(21)).abs().max() < 0.12


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activate_propagates_nan(activation):
    out = ops.activate(torch.tensor([[torch.nan, 1.0]]), activation, dropout=1e-9)
    assert out.isnan().tolist() == [[True, False]]


def test_activate_rejects_skip_of_another_shape():
    with pytest.raises(DataError, match=r"shape \[3, 4\]"):
        ops.activate(torch.ones(3, 4), "relu", skip=torch.ones(2, 4))
