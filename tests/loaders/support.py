"""Data sets for the tests of sampled training."""

from dataclasses import replace

import torch

from gnnrun.datasets import synthetic
from gnnrun.storage.graph_data import Dataset
from gnnrun.storage.node_context import get_structural_dim
from gnnrun.storage.schema import NodeType


def make_featureless_dataset(structural=False):
    dataset = synthetic(nodes=300, graphs=1, degree=3)
    node_type, x = NodeType("node", vectors=300), torch.arange(300)
    if structural:
        node_type, x = NodeType("node", get_structural_dim(1), structural=True), torch.zeros(300, 0)
    graphs = (replace(dataset.train[0], x=(x,)),)
    return Dataset(replace(dataset.schema, node_types=(node_type,)), graphs, graphs, graphs)
